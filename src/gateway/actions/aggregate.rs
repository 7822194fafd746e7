//! Reads a stream until its task ends or asks, for a caller that takes the task whole.

use super::model;
use crate::a2a::json::{Json, Object};
use crate::a2a::{Aggregator, Code, Error, Operation};
use crate::access::{Memory, Overflow};
use crate::gateway::send_error::SendError;
use crate::gateway::{Content, Relay};
use crate::runtime::CallGuard;
use crate::upstream::UpstreamError;

/// Those so far, added up.
pub(in crate::gateway) struct Events {
    aggregator: Aggregator,
    memory: Memory,
    max_bytes: usize,
    starts_task: bool,
}

impl Events {
    pub fn new(guard: &CallGuard, starts_task: bool) -> Self {
        let (memory, max_bytes) = (guard.identity.account.memory(), guard.limits.max_response_bytes);
        Self { aggregator: Aggregator::default(), memory, max_bytes, starts_task }
    }

    /// Returns whether there was another, or else the agent's error.
    pub async fn add_next(
        &mut self,
        relay: &mut Relay,
        watch: &mut impl FnMut(&Object<'_>),
    ) -> Result<Result<bool, Error>, SendError> {
        // The stream of a send that answers a question may open with that question.
        if self.aggregator.is_settled() && !self.has_only_question() {
            return Ok(Ok(false));
        }
        let Some(item) = relay.next_item().await? else {
            return if self.aggregator.is_settled() { Ok(Ok(false)) } else { Err(UpstreamError::CutOff.into()) };
        };
        let event = match model::result_of(Content::Whole(item))? {
            Ok(event) => event,
            Err(mut error) => {
                // Such a code would say that nothing ran, and invite another send.
                if relay.has_begun() && (error.code.is_refusal() || error.code.is_wrong_version()) {
                    error.code = Code::INTERNAL_ERROR;
                }
                return Ok(Err(error));
            }
        };
        self.memory.force(event.len());
        if self.memory.bytes() > self.max_bytes {
            return Err(UpstreamError::Overflow(Overflow::TooLarge(self.max_bytes)).into());
        }
        let event = model::read(&event, Operation::SendStreaming)?;
        watch(&event);
        self.aggregator.add(event).map(|()| Ok(true)).map_err(SendError::Malformed)
    }

    /// Whether all that has come is the question that the send answers.
    pub fn has_only_question(&self) -> bool {
        !self.starts_task && self.aggregator.has_opening_question()
    }

    /// As the result of a blocking send.
    pub fn finish(self) -> Vec<u8> {
        Json::Object(self.aggregator.finish()).to_vec()
    }
}
