//! Whether a caller may use the ids that its call names. It only reads.
//!
//! Agents see one credential, the proxy's, so without this every caller could read and cancel
//! every other's work.
//!
//! Whether a record counts for a call depends on where it was made:
//!
//! | The record was made | Its task can be | Its context keeps others out |
//! |---|---|---|
//! | at this agent | named | yes |
//! | at another agent of this source | referred to | yes |
//! | at another source with this server and path | | yes |
//! | under another path of this server | | unless one of the above has an owner for it |
//!
//! A call that goes on with a task or context from before a rename takes the names in its record.

use std::collections::BTreeSet;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::a2a::{Operation, RequestRefs};
use crate::access::Identity;
use crate::catalog::Agent;
use crate::config::{Aliases, Lifecycle};
use crate::store::{Context, ContextKey, Found, Holder, MAX_ID_BYTES, Reader, Task, TaskId, Unavailable};
use crate::upstream::Upstream;

/// The owner of shared tasks. No caller can have this name.
pub(super) const NOBODY: &str = "";
/// Each costs a lookup.
const MAX_REFERENCES: usize = 100;

/// One caller's view of the records, for one call to one agent.
#[derive(Clone)]
pub struct TaskOwnership {
    /// Its replica is the one that has to get the call, if any has to.
    pub holder: Arc<Holder>,
    /// The record of the task that the call is about.
    pub task: Option<Task>,
    /// Those that a send names, and so claims.
    pub(super) contexts: Vec<ContextKey>,
    /// Everyone who owned one of those when they were checked.
    pub(super) owners: Vec<Context>,
    /// The one that the call takes place in, as far as is known before the agent answers.
    conversation: Option<ContextKey>,
    /// With `session_header`, the context that a send names, which is to be its task's too.
    pub(super) session_context: Option<Arc<str>>,
    pub(super) upstream: Arc<Upstream>,
    aliases: Arc<Aliases>,
}

