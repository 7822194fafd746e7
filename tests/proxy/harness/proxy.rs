//! Runs the binary in a folder of its own.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use reqwest::{Certificate, Client, ClientBuilder, Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::pki::install_ring;
use super::{Answer, Events, Mock, PATIENCE, Seen, TESTER, eventually, rpc, send_streaming, source};

pub const TOKEN: &str = "test-token";

/// From below the range that the system hands out, so that no mock or client takes it meanwhile.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 20) as u16 * 1_000;
    let mut ports = std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn client_trusting(authority: &[u8]) -> ClientBuilder {
    install_ring();
    Client::builder().no_proxy().timeout(PATIENCE * 3).tls_certs_only(Certificate::from_pem_bundle(authority).unwrap())
}

pub struct Workspace {
    folder: TempDir,
    environment: Vec<(String, String)>,
    limit: Option<String>,
    pub port: u16,
    admin_port: u16,
}

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    fn of(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect(&self.stderr)
    }
}

impl Workspace {
    pub fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            environment: Vec::new(),
            limit: None,
            port: free_port(),
            admin_port: free_port(),
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// An option of `prlimit`.
    pub fn limited(self, limit: &str) -> Self {
        Self { limit: Some(limit.into()), ..self }
    }

    /// `config` continues the `[server]` table. Files in `conf.d` are included.
    pub fn config(&self, config: &str) -> String {
        let listen = format!("listen = \"127.0.0.1:{}\"\nadmin_listen = \"127.0.0.1:{}\"", self.port, self.admin_port);
        format!("include = [\"conf.d/*\"]\n[server]\n{listen}\nthreads = 2\n{config}")
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(self.command(arguments).output().unwrap())
    }

    /// For a command that needs this test's mocks to go on answering.
    pub async fn run_beside(&self, arguments: &[&str]) -> Outcome {
        let mut command = self.command(arguments);
        Outcome::of(tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap())
    }

    /// If there is a `proxy-ca.pem`, the proxy is called over TLS.
    pub async fn start(self, config: &str) -> Proxy {
        self.write("legation.toml", self.config(config));
        let authority = fs::read(self.path("proxy-ca.pem")).ok();
        let url = if authority.is_some() { self.url().replace("http", "https") } else { self.url() };
        let client = client_trusting(&authority.unwrap_or_default()).build().unwrap();
        let mut proxy = Proxy { url, child: self.spawn(&["run"]), files: self, client };
        proxy.until_ready().await;
        proxy
    }

    fn spawn(&self, arguments: &[&str]) -> Child {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        self.command(arguments).stderr(log).spawn().unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let binary = std::env::var("LEGATION_BIN").unwrap_or(env!("CARGO_BIN_EXE_legation").into());
        let mut command = Command::new(if self.limit.is_some() { "prlimit" } else { &binary });
        command.args(self.limit.iter().flat_map(|limit| [limit, &binary]));
        command.args(arguments).current_dir(&self.folder).env_clear().envs(self.environment.iter().cloned());
        command
    }
}

pub struct Proxy {
    pub url: String,
    pub files: Workspace,
    child: Child,
    client: Client,
}

impl Proxy {
    pub async fn start(config: &str) -> Self {
        Workspace::new().start(config).await
    }

    /// `agent` as `notes`, and a caller that holds [`TOKEN`].
    pub async fn before(agent: &Mock) -> Self {
        Self::start(&(source("agents.notes", &agent.url) + TESTER)).await
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::of(self.request(Method::GET, path)).await
    }

    pub async fn get_as(&self, token: &str, path: &str) -> Answer {
        Answer::of(self.request(Method::GET, path).bearer_auth(token)).await
    }

    pub async fn card(&self, agent: &str) -> Answer {
        self.get(&format!("/a2a/{agent}/.well-known/agent-card.json")).await
    }

    /// The names that `/agents` lists.
    pub async fn agents(&self) -> Vec<String> {
        self.get("/agents").await.names("/agents", "name")
    }

    /// A call without its token or body.
    pub fn post(&self, agent: &str) -> RequestBuilder {
        self.request(Method::POST, &format!("/a2a/{agent}"))
    }

    /// A request to `/mcp`, without its token.
    pub fn mcp(&self, method: &str, params: Value) -> RequestBuilder {
        self.request(Method::POST, "/mcp")
            .header("accept", "application/json, text/event-stream")
            .json(&rpc(method, params))
    }

