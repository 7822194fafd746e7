//! Shares of the machine. Each caller has an account, and so has each address before authentication.
//!
//! An account may take three quarters of what the others leave. So one alone can use most of the
//! machine, and none can take what the next one needs.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;

use super::offload::on_worker;
use super::throttle::Throttle;
use crate::config::Rate;
use crate::egress::Descriptor;
use crate::store::fair_share;

/// An account's searches run one at a time, and one that has waited this long for the others is refused.
const MAX_SEARCH_WAIT: Duration = Duration::from_secs(1);
const NOTIFICATION_RATE: Rate = Rate { interval: Duration::from_millis(1), burst: NonZeroU32::new(10_000).unwrap() };

pub struct Account {
    /// The store counts its bytes under this name.
    pub name: Arc<str>,
    /// The account that it has a share of. The process's own has none.
    parent: Option<Arc<Self>>,
    /// Only the process's own has one: `max_buffered_bytes`.
    budget: AtomicUsize,
    held: AtomicUsize,
    /// Calls that go on after their caller has left or been answered.
    detached: AtomicUsize,
    searching: Mutex<()>,
    notifications: OnceLock<Arc<Throttle>>,
}

/// Bytes that count against an account until this is dropped. The default one counts nothing.
#[derive(Default)]
pub struct Memory {
    account: Option<Arc<Account>>,
    bytes: usize,
}

/// Counts a detached call until it is dropped.
pub struct Detached(Arc<Account>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Overflow {
    #[error("it is larger than {0} bytes")]
    TooLarge(usize),
    #[error("its sender already holds its share of `max_buffered_bytes`")]
    OverShare,
    #[error("the proxy holds as many bodies as `max_buffered_bytes` allows")]
    OverBudget,
}

#[derive(Debug, thiserror::Error)]
#[error("this client's searches have used their share of time")]
pub struct SearchesWaiting;

impl Account {
    pub(super) fn new(name: &str, parent: Option<&Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            parent: parent.cloned(),
            budget: 0.into(),
            held: 0.into(),
            detached: 0.into(),
            searching: Mutex::default(),
            notifications: OnceLock::new(),
        })
    }

    pub(super) fn set_budget(&self, bytes: usize) {
        self.budget.store(bytes, Relaxed);
    }

    /// An empty permit, which can grow.
    pub fn memory(self: &Arc<Self>) -> Memory {
        Memory { account: Some(self.clone()), bytes: 0 }
    }

    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Memory, Overflow> {
        let mut memory = self.memory();
        memory.grow(bytes).map(|()| memory)
    }

    /// Counts bytes that the proxy has written in place of others, which were counted when they were read.
    pub fn adopt(self: &Arc<Self>, bytes: Vec<u8>) -> Bytes {
        let mut memory = self.memory();
        memory.force(bytes.capacity());
        memory.attach(bytes)
    }

    pub fn detach(self: &Arc<Self>) -> Detached {
        self.with_parents().for_each(|account| _ = account.detached.fetch_add(1, Relaxed));
        Detached(self.clone())
    }

    /// Each detached call keeps a connection to its agent, and no limit on callers' connections counts it.
    pub fn has_room_to_detach(&self) -> bool {
        let own = self.detached.load(Relaxed);
        let all = self.with_parents().last().map_or(own, |process| process.detached.load(Relaxed));
        own == 0 || own < fair_share(Descriptor::limit() / 2, all.saturating_sub(own))
    }

    /// Runs a search away from the request threads, in turn with those of other accounts.
    pub async fn search<T: Send + 'static>(
        &self,
        search: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, SearchesWaiting> {
        let _turn = tokio::time::timeout(MAX_SEARCH_WAIT, self.searching.lock()).await.map_err(|_| SearchesWaiting)?;
        Ok(on_worker(search).await)
    }

    /// Counts a notification that an agent posts for this caller, or says how long it has to wait.
    pub fn take_notification(&self) -> Result<(), Duration> {
        self.notifications.get_or_init(|| Throttle::renew(NOTIFICATION_RATE, 1, None)).take(0)
    }

    /// How much it may hold, beside what the others hold now.
    fn limit(&self) -> usize {
        let Some(parent) = &self.parent else { return self.budget.load(Relaxed) };
        let others = parent.held.load(Relaxed).saturating_sub(self.held.load(Relaxed));
        fair_share(parent.limit(), others)
    }

    fn with_parents(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |account| account.parent.as_deref())
    }
}

