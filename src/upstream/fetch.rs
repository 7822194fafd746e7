//! Fetches a card or catalog, conditionally.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, StatusCode};

use super::auth::provider::Unsigned;
use super::transport::Request;
use super::{Upstream, UpstreamError};
use crate::access::Buffer;
use crate::config::Address;

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// One replica's 404 may be its own fault. This many speak for all.
const MAX_REFUSALS: usize = 3;
/// A longer validator is not kept: there may be thousands of them.
const MAX_VALIDATOR_BYTES: usize = 256;

/// What lets a server answer "not modified".
#[derive(Clone, Default)]
pub struct Validators {
    etag: Option<HeaderValue>,
    last_modified: Option<HeaderValue>,
}

pub enum Fetched {
    Unchanged,
    Document(Bytes, Validators),
}

impl Upstream {
    /// Any replica's answer will do.
    pub async fn fetch(
        &self,
        address: &Address,
        known: Option<&Validators>,
        max_bytes: usize,
    ) -> Result<Fetched, UpstreamError> {
        if !self.source.addresses.may_have_several() || address.origin() != self.source.addresses.base_url.origin() {
            return self.fetch_from(address, None, known, max_bytes).await;
        }
        self.replicas.refresh(&self.dialer).await?;
        let (mut refusals, mut failure) = (Vec::new(), UpstreamError::CutOff);
        for replica in self.replicas.all() {
            match self.fetch_from(&address.on(&replica.origin), replica.address, known, max_bytes).await {
                Ok(fetched) => return Ok(fetched),
                Err(error @ UpstreamError::Status { status, .. }) if !status.is_server_error() => refusals.push(error),
                Err(error) => failure = error,
            }
            if refusals.len() == MAX_REFUSALS {
                break;
            }
        }
        Err(refusals.into_iter().next().unwrap_or(failure))
    }

    /// `only` is the one address of its host that is to be asked.
    async fn fetch_from(
        &self,
        address: &Address,
        only: Option<IpAddr>,
        known: Option<&Validators>,
        max_bytes: usize,
    ) -> Result<Fetched, UpstreamError> {
        let fetch = async {
            let destination = self.dialer.resolve_allowed(address.origin()).await?;
            let destination = only.and_then(|only| destination.only(only)).unwrap_or(destination);
            let credentials =
                self.credentials.obtain(Unsigned { method: "GET", address, body: &[], session: None }).await?;
            let mut request = Request::new(self, "GET", address);
            credentials.write(&mut |name, value| request.header(name, value));
            request.header("Accept", "application/json");
            request.header("A2A-Version", "1.0");
            match known {
                Some(Validators { etag: Some(etag), .. }) => request.header("If-None-Match", etag),
                Some(Validators { last_modified: Some(date), .. }) => request.header("If-Modified-Since", date),
                _ => {}
            }
            let response = request.send(None, &destination, true).await?;
            self.note_reached();
            // Where no document has been, a 401 may only be how the server says that there is none.
            if known.is_some() {
                credentials.note(response.head.status);
            }
            let keep = |value: &Option<Box<HeaderValue>>| {
                value.as_deref().cloned().filter(|value| value.len() <= MAX_VALIDATOR_BYTES)
            };
            let validators =
                Validators { etag: keep(&response.head.etag), last_modified: keep(&response.head.last_modified) };
            match response.head.status {
                StatusCode::OK => {
                    Ok(Fetched::Document(response.collect(Buffer::uncounted(max_bytes)).await?, validators))
                }
                StatusCode::NOT_MODIFIED if known.is_some() => {
                    response.finish();
                    Ok(Fetched::Unchanged)
                }
                _ => Err(response.failure()),
            }
        };
        tokio::time::timeout(FETCH_TIMEOUT, fetch).await.unwrap_or(Err(UpstreamError::TimedOut(FETCH_TIMEOUT)))
    }
}
