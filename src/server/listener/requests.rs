//! What a listener's connections share, and the answering of one request on any of them.

use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pingora_core::ErrorType;
use pingora_core::listeners::tls::Acceptor;
use pingora_core::protocols::http::ServerSession;
use pingora_core::server::ShutdownWatch;

use super::head_meter::{HeadMeter, SMALL_HEAD_BYTES};
use super::tls;
use crate::access::Memory;
use crate::egress::Descriptor;
use crate::gateway::{IdleTimer, ProxyError, Reason};
use crate::runtime::SharedState;
use crate::server::http::exchange::{Exchange, Upgrade};
use crate::server::http::host;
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

    /// Answers one request.
    pub async fn answer(
        &self,
        session: &mut ServerSession,
        shutdown_grace: Pin<&mut impl Future>,
        header_timer: &mut IdleTimer,
        meter: &HeadMeter,
    ) -> Next {
        // Pingora's own timeouts are per read, so a head dripped byte by byte would never meet one.
        session.set_read_timeout(None);
        meter.begin_head();
        let head = tokio::select! {
            biased;
            head = session.read_request() => head,
            () = header_timer.after(self.timeout()) => return Next::Close,
            _ = shutdown_grace => return Next::Close,
        };
        let counted = if meter.end_head() { Err(()) } else { self.count_http2_head(session) };
        let Ok(_head_memory) = counted else {
            let error = ProxyError::new(
                Reason::OverShare,
                "large request heads take this address's whole share of `max_buffered_bytes`",
            );
            Box::pin(Exchange::refuse_unread(session, &self.shared, error.retry_after(Duration::from_secs(1)))).await;
            return Next::Close;
        };
        let fault = match head {
            Ok(true) if host::is_valid(session.req_header()) => None,
            Ok(true) => Some("the request's `Host` header is missing or malformed"),
            // Its text is not passed on: it quotes the request, token and all.
            Err(error) if *error.etype() == ErrorType::InvalidHTTPHeader => {
                Some("the request's head is not valid HTTP/1.1, or is over 1 MiB")
            }
            Ok(false) | Err(_) => return Next::Close,
        };
        if let Some(fault) = fault {
            Box::pin(Exchange::refuse_unread(session, &self.shared, ProxyError::new(Reason::BadRequest, fault))).await;
            return Next::Close;
        }
        let snapshot = self.shared.snapshot();
        let mut exchange = Exchange::begin(session, &self.shared, &snapshot.setup.config);
        match self.kind {
            ListenerKind::Public => public::answer(&mut exchange, snapshot).await,
            ListenerKind::Grpc => Box::pin(public::answer_grpc(&mut exchange, snapshot)).await,
            ListenerKind::Admin => Box::pin(admin::answer(&mut exchange, &snapshot)).await,
        }
        let is_reusable = exchange.finish().await;
        exchange.upgrade.map_or(if is_reusable { Next::Request } else { Next::Close }, Next::Upgrade)
    }

    /// It has arrived whole by now, and has at most 64 KiB.
    fn count_http2_head(&self, session: &ServerSession) -> Result<Option<Memory>, ()> {
        let headers = session.is_http2().then(|| &session.req_header().headers).into_iter().flatten();
        let bytes = headers.map(|(name, value)| name.as_str().len() + value.len()).sum();
        let Some(peer) = session.client_addr().and_then(|it| it.as_inet()).filter(|_| bytes > SMALL_HEAD_BYTES) else {
            return Ok(None);
        };
        self.shared.snapshot().setup.accounts.of_address(peer.ip()).take(bytes).map(Some).map_err(drop)
    }
}

pub async fn shutdown_grace(mut shutdown: ShutdownWatch) {
    drop(shutdown.wait_for(|stopping| *stopping).await);
    Box::pin(tokio::time::sleep(SHUTDOWN_GRACE)).await;
}
