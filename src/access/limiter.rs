//! The counters behind policies. They pass from one config to the next by name.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::throttle::Throttle;
use crate::config::{Config, Policy};

/// Client addresses are hashed into this many buckets, so the table cannot grow or be flushed.
const ADDRESS_BUCKETS: usize = 65_536;
/// A stream that answers one question may stay open through the next.
const MIN_REPLY_SEATS: usize = 4;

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
        let renew = |known: &ByName, name: String, policy| {
            let limiter = known.get(&name).cloned().unwrap_or_default().renew(policy);
            (name, Arc::new(limiter))
        };
        let callers = config.callers.iter().map(|(name, caller)| renew(&self.callers, name.clone(), &caller.policy));
        let upstreams = config.sources.iter().flat_map(|(name, source)| {
            let agents = source.per_agent.iter();
            let agents = agents.filter_map(move |(alias, it)| Some((format!("{name}.{alias}"), it.policy.as_ref()?)));
            agents.chain([(name.clone(), &source.policy)])
        });
        let unauthenticated = config.unauthenticated.rate();
        Self {
            callers: callers.collect(),
            upstreams: upstreams.map(|(name, policy)| renew(&self.upstreams, name, policy)).collect(),
            unauthenticated: unauthenticated
                .map(|it| Throttle::renew(it, ADDRESS_BUCKETS, self.unauthenticated.as_ref())),
        }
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
    pub fn take_unauthenticated(&self, client: IpAddr) -> Result<(), Duration> {
        self.unauthenticated.as_ref().map_or(Ok(()), |throttle| throttle.take(address_bucket(client)))
    }
}

pub(super) fn address_bucket(client: IpAddr) -> usize {
    static SECRET_HASH: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let hash = match client.to_canonical() {
        IpAddr::V4(address) => SECRET_HASH.hash_one(address),
        // One subscriber gets a whole /64.
        IpAddr::V6(address) => SECRET_HASH.hash_one(address.to_bits() >> 64),
    };
    hash as usize % ADDRESS_BUCKETS
}

/// One policy's counters for one caller, source or agent.
#[derive(Default)]
pub struct Limiter {
    throttle: Option<Arc<Throttle>>,
    max_concurrent: Option<usize>,
    in_flight: Arc<AtomicUsize>,
    replies_in_flight: Arc<AtomicUsize>,
}

impl Limiter {
    fn renew(&self, policy: &Policy) -> Self {
        Self {
            throttle: policy.rate().map(|rate| Throttle::renew(rate, 1, self.throttle.as_ref())),
            max_concurrent: policy.max_concurrent(),
            in_flight: self.in_flight.clone(),
            replies_in_flight: self.replies_in_flight.clone(),
        }
    }

    /// Spends one call of each limiter's rate, or of none.
    pub fn take_all(limiters: &[Arc<Self>]) -> Result<(), Duration> {
        let throttles = limiters.iter().filter_map(|limiter| limiter.throttle.as_deref());
        for (taken, throttle) in throttles.clone().enumerate() {
            if let Err(wait) = throttle.take(0) {
                throttles.take(taken).for_each(|earlier| earlier.give_back(0));
                return Err(wait);
            }
        }
        Ok(())
    }

    /// Replies to a task have seats of their own, so that a full caller can still approve work.
    /// They are not unlimited: some agents ignore the task's id and start afresh.
    pub fn seat(&self, is_reply: bool) -> Option<Seat> {
        let (taken, least) = if is_reply { (&self.replies_in_flight, MIN_REPLY_SEATS) } else { (&self.in_flight, 0) };
        let has_room = |count| self.max_concurrent.is_none_or(|max| count < max.max(least)).then_some(count + 1);
        taken.fetch_update(Relaxed, Relaxed, has_room).ok()?;
        Some(Seat(taken.clone()))
    }
}

/// A place among the calls in flight, held until it is dropped.
pub struct Seat(Arc<AtomicUsize>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
