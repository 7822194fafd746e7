//! The JSON-RPC 2.0 envelope.

use smol_str::SmolStr;

use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::model::refs::checked;
use crate::a2a::{Code, Error, Operation, ProtocolError, Version};

/// Every reply and stream event repeats the id, so it has to be small.
const MAX_ID_BYTES: usize = 1024;

/// A request's id as the caller wrote it.
#[derive(Clone, Debug, Default)]
pub struct Id(Option<SmolStr>);

impl Id {
    /// Whether `response` is framed as the answer to the request with this id.
    pub fn is_answered_by(&self, response: &Object<'_>) -> bool {
        let leaf = |key| response.get(key).and_then(Json::leaf);
        leaf("jsonrpc") == Some(r#""2.0""#) && leaf("id") == Some(self.0.as_deref().unwrap_or("1"))
    }
}

/// A well-formed request whose method has not been looked up yet.
pub struct Envelope<'a> {
    pub id: Id,
    members: Object<'a>,
}

impl<'a> Envelope<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, ProtocolError> {
        let members = match Json::parse(body, Strictness::Unambiguous)? {
            Json::Object(members) => members,
            Json::Array(_) => return Err(ProtocolError::invalid_request("batches are not supported")),
            Json::Leaf(_) => return Err(ProtocolError::invalid_request("the body is not a JSON object")),
        };
        if checked(&members, "jsonrpc")?.and_then(Json::as_str).as_deref() != Some("2.0") {
            return Err(ProtocolError::invalid_request("`jsonrpc` must be \"2.0\""));
        }
        if checked(&members, "method")?.and_then(Json::as_str).is_none() {
            return Err(ProtocolError::invalid_request("`method` must be a string"));
        }
        checked(&members, "params")?;
        // Some agents run a notification and others refuse it. A2A defines none.
        let id = checked(&members, "id")?
            .and_then(Json::leaf)
            .filter(|id| id.len() <= MAX_ID_BYTES)
            .filter(|id| id.starts_with(|first: char| matches!(first, '"' | '-' | '0'..='9')))
            .ok_or_else(|| {
                ProtocolError::invalid_request(format!(
                    "`id` must be a number, or a string of at most {MAX_ID_BYTES} bytes"
                ))
            })?;
        Ok(Self { id: Id(Some(id.into())), members })
    }

    pub fn method(&self) -> std::borrow::Cow<'_, str> {
        self.members.text("method").unwrap_or_default()
    }

    pub fn operation(&self) -> Result<(Operation, Version), ProtocolError> {
        let method = self.method();
        Operation::from_method(&method).ok_or_else(|| {
            ProtocolError::new(Code::METHOD_NOT_FOUND, format!("`{method:.64}` is not a method of A2A 1.0 or 0.3"))
        })
    }

    pub fn into_params(mut self) -> Result<Object<'a>, ProtocolError> {
        self.members.take("params").map_or(Ok(Object::default()), |params| params.into_object("params"))
    }
}

/// The last segment of a method's own URL, on servers that have one for each.
pub fn url_of(operation: Operation) -> Option<&'static str> {
    match operation {
        Operation::Send => Some("message:send"),
        Operation::SendStreaming => Some("message:stream"),
        Operation::GetTask => Some("tasks:get"),
        Operation::CancelTask => Some("tasks:cancel"),
        _ => None,
    }
}

/// What stands before the method, if `path` is a method's own URL.
pub fn strip_method(path: &str) -> Option<&str> {
    let (folder, last) = path.rsplit_once('/')?;
    Operation::ALL.into_iter().any(|operation| url_of(operation) == Some(last)).then_some(folder)
}

pub fn is_response(body: &Object<'_>) -> bool {
    body.get("jsonrpc").is_some() || body.get("result").is_some()
}

pub fn read_error(error: &Json<'_>) -> Option<Error> {
    serde_json::from_slice(&error.to_vec()).ok()
}

pub fn request_body(id: &Id, method: &str, params: Object<'_>) -> Vec<u8> {
    let mut body = begin(id.0.as_deref().unwrap_or("1"));
    [r#","method":""#, method, "\""].iter().for_each(|piece| body.extend_from_slice(piece.as_bytes()));
    end(body, r#","params":"#, &Json::Object(params))
}

pub fn result_body(id: &Id, result: &Json<'_>) -> Vec<u8> {
    end(begin(id.0.as_deref().unwrap_or("null")), r#","result":"#, result)
}

pub fn error_body(id: &Id, error: &Error, version: Version) -> Vec<u8> {
    let mut fields = Object::from([("code", Json::of(&error.code.0)), ("message", Json::string(&error.message))]);
    match (&error.data, version) {
        (Some(data), _) if version == Version::V03 || error.is_own => fields.set("data", Json::of(data)),
        (_, Version::V1) => fields.set("data", Json::of(&error.details())),
        (_, Version::V03) => {}
    }
    end(begin(id.0.as_deref().unwrap_or("null")), r#","error":"#, &Json::Object(fields))
}

fn begin(id: &str) -> Vec<u8> {
    let mut body = Vec::with_capacity(512);
    body.extend_from_slice(br#"{"jsonrpc":"2.0","id":"#);
    body.extend_from_slice(id.as_bytes());
    body
}

fn end(mut body: Vec<u8>, key: &str, value: &Json<'_>) -> Vec<u8> {
    body.reserve_exact(key.len() + value.length() + 1);
    body.extend_from_slice(key.as_bytes());
    value.write(&mut body);
    body.push(b'}');
    body
}