#[derive(Debug, thiserror::Error)]
pub enum OwnershipError {
    /// One answer for a task that is missing and one that is another's.
    #[error("Task not found")]
    NoSuchTask,
    #[error("this `contextId` cannot be used; leave it out to start a new context")]
    ForeignContext,
    #[error("a message may refer to {MAX_REFERENCES} tasks, and a `contextId` may have {MAX_ID_BYTES} bytes")]
    OverLimit,
    #[error("another caller's send with this `messageId` is under way; send it with an id of its own")]
    MessageInFlight,
    #[error("this task has as many webhooks as it may")]
    TooManyWebhooks,
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl TaskOwnership {
    /// Shared tasks need a record only if the proxy hosts them, or has to find their replica or context again.
    pub fn is_kept_for(agent: &Agent) -> bool {
        let source = &agent.upstream.source;
        source.has_private_tasks
            || source.lifecycle == Lifecycle::Proxy
            || source.addresses.may_have_several()
            || source.session_header.is_some()
            || agent.served.iter().any(|it| it.endpoints.best().has_url_per_method())
    }

    /// Checks every id that the call names.
    pub async fn check(
        store: &Reader,
        agent: &Agent,
        identity: &Identity,
        operation: Operation,
        refs: &RequestRefs,
    ) -> Result<Self, OwnershipError> {
        if refs.referenced_task_ids.len() > MAX_REFERENCES || refs.context_ids.iter().any(|id| id.len() > MAX_ID_BYTES)
        {
            return Err(OwnershipError::OverLimit);
        }
        let mut ownership =
            Self::new(agent, owner_of(agent, identity), identity.account.name.clone(), &identity.caller.aliases);
        let named = if operation.sends() { &refs.context_ids[..] } else { &[] };
        if ownership.is_private() && named.iter().any(|id| ContextKey::is_ambiguous(id)) {
            return Err(OwnershipError::ForeignContext);
        }
        ownership.contexts = named.iter().map(|id| ContextKey::of(id)).collect();
        let first_named = ownership.contexts.first().copied();
        ownership.contexts.sort();
        ownership.contexts.dedup();
        let mut ids: Vec<_> =
            refs.task_ids.iter().chain(&refs.referenced_task_ids).filter_map(|id| TaskId::new(id)).collect();
        ids.sort();
        ids.dedup();
        let found = store.find(ids, ownership.contexts.clone()).await?;
        let referenced_home = ownership.check_tasks(refs, &found)?;
        // Some agents put everyone's tasks in one context, and a task that goes on may be answered there.
        let goes_on = |task: &&Task| !task.state.is_terminal();
        let tasks_context = ownership.task.as_ref().filter(goes_on).and_then(Task::context_key);
        ownership.contexts.retain(|key| Some(*key) != tasks_context);
        let contexts_home = ownership.check_contexts(found)?;
        let home = ownership.task.as_ref().and_then(|task| task.holder.replica.clone());
        if let Some(home) = home.or(contexts_home).or(referenced_home) {
            ownership.place(&home);
        }
        ownership.conversation = ownership.task.as_ref().and_then(Task::context_key).or(first_named);
        let has_sessions = agent.upstream.source.session_header.is_some();
        ownership.session_context = named.first().filter(|_| has_sessions).map(|id| Arc::from(&**id));
        let of_context = ownership.owners.iter().map(|it| &it.holder).find(|it| ownership.is_same_client(it));
        if let Some(holder) = ownership.task.as_ref().map(|task| &task.holder).or(of_context).cloned() {
            ownership.take_names(&holder);
        }
        Ok(ownership)
    }

    /// The value of `session_header`. Agents that keep sessions depend on it, so it cannot change.
    pub fn session(&self) -> Option<String> {
        self.upstream.source.session_header.as_ref()?;
        let mut digest = Sha256::new();
        self.conversation.iter().for_each(|key| digest.update(key.to_bytes()));
        Some(hex::encode(digest.chain_update(&*self.holder.owner).finalize()))
    }

    /// This view, and then the same under each former name of its agent and owner.
    pub fn under_each_name(&self) -> Vec<Self> {
        let (Aliases { sources, callers }, mut views) = (&*self.aliases, Vec::new());
        for (agent, source) in sources.names(&self.holder.agent).zip(sources.names(&self.holder.source)) {
            views.extend(callers.names(&self.holder.owner).map(|owner| {
                let holder =
                    Holder { agent: agent.clone(), source: source.clone(), owner, ..Holder::clone(&self.holder) };
                Self { holder: Arc::new(holder), ..self.clone() }
            }));
        }
        views
    }

    pub fn is_private(&self) -> bool {
        &*self.holder.owner != NOBODY
    }

    /// Its owner's view of a task, for the operator. `None` if its id has come to mean another's.
    pub async fn of_task(store: &Reader, agent: &Agent, task: &Task, aliases: &Arc<Aliases>) -> Option<Self> {
        Self::new(agent, task.holder.owner.clone(), task.holder.account.clone(), aliases).about(store, task).await
    }

    /// The same view, of a task from a list. `None` if its id has come to mean another's.
    pub async fn about(&self, store: &Reader, task: &Task) -> Option<Self> {
        if self.has_moved(&task.holder) {
            let found = store.find(vec![task.id.clone()], Vec::new()).await.ok()?;
            self.own(found.tasks.iter().map(|task| (&*task.holder, task))).next()?;
        }
        let mut view = Self { task: Some(task.clone()), conversation: task.context_key(), ..self.clone() };
        view.take_names(&task.holder);
        task.holder.replica.iter().for_each(|home| view.place(home));
        Some(view)
    }

    /// The same caller's records under another name, which no call can name or list.
    #[must_use]
    pub fn apart(&self, name: &str) -> Self {
        let apart = |own: &str| format!("{own}/{name}").into();
        let (Holder { agent, source, .. }, replica) = (&*self.holder, self.upstream.replicas.only().cloned());
        let holder =
            Arc::new(Holder { agent: apart(agent), source: apart(source), replica, ..Holder::clone(&self.holder) });
        Self { holder, task: None, contexts: Vec::new(), owners: Vec::new(), session_context: None, ..self.clone() }
    }

    /// A lone address gets every call, wherever a record was made.
    pub(super) fn place(&mut self, replica: &Arc<str>) {
        if self.upstream.replicas.only().is_none() {
            Arc::make_mut(&mut self.holder).replica = Some(replica.clone());
        }
    }

    /// Returns the replica of one of the contexts, if any has one.
    pub(super) fn check_contexts(&mut self, found: Found) -> Result<Option<Arc<str>>, OwnershipError> {
        self.owners = found.contexts;
        let mut home = None;
        for key in &self.contexts {
            let owners = self.owners_of(*key);
            let own: Vec<_> = self.own(owners.iter().map(|it| (&*it.holder, &it.holder))).collect();
            if own.is_empty() && self.is_private() && !owners.is_empty() {
                return Err(OwnershipError::ForeignContext);
            }
            // Its owner's record may be about to be written.
            found.lag.clone().filter(|_| own.is_empty()).map_or(Ok(()), Err)?;
            home = home.or_else(|| own.iter().find_map(|holder| holder.replica.clone()));
        }
        Ok(home)
    }

    /// Those that count for this call. A server's agents may share their contexts, as LangGraph's
    /// do, or each count its own: so the others count only if this one has no owner.
    pub(super) fn owners_of(&self, key: ContextKey) -> Vec<&Context> {
        let is_on_server =
            |it: &Holder| self.is_private() && it.replica.as_ref().is_some_and(|it| self.upstream.replicas.has(it));
        let on_server = self
            .owners
            .iter()
            .filter(|it| it.key == key && (self.is_same_source(&it.holder) || is_on_server(&it.holder)));
        let (near, far): (Vec<_>, Vec<_>) = on_server.partition(|it| self.is_near(&it.holder));
        if near.is_empty() { far } else { near }
    }

    fn new(agent: &Agent, owner: Arc<str>, account: Arc<str>, aliases: &Arc<Aliases>) -> Self {
        let (upstream, source) = (&agent.upstream, &agent.upstream.source);
        let holder = Holder {
            agent: agent.name.clone(),
            owner,
            source: source.name.clone(),
            path: upstream.path.clone(),
            account,
            replica: upstream.replicas.only().cloned(),
        };
        Self {
            holder: Arc::new(holder),
            task: None,
            contexts: Vec::new(),
            owners: Vec::new(),
            conversation: None,
            session_context: None,
            upstream: upstream.clone(),
            aliases: aliases.clone(),
        }
    }

    fn take_names(&mut self, of: &Holder) {
        if !of.is_same_client(&self.holder) {
            let holder = Arc::make_mut(&mut self.holder);
            (holder.agent, holder.source, holder.owner) = (of.agent.clone(), of.source.clone(), of.owner.clone());
        }
    }

    /// Returns the replica of a task that the message refers to.
    fn check_tasks(&mut self, refs: &RequestRefs, found: &Found) -> Result<Option<Arc<str>>, OwnershipError> {
        let find = |id: &str, fits: &dyn Fn(&Holder) -> bool| {
            let tasks = found.tasks.iter().filter(|task| *task.id == *id).map(|task| (&*task.holder, task));
            match (self.own(tasks).find(|task| fits(&task.holder)), &found.lag) {
                (None, Some(lag)) => Err(OwnershipError::from(lag.clone())),
                (None, None) if self.is_private() => Err(OwnershipError::NoSuchTask),
                (task, _) => Ok(task),
            }
        };
        let (mut home, mut task) = (None, None);
        for id in &refs.referenced_task_ids {
            home = home.or(find(id, &|it| self.is_same_source(it))?.and_then(|task| task.holder.replica.clone()));
        }
        for id in &refs.task_ids {
            let own = find(id, &|it| self.is_same_client(it))?;
            task = task.or(own.filter(|_| refs.task_id.as_ref() == Some(id)).cloned());
        }
        self.task = task;
        Ok(home)
    }

    /// Among the records of one id, the caller's. One that was made at another address does not
    /// count if someone else has the id at the only one that is left.
    fn own<'a, T>(&self, records: impl Iterator<Item = (&'a Holder, T)> + Clone) -> impl Iterator<Item = T> {
        let is_taken = records.clone().any(|(it, _)| !self.is_same_owner(it) && it.shares_ids_with(&self.holder));
        let is_own = move |it: &Holder| self.is_same_owner(it) && !(is_taken && self.has_moved(it));
        records.filter(move |(holder, _)| is_own(holder)).map(|(_, record)| record)
    }

    fn has_moved(&self, holder: &Holder) -> bool {
        self.upstream.replicas.only().is_some_and(|only| holder.replica.as_ref() != Some(only))
    }

    fn is_near(&self, other: &Holder) -> bool {
        self.is_same_source(other) || other.path == self.holder.path
    }

    fn is_same_source(&self, other: &Holder) -> bool {
        self.aliases.sources.are_same(&self.holder.source, &other.source)
    }

    fn is_same_owner(&self, other: &Holder) -> bool {
        self.aliases.callers.are_same(&self.holder.owner, &other.owner)
    }

    fn is_same_client(&self, other: &Holder) -> bool {
        self.is_same_owner(other) && self.aliases.sources.are_same(&self.holder.agent, &other.agent)
    }
}