impl Memory {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn grow(&mut self, more: usize) -> Result<(), Overflow> {
        // Counted first, so that two threads cannot both take the last of it.
        self.force(more);
        let Some(account) = self.account.as_ref().filter(|_| more > 0) else { return Ok(()) };
        let limit = account.limit();
        if account.held.load(Relaxed) <= limit {
            return Ok(());
        }
        let overflow = if self.bytes <= limit { Overflow::OverShare } else { Overflow::OverBudget };
        self.release(more);
        Err(overflow)
    }

    /// For bytes that must not be refused.
    pub fn force(&mut self, more: usize) {
        self.bytes += more;
        self.accounts().filter(|_| more > 0).for_each(|account| _ = account.held.fetch_add(more, Relaxed));
    }

    /// An empty permit of the same account.
    #[must_use]
    pub fn twin(&self) -> Self {
        Self { account: self.account.clone(), bytes: 0 }
    }

    /// The bytes stay counted until their last clone is dropped.
    pub fn attach(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        struct Counted<T> {
            bytes: T,
            _memory: Memory,
        }
        impl<T: AsRef<[u8]>> AsRef<[u8]> for Counted<T> {
            fn as_ref(&self) -> &[u8] {
                self.bytes.as_ref()
            }
        }
        Bytes::from_owner(Counted { bytes, _memory: self })
    }

    fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.accounts().filter(|_| bytes > 0).for_each(|account| _ = account.held.fetch_sub(bytes, Relaxed));
    }

    fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.account.iter().flat_map(|account| account.with_parents())
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.0.with_parents().for_each(|account| _ = account.detached.fetch_sub(1, Relaxed));
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.release(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(budget: usize) -> Arc<Account> {
        let process = Account::new("", None);
        process.set_budget(budget);
        process
    }

    #[test]
    fn each_account_takes_three_quarters_of_what_the_others_leave() {
        let process = process(1600);
        let [ann, bob] = ["ann", "bob"].map(|name| Account::new(name, Some(&process)));
        assert_eq!(ann.take(1201).err(), Some(Overflow::OverBudget));
        let hers = ann.take(1200).unwrap();
        assert_eq!(ann.take(1).err(), Some(Overflow::OverShare));
        assert_eq!(bob.take(301).err(), Some(Overflow::OverBudget));
        let his = bob.take(300).unwrap();
        drop((hers, his));
        assert_eq!(process.held.load(Relaxed), 0);
    }

    #[tokio::test]
    async fn a_search_that_goes_on_holds_up_only_its_own_account() {
        let ([ann, bob], (finish, finished)) =
            (["ann", "bob"].map(|name| Account::new(name, None)), std::sync::mpsc::channel());
        let meanwhile = async {
            assert!(bob.search(|| ()).await.is_ok() && ann.search(|| ()).await.is_err());
            finish.send(()).unwrap();
        };
        assert!(tokio::join!(biased; ann.search(move || finished.recv()), meanwhile).0.is_ok());
    }

    #[test]
    fn any_number_of_addresses_together_have_one_share() {
        let process = process(1600);
        let (addresses, mut held) = (Account::new("", Some(&process)), Vec::new());
        for _ in 0..50 {
            let address = Account::new("", Some(&addresses));
            held.extend(std::iter::from_fn(|| address.take(1).ok()));
        }
        assert!((1190..=1200).contains(&held.len()), "{}", held.len());
        assert!(Account::new("ann", Some(&process)).take(300).is_ok());
    }
}
