//! Brings one reply or event from the agent's dialect into the caller's.

use bytes::Bytes;

use super::{Reason, Refusal};
use crate::a2a::json::{Json, Object};
use crate::a2a::{Asker, Binding, Dialect, Error, Fault, Operation, Reply, sse, write_result};
use crate::access::Buffer;
use crate::tasks::Ledger;
use crate::upstream::{Failure, Frame};

/// Something that the agent said, ready for the caller.
pub enum Piece {
    /// Not framed yet.
    Result(Bytes),
    /// A server-sent event that passes as it was written.
    Event(Bytes),
    /// With the agent's own bytes, if the caller speaks its dialect.
    Error(Error, Option<Bytes>),
}

impl Piece {
    pub fn task_id(&self, asker: &Asker) -> Option<String> {
        let bytes = match self {
            Self::Result(bytes) => bytes[..].into(),
            Self::Event(event) => sse::data(event),
            Self::Error(..) => return None,
        };
        Reply::new(asker.dialect, asker.operation?, &bytes).ok()?.sighting()?.task_id
    }
}

#[derive(Clone, Copy)]
pub(super) struct Crossing {
    pub from: Dialect,
    /// What the agent was asked.
    pub operation: Operation,
    pub drops_history: bool,
}

impl Crossing {
    /// For a caller that speaks the agent's dialect: a check, and no copy.
    pub fn pass(self, bytes: Bytes) -> Result<Piece, Refusal> {
        match Reply::new(self.from, self.operation, &bytes).and_then(|reply| reply.glance()).map_err(malformed)? {
            Some(error) => agent_error(error, Some(bytes)),
            None => Ok(Piece::Result(bytes)),
        }
    }

    /// Records the task that `bytes` name. It comes before the caller sees them.
    /// Returns whether they are a result, in which case `pass` would find nothing wrong.
    pub async fn record(self, bytes: &[u8], ledger: &mut Ledger) -> bool {
        let Some(sighting) = Reply::new(self.from, self.operation, bytes).ok().and_then(|reply| reply.sighting())
        else {
            return false;
        };
        ledger.observe(sighting).await;
        true
    }

    /// Reads `bytes` into the model and hands a result to `then`. An error is returned as a piece.
    pub fn read<T>(
        self,
        bytes: &[u8],
        then: impl FnOnce(Object<'_>) -> Result<T, Refusal>,
    ) -> Result<Result<T, Piece>, Refusal> {
        let reply = Reply::new(self.from, self.operation, bytes).map_err(malformed)?;
        match reply.read().map_err(malformed)? {
            Ok(result) => then(result).map(Ok),
            Err(error) => agent_error(error, None).map(Err),
        }
    }

    pub fn write(self, mut result: Object<'_>, asker: &Asker, is_final: bool) -> Result<Piece, Refusal> {
        if self.drops_history {
            result.take("history");
            result.object_mut("task").and_then(|task| task.take("history"));
            if let Some(Json::Array(tasks)) = result.get_mut("tasks") {
                tasks.iter_mut().filter_map(Json::as_object_mut).for_each(|task| drop(task.take("history")));
            }
        }
        let written =
            write_result(asker.dialect, asker.operation.unwrap_or(self.operation), &asker.id, result, is_final);
        written.map(|bytes| Piece::Result(Buffer::adopt(bytes))).map_err(malformed)
    }
}

/// A refusal of our credential must not look like a refusal of the caller's.
pub(super) fn agent_error(error: Error, verbatim: Option<Bytes>) -> Result<Piece, Refusal> {
    let status = error.code.status(Binding::JsonRpc);
    if Failure::refuses_credential(status) {
        return Err(Failure::Status { status, retry_after: None }.into());
    }
    Ok(Piece::Error(error, verbatim))
}

/// The cause goes to the caller and not to the log, since it may quote the reply.
pub(super) fn malformed(fault: Fault) -> Refusal {
    if fault.is_inexpressible() {
        return Refusal::new(
            Reason::Protocol(fault.code),
            format!("the call has run, but its answer cannot be given: {fault}"),
        );
    }
    let message = format!("the agent's answer is malformed: {fault}; the call may have run");
    Refusal::new(Reason::UpstreamInvalid, message).detail("the answer is malformed")
}

/// What a frame carries, which is nothing for a comment, or else its error.
pub(super) fn data_of(frame: Frame) -> Result<Result<Bytes, Piece>, Refusal> {
    Ok(match frame {
        Frame::Message(message) => Ok(message),
        Frame::Event(event) => Ok(match sse::data(&event) {
            std::borrow::Cow::Borrowed(data) => event.slice_ref(data),
            std::borrow::Cow::Owned(data) => data.into(),
        }),
        Frame::Status(error) => Err(agent_error(error, None)?),
    })
}
