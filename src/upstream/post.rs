//! Posts one notification to a caller's webhook.

use std::time::Duration;

use super::Failure;
use super::exchange::Request;
use crate::access::Buffer;
use crate::config::Address;
use crate::egress::Dialer;

const POST_TIMEOUT: Duration = Duration::from_secs(10);
/// A reply up to this size is read, so that the connection can be used again.
const MAX_SKIPPED_BYTES: usize = 16 << 10;

pub async fn post(dialer: &Dialer, address: &Address, headers: &[(&str, String)], body: &[u8]) -> Result<(), Failure> {
    let post = async {
        let destination = dialer.vet(address.origin()).await?;
        let mut request = Request::new("POST", address, "");
        headers.iter().for_each(|(name, value)| request.header(name, value));
        let response = request.send(Some(body), dialer, &destination, true).await?;
        if !response.head.status.is_success() {
            return Err(response.failure());
        }
        if response.head.length.is_some() {
            drop(response.collect(Buffer::for_reply(MAX_SKIPPED_BYTES, usize::MAX)).await);
        }
        Ok(())
    };
    tokio::time::timeout(POST_TIMEOUT, post).await.unwrap_or(Err(Failure::TimedOut(POST_TIMEOUT)))
}
