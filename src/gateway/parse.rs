//! Reads what a request asks for, and chooses its action. It is pure, so a large one can be read on another thread.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;

use super::ProxyError;
use super::action::{Action, CheckedRequest, HeldSend, HostedAction, Plan, Via};
use super::admit::Approval;
use super::rewrite::{Rewritten, WebhookForm, in_new_context};
use crate::a2a::swarmclaw::{self, Execution};
use crate::a2a::{Code, Dialect, IdMap, Inbound, Operation, ProtocolError, ReplyFormat, Request, RequestRefs};
use crate::access::{Memory, SMALL_REQUEST_BYTES};
use crate::catalog::Agent;
use crate::config::{Config, Lifecycle};
use crate::link;
use crate::tasks::{Attempt, Mappings, Registration};
use crate::upstream::UpstreamError;

pub(super) struct Parser {
    pub agent: Arc<Agent>,
    pub config: Arc<Config>,
    /// Filled in as far as the request can be read.
    pub format: ReplyFormat,
    pub keeps_records: bool,
    /// The error for a version label that the proxy does not speak.
    pub bad_version: Option<ProtocolError>,
    pub idempotency_key: Option<HeaderValue>,
    /// How long a send may wait, if a rule holds it.
    pub holds_for: Option<Duration>,
    pub approval: Option<Box<Approval>>,
    /// `None` until they have been looked up.
    pub mappings: Option<Arc<Mappings>>,
}

pub(super) enum Step {
    Done(Parsed),
    /// It names ids of the proxy's, and is to be parsed again once they have been looked up.
    NeedsMappings(Box<(Inbound, RequestRefs, Memory)>),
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
    pub fn parse(&mut self, inbound: Inbound, memory: Memory) -> Result<Step, ProxyError> {
        self.parse_as(inbound, None, memory)
    }

    fn parse_as(&mut self, inbound: Inbound, execution: Option<Execution>, memory: Memory) -> Result<Step, ProxyError> {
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
        let (operation, refs) = (request.operation, request.inspect()?);
        if self.mappings.is_none() && Mappings::may_be_named(&refs) {
            drop(request);
            return Ok(Step::NeedsMappings(Box::new((inbound, refs, memory))));
        }
        let key = self.idempotency_key.as_ref().map(HeaderValue::as_bytes);
        // A held send has had its repeats told apart when it came.
        let is_repeatable = operation.sends() && execution.is_none() && self.approval.is_none();
        let attempt = is_repeatable.then(|| Attempt::new(key, refs.message_id.as_deref(), &inbound)).flatten();
        if self.mappings.is_none() && self.holds_for.is_none() && self.approval.is_none() {
            return self.plan_call(&inbound, request, refs, execution, attempt, memory).map(Step::Done);
        }
        self.parse_with_mappings(request, execution, attempt, memory).map(Step::Done)
    }

    /// Everything is decided on the agent's own ids. A held send is checked as if it were sent now.
    #[cold]
    fn parse_with_mappings(
        &mut self,
        request: Request<'_>,
        execution: Option<Execution>,
        mut attempt: Option<Attempt>,
        mut memory: Memory,
    ) -> Result<Parsed, ProxyError> {
        let (operation, mappings) = (request.operation, self.mappings.clone().unwrap_or_default());
        let mut params = request.into_model()?;
        let held = self
            .holds_for
            .filter(|_| operation.sends())
            .map(|timeout| (Inbound::of_model(operation, params.clone()), timeout));
        mappings.ids.to_agent(&mut params);
        self.format.ids = match &self.approval {
            Some(approval) => {
                let IdMap { tasks, contexts } = mappings.known().as_deref().cloned().unwrap_or_default();
                let IdMap { tasks: any_task, contexts: any_context } = approval.ids.clone();
                Some(Arc::new(IdMap { tasks: [tasks, any_task].concat(), contexts: [any_context, contexts].concat() }))
            }
            None => mappings.known(),
        };
        attempt.iter_mut().for_each(Attempt::let_request_go);
        let inbound = Inbound::of_model(operation, params);
        let request = inbound.read(&mut self.format)?;
        let refs = request.inspect()?;
        let Some((held, timeout)) = held else {
            return self.plan_call(&inbound, request, refs, execution, attempt, memory);
        };
        if held.body().len() > SMALL_REQUEST_BYTES {
            memory.grow(2 * held.body().len())?;
        }
        let webhook =
            Rewritten::relayed(inbound.read(&mut self.format)?, &refs, self.webhook_form(), &self.config)?.webhook;
        let send = Box::new(HeldSend { params: held.body().clone(), timeout, webhook, mappings });
        let action = self.choose(request, &refs, None, &mut None).map(|action| match (action, execution) {
            (Action::Hosted(action), _) if matches!(*action, HostedAction::Continue) => Action::Hosted(action),
            (_, Some(execution)) => Action::Execute(Via::Hold(send), Box::new(execution), Lifecycle::Agent),
            (_, None) => Action::Hold(send),
        });
        let request =
            Box::new(CheckedRequest { operation, refs, format: self.format.clone(), inbound, _copies: memory });
        Ok(Parsed { request, action, webhook: None, attempt })
    }

