//! Locks out an address that keeps giving wrong pairing codes.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::limiter::address_bucket;

const MAX_WRONG_CODES: u8 = 5;
const LOCK: Duration = Duration::from_secs(300);

/// By address bucket: how many wrong codes, and when the last one came.
#[derive(Default)]
pub(super) struct Lockouts(Mutex<HashMap<usize, (u8, Instant)>>);

impl Lockouts {
    pub fn check(&self, client: IpAddr, now: Instant) -> Result<(), Duration> {
        match self.table().get(&address_bucket(client)) {
            Some((MAX_WRONG_CODES.., last)) if now < *last + LOCK => Err(*last + LOCK - now),
            _ => Ok(()),
        }
    }

    pub fn note_wrong(&self, client: IpAddr, now: Instant) {
        let mut table = self.table();
        let (count, last) = table.entry(address_bucket(client)).or_insert((0, now));
        *count = if now < *last + LOCK { count.saturating_add(1) } else { 1 };
        *last = now;
    }

    pub fn clear(&self, client: IpAddr) {
        self.table().remove(&address_bucket(client));
    }

    fn table(&self) -> MutexGuard<'_, HashMap<usize, (u8, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_lasts_five_minutes_and_the_count_then_starts_again() {
        let (lockouts, client, start) = (Lockouts::default(), "2600::1".parse().unwrap(), Instant::now());
        (0..5).for_each(|_| lockouts.note_wrong(client, start));
        assert_eq!(lockouts.check("2600::2".parse().unwrap(), start), Err(LOCK));
        lockouts.note_wrong(client, start + LOCK);
        assert_eq!(lockouts.check(client, start + LOCK), Ok(()));
    }
}
