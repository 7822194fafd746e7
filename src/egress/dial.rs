//! Makes and pools connections, to vetted addresses only.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pingora_core::connectors::{ConnectorOptions, TransportConnector};
use pingora_core::protocols::Stream;
use pingora_core::tls::{RootCertStore, load_platform_certs_incl_env_into_store};
use pingora_core::upstreams::peer::{HttpPeer, Peer};
use url::Host;

use super::dns::Unresolved;
use super::{Denied, Dns, Guard, Vetted};
use crate::config::Origin;

const MAX_IDLE_CONNECTIONS: usize = 4096;
/// Under the 5 s after which uvicorn and Node close theirs. A send that crosses such a close
/// cannot be repeated.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// For each address, with its TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ADDRESSES_TRIED: usize = 4;

/// The process's pool and trust store.
#[derive(Clone)]
pub struct Connector(Arc<TransportConnector>);

impl Connector {
    pub fn new() -> Result<Self, String> {
        // Pingora would panic on this.
        load_platform_certs_incl_env_into_store(&mut RootCertStore::empty())
            .map_err(|error| format!("cannot read the trusted certificates: {}", error.root_cause()))?;
        Ok(Self(Arc::new(TransportConnector::new(Some(ConnectorOptions::new(MAX_IDLE_CONNECTIONS))))))
    }
}

/// One source's way out.
pub struct Dialer {
    pub connector: Connector,
    pub dns: Arc<Dns>,
    pub guard: Arc<Guard>,
    /// Connections are shared only among dialers with the same number.
    pub pool: u64,
}

/// Nothing was sent.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Unresolved(#[from] Unresolved),
    #[error("cannot connect to {origin}: {cause}")]
    Unreachable { origin: Arc<Origin>, cause: String },
}

pub struct Connection {
    pub stream: Stream,
    pub slot: PoolSlot,
}

/// Where a connection goes when its exchange is over.
pub struct PoolSlot {
    connector: Connector,
    key: u64,
}

impl PoolSlot {
    pub fn release(self, stream: Stream) {
        self.connector.0.release_stream(stream, self.key, Some(IDLE_TIMEOUT));
    }
}

impl Dialer {
    pub async fn vet(&self, origin: &Arc<Origin>) -> Result<Vetted, DialError> {
        // A lookup is traffic too.
        self.guard.check_open()?;
        let addresses = match origin.host() {
            Some(host) => self.dns.resolve(host).await?,
            None => Vec::new(),
        };
        Ok(self.guard.vet(origin, addresses)?)
    }

    pub async fn reuse(&self, destination: &Vetted) -> Option<Connection> {
        for peer in self.peers(destination) {
            if let Some(stream) = self.connector.0.reused_stream(&*peer).await {
                return Some(self.connection(stream, &peer));
            }
        }
        None
    }

    pub async fn connect(&self, destination: &Vetted) -> Result<Connection, DialError> {
        let mut cause = "it has no usable address".to_owned();
        for peer in self.peers(destination) {
            // Boxed, or 9 kB of handshake state would stay in the task of every open stream.
            match pingora_timeout::timeout(CONNECT_TIMEOUT, Box::pin(self.connector.0.new_stream(&*peer))).await {
                Ok(Ok(stream)) => return Ok(self.connection(stream, &peer)),
                Ok(Err(error)) => cause = describe(&error),
                Err(_) => cause = format!("no answer within {} s", CONNECT_TIMEOUT.as_secs()),
            }
        }
        Err(DialError::Unreachable { origin: destination.origin.clone(), cause })
    }

    fn connection(&self, stream: Stream, peer: &HttpPeer) -> Connection {
        Connection { stream, slot: PoolSlot { connector: self.connector.clone(), key: peer.reuse_hash() } }
    }

    /// Pingora is given addresses, never a name: it would resolve that again, unjudged.
    fn peers<'a>(&self, destination: &'a Vetted) -> impl Iterator<Item = Box<HttpPeer>> + use<'a> {
        // A socket belongs to the reactor of the thread that opened it, so each thread has its own.
        let mut group = DefaultHasher::new();
        (self.pool, std::thread::current().id()).hash(&mut group);
        let peer = |index: usize| match &*destination.origin {
            Origin::Unix(path) if index == 0 => HttpPeer::new_uds(path.to_str()?, false, String::new()).ok(),
            Origin::Unix(_) => None,
            Origin::Tcp { tls, host, port } => {
                let address = SocketAddr::new(destination.addresses.get(index)?.to_canonical(), *port);
                Some(HttpPeer::new(address, *tls, if *tls { server_name(host) } else { String::new() }))
            }
        };
        (0..MAX_ADDRESSES_TRIED)
            .map_while(peer)
            .map(move |peer| Box::new(HttpPeer { group_key: group.finish(), ..peer }))
    }
}

/// The innermost explanation. Below it Pingora may add only the local port, which differs each time.
fn describe(error: &pingora_core::Error) -> String {
    let cause = error.cause.as_deref();
    if let Some(inner) = cause.and_then(|cause| cause.downcast_ref::<pingora_core::BError>()) {
        return describe(inner);
    }
    let from_system = cause.and_then(|cause| cause.downcast_ref::<std::io::Error>()).map(ToString::to_string);
    from_system
        .or_else(|| error.context.as_ref().map(ToString::to_string))
        .unwrap_or_else(|| error.etype.as_str().into())
}

fn server_name(host: &Host) -> String {
    match host {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    }
}
