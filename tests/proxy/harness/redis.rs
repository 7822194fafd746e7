//! A `redis-server` of the test's own, with the settings that the manual asks for.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

pub const PASSWORD: &str = "redis-password";

pub struct RedisServer {
    port: u16,
    arguments: Vec<String>,
    folder: TempDir,
    child: Option<Child>,
}

impl RedisServer {
    pub fn start(arguments: &[&str]) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let arguments = arguments.iter().map(ToString::to_string).collect();
        let mut server = Self { port, arguments, folder: TempDir::new().unwrap(), child: None };
        server.restart();
        server
    }

    pub fn url(&self) -> String {
        format!("redis://:{PASSWORD}@127.0.0.1:{}", self.port)
    }

    /// Without warning.
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        self.child.take().into_iter().for_each(|mut child| drop(child.wait()));
    }

    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()));
        command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--requirepass", PASSWORD]);
        command.args(["--appendonly", "yes", "--appendfsync", "always"]).args(&self.arguments);
        self.child =
            Some(command.current_dir(&self.folder).stdout(Stdio::null()).spawn().expect("install redis-server"));
        let answers = |_| {
            std::thread::sleep(Duration::from_millis(20));
            self.command("PING").contains("PONG")
        };
        assert!((0..1000).any(answers), "redis-server did not start");
    }

    pub fn signal(&self, signal: Signal) {
        self.child.iter().for_each(|child| kill(Pid::from_raw(child.id() as i32), signal).unwrap());
    }

    /// The raw reply, or nothing if there is no server.
    pub fn command(&self, line: &str) -> String {
        let mut reply = String::new();
        drop(TcpStream::connect(("127.0.0.1", self.port)).and_then(|mut socket| {
            socket.write_all(format!("AUTH {PASSWORD}\r\n{line}\r\nQUIT\r\n").as_bytes())?;
            socket.read_to_string(&mut reply)
        }));
        reply
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}
