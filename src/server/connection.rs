//! A connection's life: the limit on their number, TLS, and one request after another.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use pingora_core::apps::ServerApp;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::{ALPN, Stream};
use pingora_core::server::ShutdownWatch;
use pingora_timeout::timeout;

use super::exchange::Exchange;
use super::gate::{Gate, Site, last_call};
use super::http2::Http2;
use super::tls;
use crate::gateway::{Alarm, Reason, Refusal};

const MAX_ADMIN_CONNECTIONS: usize = 256;
const HTTP2_PREFACE_BYTES: usize = 24;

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
