//! What a listener's connections share, and the answering of one request on any of them.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use pingora_core::ErrorType;
use pingora_core::listeners::tls::Acceptor;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use pingora_core::server::ShutdownWatch;

use super::exchange::Exchange;
use super::{admin, public, tls};
use crate::gateway::{Alarm, Reason, Refusal};
use crate::runtime::Live;

/// At shutdown, how long a request that is already on its way has to arrive.
pub const LAST_CALL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Public,
    Grpc,
    Admin,
}

pub struct Gate {
    pub site: Site,
    pub live: Arc<Live>,
    pub tls: Option<Acceptor>,
    pub open: AtomicUsize,
}

impl Gate {
    pub fn new(site: Site, live: Arc<Live>) -> Self {
        let has_tls = site != Site::Admin && live.snapshot().setup.config.listeners.has_tls;
        Self { site, tls: has_tls.then(|| tls::acceptor(&live)), live, open: AtomicUsize::new(0) }
    }

    pub fn patience(&self) -> Duration {
        self.live.snapshot().setup.config.server.header_timeout_secs.duration()
    }

    /// Answers one request, and returns the connection if it can take another.
    pub async fn answer(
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

pub async fn last_call(mut shutdown: ShutdownWatch) {
    drop(shutdown.wait_for(|stopping| *stopping).await);
    Box::pin(tokio::time::sleep(LAST_CALL)).await;
}
