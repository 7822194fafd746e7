//! Every promise, put to every way in. A new route joins with one line of `WAYS`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use a2a_pb::protojson as pb;
use axum::response::IntoResponse;
use futures_util::future::join_all;
use prost::Message;
use serde_json::{Value, json};

use crate::approvals::{APPROVER, RULE, decide_as, pending};
use crate::harness::*;

/// What a way does, which decides its scope.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Does {
    Send,
    Cancel,
    Register,
    Read,
}

type Way = (Does, &'static str, &'static str);

/// Each is a request line and a body, a JSON-RPC method and its params, an MCP tool and its arguments, or a gRPC method and its message.
/// Words in capitals are filled in. Each way names the tester's task or context.
const WAYS: &[Way] = &[
    (Does::Send, "SendMessage", r#"{"message":MESSAGE}"#),
    (Does::Send, "SendStreamingMessage", r#"{"message":MESSAGE}"#),
    (Does::Read, "GetTask", r#"{"id":"TASK"}"#),
    (Does::Read, "ListTasks", r#"{"contextId":"CONTEXT","includeArtifacts":true}"#),
    (Does::Read, "SubscribeToTask", r#"{"id":"RUNNING"}"#),
    (Does::Cancel, "CancelTask", r#"{"id":"TASK"}"#),
    (Does::Register, "CreateTaskPushNotificationConfig", r#"{"taskId":"TASK","url":"HOOK"}"#),
    (Does::Read, "ListTaskPushNotificationConfigs", r#"{"taskId":"TASK"}"#),
    (Does::Send, "message/send", r#"{"message":MESSAGE_03}"#),
    (Does::Send, "message/stream", r#"{"message":MESSAGE_03}"#),
    (Does::Read, "tasks/get", r#"{"id":"TASK"}"#),
    (Does::Read, "tasks/resubscribe", r#"{"id":"RUNNING"}"#),
    (Does::Send, "executeTask", r#"{"taskId":"UNIQUE","message":"TEXT"}"#),
    (Does::Send, "POST /", r#"{"jsonrpc":"2.0","id":7,"method":"SendMessage","params":{"message":MESSAGE}}"#),
    (Does::Send, "POST /a2a/notes/message:send", r#"{"message":MESSAGE}"#),
    (Does::Send, "POST /a2a/notes/message:stream", r#"{"message":MESSAGE}"#),
    (Does::Read, "GET /a2a/notes/tasks/TASK", ""),
    (Does::Read, "GET /a2a/notes/tasks?contextId=CONTEXT&includeArtifacts=true", ""),
    (Does::Read, "GET /a2a/notes/tasks/RUNNING:subscribe", ""),
    (Does::Cancel, "POST /a2a/notes/tasks/TASK:cancel", ""),
    (Does::Register, "POST /a2a/notes/tasks/TASK/pushNotificationConfigs", r#"{"url":"HOOK"}"#),
    (Does::Send, "POST /api/a2a/sessions/notes/tasks", r#"{"message":"TEXT","contextId":"CONTEXT"}"#),
    (Does::Read, "GET /api/a2a/tasks/TASK", ""),
    (Does::Cancel, "DELETE /api/a2a/tasks/TASK", ""),
    (Does::Send, "MCP a2a_send", r#"{"agent":"notes","message":"TEXT","context_id":"CONTEXT"}"#),
    (Does::Read, "MCP a2a_get_task", r#"{"agent":"notes","task_id":"TASK"}"#),
    (Does::Cancel, "MCP a2a_cancel", r#"{"agent":"notes","task_id":"TASK"}"#),
    (Does::Send, "POST /v1/chat/completions", r#"{"model":"notes","messages":[{"role":"user","content":"TEXT"}]}"#),
    (
        Does::Send,
        "POST /v1/chat/completions",
        r#"{"model":"notes","stream":true,"messages":[{"role":"user","content":"TEXT"}]}"#,
    ),
    (Does::Send, "GRPC SendMessage", r#"{"tenant":"notes","message":MESSAGE}"#),
    (Does::Send, "GRPC SendStreamingMessage", r#"{"tenant":"notes","message":MESSAGE}"#),
    (Does::Read, "GRPC GetTask", r#"{"tenant":"notes","id":"TASK"}"#),
    (Does::Read, "GRPC ListTasks", r#"{"tenant":"notes","contextId":"CONTEXT","includeArtifacts":true}"#),
    (Does::Read, "GRPC SubscribeToTask", r#"{"tenant":"notes","id":"RUNNING"}"#),
    (Does::Cancel, "GRPC CancelTask", r#"{"tenant":"notes","id":"TASK"}"#),
];

const CONTEXT: &str = "the-testers-context";
/// Every message and every artifact holds this many `~`: more than a body that is never refused.
const PADDING: usize = 70_000;

/// A proxy at which the tester has one task that has ended, and one that goes on.
struct Scene {
    lifecycle: &'static str,
    agent: Mock,
    hangs: Arc<AtomicBool>,
    receiver: Receiver,
    grpc_port: u16,
    proxy: Proxy,
    tasks: [String; 2],
    requests: AtomicUsize,
    /// If set, each way has one id for all its calls, which is also their `Idempotency-Key`.
    repeats: bool,
}

async fn in_each_lifecycle(test: impl AsyncFn(Scene)) {
    for lifecycle in ["agent", "proxy"] {
        test(Scene::new(lifecycle).await).await;
    }
}

#[tokio::test]
async fn every_way_works_for_the_owner() {
    in_each_lifecycle(async |scene| {
        for (way, reply) in scene.call_each(TOKEN).await {
            let is_too_late = way.0 == Does::Cancel && reply.contains("TASK_NOT_CANCELABLE");
            assert!(
                is_too_late || !reply.contains("requestId") && !reply.contains("\"error\""),
                "{way:?}: {reply:.900}"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn a_token_is_needed() {
    in_each_lifecycle(async |scene| scene.assert_refused("wrong", |_| true, &["UNAUTHENTICATED"]).await).await;
}

#[tokio::test]
async fn a_grant_is_needed() {
    in_each_lifecycle(async |scene| {
        scene.configure("", "", &TESTER.replace('*', "another")).await;
        // A route that names no agent finds no task outside the grant.
        scene.assert_refused(TOKEN, |_| true, &["NOT_GRANTED", "TASK_NOT_FOUND"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_scope_is_needed() {
    in_each_lifecycle(async |scene| {
        for scope in ["read", "act"] {
            scene.configure("", "", &format!("{TESTER}scopes = [\"{scope}\"]\n")).await;
            scene.assert_refused(TOKEN, |way| (way.0 == Does::Read) == (scope == "act"), &["SCOPE_MISSING"]).await;
        }
    })
    .await;
}

#[tokio::test]
async fn the_callers_rate_holds() {
    in_each_lifecycle(async |scene| {
        scene.configure("", "", &format!("{TESTER}[policies.default]\nrate = \"1/day\"\n")).await;
        scene.spend_rate().await;
        scene.assert_refused(TOKEN, |_| true, &["RATE_LIMITED"]).await;
    })
    .await;
}

#[tokio::test]
async fn the_agents_rate_holds() {
    in_each_lifecycle(async |scene| {
        scene.configure("", "policy = \"few\"", &format!("{TESTER}[policies.few]\nrate = \"1/day\"\n")).await;
        scene.spend_rate().await;
        let before = scene.agent.calls().len();
        for (way, reply) in scene.call_each(TOKEN).await {
            assert!(way.0 != Does::Send || reply.contains("RATE_LIMITED"), "{way:?}: {reply:.900}");
        }
        assert_eq!(scene.agent.calls().len(), before);
    })
    .await;
}

#[tokio::test]
async fn a_quota_holds() {
    in_each_lifecycle(async |scene| {
        scene.configure("", "", &format!("{TESTER}[policies.default]\nsends = \"0/day\"\n")).await;
        scene.assert_refused(TOKEN, |way| way.0 == Does::Send, &["QUOTA_EXCEEDED"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_stop_holds() {
    in_each_lifecycle(async |scene| {
        for (selector, name) in [("--agent", "notes"), ("--caller", "tester")] {
            scene.proxy.lines(&["stop", selector, name, "--reason", "a drill"]).await;
            scene.assert_refused(TOKEN, |way| way.0 == Does::Send || name == "tester", &["STOPPED"]).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_send_that_needs_approval_runs_once_with_a_yes_and_never_without() {
    in_each_lifecycle(async |scene| {
        scene.configure("", "", &format!("{TESTER}{RULE}")).await;
        let sends = || scene.agent.calls().iter().filter(|it| it.json["params"]["message"].is_object()).count();
        for (decision, way) in
            WAYS.iter().filter(|way| way.0 == Does::Send).flat_map(|way| [("deny", way), ("approve", way)])
        {
            let before = sends();
            let decide = async {
                let id = &pending(&scene.proxy).await["id"];
                assert_eq!(
                    (sends(), decide_as(&scene.proxy, APPROVER, id, decision).await.status),
                    (before, 200),
                    "{way:?}"
                );
            };
            let (reply, ()) = tokio::join!(scene.call(way, TOKEN), decide);
            let wanted = match decision {
                _ if way.1.contains("/api/") => "awaits",
                "deny" => "as agreed",
                _ => "~~~~",
            };
            assert!(reply.contains(wanted), "{way:?}: {reply:.900}");
            eventually("it is sent", async || sends() == before + usize::from(decision == "approve")).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_repeat_is_answered_and_neither_runs_nor_spends_quota() {
    in_each_lifecycle(async |scene| {
        let (scene, ways) =
            (Scene { repeats: true, ..scene }, Vec::from_iter(WAYS.iter().filter(|it| it.0 == Does::Send)));
        let sends = || scene.agent.calls().iter().filter(|it| it.json["params"]["message"].is_object()).count();
        let all = sends() + ways.len();
        scene.configure("", "", &format!("{TESTER}[policies.default]\nsends = \"{}/month\"\n", ways.len())).await;
        for way in [&ways, &ways].into_iter().flatten() {
            let reply = scene.call(way, TOKEN).await;
            assert!(
                reply.contains('~') || way.1.contains("/api/") && reply.contains("WORKING"),
                "{way:?}: {reply:.900}"
            );
        }
        eventually("each is sent", async || sends() >= all).await;
        assert_eq!(sends(), all);
    })
    .await;
}

#[tokio::test]
async fn another_caller_reaches_neither_the_task_nor_the_context() {
    in_each_lifecycle(async |scene| {
        let before = scene.agent.calls().len();
        let replies = scene.call_each("other-token").await;
        let requests = scene.agent.calls().split_off(before).into_iter().map(|seen| seen.json.to_string());
        for text in replies.into_iter().map(|(_, reply)| reply).chain(requests) {
            let secrets = [&scene.tasks[0], &scene.tasks[1], CONTEXT];
            assert!(secrets.iter().all(|secret| !text.contains(secret)), "{}", text.replace('~', ""));
        }
    })
    .await;
}

#[tokio::test]
async fn the_timeout_ends_every_wait_for_the_agent() {
    in_each_lifecycle(async |scene| {
        let policy = "[policies.default]\nrequest_timeout_secs = 1\nstream_idle_timeout_secs = 1\n";
        scene.configure("", "", &format!("{TESTER}{policy}")).await;
        let open = scene.agent.open_calls();
        scene.hangs.store(true, Relaxed);
        let replies = tokio::time::timeout(PATIENCE, scene.call_each(TOKEN)).await.expect("some way still waits");
        assert!(replies.iter().all(|(way, reply)| way.0 != Does::Send || !reply.contains("~~~~")));
        scene.agent.until_open_calls(open).await;
    })
    .await;
}

#[tokio::test]
async fn a_revocation_ends_every_open_call() {
    in_each_lifecycle(async |scene| {
        scene.hangs.store(true, Relaxed);
        let is_revoked = AtomicBool::new(false);
        let calls =
            join_all(WAYS.iter().map(async |way| (way, scene.call(way, TOKEN).await, is_revoked.load(Relaxed))));
        let revoke = async {
            // A call that comes later than this is refused, which passes too.
            tokio::time::sleep(Duration::from_secs(2)).await;
            scene.configure("", "", "").await;
            is_revoked.store(true, Relaxed);
        };
        let (replies, ()) = tokio::time::timeout(PATIENCE, async { tokio::join!(calls, revoke) }).await.unwrap();
        for (way, reply, was_open) in &replies {
            let waits = scene.lifecycle == "agent" || way.0 == Does::Send && !way.1.contains("/api/");
            assert!(!(waits || *was_open) || reply.contains("UNAUTHENTICATED"), "{way:?}: {reply:.900}");
        }
    })
    .await;
}

#[tokio::test]
async fn no_large_body_passes_either_way_once_the_callers_memory_is_spent() {
    in_each_lifecycle(async |scene| {
        scene.configure("max_buffered_bytes = 1400000", "", TESTER).await;
        // A stalled body is itself refused if the probe gets in first.
        let mut stalled = Vec::new();
        eventually("it is held", async || {
            stalled.push(Raw::open(&scene.proxy, Raw::head("Content-Length: 1000000") + &" ".repeat(999_999)).await);
            scene.call(&WAYS[0], TOKEN).await.contains("OVER_SHARE")
        })
        .await;
        let before = scene.agent.calls().len();
        for (way, reply) in scene.call_each(TOKEN).await {
            assert!(
                !reply.contains("~~~~") && (way.0 != Does::Send || reply.contains("OVER_SHARE")),
                "{way:?}: {reply:.900}"
            );
        }
        assert!(scene.agent.calls()[before..].iter().all(|seen| seen.body.len() < PADDING));
        let other = scene.proxy.call_as("other-token", "notes", &send(&"~".repeat(PADDING / 2))).await;
        other.assert_result();
    })
    .await;
}

impl Scene {
    async fn new(lifecycle: &'static str) -> Self {
        let (agent, hangs) = (Mock::agent().await, Arc::new(AtomicBool::new(false)));
        answer_everything(&agent, hangs.clone());
        let (receiver, grpc_port) = (Receiver::start().await, free_port());
        let proxy = Proxy::start(&format!("grpc_listen = \"127.0.0.1:{grpc_port}\"")).await;
        let mut scene = Self {
            lifecycle,
            agent,
            hangs,
            receiver,
            grpc_port,
            proxy,
            tasks: Default::default(),
            requests: 0.into(),
            repeats: false,
        };
        scene.configure("", "", TESTER).await;
        eventually("it has a card", async || scene.proxy.card("notes").await.status == 200).await;
        for (position, is_running) in [false, true].into_iter().enumerate() {
            let mut call = send(if is_running && lifecycle == "proxy" { "hang" } else { "hi" });
            call = with_message(call, json!({ "contextId": CONTEXT, "messageId": format!("setup-{position}") }));
            call["params"]["configuration"] = json!({ "returnImmediately": is_running });
            let reply = scene.proxy.call("notes", &call).await;
            scene.tasks[position] = reply.assert_result()["task"]["id"].as_str().unwrap().into();
        }
        scene.agent.until_open_calls(usize::from(lifecycle == "proxy")).await;
        scene
    }

    async fn configure(&self, server: &str, agent: &str, tester: &str) {
        let Self { lifecycle, grpc_port, .. } = self;
        let source = private_source("agents.notes", &self.agent.url);
        self.proxy
            .rewrite(&format!(
                "grpc_listen = \"127.0.0.1:{grpc_port}\"\n{server}\n{source}lifecycle = \"{lifecycle}\"\n{agent}\n\
                 {WEBHOOKS}[catalog]\ndefault_agent = \"notes\"\n{OTHER}{tester}"
            ))
            .await;
    }

    /// Cancels have headroom beyond the rate, so that is spent too.
    async fn spend_rate(&self) {
        for call in [send("hi"), rpc("CancelTask", json!({ "id": self.tasks[0] }))] {
            for _ in 0..20 {
                self.proxy.call("notes", &call).await;
            }
        }
    }

    async fn assert_refused(&self, token: &str, applies: impl Fn(&Way) -> bool, reasons: &[&str]) {
        let before = self.agent.calls().len();
        for way in WAYS.iter().filter(|way| applies(way)) {
            let reply = self.call(way, token).await;
            assert!(reasons.iter().any(|reason| reply.contains(reason)), "{way:?}: {reply:.900}");
        }
        assert_eq!(self.agent.calls().len(), before);
    }

    /// A subscription to a hosted task has nothing to end it, so only its first event is read.
    async fn call_each(&self, token: &str) -> Vec<(&'static Way, String)> {
        let call = async |way: &'static Way| {
            let is_endless = self.lifecycle == "proxy" && way.1.to_lowercase().contains("subscribe");
            (way, self.read(way, token, if is_endless { 1 } else { usize::MAX }).await)
        };
        join_all(WAYS.iter().map(call)).await
    }

    async fn call(&self, way: &Way, token: &str) -> String {
        self.read(way, token, usize::MAX).await
    }

    /// All that the caller is told, as text.
    async fn read(&self, way: &Way, token: &str, max_chunks: usize) -> String {
        let key =
            if self.repeats { format!("way-{}", WAYS.iter().position(|it| it == way).unwrap()) } else { String::new() };
        let (target, body) =
            (self.fill(way.1), self.fill(&way.2.replace("UNIQUE", if self.repeats { &key } else { "UNIQUE" })));
        let request = match target.split_once(' ') {
            Some(("GRPC", method)) => {
                return grpc_call(self.grpc_port, method, [token, &key], encode(method, &body), max_chunks).await;
            }
            Some(("MCP", tool)) => self.proxy.tool(tool, body.parse().unwrap()),
            Some((method, path)) => self.proxy.request(method.parse().unwrap(), path).body(body),
            None => self.proxy.post("notes").json(&rpc(&target, body.parse().unwrap())),
        };
        let request = if self.repeats { request.header("idempotency-key", key) } else { request };
        let (mut response, mut text) = (request.bearer_auth(token).send().await.unwrap(), String::new());
        for _ in 0..max_chunks {
            let Some(chunk) = response.chunk().await.unwrap() else { break };
            text += str::from_utf8(&chunk).unwrap();
        }
        text
    }

    fn fill(&self, template: &str) -> String {
        let values = [
            (
                "MESSAGE_03",
                r#"{"kind":"message","messageId":"UNIQUE","role":"user","contextId":"CONTEXT","parts":[{"kind":"text","text":"TEXT"}]}"#,
            ),
            ("MESSAGE", r#"{"messageId":"UNIQUE","role":"ROLE_USER","contextId":"CONTEXT","parts":[{"text":"TEXT"}]}"#),
            ("UNIQUE", &self.requests.fetch_add(1, Relaxed).to_string()),
            ("CONTEXT", CONTEXT),
            ("TASK", &self.tasks[0]),
            ("RUNNING", &self.tasks[1]),
            ("HOOK", &self.receiver.url),
            ("TEXT", &"~".repeat(PADDING)),
        ];
        values.iter().fold(template.into(), |text: String, (word, value)| text.replace(word, value))
    }
}

fn encode(method: &str, json: &str) -> Vec<u8> {
    fn encode<T: Message + serde::de::DeserializeOwned>(json: &str) -> Vec<u8> {
        serde_json::from_str::<T>(json).unwrap().encode_to_vec()
    }
    match method {
        "GetTask" => encode::<pb::GetTaskRequest>(json),
        "ListTasks" => encode::<pb::ListTasksRequest>(json),
        "SubscribeToTask" => encode::<pb::SubscribeToTaskRequest>(json),
        "CancelTask" => encode::<pb::CancelTaskRequest>(json),
        _ => encode::<pb::SendMessageRequest>(json),
    }
}

/// With a completed task, at once and in one piece, unless it `hangs`.
fn answer_everything(agent: &Mock, hangs: Arc<AtomicBool>) {
    let (feed, started) = (agent.clone(), AtomicUsize::new(0));
    agent.answer(move |seen| {
        let (params, streams) = (&seen.json["params"], seen.header("accept") == Some("text/event-stream"));
        let kind = [("content-type", if streams { "text/event-stream" } else { "application/json" })];
        if hangs.load(Relaxed) || params["message"]["parts"][0]["text"] == "hang" {
            return (kind, feed.stream(String::new())).into_response();
        }
        let id = params["id"].as_str().map_or_else(|| format!("task-{:03}", started.fetch_add(1, Relaxed)), Into::into);
        let artifacts = json!([{ "artifactId": "a", "parts": [{ "text": "~".repeat(PADDING) }] }]);
        let (context, status) = (&params["message"]["contextId"], json!({ "state": "TASK_STATE_COMPLETED" }));
        let task = json!({ "id": id, "contextId": context, "status": status, "artifacts": artifacts });
        let result: Value = match seen.json["method"].as_str().unwrap() {
            "GetTask" | "CancelTask" => task,
            "CreateTaskPushNotificationConfig" => params.clone(),
            "ListTaskPushNotificationConfigs" => json!({ "configs": [] }),
            _ => json!({ "task": task }),
        };
        let reply = json!({ "jsonrpc": "2.0", "id": seen.json["id"], "result": result });
        (kind, if streams { format!("data: {reply}\n\n") } else { reply.to_string() }).into_response()
    });
}
