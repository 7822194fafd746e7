//! Makes connections, to allowed addresses only.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::net::{TcpStream, UnixStream};

use super::dns::{IpAddrs, Unresolved};
use super::pool::{Stream, Transport};
use super::tunnel::ProxyServer;
use super::{AllowedAddrs, ClientTls, Connection, Denied, Descriptor, Dns, Guard, OutboundProxy, SystemRoots};
use crate::config::Origin;

/// For each address, with its TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ADDRESSES_TRIED: usize = 4;
const NO_DESCRIPTOR: &str = "the proxy has no file descriptor to spare; raise its `ulimit -n`";

/// Makes one source's connections.
#[derive(Clone)]
pub struct Dialer {
    roots: SystemRoots,
    pub proxy: Option<Arc<OutboundProxy>>,
    pub dns: Arc<Dns>,
    pub guard: Arc<Guard>,
    pub tls: ClientTls,
    /// Connections are shared only among dialers with the same number.
    pool: u64,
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

impl DialError {
    pub fn is_about_certificate(&self) -> bool {
        matches!(self, Self::Unreachable { cause, .. } if cause.contains("certificate"))
    }

    pub fn advice(&self) -> &'static str {
        match self {
            Self::Denied(_) => "see `[egress]`",
            Self::Unresolved(_) => "check the name in `base_url`, and this machine's DNS",
            _ if self.is_about_certificate() => "check the host's name, or set `tls.ca_file`",
            Self::Unreachable { cause, .. } if cause.contains("`egress.proxy`") => {
                "check that proxy and what it allows, or add the host to `egress.no_proxy`"
            }
            Self::Unreachable { .. } => "check that it is running, and the scheme and port in `base_url`",
        }
    }
}

impl Dialer {
    pub fn new(roots: &SystemRoots, dns: &Arc<Dns>, guard: Guard) -> Self {
        Self {
            roots: roots.clone(),
            proxy: None,
            dns: dns.clone(),
            guard: Arc::new(guard),
            tls: ClientTls::default(),
            pool: new_pool(),
        }
    }

    #[must_use]
    pub fn through(self, proxy: Option<&Arc<OutboundProxy>>) -> Self {
        Self { proxy: proxy.cloned(), ..self }
    }

    /// The same rules with a pool of its own, which is that of `previous` only if its TLS and proxy are the same.
    #[must_use]
    pub fn branch(&self, tls: ClientTls, previous: Option<&Self>) -> Self {
        let pool = previous
            .filter(|it| it.tls == tls && it.proxy == self.proxy)
            .map_or_else(new_pool, |previous| previous.pool);
        Self { tls, pool, ..self.clone() }
    }

    /// Whether a connection that failed through `other` would fail through this one too.
    pub fn dials_like(&self, other: &Self) -> bool {
        (&self.guard, &self.tls, &self.proxy) == (&other.guard, &other.tls, &other.proxy)
            && Arc::ptr_eq(&self.dns, &other.dns)
    }

    pub async fn resolve_allowed(&self, origin: &Arc<Origin>) -> Result<AllowedAddrs, DialError> {
        // A lookup is traffic too.
        self.guard.check_open()?;
        let addresses = match origin.host() {
            Some(host) => self.dns.resolve(host).await?,
            None => IpAddrs::new(),
        };
        Ok(self.guard.allow(origin, addresses)?)
    }

    pub fn reuse<T: Transport>(&self, destination: &AllowedAddrs) -> Option<Connection<T>> {
        Connection::reuse(self.pool, destination)
    }

    pub async fn connect(&self, destination: &AllowedAddrs) -> Result<Connection, DialError> {
        self.connect_as(destination, b"http/1.1").await
    }

    /// `protocol` is what a TLS handshake asks for.
    pub(super) async fn connect_as(
        &self,
        destination: &AllowedAddrs,
        protocol: &[u8],
    ) -> Result<Connection, DialError> {
        let origin = destination.origin.clone();
        let Some(descriptor) = Descriptor::take() else {
            return Err(DialError::Unreachable { origin, cause: NO_DESCRIPTOR.into() });
        };
        let mut cause = "it has no usable address".to_owned();
        let addresses = destination.addresses.iter().take(MAX_ADDRESSES_TRIED).copied().map(Some);
        // A Unix socket has no address, and gets one attempt.
        for address in addresses.chain(origin.host().is_none().then_some(None)) {
            match tokio::time::timeout(CONNECT_TIMEOUT, self.open(&origin, address, protocol)).await {
                Ok(Ok(transport)) => {
                    return Ok(Connection { transport, pool: self.pool, descriptor, origin, address, expires: None });
                }
                Ok(Err(why)) => cause = why,
                Err(_) => cause = format!("no answer within {} s", CONNECT_TIMEOUT.as_secs()),
            }
        }
        Err(DialError::Unreachable { origin, cause })
    }

    async fn open(&self, origin: &Origin, address: Option<IpAddr>, protocol: &[u8]) -> Result<Stream, String> {
        let (is_tls, host, address) = match (origin, address) {
            (Origin::Unix(path), _) => {
                return Ok(Box::new(UnixStream::connect(path).await.map_err(|it| it.to_string())?));
            }
            (Origin::Tcp { tls, host, port }, Some(address)) => {
                (*tls, host, SocketAddr::new(address.to_canonical(), *port))
            }
            _ => return Err("it has no usable address".into()),
        };
        let stream = match self.proxy.as_ref().map_or(Ok(None), |proxy| proxy.server_for(host, address))? {
            Some(proxy) => self.tunnel(proxy, address).await.map_err(|why| format!("`egress.proxy` failed: {why}"))?,
            None => open_tcp(&[address]).await?,
        };
        if is_tls { self.tls.handshake(stream, host, protocol, &self.roots).await } else { Ok(stream) }
    }

    /// The proxy's own address is trusted as written, like a local agent's.
    async fn tunnel(&self, proxy: &ProxyServer, target: SocketAddr) -> Result<Stream, String> {
        let local = Self { guard: Arc::new(Guard::for_agents()), ..self.clone() };
        let allowed = local.resolve_allowed(&proxy.origin).await.map_err(|error| error.to_string())?;
        let port = proxy.origin.port().unwrap_or_default();
        let addresses = Vec::from_iter(allowed.addresses.iter().map(|address| SocketAddr::new(*address, port)));
        proxy.open_tunnel(open_tcp(&addresses).await?, target).await
    }
}

fn new_pool() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

async fn open_tcp(addresses: &[SocketAddr]) -> Result<Stream, String> {
    let stream = TcpStream::connect(addresses).await.and_then(|it| it.set_nodelay(true).map(|()| it));
    Ok(Box::new(stream.map_err(|error| error.to_string())?))
}
