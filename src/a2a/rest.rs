//! The HTTP+JSON binding's error body, which also serves routes that belong to no binding.

use http::StatusCode;
use serde_json::json;

use super::ErrorInfo;

pub fn error_body(status: StatusCode, message: &str, info: &ErrorInfo<'_>) -> Vec<u8> {
    let name = match status.as_u16() {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        405 => "UNIMPLEMENTED",
        429 => "RESOURCE_EXHAUSTED",
        400..500 => "INVALID_ARGUMENT",
        _ => "UNAVAILABLE",
    };
    let error = json!({ "code": status.as_u16(), "status": name, "message": message, "details": [info.to_json()] });
    json!({ "error": error }).to_string().into_bytes()
}
