//! An HTTP/2 connection, which Pingora serves with a task for each request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use pingora_core::apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use pingora_core::server::ShutdownWatch;
use tokio::time::timeout;

use super::requests::{Listener, ListenerKind, SHUTDOWN_GRACE};
use crate::server::http::http1::{HeadError, SMALL_HEAD_BYTES};
use crate::server::http::session::{Session, ip_of};

/// For a connection with no call on it. Clients reconnect by themselves.
const GRPC_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Http2 {
    listener: Arc<Listener>,
    options: HttpServerOptions,
    is_used: AtomicBool,
}

impl Http2 {
    pub async fn serve(listener: &Arc<Listener>, stream: Stream, shutdown: &ShutdownWatch) {
        let mut options = HttpServerOptions::default();
        let idle_timeout = if listener.kind == ListenerKind::Grpc { GRPC_IDLE_TIMEOUT } else { listener.timeout() };
        (options.h2c, options.h2_idle_timeout) = (listener.kind == ListenerKind::Grpc, Some(idle_timeout));
        let app = Arc::new(Self { listener: listener.clone(), options, is_used: false.into() });
        let mut connection = app.process_new(stream, shutdown);
        // Pingora would wait for the preface without a limit.
        if timeout(idle_timeout + SHUTDOWN_GRACE, &mut connection).await.is_err() && app.is_used.load(Relaxed) {
            connection.await;
        }
    }
}

#[async_trait]
impl HttpServerApp for Http2 {
    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.options)
    }

    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        _: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        self.is_used.store(true, Relaxed);
        // The head has arrived whole by now, and has at most 64 KiB.
        let headers = &session.as_http2()?.req_header().headers;
        let bytes = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let mut memory = (bytes > SMALL_HEAD_BYTES).then(|| self.listener.memory_of(ip_of(session.client_addr())));
        let head = memory.as_mut().map_or(Ok(()), |memory| memory.grow(bytes)).map_err(|_| HeadError::OverShare);
        self.listener.answer(Session::Http2(&mut session), head).await;
        None
    }
}
