//! Step 3: whether this caller may make this call, and what it will do. It only reads.

use std::error::Error;
use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use super::action::{Action, CheckedRequest, HeldAction};
use super::admit::{AdmittedCall, granted_agent, limits};
use super::parse::{Parsed, Parser, Step};
use super::{Addressee, Principal, ProxyError, Reason};
use crate::a2a::{Code, Operation, ProtocolError, ReplyFormat, Version};
use crate::access::{AuthError, Identity, Overflow, is_small, on_worker};
use crate::boxed::boxed;
use crate::catalog::Agent;
use crate::config::Limits;
use crate::egress::check_webhook;
use crate::runtime::Snapshot;
use crate::store::{HeldId, Reader};
use crate::tasks::{self, Attempt, Mappings, OwnershipError, Registration, TaskOwnership};
use crate::telemetry::AccessRecord;
use crate::upstream::CallerHeaders;

static A2A_VERSION: HeaderName = HeaderName::from_static("a2a-version");
pub static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const MAX_KEY_BYTES: usize = 1024;

/// A call that is allowed. Nothing has been taken or written for it yet. Its large parts are boxed,
/// since each step copies it.
pub struct Decision {
    pub(super) identity: Arc<Identity>,
    pub(super) agent: Arc<Agent>,
    pub(super) limits: Limits,
    pub(super) request: Box<CheckedRequest>,
    pub(super) headers: CallerHeaders,
    pub(super) action: Action,
    /// `None` if the call needs no records.
    pub(super) ownership: Option<Box<TaskOwnership>>,
    pub(super) webhook: Option<Box<Registration>>,
    pub(super) attempt: Option<Attempt>,
    pub(super) mappings: Option<Arc<Mappings>>,
    /// For a send that has been approved.
    pub(super) held_as: Option<HeldId>,
    /// Keeps other modules from making one.
    _decided: (),
}

pub async fn decide(
    snapshot: &Snapshot,
    store: &Reader,
    call: AdmittedCall,
    (headers, query): (&HeaderMap, Option<&str>),
    format: &mut ReplyFormat,
    record: &mut AccessRecord,
) -> Result<Decision, ProxyError> {
    let (principal, agent, decoded, approval) = call.into_parts();
    let agent = match agent {
        Some(agent) => agent,
        None => boxed(|| find_agent(snapshot, store, &principal, &decoded.addressee, record)).await?,
    };
    let (identity, config) = (principal.identity()?.clone(), snapshot.setup.config.clone());
    let holds_for = config.approvals_for(&identity.caller.name, &agent.name).map(|rule| rule.timeout).min();
    let keeps_records = decoded.needs_record || holds_for.is_some() || TaskOwnership::is_kept_for(&agent);
    let (held_as, holds_for) = (approval.as_ref().map(|it| it.task_id), holds_for.filter(|_| approval.is_none()));
    let (bad_version, idempotency_key) = (bad_version(headers, query), headers.get(&IDEMPOTENCY_KEY).cloned());
    let mut parser = Parser {
        agent,
        config,
        format: format.clone(),
        keeps_records,
        bad_version,
        idempotency_key,
        holds_for,
        approval,
        mappings: None,
    };
    let (mut inbound, mut memory) = (decoded.inbound, identity.account.memory());
    let parsed = loop {
        let step;
        // As `offload` does, but a small request is parsed without handing the parser over, which would copy it twice.
        if is_small(inbound.body().len()) {
            step = parser.parse(inbound, memory);
        } else {
            (step, parser) = boxed(|| on_worker(move || (parser.parse(inbound, memory), parser))).await;
        }
        *format = parser.format.clone();
        let refs;
        (inbound, refs, memory) = match step {
            Ok(Step::NeedsMappings(named)) => *named,
            Ok(Step::Done(parsed)) => break Ok(parsed),
            Err(error) => break Err(error),
        };
        parser.mappings = Some(Arc::new(boxed(|| Mappings::find(store, &parser.agent, &identity, &refs)).await?));
    };
    let Parser { agent, mappings, idempotency_key, .. } = parser;
    record.operation = format.operation.map_or(record.operation, Operation::name);
    let Parsed { request, action, webhook, attempt } = parsed?;
    let attempt = decoded.attempt.map(|attempt| *attempt).or(attempt);
    if attempt.is_some() && idempotency_key.is_some() {
        check_key(headers)?;
    }
    record.span.iter_mut().for_each(|span| span.task_id = request.refs.task_id.as_deref().map(Into::into));

    check_scope(&identity, request.operation)?;
    let ownership = match keeps_records
        || mappings.is_some()
        || webhook.is_some()
        || action.as_ref().is_ok_and(Action::needs_records)
    {
        true => Some(Box::new(boxed(|| check_ownership(store, &agent, &identity, &request)).await?)),
        false => None,
    };
    for url in &request.refs.webhook_urls {
        boxed(|| check_webhook_url(snapshot, &identity, url)).await?;
    }
    let action = match &mappings {
        Some(mappings) => with_hold(action?, request.operation, mappings, ownership.as_deref()),
        None => action?,
    };
    let (limits, headers) =
        (limits(&identity, Some(&agent)), CallerHeaders::pick(headers, &agent.upstream, record.span.as_deref()));
    Ok(Decision {
        identity,
        agent,
        limits,
        request,
        headers,
        action,
        ownership,
        webhook,
        attempt,
        mappings,
        held_as,
        _decided: (),
    })
}

