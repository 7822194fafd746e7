//! One request and its response on a caller's connection, and the record of them.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{
    ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, TRANSFER_ENCODING,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};
use pingora_core::ErrorType;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use pingora_http::RequestHeader;
use pingora_timeout::timeout;

use super::batch;
use super::challenge::challenge;
use super::cors::Cors;
use super::forwarded::client_address;
use super::head::Head;
use crate::a2a::rest;
use crate::a2a::sse;
use crate::a2a::{Binding, Error};
use crate::access::{Buffer, TokenHash};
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
const MAX_STRAY_BYTES: usize = 4 << 10;

/// The caller has left, or has stopped reading.
pub struct Gone;

pub type Upgrade = Box<dyn FnOnce(Stream) -> BoxFuture<'static, ()> + Send + Sync>;

pub struct Exchange<'a> {
    pub shared: &'a Arc<SharedState>,
    pub record: AccessRecord,
    /// Set if the request has come by a link.
    pub credential: Option<&'a TokenHash>,
    /// What takes over the connection after the response.
    pub upgrade: Option<Upgrade>,
    session: &'a mut ServerSession,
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
    pub fn begin(session: &'a mut ServerSession, shared: &'a Arc<SharedState>, config: &Config) -> Self {
        session.set_write_timeout(Some(config.server.write_timeout_secs.duration()));
        session.set_close_on_response_before_downstream_finish(false);
        let mut exchange = Self::new(session, shared);
        let headers = &exchange.session.req_header().headers;
        exchange.record.client = client_address(exchange.record.client, headers, &config.server);
        exchange.cors = Cors::of(headers, &config.server);
        exchange.log_success = config.log.access;
        exchange
    }

    /// Answers a connection whose request was not, or could not be, read.
    pub async fn refuse_unread(session: &'a mut ServerSession, shared: &'a Arc<SharedState>, refusal: ProxyError) {
        let mut exchange = Self::new(session, shared);
        exchange.session.set_keepalive(None);
        let (head, body) = exchange.plain_refusal(&refusal);
        let head = head.with_text(CONTENT_TYPE, JSON).with(CONTENT_LENGTH, body.len());
        let answer = async {
            exchange.write_head(head).await?;
            exchange.write(body).await?;
            exchange.session.finish_body().await.map_err(|_| Gone)?;
            exchange.session.shutdown().await;
            Ok::<_, Gone>(())
        };
        drop(timeout(LINGER, answer).await);
        exchange.record.log();
    }

    fn new(session: &'a mut ServerSession, shared: &'a Arc<SharedState>) -> Self {
        let peer =
            session.client_addr().and_then(|address| address.as_inet()).map(|address| address.ip().to_canonical());
        let record = AccessRecord::begin(peer.unwrap_or(Ipv4Addr::UNSPECIFIED.into()));
        Self {
            shared,
            record,
            credential: None,
            upgrade: None,
            session,
            cors: Cors::Off,
            challenge: None,
            log_success: true,
            recorded: true,
            answered: false,
            broken: false,
        }
    }

    pub fn request(&self) -> &RequestHeader {
        self.session.req_header()
    }

    pub fn request_and_record(&mut self) -> (&RequestHeader, &mut AccessRecord) {
        (self.session.req_header(), &mut self.record)
    }

    pub async fn authenticate(&mut self, snapshot: &Snapshot) -> Result<Principal, ProxyError> {
        let shown = (&self.session.req_header().headers, self.credential);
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
            if self.session.get_header_bytes(EXPECT).eq_ignore_ascii_case(b"100-continue")
                && self.request().version != Version::HTTP_10
            {
                self.session.write_continue_response().await.map_err(cut_off)?;
            }
            while let Some(chunk) = self.session.read_request_body().await.map_err(cut_off)? {
                if let Some(body) = buffer.take_if_whole(&chunk) {
                    return Ok(body);
                }
                buffer.extend(&chunk)?;
            }
            Ok(buffer.freeze())
        };
        let limit = config.server.body_timeout_secs.duration();
        let slow = |_| ProxyError::new(Reason::SlowRequest, format!("the body took more than {} s", limit.as_secs()));
        let body = lazy_timeout(|| limit, pin!(read)).await.map_err(slow).flatten();
        body.inspect_err(|_| self.session.set_keepalive(None))
    }

    /// Resolves when the caller hangs up. The body must have been read.
    pub async fn hung_up(&mut self) -> Gone {
        // Pingora reports a byte after the body as an error too, but that caller is still listening.
        for _ in 0..MAX_STRAY_BYTES {
            if !self.session.read_body_or_idle(true).await.is_err_and(|error| *error.etype() == ErrorType::ConnectError)
            {
                break;
            }
            self.session.set_keepalive(None);
        }
        self.broken = true;
        Gone
    }

    pub async fn respond(&mut self, head: Head, content_type: &'static str, body: Bytes) {
        let head = head.with_text(CONTENT_TYPE, content_type).with(CONTENT_LENGTH, body.len());
        if self.respond_with_head(head).await.is_ok() && self.request().method != Method::HEAD {
            drop(self.write(body).await);
        }
    }

    pub async fn respond_with_head(&mut self, head: Head) -> Result<(), Gone> {
        let skippable = |exchange: &Self| {
            exchange.session.get_header(EXPECT).is_none()
                && exchange.declared_length().is_some_and(|it| it <= MAX_SKIPPED_BODY_BYTES)
        };
        if self.shared.is_draining() || !(self.session.is_body_done() || skippable(self)) {
            self.session.set_keepalive(None);
        }
        self.write_head(head).await
    }

    pub async fn open_stream(&mut self, head: Head) -> Result<(), Gone> {
        let head = head.with_text(CONTENT_TYPE, sse::CONTENT_TYPE).with_text(CACHE_CONTROL, "no-store");
        // Tells an nginx in front not to hold events back.
        let head = head.with_text(HeaderName::from_static("x-accel-buffering"), "no");
        let chunked = self.request().version == Version::HTTP_11;
        self.respond_with_head(if chunked { head.with_text(TRANSFER_ENCODING, "chunked") } else { head }).await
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
            self.session.write_response_body(piece, false).await.map_err(|_| Gone)?;
        }
        self.broken = false;
        Ok(())
    }

    pub async fn write_trailers(&mut self, trailers: HeaderMap) -> Result<(), Gone> {
        if self.broken { Err(Gone) } else { self.session.write_response_trailers(trailers).await.map_err(|_| Gone) }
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
        let flushed = self.answered && !self.broken && self.upgrade.is_none() && self.flush().await;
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
        flushed
            && (self.session.is_body_done()
                || timeout(LINGER, self.session.drain_request_body()).await.is_ok_and(|it| it.is_ok()))
    }

    async fn flush(&mut self) -> bool {
        batch::yield_to_batch().await;
        let limit = self.session.get_write_timeout().unwrap_or(LINGER);
        lazy_timeout(|| limit, pin!(self.session.finish_body())).await.is_ok_and(|flushed| flushed.is_ok())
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
        let id = HeaderValue::from_bytes(self.record.id.as_str().as_bytes()).expect("hex digits are a valid header");
        let head = self.cors.add_to(head.with(const { HeaderName::from_static("x-request-id") }, id));
        let limit = self.session.get_write_timeout().unwrap_or(LINGER);
        self.broken = !lazy_timeout(|| limit, pin!(self.session.write_response_header(head.into())))
            .await
            .is_ok_and(|written| written.is_ok());
        if self.broken { Err(Gone) } else { Ok(()) }
    }

    fn declared_length(&self) -> Option<usize> {
        self.session.get_header(CONTENT_LENGTH)?.to_str().ok()?.trim().parse().ok()
    }
}
