//! A connection's life: the limit on their number, and each request's head.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use pingora_core::ErrorType;
use pingora_core::apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp};
use pingora_core::listeners::tls::Acceptor;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::{ALPN, Stream};
use pingora_core::server::ShutdownWatch;
use pingora_timeout::timeout;

use super::exchange::Exchange;
use super::{admin, public, tls};
use crate::gateway::{Reason, Refusal};
use crate::runtime::Live;

const MAX_ADMIN_CONNECTIONS: usize = 256;
const HTTP2_PREFACE_BYTES: usize = 24;
/// For a connection with no call on it. Clients reconnect by themselves.
const GRPC_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// At shutdown, how long a request that is already on its way has to arrive.
const LAST_CALL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Public,
    Grpc,
    Admin,
}

/// Counts connections, and turns away those past the limit.
pub struct Gate {
    site: Site,
    live: Arc<Live>,
    tls: Option<Acceptor>,
    open: AtomicUsize,
}

impl Gate {
    pub fn new(site: Site, live: Arc<Live>) -> Self {
        let has_tls = site != Site::Admin && live.snapshot().setup.config.listeners.has_tls;
        Self { site, tls: has_tls.then(|| tls::acceptor(&live)), live, open: AtomicUsize::new(0) }
    }
}

#[async_trait]
impl ServerApp for Gate {
    async fn process_new(self: &Arc<Self>, mut stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        let (limit, patience) = {
            let server = &self.live.snapshot().setup.config.server;
            let limit = if self.site == Site::Admin { MAX_ADMIN_CONNECTIONS } else { server.max_connections.get() };
            (limit, server.header_timeout_secs.duration())
        };
        let (others, _open) = OpenConnection::count(self);
        if others >= limit {
            // A handshake would cost more than an overloaded proxy can spare.
            if self.tls.is_none() {
                let refusal = Refusal::new(Reason::Overloaded, "the proxy has as many connections as it allows");
                let refusal = refusal.retry_after(Duration::from_secs(1));
                Box::pin(Exchange::refuse_unread(ServerSession::new_http1(stream), &self.live, refusal)).await;
            }
            return None;
        }
        match &self.tls {
            Some(acceptor) => stream = Box::pin(timeout(patience, tls::accept(acceptor, stream))).await.ok()??,
            None if self.site == Site::Grpc => {
                _ = timeout(patience, stream.try_peek(&mut [0; HTTP2_PREFACE_BYTES])).await.ok()?.ok()?
            }
            None => {}
        }
        let mut options = HttpServerOptions::default();
        let idle_timeout = if self.site == Site::Grpc { GRPC_IDLE_TIMEOUT } else { patience };
        (options.h2c, options.h2_idle_timeout) = (self.site == Site::Grpc, Some(idle_timeout));
        let app = Arc::new(App { site: self.site, live: self.live.clone(), options, is_used: false.into() });
        let is_http2 = stream.selected_alpn_proto() == Some(ALPN::H2);
        let mut connection = app.process_new(stream, shutdown);
        // Pingora would wait for the HTTP/2 preface without a limit.
        if is_http2 && (timeout(idle_timeout + LAST_CALL, &mut connection).await.is_ok() || !app.is_used.load(Relaxed))
        {
            return None;
        }
        connection.await
    }
}

struct OpenConnection<'a>(&'a Gate);

impl<'a> OpenConnection<'a> {
    fn count(gate: &'a Gate) -> (usize, Self) {
        gate.live.metrics.open_connections.add((gate.site != Site::Admin).into());
        (gate.open.fetch_add(1, Relaxed), Self(gate))
    }
}

impl Drop for OpenConnection<'_> {
    fn drop(&mut self) {
        self.0.live.metrics.open_connections.sub((self.0.site != Site::Admin).into());
        self.0.open.fetch_sub(1, Relaxed);
    }
}

/// Serves one connection.
struct App {
    is_used: AtomicBool,
    site: Site,
    live: Arc<Live>,
    options: HttpServerOptions,
}

#[async_trait]
impl HttpServerApp for App {
    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.options)
    }

    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        shutdown: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        self.is_used.store(true, Relaxed);
        // Pingora's own timeouts are per read, so a head dripped byte by byte would never meet one.
        let patience = self.live.snapshot().setup.config.server.header_timeout_secs.duration();
        session.set_read_timeout(None);
        session.set_keepalive(None);
        let head = tokio::select! {
            biased;
            head = timeout(patience, session.read_request()) => head.ok()?,
            () = last_call(shutdown.clone()) => return None,
        };
        match head {
            Ok(true) => {}
            // Its text is not passed on: it quotes the request, token and all.
            Err(error) if *error.etype() == ErrorType::InvalidHTTPHeader => {
                let refusal =
                    Refusal::new(Reason::BadRequest, "the request's head is not valid HTTP/1.1, or is over 1 MiB");
                Box::pin(Exchange::refuse_unread(session, &self.live, refusal)).await;
                return None;
            }
            Ok(false) | Err(_) => return None,
        }
        let snapshot = self.live.snapshot();
        let mut exchange = Exchange::begin(session, &self.live, &snapshot.setup.config);
        match self.site {
            Site::Public => public::answer(&mut exchange, snapshot).await,
            Site::Grpc => Box::pin(public::answer_grpc(&mut exchange, snapshot)).await,
            Site::Admin => Box::pin(admin::answer(&mut exchange, &snapshot)).await,
        }
        exchange.finish().await
    }
}

async fn last_call(mut shutdown: ShutdownWatch) {
    drop(shutdown.wait_for(|stopping| *stopping).await);
    Box::pin(tokio::time::sleep(LAST_CALL)).await;
}
