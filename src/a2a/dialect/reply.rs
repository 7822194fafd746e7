//! Reads an agent's result or event into the model, and writes it in the caller's dialect.

use std::borrow::Cow;

use super::grpc::Schema;
use super::jsonrpc::Id;
use super::{jsonrpc, rest, v03};
use crate::a2a::json::{Json, Object, Strictness};
use crate::a2a::model::task_update::EVENT_KEYS;
use crate::a2a::{Binding, Dialect, Error, Operation, ProtocolError, TaskUpdate, Version, repair};

/// What an agent said: a result in the model, or an error.
pub type Outcome<'a> = Result<Object<'a>, Error>;

/// A result or event as JSON, whatever carried it.
pub struct Reply<'a> {
    dialect: Dialect,
    operation: Operation,
    json: Cow<'a, [u8]>,
}

impl<'a> Reply<'a> {
    pub fn new(dialect: Dialect, operation: Operation, bytes: &'a [u8]) -> Result<Self, ProtocolError> {
        let json = match dialect {
            Dialect::Grpc => Schema::of_result(operation).decode(bytes)?.into(),
            Dialect::Rest | Dialect::RestV03 if bytes.is_empty() && operation == Operation::DeleteWebhook => {
                b"{}".into()
            }
            _ => bytes.into(),
        };
        Ok(Self { dialect, operation, json })
    }

    /// Needs less of a reply than `read` does, since one that passes unchanged may be in any shape.
    pub fn task_update(&self) -> Option<TaskUpdate> {
        let body = self.parse(Strictness::Ids).ok().filter(|body| !self.lacks_envelope(body))?;
        self.unwrap(body).ok()?.ok()?.as_object().map(TaskUpdate::of)
    }

    pub fn read(&self) -> Result<Outcome<'_>, ProtocolError> {
        self.read_for(None).map(|(outcome, _)| outcome)
    }

    /// Also says whether the caller whose request had this id, in the same dialect, can be given its bytes.
    pub fn read_for(&self, id: Option<&Id>) -> Result<(Outcome<'_>, bool), ProtocolError> {
        let (dialect, operation, body) = (self.dialect, self.operation, self.parse(Strictness::Structure)?);
        let is_framed = id.is_some_and(|id| dialect.binding() != Binding::JsonRpc || id.is_answered_by(&body));
        let result = match self.unwrap(body)? {
            Err(error) => return Ok((Err(error), is_framed)),
            Ok(_) if operation == Operation::DeleteWebhook => return Ok((Ok(Object::default()), is_framed)),
            Ok(result) => result,
        };
        let is_correct =
            (is_framed || dialect.is_like_model()) && repair::is_correct(dialect.version(), operation, &result);
        let mut result = match is_correct && dialect.is_like_model() {
            true => result.into_object("result")?,
            false => to_model(dialect, operation, result)?,
        };
        complete(operation, &mut result)?;
        Ok((Ok(result), is_framed && is_correct))
    }

    fn lacks_envelope(&self, body: &Object<'_>) -> bool {
        matches!(self.dialect, Dialect::JsonRpc(_)) && !jsonrpc::is_response(body)
    }

    fn parse(&self, strictness: Strictness) -> Result<Object<'_>, ProtocolError> {
        Json::parse(&self.json, strictness)?.into_object("the reply")
    }

    fn unwrap<'b>(&self, mut body: Object<'b>) -> Result<Result<Json<'b>, Error>, ProtocolError> {
        let is_enveloped = self.dialect.binding() == Binding::JsonRpc && jsonrpc::is_response(&body);
        // Only a task or an event can be told from other JSON by its shape.
        let is_task_or_event = || {
            body.has("parts") || EVENT_KEYS.iter().chain(&["status", "artifact"]).any(|key| body.object(key).is_some())
        };
        if self.lacks_envelope(&body) && !is_task_or_event() {
            return Err(ProtocolError::invalid_request("it is not a JSON-RPC response"));
        }
        // A bare task may have a field of this name.
        if let Some(error) = body.get("error").filter(|_| is_enveloped || body.get("id").is_none()) {
            let is_rest = self.dialect.binding() == Binding::Rest;
            let error = if is_rest { rest::read_error(error) } else { jsonrpc::read_error(error) };
            return error.map(Err).ok_or_else(|| ProtocolError::invalid_request("its `error` has no code"));
        }
        // The 0.3 Python SDK answers a delete with neither.
        if is_enveloped && body.get("result").is_none() && self.operation != Operation::DeleteWebhook {
            return Err(ProtocolError::invalid_request("it has neither `result` nor `error`"));
        }
        Ok(Ok(if is_enveloped { body.take("result").unwrap_or(Json::NULL) } else { Json::Object(body) }))
    }
}

/// From either version, or any mixture of them.
pub(super) fn to_model(from: Dialect, operation: Operation, mut result: Json<'_>) -> Result<Object<'_>, ProtocolError> {
    if let (Dialect::RestV03, Json::Object(result)) = (from, &mut result) {
        v03::rest::read_result(operation, result)?;
    }
    repair::tag_result(operation, &mut result);
    let mut result = v03::read::result(operation, result)?;
    repair::complete_result(operation, &mut result).map(|()| result)
}

/// Checks that a result is the operation's, and adds what ProtoJSON leaves out and 1.0 requires.
fn complete(operation: Operation, result: &mut Object<'_>) -> Result<(), ProtocolError> {
    let is_task = |task: &Object<'_>| task.text("id").is_some() && task.object("status").is_some();
    let holds_one_of = |keys: &[&str]| {
        keys.iter().filter(|key| result.object(key).is_some()).count() == 1 && result.object("task").is_none_or(is_task)
    };
    let fits = match operation {
        Operation::Send => holds_one_of(&EVENT_KEYS[..2]),
        Operation::SendStreaming | Operation::Subscribe => holds_one_of(&EVENT_KEYS),
        Operation::GetTask | Operation::CancelTask => is_task(result),
        Operation::ListTasks => {
            result.supply("tasks", || Json::Array(Vec::new()));
            let count = result.get("tasks").and_then(Json::as_array).map_or(0, <[_]>::len);
            result.supply("nextPageToken", || Json::raw(r#""""#));
            ["pageSize", "totalSize"].into_iter().for_each(|key| result.supply(key, || Json::of(&count)));
            true
        }
        _ => true,
    };
    fits.then_some(()).ok_or_else(|| {
        ProtocolError::invalid_request({
            let keys: Vec<_> = result.entries().take(8).map(|(key, _)| format!("`{key:.32}`")).collect();
            let held = if keys.is_empty() { "nothing".into() } else { keys.join(", ") };
            format!("it is not a result of {}: it holds {held}", operation.name())
        })
    })
}

/// `is_final` marks the last event of a stream, for a dialect that has such a mark.
pub fn write_result(
    to: Dialect,
    operation: Operation,
    id: &Id,
    result: Object<'_>,
    is_final: bool,
) -> Result<Vec<u8>, ProtocolError> {
    let result = match to {
        Dialect::JsonRpc(_) if operation == Operation::DeleteWebhook => Json::NULL,
        Dialect::JsonRpc(Version::V03) => v03::write::result(operation, result, is_final)?,
        _ => Json::Object(result),
    };
    match to.binding() {
        Binding::JsonRpc => Ok(jsonrpc::result_body(id, &result)),
        Binding::Rest => Ok(result.to_vec()),
        Binding::Grpc => Schema::of_result(operation).encode(&result.to_vec()),
    }
}
