//! Sends one A2A call to an agent.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, VIA};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::exchange::{Request, Response};
use super::{Events, Failure, Link};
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
    /// The caller's. Only those on the allowlist go upstream.
    pub headers: &'a HeaderMap,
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
        let response = request.send(Some(call.body), self, to, !call.operation.acts()).await?;
        let status = response.status;
        // A refusal of our credential must not look like a refusal of the caller's.
        if status.is_redirection() || matches!(status.as_u16(), 401 | 403 | 407) {
            return Err(response.failure());
        }
        let extensions = Version::ALL.iter().find_map(|it| response.header(it.extensions_header())).cloned();
        let retry_after = response.retry_after();
        let body = if status.is_success() && is_event_stream(&response) {
            if !call.operation.streams() || response.is_encoded() {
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
        // One line each: some agents read only the first of a repeated header.
        let extensions = Version::ALL.iter().flat_map(|version| call.headers.get_all(version.extensions_header()));
        let extensions: Vec<_> = extensions.map(HeaderValue::as_bytes).collect();
        if !extensions.is_empty() {
            request.header(call.version.extensions_header(), extensions.join(&b", "[..]));
        }
        let mut via = Vec::with_capacity(32);
        call.headers.get_all(VIA).iter().for_each(|hop| via.extend([hop.as_bytes(), b", "].concat()));
        via.extend_from_slice(b"1.1 ");
        via.extend_from_slice(call.proxy_id.as_bytes());
        request.header("Via", via);
        for name in &self.passed_headers {
            call.headers.get_all(name).iter().for_each(|value| request.header(name.as_str(), value));
        }
        if self.sends_request_id {
            request.header("X-Request-Id", call.request_id);
        }
        if self.source.send_caller {
            request.header("X-Legation-Caller", call.caller);
        }
        request
    }
}

fn is_event_stream(response: &Response) -> bool {
    let media_type = response.text_header(CONTENT_TYPE).split(';').next().unwrap_or_default();
    media_type.trim().eq_ignore_ascii_case(sse::CONTENT_TYPE)
}
