//! Sends one A2A call to an agent.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode};

use super::exchange::Request;
use super::{CallerHeaders, Events, Failure, Link};
use crate::a2a::{Operation, Version, jsonrpc, sse};
use crate::access::Buffer;
use crate::config::Address;
use crate::egress::Vetted;

/// Where an agent takes calls of one version.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub address: Address,
    pub version: Version,
    pub tenant: Option<String>,
}

pub struct Call<'a> {
    pub operation: Operation,
    pub version: Version,
    pub body: &'a [u8],
    pub headers: &'a CallerHeaders,
    pub caller: &'a str,
    pub request_id: &'a str,
    pub proxy_id: &'a str,
}

pub struct Answer {
    pub status: StatusCode,
    /// The extensions that the agent says it used.
    pub extensions: Option<HeaderValue>,
    pub retry_after: Option<Duration>,
    pub body: Body,
}

pub enum Body {
    /// A JSON-RPC response.
    Whole(Bytes),
    Stream(Box<Events>),
}

impl Link {
    /// `buffer` bounds the reply, or each event of it.
    pub async fn call(
        &self,
        endpoint: &Endpoint,
        to: &Vetted,
        call: &Call<'_>,
        buffer: Buffer,
    ) -> Result<Answer, Failure> {
        let request = self.request(endpoint, call);
        let mut response = request.send(Some(call.body), self, to, !call.operation.acts()).await?;
        let status = response.head.status;
        // A refusal of our credential must not look like a refusal of the caller's.
        if status.is_redirection() || matches!(status.as_u16(), 401 | 403 | 407) {
            return Err(response.failure());
        }
        let (extensions, retry_after) = (response.head.extensions.take(), response.head.retry_after);
        let body = if status.is_success() && response.head.is_event_stream {
            if !call.operation.streams() || response.head.is_encoded {
                return Err(Failure::Garbled("a stream that was not asked for, or a compressed one"));
            }
            Body::Stream(Box::new(Events::new(response, buffer)))
        } else {
            let otherwise = if status.is_success() { Failure::Garbled("not JSON-RPC") } else { response.failure() };
            let body = response.collect(buffer).await?;
            jsonrpc::Response::parse(&body).ok_or(otherwise)?;
            Body::Whole(body)
        };
        Ok(Answer { status, extensions, retry_after, body })
    }

    fn request<'a>(&self, endpoint: &Endpoint, call: &Call<'_>) -> Request<'a> {
        let mut request = Request::new("POST", &endpoint.address, self);
        request.header("Content-Type", "application/json");
        // Some agents choose between a reply and a stream by this header alone.
        request.header("Accept", if call.operation.streams() { sse::CONTENT_TYPE } else { "application/json" });
        request.header("A2A-Version", call.version.label());
        call.headers.add_to(&mut request, call.version, call.proxy_id);
        if self.sends_request_id {
            request.header("X-Request-Id", call.request_id);
        }
        if self.source.send_caller {
            request.header("X-Legation-Caller", call.caller);
        }
        request
    }
}
