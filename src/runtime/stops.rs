//! This process's copy of the operator's stops.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use crate::a2a::Operation;
use crate::access::Identity;
use crate::store::{Reader, Stop, Unavailable};

/// `None` until they have been read once. After that, those last read hold while the store is down.
#[derive(Default)]
pub struct Stops(ArcSwapOption<Vec<Stop>>);

/// A call that a stop forbids.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the operator has stopped {what}: {reason}")]
pub struct Stopped {
    what: &'static str,
    reason: Arc<str>,
}

impl Stops {
    pub fn are_known(&self) -> bool {
        self.0.load().is_some()
    }

    pub fn all(&self) -> Arc<Vec<Stop>> {
        self.0.load_full().unwrap_or_default()
    }

    /// A stopped caller may do nothing. At a stopped agent, owners may still read and cancel.
    pub fn check(&self, identity: &Identity, agent: &str, operation: Operation) -> Result<(), Stopped> {
        let (stops, aliases) = (self.0.load(), &identity.caller.aliases);
        let forbids = |Stop { selector, .. }: &&Stop| {
            (selector.caller.is_some() || operation.sends()) && selector.has(&identity.name, agent, aliases)
        };
        let Some(Stop { selector, reason, .. }) = stops.iter().flat_map(|it| it.iter()).find(forbids) else {
            return Ok(());
        };
        let what = match (&selector.caller, &selector.agent) {
            (Some(_), _) => "this caller",
            (_, Some(_)) => "this agent",
            _ => "all sends",
        };
        Err(Stopped { what, reason: reason.clone() })
    }

    /// Returns whether they have changed.
    pub(super) async fn refresh(&self, store: &Reader) -> Result<bool, Unavailable> {
        let (before, now) = (self.all(), Arc::new(store.stops().await?));
        self.0.store(Some(now.clone()));
        for Stop { selector, reason, .. } in now.iter().filter(|stop| !before.contains(stop)) {
            tracing::warn!(what = selector.to_string(), reason = &**reason, "a stop is in force");
        }
        for Stop { selector, .. } in before.iter().filter(|it| now.iter().all(|stop| stop.selector != it.selector)) {
            tracing::info!(what = selector.to_string(), "a stop is lifted");
        }
        Ok(before != now)
    }
}
