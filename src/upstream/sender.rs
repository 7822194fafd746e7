//! Puts one A2A request on the wire, over whichever transport its binding uses.

use http::StatusCode;
use http::header::{CONTENT_TYPE, TE};

use super::auth::credentials::RequestCredentials;
use super::auth::provider::Unsigned;
use super::grpc::{Messages, broken};
use super::transport::Request;
use super::{Answer, Body, CallerHeaders, Endpoint, Events, Frame, Frames, Upstream, UpstreamError};
use crate::a2a::{Dialect, Operation, Outbound, Version, grpc, repair, sse};
use crate::access::Buffer;
use crate::boxed::boxed;
use crate::config::Address;
use crate::egress::{AllowedAddrs, Http2};

pub struct Sender<'a> {
    pub upstream: &'a Upstream,
    pub destination: &'a AllowedAddrs,
    pub headers: &'a CallerHeaders,
    /// Its name and, for a JWT, a space and its subject. `None` for a probe.
    pub caller: Option<&'a str>,
    /// For `session_header`.
    pub session: Option<&'a str>,
    pub request_id: &'a [u8],
    pub proxy_id: &'a str,
    /// An empty buffer with the limits of a reply, or of one event.
    pub buffer: Buffer,
}

impl Sender<'_> {
    pub async fn send(
        self,
        endpoint: &Endpoint,
        operation: Operation,
        outbound: &Outbound,
    ) -> Result<Answer, UpstreamError> {
        if endpoint.dialect == Dialect::Grpc {
            return boxed(|| self.send_grpc(operation, outbound)).await;
        }
        if endpoint.fallback.is_some() || endpoint.has_url_per_method() {
            return boxed(|| self.send_to_first_route(endpoint, operation, outbound)).await;
        }
        self.send_to(&endpoint.address, endpoint.dialect, operation, outbound).await
    }

    /// Goes on to the next URL only after a router's refusal, which proves that nothing ran.
    async fn send_to_first_route(
        self,
        endpoint: &Endpoint,
        operation: Operation,
        outbound: &Outbound,
    ) -> Result<Answer, UpstreamError> {
        let sibling = endpoint.sibling(operation);
        let mut addresses = Vec::from_iter(sibling.iter().chain([&endpoint.address]).chain(&endpoint.fallback));
        let last = addresses.pop().unwrap_or(&endpoint.address);
        for address in addresses {
            let sender = Sender { buffer: self.buffer.twin(), ..self };
            let answer = sender.send_to(address, endpoint.dialect, operation, outbound).await?;
            if !matches!(&answer.body, Body::Whole(Frame::Message(body)) if repair::is_no_route(body, answer.status)) {
                return Ok(answer);
            }
        }
        self.send_to(last, endpoint.dialect, operation, outbound).await
    }

    async fn send_to(
        self,
        address: &Address,
        dialect: Dialect,
        operation: Operation,
        outbound: &Outbound,
    ) -> Result<Answer, UpstreamError> {
        let origin = self.destination.origin();
        let moved = (address.origin() != origin).then(|| address.on(origin));
        let address = moved.as_ref().unwrap_or(address);
        let extended = address.extend(&outbound.path, &outbound.query);
        let address = extended.as_ref().unwrap_or(address);
        let credentials = self.upstream.credentials.obtain(self.unsigned(address, outbound)).await?;
        let mut request = Request::new(self.upstream, outbound.method, address);
        if outbound.body.is_some() {
            request.header("Content-Type", "application/json");
        }
        // Some agents choose between a reply and a stream by this header alone.
        request.header("Accept", if operation.streams() { sse::CONTENT_TYPE } else { "application/json" });
        self.write_headers(&credentials, dialect, |name, value| request.header(name, value));
        let mut response = request.send(outbound.body.as_ref(), self.destination, !operation.acts()).await?;
        self.upstream.note_answer();
        let status = response.head.status;
        credentials.note(status);
        if status.is_redirection() {
            return Err(response.failure());
        }
        let (extensions, retry_after, is_unsent) =
            (response.head.extensions.take(), response.head.retry_after, response.head.is_unsent);
        let may_stream = status.is_success() && (operation.streams() || operation.sends());
        let is_live = response.head.is_event_stream || operation.streams() && response.head.is_text;
        let body = if may_stream && is_live && !response.head.is_encoded {
            Body::Stream(Box::new(Frames::Events(Events::new(response, self.buffer))))
        } else {
            Body::of_whole(response.collect(self.buffer).await?, may_stream)
        };
        Ok(Answer { status, extensions, retry_after, is_unsent, body })
    }

    /// Each call has a connection to itself, so a caller that stalls holds up no other.
    async fn send_grpc(self, operation: Operation, outbound: &Outbound) -> Result<Answer, UpstreamError> {
        let impossible = || UpstreamError::Malformed("impossible: HTTP/2 cannot carry the request's head");
        let address = self
            .upstream
            .source
            .addresses
            .base_url
            .on(self.destination.origin())
            .with_target(&outbound.path)
            .ok_or_else(impossible)?;
        let credentials = self.upstream.credentials.obtain(self.unsigned(&address, outbound)).await?;
        let request = self.grpc_request(outbound, &credentials).ok_or_else(impossible)?;
        let mut connection = self.upstream.dialer.obtain_http2(self.destination).await?;
        let Http2(sender) = &mut connection.transport;
        std::future::poll_fn(|context| sender.poll_ready(context)).await.map_err(broken)?;
        let (response, mut body) = sender.send_request(request, false).map_err(broken)?;
        body.send_data(outbound.body.clone().unwrap_or_default(), true).map_err(broken)?;
        let (head, body) = response.await.map_err(broken)?.into_parts();
        self.upstream.note_answer();
        let is_unauthenticated = head.headers.get("grpc-status").is_some_and(|status| status == "16");
        credentials.note(if is_unauthenticated { StatusCode::UNAUTHORIZED } else { head.status });
        if head.status != StatusCode::OK {
            return Err(UpstreamError::Status { status: head.status, retry_after: None });
        }
        let extensions = head.headers.get(Version::V1.extensions_header()).cloned().map(Box::new);
        let mut messages = Messages::new(body, head.headers, connection, self.buffer);
        let body = if operation.streams() {
            Body::Stream(Box::new(Frames::Messages(messages)))
        } else {
            Body::Whole(messages.only().await?)
        };
        Ok(Answer { status: head.status, extensions, retry_after: None, is_unsent: false, body })
    }

    fn grpc_request(&self, outbound: &Outbound, credentials: &RequestCredentials<'_>) -> Option<http::Request<()>> {
        let origin = self.destination.origin();
        let scheme = if origin.is_tls() { "https" } else { "http" };
        let mut request = http::Request::post(format!("{scheme}://{}{}", origin.authority(), outbound.path))
            .header(CONTENT_TYPE, grpc::CONTENT_TYPE)
            .header(TE, "trailers");
        let header = |name: &str, value: &[u8]| request = std::mem::take(&mut request).header(name, value);
        self.write_headers(credentials, Dialect::Grpc, header);
        request.body(()).ok()
    }

    fn unsigned<'r>(&'r self, address: &'r Address, outbound: &'r Outbound) -> Unsigned<'r> {
        Unsigned {
            method: outbound.method,
            address,
            body: outbound.body.as_deref().unwrap_or_default(),
            session: self.session,
        }
    }

    /// The headers that every binding has.
    fn write_headers(
        &self,
        credentials: &RequestCredentials<'_>,
        dialect: Dialect,
        mut header: impl FnMut(&str, &[u8]),
    ) {
        credentials.write(&mut header);
        header("A2A-Version", dialect.version().label().as_bytes());
        self.headers.write(dialect.version(), self.proxy_id, &mut header);
        if self.upstream.sends_request_id {
            header("X-Request-Id", self.request_id);
        }
        if let Some(caller) = self.caller.filter(|_| self.upstream.source.send_caller) {
            for (name, value) in ["X-Legation-Caller", "X-Legation-Subject"].into_iter().zip(caller.splitn(2, ' ')) {
                header(name, value.as_bytes());
            }
        }
    }
}
