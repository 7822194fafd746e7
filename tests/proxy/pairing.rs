//! Single-use codes, and the tokens that they buy.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::harness::*;

const PARTNER: &str = "[callers.partner]\nagents = [\"notes\"]\n";

fn config(agent: &Mock, callers: &str) -> String {
    format!("trusted_proxies = [\"127.0.0.1\"]\n{}{TESTER}{callers}", source("agents.notes", &agent.url))
}

pub fn new_code(proxy: &Proxy) -> String {
    proxy.files.run(&["pair", "new", "partner"]).stdout.strip_suffix('\n').unwrap().into()
}

pub async fn redeem(proxy: &Proxy, code: &str, client: usize) -> Answer {
    let request = proxy.request(Method::POST, "/pair").header("x-pairing-code", code);
    Answer::of(request.header("x-forwarded-for", format!("192.0.2.{client}"))).await
}

async fn new_token(proxy: &Proxy) -> String {
    redeem(proxy, &new_code(proxy), 0).await.json["token"].as_str().unwrap().into()
}

#[tokio::test]
async fn of_fifty_racing_redemptions_one_wins_and_only_hashes_are_kept() {
    let agent = Mock::agent().await;
    let mut proxy = Proxy::start(&config(&agent, PARTNER)).await;
    assert_eq!(proxy.files.run(&["check", "--strict"]).code, 0);
    let code = new_code(&proxy);
    let (won, lost): (Vec<_>, Vec<_>) = join_all((0..50).map(|client| redeem(&proxy, &code, client)))
        .await
        .into_iter()
        .partition(|it| it.status == 200);
    assert!(won.len() == 1 && lost.iter().all(|it| it.status == 403 && it.json["error"].is_string()));
    assert!(won[0].json["paired"] == true && won[0].json["persisted"] == true);
    let token = won[0].json["token"].as_str().unwrap();
    proxy.call_as(token, "notes", &send("hi")).await.assert_result();
    assert_eq!(agent.last_call().header("x-legation-caller"), Some("partner"));

    for file in ["legation.db", "legation.db-wal", "log"] {
        let text = String::from_utf8_lossy(&fs::read(proxy.files.path(file)).unwrap()).into_owned();
        assert!(!text.contains(token) && !text.contains(&code), "{file}");
    }
    proxy.crash_and_restart().await;
    proxy.call_as(token, "notes", &send("hi")).await.assert_result();
}

#[tokio::test]
async fn five_wrong_codes_lock_out_that_address_but_no_token() {
    let proxy = Proxy::start(&config(&Mock::agent().await, PARTNER)).await;
    let (token, code) = (new_token(&proxy).await, new_code(&proxy));
    let in_body =
        async |code: &str| Answer::of(proxy.request(Method::POST, "/api/pair").json(&json!({ "code": code }))).await;
    for _ in 0..5 {
        let wrong = in_body("guess").await;
        assert_eq!((wrong.status, &wrong.json["paired"]), (400, &json!(false)));
    }
    let locked = in_body(&code).await;
    assert!(locked.status == 429 && locked.json["retry_after"].as_u64().unwrap() > 200, "{}", locked.text);
    proxy.call_as(&token, "notes", &send("hi")).await.assert_result();
    assert_eq!(redeem(&proxy, &code, 1).await.status, 200);
}

#[tokio::test]
async fn a_code_needs_its_caller_and_expires() {
    let agent = Mock::agent().await;
    let proxy = Proxy::start(&config(&agent, PARTNER)).await;
    let unknown = proxy.files.run(&["pair", "new", "nobody"]);
    assert!(unknown.code == 1 && unknown.stdout.is_empty() && unknown.stderr.contains("[callers.nobody]"));
    let old = new_code(&proxy);
    rusqlite::Connection::open(proxy.files.path("legation.db"))
        .unwrap()
        .execute("UPDATE pairings SET at = at - 600", [])
        .unwrap();
    assert_eq!(redeem(&proxy, &old, 0).await.status, 403);
    let orphan = new_code(&proxy);
    proxy.rewrite(&config(&agent, "")).await;
    assert_eq!(redeem(&proxy, &orphan, 0).await.status, 403);
}

#[tokio::test]
async fn revoking_a_token_or_removing_its_caller_ends_its_streams() {
    let agent = Mock::agent().await;
    let proxy = Proxy::start(&config(&agent, PARTNER)).await;
    let application = json!({ "code": new_code(&proxy), "device_name": "lap\u{1b}[2Jtop" });
    let laptop = Answer::of(proxy.request(Method::POST, "/api/pair").json(&application)).await.json["token"].clone();
    let (laptop, kept) = (laptop.as_str().unwrap(), new_token(&proxy).await);
    let (mut first, mut second) = (proxy.stream_as(laptop, "notes").await, proxy.stream_as(&kept, "notes").await);

    // Even while the config has a mistake.
    proxy.change("rejected", |files| _ = files.write("conf.d/bad.toml", "[agents.x]")).await;
    let list = proxy.files.run(&["pair", "list"]).stdout;
    let id = list.lines().find(|line| line.ends_with(r"lap\u{1b}[2Jtop")).expect(&list).split(' ').next().unwrap();
    assert_eq!([0, 1].map(|_| proxy.files.run(&["pair", "revoke", id]).code), [0, 1]);
    first.assert_ends_with("UNAUTHENTICATED").await;
    proxy.call_as(laptop, "notes", &send("hi")).await.assert_refused(401, "UNAUTHENTICATED");
    agent.emit_update(1);
    assert_eq!(second.next().await, Some(Mock::update(1)));

    fs::remove_file(proxy.files.path("conf.d/bad.toml")).unwrap();
    proxy.rewrite(&config(&agent, "")).await;
    second.assert_ends_with("UNAUTHENTICATED").await;
}

#[tokio::test]
async fn one_proxy_pairs_with_another() {
    let inner = Proxy::start(&config(&Mock::agent().await, PARTNER)).await;
    let (code, files) = (new_code(&inner), Workspace::new());
    let pair = |save| files.run(&["pair", "with", &inner.url, "--code", &code, "--save", save]);
    files.write("notes.txt", "not a token");
    assert!(
        pair("notes.txt").stderr.contains("other than a token") && pair("no/folder").stderr.contains("cannot write")
    );
    let paired = pair("token");
    let token = fs::read_to_string(files.path("token")).expect(&paired.stderr);
    assert!(!(paired.stdout + &paired.stderr).contains(token.trim()));
    assert_eq!(fs::metadata(files.path("token")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(pair("token").stderr.contains("403"));

    let outer = files
        .start(&(source("peers.team", &inner.url) + "token = { file = \"token\" }\n" + TESTER + ALLOW_LOOPBACK))
        .await;
    outer.call("team.notes", &send("hi")).await.assert_result();
}

#[tokio::test]
async fn wrong_codes_sent_side_by_side_are_counted_too() {
    let proxy = Proxy::start(&config(&Mock::agent().await, PARTNER)).await;
    new_code(&proxy);
    let answers = join_all((0..60).map(|_| redeem(&proxy, "wrong", 1))).await;
    // Each of the two threads may be judging one as the lock falls.
    assert!((5..=6).contains(&answers.iter().filter(|it| it.status == 403).count()));
}

#[test]
fn a_token_is_saved_over_nothing_else() {
    let files = Workspace::new();
    files.write("keys.json", r#"{"keys":[]}"#);
    for (path, cause) in [("keys.json", "other than a token"), ("new/", "is a folder")] {
        assert!(files.run(&["pair", "with", &files.url(), "--code", "c", "--save", path]).stderr.contains(cause));
    }
}
