//! Spends a send of the caller's and the agent's quotas.

use chrono::Utc;

use super::{ProxyError, Reason};
use crate::config::Quota;
use crate::runtime::CallGuard;
use crate::store::{Spent, Store};

pub(super) fn quotas_of(call: &CallGuard) -> impl Iterator<Item = (&str, Quota)> {
    [&call.identity.limiter].into_iter().chain(&call.agent.limiters).filter_map(|limiter| limiter.quota())
}

/// A quota that cannot be counted admits nothing.
pub(super) async fn spend(call: &CallGuard, store: &Store) -> Result<Spent, ProxyError> {
    let (quotas, now) = (Vec::from_iter(quotas_of(call)), Utc::now());
    store.spend_quotas(&quotas, now).await?.map_err(|position| {
        let (name, quota) = quotas[position];
        let whose = name.split(':').next().unwrap_or_default();
        let wait = (quota.period.around(now).end - now).to_std().unwrap_or_default();
        let message = format!("this {whose} has used its quota of sends, which is {quota}; the call was not sent");
        ProxyError::new(Reason::QuotaExceeded, message).retry_after(wait)
    })
}