/// The proxy answers for a task while a message to it is held, and after it has turned one away.
fn with_hold(action: Action, operation: Operation, mappings: &Mappings, ownership: Option<&TaskOwnership>) -> Action {
    let Some((id, mapping)) = &mappings.own else { return action };
    let held = match (operation, &mapping.stand_in) {
        (Operation::GetTask, _) if let Some(task) = mappings.stand_in(ownership.and_then(|it| it.task.as_ref())) => {
            HeldAction::Show(task)
        }
        (Operation::Subscribe, Some(stand_in)) if mapping.is_held => HeldAction::Subscribe(*id, stand_in.json()),
        (Operation::CancelTask, _) if mapping.is_held => {
            HeldAction::Cancel(*id, (!mappings.is_hosted()).then_some(action))
        }
        _ => return action,
    };
    Action::Held(Box::new(held))
}

/// For a call whose head does not name it.
async fn find_agent(
    snapshot: &Snapshot,
    store: &Reader,
    principal: &Principal,
    addressee: &Addressee,
    record: &mut AccessRecord,
) -> Result<Arc<Agent>, ProxyError> {
    let identity = principal.identity()?;
    match addressee {
        Addressee::InHead => Err(ProxyError::no_such_agent()),
        Addressee::InBody { name, bytes } => {
            let agent = granted_agent(snapshot, principal, name, record)?;
            let max_bytes = limits(identity, Some(&agent)).max_request_bytes;
            if *bytes > max_bytes { Err(Overflow::TooLarge(max_bytes).into()) } else { Ok(agent) }
        }
        Addressee::OfTask(id) => {
            match &tasks::agents_holding(store, identity, id, |name| snapshot.catalog.find(name).is_some()).await?[..] {
                [] => Err(OwnershipError::NoSuchTask.into()),
                [name] => granted_agent(snapshot, principal, name, record),
                _ => Err(ProxyError::new(
                    Reason::BadRequest,
                    "several agents have a task with this id; use /a2a/{name}/tasks/{id}",
                )),
            }
        }
    }
}

/// The specification allows the version in a header or in the query.
fn bad_version(headers: &HeaderMap, query: Option<&str>) -> Option<ProtocolError> {
    let in_headers = headers.get_all(&A2A_VERSION).into_iter().map(|value| value.to_str().unwrap_or("?"));
    let pairs = query.into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
    let mut labels = in_headers.chain(pairs.filter(|(key, _)| A2A_VERSION == *key).map(|(_, value)| value));
    let label = labels.find(|label| Version::parse(label).is_none() && !label.trim().is_empty())?;
    Some(ProtocolError::new(
        Code::VERSION_NOT_SUPPORTED,
        format!("A2A version `{label:.16}` is not supported; use 1.0 or 0.3"),
    ))
}

/// An empty one is most likely a variable that was not set, and would make every send a repeat.
fn check_key(headers: &HeaderMap) -> Result<(), ProxyError> {
    let mut keys = headers.get_all(&IDEMPOTENCY_KEY).iter();
    if keys.next().is_none_or(|key| (1..=MAX_KEY_BYTES).contains(&key.len())) && keys.next().is_none() {
        return Ok(());
    }
    Err(ProxyError::new(
        Reason::BadRequest,
        format!("a send may have one `Idempotency-Key`, of 1 to {MAX_KEY_BYTES} bytes"),
    ))
}

fn check_scope(identity: &Identity, operation: Operation) -> Result<(), ProxyError> {
    if identity.may(operation) {
        return Ok(());
    }
    let missing_scope = identity.missing_token_scope(operation);
    let message = match missing_scope {
        Some(scope) => format!("this token lacks the scope `{scope}`"),
        None if operation == Operation::ListTasks && identity.token.is_none() => "listing tasks needs a token".into(),
        None if operation == Operation::GetExtendedCard && identity.token.is_none() => {
            return Err(AuthError::Tokenless.into());
        }
        None => format!("this caller lacks the scope `{}`", if operation.acts() { "act" } else { "read" }),
    };
    Err(ProxyError::new(Reason::ScopeMissing, message).missing_scope(missing_scope))
}

/// A2A has a missing capability named before a missing task. Cards understate, so it refuses no call by itself.
async fn check_ownership(
    store: &Reader,
    agent: &Agent,
    identity: &Identity,
    request: &CheckedRequest,
) -> Result<TaskOwnership, ProxyError> {
    let (operation, card) = (request.operation, agent.served.as_ref().map(|served| &served.card));
    TaskOwnership::check(store, agent, identity, operation, &request.refs).await.map_err(|error| match (error, card) {
        (OwnershipError::NoSuchTask, Some(card)) if operation.manages_webhooks() && !card.push_notifications => {
            ProtocolError::new(Code::PUSH_NOTIFICATION_NOT_SUPPORTED, "this agent sends no push notifications").into()
        }
        (OwnershipError::NoSuchTask, Some(card)) if operation.streams() && !card.streaming => {
            ProtocolError::inexpressible("this agent does not stream").into()
        }
        (error, _) => error.into(),
    })
}

async fn check_webhook_url(snapshot: &Snapshot, identity: &Identity, url: &str) -> Result<(), ProxyError> {
    let hub = snapshot.setup.hub_of(&identity.caller.name).filter(|_| snapshot.setup.config.webhooks.relay);
    if hub.is_some_and(|hub| tasks::at_hub(url, &hub.link.url).is_some()) {
        return Ok(());
    }
    let dialer = &snapshot.setup.network.webhooks;
    check_webhook(url, &dialer.guard, &dialer.dns).await.map_err(|error| {
        let refusal = ProxyError::new(Reason::WebhookDenied, format!("the webhook URL is refused: {error}"));
        match error.source() {
            Some(cause) => refusal.detail(cause),
            None => refusal,
        }
    })
}
