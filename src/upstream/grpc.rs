//! One gRPC call. Each has a connection to itself, so a caller that stalls holds up no other.

use bytes::{Buf, Bytes};
use h2::RecvStream;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, StatusCode};

use super::{Answer, Body, Failure, Frame, Frames, Sender};
use crate::a2a::{Dialect, Operation, Outbound, Version, grpc};
use crate::access::Buffer;
use crate::egress::{Connection, Http2};

impl Sender<'_> {
    pub(super) async fn send_grpc(&self, operation: Operation, outbound: &Outbound) -> Result<Answer, Failure> {
        let (credentials, mut lines) = (self.link.credentials.obtain().await?, Vec::new());
        credentials.write(&mut lines);
        let request = self
            .grpc_request(outbound, lines)
            .ok_or(Failure::Garbled("impossible: HTTP/2 cannot carry the request's headers"))?;
        let mut connection = self.link.dialer.obtain_http2(self.destination).await?;
        let Http2(sender) = &mut connection.transport;
        std::future::poll_fn(|context| sender.poll_ready(context)).await.map_err(broken)?;
        let (response, mut body) = sender.send_request(request, false).map_err(broken)?;
        body.send_data(outbound.body.clone().unwrap_or_default(), true).map_err(broken)?;
        let (head, body) = response.await.map_err(broken)?.into_parts();
        self.link.note_answer();
        let is_unauthenticated = head.headers.get("grpc-status").is_some_and(|status| status == "16");
        credentials.note(if is_unauthenticated { StatusCode::UNAUTHORIZED } else { head.status });
        if head.status != StatusCode::OK {
            return Err(Failure::Status { status: head.status, retry_after: None });
        }
        let extensions = head.headers.get(Version::V1.extensions_header()).cloned();
        let mut messages = Messages::new(body, head.headers, connection, self.bounds.twin());
        let body = if operation.streams() {
            Body::Stream(Box::new(Frames::Messages(messages)))
        } else {
            Body::Whole(messages.only().await?)
        };
        Ok(Answer { status: head.status, extensions, retry_after: None, body })
    }

    fn grpc_request(&self, outbound: &Outbound, mut lines: Vec<u8>) -> Option<http::Request<()>> {
        self.write_headers(&mut lines, Dialect::Grpc);
        let origin = self.destination.origin();
        let scheme = if origin.is_tls() { "https" } else { "http" };
        let mut request = http::Request::post(format!("{scheme}://{}{}", origin.authority(), outbound.path))
            .header(CONTENT_TYPE, grpc::CONTENT_TYPE)
            .header(TE, "trailers");
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            let (name, value) = line.split_at(memchr::memchr(b':', line)?);
            request = request.header(name, value[1..].trim_ascii());
        }
        request.body(()).ok()
    }
}

/// The messages of a response, then its status.
pub struct Messages {
    body: RecvStream,
    /// A call that fails at once has its status here rather than in trailers.
    headers: HeaderMap,
    connection: Option<Connection<Http2>>,
    unread: Bytes,
    prefix: Vec<u8>,
    message: Buffer,
}

impl Messages {
    fn new(body: RecvStream, mut headers: HeaderMap, connection: Connection<Http2>, message: Buffer) -> Self {
        if !body.is_end_stream() {
            headers = HeaderMap::new();
        }
        Self { body, headers, connection: Some(connection), unread: Bytes::new(), prefix: Vec::new(), message }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Frame>, Failure> {
        while self.connection.is_some() {
            if let Some(message) = self.take_message()? {
                return Ok(Some(Frame::Message(message)));
            }
            if let Some(chunk) = self.body.data().await {
                self.unread = chunk.map_err(broken)?;
                self.body.flow_control().release_capacity(self.unread.len()).map_err(broken)?;
                continue;
            }
            let trailers = self.body.trailers().await.map_err(broken)?;
            let status = grpc::read_status(trailers.as_ref().unwrap_or(&self.headers));
            let status = status.filter(|status| status.is_err() || self.prefix.is_empty()).ok_or(Failure::CutOff)?;
            self.connection.take().into_iter().for_each(Connection::release);
            return Ok(status.err().map(Frame::Status));
        }
        Ok(None)
    }

    /// The one message of a call that does not stream, unless its status is an error.
    async fn only(&mut self) -> Result<Frame, Failure> {
        match (self.next().await?, self.next().await?) {
            (_, Some(error @ Frame::Status(_))) | (Some(error @ Frame::Status(_)), _) => Ok(error),
            (Some(message), None) => Ok(message),
            _ => Err(Failure::Garbled("not exactly one message")),
        }
    }

    fn take_message(&mut self) -> Result<Option<Bytes>, Failure> {
        let wanted = (grpc::PREFIX_BYTES - self.prefix.len()).min(self.unread.len());
        self.prefix.extend(self.unread.split_to(wanted));
        let Ok(prefix) = self.prefix[..].try_into() else { return Ok(None) };
        let length = grpc::plain_length(prefix).ok_or(Failure::Garbled("compressed, or not gRPC"))?;
        self.message.allow(length)?;
        let wanted = (length - self.message.as_ref().len()).min(self.unread.len());
        self.message.extend(&self.unread[..wanted])?;
        self.unread.advance(wanted);
        if self.message.as_ref().len() < length {
            return Ok(None);
        }
        self.prefix.clear();
        Ok(Some(self.message.take()))
    }
}

fn broken(error: h2::Error) -> Failure {
    if error.is_library() && error.is_go_away() {
        return Failure::Garbled("not HTTP/2; gRPC on another port needs an entry in `extra_origins`");
    }
    Failure::CutOff
}
