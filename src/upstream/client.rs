//! One HTTP request that is not made for a caller: to a webhook, an identity provider or another proxy.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;

use super::http1::request::Request;
use super::response::Response;
use super::{Body, Events, Frame, Frames, UpstreamError};
use crate::access::Buffer;
use crate::config::Address;
use crate::egress::Dialer;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct HttpClient<'a> {
    pub dialer: &'a Dialer,
    pub method: &'a str,
    pub address: &'a Address,
    pub headers: &'a [(&'a str, String)],
    pub body: Option<&'a [u8]>,
    pub max_reply_bytes: usize,
}

impl<'a> HttpClient<'a> {
    pub fn get(dialer: &'a Dialer, address: &'a Address) -> Self {
        Self { dialer, method: "GET", address, headers: &[], body: None, max_reply_bytes: MAX_REPLY_BYTES }
    }

    pub fn post(dialer: &'a Dialer, address: &'a Address, headers: &'a [(&'a str, String)], body: &'a [u8]) -> Self {
        Self { method: "POST", headers, body: Some(body), ..Self::get(dialer, address) }
    }

    /// The reply, whatever its status.
    pub async fn exchange(&self) -> Result<(StatusCode, Bytes), UpstreamError> {
        in_time(async {
            let response = self.send(true).await?;
            Ok((response.head.status, response.collect(Buffer::uncounted(self.max_reply_bytes)).await?))
        })
        .await
    }

    /// The body of a success.
    pub async fn fetch(&self) -> Result<Bytes, UpstreamError> {
        in_time(async {
            let response = self.send(true).await?;
            let failure = (!response.head.status.is_success()).then(|| response.failure());
            let body = response.collect(Buffer::uncounted(self.max_reply_bytes)).await;
            failure.map_or(body, Err)
        })
        .await
    }

    /// Only the status counts. A short body is read, so that the connection can be used again.
    pub async fn deliver(&self) -> Result<(), UpstreamError> {
        let response = in_time(self.send(true)).await?;
        let outcome = if response.head.status.is_success() { Ok(()) } else { Err(response.failure()) };
        if response.head.framing.length.is_some() {
            drop(in_time(response.collect(Buffer::uncounted(16 << 10))).await);
        }
        outcome
    }

    /// For a request that may start work, and take any time. It is sent once.
    pub async fn call(&self) -> Result<(StatusCode, Body), UpstreamError> {
        let (response, buffer) = (self.send(false).await?, Buffer::uncounted(self.max_reply_bytes));
        let status = response.head.status;
        Ok(match response.head.is_event_stream {
            true => (status, Body::Stream(Box::new(Frames::Events(Events::new(response, buffer))))),
            false => (status, Body::Whole(Frame::Message(response.collect(buffer).await?))),
        })
    }

    async fn send(&self, repeatable: bool) -> Result<Response, UpstreamError> {
        let destination = self.dialer.resolve_allowed(self.address.origin()).await?;
        let mut request = Request::new(self.method, self.address);
        self.headers.iter().for_each(|(name, value)| request.header(name, value));
        request.send(self.body, self.dialer, &destination, repeatable).await.map(Into::into)
    }
}

async fn in_time<T>(step: impl Future<Output = Result<T, UpstreamError>>) -> Result<T, UpstreamError> {
    tokio::time::timeout(TIMEOUT, step).await.unwrap_or(Err(UpstreamError::TimedOut(TIMEOUT)))
}
