//! What a call will do, once it has been decided.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::a2a::jsonrpc::Id;
use crate::a2a::swarmclaw::Execution;
use crate::a2a::{Inbound, ListFilter, Operation, Outbound, ProtocolError, ReplyFormat, Request, RequestRefs};
use crate::access::Memory;
use crate::config::Lifecycle;
use crate::store::{HeldId, Task};
use crate::tasks::{Attempt, Mappings, Registration};
use crate::upstream::Endpoint;

pub(super) enum Action {
    /// Passes the request to the agent, and its reply or stream back.
    Forward(Box<Plan>),
    /// For an agent with `lifecycle = "proxy"`.
    Hosted(Box<HostedAction>),
    /// Answers `ListTasks` from the records.
    List(Box<ListFilter>),
    /// SwarmClaw's `executeTask`.
    Execute(Via, Box<Execution>, Lifecycle),
    /// Manages one of the agent's webhooks, of which it knows only the relay's URL. With the `id` that the call names.
    Webhook(Box<Plan>, Option<String>),
    /// Answers a question of copilot-bridge.
    BridgeAnswer(Box<Plan>),
    ExtendedCard(Box<Plan>),
    /// A send with an `Idempotency-Key`, whose outcome is kept.
    Once(Box<Attempt>, Box<Action>),
    /// Gives the outcome of the send with this record, in place of sending again.
    Repeat(Box<Task>),
    /// Stores a send until a person has approved it.
    Hold(Box<HeldSend>),
    /// For a task with a message that is or was held.
    Held(Box<HeldAction>),
}

/// How a send reaches its agent.
pub(super) enum Via {
    Plan(Box<Plan>),
    Hold(Box<HeldSend>),
}

pub(super) struct HeldSend {
    /// In the model, as the caller sent them.
    pub params: Bytes,
    pub timeout: Duration,
    pub webhook: Option<Registration>,
    /// Those that it names.
    pub mappings: Arc<Mappings>,
}

pub(super) enum HeldAction {
    /// Gives this task, in place of the agent's.
    Show(Bytes),
    /// Opens with this task, and goes on once its hold has ended.
    Subscribe(HeldId, Bytes),
    /// Ends its hold. If the agent has the task, the action then cancels that.
    Cancel(HeldId, Option<Action>),
}

pub(super) enum HostedAction {
    Start(Box<Plan>, Option<Registration>),
    /// A send that names a task.
    Continue,
    Get,
    Subscribe,
    Cancel,
    CreateWebhook(Registration),
    /// Gets, lists or deletes, with the `id` that the call names.
    Webhooks(Option<String>),
}

/// A request as one endpoint will get it.
pub(super) struct Plan {
    pub endpoint: Arc<Endpoint>,
    pub operation: Operation,
    pub outbound: Outbound,
    /// The caller wants none, and the agent's dialect cannot be told so.
    pub drops_history: bool,
    /// It is a send that names no task.
    pub starts_task: bool,
}

/// A caller's request that means one thing to every agent.
pub(super) struct CheckedRequest {
    pub operation: Operation,
    pub refs: RequestRefs,
    pub format: ReplyFormat,
    /// What the agent is to get, which is the caller's request unless something was taken out.
    pub inbound: Inbound,
    /// Counts the rewritten forms of the body.
    pub _copies: Memory,
}

impl Plan {
    /// Boxed, since it is handed on at every step.
    pub fn new(
        endpoint: Arc<Endpoint>,
        request: Request<'_>,
        refs: &RequestRefs,
        id: &Id,
    ) -> Result<Box<Self>, ProtocolError> {
        let (operation, drops_history) =
            (request.operation, refs.wants_no_history && !endpoint.dialect.is_like_model());
        let outbound = request.write(endpoint.dialect, endpoint.tenant.as_deref(), id)?;
        let starts_task = operation.sends() && refs.task_id.is_none();
        Ok(Box::new(Self { endpoint, operation, outbound, drops_history, starts_task }))
    }
}

impl Action {
    /// The request that it is sure to make.
    pub fn plan(&self) -> Option<&Plan> {
        match self {
            Self::Forward(plan)
            | Self::Execute(Via::Plan(plan), ..)
            | Self::Webhook(plan, _)
            | Self::BridgeAnswer(plan)
            | Self::ExtendedCard(plan) => Some(plan),
            Self::Hosted(action) if let HostedAction::Start(plan, _) = &**action => Some(plan),
            Self::Once(_, action) => action.plan(),
            Self::Hosted(_) | Self::List(_) | Self::Repeat(_) | Self::Execute(..) | Self::Hold(_) | Self::Held(_) => {
                None
            }
        }
    }

    /// Those that may yet turn out to be a repeat take their quota once they know.
    pub fn is_sure_to_send(&self) -> bool {
        self.plan().is_some() && !matches!(self, Self::Once(..) | Self::Execute(..))
    }

    /// A held send takes its place only once it is approved, and a repeat needs none.
    pub fn takes_permits(&self) -> bool {
        match self {
            Self::Once(_, action) => action.takes_permits(),
            action => !matches!(action, Self::Repeat(_) | Self::Hold(_) | Self::Execute(Via::Hold(_), ..)),
        }
    }

    /// Whether the only records of its task are the proxy's own notes.
    pub fn hides_task(&self) -> bool {
        matches!(self, Self::Execute(_, _, Lifecycle::Proxy))
    }

    /// Whether it uses the records even where tasks are shared.
    pub fn needs_records(&self) -> bool {
        !matches!(self, Self::Forward(_) | Self::BridgeAnswer(_) | Self::ExtendedCard(_))
    }
}
