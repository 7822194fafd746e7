//! The proxy's own addresses, as the config spells them.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};
use url::Host;

use super::address::parse_http_url;
use crate::config::Origin;

pub struct ListenAddress(pub SocketAddr);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numeric = text.replacen("localhost:", "127.0.0.1:", 1);
        let address = numeric.parse::<SocketAddr>().ok().filter(|address| address.port() != 0);
        address.map(Self).ok_or_else(|| format!("`{text}` is not an address and port such as 127.0.0.1:8420"))
    }
}

/// Clients hand it to their gRPC library as it is.
pub struct GrpcAddress(pub String);

impl FromStr for GrpcAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let authority =
            text.parse::<http::uri::Authority>().ok().filter(|it| it.port().is_some() && !text.contains('@'));
        authority.map(|_| Self(text.into())).ok_or("a gRPC address is a host and port, as in agents.example.com:443")
    }
}

/// An entry of `cors_origins`, spelled as browsers send it.
pub struct BrowserOrigin(pub String);

impl FromStr for BrowserOrigin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self(text.into()));
        }
        let url = parse_http_url(text)?;
        if url.path() != "/" {
            return Err("an origin has no path, as in https://app.example.com".into());
        }
        Ok(Self(url.origin().ascii_serialization()))
    }
}

/// The base of every URL that the proxy hands out. It has no final slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicUrl {
    origin: Origin,
    prefix: String,
    id: String,
    /// Takes the place of `id` in this process.
    own_id: Option<String>,
}

impl PublicUrl {
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The path, empty or such as `/agents`.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Names this proxy in `Via` headers and in the cards it serves. Replicas share it.
    pub fn id(&self) -> &str {
        self.own_id.as_ref().unwrap_or(&self.id)
    }

    /// The same after a restart, for records that are kept elsewhere.
    pub fn lasting_id(&self) -> &str {
        &self.id
    }

    /// For a proxy that dials hubs. Many of those have the same loopback URL, and would each take the other's calls for a loop.
    #[must_use]
    pub fn with_own_id(self) -> Self {
        static OF_PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
        let is_loopback = match self.origin.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host.is_some_and(|name| name.to_string() == "localhost"),
        };
        Self { own_id: is_loopback.then(|| format!("legation-{:016x}", *OF_PROCESS)), ..self }
    }

    pub fn agent(&self, name: &str) -> String {
        format!("{self}/a2a/{name}")
    }

    pub fn card(&self, name: &str) -> String {
        format!("{self}/a2a/{name}/.well-known/agent-card.json")
    }

    pub fn catalog(&self) -> String {
        format!("{self}/.well-known/agents-card.json")
    }
}

impl FromStr for PublicUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = parse_http_url(text)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err("the public URL must have no query or fragment".into());
        }
        let origin = Origin::of(&url).ok_or("it has no host")?;
        let prefix = url.path().trim_end_matches('/').to_owned();
        let digest = Sha256::digest(format!("{origin}{prefix}"));
        Ok(Self { origin, prefix, id: format!("legation-{}", hex::encode(&digest[..8])), own_id: None })
    }
}

impl fmt::Display for PublicUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.origin, self.prefix)
    }
}
