//! State that an earlier release wrote, in `tests/fixtures/format-2`, is all there after a migration.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use reqwest::Method;
use rusqlite::{Connection, params};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::harness::*;

const BEGUN: &str = "migrating the state";
const ENDED: &str = "migrated the state";
/// Enough for a migration to outlast the delays of the kills.
const CLONES: usize = 10_000;
const KILL_DELAYS: [Duration; 3] = [Duration::ZERO, Duration::from_millis(60), Duration::from_millis(250)];

#[tokio::test]
async fn an_old_state_file_loses_nothing() {
    Fixture::load(None, 0).await.migrate().await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn old_keys_in_redis_lose_nothing() {
    let redis = RedisServer::start(&[]);
    Fixture::load(Some(&redis), 0).await.migrate().await;
}

#[tokio::test]
async fn a_state_file_survives_kills_during_its_migration() {
    Fixture::load(None, CLONES).await.migrate_with_kills().await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_survives_kills_during_its_migration() {
    let redis = RedisServer::start(&[]);
    Fixture::load(Some(&redis), CLONES / 4).await.migrate_with_kills().await;
}

/// A copy of the state, ready for the proxy to start on.
struct Fixture {
    files: Workspace,
    config: String,
    checks: Checks,
}

impl Fixture {
    /// With `clones` more tasks like alice's oldest, each in a context of its own.
    async fn load(redis: Option<&RedisServer>, clones: usize) -> Self {
        let fixture: Value = serde_json::from_str(&read("fixture.json")).unwrap();
        let checks = Checks {
            records: fixture[if redis.is_some() { "redis" } else { "file" }].clone(),
            other_subject: text(&fixture["other_subject_token"]).into(),
            clones,
            notes: Mock::agent().await,
            hosted: Mock::agent().await,
            steps: Mock::agent().await,
            receiver: Receiver::start().await,
        };
        checks.notes.answer(|seen| failure(seen, -32603));
        let issuer = Mock::empty().await;
        issuer.serve("/keys", &fixture["keys"]);
        // Records name replicas and receivers by URL, and this run's servers have other ports.
        let moves = [
            ("notes", checks.notes.url.clone()),
            ("hosted", checks.hosted.url.clone()),
            ("steps", checks.steps.url.clone()),
            ("replica-a", Mock::replica("a").await.url),
            ("replica-b", Mock::replica("b").await.url),
            ("issuer", issuer.url),
            ("receiver", checks.receiver.url.split_once("/hook").unwrap().0.into()),
        ];
        // Without the scheme, since Redis's JSON escapes slashes.
        let moves = moves.map(|(server, url)| (text(&fixture["servers"][server]), url.replace("http://", "")));
        let read_moved = |name| moves.iter().fold(read(name), |text, (old, new)| text.replace(old, new));

        let (files, mut config) = (Workspace::new(), read_moved("config.toml"));
        if let Some(redis) = redis {
            load_redis(redis, &read_moved("redis.jsonl"), checks.original(), clones);
            config += &format!("redis_url = \"{}\"\n", redis.url());
        } else {
            load_file(&files, &moves, checks.original(), clones);
        }
        files.write("legation.toml", files.config(&config));
        Self { files, config, checks }
    }

    async fn migrate(self) {
        self.checks.pairing_is_listed(&self.files);
        self.checks.all(self.files.start(&self.config).await).await;
    }

    async fn migrate_with_kills(self) {
        // A kill that comes too late could otherwise fall between a delivery and its record.
        self.checks.receiver.set_down(true);
        let mut interruptions = 0;
        for delay in KILL_DELAYS {
            if !self.interrupt_migration(delay).await {
                break;
            }
            interruptions += 1;
        }
        self.checks.receiver.set_down(false);
        self.checks.all(self.files.start(&self.config).await).await;
        assert!(interruptions > 0, "no kill came between `{BEGUN}` and `{ENDED}`");
    }

    /// Kills a new process `delay` after it begins to migrate. Returns whether that was before the end.
    async fn interrupt_migration(&self, delay: Duration) -> bool {
        let log_path = self.files.path("interrupted.log");
        let log = || fs::read_to_string(&log_path).unwrap();
        let binary = std::env::var("LEGATION_BIN").unwrap_or(env!("CARGO_BIN_EXE_legation").into());
        let mut command = std::process::Command::new(binary);
        command.arg("run").current_dir(self.files.path("")).env_clear().stdout(Stdio::null());
        let process = KilledOnDrop(command.stderr(File::create(&log_path).unwrap()).spawn().unwrap());

        // The process before may have finished and died before its log said so. Then this one just serves.
        let client = client_trusting(&[]).build().unwrap();
        let serves = async || {
            let list = client.post(format!("{}/a2a/notes", self.files.url())).json(&rpc("ListTasks", json!({})));
            list.bearer_auth(text(&self.checks.alice()["token"])).send().await.is_ok_and(|it| it.status() == 200)
        };
        tokio::select! {
            () = eventually(BEGUN, async || log().contains(BEGUN)) => tokio::time::sleep(delay).await,
            () = eventually("the proxy migrates or serves", serves) => return false,
        }
        drop(process);
        !log().contains(ENDED)
    }
}

struct KilledOnDrop(std::process::Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

fn path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/format-2", name].iter().collect()
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// The ids of a cloned task and of its context. Every other one is a UUID.
fn clone_ids(number: usize) -> [String; 2] {
    [1, 2].map(|kind| match number % 2 {
        0 => format!("{number:08x}-0000-4000-8000-{kind:012x}"),
        _ => format!("clone-{kind}-{number}"),
    })
}

fn load_file(files: &Workspace, moves: &[(&str, String)], original: &Value, clones: usize) {
    files.write("legation.db", fs::read(path("legation.db")).unwrap());
    let mut connection = Connection::open(files.path("legation.db")).unwrap();
    let transaction = connection.transaction().unwrap();
    let columns = [("tasks", "replica"), ("contexts", "replica"), ("webhooks", "replica"), ("webhooks", "settings")];
    for (table, column) in columns {
        for (old, new) in moves {
            transaction
                .execute(&format!("UPDATE {table} SET {column} = replace({column}, ?1, ?2)"), [old, &**new])
                .unwrap();
        }
    }

    let hash = |id: &str| Sha256::digest(id)[..6].iter().fold(0, |hash, byte| hash << 8 | i64::from(*byte));
    let run = |sql, values: &[&dyn rusqlite::ToSql]| {
        assert_eq!(transaction.prepare_cached(sql).unwrap().execute(values).unwrap(), 1, "{sql}");
    };
    let (original_id, original_context) = (hash(text(&original["id"])), hash(text(&original["contextId"])));
    for [id, context] in (0..clones).map(clone_ids) {
        run(
            "INSERT INTO contexts SELECT NULL, source, ?2, ?3, owner, touched_at, replica FROM contexts WHERE id_hash = ?1",
            params![original_context, context, hash(&context)],
        );
        run(
            "INSERT INTO tasks SELECT source, ?2, ?3, agent, owner, ?4, ?5, state, status_at, touched_at, replica, host, body
             FROM tasks WHERE id_hash = ?1",
            params![original_id, id, hash(&id), context, transaction.last_insert_rowid()],
        );
    }
    run(
        "UPDATE task_counts SET count = count + ?2
         WHERE (owner, agent, state) = (SELECT owner, agent, state FROM tasks WHERE id_hash = ?1)",
        params![original_id, clones as i64],
    );
    transaction.commit().unwrap();
}

fn load_redis(redis: &RedisServer, lines: &str, original: &Value, clones: usize) {
    let commands: Vec<Vec<String>> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut pipeline = redis::pipe();
    commands.iter().for_each(|words| _ = pipeline.cmd(&words[0]).arg(&words[1..]));

    let (original_id, original_context) = (text(&original["id"]), text(&original["contextId"]));
    let names_original = |word: &String| word.contains(original_id) || word.contains(original_context);
    let originals: Vec<_> = commands.iter().filter(|words| words.iter().any(names_original)).collect();
    for [id, context] in (0..clones).map(clone_ids) {
        for words in &originals {
            let clone = |word: &String| word.replace(original_id, &id).replace(original_context, &context);
            pipeline.cmd(&words[0]).arg(words[1..].iter().map(clone).collect::<Vec<_>>());
        }
    }
    pipeline.exec(&mut redis::Client::open(redis.url()).unwrap().get_connection().unwrap()).unwrap();
}

/// What the state must hold, as seen from outside the proxy.
struct Checks {
    /// This store's part of `fixture.json`.
    records: Value,
    /// A JWT of the same caller as ann's.
    other_subject: String,
    clones: usize,
    notes: Mock,
    hosted: Mock,
    steps: Mock,
    receiver: Receiver,
}

impl Checks {
    async fn all(&self, mut proxy: Proxy) {
        self.until_served(&proxy).await;
        // Before the JWT caller's first call, which its notifications must not depend on.
        self.notifications_arrive().await;
        self.tasks_are_listed(&proxy).await;
        self.hosted_tasks_have_ended(&proxy).await;
        self.only_unsent_executions_are_sent(&proxy).await;
        self.shared_tasks_find_their_replica(&proxy).await;

        // What was migrated lasts, and is not migrated again.
        let migrations = proxy.log().matches(BEGUN).count();
        proxy.crash_and_restart().await;
        self.until_served(&proxy).await;
        self.tasks_are_listed(&proxy).await;
        assert_eq!(proxy.log().matches(BEGUN).count(), migrations);

        self.pairing_is_listed(&proxy.files);
        self.tasks_are_their_owners(&proxy).await;
        self.webhooks_still_work(&proxy).await;
        self.contexts_are_their_owners(&proxy).await;
    }

    fn callers(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.records["callers"].as_object().unwrap().values().map(|caller| (text(&caller["token"]), caller))
    }

    fn alice(&self) -> &Value {
        &self.records["callers"]["alice"]
    }

    /// The task that is cloned.
    fn original(&self) -> &Value {
        items(&self.alice()["tasks"]).last().unwrap()
    }

    fn clones_of(&self, caller: &Value) -> usize {
        if caller == self.alice() { self.clones } else { 0 }
    }

    /// A caller's tasks at `notes`, with some of their clones.
    fn tasks_of(&self, caller: &Value) -> Vec<Value> {
        let sample = (0..self.clones_of(caller)).rev().step_by(CLONES / 4 + 1).map(clone_ids);
        let clones =
            sample.map(|[id, context]| json!({ "id": id, "contextId": context, "status": self.original()["status"] }));
        items(&caller["tasks"]).iter().cloned().chain(clones).collect()
    }

    fn tokens_other_than(&self, token: &str) -> Vec<&str> {
        let tokens = self.callers().map(|(token, _)| token);
        tokens.chain([&*self.other_subject, text(&self.records["paired"]["token"])]).filter(|it| *it != token).collect()
    }

    /// Until then a call may get 503, but never a part of the state.
    async fn until_served(&self, proxy: &Proxy) {
        let alice = (&self.alice()["token"], items(&self.alice()["tasks"]).len() + self.clones);
        for (token, total) in [alice, (&self.records["paired"]["token"], 1)] {
            eventually("the state is served", async || {
                let answer = proxy.call_as(text(token), "notes", &rpc("ListTasks", json!({ "pageSize": 1 }))).await;
                if answer.status != 503 {
                    assert_eq!(answer.assert_result()["totalSize"], total);
                }
                answer.status != 503
            })
            .await;
        }
    }

    fn pairing_is_listed(&self, files: &Workspace) {
        let (list, row) = (files.run(&["pair", "list", "--json"]), &self.records["paired"]["row"]);
        let pairing = list.json();
        assert_eq!([&pairing["caller"], &pairing["paired_at"], &pairing["device"]], [&row[1], &row[3], &row[4]]);
    }

    /// The bodies that a webhook has received, all with its credentials.
    fn received(&self, webhook: &Value) -> Vec<Value> {
        let body = |seen: Seen| {
            assert_eq!(seen.header("x-a2a-notification-token"), webhook["token"].as_str());
            assert_eq!(seen.header("authorization"), webhook["authorization"].as_str());
            seen.json
        };
        self.receiver.taken().into_iter().filter(|seen| webhook["path"] == seen.path).map(body).collect()
    }

    /// `later` is what the agents have posted since the migration.
    fn assert_notifications(&self, later: &[Value]) {
        for (_, caller) in self.callers() {
            let webhook = &caller["webhook"];
            let status = if webhook["version"] == "0.3" { "/status" } else { "/statusUpdate/status" };
            let said = |body: &Value| json!(body.pointer(&format!("{status}/message/parts/0/text")));
            let received: Vec<_> = self.received(webhook).iter().map(said).collect();
            assert_eq!(received, [items(&webhook["waiting"]), later].concat(), "{}", webhook["path"]);

            assert_eq!(self.received(&caller["finished"]["webhook"]), [json!({ "task": caller["finished"]["task"] })]);
            let end = |body: &Value| json!([body["task"]["id"], body["task"]["status"]["state"]]);
            let ends: Vec<_> = self.received(&caller["running"]["webhook"]).iter().map(end).collect();
            assert_eq!(ends, [json!([caller["running"]["task"]["id"], "TASK_STATE_FAILED"])]);
        }
    }

    /// Those that waited, and one for each hosted task.
    fn notification_count(&self) -> usize {
        self.callers().map(|(_, caller)| items(&caller["webhook"]["waiting"]).len() + 2).sum()
    }

    async fn notifications_arrive(&self) {
        self.receiver.until(self.notification_count()).await;
        self.assert_notifications(&[]);
    }

    /// The agent cannot say anything yet, so they are listed as their records have them.
    async fn tasks_are_listed(&self, proxy: &Proxy) {
        let list = async |token, filter| {
            let page = proxy.call_as(token, "notes", &rpc("ListTasks", filter)).await.assert_result().clone();
            (items(&page["tasks"]).to_vec(), page["totalSize"].as_u64().unwrap() as usize)
        };
        eventually("the issuer's keys arrive", async || proxy.admin("/status").await.json["issuers"][0]["keys"] == 1)
            .await;
        assert_eq!(list(&self.other_subject, json!({})).await, (vec![], 0));
        for (token, caller) in self.callers() {
            let (tasks, clones) = (items(&caller["tasks"]), self.clones_of(caller));
            // The oldest ties with its clones.
            let newest = &tasks[..tasks.len() - clones.min(1)];
            let page = list(token, json!({ "pageSize": newest.len() })).await;
            assert_eq!(page, (newest.to_vec(), tasks.len() + clones));

            for state in tasks.iter().map(|task| &task["status"]["state"]) {
                let count = tasks.iter().filter(|task| task["status"]["state"] == *state).count();
                let clones = if self.original()["status"]["state"] == *state { clones } else { 0 };
                assert_eq!(list(token, json!({ "status": state, "pageSize": 1 })).await.1, count + clones, "{state}");
            }
            let tasks = self.tasks_of(caller);
            for context in tasks.iter().filter_map(|task| task.get("contextId")).chain([&caller["empty_context"]]) {
                let within: Vec<_> = tasks.iter().filter(|task| task["contextId"] == *context).cloned().collect();
                assert_eq!(list(token, json!({ "contextId": context })).await, (within.clone(), within.len()));
                for other in self.tokens_other_than(token) {
                    assert_eq!(list(other, json!({ "contextId": context })).await, (vec![], 0));
                }
            }
        }
    }

    /// Returns the task, which everyone else is refused.
    async fn get_own(&self, proxy: &Proxy, token: &str, agent: &str, id: &Value) -> Value {
        let get = rpc("GetTask", json!({ "id": id }));
        for other in self.tokens_other_than(token) {
            proxy.call_as(other, agent, &get).await.assert_refused(200, "TASK_NOT_FOUND");
        }
        proxy.call_as(token, agent, &get).await.assert_result().clone()
    }

    async fn hosted_tasks_have_ended(&self, proxy: &Proxy) {
        for (token, caller) in self.callers() {
            let finished = &caller["finished"]["task"];
            assert_eq!(self.get_own(proxy, token, "hosted", &finished["id"]).await, *finished);
            let cut_off = self.get_own(proxy, token, "hosted", &caller["running"]["task"]["id"]).await;
            assert_eq!(cut_off["status"]["state"], "TASK_STATE_FAILED");
            let list = proxy.call_as(token, "hosted", &rpc("ListTasks", json!({}))).await;
            assert_eq!(list.assert_result()["totalSize"], 2);
            assert_eq!(list.names("/result/tasks", "id"), [text(&cut_off["id"]), text(&finished["id"])]);

            let webhooks = rpc("ListTaskPushNotificationConfigs", json!({ "taskId": finished["id"] }));
            let webhooks = proxy.call_as(token, "hosted", &webhooks).await;
            assert_eq!(webhooks.names("/result/configs", "token"), [text(&caller["finished"]["webhook"]["token"])]);
        }
        assert!(self.hosted.calls().is_empty());
    }

    async fn only_unsent_executions_are_sent(&self, proxy: &Proxy) {
        let execute = async |token, id| {
            let before = self.steps.calls().len();
            let call = rpc("executeTask", json!({ "taskId": id, "message": "again" }));
            (proxy.call_as(token, "steps", &call).await, self.steps.calls().len() - before)
        };
        for (token, caller) in self.callers() {
            // The one task that the agent made is listed, and the proxy's records of executions are not.
            let list = proxy.call_as(token, "steps", &rpc("ListTasks", json!({}))).await;
            assert_eq!(list.assert_result()["totalSize"], 1);
            let (finished, sends) = execute(token, "finished").await;
            assert_eq!((finished.assert_result(), sends), (&caller["execution"], 0));
            let (cut_off, sends) = execute(token, "running").await;
            assert!(cut_off.text.contains("the outcome is unknown") && sends == 0, "{}", cut_off.text);
            for expected in [1, 0] {
                let (unsent, sends) = execute(token, "unsent").await;
                assert_eq!((&unsent.assert_result()["status"], sends), (&json!("completed"), expected));
            }
        }
        assert_eq!(execute(&self.other_subject, "finished").await.1, 1);
    }

    /// Each call is made twice in a row, which taking turns among the replicas would not pass.
    async fn shared_tasks_find_their_replica(&self, proxy: &Proxy) {
        for task in items(&self.records["shared"]) {
            for (token, _) in self.callers().take(2) {
                let got = proxy.call_as(token, "shared", &rpc("GetTask", json!({ "id": task["id"] }))).await;
                assert_eq!(got.assert_result()["metadata"]["at"], task["at"]);
            }
            for (token, _) in self.callers().take(2) {
                let sent = proxy.call_as(token, "shared", &send_in(&task["contextId"])).await;
                assert_eq!(sent.assert_result()["task"]["metadata"]["at"], task["at"]);
            }
        }
    }

    async fn tasks_are_their_owners(&self, proxy: &Proxy) {
        self.notes.answer(|seen| {
            success(seen, json!({ "id": seen.json["params"]["id"], "status": { "state": "TASK_STATE_WORKING" } }))
        });
        for (token, caller) in self.callers() {
            for task in self.tasks_of(caller) {
                assert_eq!(self.get_own(proxy, token, "notes", &task["id"]).await["id"], task["id"]);
            }
        }
        let paired = &self.records["paired"];
        self.get_own(proxy, text(&paired["token"]), "notes", &paired["task_id"]).await;
        assert_eq!(self.notes.last_call().header("x-legation-caller"), Some("partner"));
    }

    async fn webhooks_still_work(&self, proxy: &Proxy) {
        let notify = async |webhook: &Value| {
            let message = json!({ "messageId": "m", "role": "ROLE_AGENT", "parts": [{ "text": "later" }] });
            let status = json!({ "state": "TASK_STATE_WORKING", "message": message });
            let update = json!({ "statusUpdate": { "taskId": webhook["task_id"], "status": status } });
            Answer::of(proxy.request(Method::POST, text(&webhook["relay"])).json(&update)).await.status
        };
        for (_, caller) in self.callers() {
            assert_eq!(notify(&caller["webhook"]).await, 200);
        }
        self.receiver.until(self.notification_count() + self.callers().count()).await;
        self.assert_notifications(&[json!("later")]);

        self.notes.answer(|seen| success(seen, Value::Null));
        for (token, caller) in self.callers() {
            let delete =
                rpc("DeleteTaskPushNotificationConfig", json!({ "taskId": caller["webhook"]["task_id"], "id": "w1" }));
            proxy.call_as(token, "notes", &delete).await.assert_result();
            assert_eq!(notify(&caller["webhook"]).await, 404);
        }
    }

    /// Others try first, since a context that had lost its record would become theirs.
    async fn contexts_are_their_owners(&self, proxy: &Proxy) {
        let reply = json!({ "message": { "messageId": "m", "role": "ROLE_AGENT", "parts": [{ "text": "hi" }] } });
        self.notes.answer(move |seen| success(seen, reply.clone()));
        for (token, caller) in self.callers() {
            let tasks = self.tasks_of(caller);
            let contexts = tasks.iter().filter_map(|task| task.get("contextId")).chain([&caller["empty_context"]]);
            let hosted = ("hosted", &caller["finished"]["task"]["contextId"]);
            for (agent, context) in contexts.map(|context| ("notes", context)).chain([hosted]) {
                for other in self.tokens_other_than(token) {
                    let refused = proxy.call_as(other, agent, &send_in(context)).await;
                    assert_eq!(refused.json["error"]["code"], -32602, "{context}: {}", refused.text);
                }
                proxy.call_as(token, agent, &send_in(context)).await.assert_result();
            }
        }
    }
}

fn send_in(context: &Value) -> Value {
    let mut call = send("hi");
    call["params"]["message"]["contextId"] = context.clone();
    call
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}
