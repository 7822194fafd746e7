//! Brings one reply or event from the agent's dialect into the caller's.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;

use super::action::Plan;
use super::send_error::SendError;
use crate::a2a::json::{Json, Object};
use crate::a2a::{Binding, Dialect, Error, Operation, Reply, ReplyFormat, TaskUpdate, repair, sse, write_result};
use crate::access::{Account, offload};
use crate::tasks::{redact, redact_error};
use crate::upstream::{Frame, UpstreamError};

/// Something that the agent said, ready for the caller.
pub enum ResponseItem {
    /// Not framed yet.
    Result(Bytes),
    /// A server-sent event that passes as it was written.
    Event(Bytes),
    /// With the agent's own bytes, if the caller speaks its dialect.
    Error(Error, Option<Bytes>),
}

#[derive(Clone)]
pub(super) struct Translator {
    pub from: Dialect,
    /// What the agent was asked.
    pub operation: Operation,
    pub to: ReplyFormat,
    pub drops_history: bool,
    /// Counts what is written.
    account: Arc<Account>,
}

/// A reply that is not a stream.
pub(super) struct Translated {
    pub item: Result<ResponseItem, SendError>,
    /// What it shows of its task.
    pub update: Option<TaskUpdate>,
    /// What it says, if it is no A2A.
    pub explanation: Option<String>,
}

impl ResponseItem {
    /// Those of a result or an event.
    pub(super) fn bytes(&self) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Result(bytes) => Some(bytes[..].into()),
            Self::Event(event) => Some(sse::data(event)),
            Self::Error(..) => None,
        }
    }

    pub fn task_id(&self, format: &ReplyFormat) -> Option<Arc<str>> {
        Reply::new(format.dialect, format.operation?, &self.bytes()?).ok()?.task_update()?.task_id
    }
}

impl Translator {
    pub fn of_plan(plan: &Plan, to: &ReplyFormat, account: &Arc<Account>) -> Self {
        let (from, operation, drops_history) = (plan.endpoint.dialect, plan.operation, plan.drops_history);
        Self { from, operation, to: to.clone(), drops_history, account: account.clone() }
    }

    /// For results that the proxy has written itself.
    pub fn of_model(operation: Operation, to: &ReplyFormat, account: &Arc<Account>) -> Self {
        Self {
            from: ReplyFormat::model(operation).dialect,
            operation,
            to: to.clone(),
            drops_history: false,
            account: account.clone(),
        }
    }

    pub async fn whole(self, frame: Frame, status: StatusCode, is_recorded: bool) -> Translated {
        offload(frame.bytes(), move || {
            let (mut update, mut explanation) = (None, None);
            let item = data_of(self.redact(frame)).and_then(|data| {
                let bytes = match data {
                    Ok(bytes) => bytes,
                    Err(error) => return Ok(error),
                };
                let item = self.read(&bytes, status, |result, is_correct| {
                    update = Some(if is_recorded { TaskUpdate::of(&result) } else { TaskUpdate::untimed(&result) });
                    if is_correct { Ok(ResponseItem::Result(bytes.clone())) } else { self.write(result, true) }
                });
                item.map(|item| item.unwrap_or_else(|error| error)).or_else(|error| {
                    update = self.unreadable_but_passable(&bytes).filter(|_| status.is_success());
                    explanation = update.is_none().then(|| repair::explanation(&bytes)).flatten();
                    update.as_ref().map(|_| ResponseItem::Result(bytes.clone())).ok_or(error)
                })
            });
            Translated { item, update, explanation }
        })
        .await
    }

    /// For a result that the proxy has written itself.
    pub async fn own(self, result: Bytes) -> Result<ResponseItem, SendError> {
        self.whole(Frame::Message(result), StatusCode::OK, false).await.item
    }

    pub fn redact(&self, frame: Frame) -> Frame {
        match frame {
            Frame::Message(bytes) => Frame::Message(redact(bytes, || self.account.memory())),
            Frame::Event(bytes) => Frame::Event(redact(bytes, || self.account.memory())),
            Frame::Status(error) => Frame::Status(redact_error(error)),
        }
    }

