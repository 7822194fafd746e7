//! A `redis-server` of the test's own, with the settings that the manual asks for.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

pub const PASSWORD: &str = "redis-password";

pub struct RedisServer {
    pub port: u16,
    arguments: Vec<String>,
    folder: TempDir,
    child: Option<Child>,
}

impl RedisServer {
    pub fn start(arguments: &[&str]) -> Self {
        let port = unused_port();
        let usual =
            format!("--bind 127.0.0.1 --port {port} --requirepass {PASSWORD} --appendonly yes --appendfsync always");
        let arguments = usual.split(' ').chain(arguments.iter().copied()).map(String::from).collect();
        let mut server = Self { port, arguments, folder: TempDir::new().unwrap(), child: None };
        server.restart();
        server
    }

    /// It watches `primary` as `main`, and needs two to agree.
    pub fn sentinel(primary: &Self, has_password: bool) -> Self {
        let (port, folder) = (unused_port(), TempDir::new().unwrap());
        let watch = [format!("monitor main 127.0.0.1 {} 2", primary.port), format!("auth-pass main {PASSWORD}")];
        let settings =
            watch.iter().map(String::as_str).chain(["down-after-milliseconds main 1500", "failover-timeout main 3000"]);
        let password = if has_password { format!("requirepass {PASSWORD}\n") } else { String::new() };
        let config = String::from_iter(settings.map(|it| format!("sentinel {it}\n"))) + &password;
        std::fs::write(folder.path().join("conf"), format!("bind 127.0.0.1\nport {port}\n{config}")).unwrap();
        let mut server = Self { port, arguments: vec!["conf".into(), "--sentinel".into()], folder, child: None };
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
        command.args(&self.arguments);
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
            // A sentinel knows no QUIT.
            if self.arguments.iter().any(|it| it == "--sentinel") {
                socket.shutdown(Shutdown::Write)?;
            }
            socket.set_read_timeout(Some(Duration::from_secs(20)))?;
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

fn unused_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
