//! What OAuth and the clouds have in common: each gives out credentials that expire.

use std::any::Any;
use std::time::Duration;

use async_trait::async_trait;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};

use crate::config::Address;

/// Those of RFC 6749, 5.2; three of its 4.1.2.1, which token endpoints also use; and RFC 8707's, for a wrong audience.
/// Only these are quoted from a provider's refusal: its free text could repeat our secret.
pub(super) const ERROR_CODES: [&str; 10] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "access_denied",
    "server_error",
    "temporarily_unavailable",
    "invalid_target",
];

#[async_trait]
pub(super) trait Provider: Any + Send + Sync {
    /// A new one, and how long it holds.
    async fn obtain(&self) -> Result<(Box<dyn Credential>, Duration), String>;

    /// What an error calls it.
    fn name(&self) -> String;
}

pub(super) trait Credential: Send + Sync {
    /// `headers` are the request's configured ones, to which it adds its own.
    fn authorize(&self, request: &Unsigned<'_>, headers: &mut HeaderMap) -> Result<(), String>;

    /// Whether a 403 may mean that it has been replaced.
    fn may_expire_as_forbidden(&self) -> bool {
        false
    }
}

/// As much of a request as its credentials may depend on.
#[cfg_attr(not(feature = "aws"), expect(dead_code))]
pub struct Unsigned<'a> {
    pub method: &'a str,
    pub address: &'a Address,
    pub body: &'a [u8],
    /// `None` for a request outside any conversation.
    pub session: Option<&'a str>,
}

pub(super) struct Bearer(HeaderValue);

impl Bearer {
    pub fn boxed(token: &str) -> Option<Box<dyn Credential>> {
        Some(Box::new(Self(secret_header(&format!("Bearer {token}")).filter(|_| !token.is_empty())?)))
    }
}

impl Credential for Bearer {
    fn authorize(&self, _: &Unsigned<'_>, headers: &mut HeaderMap) -> Result<(), String> {
        headers.insert(AUTHORIZATION, self.0.clone());
        Ok(())
    }
}

/// One that `Debug` does not show.
pub(super) fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(text.as_bytes()).ok()?;
    value.set_sensitive(true);
    Some(value)
}