    pub fn tool(&self, name: &str, arguments: Value) -> RequestBuilder {
        self.mcp("tools/call", json!({ "name": name, "arguments": arguments }))
    }

    pub async fn call(&self, agent: &str, body: &Value) -> Answer {
        self.call_as(TOKEN, agent, body).await
    }

    pub async fn call_as(&self, token: &str, agent: &str, body: &Value) -> Answer {
        Answer::of(self.post(agent).bearer_auth(token).json(body)).await
    }

    /// Opens a stream from a [`Mock`] and reads its first event.
    pub async fn stream_as(&self, token: &str, agent: &str) -> Events {
        let mut events = Events::open(self.post(agent).bearer_auth(token).json(&send_streaming("hi"))).await;
        assert_eq!(events.next().await.unwrap()["result"]["task"]["id"], "t1");
        events
    }

    /// Posts a notification, as the agent that got `call` would.
    pub async fn notify(&self, call: &Seen, notification: &Value) -> Answer {
        Answer::of(self.request(Method::POST, &call.relay_path()).json(notification)).await
    }

    pub async fn admin(&self, path: &str) -> Answer {
        Answer::of(self.client.get(format!("http://127.0.0.1:{}{path}", self.files.admin_port))).await
    }

    pub async fn status_of(&self, source: &str) -> Value {
        let status = self.admin("/status").await.json;
        status["sources"].as_array().unwrap().iter().find(|it| it["name"] == source).unwrap().clone()
    }

    pub async fn metric(&self, series: &str) -> Option<f64> {
        let text = self.admin("/metrics").await.text;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// Makes a change, and waits until the proxy has reloaded with `result`.
    pub async fn change(&self, result: &str, change: impl FnOnce(&Workspace)) {
        let series = format!("legation_reloads_total{{result=\"{result}\"}}");
        let before = self.metric(&series).await;
        change(&self.files);
        eventually(&series, async || self.metric(&series).await > before).await;
    }

    pub async fn rewrite(&self, config: &str) {
        self.change("ok", |files| fs::write(files.path("legation.toml"), files.config(config)).unwrap()).await;
    }

    /// Runs a command on its config, which has to succeed, and reads its JSON lines.
    pub async fn lines(&self, arguments: &[&str]) -> Vec<Value> {
        let outcome = self.files.run_beside(&[arguments, &["--json"]].concat()).await;
        assert_eq!(outcome.code, 0, "{}", outcome.stderr);
        outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.files.path("log")).unwrap()
    }

    pub async fn log_line(&self, needle: &str) -> String {
        eventually(&format!("the log has `{needle}`"), async || self.log().contains(needle)).await;
        self.log().lines().find(|line| line.contains(needle)).unwrap().to_owned()
    }

    /// Kills the process without warning, and starts another on the same files.
    pub async fn crash_and_restart(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.child = self.files.spawn(&["run"]);
        self.until_ready().await;
    }

    /// Starts a new process, and returns the old one once that has handed over.
    pub async fn upgrade(&mut self) -> Child {
        self.swap_at("stopping").await
    }

    /// Returns the new process, once the old one has given up on it.
    pub async fn fail_to_upgrade(&mut self) -> Child {
        let old = self.swap_at("the upgrade failed").await;
        std::mem::replace(&mut self.child, old)
    }

    async fn swap_at(&mut self, last_line: &str) -> Child {
        let count = |proxy: &Self, line| proxy.log().matches(line).count();
        let (waiting, stopping) = (count(self, "ready to take over"), count(self, last_line));
        let old = std::mem::replace(&mut self.child, self.files.spawn(&["run", "--upgrade"]));
        eventually("the new process waits", async || count(self, "ready to take over") > waiting).await;
        kill(Pid::from_raw(old.id() as i32), Signal::SIGQUIT).unwrap();
        eventually(last_line, async || count(self, last_line) > stopping).await;
        old
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    async fn until_ready(&mut self) {
        eventually("the proxy is ready", async || {
            assert!(self.child.try_wait().unwrap().is_none(), "the proxy exited");
            self.request(Method::GET, "/readyz").send().await.is_ok_and(|it| it.status().is_success())
        })
        .await;
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        eventually("the proxy exits", async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the end of the proxy's log:\n{}", lines[lines.len().saturating_sub(15)..].join("\n"));
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
