//! Finds what a call means by the ids that the proxy gave to a held send. It only reads.

use std::sync::Arc;

use bytes::Bytes;

use super::ownership::{NOBODY, owner_of};
use super::recorder::is_stale;
use crate::a2a::{IdMap, IdPair, RequestRefs};
use crate::access::Identity;
use crate::catalog::Agent;
use crate::store::{HeldId, Holder, Mapping, Reader, Task, TaskId, Unavailable};

/// More than a call may name.
const MAX_MAPPINGS: usize = 128;

#[derive(Default)]
pub struct Mappings {
    pub ids: IdMap,
    /// That of the task that the call is about.
    pub own: Option<(HeldId, Mapping)>,
    /// Their records, if they are due for renewal.
    pub stale: Vec<Task>,
}

impl Mappings {
    pub fn may_be_named(refs: &RequestRefs) -> bool {
        ids_in(refs).next().is_some()
    }

    /// An id that is not this caller's at this agent stands for itself. A peer may have made it.
    pub async fn find(
        store: &Reader,
        agent: &Agent,
        identity: &Identity,
        refs: &RequestRefs,
    ) -> Result<Self, Unavailable> {
        let found =
            store.find(ids_in(refs).take(MAX_MAPPINGS).filter_map(|id| TaskId::new(id)).collect(), Vec::new()).await?;
        let (mut mappings, name, owner) = (Self::default(), format!("{}/held", agent.name), owner_of(agent, identity));
        let is_own = |holder: &Holder| {
            identity.caller.aliases.sources.are_same(&name, &holder.agent)
                && if &*owner == NOBODY { holder.owner == owner } else { identity.is(&holder.owner) }
        };
        for record in found.tasks.into_iter().filter(|it| is_own(&it.holder)) {
            match HeldId::parse(&record.id) {
                Some(id) => {
                    let Some(mapping) = store.note::<Mapping>(&record.holder, &record.id).await? else { continue };
                    mappings.ids.tasks.push(mapping.task.clone());
                    if refs.task_id.as_deref() == Some(&record.id) {
                        mappings.own = Some((id, mapping));
                    }
                }
                None => mappings.ids.contexts.extend(store.note::<IdPair>(&record.holder, &record.id).await?),
            }
            mappings.stale.extend(Some(record).filter(is_stale));
        }
        // A task stays in its context, whatever another send has since made of that id.
        mappings.ids.contexts.splice(..0, mappings.own.iter().map(|(_, mapping)| mapping.context.clone()));
        Ok(mappings)
    }

    pub async fn of_task(store: &Reader, agent: &Agent, identity: &Identity, id: &str) -> Result<Self, Unavailable> {
        Self::find(store, agent, identity, &RequestRefs::of_task(id)).await
    }

    /// For what the agent answers. `None` if there is nothing to change in that.
    pub fn known(&self) -> Option<Arc<IdMap>> {
        let known = |pairs: &[IdPair]| Vec::from_iter(pairs.iter().filter(|it| it.agents.is_some()).cloned());
        let ids = IdMap { tasks: known(&self.ids.tasks), contexts: known(&self.ids.contexts) };
        (!ids.tasks.is_empty() || !ids.contexts.is_empty()).then(|| Arc::new(ids))
    }

    /// Whether the call is about a task that only the proxy has.
    pub fn is_hosted(&self) -> bool {
        self.own.as_ref().is_some_and(|(_, mapping)| mapping.task.agents.is_none())
    }

    /// What is to be shown in place of the agent's task, of which `record` is the last that the proxy saw.
    pub fn stand_in(&self, record: Option<&Task>) -> Option<Bytes> {
        let stand_in = self.own.as_ref()?.1.stand_in.as_ref()?;
        let is_current = |at| record.is_none_or(|task| task.status_at == at && task.state.is_settled());
        stand_in.status_at.is_none_or(is_current).then(|| stand_in.json())
    }
}

fn ids_in(refs: &RequestRefs) -> impl Iterator<Item = &String> {
    refs.task_ids
        .iter()
        .chain(&refs.context_ids)
        .chain(&refs.referenced_task_ids)
        .filter(|id| id.starts_with(HeldId::PREFIX))
}
