//! A deployment that dials its hub.

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::approvals::{APPROVER, RULE, decide_as, pending};
use crate::harness::*;

pub const NOTES: &str = "laptop.notes";
pub const PEER: &str =
    "[peers.laptop]\nlink = { tokens = [\"link-token\"], ping_secs = 1 }\npublished = true\nexposed_skills = [\"*\"]\n";

/// The hub may call `notes`. More keys of its caller may follow.
pub fn link_to(url: &str) -> String {
    let link = format!("[links.hub]\nurl = \"{url}\"\ntoken = \"link-token\"\ncaller = \"hub\"\nping_secs = 1\n");
    format!("{ALLOW_LOOPBACK}{link}[callers.hub]\nagents = [\"notes\"]\n")
}

pub async fn link_of(proxy: &Proxy) -> Value {
    proxy.admin("/status").await.json["links"][0].take()
}

pub async fn until_online(hub: &Proxy) {
    eventually("the laptop's agent is listed", async || {
        let agent = hub.get("/agents").await.json["agents"][0].clone();
        agent["name"] == NOTES && agent["offline"].is_null()
    })
    .await;
}

async fn until_served(hub: &Proxy) {
    eventually("a call is answered", async || hub.call(NOTES, &send("go")).await.status == 200).await;
}

async fn until_offline(hub: &Proxy) {
    eventually("it is offline", async || hub.get("/agents").await.json["agents"][0]["offline"] == true).await;
}

/// A hub and its laptop, each with these further tables.
async fn linked(at_hub: &str, at_laptop: &str) -> (Proxy, Proxy) {
    let hub = Proxy::start(&format!("{TESTER}{PEER}{at_hub}")).await;
    let laptop = Proxy::start(&(link_to(&hub.url) + at_laptop)).await;
    until_online(&hub).await;
    (hub, laptop)
}

fn assert_not_sent(answer: &Answer) {
    answer.assert_refused(502, "UPSTREAM_UNREACHABLE");
    assert!(answer.text.contains("link is down; the call was not sent"), "{}", answer.text);
}

#[tokio::test]
async fn the_laptop_publishes_what_its_caller_is_granted_and_checks_each_call() {
    let (notes, shell) = (Worker::start().await, Worker::start().await);
    let agents = private_source("agents.notes", &notes.url) + &private_source("agents.shell", &shell.url);
    let (hub, laptop) = linked("", &format!("{agents}[policies.default]\nsends = \"2/day\"\n")).await;
    assert_eq!(hub.agents().await, [NOTES]);
    assert!(!hub.card(NOTES).await.text.contains(&laptop.files.port.to_string()));
    let task = hub.call(NOTES, &later("hold")).await.assert_result()["task"].clone();
    let cancelled = hub.call(NOTES, &rpc("CancelTask", json!({ "id": task["id"] }))).await;
    assert_eq!(cancelled.assert_result()["status"]["state"], "TASK_STATE_CANCELED");
    assert_eq!(notes.log().cancels[0].1, "hub");
    hub.call(NOTES, &send(&"long ".repeat(300_000))).await.assert_result();
    hub.call(NOTES, &send("go")).await.text.find("QUOTA_EXCEEDED").unwrap();
    hub.call("laptop.shell", &send("go")).await.assert_refused(404, "NOT_FOUND");

    // A hub that asks for more than the catalog offers.
    for path in ["/a2a/shell", "/v1/chat/completions", "/mcp", "/pair"] {
        hub.rewrite(&format!("{TESTER}{PEER}endpoint = \"{path}\"\n")).await;
        let answer = hub.call(NOTES, &send("go")).await;
        assert!(answer.text.contains("it answered 404"), "{path}: {}", answer.text);
    }
    assert_eq!((notes.runs(), shell.runs()), (2, 0));

    laptop.rewrite(&(link_to(&hub.url).replace("[\"notes\"]", "[\"shell\"]") + &agents)).await;
    eventually("the hub follows the grant", async || hub.agents().await == ["laptop.shell"]).await;
    assert_eq!(laptop.log().matches("the link to a hub is up").count(), 1);
    assert!(!(hub.log() + &laptop.log() + &laptop.admin("/status").await.text).contains("link-token"));
}

