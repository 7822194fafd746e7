//! Cross-origin requests from browsers.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::head::Head;
use crate::config::ServerSection;

const EXPOSED_HEADERS: &str =
    "A2A-Extensions, ETag, Retry-After, WWW-Authenticate, X-A2A-Extensions, X-Request-Id, X-Should-Retry";

pub enum Cors {
    Off,
    NotAllowed,
    Allowed(HeaderValue),
}

impl Cors {
    pub fn of(headers: &HeaderMap, server: &ServerSection) -> Self {
        if server.cors_origins.is_empty() {
            return Self::Off;
        }
        headers
            .get(ORIGIN)
            .filter(|origin| server.allows_origin(origin.as_bytes()))
            .cloned()
            .map_or(Self::NotAllowed, Self::Allowed)
    }

    pub fn add_to(&self, head: Head) -> Head {
        match self {
            Self::Off => head,
            Self::NotAllowed => head.with_text(VARY, "Origin"),
            Self::Allowed(origin) => head
                .with_text(VARY, "Origin")
                .with(ACCESS_CONTROL_ALLOW_ORIGIN, origin)
                .with_text(ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED_HEADERS),
        }
    }
}

/// The answer to a preflight. It opens nothing without the origin header that [`Cors`] adds.
pub fn preflight(request: &Parts) -> Option<Head> {
    if request.method != Method::OPTIONS || !request.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD) {
        return None;
    }
    let head = Head::new(StatusCode::NO_CONTENT)
        .with_text(ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE")
        .with_text(ACCESS_CONTROL_MAX_AGE, "600");
    let asked = request.headers.get_all(ACCESS_CONTROL_REQUEST_HEADERS).iter();
    Some(asked.fold(head, |head, names| head.with(ACCESS_CONTROL_ALLOW_HEADERS, names)))
}
