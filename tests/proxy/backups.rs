//! `legation backup` and `legation restore`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;
use crate::hosted::about;
use crate::pairing::{new_code, redeem};

const PARTNER: &str = "[callers.partner]\nagents = [\"*\"]\n";

async fn restore(proxy: &mut Proxy, damage: impl FnOnce(&Workspace)) -> String {
    proxy.signal(Signal::SIGKILL);
    proxy.exit_status().await;
    damage(&proxy.files);
    let outcome = proxy.files.run(&["restore", "copy.db"]);
    assert_eq!(outcome.code, 0, "{}", outcome.stderr);
    proxy.crash_and_restart().await;
    outcome.stderr
}

#[tokio::test]
async fn a_restore_undoes_no_revocation_stop_quota_or_ownership() {
    let agent = Mock::with_tasks("1.0").await;
    let agents = private_source("agents.notes", &agent.url) + &source("agents.shell", &agent.url);
    let mut proxy =
        Proxy::start(&(agents + TESTER + OTHER + PARTNER + "[policies.default]\nsends = \"9/month\"\n")).await;
    let task = proxy.call("notes", &send("completed")).await.assert_result()["task"]["id"].clone();
    let token = redeem(&proxy, &new_code(&proxy), 0).await.json["token"].as_str().unwrap().to_owned();
    for _ in 0..2 {
        assert_eq!(proxy.files.run(&["backup", "copy.db"]).code, 0);
    }
    assert_eq!(fs::metadata(proxy.files.path("copy.db")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(proxy.files.run(&["restore", "copy.db"]).stderr.contains("a proxy has the state open"));

    let name = proxy.lines(&["pair", "list"]).await[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(proxy.files.run(&["pair", "revoke", &name]).code, 0);
    proxy.lines(&["stop", "--agent", "shell", "--reason", "loops"]).await;
    let in_context = with_message(send("completed"), json!({ "contextId": "mine" }));
    let keyed = |proxy: &Proxy| proxy.post("notes").bearer_auth(TOKEN).header("idempotency-key", "k").json(&in_context);
    let first = Answer::of(keyed(&proxy)).await;

    let said = restore(&mut proxy, |_| {}).await;
    assert!(
        ["legation.db.before-", "revokes 1 pairing", "lacks 1 later task"].iter().all(|it| said.contains(it)),
        "{said}"
    );
    proxy.call_as(&token, "notes", &send("completed")).await.assert_refused(401, "UNAUTHENTICATED");
    proxy.call("shell", &send("completed")).await.assert_refused(403, "STOPPED");
    proxy.call_as("other-token", "notes", &in_context).await.assert_refused(200, "CONTEXT_DENIED");
    assert_eq!((Answer::of(keyed(&proxy)).await.assert_result(), agent.calls().len()), (first.assert_result(), 2));
    assert_eq!(proxy.metric(r#"legation_quota_remaining{kind="caller",name="tester"}"#).await, Some(7.0));
    about(&proxy, "GetTask", &task).await.assert_result();

    let said =
        restore(&mut proxy, |files| _ = files.write("legation.db", "damaged").write("legation.db-wal", "")).await;
    assert!(said.contains("Every pairing is revoked"), "{said}");
    proxy.call_as(&token, "notes", &send("completed")).await.assert_refused(401, "UNAUTHENTICATED");
    about(&proxy, "GetTask", &task).await.assert_result();
}

#[tokio::test]
async fn neither_command_takes_or_destroys_another_file() {
    let agent = Mock::agent().await;
    let proxy = Proxy::start(&(source("agents.notes", &agent.url) + PARTNER)).await;
    assert!(proxy.files.run(&["backup", "copy.db"]).stderr.contains("there is no"));
    new_code(&proxy);
    let other = Proxy::start(PARTNER).await;
    new_code(&other);
    assert!(
        proxy.files.run(&["backup", other.files.path("legation.db").to_str().unwrap()]).stderr.contains("is no backup")
    );
    proxy.files.write("empty.db", "");
    let refused = [
        ["backup", "legation.db"],
        ["backup", "legation.toml"],
        ["restore", "legation.toml"],
        ["restore", "empty.db"],
        ["restore", "none.db"],
    ];
    for arguments in refused {
        let outcome = proxy.files.run(&arguments);
        assert!(outcome.code == 1 && outcome.stderr.contains("is no backup"), "{arguments:?} {}", outcome.stderr);
    }
    assert_eq!(proxy.lines(&["pair", "list"]).await.len(), 1);
}
