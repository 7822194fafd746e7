//! What the records of format 2 become. Each backend reads its own, and writes these changes.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::backend::Change;
use super::{ContextKey, Holder, Task, TaskId, TaskKind, Webhook, jwt_owner};
use crate::a2a::{State, Version};
use crate::config::Config;

/// The end of the source's name in the records of `executeTask`.
const EXECUTIONS: &str = "/executeTask";

/// What format 2 did not record, and so is taken from the config.
#[derive(Clone, Default)]
pub struct Migration {
    /// For each caller with an issuer, the least that its tokens must have claimed.
    claims: HashMap<String, Value>,
    paths: HashMap<String, Arc<str>>,
}

#[derive(Deserialize)]
pub(super) struct OldTask {
    pub source: String,
    pub id: String,
    pub agent: String,
    pub owner: String,
    pub replica: Option<Arc<str>>,
    pub context_id: Option<String>,
    pub state: u8,
    #[serde(skip)]
    pub status_at: i64,
    #[serde(skip)]
    pub touched_at: i64,
    /// The JSON of a hosted task.
    #[serde(skip)]
    pub body: Option<String>,
}

pub(super) struct OldContext {
    pub source: String,
    pub id: String,
    pub owner: String,
    pub replica: Option<Arc<str>>,
}

#[derive(Deserialize)]
pub(super) struct OldWebhook {
    pub key: String,
    pub source: String,
    pub agent: String,
    pub caller: String,
    pub owner: String,
    pub replica: Option<Arc<str>>,
    pub task_id: Option<String>,
    pub config_id: Option<String>,
    pub settings: String,
    pub version: Version,
}

impl OldTask {
    /// Such a task could be reached only through the context that stood for its `taskId`.
    pub fn is_execution(&self) -> bool {
        self.source.ends_with(EXECUTIONS)
    }
}

impl OldContext {
    /// If it stood for a `taskId` of `executeTask`, the id of the task that ran it.
    pub fn execution(&self) -> Option<&str> {
        self.replica.as_deref().filter(|_| self.source.ends_with(EXECUTIONS))
    }
}

impl Migration {
    pub fn new(config: &Config) -> Self {
        let claims = config.callers.iter().filter_map(|(name, caller)| {
            let membership = caller.membership.as_ref()?;
            let mut claims = json!(membership.claims);
            claims["iss"] = json!(membership.issuer.issuer);
            claims[&membership.issuer.audience_claim] = json!(membership.issuer.audience);
            Some((name.clone(), claims))
        });
        let paths = config.sources.iter().map(|(name, it)| (name.clone(), it.addresses.base_url.folder().into()));
        Self { claims: claims.collect(), paths: paths.collect() }
    }

    pub(super) fn task(&self, old: OldTask) -> Vec<Change> {
        let (holder, id) = (self.holder(&old.source, &old.agent, &old.owner, old.replica), TaskId(old.id.into()));
        let state = State::numbered(old.state).unwrap_or(State::UNSPECIFIED);
        let kind = if old.body.is_some() { TaskKind::Hosted { result_bytes: 0 } } else { TaskKind::Remote };
        let result = old.body.filter(|_| state.is_terminal());
        let result = result.map(|body| Change::PutResult(holder.clone(), id.clone(), body.into()));
        let OldTask { context_id, status_at, touched_at, .. } = old;
        let task = Task {
            context_id,
            status_at,
            touched_at,
            kind,
            sent_at: touched_at * 1000,
            ..Task::new(holder, id, state)
        };
        [Change::PutTask(task)].into_iter().chain(result).collect()
    }

    /// An execution now has the digest of its `taskId` as its id, and no record if it was never sent.
    pub(super) fn execution(&self, claim: &OldContext, old: OldTask) -> Vec<Change> {
        let body: Value = serde_json::from_str(old.body.as_deref().unwrap_or_default()).unwrap_or_default();
        let digest = claim.id.split(' ').next().unwrap_or_default().into();
        let was_sent = body["metadata"] != json!({ "legation": "unsent" });
        if was_sent { self.task(OldTask { id: digest, context_id: None, ..old }) } else { Vec::new() }
    }

    pub(super) fn context(&self, OldContext { source, id, owner, replica }: OldContext) -> Vec<Change> {
        vec![Change::OwnContext(self.holder(&source, &source, &owner, replica), ContextKey::of(&id), None)]
    }

    /// `queue` has the bodies that wait, in order. Each gets all its attempts again.
    pub(super) fn webhook(&self, old: OldWebhook, queue: Vec<String>) -> Vec<Change> {
        let queue = queue.into_iter().map(|body| Change::Enqueue(old.key.clone(), Some(body.into())));
        let webhook = Webhook {
            key: old.key.clone(),
            holder: self.holder(&old.source, &old.agent, &old.owner, old.replica),
            caller: self.owner(&old.caller),
            claims: self.claims_of(&old.caller),
            is_confirmed: old.task_id.is_some(),
            task_id: old.task_id.map(|id| TaskId(id.into())),
            message: None,
            config_id: old.config_id,
            settings: old.settings,
            version: old.version,
            ids: None,
        };
        let webhook = Webhook {
            holder: Arc::new(Holder { account: account(&old.caller), ..Holder::clone(&webhook.holder) }),
            ..webhook
        };
        [Change::PutWebhook(Box::new(webhook))].into_iter().chain(queue).collect()
    }

    fn holder(&self, source: &str, agent: &str, owner: &str, replica: Option<Arc<str>>) -> Arc<Holder> {
        let path = self.paths.get(source).cloned().unwrap_or_default();
        Arc::new(Holder {
            agent: agent.into(),
            owner: self.owner(owner),
            source: source.into(),
            path,
            account: account(owner),
            replica,
        })
    }

    fn owner(&self, old: &str) -> Arc<str> {
        let claims = self.claims_of(old).unwrap_or_default();
        claims["iss"].as_str().map_or_else(|| old.into(), |issuer| jwt_owner(old, issuer).into())
    }

    fn claims_of(&self, old_owner: &str) -> Option<Value> {
        let (caller, subject) = old_owner.split_once(' ')?;
        let mut claims = self.claims.get(caller)?.clone();
        claims["sub"] = subject.into();
        Some(claims)
    }
}

fn account(old_owner: &str) -> Arc<str> {
    old_owner.split(' ').next().unwrap_or_default().into()
}
