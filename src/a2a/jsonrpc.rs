//! The JSON-RPC 2.0 envelope.

use serde_json::json;

use super::json::{Json, Object, Strictness};
use super::params::{self, Subjects, checked};
use super::{Code, ErrorInfo, Fault, Operation, Version};

/// Every reply and stream event repeats the id, so it has to be small.
const MAX_ID_BYTES: usize = 1024;

/// A request's id as the caller wrote it.
#[derive(Clone, Debug, Default)]
pub struct Id(Option<Box<str>>);

/// A well-formed envelope whose method has not been looked up yet.
pub struct Request<'a> {
    pub id: Id,
    envelope: Object<'a>,
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Fault> {
        let envelope = match Json::parse(body, Strictness::Unambiguous)? {
            Json::Object(envelope) => envelope,
            Json::Array(_) => return Err(Fault::invalid_request("batches are not supported")),
            Json::Leaf(_) => return Err(Fault::invalid_request("the body is not a JSON object")),
        };
        if checked(&envelope, "jsonrpc")?.and_then(Json::as_str).as_deref() != Some("2.0") {
            return Err(Fault::invalid_request("`jsonrpc` must be \"2.0\""));
        }
        if checked(&envelope, "method")?.and_then(Json::as_str).is_none() {
            return Err(Fault::invalid_request("`method` must be a string"));
        }
        // Some agents run a notification and others refuse it. A2A defines none.
        let id = checked(&envelope, "id")?
            .and_then(Json::leaf)
            .filter(|id| id.len() <= MAX_ID_BYTES)
            .filter(|id| id.starts_with(|first: char| matches!(first, '"' | '-' | '0'..='9')))
            .ok_or_else(|| {
                Fault::invalid_request(format!("`id` must be a number, or a string of at most {MAX_ID_BYTES} bytes"))
            })?;
        Ok(Self { id: Id(Some(id.into())), envelope })
    }

    pub fn operation(&self) -> Result<(Operation, Version), Fault> {
        let method = self.envelope.text("method").unwrap_or_default();
        Operation::from_method(&method).ok_or_else(|| {
            Fault::new(Code::METHOD_NOT_FOUND, format!("`{method:.64}` is not a method of A2A 1.0 or 0.3"))
        })
    }

    /// Checks the params and returns what they refer to.
    pub fn inspect(&self, operation: Operation, version: Version) -> Result<Subjects, Fault> {
        match checked(&self.envelope, "params")? {
            Some(Json::Object(params)) => params::inspect(params, operation, version),
            None => params::inspect(&Object::default(), operation, version),
            Some(_) => Err(Fault::invalid_params("`params` must be an object")),
        }
    }

    /// The body with `tenant` in place of the caller's, or `None` if the original bytes will do.
    pub fn with_tenant(mut self, tenant: Option<&str>) -> Option<Vec<u8>> {
        let given = self.envelope.get("params").and_then(Json::as_object).and_then(|it| it.get("tenant"));
        if given.is_none() && tenant.is_none() {
            return None;
        }
        if self.envelope.get("params").is_none() {
            self.envelope.set("params", Json::Object(Object::default()));
        }
        let params = self.envelope.get_mut("params")?.as_object_mut()?;
        params.take("tenant");
        if let Some(tenant) = tenant {
            params.set("tenant", Json::string(tenant));
        }
        Some(Json::Object(self.envelope).to_vec())
    }
}

/// An agent's answer.
pub struct Response<'a> {
    envelope: Object<'a>,
}

impl<'a> Response<'a> {
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let Ok(Json::Object(envelope)) = Json::parse(body, Strictness::Outermost) else { return None };
        // The 0.3 Python SDK answers a delete with neither `result` nor `error`.
        (envelope.get("jsonrpc").is_some() || envelope.get("result").is_some()).then_some(Self { envelope })
    }

    pub fn result(&self) -> Option<&Json<'a>> {
        self.envelope.get("result")
    }
}

pub fn result_body(id: &Id, result: Json<'_>) -> Vec<u8> {
    envelope(id, "result", result)
}

pub fn error_body(id: &Id, code: Code, message: &str, info: &ErrorInfo<'_>) -> Vec<u8> {
    let error = json!({ "code": code.0, "message": message, "data": [info.to_json()] });
    envelope(id, "error", Json::from(&error))
}

fn envelope(id: &Id, key: &'static str, value: Json<'_>) -> Vec<u8> {
    let mut envelope = Object::default();
    envelope.set("jsonrpc", Json::Leaf("\"2.0\"".into()));
    envelope.set("id", id.0.as_deref().map_or(Json::NULL, |id| Json::Leaf(id.into())));
    envelope.set(key, value);
    Json::Object(envelope).to_vec()
}
