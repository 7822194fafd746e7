//! Name resolution, cached for as long as each answer allows, and longer while DNS is silent (RFC 8767).

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use smallvec::SmallVec;
use tokio::time::timeout;
use url::Host;

use super::Descriptor;
use crate::boxed::boxed;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// A container's name is unknown until it starts, and should be found soon after.
const MAX_NEGATIVE_TTL: Duration = Duration::from_secs(1);
/// For a new answer, before an old one is used.
const STALE_WAIT: Duration = Duration::from_millis(500);
/// After that, calls get the old one at once for this long.
const STALE_PAUSE: Duration = Duration::from_secs(5);
/// Past its lifetime. An address may pass to another host.
const MAX_STALE: Duration = Duration::from_secs(3600);
/// Callers choose the names of their webhooks. Further names are resolved, but not remembered.
const MAX_KNOWN_NAMES: usize = 20_000;

pub type IpAddrs = SmallVec<[IpAddr; 1]>;

pub struct Dns {
    /// Empty for the system's.
    servers: Vec<SocketAddr>,
    /// A machine without DNS can still serve agents by address, so this fails only when used.
    resolver: Result<TokioResolver, String>,
    known: Mutex<HashMap<String, Answer>>,
}

#[derive(Clone)]
struct Answer {
    addresses: IpAddrs,
    expires: Instant,
    ask_again: Instant,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot resolve {name}: {cause}")]
pub struct Unresolved {
    name: String,
    cause: String,
}

impl Dns {
    pub fn new(servers: Vec<SocketAddr>) -> Self {
        let builder = if servers.is_empty() {
            TokioResolver::builder_tokio()
        } else {
            let config = ResolverConfig::from_name_servers(servers.iter().map(name_server).collect());
            Ok(TokioResolver::builder_with_config(config, TokioRuntimeProvider::default()))
        };
        let resolver = builder.and_then(|mut builder| {
            builder.options_mut().negative_max_ttl = Some(MAX_NEGATIVE_TTL);
            // When both queries fail, the first one's error counts, and most names have no IPv6 address.
            builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
            builder.build()
        });
        Self {
            servers,
            known: Mutex::default(),
            resolver: resolver.map_err(|error| format!("DNS is not set up: {error}")),
        }
    }

    pub fn servers(&self) -> &[SocketAddr] {
        &self.servers
    }

    pub(super) async fn resolve(self: &Arc<Self>, host: &Host) -> Result<IpAddrs, Unresolved> {
        match host {
            Host::Ipv4(address) => Ok([(*address).into()].into()),
            Host::Ipv6(address) => Ok([(*address).into()].into()),
            // Boxed, or the lookup's state would sit in every connection's task.
            Host::Domain(name) => {
                boxed(|| self.look_up(name)).await.map_err(|cause| Unresolved { name: name.clone(), cause })
            }
        }
    }

    async fn look_up(self: &Arc<Self>, name: &str) -> Result<IpAddrs, String> {
        let (known, now) = (self.known().get(name).cloned(), Instant::now());
        let addresses = match known.filter(|it| now < it.expires + MAX_STALE) {
            Some(known) if now < known.ask_again => known.addresses,
            // In a task, so that an answer that comes late still serves the next call.
            Some(stale) => match timeout(STALE_WAIT, tokio::spawn(self.clone().ask(name.into()))).await {
                Ok(Ok(Ok(addresses))) => addresses,
                _ => {
                    self.known().get_mut(name).into_iter().for_each(|it| it.ask_again = now + STALE_PAUSE);
                    stale.addresses
                }
            },
            None => self.clone().ask(name.into()).await?,
        };
        if addresses.is_empty() { Err("the name has no address".into()) } else { Ok(addresses) }
    }

    /// An error means that DNS did not say.
    async fn ask(self: Arc<Self>, name: String) -> Result<IpAddrs, String> {
        // One socket for each address family.
        let _sockets = Descriptor::take().zip(Descriptor::take()).ok_or("no file descriptor is to spare")?;
        let lookup = timeout(LOOKUP_TIMEOUT, self.resolver.as_ref()?.lookup_ip(&*name)).await;
        let answers = match lookup.map_err(|_| "DNS did not answer")? {
            Ok(answers) => answers,
            Err(error) if error.is_no_records_found() => {
                self.known().remove(&name);
                return Ok(IpAddrs::new());
            }
            Err(error) => return Err(error.to_string()),
        };
        let (mut addresses, expires) = (IpAddrs::from_iter(answers.iter()), answers.valid_until());
        // IPv4 first: where IPv6 is broken, it usually fails by silence.
        addresses.sort_by_key(IpAddr::is_ipv6);
        let mut known = self.known();
        if known.len() >= MAX_KNOWN_NAMES {
            let now = Instant::now();
            known.retain(|_, it| now < it.expires + MAX_STALE);
        }
        if known.len() < MAX_KNOWN_NAMES || known.contains_key(&name) {
            known.insert(name, Answer { addresses: addresses.clone(), expires, ask_again: expires });
        }
        Ok(addresses)
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, Answer>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn name_server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    server
}