#[tokio::test]
async fn a_links_token_opens_nothing_else_and_no_other_opens_a_link() {
    let agent = Mock::agent().await;
    let config = format!("{}{TESTER}{PEER}", source("agents.notes", &agent.url));
    let hub = Proxy::start(&config).await;
    hub.call_as("link-token", "notes", &send("hi")).await.assert_refused(401, "UNAUTHENTICATED");
    hub.get_as("link-token", "/agents").await.assert_refused(401, "UNAUTHENTICATED");
    hub.get_as(TOKEN, "/link").await.assert_refused(401, "UNAUTHENTICATED");
    hub.get("/link").await.assert_refused(401, "UNAUTHENTICATED");
    hub.get_as("link-token", "/link").await.assert_refused(426, "UPGRADE_REQUIRED");

    let laptop =
        Proxy::start(&(link_to(&hub.url).replace("link-token", TOKEN) + &source("agents.notes", &agent.url))).await;
    eventually("it says why", async || link_of(&laptop).await["last_error"].to_string().contains("401")).await;
    laptop.call("notes", &send("hi")).await.assert_refused(401, "UNAUTHENTICATED");
    assert!(laptop.files.run_beside(&["check", "--probe"]).await.stderr.contains("the link hub: the hub answered 401"));

    hub.rewrite(&config.replace("link-token", TOKEN)).await;
    hub.call("notes", &send("hi")).await.assert_refused(401, "UNAUTHENTICATED");
    hub.get_as(TOKEN, "/link").await.assert_refused(401, "UNAUTHENTICATED");
}

#[tokio::test]
async fn one_command_on_each_side_joins_and_a_revocation_cuts_the_link() {
    let (agent, hub) = (Mock::agent().await, Proxy::start(TESTER).await);
    let offered = hub.files.run_beside(&["pair", "new", "--link", "laptop"]).await;
    let line = Vec::from_iter(offered.stderr.lines().last().unwrap().split_whitespace().skip(1));
    let files = Workspace::new();
    let lines = files.run_beside(&line).await.stdout.replace("agents = []", "agents = [\"notes\"]");
    hub.rewrite(&(TESTER.to_owned() + offered.stderr.split("\n\n").nth(1).unwrap())).await;
    let laptop = files.start(&(source("agents.notes", &agent.url) + &lines)).await;
    until_online(&hub).await;
    let token = std::fs::read_to_string(laptop.files.path("hub.token")).unwrap();
    hub.call_as(token.trim(), NOTES, &send("hi")).await.assert_refused(401, "UNAUTHENTICATED");
    for (proxy, row) in [(&hub, "from laptop"), (&laptop, "to hub at http://127.0.0.1")] {
        let (status, link) = (proxy.files.run_beside(&["status"]).await.stdout, link_of(proxy).await);
        assert!(status.contains(row) && link["state"] == "up" && link["age_secs"].is_u64(), "{status}");
        let probe = proxy.files.run_beside(&["check", "--probe", "--strict"]).await;
        assert_eq!(probe.code, 0, "{}", probe.stderr);
    }

    let mut events = hub.stream_as(TOKEN, NOTES).await;
    let id = hub.lines(&["pair", "list"]).await[0]["id"].clone();
    assert_eq!(hub.files.run_beside(&["pair", "revoke", id.as_str().unwrap()]).await.code, 0);
    events.assert_ends_with("UPSTREAM_INVALID").await;
    agent.until_open_calls(0).await;
    until_offline(&hub).await;
    assert!(link_of(&hub).await["last_error"].to_string().contains("revoked"));
}

#[tokio::test]
async fn while_the_laptop_is_away_calls_are_not_sent_and_one_that_was_cut_off_is_not_replayed() {
    let (agent, hub) = (Worker::start().await, Proxy::start(&format!("{TESTER}{PEER}")).await);
    let cable = Cable::to(hub.files.port).await;
    assert_not_sent(&hub.call(NOTES, &send("go")).await);
    let laptop = Proxy::start(&(link_to(&cable.url) + &private_source("agents.notes", &agent.url))).await;
    for (number, fault) in [(1, Cable::cut as fn(&Cable)), (2, Cable::freeze)] {
        until_served(&hub).await;
        let (before, call) = (agent.runs(), with_message(send("hold"), json!({ "messageId": number.to_string() })));
        let (answer, ()) = tokio::join!(hub.call(NOTES, &call), async {
            agent.until_runs(before + 1).await;
            fault(&cable);
        });
        assert!(answer.status == 502 && answer.text.contains("may have run"), "{}", answer.text);
    }
    until_served(&hub).await;
    assert_eq!(Vec::from_iter(agent.log().runs.iter().filter(|id| *id != "m1")), ["1", "2"]);
    assert!(link_of(&laptop).await["last_error"].to_string().contains("silent for 2 s"));

    laptop.signal(Signal::SIGKILL);
    until_offline(&hub).await;
    assert_not_sent(&hub.call(NOTES, &send("go")).await);
    let tags = async || hub.get(CATALOG_PATH).await.json["skills"][0]["tags"].to_string();
    eventually("the catalog says so", async || tags().await.contains("offline")).await;
    assert_eq!(
        (&hub.status_of("laptop").await["state"], &link_of(&hub).await["state"]),
        (&json!("down"), &json!("down"))
    );
}

