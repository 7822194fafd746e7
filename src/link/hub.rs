//! The dialling end: a hub, made ready to dial.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;
use tokio_tungstenite::client_async_with_config;
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::{Notices, Socket, State};
use crate::access::TokenHash;
use crate::config::{Address, Diagnostic, Inputs, Link};
use crate::egress::{AllowedAddrs, ClientTls, Connection, Descriptor, DialError, Dialer};

pub const PATH: &str = "/link";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Hub {
    pub link: Arc<Link>,
    pub dialer: Dialer,
    /// What its calls have in place of a token.
    pub credential: TokenHash,
    token: SecretString,
    /// It passes from each reload to the next.
    state: Arc<Mutex<State>>,
}

#[derive(Debug, thiserror::Error)]
pub enum DialFailure {
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("the hub answered {0}{advice}", advice = advice(*.0))]
    Status(StatusCode),
    #[error("the hub opened no WebSocket: {0}")]
    Handshake(String),
}

pub struct Dialled {
    pub socket: Socket,
    pub notices: Notices,
    pub destination: AllowedAddrs,
    pub descriptor: Descriptor,
}

impl Hub {
    pub fn new(
        link: &Arc<Link>,
        dialer: &Dialer,
        previous: Option<&Self>,
        inputs: &mut Inputs,
    ) -> Result<Self, Diagnostic> {
        let token =
            link.token.resolve_token(link.place.folder(), inputs).map_err(|why| link.place.at("token").says(why))?;
        Ok(Self {
            link: link.clone(),
            dialer: dialer.branch(ClientTls::read(&link.tls, inputs)?, previous.map(|it| &it.dialer)),
            credential: TokenHash::of_link(link),
            token,
            state: previous.map(|it| it.state.clone()).unwrap_or_default(),
        })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a link that `other` has opened is one that this would open too.
    pub fn dials_like(&self, other: &Self) -> bool {
        self.token.expose_secret() == other.token.expose_secret()
            && (&self.dialer.tls, &self.dialer.proxy) == (&other.dialer.tls, &other.dialer.proxy)
            && self.link.ping_interval == other.link.ping_interval
    }

    pub fn address(&self) -> Address {
        self.link.url.join(PATH).expect("a valid path stays valid with `PATH` after it")
    }

    pub fn authorization(&self) -> String {
        format!("Bearer {}", self.token.expose_secret())
    }

    pub async fn dial(&self) -> Result<Dialled, DialFailure> {
        let (url, unusable) = (self.address(), |error: &dyn ToString| DialFailure::Handshake(error.to_string()));
        let request = format!("ws://{}{}", url.authority(), url.target()).into_client_request();
        let mut request = request.map_err(|error| unusable(&error))?;
        let bearer = HeaderValue::try_from(self.authorization());
        request.headers_mut().insert(AUTHORIZATION, bearer.map_err(|error| unusable(&error))?);
        let agent = HeaderValue::from_static(concat!("legation/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(USER_AGENT, agent);

        let destination = self.dialer.resolve_allowed(url.origin()).await?;
        let Connection { transport, descriptor, .. } = self.dialer.connect(&destination).await?;
        match timeout(HANDSHAKE_TIMEOUT, client_async_with_config(request, transport, Some(Socket::config()))).await {
            Ok(Ok((socket, _))) => {
                let (socket, notices) = Socket::new(socket, self.link.ping_interval);
                Ok(Dialled { socket, notices, destination, descriptor })
            }
            Ok(Err(Error::Http(response))) => Err(DialFailure::Status(response.status())),
            Ok(Err(Error::Utf8(_))) => Err(unusable(&"the token or the answer is not ASCII")),
            Ok(Err(error)) => Err(unusable(&error)),
            Err(_) => Err(unusable(&format_args!("no answer within {} s", HANDSHAKE_TIMEOUT.as_secs()))),
        }
    }
}

impl DialFailure {
    /// Whether trying again soon is in vain.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Status(status) if !status.is_server_error())
    }
}

fn advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        300..=399 => ", and redirects are not followed; put the final URL in `url`",
        401 => "; this token is not that of an enabled peer with `link` there",
        404 => "; check `url`, and that the hub's release has links",
        426 => "; it takes the token, but what stands in front of it does not pass WebSockets",
        _ => "",
    }
}
