//! Five small deployments on loopback, and the real proxy in front of them.
//!
//! Run it with `cargo run --example demo`.

mod agents;

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, ExitCode};
use std::time::Duration;
use std::{env, io};

use axum::Router;
use serde_json::json;
use tokio::runtime::Runtime;

fn main() -> io::Result<ExitCode> {
    // The laptop's proxy is this program once more.
    if env::args().nth(1).is_some_and(|command| command == "run") {
        return Ok(legation::main(env::args_os()));
    }
    let runtime = Runtime::new()?;
    let (port, admin_port) = (port_near(8420)?, port_near(8421)?);
    let config = include_str!("config.toml.in")
        .replace("@PORT@", &port.to_string())
        .replace("@ADMIN_PORT@", &admin_port.to_string())
        .replace("@TEAM@", &serve(&runtime, agents::zeroclaw_style())?)
        .replace("@DEPLOY@", &serve(&runtime, agents::deployer())?)
        .replace("@POET@", &serve(&runtime, agents::streaming())?)
        .replace("@LEGACY@", &serve(&runtime, agents::version_03())?);
    let folder = tempfile::Builder::new().prefix("legation-demo-").tempdir()?;
    let path = folder.path().join("legation.toml");
    fs::write(&path, config)?;
    print_tour(&format!("http://127.0.0.1:{port}"), admin_port, &path);
    runtime.spawn(send_as_colleague(format!("http://127.0.0.1:{port}")));
    let mut laptop = start_laptop(&runtime, &folder.path().join("laptop"), port)?;
    let status = legation::main([Path::new("legation"), Path::new("run"), Path::new("--config"), &path]);
    laptop.kill().and_then(|()| laptop.wait()).map(|_| status)
}

fn start_laptop(runtime: &Runtime, folder: &Path, hub_port: u16) -> io::Result<Child> {
    let config = include_str!("laptop.toml.in")
        .replace("@PORT@", &hub_port.to_string())
        .replace("@NOTES@", &serve(runtime, agents::note_taker())?)
        .replace("@LAPTOP_PORT@", &port_near(8423)?.to_string());
    fs::create_dir(folder)?;
    fs::write(folder.join("legation.toml"), config)?;
    let mut command = Command::new(env::current_exe()?);
    command
        .args(["run", "--config", "legation.toml"])
        .current_dir(folder)
        .stderr(File::create(folder.join("log"))?)
        .spawn()
}

/// So that the inbox has something in it from the start.
async fn send_as_colleague(url: String) {
    #[expect(deprecated, reason = "the alternative to ring needs cmake")]
    drop(rustls::crypto::ring::default_provider().install_default());
    let Ok(client) = reqwest::Client::builder().no_proxy().tls_certs_only([]).build() else { return };
    let send = json!({ "message": "version 2.1 to production" });
    for _ in 0..100 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let request =
            client.post(format!("{url}/api/a2a/sessions/deploy/tasks")).bearer_auth("other-token").json(&send);
        if request.send().await.is_ok_and(|response| response.status().is_success()) {
            return;
        }
    }
}

/// The usual port if it is free, else any.
fn port_near(usual: u16) -> io::Result<u16> {
    let listener = TcpListener::bind(("127.0.0.1", usual)).or_else(|_| TcpListener::bind("127.0.0.1:0"))?;
    Ok(listener.local_addr()?.port())
}

fn serve(runtime: &Runtime, deployment: Router) -> io::Result<String> {
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    runtime.spawn(axum::serve(listener, deployment).into_future());
    Ok(url)
}

fn print_tour(url: &str, admin_port: u16, config: &Path) {
    let v1 = r#"{"messageId":"m1","role":"ROLE_USER","parts":[{"text":"hello world"}]}"#;
    let v03 = r#"{"kind":"message","messageId":"m1","role":"user","parts":[{"kind":"text","text":"hello world"}]}"#;
    let post = |path: &str, body: &str| {
        format!("curl -sN -w '\\n' {url}/{path} -H 'Authorization: Bearer demo-token' -d '{body}'")
    };
    let call = |agent, method, message| {
        post(
            &format!("a2a/{agent}"),
            &format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{"message":{message}}}}}"#),
        )
    };
    let get = |url: String| format!("curl -s -w '\\n' {url}");
    let list_as = |token| get(format!("{url}/a2a/poet/tasks -H 'Authorization: Bearer {token}'"));
    let steps = [
        ("One catalog for five deployments", get(format!("{url}/.well-known/agents-card.json"))),
        ("A card, with the proxy's URL in it", get(format!("{url}/a2a/poet/.well-known/agent-card.json"))),
        ("Call one agent of the ZeroClaw-style peer", call("team.shout", "SendMessage", v1)),
        ("Stream from the 1.0 agent", call("poet", "SendStreamingMessage", v1)),
        ("Call the 0.3 agent in 1.0", call("legacy", "SendMessage", v1)),
        ("Call a 1.0 agent in 0.3", call("team.count", "message/send", v03)),
        ("Call the 0.3 agent over HTTP+JSON", post("a2a/legacy/message:send", &format!(r#"{{"message":{v1}}}"#))),
        ("List your tasks at the poet", list_as("demo-token")),
        ("Another caller sees none of them", list_as("other-token")),
        ("Stream from an agent that cannot", call("team.shout", "SendStreamingMessage", v1)),
        ("Start a task with the plain API", post("api/a2a/sessions/team.count/tasks", r#"{"message":"hello world"}"#)),
        (
            "See the send that waits for your approval",
            get(format!("{url}/approvals -H 'Authorization: Bearer demo-token'")),
        ),
        ("Call an agent on the laptop that has dialled in", call("laptop.notes", "SendMessage", v1)),
        ("Be refused, for want of a token", get(format!("-X POST {url}/a2a/poet"))),
        ("See each source's health", get(format!("http://127.0.0.1:{admin_port}/status"))),
    ];
    println!(
        "\nlegation is serving at {url}. Open that in a browser, where the token is demo-token.\nA colleague's send waits there for your approval. Or paste these into another terminal.\n"
    );
    for (title, command) in steps {
        println!("# {title}\n{command}\n");
    }
    println!("# Or use the command line\ncargo run -q -- send poet hello --url {url} --token demo-token\n");
    println!("Edit {} and the change holds within a second.\nCtrl-C stops the demo.\n", config.display());
}