#[tokio::test]
async fn streams_hosted_tasks_and_hang_ups_cross_the_link() {
    let agent = Mock::agent().await;
    let (hub, _laptop) = linked("tasks = \"shared\"\n", &source("agents.notes", &agent.url)).await;
    // More than the HTTP/2 library lets a client cancel at once, unless it is told otherwise.
    let mut streams = join_all((0..60).map(|_| hub.stream_as(TOKEN, NOTES))).await;
    agent.emit_update(1);
    for events in &mut streams {
        assert_eq!(events.next().await, Some(Mock::update(1)));
    }
    streams.truncate(1);
    agent.until_open_calls(1).await;
    agent.emit_update(2);
    assert_eq!(streams[0].next().await, Some(Mock::update(2)));

    let worker = Worker::start().await;
    let (hub, _laptop) = linked("lifecycle = \"proxy\"\n", &private_source("agents.notes", &worker.url)).await;
    let get = rpc("GetTask", json!({ "id": hub.call(NOTES, &later("50")).await.assert_result()["task"]["id"] }));
    eventually("the hosted task ends", async || hub.call(NOTES, &get).await.text.contains("COMPLETED")).await;
}

#[tokio::test]
async fn a_webhook_reaches_the_hub_by_the_links_url_and_no_other_private_address() {
    let (agent, receiver) = (Mock::with_tasks("1.0").await, Receiver::start().await);
    let callback = "callback_base_url = \"http://only-inside.invalid\"\n";
    let (hub, laptop) = linked(&format!("{WEBHOOKS}{callback}"), &private_source("agents.notes", &agent.url)).await;
    let task = hub.call(NOTES, &with_webhook(later("working"), &receiver.url)).await.assert_result()["task"].clone();
    let update =
        json!({ "taskId": task["id"], "contextId": task["contextId"], "status": { "state": "TASK_STATE_COMPLETED" } });
    assert_eq!(laptop.notify(&agent.last_call(), &json!({ "statusUpdate": update })).await.status, 200);
    assert_eq!(receiver.until(1).await[0].json["statusUpdate"], update);

    hub.rewrite(&format!("{TESTER}{PEER}{WEBHOOKS}relay = false\n")).await;
    let direct = hub.call(NOTES, &with_webhook(later("working"), &receiver.url)).await;
    assert!(direct.text.contains("WEBHOOK_DENIED") && agent.calls().len() == 1, "{}", direct.text);
}

#[tokio::test]
async fn each_side_may_ask_for_its_own_approval() {
    let agent = Worker::start().await;
    let at_laptop = private_source("agents.notes", &agent.url) + RULE;
    let (hub, laptop) = linked(&RULE.replace("\"notes\"", "\"laptop\""), &at_laptop).await;
    let approve = async {
        for (proxy, caller) in [(&hub, "tester"), (&laptop, "hub")] {
            let waiting = pending(proxy).await;
            assert_eq!((&waiting["caller"], agent.runs()), (&json!(caller), 0));
            assert_eq!(decide_as(proxy, APPROVER, &waiting["id"], "approve").await.status, 200);
        }
    };
    let call = send("go");
    let task = tokio::join!(hub.call(NOTES, &call), approve).0.assert_result()["task"].clone();
    let got = hub.call(NOTES, &rpc("GetTask", json!({ "id": task["id"] }))).await;
    assert_eq!((&got.assert_result()["status"]["state"], agent.runs()), (&json!("TASK_STATE_COMPLETED"), 1));

    // Taking the link away takes back what came by it.
    hub.rewrite(&format!("{TESTER}{PEER}")).await;
    hub.call(NOTES, &later("go")).await.assert_result();
    pending(&laptop).await;
    laptop.rewrite(&(link_to(&hub.url).replace("ping_secs = 1", "enabled = false") + &at_laptop)).await;
    until_offline(&hub).await;
    let is_rejected = async || laptop.lines(&["history"]).await.iter().any(|it| it["state"] == "rejected");
    eventually("the held send is rejected", is_rejected).await;
}

