//! What a listener's connections share, and the answering of one request on any of them.

use std::net::IpAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pingora_core::listeners::tls::Acceptor;
use pingora_core::server::ShutdownWatch;

use super::tls;
use crate::access::Memory;
use crate::boxed::boxed;
use crate::egress::Descriptor;
use crate::gateway::{ProxyError, Reason};
use crate::runtime::SharedState;
use crate::server::http::exchange::{Exchange, Upgrade};
use crate::server::http::host;
use crate::server::http::http1::HeadError;
use crate::server::http::session::Session;
use crate::server::routes::{admin, public};

/// At shutdown, how long a request that is already on its way has to arrive.
pub const SHUTDOWN_GRACE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListenerKind {
    Public,
    Grpc,
    Admin,
}

/// What becomes of a connection after a request.
pub enum Next {
    Request,
    Upgrade(Upgrade),
    Close,
}

pub struct Listener {
    pub kind: ListenerKind,
    pub shared: Arc<SharedState>,
    pub tls: Option<Acceptor>,
    pub open: AtomicUsize,
    /// One for each connection that has been accepted, until its task takes it.
    pub accepted: Mutex<Vec<Descriptor>>,
}

impl Listener {
    pub fn new(kind: ListenerKind, shared: Arc<SharedState>) -> Self {
        let has_tls = kind != ListenerKind::Admin && shared.snapshot().setup.config.listeners.has_tls;
        Self {
            kind,
            tls: has_tls.then(|| tls::acceptor(&shared)),
            shared,
            open: AtomicUsize::new(0),
            accepted: Mutex::default(),
        }
    }

    pub fn timeout(&self) -> Duration {
        self.shared.snapshot().setup.config.server.header_timeout_secs.duration()
    }

    /// That of an address, for its request heads.
    pub fn memory_of(&self, peer: IpAddr) -> Memory {
        self.shared.snapshot().setup.accounts.of_address(peer).memory()
    }

    /// Answers one request, of which `head` says how reading it went.
    pub async fn answer(&self, session: Session<'_>, head: Result<(), HeadError>) -> Next {
        if let Some(refusal) = refusal_of(&session, head) {
            boxed(|| Exchange::refuse_unread(session, &self.shared, refusal)).await;
            return Next::Close;
        }
        let snapshot = self.shared.snapshot();
        let mut exchange = Exchange::begin(session, &self.shared, &snapshot.setup.config);
        match self.kind {
            ListenerKind::Public => public::answer(&mut exchange, snapshot).await,
            ListenerKind::Grpc => boxed(|| public::answer_grpc(&mut exchange, snapshot)).await,
            ListenerKind::Admin => boxed(|| admin::answer(&mut exchange, &snapshot)).await,
        }
        let is_reusable = exchange.finish().await;
        exchange.upgrade.map_or(if is_reusable { Next::Request } else { Next::Close }, Next::Upgrade)
    }
}

/// None quotes the request, which may hold a token.
fn refusal_of(session: &Session<'_>, head: Result<(), HeadError>) -> Option<ProxyError> {
    let bad = |why| ProxyError::new(Reason::BadRequest, why);
    Some(match head {
        Ok(()) if host::is_valid(session.request()) => return None,
        Ok(()) => bad("the request's `Host` header is missing or malformed"),
        Err(HeadError::Malformed) => bad("the request's head is not valid HTTP/1.1, or is over 1 MiB"),
        Err(HeadError::Unframed) => {
            bad("a body needs either one `Content-Length`, or in HTTP/1.1 `Transfer-Encoding: chunked` alone")
        }
        Err(HeadError::OverShare) => {
            let why = "large request heads take this address's whole share of `max_buffered_bytes`";
            ProxyError::new(Reason::OverShare, why).retry_after(Duration::from_secs(1))
        }
    })
}

pub async fn shutdown_grace(mut shutdown: ShutdownWatch) {
    drop(shutdown.wait_for(|stopping| *stopping).await);
    Box::pin(tokio::time::sleep(SHUTDOWN_GRACE)).await;
}
