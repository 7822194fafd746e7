//! Tells the operator why a request to an agent failed. An agent's words may quote the proxy's
//! credentials, which nobody is to see, or the caller's message, which the operator is not to.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;

use super::quotes::hide_quotes;
use super::send_error::SendError;
use super::{Reason, ResponseItem};
use crate::a2a::Code;
use crate::access::SMALL_REQUEST_BYTES;
use crate::catalog::Agent;
use crate::runtime::CallGuard;
use crate::telemetry::RequestId;
use crate::upstream::{Fault, UpstreamError};

const MAX_LETTERS: usize = 400;

pub(super) struct Reporter {
    pub agent: Arc<Agent>,
    pub request_id: RequestId,
    /// The body that was sent. Without it quotes cannot be found, and the agent's words are left out.
    pub request: Option<Bytes>,
    /// The call whose outcome this request tells.
    pub call: Option<Arc<CallGuard>>,
}

impl Reporter {
    pub fn hide_credentials(&self, item: &mut ResponseItem) {
        let ResponseItem::Error(error, verbatim) = item else { return };
        let hidden = |text: &str| Some(self.agent.upstream.hide_credentials(text)).filter(|hidden| hidden != text);
        if let Some(message) = hidden(&error.message) {
            (error.message, *verbatim) = (message, None);
        }
        if let Some(data) = error.data.as_ref().and_then(|data| hidden(data.get())) {
            (error.data, *verbatim) = (RawValue::from_string(data).ok(), None);
        }
    }

    /// A stream should not keep one for as long as it lasts.
    pub fn forget_large_request(&mut self) {
        self.request.take_if(|body| body.len() > SMALL_REQUEST_BYTES);
    }

    /// The task that the agent named is not this caller's.
    pub fn note_withheld(&self) {
        if let Some(mut outcome) = self.call.as_ref().map(|call| call.outcome()) {
            (outcome.task_id, outcome.state, outcome.failure) = (None, None, Some(Reason::UpstreamInvalid.label()));
        }
    }

    /// Makes a failure the source's last error. `explanation` is what the body of a failed request said.
    pub fn note(&self, outcome: Result<&ResponseItem, &SendError>, explanation: Option<&str>) {
        let failure = match outcome {
            Ok(ResponseItem::Error(error, _)) => Some(error.code.label()),
            Err(SendError::Upstream(UpstreamError::TimedOut(_))) => Some(Reason::UpstreamTimeout.label()),
            outcome => outcome.err().map(|_| Reason::UpstreamInvalid.label()),
        };
        self.call.iter().zip(failure).for_each(|(call, failure)| call.outcome().failure = Some(failure));
        let upstream = &self.agent.upstream;
        let (what, said, fault) = match outcome {
            // A missing task is the caller's own affair, and a wrong version is tried again.
            Ok(ResponseItem::Error(error, _))
                if error.code != Code::TASK_NOT_FOUND && !error.code.is_wrong_version() =>
            {
                (format!("it answered with error {}", error.code.0), Some(&*error.message), Fault::Refusal)
            }
            Err(SendError::Malformed(error)) if !error.is_inexpressible() => {
                (format!("its answer is malformed: {error}"), explanation, Fault::Failure)
            }
            Err(SendError::Upstream(error)) if explanation.is_some() => (error.to_string(), explanation, error.fault()),
            // The refusal that the caller gets has logged this already.
            Err(SendError::Upstream(error))
                if error.fault() != Fault::Refusal || matches!(error, UpstreamError::TimedOut(_)) =>
            {
                return upstream.set_last_error(error.to_string(), error.fault());
            }
            _ => return,
        };
        let said = said.map(|said| format!("{:.MAX_LETTERS$}", upstream.hide_credentials(said)));
        let said = said.zip(self.request.as_ref()).and_then(|(said, request)| hide_quotes(&said, request));
        let error = upstream.hide_credentials(&what) + &said.map(|it| format!("; it said: {it}")).unwrap_or_default();
        tracing::warn!(request_id = %self.request_id.as_str(), agent = &*self.agent.name, error, "a call failed at its agent");
        upstream.set_last_error(error, fault);
    }
}
