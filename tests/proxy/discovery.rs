//! Finding agents, and what happens when a source changes or dies.

use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::*;

const EAGER: &str = "[catalog]\nrefresh_secs = 1\n";

async fn before_peer(peer: &Mock, more: &str) -> Proxy {
    Proxy::start(&format!("{}token = \"theirs\"\n{TESTER}{ALLOW_LOOPBACK}{more}", source("peers.team", &peer.url)))
        .await
}

fn withheld(status: &Value, name: &str) -> String {
    let entry = status["withheld"].as_array().unwrap().iter().find(|it| it["name"] == name);
    entry.unwrap_or_else(|| panic!("{name} is not withheld: {status}"))["reason"].to_string()
}

#[tokio::test]
async fn a_catalogs_agents_come_and_go() {
    let peer = Mock::gateway(&["deploy", "triage"]).await;
    let proxy = before_peer(&peer, EAGER).await;
    assert_eq!(proxy.agents().await, ["team.deploy", "team.triage"]);
    proxy.call("team.deploy", &send("hi")).await.assert_result();
    assert_eq!(peer.last_call().path, "/a2a/deploy");
    eventually("a refresh is conditional", async || {
        peer.fetches().iter().any(|it| it.header("if-none-match").is_some())
    })
    .await;
    assert!(peer.fetches().iter().all(|seen| seen.header("authorization") == Some("Bearer theirs")));

    peer.list(&["review", "triage"]);
    eventually("the new list holds", async || proxy.agents().await == ["team.review", "team.triage"]).await;
    proxy.call("team.deploy", &send("hi")).await.assert_refused(404, "NOT_FOUND");
    peer.fail(&format!("/a2a/review{CARD_PATH}"), 404);
    eventually("a 404 withdraws", async || proxy.agents().await == ["team.triage"]).await;
}

#[tokio::test]
async fn an_agents_list_is_read_past_pages_that_are_no_card() {
    let peer = Mock::empty().await;
    peer.serve(CATALOG_PATH, "<html>dashboard</html>");
    peer.fail(CARD_PATH, 503);
    peer.serve("/.well-known/agent.json", json!({ "status": "ok" }));
    let entry = |name: &str, folder: &str| {
        peer.serve(&format!("/agents/{folder}{CARD_PATH}"), card(name, &format!("http://bridge:3100/agents/{folder}")));
        json!({ "name": name, "agentCardUrl": format!("/agents/{folder}{CARD_PATH}") })
    };
    let agents = [
        entry("Code Review", "review"),
        entry("Twin", "a"),
        entry("twin", "b"),
        entry("bad", "bad"),
        entry("out", "../x"),
    ];
    peer.serve("/agents", json!({ "agents": agents }));
    peer.serve(&format!("/agents/bad{CARD_PATH}"), "{");
    let proxy = before_peer(&peer, "").await;

    assert_eq!(proxy.agents().await, ["team.code-review"]);
    proxy.call("team.code-review", &send("hi")).await.assert_result();
    assert_eq!(peer.last_call().path, "/agents/review");
    let status = proxy.status_of("team").await;
    for (name, reason) in [("team.twin", "several agents"), ("team.bad", "not JSON"), ("team.out", "dot segment")] {
        assert!(withheld(&status, name).contains(reason), "{status}");
    }
}

#[tokio::test]
async fn a_card_cannot_steer_the_token_elsewhere() {
    let (peer, bystander) = (Mock::empty().await, Mock::agent().await);
    peer.serve(&format!("/a{CARD_PATH}"), card("a", &format!("{}/rpc", bystander.url)));
    peer.serve(&format!("/b{CARD_PATH}"), card("b", &format!("{}/admin", peer.url)));
    peer.fail(&format!("/c{CARD_PATH}"), 302);
    peer.serve("/elsewhere", card("c", "/c"));
    let under = |name, folder| source(&format!("peers.{name}"), &format!("{}/{folder}", peer.url));
    let config = [
        under("a", "a"),
        under("b", "b"),
        under("c", "c"),
        under("extra", "a") + &format!("extra_origins = [\"{}\"]\n", bystander.url),
        under("pinned", "b") + "endpoint = \"/admin\"\n",
    ];
    let proxy = Proxy::start(&(config.concat() + TESTER + ALLOW_LOOPBACK)).await;
    assert_eq!(proxy.agents().await, ["a", "extra", "pinned"]);
    assert!(withheld(&proxy.status_of("b").await, "b").contains("outside `base_url`"));
    assert!(proxy.status_of("c").await["last_error"].to_string().contains("redirects are not followed"));

    for (name, path) in [("a", "/a/rpc"), ("pinned", "/admin")] {
        proxy.call(name, &send("hi")).await.assert_result();
        assert!(peer.last_call().path == path && bystander.calls().is_empty());
    }
    proxy.call("extra", &send("hi")).await.assert_result();
    assert_eq!(bystander.last_call().path, "/rpc");
}

