//! One request and its response on a caller's connection, and the record of them.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};
use pingora_core::protocols::Stream;
use tokio::time::timeout;

use super::batch;
use super::challenge::challenge;
use super::cors::Cors;
use super::forwarded::client_address;
use super::head::Head;
use super::session::{Gone, Session};
use crate::a2a::rest;
use crate::a2a::sse;
use crate::a2a::{Binding, Error};
use crate::access::{Buffer, TokenHash};
use crate::boxed::boxed;
use crate::config::Config;
use crate::gateway;
use crate::gateway::{Principal, ProxyError, Reason, lazy_timeout};
use crate::runtime::{SharedState, Snapshot};
use crate::store::{Event, EventKind};
use crate::telemetry::AccessRecord;

pub const JSON: &str = "application/json";

/// Closing with a body unread resets the connection, and the caller would never see the refusal.
const LINGER: Duration = Duration::from_secs(2);
/// An unread body up to this size is skipped, and the connection kept.
const MAX_SKIPPED_BODY_BYTES: usize = 64 << 10;

pub type Upgrade = Box<dyn FnOnce(Stream) -> BoxFuture<'static, ()> + Send + Sync>;

pub struct Exchange<'a> {
    pub shared: &'a Arc<SharedState>,
    pub record: AccessRecord,
    /// Set if the request has come by a link.
    pub credential: Option<&'a TokenHash>,
    /// What takes over the connection after the response.
    pub upgrade: Option<Upgrade>,
    session: Session<'a>,
    write_timeout: Duration,
    cors: Cors,
    /// Boxed, since every open stream has room for it.
    challenge: Option<Box<HeaderValue>>,
    /// Refusals are logged regardless: their request id has to lead somewhere.
    log_success: bool,
    /// Probes and scrapes are neither counted nor logged.
    recorded: bool,
    answered: bool,
    broken: bool,
}

impl<'a> Exchange<'a> {
    pub fn begin(session: Session<'a>, shared: &'a Arc<SharedState>, config: &Config) -> Self {
        let mut exchange = Self::new(session, shared);
        let headers = &exchange.session.request().headers;
        exchange.record.client = client_address(exchange.record.client, headers, &config.server);
        exchange.cors = Cors::of(headers, &config.server);
        (exchange.log_success, exchange.write_timeout) =
            (config.log.access, config.server.write_timeout_secs.duration());
        exchange
    }

    /// Answers a request that was not, or could not be, read.
    pub async fn refuse_unread(session: Session<'a>, shared: &'a Arc<SharedState>, refusal: ProxyError) {
        let mut exchange = Self::new(session, shared);
        exchange.session.close_afterwards();
        exchange.refuse(refusal, &[]).await;
        exchange.flush().await;
        exchange.record.log();
    }

    fn new(session: Session<'a>, shared: &'a Arc<SharedState>) -> Self {
        let record = AccessRecord::begin(session.peer());
        Self {
            shared,
            record,
            credential: None,
            upgrade: None,
            session,
            write_timeout: LINGER,
            cors: Cors::Off,
            challenge: None,
            log_success: true,
            recorded: true,
            answered: false,
            broken: false,
        }
    }

    pub fn request(&self) -> &Parts {
        self.session.request()
    }

    pub fn request_and_record(&mut self) -> (&Parts, &mut AccessRecord) {
        (self.session.request(), &mut self.record)
    }

    pub async fn authenticate(&mut self, snapshot: &Snapshot) -> Result<Principal, ProxyError> {
        let shown = (&self.session.request().headers, self.credential);
        gateway::authenticate(snapshot, &self.shared.store, shown, &mut self.record).await
    }

    pub fn accepts(&self, media_type: &str) -> bool {
        self.request()
            .headers
            .get_all(ACCEPT)
            .iter()
            .any(|value| value.to_str().is_ok_and(|it| it.contains(media_type)))
    }

    pub fn skip_access_log(&mut self) {
        self.recorded = false;
    }

