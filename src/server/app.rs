//! A connection's life: the limit on their number, and each request's head.

use std::pin::{Pin, pin};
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
use crate::gateway::{Alarm, Reason, Refusal};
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

    fn patience(&self) -> Duration {
        self.live.snapshot().setup.config.server.header_timeout_secs.duration()
    }

    /// Answers one request, and returns the connection if it can take another.
    async fn answer(
        &self,
        mut session: ServerSession,
        last_call: Pin<&mut impl Future>,
        slowness: &mut Alarm,
    ) -> Option<Stream> {
        // Pingora's own timeouts are per read, so a head dripped byte by byte would never meet one.
        session.set_read_timeout(None);
        let head = tokio::select! {
            biased;
            head = session.read_request() => head,
            () = slowness.after(self.patience()) => return None,
            _ = last_call => return None,
        };
        match head {
            Ok(true) => {}
            // Its text is not passed on: it quotes the request, token and all.
            Err(error) if *error.etype() == ErrorType::InvalidHTTPHeader => {
                let refusal =
                    Refusal::new(Reason::BadRequest, "the request's head is not valid HTTP/1.1, or is over 1 MiB");
                Box::pin(Exchange::refuse_unread(&mut session, &self.live, refusal)).await;
                return None;
            }
            Ok(false) | Err(_) => return None,
        }
        let snapshot = self.live.snapshot();
        let mut exchange = Exchange::begin(&mut session, &self.live, &snapshot.setup.config);
        match self.site {
            Site::Public => public::answer(&mut exchange, snapshot).await,
            Site::Grpc => Box::pin(public::answer_grpc(&mut exchange, snapshot)).await,
            Site::Admin => Box::pin(admin::answer(&mut exchange, &snapshot)).await,
        }
        if !exchange.finish().await {
            return None;
        }
        Some(session.finish().await.ok()??.into_parts().0)
    }
}

#[async_trait]
impl ServerApp for Gate {
    /// In a task of its own: the one that Pingora made would hold 9 KiB for as long as the connection lasts.
    async fn process_new(self: &Arc<Self>, stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        tokio::spawn(OpenConnection::count(self).serve(stream, shutdown.clone()));
        None
    }
}

struct OpenConnection {
    gate: Arc<Gate>,
    others: usize,
}

impl OpenConnection {
    fn count(gate: &Arc<Gate>) -> Self {
        gate.live.metrics.open_connections.add((gate.site != Site::Admin).into());
        Self { others: gate.open.fetch_add(1, Relaxed), gate: gate.clone() }
    }

    async fn serve(self, stream: Stream, shutdown: ShutdownWatch) -> Option<()> {
        let mut stream = Box::pin(self.admit(stream)).await?;
        if self.gate.site == Site::Grpc || stream.selected_alpn_proto() == Some(ALPN::H2) {
            return Box::pin(Http2::serve(&self.gate, stream, &shutdown)).await;
        }
        // Not Pingora's loop, which keeps the state of its HTTP/2 one and boxes each request's.
        let (mut last_call, mut slowness) = (pin!(last_call(shutdown)), Alarm::default());
        loop {
            let session = ServerSession::new_http1(stream);
            stream = self.gate.answer(session, last_call.as_mut(), &mut slowness).await?;
        }
    }

    async fn admit(&self, mut stream: Stream) -> Option<Stream> {
        let Gate { site, live, tls, .. } = &*self.gate;
        let limit = if *site == Site::Admin {
            MAX_ADMIN_CONNECTIONS
        } else {
            live.snapshot().setup.config.server.max_connections.get()
        };
        if self.others >= limit {
            // A handshake would cost more than an overloaded proxy can spare.
            if tls.is_none() {
                let refusal = Refusal::new(Reason::Overloaded, "the proxy has as many connections as it allows");
                Exchange::refuse_unread(
                    &mut ServerSession::new_http1(stream),
                    live,
                    refusal.retry_after(Duration::from_secs(1)),
                )
                .await;
            }
            return None;
        }
        match tls {
            Some(acceptor) => return timeout(self.gate.patience(), tls::accept(acceptor, stream)).await.ok()?,
            None if *site == Site::Grpc => {
                _ = timeout(self.gate.patience(), stream.try_peek(&mut [0; HTTP2_PREFACE_BYTES])).await.ok()?.ok()?
            }
            None => {}
        }
        Some(stream)
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.gate.live.metrics.open_connections.sub((self.gate.site != Site::Admin).into());
        self.gate.open.fetch_sub(1, Relaxed);
    }
}

/// One connection that Pingora serves, a task for each request.
struct Http2 {
    gate: Arc<Gate>,
    options: HttpServerOptions,
    is_used: AtomicBool,
}

impl Http2 {
    async fn serve(gate: &Arc<Gate>, stream: Stream, shutdown: &ShutdownWatch) -> Option<()> {
        let mut options = HttpServerOptions::default();
        let idle_timeout = if gate.site == Site::Grpc { GRPC_IDLE_TIMEOUT } else { gate.patience() };
        (options.h2c, options.h2_idle_timeout) = (gate.site == Site::Grpc, Some(idle_timeout));
        let app = Arc::new(Self { gate: gate.clone(), options, is_used: false.into() });
        let mut connection = app.process_new(stream, shutdown);
        // Pingora would wait for the preface without a limit.
        if timeout(idle_timeout + LAST_CALL, &mut connection).await.is_err() && app.is_used.load(Relaxed) {
            connection.await;
        }
        None
    }
}

#[async_trait]
impl HttpServerApp for Http2 {
    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.options)
    }

    /// An HTTP/1 request to the gRPC port gets its refusal, and no more.
    async fn process_new_http(
        self: &Arc<Self>,
        session: ServerSession,
        shutdown: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        self.is_used.store(true, Relaxed);
        self.gate.answer(session, pin!(last_call(shutdown.clone())), &mut Alarm::default()).await;
        None
    }
}

async fn last_call(mut shutdown: ShutdownWatch) {
    drop(shutdown.wait_for(|stopping| *stopping).await);
    Box::pin(tokio::time::sleep(LAST_CALL)).await;
}
