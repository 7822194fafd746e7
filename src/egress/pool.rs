//! Idle connections, kept by the thread whose reactor they belong to.
//!
//! Pingora's pool is shared among threads, and pays a task, a timer and a system call for each
//! reuse.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::task::unconstrained;

use super::{AllowedAddrs, Descriptor};
use crate::config::Origin;

/// Under the 5 s after which uvicorn and Node close theirs. A send that crosses such a close
/// cannot be repeated.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_IDLE_PER_POOL: usize = 1024;

pub type Stream = Box<dyn Io>;

pub trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Io for T {}

/// By pool, oldest first. While it has entries, a task is sweeping it.
pub type Idle<T> = BTreeMap<u64, Vec<Connection<T>>>;

pub trait Transport: Sized + 'static {
    /// This thread's idle connections.
    fn with_idle<R>(visit: impl FnOnce(&mut Idle<Self>) -> R) -> R;

    /// Whether it can take another request.
    fn is_reusable(&mut self) -> bool;
}

impl Transport for Stream {
    fn with_idle<R>(visit: impl FnOnce(&mut Idle<Self>) -> R) -> R {
        thread_local!(static IDLE: RefCell<Idle<Stream>> = RefCell::default());
        IDLE.with_borrow_mut(visit)
    }

    /// Anything to read is a close, or bytes that would pass for the next caller's reply.
    fn is_reusable(&mut self) -> bool {
        unconstrained(self.read(&mut [0])).now_or_never().is_none()
    }
}

pub struct Connection<T = Stream> {
    pub transport: T,
    pub(super) pool: u64,
    pub descriptor: Descriptor,
    pub(super) origin: Arc<Origin>,
    /// `None` for a Unix socket.
    pub(super) address: Option<IpAddr>,
    /// When it may no longer be reused. `None` while it has had no response.
    pub(super) expires: Option<Instant>,
}

impl<T: Transport> Connection<T> {
    pub(super) fn reuse(pool: u64, destination: &AllowedAddrs) -> Option<Self> {
        let leads_there = |connection: &Self| {
            connection.origin == destination.origin
                && connection.address.is_none_or(|it| destination.addresses.contains(&it))
        };
        T::with_idle(|pools| {
            let idle = pools.get_mut(&pool)?;
            loop {
                let mut connection = idle.remove(idle.iter().rposition(leads_there)?);
                if connection.is_fresh() && connection.transport.is_reusable() {
                    return Some(connection);
                }
            }
        })
    }

    /// Only for a connection whose last response was read to its end. `limit` is how long that said it would stay open.
    pub fn release(mut self, limit: Option<Duration>) {
        // A second less, for the time that a request is under way.
        let safe = |limit: Duration| limit.saturating_sub(Duration::from_secs(1)).max(limit / 2).min(IDLE_TIMEOUT);
        self.expires = Some(Instant::now() + limit.map_or(IDLE_TIMEOUT, safe));
        self.put_back();
    }

    fn is_fresh(&self) -> bool {
        self.expires.is_some_and(|at| Instant::now() < at)
    }

    /// For one that has not been used since it was made or taken.
    pub fn put_back(mut self) {
        self.expires.get_or_insert_with(|| Instant::now() + IDLE_TIMEOUT);
        T::with_idle(|pools| {
            if pools.is_empty() {
                tokio::spawn(sweep::<T>());
            }
            let idle = pools.entry(self.pool).or_default();
            if idle.len() < MAX_IDLE_PER_POOL {
                idle.push(self);
            }
        });
    }
}

/// Runs on the thread that started it, since none of the process's runtimes steals work.
async fn sweep<T: Transport>() {
    while T::with_idle(|pools| {
        pools.values_mut().for_each(|idle| idle.retain(Connection::is_fresh));
        pools.retain(|_, idle| !idle.is_empty());
        !pools.is_empty()
    }) {
        tokio::time::sleep(IDLE_TIMEOUT / 4).await;
    }
}