    fn plan_call(
        &mut self,
        inbound: &Inbound,
        request: Request<'_>,
        refs: RequestRefs,
        execution: Option<Execution>,
        mut attempt: Option<Attempt>,
        mut memory: Memory,
    ) -> Result<Parsed, ProxyError> {
        let (operation, mut rewritten) = (request.operation, None);
        let has_sessions = self.agent.upstream.source.session_header.is_some();
        if has_sessions && operation.sends() && refs.task_id.is_none() && refs.context_ids.is_empty() {
            attempt.iter_mut().for_each(Attempt::let_request_go);
            let inbound = in_new_context(request)?;
            let request = inbound.read(&mut self.format)?;
            let refs = request.inspect()?;
            return self.plan_call(&inbound, request, refs, execution, attempt, memory);
        }
        let action = self.choose(request, &refs, execution, &mut rewritten);
        if rewritten.is_some() || operation.streams() {
            attempt.iter_mut().for_each(Attempt::let_request_go);
        }
        let (inbound, webhook) =
            rewritten.map_or_else(|| (inbound.clone(), None), |it| (it.inbound, it.webhook.map(Box::new)));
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
            _ if lifecycle == Lifecycle::Proxy || self.mappings.as_ref().is_some_and(|it| it.is_hosted()) => {
                match (self.choose_hosted(request, refs, rewritten)?, execution.is_some()) {
                    (HostedAction::Start(plan, _), true) => plan,
                    (action, _) => return Ok(Action::Hosted(Box::new(action))),
                }
            }
            _ if is_relayed => self.plan(
                rewritten.insert(Rewritten::relayed(request, refs, self.webhook_form(), &self.config)?).request()?,
                refs,
                false,
            )?,
            _ => self.plan(request, refs, false)?,
        };
        Ok(match (execution, rewritten) {
            (Some(execution), _) => Action::Execute(Via::Plan(plan), Box::new(execution), lifecycle),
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
                let send = rewritten.insert(Rewritten::hosted_send(request, refs, self.webhook_form(), &self.config)?);
                let plan = self.plan(send.request()?, refs, true)?;
                HostedAction::Start(plan, send.webhook.take())
            }
            _ => match Rewritten::relayed(request, refs, self.webhook_form(), &self.config)? {
                Rewritten { webhook: Some(webhook), .. } => HostedAction::CreateWebhook(webhook),
                Rewritten { config_id, .. } => HostedAction::Webhooks(config_id),
            },
        })
    }

    fn webhook_form(&self) -> WebhookForm {
        let version = self.approval.as_ref().map_or(self.format.dialect.version(), |approval| approval.version);
        WebhookForm { version, ids: self.format.ids.clone() }
    }

    fn plan(&self, mut request: Request<'_>, refs: &RequestRefs, always_waits: bool) -> Result<Box<Plan>, ProxyError> {
        let endpoint = self
            .agent
            .endpoint_for(self.format.dialect)
            .ok_or_else(|| match self.agent.upstream.is_offline() {
                true => UpstreamError::from(link::SendError::Down).into(),
                false => ProxyError::no_card(),
            })?
            .clone();
        // Only copilot-bridge's streams hold the reply's text, and stop to ask for approval.
        let waits =
            request.operation == Operation::Send && (always_waits || !refs.returns_at_once) && refs.task_id.is_none();
        if endpoint.dialect == Dialect::Bridge && waits {
            request = request.streaming();
        }
        Ok(Plan::new(endpoint, request, refs, &self.format.id)?)
    }
}