pub(super) fn owner_of(agent: &Agent, identity: &Identity) -> Arc<str> {
    if agent.upstream.source.has_private_tasks { identity.owner.clone() } else { NOBODY.into() }
}

/// The agents at which `identity` has a task with this id. Its own come before shared ones.
pub async fn agents_holding(
    store: &Reader,
    identity: &Identity,
    id: &str,
    exists: impl Fn(&str) -> bool,
) -> Result<Vec<Arc<str>>, Unavailable> {
    let found = store.find(Vec::from_iter(TaskId::new(id)), Vec::new()).await?;
    let Aliases { sources, callers } = &*identity.caller.aliases;
    let held_by = |owner: &str| {
        let holders = found.tasks.iter().map(|task| &task.holder).filter(|it| callers.are_same(&it.owner, owner));
        let agents = holders.map(|it| Arc::from(sources.resolve(it.agent.strip_suffix("/held").unwrap_or(&it.agent))));
        let agents: BTreeSet<_> = agents.filter(|agent| identity.caller.is_granted(agent) && exists(agent)).collect();
        (!agents.is_empty()).then(|| Vec::from_iter(agents))
    };
    match (held_by(&identity.owner).or_else(|| held_by(NOBODY)), found.lag.clone()) {
        (None, Some(lag)) => Err(lag),
        (agents, _) => Ok(agents.unwrap_or_default()),
    }
}