#[tokio::test]
async fn the_origins_card_serves_only_the_path_that_it_describes() {
    let agent = Mock::empty().await;
    agent.serve(CARD_PATH, card("Prime", "http://localhost:8001/a2a/prime"));
    let under = |name| source(&format!("agents.{name}"), &format!("{}/a2a/{name}", agent.url));
    assert_eq!(Proxy::start(&(under("prime") + &under("other"))).await.agents().await, ["prime"]);
}

#[tokio::test]
async fn a_dead_source_keeps_its_cards_until_they_are_too_stale() {
    let peer = Mock::agent().await;
    let proxy = before_peer(&peer, EAGER).await;
    peer.fail(CARD_PATH, 500);
    eventually("the source is down", async || proxy.metric("legation_source_up{source=\"team\"}").await == Some(0.0))
        .await;
    proxy.call("team", &send("hi")).await.assert_result();

    proxy.rewrite(&format!("{}{ALLOW_LOOPBACK}{EAGER}max_stale_secs = 1", source("peers.team", &peer.url))).await;
    eventually("the card is dropped", async || proxy.card("team").await.status == 503).await;
    peer.serve(CARD_PATH, card("Back", "/rpc"));
    eventually("it recovers", async || proxy.card("team").await.json["name"] == "Back").await;
    peer.fail(CARD_PATH, 404);
    eventually("a 404 withdraws", async || proxy.card("team").await.status == 404).await;
}

#[tokio::test]
async fn a_hanging_or_oversized_source_costs_only_itself() {
    let (agent, large) = (Mock::agent().await, Mock::empty().await);
    large.serve(CARD_PATH, card(&"x".repeat(1 << 20), "/rpc"));
    let hanging = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hanging_url = format!("http://{}", hanging.local_addr().unwrap());
    let sources = [
        source("agents.hanging", &hanging_url),
        source("agents.large", &large.url),
        source("agents.notes", &agent.url),
    ];
    let proxy = Proxy::start(&sources.concat()).await;
    assert_eq!(proxy.agents().await, ["notes"]);
    assert!(proxy.status_of("large").await["last_error"].to_string().contains("larger than 1048576 bytes"));
}

#[tokio::test]
async fn two_proxies_that_list_each_other_converge() {
    let (notes, shell) = (Mock::agent().await, Mock::agent().await);
    let (east, west) = (Workspace::new(), Workspace::new());
    let config =
        |agent: String, peer: String| format!("{agent}{peer}token = \"{TOKEN}\"\n{TESTER}{ALLOW_LOOPBACK}{EAGER}");
    let east_config = config(source("agents.notes", &notes.url), source("peers.west", &west.url()));
    let west_config = config(source("agents.shell", &shell.url), source("peers.east", &east.url()));
    let (east, west) = tokio::join!(east.start(&east_config), west.start(&west_config));

    for (proxy, peer) in [(&east, "west"), (&west, "east")] {
        eventually("its own agent has come back", async || proxy.status_of(peer).await["withheld"] != json!([])).await;
    }
    assert!(withheld(&east.status_of("west").await, "west.east.notes").contains("own agents"));
    assert_eq!(east.agents().await, ["notes", "west.shell"]);
    assert_eq!(west.agents().await, ["east.notes", "shell"]);
    assert_eq!(east.card("west.shell").await.names("/skills", "id"), ["echo", "shell"]);
    east.stream_as(TOKEN, "west.shell").await;
    assert_eq!(shell.last_call().header("via").unwrap().matches("legation-").count(), 2);
}

#[tokio::test]
async fn a_root_card_never_stands_in_for_a_catalog_that_is_failing() {
    let peer = Mock::agent().await;
    peer.fail(CATALOG_PATH, 503);
    let proxy = before_peer(&peer, "[catalog]\nrefresh_secs = 3600").await;
    peer.list(&["deploy"]);
    eventually("the catalog is tried again", async || proxy.agents().await == ["team.deploy"]).await;

    peer.serve(CATALOG_PATH, "<html>maintenance</html>");
    proxy.rewrite(&(source("peers.team", &peer.url) + "agents.deplyo.enabled = false\n" + ALLOW_LOOPBACK)).await;
    eventually("the source is down", async || proxy.status_of("team").await["state"] == "down").await;
    assert_eq!(proxy.agents().await, ["team.deploy"]);
    proxy.log_line("`deplyo` matches no agent. Fix: choose from \"deploy\"").await;
}