#[tokio::test]
async fn either_end_can_be_upgraded_under_an_open_stream() {
    let agent = Mock::agent().await;
    let (mut hub, mut laptop) = linked("tasks = \"shared\"\n", &source("agents.notes", &agent.url)).await;
    for is_hub in [false, true] {
        let call = with_message(send_streaming("hi"), json!({ "messageId": is_hub.to_string() }));
        let mut events = Events::open(hub.post(NOTES).bearer_auth(TOKEN).json(&call)).await;
        let (_opening, before) = (events.next().await, link_of(&hub).await["since"].take());
        let mut old = if is_hub { &mut hub } else { &mut laptop }.upgrade().await;
        eventually("there is a new link", async || ![&before, &Value::Null].contains(&&link_of(&hub).await["since"]))
            .await;
        until_served(&hub).await;
        agent.emit_update(1);
        assert_eq!(events.next().await, Some(Mock::update(1)));
        drop(events);
        eventually("the old process exits", async || old.try_wait().unwrap().is_some()).await;
    }
}

#[tokio::test]
async fn a_newer_link_replaces_the_older_and_the_hub_may_have_a_private_authority() {
    let (authority, files) = (Authority::new(), Workspace::new());
    files.write("proxy-ca.pem", authority.pem()).write("tls.pem", authority.issue("127.0.0.1", 2999));
    let hub =
        files.start(&format!("tls = {{ cert_file = \"tls.pem\", key_file = \"tls.pem\" }}\n{TESTER}{PEER}")).await;
    let (agents, mut laptops) = ([Worker::start().await, Worker::start().await], Vec::new());
    for agent in &agents {
        let link = link_to(&hub.url).replace("ping_secs = 1", "tls = { ca_file = \"ca.pem\" }");
        let files = Workspace::new();
        files.write("ca.pem", authority.pem());
        laptops.push(files.start(&(link + &private_source("agents.notes", &agent.url))).await);
        eventually("it gets the calls", async || hub.call(NOTES, &send("go")).await.status == 200 && agent.runs() > 0)
            .await;
    }
    laptops[0].log_line("another proxy has opened this link").await;
}

#[tokio::test]
async fn the_laptops_refusal_gives_its_reason_and_spends_no_key() {
    let agent = Worker::start().await;
    let (hub, laptop) = linked("", &private_source("agents.notes", &agent.url)).await;
    let keyed = || Answer::of(hub.post(NOTES).bearer_auth(TOKEN).header("idempotency-key", "k").json(&send("go")));
    laptop.lines(&["stop", "--agent", "notes", "--reason", "lunch"]).await;
    let refused = keyed().await;
    assert!(refused.status == 502 && refused.text.contains("lunch"), "{}", refused.text);
    assert_eq!(laptop.files.run_beside(&["resume", "--agent", "notes"]).await.code, 0);
    eventually("the key is taken for a new send", async || keyed().await.status == 200).await;
    keyed().await.assert_result();
    assert_eq!(agent.runs(), 1);
}

#[tokio::test]
async fn a_new_token_ends_no_call_and_an_agent_that_starts_late_stays_listed() {
    let agent = Mock::agent().await;
    let (hub, mut laptop) = linked("tasks = \"shared\"\n", &source("agents.notes", &agent.url)).await;
    let both = PEER.replace("\"link-token\"", "\"link-token\", \"next-token\"");
    hub.rewrite(&format!("{TESTER}{both}tasks = \"shared\"\n")).await;
    let mut events = hub.stream_as(TOKEN, NOTES).await;
    laptop
        .rewrite(&(link_to(&hub.url).replace("link-token", "next-token") + &source("agents.notes", &agent.url)))
        .await;
    eventually("it has dialled again", async || hub.log().matches("a peer's link is up").count() == 2).await;
    agent.emit_update(1);
    assert_eq!(events.next().await, Some(Mock::update(1)));

    agent.fail(CARD_PATH, 503);
    laptop.crash_and_restart().await;
    eventually("the hub has asked", async || hub.status_of("laptop").await["agents"][0]["last_error"].is_string())
        .await;
    hub.call(NOTES, &send("hi")).await.text.find("NO_CARD").unwrap();
    assert_eq!(hub.agents().await, [NOTES]);
}

