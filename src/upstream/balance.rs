//! Chooses which of a source's replicas gets a call, by their health, weights and load.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::replica::{Load, Replica};
use super::{Endpoint, UpstreamError};
use crate::a2a::Dialect;
use crate::boxed::boxed;
use crate::config::{Addresses, MAX_REPLICAS, Origin};
use crate::egress::{AllowedAddrs, DialError, Dialer, Stream};

pub struct Replicas {
    /// The one that gets every call, if there can be no other.
    only: Option<Arc<Replica>>,
    /// The origin whose addresses are the members.
    by_dns: Option<Arc<Origin>>,
    members: Mutex<Vec<Member>>,
}

struct Member {
    replica: Arc<Replica>,
    weight: i64,
    /// How far it is behind its share of new work, as in nginx's smooth weighted round robin.
    credit: i64,
}

/// Where one call goes. It counts as in flight there until this is dropped.
pub struct Placement {
    pub destination: AllowedAddrs,
    load: Load,
}

impl Placement {
    pub fn replica(&self) -> &Replica {
        &self.load.0
    }
}

impl Replicas {
    pub(super) fn new(addresses: &Addresses, previous: Option<&Self>) -> Self {
        let (known, by_dns) = (previous.map(Self::all).unwrap_or_default(), addresses.replicas.first().cloned());
        let by_dns = by_dns.filter(|_| addresses.has_dns_replicas);
        let members: Vec<_> = match &by_dns {
            Some(origin) => {
                let kept = known.iter().filter(|it| it.origin == *origin && it.address.is_some());
                kept.map(|it| Member::new(&known, origin, it.address, 1)).collect()
            }
            None => {
                let listed = addresses.replicas.iter().zip(&addresses.weights);
                listed.map(|(origin, weight)| Member::new(&known, origin, None, *weight)).collect()
            }
        };
        let only = members.first().filter(|_| !addresses.may_have_several()).map(|it| it.replica.clone());
        Self { only, by_dns, members: members.into() }
    }

    /// The name of the one that gets every call, if there can be no other.
    pub fn only(&self) -> Option<&Arc<str>> {
        self.only.as_ref().map(|only| &only.name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.members().iter().any(|it| *it.replica.name == *name)
    }

    pub fn all(&self) -> Vec<Arc<Replica>> {
        self.members().iter().map(|it| it.replica.clone()).collect()
    }

    /// Whether each one that gets new work has failed its last sends.
    pub(super) fn are_failing(&self) -> bool {
        self.members().iter().all(|it| it.weight == 0 || it.replica.is_failing())
    }

    /// Brings the members up to date, if they come from DNS.
    pub async fn refresh(&self, dialer: &Dialer) -> Result<(), DialError> {
        let Some(origin) = &self.by_dns else { return Ok(()) };
        let resolved = dialer.resolve_allowed(origin).await?;
        // A host with addresses of both families would count twice.
        let (all, is_v4) = (resolved.addresses(), resolved.addresses().iter().any(IpAddr::is_ipv4));
        let mut addresses: Vec<_> = all.iter().copied().filter(|it| it.is_ipv4() == is_v4).map(Some).collect();
        addresses.sort();
        addresses.dedup();
        addresses.truncate(MAX_REPLICAS);
        let mut members = self.members();
        if !members.iter().map(|it| &it.replica.address).eq(&addresses) {
            let known: Vec<_> = members.drain(..).map(|it| it.replica).collect();
            members.extend(addresses.into_iter().map(|address| Member::new(&known, origin, address, 1)));
        }
        Ok(())
    }

    /// `home` is the replica that holds the call's task or context. A lone address is used regardless.
    pub async fn place(
        &self,
        dialer: &Dialer,
        endpoint: &Endpoint,
        home: Option<&str>,
    ) -> Result<Placement, UpstreamError> {
        match &self.only {
            Some(only) => Ok(Placement {
                destination: dialer.resolve_allowed(endpoint.address.origin()).await?,
                load: Load::on(only),
            }),
            None => boxed(|| self.place_among_many(dialer, endpoint.dialect, home)).await,
        }
    }

    async fn place_among_many(
        &self,
        dialer: &Dialer,
        dialect: Dialect,
        home: Option<&str>,
    ) -> Result<Placement, UpstreamError> {
        self.refresh(dialer).await?;
        let candidates = match home {
            Some(home) => self.all().into_iter().filter(|replica| &*replica.name == home).collect(),
            None => self.best_first(),
        };
        let mut last_error = None;
        for replica in &candidates {
            let load = Load::on(replica);
            let connected = connect(dialer, replica, dialect).await;
            replica.note_connect(connected.is_err());
            match connected {
                Ok(Some(destination)) => return Ok(Placement { destination, load }),
                Ok(None) => {}
                Err(error) => last_error = Some(error),
            }
        }
        Err(match last_error {
            Some(error) if home.is_none() => error.into(),
            error => UpstreamError::HomeUnreachable(
                error.map_or_else(|| "it is no longer one of the replicas".into(), |it| it.to_string()),
            ),
        })
    }

    /// For new work. Those that rest come last, unless all do. Among equal weights the least busy is first; unequal ones
    /// alone decide, or a canary would get as much as the others whenever they were busy.
    fn best_first(&self) -> Vec<Arc<Replica>> {
        let mut members = self.members();
        let mut open: Vec<_> =
            members.iter_mut().filter(|it| it.weight > 0).map(|it| (it.replica.is_resting(), it)).collect();
        if open.iter().all(|(rests, _)| *rests) {
            open.iter_mut().for_each(|(rests, _)| *rests = false);
        }
        let are_equal = open.windows(2).all(|pair| pair[0].1.weight == pair[1].1.weight);
        let total: i64 = open.iter().filter(|(rests, _)| !rests).map(|(_, it)| it.weight).sum();
        // Bounded, or one that was busy for long would then get everything.
        open.iter_mut()
            .filter(|(rests, _)| !rests)
            .for_each(|(_, it)| it.credit = (it.credit + it.weight).min(2 * total));
        open.sort_by_cached_key(|(rests, it)| (*rests, if are_equal { it.replica.in_flight() } else { 0 }, -it.credit));
        if let Some((_, chosen)) = open.first_mut() {
            chosen.credit = (chosen.credit - total).max(-total);
        }
        open.into_iter().map(|(_, it)| it.replica.clone()).collect()
    }

    fn members(&self) -> MutexGuard<'_, Vec<Member>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Member {
    /// A replica that is among the `known` keeps its load and health.
    fn new(known: &[Arc<Replica>], origin: &Arc<Origin>, address: Option<IpAddr>, weight: u32) -> Self {
        let kept = known.iter().find(|it| it.address == address && it.origin == *origin).cloned();
        Self { replica: kept.unwrap_or_else(|| Replica::new(origin, address)), weight: weight.into(), credit: 0 }
    }
}

/// Leaves a connection in this thread's pool. Until a send is written, moving on is safe.
async fn connect(dialer: &Dialer, replica: &Replica, dialect: Dialect) -> Result<Option<AllowedAddrs>, DialError> {
    let Some(destination) = replica.resolve(dialer).await? else { return Ok(None) };
    if dialect == Dialect::Grpc {
        dialer.obtain_http2(&destination).await?.put_back();
    } else if let Some(connection) = dialer.reuse::<Stream>(&destination) {
        connection.put_back();
    } else {
        dialer.connect(&destination).await?.put_back();
    }
    Ok(Some(destination))
}
