//! A connection's life: the limit on their number, TLS, and one request after another.

use std::fmt;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use pingora_core::apps::ServerApp;
use pingora_core::listeners::ConnectionFilter;
use pingora_core::protocols::{ALPN, Stream};
use pingora_core::server::ShutdownWatch;
use tokio::time::timeout;

use super::http2::Http2;
use super::requests::{Listener, ListenerKind, Next, shutdown_grace};
use super::tls;
use crate::boxed::boxed;
use crate::egress::Descriptor;
use crate::gateway::{IdleTimer, ProxyError, Reason};
use crate::server::http::exchange::Exchange;
use crate::server::http::http1::Http1;
use crate::server::http::session::{Session, ip_of};

const MAX_ADMIN_CONNECTIONS: usize = 256;
/// So that the status can be read when connections have taken all the others.
const ADMIN_DESCRIPTORS: usize = 8;
const HTTP2_PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Pingora asks before it accepts the next, so connections never have more descriptors than they may.
#[async_trait]
impl ConnectionFilter for Listener {
    async fn should_accept(&self, _: Option<&SocketAddr>) -> bool {
        let extra = if self.kind == ListenerKind::Admin { ADMIN_DESCRIPTORS } else { 0 };
        let descriptor = Descriptor::take_with_extra(extra);
        descriptor.map(|it| self.accepted.lock().unwrap_or_else(PoisonError::into_inner).push(it)).is_some()
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(formatter)
    }
}

/// Pingora takes a listener's app and its filter as two values.
pub struct App(pub Arc<Listener>);

#[async_trait]
impl ServerApp for App {
    /// In a task of its own: the one that Pingora made would hold 9 KiB for as long as the connection lasts.
    async fn process_new(self: &Arc<Self>, stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        tokio::spawn(OpenConnection::count(&self.0).serve(stream, shutdown.clone()));
        None
    }
}

struct OpenConnection {
    listener: Arc<Listener>,
    /// Whether it is within the limits on their number.
    is_allowed: bool,
    descriptor: Option<Descriptor>,
}

impl OpenConnection {
    fn count(listener: &Arc<Listener>) -> Self {
        let (open_connections, others) =
            (&listener.shared.metrics.open_connections, listener.open.fetch_add(1, Relaxed));
        let is_allowed = match listener.kind {
            ListenerKind::Admin => others < MAX_ADMIN_CONNECTIONS,
            ListenerKind::Public | ListenerKind::Grpc => {
                open_connections.inc();
                // Each may need one toward an agent.
                open_connections.get() as usize <= Descriptor::limit() / 2
                    && others < listener.shared.snapshot().setup.config.server.max_connections.get()
            }
        };
        let descriptor = listener.accepted.lock().unwrap_or_else(PoisonError::into_inner).pop();
        Self { listener: listener.clone(), is_allowed, descriptor }
    }

    async fn serve(mut self, stream: Stream, shutdown: ShutdownWatch) -> Option<()> {
        let mut session = boxed(|| self.open(stream, &shutdown)).await?;
        let (listener, peer) = (&*self.listener, session.peer);
        let (mut shutdown_grace, mut header_timer) = (pin!(shutdown_grace(shutdown)), IdleTimer::default());
        loop {
            let head = tokio::select! {
                biased;
                head = session.read_head(|| listener.memory_of(peer)) => head,
                () = header_timer.after(listener.timeout()) => return None,
                () = &mut shutdown_grace => return None,
            };
            if matches!(head, Ok(false)) {
                return None;
            }
            match listener.answer(Session::Http1(&mut session), head.map(drop)).await {
                Next::Request if session.is_reusable() => {}
                Next::Request | Next::Close => break,
                Next::Upgrade(upgrade) => {
                    // It keeps its descriptor, but is no longer a caller's connection, which a drain would wait for.
                    let (serving, descriptor) = (upgrade(session.into_stream()), self.descriptor.take());
                    tokio::spawn(serving.map(|()| drop(descriptor)));
                    return None;
                }
            }
        }
        boxed(|| session.close()).await;
        None
    }

    /// `None` if it is refused, or was HTTP/2 and has been served.
    async fn open(&self, mut stream: Stream, shutdown: &ShutdownWatch) -> Option<Http1> {
        let (listener @ Listener { kind, shared, tls, .. }, mut preface) = (&*self.listener, [0; HTTP2_PREFACE.len()]);
        let peer = ip_of(stream.get_socket_digest()?.peer_addr());
        if !self.is_allowed {
            // A handshake would cost more than an overloaded proxy can spare.
            let mut session = tls.is_none().then(|| Http1::new(stream, peer))?;
            let refusal = ProxyError::new(Reason::Overloaded, "the proxy has as many connections as it allows");
            Exchange::refuse_unread(Session::Http1(&mut session), shared, refusal.retry_after(Duration::from_secs(1)))
                .await;
            session.close().await;
            return None;
        }
        let is_http2 = match tls {
            Some(acceptor) => {
                stream = timeout(listener.timeout(), tls::accept(acceptor, stream)).await.ok()??;
                *kind == ListenerKind::Grpc || stream.selected_alpn_proto() == Some(ALPN::H2)
            }
            None if *kind == ListenerKind::Grpc => {
                timeout(listener.timeout(), stream.try_peek(&mut preface)).await.ok()?.ok()?;
                preface == *HTTP2_PREFACE
            }
            None => false,
        };
        if is_http2 {
            boxed(|| Http2::serve(&self.listener, stream, shutdown)).await;
            return None;
        }
        Some(Http1::new(stream, peer))
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.listener.shared.metrics.open_connections.sub((self.listener.kind != ListenerKind::Admin).into());
        self.listener.open.fetch_sub(1, Relaxed);
    }
}
