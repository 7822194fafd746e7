//! Checks a request's `Host`, as RFC 9112, 3.2 demands.

use http::Version;
use http::header::HOST;
use http::request::Parts;

/// HTTP/1.0 may leave it out, and HTTP/2 has a field of its own. A target that names a host has to name the same.
pub fn is_valid(request: &Parts) -> bool {
    let (mut hosts, in_target) = (request.headers.get_all(HOST).iter(), request.uri.authority().map(|it| it.as_str()));
    match (hosts.next(), hosts.next()) {
        (Some(host), None) => is_authority(host.as_bytes()) && in_target.is_none_or(|it| it == host),
        (None, _) => request.version != Version::HTTP_11 && in_target.is_none_or(|it| is_authority(it.as_bytes())),
        _ => false,
    }
}

fn is_authority(text: &[u8]) -> bool {
    let digits = text.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_~%!$&'()*+,;=".contains(byte);
    match text[..text.len() - digits].strip_suffix(b":").unwrap_or(text) {
        [b'[', address @ .., b']'] => address.iter().all(|byte| *byte == b':' || is_plain(byte)),
        name => name.iter().all(is_plain),
    }
}
