//! Connections through an outbound proxy.
//!
//! The proxy is told an address that the guard has allowed, never a name, which it would resolve again, unjudged.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use url::{Host, Url};

use super::Stream;
use crate::config::{Config, Diagnostics, HostRule, Inputs, Origin};

const MAX_HEAD_BYTES: u64 = 16 << 10;
/// It stays with the connection, and larger reads go past it.
const BUFFER_BYTES: usize = 256;

#[derive(PartialEq)]
pub struct OutboundProxy {
    /// `None` while `egress.proxy` cannot be read. Nothing then goes around it.
    server: Option<ProxyServer>,
    exceptions: Vec<HostRule>,
}

pub(super) struct ProxyServer {
    pub origin: Arc<Origin>,
    /// A whole header line, or nothing.
    authorization: SecretString,
}

impl OutboundProxy {
    pub fn read(config: &Config, inputs: &mut Inputs, warnings: &mut Diagnostics) -> Option<Arc<Self>> {
        let (url, place) = (config.egress.proxy.as_ref().filter(|it| !it.is_blank())?, config.place.at("egress.proxy"));
        let form = "write http://[USER:PASSWORD@]HOST:PORT, and percent-encode any / ? # or @ in the password";
        let url = url.resolve(&place, inputs).map_err(|why| (why, "restore the secret, or remove the key"));
        let server = url.and_then(|url| ProxyServer::parse(url.expose_secret()).map_err(|why| (why, form)));
        let server = server.map_err(|(why, fix)| place.says(why).adding("nothing that needs it is reached").fix(fix));
        let exceptions = config.egress.no_proxy.iter().map(|rule| rule.0.clone()).collect();
        Some(Arc::new(Self { server: warnings.keep(server), exceptions }))
    }

    /// `None` if this address is to be dialled directly.
    pub(super) fn server_for(&self, host: &Host, address: SocketAddr) -> Result<Option<&ProxyServer>, &'static str> {
        if self.exceptions.iter().any(|rule| rule.has_name(host) || rule.has_address(address.ip())) {
            return Ok(None);
        }
        self.server.as_ref().map(Some).ok_or("`egress.proxy` cannot be used")
    }
}

impl ProxyServer {
    /// Errors never quote it, since it may hold a password.
    fn parse(text: &str) -> Result<Self, String> {
        let is_bare = |url: &Url| url.path() == "/" && url.query().is_none() && url.fragment().is_none();
        let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && is_bare(url));
        let (origin, url) =
            url.and_then(|url| Origin::of(&url).zip(Some(url))).ok_or("it is not an http URL without a path")?;
        let pair =
            Vec::from_iter(percent_decode_str(&format!("{}:{}", url.username(), url.password().unwrap_or_default())));
        let authorization = (pair != b":").then(|| format!("Proxy-Authorization: Basic {}\r\n", STANDARD.encode(pair)));
        Ok(Self { origin: Arc::new(origin), authorization: authorization.unwrap_or_default().into() })
    }

    /// Turns a connection to this proxy into one to `target`.
    pub async fn open_tunnel(&self, mut stream: Stream, target: SocketAddr) -> Result<Stream, String> {
        let request =
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", self.authorization.expose_secret());
        stream.write_all(request.as_bytes()).await.map_err(|error| error.to_string())?;
        // Line by line: what follows the head is the target's.
        let (mut limited, mut head) = (BufReader::with_capacity(BUFFER_BYTES, stream).take(MAX_HEAD_BYTES), Vec::new());
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
            if limited.read_until(b'\n', &mut head).await.map_err(|error| error.to_string())? == 0 {
                return Err("it gave no whole answer".into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        let status = response.parse(&head).ok().and_then(|_| StatusCode::from_u16(response.code?).ok());
        match status.ok_or("its answer is not HTTP")? {
            status if status.is_success() => Ok(Box::new(limited.into_inner())),
            status => Err(format!("it answered {status} to CONNECT {target}")),
        }
    }
}

impl PartialEq for ProxyServer {
    fn eq(&self, other: &Self) -> bool {
        self.origin == other.origin && self.authorization.expose_secret() == other.authorization.expose_secret()
    }
}
