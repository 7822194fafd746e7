//! What a call holds until its work is over, and its right to go on, which is checked again
//! whenever the config changes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::shared::Phase;
use super::{SharedState, Snapshot};
use crate::a2a::Operation;
use crate::access::{Identity, Permits};
use crate::catalog::Agent;
use crate::config::Limits;
use crate::upstream::Placement;

/// Holds no snapshot, so that a long stream does not keep an old catalog alive.
pub struct CallGuard {
    pub identity: Arc<Identity>,
    pub agent: Arc<Agent>,
    pub limits: Limits,
    /// Where the call's first request went.
    pub placement: OnceLock<Placement>,
    operation: Operation,
    granted_in: u64,
    is_attended: AtomicBool,
    _permits: Permits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Revocation {
    #[error("the token was revoked or has expired")]
    Token,
    #[error("the permission for this call was withdrawn")]
    Grant,
    #[error("the agent was withdrawn or has moved")]
    Agent,
    #[error("the proxy may no longer reach the agent")]
    Egress,
    #[error("the proxy is shutting down")]
    Shutdown,
}

impl CallGuard {
    pub fn new(
        snapshot: &Snapshot,
        identity: Arc<Identity>,
        agent: Arc<Agent>,
        limits: Limits,
        operation: Operation,
        permits: Permits,
    ) -> Self {
        Self {
            identity,
            agent,
            limits,
            placement: OnceLock::new(),
            operation,
            granted_in: snapshot.epoch,
            is_attended: true.into(),
            _permits: permits,
        }
    }

    /// Whether the caller is still waiting for the answer.
    pub fn is_attended(&self) -> bool {
        self.is_attended.load(Relaxed)
    }

    pub fn note_detached(&self) {
        self.is_attended.store(false, Relaxed);
    }

    /// Whether the caller may still be answered, and the agent be asked.
    pub fn check(&self, shared: &SharedState) -> Result<(), Revocation> {
        if *shared.epoch.borrow() == self.granted_in { Ok(()) } else { self.check_caller(shared) }
    }

    /// Resolves when [`Self::check`] fails.
    pub async fn revoked(&self, shared: &SharedState) -> Revocation {
        self.until_refused(shared, Self::check_caller).await
    }

    /// Resolves when the proxy may not even wait for an answer. A caller or agent that is missing
    /// from the config does not end work that has been sent: its file may only be half written.
    pub async fn stopped(&self, shared: &SharedState) -> Revocation {
        self.until_refused(shared, Self::check_connection).await
    }

    async fn until_refused(
        &self,
        shared: &SharedState,
        check: fn(&Self, &SharedState) -> Result<(), Revocation>,
    ) -> Revocation {
        let mut changes = shared.epoch.subscribe();
        loop {
            let has_changed = *changes.borrow_and_update() != self.granted_in;
            if has_changed && let Err(revocation) = check(self, shared) {
                return revocation;
            }
            if changes.changed().await.is_err() {
                return Revocation::Shutdown;
            }
        }
    }

    fn check_caller(&self, shared: &SharedState) -> Result<(), Revocation> {
        let snapshot = shared.snapshot();
        let identity = snapshot.setup.callers.confirm(&self.identity).ok_or(Revocation::Token)?;
        let is_same = |now: &Arc<Agent>| {
            let (addresses, before) = (&now.upstream.source.addresses, &self.agent.upstream.source.addresses);
            let origin = self.placement.get().map(|placement| placement.destination.origin());
            now.upstream.has_same_target(&self.agent.upstream)
                && addresses.identify(&now.exposure.endpoint) == before.identify(&self.agent.exposure.endpoint)
                && origin.is_none_or(|it| addresses.replicas.contains(it) || !before.replicas.contains(it))
        };
        let agent = snapshot.catalog.find(&self.agent.name).filter(is_same).ok_or(Revocation::Agent)?;
        if !identity.caller.is_granted(&agent.name) || !identity.may(self.operation) {
            return Err(Revocation::Grant);
        }
        self.check_connection(shared)
    }

    fn check_connection(&self, shared: &SharedState) -> Result<(), Revocation> {
        if shared.has_reached(Phase::Closing) {
            return Err(Revocation::Shutdown);
        }
        let (snapshot, Some(placement)) = (shared.snapshot(), self.placement.get()) else { return Ok(()) };
        let dialer = snapshot.setup.network.dialer_for(self.agent.upstream.source.kind);
        dialer.guard.confirm(&placement.destination).map_err(|_| Revocation::Egress)
    }
}
