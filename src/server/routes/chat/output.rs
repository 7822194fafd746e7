//! Writes to a chat client. A stream opens as late as it can, so that an early error has a status.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, StatusCode};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::a2a::{Binding, Error, chat, sse};
use crate::gateway::ProxyError;
use crate::server::http::exchange::{Exchange, JSON};
use crate::server::http::head::Head;
use crate::server::http::session::Gone;
use crate::server::routes::stream::OpenStream;

/// OpenAI's clients send again after most errors, unless this is `false`.
static SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

pub struct Refusal {
    pub error: Error,
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub may_retry: bool,
}

#[derive(Default)]
pub struct Stream(Option<OpenStream>);

impl Refusal {
    pub fn of_proxy(exchange: &mut Exchange<'_>, refusal: &ProxyError) -> Self {
        Self { may_retry: true, ..Self::of(exchange.note(refusal), refusal.retry_after) }
    }

    /// For a call that may have run.
    pub fn of(error: Error, retry_after: Option<Duration>) -> Self {
        Self { status: error.status(Binding::Rest), error, retry_after, may_retry: false }
    }

    pub async fn respond(self, exchange: &mut Exchange<'_>) {
        let head = Head::new(self.status).retry_after(self.retry_after);
        let head = if self.may_retry { head } else { head.with_text(SHOULD_RETRY.clone(), "false") };
        exchange.respond(head, JSON, chat::error_body(&self.error, self.status).into()).await;
    }
}

impl Stream {
    /// Writes `chunks` until there are no more, with a heartbeat in each pause.
    pub async fn copy(
        &mut self,
        exchange: &mut Exchange<'_>,
        mut chunks: UnboundedReceiver<Bytes>,
        heartbeat: Option<Duration>,
    ) -> Result<(), Gone> {
        loop {
            let bytes = tokio::select! {
                biased;
                chunk = chunks.recv() => match chunk {
                    Some(chunk) => chunk,
                    None => return Ok(()),
                },
                gone = exchange.hung_up() => return Err(gone),
                () = tokio::time::sleep(heartbeat.unwrap_or_default()), if heartbeat.is_some() => Bytes::from_static(sse::HEARTBEAT),
            };
            self.write(exchange, bytes).await?;
        }
    }

    pub async fn write(&mut self, exchange: &mut Exchange<'_>, bytes: Bytes) -> Result<(), Gone> {
        if self.0.is_none() {
            self.0 = Some(OpenStream::count(exchange.shared));
            exchange.open_stream(Head::new(StatusCode::OK)).await?;
        }
        exchange.write(bytes).await
    }

    pub async fn refuse(&mut self, exchange: &mut Exchange<'_>, refusal: Refusal) {
        match self.0 {
            Some(_) => {
                drop(exchange.write(sse::event("", &chat::error_body(&refusal.error, refusal.status)).into()).await)
            }
            None => refusal.respond(exchange).await,
        }
    }
}
