//! Files as people save and type them.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_slip_is_named() {
    let (agent, peer) = (source("agents.a", "http://a"), source("peers.p", "https://p.example"));
    let cases = [
        ("a.yaml", "agents:\n\ta: {}".into(), "no tab"),
        ("a.toml", format!("{agent}card_file = 'cards\\a.json'"), "backslash"),
        ("a.toml", format!("{agent}card_file = \"C:\\Users\\a.json\""), "backslash"),
        ("a.toml", format!("{agent}card_file = \"card.json\""), "remove the comment"),
        ("a.toml", format!("{agent}card.skils = []"), "call it `skills`"),
        ("a.toml", format!("{agent}colour = 1"), "unknown key `colour`; this table takes"),
        ("a.toml", format!("{agent}token = \"Authorization: Bearer s3cret\""), "without `Bearer`"),
        ("a.toml", format!("{agent}token = \"API_TOKEN=s3cret\""), "NAME=VALUE"),
        ("a.toml", format!("{agent}forward_headers = [\"X-*\"]"), "without a wildcard"),
        ("a.toml", TESTER.replace(TOKEN, "%CI_TOKEN%"), "a variable without braces"),
        ("a.toml", TESTER.replace(TOKEN, "card.json"), "the name of a file"),
        ("a.toml", peer.clone() + &TESTER.replace('*', "p.Deploy"), "is not a published agent"),
        ("a.toml", peer.replace("true", "[\"Deploy*\"]"), "can match nothing"),
        ("a.toml", peer.replace('*', "a, b"), "can match nothing"),
        ("a.toml", "[server]\ncors_origins = [\"https://*.a.example\"]".into(), "without a wildcard"),
        ("a.toml", "[egress]\nallowed_private_hosts = [\".corp\"]".into(), "*.domain"),
        ("a.toml", format!("{agent}aliases = \"memo\""), "write a list"),
        ("a.yaml", "egress:\n  no_proxy: a,b".into(), "write a list"),
        ("a.toml", format!("{agent}replicas = 3"), "one of the words"),
        ("a.toml", peer.replace("p.example", "p.example/runtimes/arn:aws:a/b"), "%3A"),
        ("a.toml", "include = [\"*.{yaml,yml}\"]".into(), "no braces"),
    ];
    for (name, text, cause) in cases {
        let files = Workspace::new();
        let outcome =
            files.write(name, text).write("card.json", "{\n// mine\n}").run(&["check", "--strict", "-c", name]);
        let said = outcome.stderr;
        assert!(outcome.code == 1 && said.contains(cause) && !said.contains("s3cret"), "{cause}: {said}");
    }
}

#[tokio::test]
async fn quoted_tokens_loose_cards_and_plain_skills_work() {
    let (agent, files) = (Mock::speaking("JSON-RPC 2.0", "v1").await, Workspace::new());
    files.write("ci", "\u{feff}\"one\" \r\nBearer bad\r\n“two”\r\n");
    files.write(
        "skills/fix/SKILL.md",
        "---\nname: Fix\ndescription: Use when: it fails, as in #12\nhint: [a] [b]\n---\n",
    );
    let callers = "skill_bundles = [\"skills\"]\n[callers.ci]\ntokens = [{ file = \"ci\" }]\nagents = [\"*\"]\n";
    let proxy = files.start(&(source("agents.notes", &agent.url) + callers)).await;
    for token in ["one", "two"] {
        proxy.call_as(token, "notes", &send("hi")).await.assert_result();
    }
    assert_eq!(proxy.card("notes").await.json["skills"][0]["description"], json!("Use when: it fails, as in #12"));
}