    pub async fn read_body(&mut self, mut buffer: Buffer, config: &Config) -> Result<Bytes, ProxyError> {
        // Some agents would inflate it, and then read what was never checked.
        if self
            .request()
            .headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .any(|it| !it.as_bytes().eq_ignore_ascii_case(b"identity"))
        {
            return Err(ProxyError::new(Reason::UnsupportedBody, "send the body without a Content-Encoding"));
        }
        if let Some(length) = self.declared_length() {
            buffer.expect(length)?;
        }
        let read = async {
            let cut_off = |_| ProxyError::new(Reason::BadRequest, "the body is cut off or badly framed");
            // HTTP/1.0 has no interim responses, and would take this for the answer.
            if self.request().headers.get(EXPECT).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"100-continue"))
                && self.request().version != Version::HTTP_10
            {
                self.session.write_continue().await.map_err(cut_off)?;
            }
            while let Some(mut chunk) = self.session.read_body().await.map_err(cut_off)? {
                if let Some(body) = buffer.take_if_whole(&mut chunk) {
                    return Ok(body);
                }
                buffer.extend(&chunk)?;
            }
            Ok(buffer.freeze())
        };
        let limit = config.server.body_timeout_secs.duration();
        let slow = |_| ProxyError::new(Reason::SlowRequest, format!("the body took more than {} s", limit.as_secs()));
        let body = lazy_timeout(|| limit, pin!(read)).await.map_err(slow).flatten();
        body.inspect_err(|_| self.session.close_afterwards())
    }

    /// Resolves when the caller hangs up. The body must have been read.
    pub async fn hung_up(&mut self) -> Gone {
        self.session.hung_up().await;
        self.broken = true;
        Gone
    }

    pub async fn respond(&mut self, mut head: Head, content_type: &'static str, body: Bytes) {
        head.content = Some((content_type, body.len()));
        if self.respond_with_head(head).await.is_ok() && self.request().method != Method::HEAD {
            drop(self.write(body).await);
        }
    }

    pub async fn respond_with_head(&mut self, head: Head) -> Result<(), Gone> {
        let skippable = |exchange: &Self| {
            !exchange.request().headers.contains_key(EXPECT)
                && exchange.declared_length().is_some_and(|it| it <= MAX_SKIPPED_BODY_BYTES)
        };
        if self.shared.is_draining() || !(self.session.has_body_ended() || skippable(self)) {
            self.session.close_afterwards();
        }
        self.write_head(head).await
    }

    /// The request's head is gone afterwards.
    pub async fn open_stream(&mut self, head: Head) -> Result<(), Gone> {
        let head = head.with_text(CONTENT_TYPE, sse::CONTENT_TYPE).with_text(CACHE_CONTROL, "no-store");
        // Tells an nginx in front not to hold events back.
        let opened = self.respond_with_head(head.with_text(HeaderName::from_static("x-accel-buffering"), "no")).await;
        self.session.forget_head();
        opened
    }

    pub async fn write(&mut self, mut bytes: Bytes) -> Result<(), Gone> {
        // The timeout is per write, and should catch a stalled caller, not a slow one.
        const MAX_WRITE_BYTES: usize = 256 << 10;
        // Stays set if this future is dropped, so that nothing follows half a chunk.
        if std::mem::replace(&mut self.broken, true) {
            return Err(Gone);
        }
        while !bytes.is_empty() {
            let piece = bytes.split_to(bytes.len().min(MAX_WRITE_BYTES));
            in_time(self.write_timeout, pin!(self.session.write_body(piece))).await?;
        }
        self.broken = false;
        Ok(())
    }

    pub async fn write_trailers(&mut self, trailers: HeaderMap) -> Result<(), Gone> {
        if self.broken { Err(Gone) } else { self.session.write_trailers(trailers).await }
    }

    /// Counts and logs a refusal, and returns it as the caller is to get it.
    pub fn note(&mut self, refusal: &ProxyError) -> Error {
        self.shared.metrics.count_refusal(refusal.reason.label());
        self.record.refusal = Some(refusal.reason.label());
        self.record.detail.clone_from(&refusal.detail);
        self.challenge = challenge(refusal, self.record.token_fingerprint.is_some(), None).map(Box::new);
        // A stream's status has gone out, and cannot tell of this.
        self.record.span.iter_mut().for_each(|span| span.has_failed |= self.answered);
        refusal.to_error(self.record.id.as_str())
    }

    /// Refuses a request that is not a call. `allow` lists the methods that the path takes.
    pub async fn refuse(&mut self, refusal: ProxyError, allow: &[&'static str]) {
        let (head, body) = self.plain_refusal(&refusal);
        self.respond(allow.iter().fold(head, |head, method| head.with_text(ALLOW, method)), JSON, body).await;
    }

    /// The same, with the URL of the metadata that says where a token comes from.
    pub async fn refuse_pointing_to(&mut self, refusal: ProxyError, metadata: Option<&str>) {
        let (head, body) = self.plain_refusal(&refusal);
        self.challenge = challenge(&refusal, self.record.token_fingerprint.is_some(), metadata).map(Box::new);
        self.respond(head, JSON, body).await;
    }

    /// Returns whether the response and the request have both ended cleanly.
    pub async fn finish(&mut self) -> bool {
        if self.recorded && !self.answered {
            self.shared.metrics.count_request(&self.record);
        }
        let flushed = self.answered && self.upgrade.is_none() && self.flush().await;
        if self.recorded && (self.log_success || self.record.refusal.is_some()) {
            self.record.log();
        }
        let AccessRecord { id, caller, token_fingerprint, agent, refusal, was_sent, .. } = &self.record;
        if let (Some(_), Some(reason), false) = (caller, *refusal, was_sent) {
            let (token, request_id) = (token_fingerprint.map(|it| hex::encode(it).into()), Some(id.as_str().into()));
            let (caller, agent, reason) = (caller.clone(), agent.clone(), Some(reason.into()));
            let event = Event { caller, token, agent, reason, request_id, ..Event::now(EventKind::Refusal) };
            self.shared.store.activity.note_refusal(event);
        }
        self.shared.spans.end(&self.record);
        flushed && (self.session.has_body_ended() || boxed(|| timeout(LINGER, self.skip_body())).await.unwrap_or(false))
    }

    async fn skip_body(&mut self) -> bool {
        while let Ok(Some(_)) = self.session.read_body().await {}
        self.session.has_body_ended()
    }

    async fn flush(&mut self) -> bool {
        batch::yield_to_batch().await;
        !self.broken && in_time(self.write_timeout, pin!(self.session.finish_body())).await.is_ok()
    }

    fn plain_refusal(&mut self, refusal: &ProxyError) -> (Head, Bytes) {
        let error = self.note(refusal);
        (Head::new(error.code.status(Binding::Rest)).retry_after(refusal.retry_after), rest::error_body(&error).into())
    }

    async fn write_head(&mut self, mut head: Head) -> Result<(), Gone> {
        if let Some(challenge) = self.challenge.take() {
            head.set_challenge(*challenge);
        }
        (self.record.status, self.answered) = (head.outcome.as_u16(), true);
        if self.recorded {
            self.shared.metrics.count_request(&self.record);
        }
        head.request_id = Some(self.record.id);
        let head = self.cors.add_to(head);
        self.broken = in_time(self.write_timeout, pin!(self.session.write_head(head))).await.is_err();
        if self.broken { Err(Gone) } else { Ok(()) }
    }

    fn declared_length(&self) -> Option<usize> {
        self.request().headers.get(CONTENT_LENGTH)?.to_str().ok()?.trim_ascii().parse().ok()
    }
}

async fn in_time(
    limit: Duration,
    write: Pin<&mut (impl Future<Output = Result<(), Gone>> + Send)>,
) -> Result<(), Gone> {
    lazy_timeout(|| limit, write).await.unwrap_or(Err(Gone))
}
