//! Records and shorthands for the tests of this folder.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use super::server::RedisServer;
use crate::a2a::{State, Version};
use crate::config::{StateSettings, load_text};
use crate::store::*;

pub fn settings(path: PathBuf, url: Option<String>) -> StateSettings {
    let text = |url: String| format!("[state]\nredis_url = \"{url}\"");
    let redis = |url| load_text("legation.toml".as_ref(), text(url)).unwrap().state.redis.unwrap();
    StateSettings {
        path,
        config_name: "legation.toml".into(),
        is_default_path: false,
        redis: url.map(redis),
        retention: Duration::from_secs(3600),
        max_bytes: 4 << 20,
    }
}

pub fn opened(settings: &StateSettings) -> Store {
    open(settings, Migration::default()).unwrap()
}

pub fn holder(owner: &str) -> Arc<Holder> {
    let (agent, replica) = (Arc::<str>::from("notes"), Some("r1".into()));
    Arc::new(Holder {
        source: agent.clone(),
        agent,
        owner: owner.into(),
        path: "/".into(),
        account: owner.into(),
        replica,
    })
}

pub fn id(id: &str) -> TaskId {
    TaskId::new(id).unwrap()
}

pub fn task(name: &str, owner: &str, state: State) -> Task {
    Task { status_at: 1_800_000_000_123_457, ..Task::new(holder(owner), id(name), state) }
}

pub fn webhook(key: &str, owner: &str, config_id: &str) -> Webhook {
    Webhook {
        key: key.into(),
        holder: holder(owner),
        caller: owner.into(),
        claims: None,
        task_id: Some(id("t")),
        message: None,
        config_id: Some(config_id.into()),
        is_confirmed: true,
        settings: "{}".into(),
        version: Version::V03,
        ids: None,
    }
}

pub fn query(owner: &str) -> Query {
    Query {
        clients: vec![("notes".into(), owner.into())],
        context: None,
        state: None,
        status_from: None,
        after: None,
        limit: 7,
        wants_total: true,
    }
}

impl Store {
    /// Records the reply to a send with this `messageId`.
    pub(super) async fn reply(&self, task: &Task, message: &str) -> Recorded {
        let message = MessageDigest::of(Some(message));
        let creation = Creation {
            holder: task.holder.clone(),
            message,
            context: task.context_key(),
            task: Some(Task { messages: vec![message], ..task.clone() }),
            named_other_context: false,
            webhook: None,
        };
        let recorded = self.record(creation).await;
        assert_eq!(self.unwritten(), 0, "{:?}", self.last_error());
        recorded
    }

    /// Those of a task with this id, and then those of a context with it.
    pub(super) async fn owners(&self, name: &str) -> [Vec<String>; 2] {
        let found = self.find(vec![id(name)], vec![ContextKey::of(name)]).await.unwrap();
        let tasks = found.tasks.iter().map(|it| it.holder.owner.to_string()).collect();
        [tasks, found.contexts.iter().map(|it| it.holder.owner.to_string()).collect()]
    }

    pub(super) async fn notify(&self, webhook: &Webhook, body: &str) -> Accepted {
        self.accept(webhook, None, body.to_owned().into()).await.unwrap()
    }

    pub(super) async fn all_due(&self) -> Vec<Delivery> {
        self.lease(Busy::default(), 10).await.unwrap()
    }

    /// Delivers all that can be, and returns it as `key=body`.
    pub(super) async fn drain(&self) -> Vec<String> {
        let mut delivered = Vec::new();
        while let Some(Delivery { id, webhook, .. }) = self.lease(Busy::default(), 1).await.unwrap().pop() {
            let body = self.notification(id).await.unwrap().unwrap_or("the result".into());
            delivered.push(format!("{}={}", webhook.key, String::from_utf8(body).unwrap()));
            self.end_attempt(id, None).await.unwrap();
        }
        delivered
    }
}
