//! Tells a refused caller whether another token would help (RFC 6750, 3).

use http::HeaderValue;

use crate::gateway::{ProxyError, Reason};

/// The value of `WWW-Authenticate`, if the refusal has to do with the token.
pub fn challenge(refusal: &ProxyError, has_token: bool, metadata: Option<&str>) -> Option<HeaderValue> {
    let error = match refusal.reason {
        Reason::Unauthenticated => "invalid_token",
        Reason::ScopeMissing | Reason::NotGranted => "insufficient_scope",
        _ => return None,
    };
    let is_quotable = |scope: &&str| scope.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
    let text = match refusal.missing_scope.as_deref().filter(is_quotable) {
        _ if !has_token => "Bearer".into(),
        Some(scope) => format!(r#"Bearer error="{error}", scope="{scope}""#),
        None => format!(r#"Bearer error="{error}""#),
    };
    let separator = if has_token { "," } else { "" };
    metadata
        .into_iter()
        .fold(text, |text, url| format!(r#"{text}{separator} resource_metadata="{url}""#))
        .try_into()
        .ok()
}
