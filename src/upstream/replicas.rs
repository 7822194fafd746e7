//! Chooses which of a source's replicas gets a call.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pingora_core::protocols::Stream;

use super::{Endpoint, Failure, Link};
use crate::a2a::Dialect;
use crate::config::Origin;
use crate::egress::{DialError, Vetted};

/// How long a replica that refused a connection gets new work only as a last resort.
const REST: Duration = Duration::from_secs(5);

pub(super) struct Replicas {
    all: Vec<Arc<Replica>>,
    turn: AtomicUsize,
}

pub(super) struct Replica {
    origin: Arc<Origin>,
    /// How records name it. Its place in the list may change.
    name: Arc<str>,
    in_flight: AtomicUsize,
    failed_at: Mutex<Option<Instant>>,
}

/// Where one call goes. It counts as in flight there until this is dropped.
pub struct Placement {
    pub destination: Vetted,
    load: Load,
}

struct Load(Arc<Replica>);

impl Replicas {
    pub fn new(origins: &[Arc<Origin>], previous: Option<&Self>) -> Self {
        let replica = |origin: &Arc<Origin>| {
            let kept = previous.and_then(|it| it.all.iter().find(|replica| replica.origin == *origin)).cloned();
            let name = origin.to_string().into();
            kept.unwrap_or_else(|| {
                Arc::new(Replica { origin: origin.clone(), name, in_flight: 0.into(), failed_at: None.into() })
            })
        };
        Self { all: origins.iter().map(replica).collect(), turn: 0.into() }
    }

    /// Healthy ones first, by the fewest calls in flight, and in turn among equals.
    fn best_first(&self) -> Vec<&Arc<Replica>> {
        let mut replicas: Vec<_> = self.all.iter().collect();
        replicas.rotate_left(self.turn.fetch_add(1, Relaxed) % self.all.len());
        replicas.sort_by_cached_key(|replica| (replica.is_resting(), replica.in_flight.load(Relaxed)));
        replicas
    }
}

impl Replica {
    fn is_resting(&self) -> bool {
        self.failed_at().is_some_and(|at| at.elapsed() < REST)
    }

    fn failed_at(&self) -> MutexGuard<'_, Option<Instant>> {
        self.failed_at.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Placement {
    pub fn replica(&self) -> &Arc<str> {
        &self.load.0.name
    }
}

impl Load {
    fn on(replica: &Arc<Replica>) -> Self {
        replica.in_flight.fetch_add(1, Relaxed);
        Self(replica.clone())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

impl Link {
    /// `home` is the replica that holds the call's task or context. A lone address is used regardless.
    pub async fn place(&self, endpoint: &Endpoint, home: Option<&str>) -> Result<Placement, Failure> {
        match &self.replicas.all[..] {
            [only] => {
                Ok(Placement { destination: self.dialer.vet(endpoint.address.origin()).await?, load: Load::on(only) })
            }
            _ => Box::pin(self.place_among_many(endpoint.dialect, home))
                .await
                .inspect_err(|failure| self.note_failure(failure)),
        }
    }

    /// For a call that the proxy answers itself, even while the agent is down.
    pub fn place_nowhere(&self) -> Placement {
        let first = &self.replicas.all[0];
        Placement { destination: Vetted::nowhere(&first.origin), load: Load::on(first) }
    }

    /// Each replica's name, its calls in flight, and whether it failed a moment ago.
    pub fn replica_states(&self) -> impl Iterator<Item = (&str, usize, bool)> {
        self.replicas.all.iter().map(|replica| (&*replica.name, replica.in_flight.load(Relaxed), replica.is_resting()))
    }

    async fn place_among_many(&self, dialect: Dialect, home: Option<&str>) -> Result<Placement, Failure> {
        let candidates = match home {
            Some(home) => self.replicas.all.iter().filter(|replica| &*replica.name == home).collect(),
            None => self.replicas.best_first(),
        };
        let mut last_error = None;
        for replica in candidates {
            let load = Load::on(replica);
            let reached = self.reach(&replica.origin, dialect).await;
            *replica.failed_at() = reached.is_err().then(Instant::now);
            match reached {
                Ok(destination) => return Ok(Placement { destination, load }),
                Err(error) => last_error = Some(error),
            }
        }
        Err(match last_error {
            Some(error) if home.is_none() => error.into(),
            error => Failure::HomeUnreachable(
                error.map_or_else(|| "it is no longer in `base_url`".into(), |it| it.to_string()),
            ),
        })
    }

    /// Leaves a connection in this thread's pool. Until a send is written, moving on is safe.
    async fn reach(&self, origin: &Arc<Origin>, dialect: Dialect) -> Result<Vetted, DialError> {
        let (dialer, destination) = (&self.dialer, self.dialer.vet(origin).await?);
        if dialect == Dialect::Grpc {
            dialer.obtain_http2(&destination).await?.release();
        } else if let Some(connection) = dialer.reuse::<Stream>(&destination) {
            connection.release();
        } else {
            dialer.connect(&destination).await?.release();
        }
        Ok(destination)
    }
}
