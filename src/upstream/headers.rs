//! The allowlist of a caller's headers that go upstream.

use http::header::CONNECTION;
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use super::Upstream;
use crate::a2a::Version;
use crate::http1::hop;
use crate::telemetry::Span;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
const EXTENSIONS: HeaderName = HeaderName::from_static("a2a-extensions");

#[derive(Clone, Default)]
pub struct CallerHeaders(Vec<(HeaderName, HeaderValue)>);

impl CallerHeaders {
    /// The proxy's own `span` takes the place of the caller's.
    pub fn pick(headers: &HeaderMap, upstream: &Upstream, span: Option<&Span>) -> Self {
        let mut picked = Vec::new();
        for (name, value) in headers {
            let passed_as = match name.as_str() {
                "a2a-extensions" | "x-a2a-extensions" => EXTENSIONS,
                text if text == "via" || upstream.passed_headers.contains(name) => name.clone(),
                _ => continue,
            };
            if !headers.get_all(CONNECTION).iter().any(|options| hop::is_named(options.as_bytes(), name.as_str())) {
                picked.push((passed_as, value.clone()));
            }
        }
        let span = span.filter(|_| upstream.passed_headers.contains(&TRACEPARENT));
        if let Some(traceparent) = span.and_then(|span| HeaderValue::try_from(span.traceparent()).ok()) {
            picked.retain(|(name, _)| name != TRACEPARENT);
            picked.push((TRACEPARENT, traceparent));
        }
        // It belongs to a trace that the proxy does not continue.
        if span.is_some_and(Span::is_root) {
            picked.retain(|(name, _)| name != TRACESTATE);
        }
        Self(picked)
    }

    /// For a send that is stored until it is approved.
    pub fn to_pairs(&self) -> Vec<(String, String)> {
        self.0
            .iter()
            .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()))
            .collect()
    }

    pub(super) fn write(&self, version: Version, proxy_id: &str, header: &mut impl FnMut(&str, &[u8])) {
        // Lists are joined into one line: some agents read only the first of a repeated header.
        let (mut extensions, mut via) = (Vec::new(), SmallVec::<[u8; 32]>::new());
        for (name, value) in &self.0 {
            match name.as_str() {
                "via" => via.extend([value.as_bytes(), b", "].concat()),
                "a2a-extensions" => extensions.push(value.as_bytes()),
                _ => header(name.as_str(), value.as_bytes()),
            }
        }
        if !extensions.is_empty() {
            header(version.extensions_header(), &extensions.join(&b", "[..]));
        }
        [b"1.1 ", proxy_id.as_bytes()].iter().for_each(|piece| via.extend_from_slice(piece));
        header("Via", &via);
    }
}
