//! How many bytes each account has stored, as the backend last said. Admission reads it without a round trip.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use super::backend::{Condition, Pool};

/// The name under which all accounts are added up. No caller can have it.
pub const ALL_ACCOUNTS: &str = "*";
/// For the tables themselves, and for pairings.
const RESERVED_BYTES: usize = 72 << 10;
/// SQLite merges pages that are emptier than this.
const MIN_FILL: f64 = 1.0 / 3.0;

/// How much of `capacity` one account may take, beside what the `others` have.
pub fn fair_share(capacity: usize, others: usize) -> usize {
    capacity.saturating_sub(others) / 4 * 3
}

pub struct Usage {
    max_bytes: usize,
    /// A lower limit that the backend has.
    backend_bytes: AtomicUsize,
    stored: RwLock<HashMap<String, usize>>,
}

impl Usage {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, backend_bytes: usize::MAX.into(), stored: RwLock::default() }
    }

    pub fn set_backend_limit(&self, bytes: usize) {
        self.backend_bytes.store(bytes, Relaxed);
    }

    /// Rows of some sizes leave half of each page empty, which the estimates do not know. So all
    /// shares shrink by as much as the file is larger than they add up to.
    pub fn calibrate(&self, file_bytes: usize) {
        let estimate = self.stored.read().unwrap_or_else(PoisonError::into_inner).get(ALL_ACCOUNTS).copied();
        let ratio = (estimate.unwrap_or_default() + RESERVED_BYTES) as f64 / file_bytes as f64;
        self.set_backend_limit((self.max_bytes as f64 * ratio.max(MIN_FILL)) as usize);
    }

    pub fn update(&self, accounts: impl IntoIterator<Item = (String, i64)>) {
        let accounts = accounts.into_iter().map(|(name, bytes)| (name, bytes.max(0) as usize));
        self.stored.write().unwrap_or_else(PoisonError::into_inner).extend(accounts);
    }

    /// Whether the account may start more work.
    pub fn has_room(&self, account: &str) -> bool {
        let stored = self.stored.read().unwrap_or_else(PoisonError::into_inner);
        let [own, all] = [account, ALL_ACCOUNTS].map(|name| stored.get(name).copied().unwrap_or_default());
        own < fair_share(self.capacity(), all.saturating_sub(own))
    }

    /// For what work that was admitted brings with it. That may go somewhat past the account's share.
    pub fn fits(&self, account: &Arc<str>, bytes: usize) -> Condition {
        Condition::Share { account: account.clone(), pool: Pool::Stored, bytes, capacity: self.capacity(), eighths: 7 }
    }

    /// Waiting notifications may take a quarter of the store.
    pub fn fits_queue(&self, account: &Arc<str>, bytes: usize) -> Condition {
        Condition::Share { account: account.clone(), pool: Pool::Queued, bytes, capacity: self.limit() / 4, eighths: 6 }
    }

    /// Sizes are estimates, and a record whose send was admitted is never refused. So some room is kept back.
    fn capacity(&self) -> usize {
        (self.limit() / 16 * 15).saturating_sub(RESERVED_BYTES)
    }

    pub fn limit(&self) -> usize {
        self.max_bytes.min(self.backend_bytes.load(Relaxed))
    }
}
