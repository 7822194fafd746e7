//! Rate limits: `governor`'s algorithm, over state that can outlive a change of quota.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use governor::clock::MonotonicClock;
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::StateStore;
use governor::{Quota, RateLimiter};

use crate::config::Rate;

/// A fixed number of buckets with one rate.
pub struct Throttle {
    pub rate: Rate,
    buckets: Buckets,
    started: Instant,
    limiter: RateLimiter<usize, Buckets, MonotonicClock, NoOpMiddleware<Instant>>,
}

impl Throttle {
    /// Calls that `previous` counted stay spent, so that an edit hands nobody a fresh burst.
    pub fn renew(rate: Rate, buckets: usize, previous: Option<&Arc<Self>>) -> Arc<Self> {
        if let Some(same) = previous.filter(|previous| previous.rate == rate) {
            return same.clone();
        }
        let carried = |bucket| {
            let spent = previous.map_or(0.0, |previous| previous.spent(bucket)).min(rate.burst.get().into());
            AtomicU64::new(rate.interval.mul_f64(spent).as_nanos() as u64)
        };
        let buckets = Buckets((0..buckets).map(carried).collect());
        let quota = Quota::with_period(rate.interval).expect("an interval is never zero").allow_burst(rate.burst);
        let limiter = RateLimiter::new(quota, buckets.clone(), MonotonicClock);
        Arc::new(Self { rate, buckets, started: Instant::now(), limiter })
    }

    /// Spends one call, or says how long until there is one.
    pub fn take(&self, bucket: usize) -> Result<(), Duration> {
        self.limiter.check_key(&bucket).map_err(|not_until| not_until.wait_time_from(Instant::now()))
    }

    /// Undoes a `take` whose call was refused after all.
    pub fn give_back(&self, bucket: usize) {
        self.buckets.0[bucket].fetch_sub(self.rate.interval.as_nanos() as u64, Relaxed);
    }

    fn spent(&self, bucket: usize) -> f64 {
        let full_at = Duration::from_nanos(self.buckets.0[bucket].load(Relaxed));
        full_at.saturating_sub(self.started.elapsed()).div_duration_f64(self.rate.interval)
    }
}

/// When each bucket will be full again, in nanoseconds since the throttle was made.
#[derive(Clone)]
struct Buckets(Arc<[AtomicU64]>);

impl StateStore for Buckets {
    type Key = usize;

    fn measure_and_replace<T, F, E>(&self, bucket: &usize, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let cell = &self.0[*bucket];
        loop {
            let before = cell.load(Relaxed);
            let (outcome, after) = decide(Some(before.into()))?;
            if cell.compare_exchange_weak(before, after.into(), Relaxed, Relaxed).is_ok() {
                return Ok(outcome);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hourly(burst: u32, previous: Option<&Arc<Throttle>>) -> Arc<Throttle> {
        Throttle::renew(Rate { interval: Duration::from_secs(3600), burst: burst.try_into().unwrap() }, 2, previous)
    }

    fn admitted(throttle: &Throttle, bucket: usize) -> usize {
        (0..100).take_while(|_| throttle.take(bucket).is_ok()).count()
    }

    #[test]
    fn a_new_quota_keeps_what_was_spent() {
        let first = hourly(3, None);
        assert_eq!(admitted(&first, 0), 3);
        let raised = hourly(5, Some(&first));
        assert_eq!((admitted(&raised, 0), admitted(&raised, 1)), (2, 5));
        assert_eq!(admitted(&hourly(2, Some(&raised)), 0), 0);
    }

    #[test]
    fn a_call_given_back_can_be_taken_again() {
        let throttle = hourly(2, None);
        assert_eq!(admitted(&throttle, 0), 2);
        throttle.give_back(0);
        assert_eq!(admitted(&throttle, 0), 1);
    }
}
