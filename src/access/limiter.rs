//! The counters behind policies. They pass from one config to the next by name.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use smallvec::SmallVec;

use super::address::{ADDRESS_BUCKETS, address_bucket, subscriber};
use super::throttle::Throttle;
use crate::boxed::boxed;
use crate::config::{Config, Policy, Quota, Rate};
use crate::store::Store;

/// A stream that answers one question may stay open through the next.
const MIN_CONCURRENT_REPLIES: usize = 4;

#[derive(Default)]
pub struct Limiters {
    callers: ByName,
    /// Sources, and those of a peer's agents that have a policy of their own.
    upstreams: ByName,
    unauthenticated: Option<Arc<Throttle>>,
}

type ByName = HashMap<String, Arc<Limiter>>;

impl Limiters {
    #[must_use]
    pub fn renew(&self, config: &Config) -> Self {
        let renew = |known: &ByName, kind, name: String, policy| {
            let limiter = known.get(&name).cloned().unwrap_or_default().renew(format!("{kind}:{name}"), policy);
            (name, Arc::new(limiter))
        };
        let callers =
            config.callers.iter().map(|(name, caller)| renew(&self.callers, "caller", name.clone(), &caller.policy));
        let upstreams = config.sources.iter().flat_map(|(name, source)| {
            let agents = source.per_agent.iter();
            let agents = agents.filter_map(move |(alias, it)| Some((format!("{name}.{alias}"), it.policy.as_ref()?)));
            agents.chain([(name.clone(), &source.policy)])
        });
        let unauthenticated = config.unauthenticated.rate();
        Self {
            callers: callers.collect(),
            upstreams: upstreams.map(|(name, policy)| renew(&self.upstreams, "agent", name, policy)).collect(),
            unauthenticated: unauthenticated
                .map(|it| Throttle::renew(it, ADDRESS_BUCKETS, self.unauthenticated.as_ref())),
        }
    }

    pub fn quotas(&self) -> impl Iterator<Item = (&str, Quota)> {
        self.callers.values().chain(self.upstreams.values()).filter_map(|limiter| limiter.quota())
    }

    pub(super) fn of_caller(&self, name: &str) -> Arc<Limiter> {
        self.callers.get(name).cloned().unwrap_or_default()
    }

    /// The limiters that a call to `agent` counts against: its source's, and any of its own.
    pub fn of_agent(&self, agent: &str) -> Vec<Arc<Limiter>> {
        let peer = agent.split_once('.').map(|(peer, _)| peer);
        [agent].into_iter().chain(peer).filter_map(|name| self.upstreams.get(name).cloned()).collect()
    }

    /// Counts a request without a valid token, or says how long its sender has to wait.
    pub async fn take_unauthenticated(&self, client: IpAddr, store: &Store) -> Result<(), Duration> {
        let Some(throttle) = &self.unauthenticated else { return Ok(()) };
        let bucket = address_bucket(client);
        throttle.take(bucket)?;
        // Only what has passed the table above gets a key there, which bounds their number.
        let rates = [(format!("address:{}", subscriber(client)), throttle.rate)];
        store.spend(&rates).await.unwrap_or(Ok(())).inspect_err(|_| throttle.give_back(bucket))
    }
}

/// Each rate has two buckets of the same size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bucket {
    Calls,
    /// For cancels, once the first is empty: whoever could start a task can stop it.
    Headroom,
}

/// One policy's counters for one caller, source or agent.
#[derive(Default)]
pub struct Limiter {
    /// The same in every proxy of a fleet.
    name: String,
    throttle: Option<Arc<Throttle>>,
    quota: Option<Quota>,
    max_concurrent: Option<usize>,
    in_flight: Arc<AtomicUsize>,
    replies_in_flight: Arc<AtomicUsize>,
}

impl Limiter {
    fn renew(&self, name: String, policy: &Policy) -> Self {
        Self {
            name,
            throttle: policy.rate().map(|rate| Throttle::renew(rate, 2, self.throttle.as_ref())),
            quota: policy.quota(),
            max_concurrent: policy.max_concurrent(),
            in_flight: self.in_flight.clone(),
            replies_in_flight: self.replies_in_flight.clone(),
        }
    }

    /// With its name in the store, which is `caller:NAME` or `agent:NAME`.
    pub fn quota(&self) -> Option<(&str, Quota)> {
        Some((&self.name, self.quota?))
    }

    /// Spends one call of each limiter's rate, or of none. A fleet is asked after this process's own
    /// counters, which therefore still hold when the store is down.
    pub async fn take_all(limiters: &[Arc<Self>], bucket: Bucket, store: &Store) -> Result<(), Duration> {
        let throttles = || limiters.iter().filter_map(|limiter| limiter.throttle.as_deref());
        let give_back = |count| throttles().take(count).for_each(|throttle| throttle.give_back(bucket as usize));
        for (taken, throttle) in throttles().enumerate() {
            throttle.take(bucket as usize).inspect_err(|_| give_back(taken))?;
        }
        let Some(rates) = Self::shared_rates(limiters, bucket, store) else { return Ok(()) };
        boxed(|| store.spend(&rates)).await.unwrap_or(Ok(())).inspect_err(|_| give_back(usize::MAX))
    }

    /// Undoes [`Self::take_all`] for a request that was not made after all.
    pub async fn give_back_all(limiters: &[Arc<Self>], bucket: Bucket, store: &Store) {
        limiters.iter().flat_map(|it| &it.throttle).for_each(|throttle| throttle.give_back(bucket as usize));
        if let Some(rates) = Self::shared_rates(limiters, bucket, store) {
            boxed(|| store.refund(&rates)).await;
        }
    }

    /// `None` if the store has nothing to count.
    #[inline]
    fn shared_rates(limiters: &[Arc<Self>], bucket: Bucket, store: &Store) -> Option<Vec<(String, Rate)>> {
        let prefix = if bucket == Bucket::Headroom { "cancel:" } else { "" };
        let rate = |it: &Arc<Self>| Some((format!("{prefix}{}", it.name), it.throttle.as_ref()?.rate));
        store.is_shared().then(|| Vec::from_iter(limiters.iter().filter_map(rate))).filter(|rates| !rates.is_empty())
    }

    /// Replies to a task are counted apart, so that a full caller can still approve work.
    /// They are not unlimited: some agents ignore the task's id and start afresh.
    pub fn enter(&self, is_reply: bool) -> Option<ConcurrencyPermit> {
        let (taken, least) =
            if is_reply { (&self.replies_in_flight, MIN_CONCURRENT_REPLIES) } else { (&self.in_flight, 0) };
        let has_room = |count| self.max_concurrent.is_none_or(|max| count < max.max(least)).then_some(count + 1);
        taken.fetch_update(Relaxed, Relaxed, has_room).ok()?;
        Some(ConcurrencyPermit(taken.clone()))
    }
}

/// Usually those of a caller and of a source.
pub type Permits = SmallVec<[ConcurrencyPermit; 2]>;

/// A place among the calls in flight, held until it is dropped.
pub struct ConcurrencyPermit(Arc<AtomicUsize>);

impl Drop for ConcurrencyPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