#[tokio::test]
async fn the_lines_for_a_link_fit_a_config_in_yaml() {
    let (hub, files) = (Proxy::start(TESTER).await, Workspace::new());
    let code = hub.files.run_beside(&["pair", "new", "--link", "laptop"]).await.stdout;
    files.write("a.yaml", "log:\n  access: false\n");
    let paired =
        files.run_beside(&["pair", "with", &hub.url, "--code", &code, "--save", "team.token", "-c", "a.yaml"]).await;
    let checked = files.write("a.yaml", &paired.stdout).run(&["check", "--strict", "-c", "a.yaml"]);
    assert!(checked.code == 0 && paired.stdout.contains("caller: team"), "{}{}", paired.stdout, checked.stderr);
    let other =
        files.run(&["pair", "with", "http://127.0.0.1:9", "--code", "a", "--save", "team.token", "-c", "a.yaml"]);
    assert!(other.stderr.contains("leads to another hub"), "{}", other.stderr);
}

#[tokio::test]
async fn the_laptop_dials_only_what_its_guard_allows() {
    let agent = Mock::agent().await;
    let (hub, laptop) = linked("", &source("agents.notes", &agent.url)).await;
    laptop.rewrite(&(link_to(&hub.url).replace(ALLOW_LOOPBACK, "") + &source("agents.notes", &agent.url))).await;
    until_offline(&hub).await;
    eventually("it says why", async || link_of(&laptop).await["last_error"].to_string().contains("not a public")).await;
}

#[test]
fn a_config_that_cannot_work_names_the_cause() {
    let link = link_to("https://hub.invalid").replace("[\"notes\"]", "[]");
    let cases = [
        (format!("{PEER}base_url = \"https://a.invalid\""), "peers.laptop.base_url: a peer with `link` dials in"),
        (format!("{PEER}token = \"a\""), "peers.laptop.token: a peer with `link` dials in"),
        (format!("{PEER}endpoint = \"https://a.invalid\""), "with `link`, give a path"),
        (PEER.replace("peers", "agents"), "only a peer can dial in"),
        (link.replace("caller = \"hub\"", "caller = \"hbu\""), "`hbu` is not a caller"),
        (link.replace("caller = \"hub\"", "caller = \"anonymous\""), "a caller of its own"),
        (
            format!("{link}[links.two]\nurl = \"https://b.invalid\"\ntoken = \"b\"\ncaller = \"hub\""),
            "has this caller too",
        ),
        (link.replace("https:", "wss:"), "must start with http"),
    ];
    for (config, error) in cases {
        let Outcome { code, stderr, .. } = Workspace::new().write("legation.toml", config).run(&["check"]);
        assert!(code == 1 && stderr.contains(error), "{error}: {stderr}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn any_proxy_of_a_fleet_uses_the_link_that_another_holds() {
    let (mut redis, agent) = (RedisServer::start(&[]), Mock::agent().await);
    let config = format!("{TESTER}{PEER}tasks = \"shared\"\n{}", redis.table());
    let (holder, other) = tokio::join!(Proxy::start(&config), Proxy::start(&config));
    let stranger = Proxy::start(&config.replace(&redis.url(), &format!("{}/3", redis.url()))).await;
    let laptop = Proxy::start(&(link_to(&holder.url) + &source("agents.notes", &agent.url))).await;
    until_online(&other).await;
    assert_eq!(
        (&link_of(&other).await["held_elsewhere"], &link_of(&stranger).await["state"]),
        (&json!(true), &json!("down"))
    );
    let text = "long ".repeat(1 << 20);
    other.call(NOTES, &send(&text)).await.assert_result();
    assert!(agent.last_call().json["params"]["message"]["parts"][0]["text"] == *text);
    // More than the odd frames that the HTTP/2 library puts up with on one connection.
    for _ in 0..300 {
        other.call(NOTES, &send("hi")).await.assert_result();
    }
    let (mut events, dropped) = (other.stream_as(TOKEN, NOTES).await, other.stream_as(TOKEN, NOTES).await);
    drop(dropped);
    agent.until_open_calls(1).await;
    agent.emit_update(1);
    assert_eq!(events.next().await, Some(Mock::update(1)));

    assert!(!other.log().contains("has ended"), "{}", other.log());
    redis.kill();
    events.assert_ends_with("UPSTREAM_INVALID").await;
    until_offline(&other).await;
    assert_not_sent(&other.call(NOTES, &send("hi")).await);
    holder.call(NOTES, &send("hi")).await.assert_result();
    redis.restart();
    until_online(&other).await;
    other.call(NOTES, &send("hi")).await.assert_result();

    holder.signal(Signal::SIGSTOP);
    until_offline(&other).await;
    laptop.rewrite(&(link_to(&other.url) + &source("agents.notes", &agent.url))).await;
    until_online(&other).await;
    holder.signal(Signal::SIGCONT);
    eventually("the first follows", async || link_of(&holder).await["held_elsewhere"] == true).await;
    holder.call(NOTES, &send("hi")).await.assert_result();
}
