//! Reads what a request asks for, and chooses its action. It is pure, so a large one can be read on another thread.

use std::sync::Arc;

use http::HeaderValue;

use super::ProxyError;
use super::action::{Action, CheckedRequest, HostedAction, Plan};
use super::rewrite::{Rewritten, in_new_context};
use crate::a2a::swarmclaw::{self, Execution};
use crate::a2a::{Code, Dialect, Inbound, Operation, ProtocolError, ReplyFormat, Request, RequestRefs};
use crate::access::{Memory, SMALL_REQUEST_BYTES};
use crate::catalog::Agent;
use crate::config::{Config, Lifecycle};
use crate::tasks::{Attempt, Registration};

pub(super) struct Parser {
    pub agent: Arc<Agent>,
    pub config: Arc<Config>,
    /// Filled in as far as the request can be read.
    pub format: ReplyFormat,
    pub keeps_records: bool,
    /// The error for a version label that the proxy does not speak.
    pub bad_version: Option<ProtocolError>,
    pub idempotency_key: Option<HeaderValue>,
}

pub(super) struct Parsed {
    pub request: Box<CheckedRequest>,
    /// An error here is told only once the call is known to be allowed.
    pub action: Result<Action, ProxyError>,
    /// The one that the agent is to get the relay's URL for.
    pub webhook: Option<Box<Registration>>,
    /// For a send, other than `executeTask`, whose repeats go by its `taskId`.
    pub attempt: Option<Attempt>,
}

impl Parser {
    /// `memory` counts the copies that are made.
    pub fn parse(&mut self, inbound: Inbound, memory: Memory) -> Result<Parsed, ProxyError> {
        self.parse_as(inbound, None, memory)
    }

    fn parse_as(
        &mut self,
        inbound: Inbound,
        execution: Option<Execution>,
        mut memory: Memory,
    ) -> Result<Parsed, ProxyError> {
        let request = inbound.read(&mut self.format);
        match (request.as_ref().err().map(|error| error.code), self.bad_version.take()) {
            (Some(Code::PARSE_ERROR | Code::INVALID_REQUEST), _) => {}
            // The method or route decides the version, so the label only has to be one that we speak.
            (_, Some(error)) => return Err(error.into()),
            (Some(Code::METHOD_NOT_FOUND), _) if let Some((send, execution)) = swarmclaw::read(inbound.body())? => {
                return self.parse_as(send, Some(execution), memory);
            }
            _ => {}
        }
        let request = request?;
        let (operation, refs, mut rewritten) = (request.operation, request.inspect()?, None);
        let key = self.idempotency_key.as_ref().map(HeaderValue::as_bytes);
        let is_repeatable = operation.sends() && execution.is_none();
        let mut attempt = is_repeatable.then(|| Attempt::new(key, refs.message_id.as_deref(), &inbound)).flatten();
        let has_sessions = self.agent.upstream.source.session_header.is_some();
        if has_sessions && operation.sends() && refs.task_id.is_none() && refs.context_ids.is_empty() {
            attempt.iter_mut().for_each(Attempt::let_request_go);
            return Ok(Parsed { attempt, ..self.parse_as(in_new_context(request)?, execution, memory)? });
        }
        let action = self.choose(request, &refs, execution, &mut rewritten);
        if rewritten.is_some() || operation.streams() {
            attempt.iter_mut().for_each(Attempt::let_request_go);
        }
        let (inbound, webhook) = rewritten.map_or((inbound, None), |it| (it.inbound, it.webhook.map(Box::new)));
        let sent = action.as_ref().ok().and_then(|action| action.plan()?.outbound.body.as_ref());
        // Rounded up, as the allocator may.
        let copied =
            sent.filter(|it| it.as_ptr() != inbound.body().as_ptr()).map_or(0, |it| it.len().next_power_of_two());
        let bytes = copied + if let Inbound::Model(_, json) = &inbound { json.len() } else { 0 };
        if bytes > SMALL_REQUEST_BYTES {
            memory.grow(bytes)?;
        }
        let request =
            Box::new(CheckedRequest { operation, refs, format: self.format.clone(), inbound, _copies: memory });
        Ok(Parsed { request, action, webhook, attempt })
    }

    fn choose(
        &self,
        request: Request<'_>,
        refs: &RequestRefs,
        execution: Option<Execution>,
        rewritten: &mut Option<Rewritten>,
    ) -> Result<Action, ProxyError> {
        let (operation, lifecycle) = (request.operation, self.agent.upstream.source.lifecycle);
        let is_relayed = self.config.webhooks.relay && (operation.manages_webhooks() || !refs.webhook_urls.is_empty());
        let plan = match operation {
            Operation::ListTasks if self.keeps_records => return Ok(Action::List(Box::new(request.list_filter()?))),
            Operation::GetExtendedCard => return self.plan(request, refs, false).map(Action::ExtendedCard),
            _ if lifecycle == Lifecycle::Proxy => {
                match (self.choose_hosted(request, refs, rewritten)?, execution.is_some()) {
                    (HostedAction::Start(plan, _), true) => plan,
                    (action, _) => return Ok(Action::Hosted(Box::new(action))),
                }
            }
            _ if is_relayed => self.plan(
                rewritten.insert(Rewritten::relayed(request, refs, &self.format, &self.config)?).request()?,
                refs,
                false,
            )?,
            _ => self.plan(request, refs, false)?,
        };
        Ok(match (execution, rewritten) {
            (Some(execution), _) => Action::Execute(plan, Box::new(execution), lifecycle),
            (_, Some(rewritten)) if operation.manages_webhooks() => Action::Webhook(plan, rewritten.config_id.take()),
            _ if plan.endpoint.dialect == Dialect::Bridge && operation.sends() && refs.task_id.is_some() => {
                Action::BridgeAnswer(plan)
            }
            _ => Action::Forward(plan),
        })
    }

    fn choose_hosted(
        &self,
        request: Request<'_>,
        refs: &RequestRefs,
        rewritten: &mut Option<Rewritten>,
    ) -> Result<HostedAction, ProxyError> {
        Ok(match request.operation {
            Operation::GetTask => HostedAction::Get,
            Operation::Subscribe => HostedAction::Subscribe,
            Operation::CancelTask => HostedAction::Cancel,
            operation if operation.sends() && refs.task_id.is_some() => HostedAction::Continue,
            operation if operation.sends() => {
                let send = rewritten.insert(Rewritten::hosted_send(request, refs, &self.format, &self.config)?);
                let plan = self.plan(send.request()?, refs, true)?;
                HostedAction::Start(plan, send.webhook.take())
            }
            _ => match Rewritten::relayed(request, refs, &self.format, &self.config)? {
                Rewritten { webhook: Some(webhook), .. } => HostedAction::CreateWebhook(webhook),
                Rewritten { config_id, .. } => HostedAction::Webhooks(config_id),
            },
        })
    }

    fn plan(&self, mut request: Request<'_>, refs: &RequestRefs, always_waits: bool) -> Result<Plan, ProxyError> {
        let endpoint = self.agent.endpoint_for(self.format.dialect).ok_or_else(ProxyError::no_card)?.clone();
        // Only copilot-bridge's streams hold the reply's text, and stop to ask for approval.
        let waits =
            request.operation == Operation::Send && (always_waits || !refs.returns_at_once) && refs.task_id.is_none();
        if endpoint.dialect == Dialect::Bridge && waits {
            request = request.streaming();
        }
        Ok(Plan::new(endpoint, request, refs, &self.format.id)?)
    }
}
