//! Where the proxy listens, and the URL by which the world knows it.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use super::address::parse_http_url;
use super::{Diagnostic, Diagnostics, Origin, Place, ServerSection};

pub(super) const NEEDS_RESTART: &str = "this change needs a restart; until then the old value holds";

/// The settings that only a restart can change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listeners {
    pub public: SocketAddr,
    pub admin: Option<SocketAddr>,
    pub grpc: Option<SocketAddr>,
    pub threads: Option<usize>,
    pub has_tls: bool,
}

impl Listeners {
    pub(super) fn of(server: &ServerSection) -> Self {
        Self {
            public: server.listen.0.0,
            admin: server.admin_listen.as_ref().map(|address| address.0.0),
            grpc: server.grpc_listen.as_ref().map(|address| address.0.0),
            threads: server.threads.map(|threads| threads.get()),
            has_tls: server.tls.is_some(),
        }
    }

    pub(super) fn check_distinct(&self, place: &Place) -> Result<(), Diagnostic> {
        let taken = [
            ("admin_listen", self.admin == Some(self.public)),
            ("grpc_listen", self.grpc.is_some_and(|it| it == self.public || Some(it) == self.admin)),
        ];
        let key = taken.into_iter().find(|(_, taken)| *taken);
        key.map_or(Ok(()), |(key, _)| Err(place.at(key).says("another listener has this address; choose another port")))
    }

    /// What cards tell gRPC clients to dial, if the proxy takes gRPC.
    pub(super) fn grpc_public_address(&self, server: &ServerSection, public: &PublicUrl) -> Option<String> {
        let port = self.grpc?.port();
        let stated = server.grpc_public_address.as_ref().map(|address| address.0.0.clone());
        stated.or_else(|| Some(format!("{}:{port}", public.origin.host()?)))
    }

    pub(super) fn warn_of_changes(&self, wanted: &Self, place: &Place, warnings: &mut Diagnostics) {
        let changes = [
            ("listen", self.public != wanted.public),
            ("admin_listen", self.admin != wanted.admin),
            ("grpc_listen", self.grpc != wanted.grpc),
            ("threads", self.threads != wanted.threads),
            ("tls", self.has_tls != wanted.has_tls),
        ];
        for (key, _) in changes.into_iter().filter(|(_, changed)| *changed) {
            warnings.push(place.at(key).says(NEEDS_RESTART));
        }
    }
}

pub(super) struct ListenAddress(pub SocketAddr);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numeric = text.replacen("localhost:", "127.0.0.1:", 1);
        let address = numeric.parse::<SocketAddr>().ok().filter(|address| address.port() != 0);
        address.map(Self).ok_or_else(|| format!("`{text}` is not an address and port such as 127.0.0.1:8420"))
    }
}

/// Clients hand it to their gRPC library as it is.
pub(super) struct GrpcAddress(String);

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
}

impl PublicUrl {
    pub(super) fn of(server: &ServerSection, listeners: &Listeners, place: &Place) -> Result<Self, Diagnostic> {
        if let Some(url) = &server.public_base_url {
            return Ok(url.0.clone());
        }
        let (listen, scheme) = (listeners.public, if listeners.has_tls { "https" } else { "http" });
        let host = match (&server.public_host, listen) {
            (Some(host), _) if host.0.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{}]", host.0),
            (Some(host), _) => host.0.clone(),
            (None, listen) if listen.ip().is_unspecified() => {
                let error = place.at("listen").says("cards cannot send clients to a wildcard address");
                return Err(error.fix(format!("add {}", place.setting("public_base_url", "\"https://HOST\""))));
            }
            (None, SocketAddr::V4(listen)) => listen.ip().to_string(),
            (None, SocketAddr::V6(listen)) => format!("[{}]", listen.ip()),
        };
        let port = server.public_port.map_or(listen.port().into(), |port| port.0);
        format!("{scheme}://{host}:{port}").parse().ok().filter(|url: &Self| url.prefix.is_empty()).ok_or_else(|| {
            let error = place.at("public_host").says("expected a host name, without a scheme, port or path");
            error.fix("use `public_base_url` for a whole URL")
        })
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The path, empty or such as `/agents`.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Names this proxy in `Via` headers and in the cards it serves. Replicas share it.
    pub fn id(&self) -> &str {
        &self.id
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
        Ok(Self { origin, prefix, id: format!("legation-{}", hex::encode(&digest[..8])) })
    }
}

impl fmt::Display for PublicUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.origin, self.prefix)
    }
}
