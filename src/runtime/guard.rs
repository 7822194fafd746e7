//! What a call holds until its work is over, and its right to go on, which is checked again
//! whenever the config changes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::shared::Phase;
use super::{CallOutcome, Epoch, SendLog, SharedState, Stopped};
use crate::a2a::Operation;
use crate::access::{Identity, Permits};
use crate::catalog::Agent;
use crate::config::Limits;
use crate::telemetry::AccessRecord;
use crate::upstream::Placement;

/// Holds no snapshot, so that a long stream does not keep an old catalog alive.
pub struct CallGuard {
    pub identity: Arc<Identity>,
    pub agent: Arc<Agent>,
    pub limits: Limits,
    /// Where the call's first request went.
    pub placement: OnceLock<Placement>,
    pub operation: Operation,
    /// Set for a send.
    pub send: Option<SendLog>,
    outcome: Mutex<CallOutcome>,
    granted_in: u64,
    is_attended: AtomicBool,
    _permits: Permits,
}

type Check = fn(&CallGuard, &SharedState) -> Result<(), Revocation>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Revocation {
    #[error(transparent)]
    Stopped(#[from] Stopped),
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
        Epoch(granted_in): Epoch,
        identity: Arc<Identity>,
        agent: Arc<Agent>,
        limits: Limits,
        operation: Operation,
        permits: Permits,
        send: Option<SendLog>,
    ) -> Self {
        Self {
            identity,
            agent,
            limits,
            placement: OnceLock::new(),
            operation,
            send,
            outcome: Mutex::default(),
            granted_in,
            is_attended: true.into(),
            _permits: permits,
        }
    }

    pub fn outcome(&self) -> MutexGuard<'_, CallOutcome> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a send's request as it is made, and with -1 takes back one that proves not to have been sent.
    pub fn count_request(&self, sign: i8, bytes: usize) {
        let mut outcome = self.outcome();
        let before = outcome.requests;
        outcome.requests = before.saturating_add_signed(sign);
        if before == 0 || outcome.requests == 0 {
            self.send.iter().for_each(|send| send.count(sign.into(), bytes));
        }
    }

    /// Tells the access log of the task, and the history of how the caller's request ended.
    pub fn report(&self, record: &mut AccessRecord) {
        let mut outcome = self.outcome();
        outcome.failure = record.refusal.or(outcome.failure);
        (record.task_id, record.was_sent) = (outcome.shown_id(), outcome.requests > 0);
        record.state = (record.was_sent || outcome.state.is_some()).then(|| outcome.state_label());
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
        if *shared.epoch.borrow() == self.granted_in { Ok(()) } else { self.recheck(shared, Self::check_caller) }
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

    async fn until_refused(&self, shared: &SharedState, check: Check) -> Revocation {
        let mut changes = shared.epoch.subscribe();
        loop {
            if *changes.borrow_and_update() != self.granted_in
                && let Err(revocation) = self.recheck(shared, check)
            {
                return revocation;
            }
            if changes.changed().await.is_err() {
                return Revocation::Shutdown;
            }
        }
    }

    #[cold]
    fn recheck(&self, shared: &SharedState, check: Check) -> Result<(), Revocation> {
        let verdict = check(self, shared);
        // Afterwards, or a stop that came in between would end the send and never hear of it.
        self.send.iter().for_each(|send| send.tell_stops(&shared.stops.all(), &mut self.outcome()));
        verdict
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
        shared.stops.check(&identity, &agent.name, self.operation)?;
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

impl Drop for CallGuard {
    fn drop(&mut self) {
        self.send.iter().for_each(|send| send.close(&self.outcome()));
    }
}

#[cfg(test)]
mod tests {
    use chrono::{SubsecRound, Utc};
    use tokio::runtime::Handle;
    use tokio::task::block_in_place;

    use super::*;
    use crate::access::TokenHash;
    use crate::config::{Inputs, load_text};
    use crate::egress::SystemRoots;
    use crate::runtime::Setup;
    use crate::store::{self, Cancellation, Migration, Selector, Sender, Stop};

    const CONFIG: &str = r#"
        [agents.a]
        base_url = "http://127.0.0.1:1"
        published = true
        exposed_skills = ["*"]

        [callers.c]
        tokens = ["t"]
        agents = ["a"]
    "#;

    /// As a poll does, up to the moment when it would have the calls checked again.
    fn read_stops(shared: &SharedState) {
        block_in_place(|| Handle::current().block_on(shared.stops.refresh(&shared.store))).unwrap();
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_send_that_a_stop_ends_is_in_its_report_whichever_check_sees_it_first() {
        for is_waiting in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let config = Arc::new(load_text(&folder.path().join("legation.toml"), CONFIG.into()).unwrap());
            let store = Arc::new(store::open(&config.state, Migration::default()).unwrap());
            let setup = Setup::build(config, &SystemRoots::read().unwrap(), None, &mut Inputs::default());
            let shared = SharedState::new(Arc::new(setup), store.clone());
            let snapshot = shared.snapshot();
            let identity = snapshot.setup.callers.identify(Some(TokenHash::of(b"t"))).unwrap();
            let (agent, limits) = (snapshot.catalog.find("a").unwrap(), Limits::of(std::iter::empty()));
            let send = SendLog {
                store: store.clone(),
                identity: identity.clone(),
                agent: agent.name.clone(),
                at: 0,
                sender: Sender { request_id: [0; 8], token: None, held_as: None },
                is_recorded: false,
                starts_task: true,
            };
            let guard =
                CallGuard::new(snapshot.epoch(), identity, agent, limits, Operation::Send, Permits::new(), Some(send));
            guard.count_request(1, 0);
            let stop =
                Stop { selector: Selector::default(), reason: "a drill".into(), at: Utc::now().trunc_subsecs(3) };
            store.stop(&stop).await.unwrap();
            // For some other change.
            shared.recheck_calls();
            let revocation = if is_waiting {
                let check: Check = |guard, shared| {
                    read_stops(shared);
                    guard.check_caller(shared)
                };
                guard.until_refused(&shared, check).await
            } else {
                read_stops(&shared);
                guard.check(&shared).unwrap_err()
            };
            assert!(matches!(revocation, Revocation::Stopped(_)), "{revocation}");
            store.flush_activity(false).await.unwrap();
            let report = store.cancellations(&stop).await.unwrap();
            assert_eq!(Vec::from_iter(report.into_values()), [Some(Cancellation::Unrecorded)], "{is_waiting}");
        }
    }
}
