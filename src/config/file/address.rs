//! Where an upstream is.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;
use url::{Host, Url};

use super::scalar::Network;

/// The longest path that fits a `sockaddr_un` on both Linux and macOS.
const MAX_SOCKET_PATH_BYTES: usize = 103;

/// What a connection is made to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Tcp {
        tls: bool,
        host: Host,
        port: u16,
    },
    Unix(PathBuf),
    /// The peer by this name, which cannot be dialled.
    Link(Arc<str>),
}

impl Origin {
    pub fn of(url: &Url) -> Option<Self> {
        let tls = match url.scheme() {
            "http" => false,
            "https" => true,
            _ => return None,
        };
        Some(Self::Tcp { tls, host: url.host()?.to_owned(), port: url.port_or_known_default()? })
    }

    pub fn host(&self) -> Option<&Host> {
        match self {
            Self::Tcp { host, .. } => Some(host),
            Self::Unix(_) | Self::Link(_) => None,
        }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self, Self::Tcp { tls: true, .. })
    }

    pub fn port(&self) -> Option<u16> {
        match self {
            Self::Tcp { port, .. } => Some(*port),
            Self::Unix(_) | Self::Link(_) => None,
        }
    }

    /// The value of the `Host` header.
    pub fn authority(&self) -> String {
        match self {
            Self::Tcp { tls: false, host, port: 80 } | Self::Tcp { tls: true, host, port: 443 } => host.to_string(),
            Self::Tcp { host, port, .. } => format!("{host}:{port}"),
            Self::Unix(_) => "localhost".to_owned(),
            Self::Link(peer) => peer.to_string(),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { tls, .. } => write!(formatter, "http{}://{}", if *tls { "s" } else { "" }, self.authority()),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
            Self::Link(peer) => write!(formatter, "link:{peer}"),
        }
    }
}

/// An origin and a request target that is safe to write into a request line.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    origin: Arc<Origin>,
    authority: Arc<str>,
    target: String,
}

impl Address {
    /// Reads an operator's URL. Errors never quote it, since it may hold a secret.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:") {
            let path = folder.join(path.strip_prefix("//").unwrap_or(path));
            if path.as_os_str().len() > MAX_SOCKET_PATH_BYTES || path == folder {
                return Err(format!("a socket's path must be 1 to {MAX_SOCKET_PATH_BYTES} bytes long"));
            }
            return Ok(Self::root(Origin::Unix(path)));
        }
        let url = parse_http_url(text)?;
        let origin = Origin::of(&url).ok_or("it has no host")?;
        let target = &url[url::Position::BeforePath..url::Position::AfterQuery];
        Self::root(origin).with_target(target).ok_or_else(|| "its path holds characters that a URL cannot".into())
    }

    pub fn root(origin: Origin) -> Self {
        Self { authority: origin.authority().into(), origin: Arc::new(origin), target: "/".into() }
    }

    /// The same origin with another path and query, if a request line can hold them.
    pub fn with_target(&self, target: &str) -> Option<Self> {
        let valid = target.starts_with('/') && target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
        valid.then(|| Self { origin: self.origin.clone(), authority: self.authority.clone(), target: target.into() })
    }

    /// The same path and query on another replica.
    #[must_use]
    pub fn on(&self, origin: &Arc<Origin>) -> Self {
        Self { origin: origin.clone(), authority: origin.authority().into(), target: self.target.clone() }
    }

    /// This address's path, less any final slash, followed by `suffix`.
    pub fn join(&self, suffix: &str) -> Option<Self> {
        self.with_target(&format!("{}{suffix}", self.folder()))
    }

    /// With more path and query, both already escaped. `None` if there is nothing to add.
    pub fn extend(&self, path: &str, query: &str) -> Option<Self> {
        let mut target = (!path.is_empty()).then(|| format!("{}{path}", self.folder()))?;
        let own_query = self.target.split_once('?').map_or("", |(_, query)| query);
        for (separator, query) in ['?', '&'].into_iter().zip([own_query, query].into_iter().filter(|it| !it.is_empty()))
        {
            target.extend([separator].into_iter().chain(query.chars()));
        }
        Some(Self { origin: self.origin.clone(), authority: self.authority.clone(), target })
    }

    pub fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    pub fn authority(&self) -> &str {
        &self.authority
    }

    pub fn target(&self) -> &str {
        &self.target
    }

    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// The path without a final slash; empty at the root.
    pub fn folder(&self) -> &str {
        self.path().trim_end_matches('/')
    }
}

/// Leaves out the query, which may hold a key.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if matches!(*self.origin, Origin::Unix(_)) { ":" } else { "" };
        write!(formatter, "{}{separator}{}", self.origin, self.path())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, Path::new(""))
    }
}

pub fn parse_http_url(text: &str) -> Result<Url, String> {
    if !["http://", "https://"].iter().any(|scheme| text.to_ascii_lowercase().starts_with(scheme)) {
        return Err("a URL must start with http:// or https://".into());
    }
    let url = Url::parse(text).map_err(|error| format!("it is not a URL: {error}"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL must not hold a user name or password; use `token` or `headers`".into());
    }
    if url.domain().is_some_and(|name| !is_host_name(name)) {
        return Err("a URL names one host, without a wildcard, comma or quote".into());
    }
    Ok(url)
}

/// The URL parser also takes names that nothing can have, such as `*.example.com` and `a,b`.
fn is_host_name(name: &str) -> bool {
    let is_label =
        |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    name.strip_suffix('.').unwrap_or(name).split('.').all(is_label)
}

/// An entry of `allowed_private_hosts` or `no_proxy`.
#[derive(Clone, Debug, PartialEq)]
pub enum HostRule {
    Network(IpNet),
    Name(String),
    /// `*.corp.example`, held as `.corp.example`.
    Subdomains(String),
}

impl HostRule {
    pub fn has_name(&self, host: &Host) -> bool {
        let Host::Domain(name) = host else { return false };
        match (self, name.trim_end_matches('.')) {
            (Self::Name(listed), name) => name == listed,
            (Self::Subdomains(suffix), name) => name.ends_with(suffix),
            (Self::Network(_), _) => false,
        }
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        matches!(self, Self::Network(range) if range.contains(&address))
    }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(Network(network)) = text.trim_matches(['[', ']']).parse() {
            return Ok(Self::Network(network));
        }
        let parent = text.strip_prefix("*.");
        match Host::parse(parent.unwrap_or(text).trim_end_matches('.')) {
            Ok(Host::Domain(name)) if is_host_name(&name) && parent.is_some() => {
                Ok(Self::Subdomains(format!(".{name}")))
            }
            Ok(Host::Domain(name)) if is_host_name(&name) => Ok(Self::Name(name)),
            _ if text.starts_with('.') => Err("write the names under a domain as *.domain".into()),
            _ => Err("expected a host name, *.domain, address or CIDR range, without a scheme or port".into()),
        }
    }
}
