//! The HTTP+JSON binding of A2A 1.0: where params go in a URL, and how errors look.

mod request;
mod route;

use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;

pub use request::SEGMENT;
pub(super) use request::{read_params, write_request};
pub use route::Route;

use crate::a2a::json::{Json, Object};
use crate::a2a::{Binding, Code, Error};

pub const CONTENT_TYPE: &str = "application/a2a+json";

/// Also serves the routes that belong to no binding.
pub fn error_body(error: &Error) -> Vec<u8> {
    let fields = Object::from([
        ("code", Json::of(&error.status(Binding::Rest).as_u16())),
        ("status", Json::string(error.code.rpc().1)),
        ("message", Json::string(&error.message)),
        ("details", Json::of(&error.details())),
    ]);
    Json::Object(Object::from([("error", Json::Object(fields))])).to_vec()
}

pub(super) fn read_error(error: &Json<'_>) -> Option<Error> {
    #[derive(Deserialize)]
    struct Status {
        code: u16,
        #[serde(default)]
        message: String,
        #[serde(default)]
        details: Vec<Box<RawValue>>,
    }
    let status: Status = serde_json::from_slice(&error.to_vec()).ok()?;
    let otherwise = match StatusCode::from_u16(status.code).ok()? {
        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => Code::INVALID_PARAMS,
        StatusCode::NOT_FOUND => Code::TASK_NOT_FOUND,
        StatusCode::NOT_IMPLEMENTED => Code::UNSUPPORTED_OPERATION,
        StatusCode::INTERNAL_SERVER_ERROR => Code::INTERNAL_ERROR,
        status => Code::for_status(status.as_u16()),
    };
    Some(Error::from_details(status.message, &status.details, otherwise))
}