    /// A caller of the agent's dialect may be able to read what the proxy cannot take apart, as long as it names its task.
    pub fn unreadable_but_passable(&self, bytes: &[u8]) -> Option<TaskUpdate> {
        let update = Reply::new(self.from, self.operation, bytes).ok()?.task_update()?;
        let is_about_one_task = self.operation != Operation::ListTasks && !self.operation.manages_webhooks();
        let says_enough = update.task_id.is_some() || update.may_end_stream.is_some() || !is_about_one_task;
        (self.from == self.to.dialect && self.to.ids.is_none() && says_enough).then_some(update)
    }

    /// Reads `bytes` into the model. `then` gets a result, and whether the caller can be given the
    /// bytes in its place. An error is returned as an item.
    pub fn read<T>(
        &self,
        bytes: &Bytes,
        status: StatusCode,
        then: impl FnOnce(Object<'_>, bool) -> Result<T, SendError>,
    ) -> Result<Result<T, ResponseItem>, SendError> {
        let reply = Reply::new(self.from, self.operation, bytes).map_err(SendError::Malformed)?;
        let is_changed = self.to.ids.is_some() || self.drops_history && self.from.is_like_model();
        let is_same = self.from == self.to.dialect && !is_changed;
        let (mut error, is_correct) = match reply.read_for(is_same.then_some(&self.to.id)) {
            Ok((Ok(result), is_correct)) if status.is_success() => return then(result, is_correct).map(Ok),
            Ok((Err(error), is_correct)) => (error, is_correct),
            _ if let Some(error) = repair::read_error(bytes, status, self.from.binding(), self.operation) => {
                (error, false)
            }
            Err(error) if status.is_success() => return Err(SendError::Malformed(error)),
            _ => return Err(UpstreamError::Status { status, retry_after: None }.into()),
        };
        error.came_with = Some(status).filter(|status| !status.is_success());
        agent_error(error, is_correct.then(|| bytes.clone())).map(Err)
    }

    pub fn write(&self, mut result: Object<'_>, is_final: bool) -> Result<ResponseItem, SendError> {
        if self.drops_history {
            result.take("history");
            result.object_mut("task").and_then(|task| task.take("history"));
            if let Some(Json::Array(tasks)) = result.get_mut("tasks") {
                tasks.iter_mut().filter_map(Json::as_object_mut).for_each(|task| drop(task.take("history")));
            }
        }
        self.to.ids.iter().for_each(|ids| ids.to_caller(&mut result));
        let written =
            write_result(self.to.dialect, self.to.operation.unwrap_or(self.operation), &self.to.id, result, is_final);
        Ok(ResponseItem::Result(self.account.adopt(written.map_err(SendError::Malformed)?)))
    }
}

/// What a frame carries, which is nothing for a comment, or else its error.
pub(super) fn data_of(frame: Frame) -> Result<Result<Bytes, ResponseItem>, SendError> {
    Ok(match frame {
        Frame::Message(message) => Ok(message),
        Frame::Event(event) => Ok(match sse::data(&event) {
            Cow::Borrowed(data) => event.slice_ref(data),
            Cow::Owned(data) => data.into(),
        }),
        Frame::Status(error) => Err(agent_error(error, None)?),
    })
}

/// A refusal of our credential must not look like a refusal of the caller's.
fn agent_error(mut error: Error, verbatim: Option<Bytes>) -> Result<ResponseItem, SendError> {
    let mut statuses = error.came_with.into_iter().chain([error.code.status(Binding::JsonRpc)]);
    if let Some(status) = statuses.find(|status| UpstreamError::refuses_credential(*status)) {
        return Err(UpstreamError::Status { status, retry_after: None }.into());
    }
    let has_changed = repair::drop_stack_trace(&mut error, verbatim.as_deref().unwrap_or_default());
    Ok(ResponseItem::Error(error, verbatim.filter(|_| !has_changed)))
}
