//! An HTTP/2 connection, which Pingora serves with a task for each request.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use pingora_core::apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp};
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use pingora_core::server::ShutdownWatch;
use pingora_timeout::timeout;

use super::head_meter::HeadMeter;
use super::requests::{Listener, ListenerKind, Next, SHUTDOWN_GRACE, shutdown_grace};
use crate::gateway::IdleTimer;

/// For a connection with no call on it. Clients reconnect by themselves.
const GRPC_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Http2 {
    listener: Arc<Listener>,
    options: HttpServerOptions,
    is_used: AtomicBool,
}

impl Http2 {
    pub async fn serve(listener: &Arc<Listener>, stream: Stream, shutdown: &ShutdownWatch) -> Option<()> {
        let mut options = HttpServerOptions::default();
        let idle_timeout = if listener.kind == ListenerKind::Grpc { GRPC_IDLE_TIMEOUT } else { listener.timeout() };
        (options.h2c, options.h2_idle_timeout) = (listener.kind == ListenerKind::Grpc, Some(idle_timeout));
        let app = Arc::new(Self { listener: listener.clone(), options, is_used: false.into() });
        let mut connection = app.process_new(stream, shutdown);
        // Pingora would wait for the preface without a limit.
        if timeout(idle_timeout + SHUTDOWN_GRACE, &mut connection).await.is_err() && app.is_used.load(Relaxed) {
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
        mut session: ServerSession,
        shutdown: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        self.is_used.store(true, Relaxed);
        let (grace, meter) = (pin!(shutdown_grace(shutdown.clone())), HeadMeter::default());
        if let Next::Request = self.listener.answer(&mut session, grace, &mut IdleTimer::default(), &meter).await {
            drop(session.finish().await);
        }
        None
    }
}
