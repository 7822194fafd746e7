//! Step 2: whether the request is worth reading. Every route passes here before any body is
//! decoded or any record read.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::{ORIGIN, VIA};

use super::{Principal, ProxyError, Reason, cards};
use crate::a2a::{Binding, IdMap, Inbound, MAX_HOPS, Operation, ReplyFormat, Version};
use crate::access::{Bucket, Buffer, Identity, Limiter};
use crate::boxed::boxed;
use crate::catalog::Agent;
use crate::config::{Config, Limits};
use crate::runtime::Snapshot;
use crate::store::{HeldId, Store};
use crate::tasks::Attempt;
use crate::telemetry::AccessRecord;

/// A caller that is over its rate has a body up to this size read, since it may be a cancel.
const MAX_CANCEL_BYTES: usize = 16 << 10;

/// What a request's head says about the call.
pub struct Intent<'a> {
    pub agent: Option<&'a str>,
    pub operation: Option<Operation>,
    pub needs_token: bool,
}

impl Intent<'_> {
    /// For a route whose body says it all.
    pub const UNKNOWN: Self = Self { agent: None, operation: None, needs_token: false };
}

/// A request whose body may be read.
pub struct Admitted {
    principal: Principal,
    agent: Option<Arc<Agent>>,
    buffer_limit: usize,
    identity: Arc<Identity>,
    /// How long the caller has to wait, unless this turns out to be a cancel.
    over_rate: Option<Duration>,
}

/// What a route makes of the body.
pub struct Decoded {
    pub inbound: Inbound,
    pub addressee: Addressee,
    /// For a route that must later find the task without its agent's name.
    pub needs_record: bool,
    /// For a route that tells its repeats by itself.
    pub attempt: Option<Box<Attempt>>,
}

impl Decoded {
    pub fn new(inbound: Inbound, addressee: Addressee) -> Self {
        Self { inbound, addressee, needs_record: false, attempt: None }
    }
}

pub enum Addressee {
    /// The one that the head named.
    InHead,
    /// With the size of the message that named it.
    InBody { name: String, bytes: usize },
    /// Whichever has this task.
    OfTask(String),
}

/// A call that has been counted against its caller's rate.
pub struct AdmittedCall {
    principal: Principal,
    agent: Option<Arc<Agent>>,
    decoded: Decoded,
    approval: Option<Box<Approval>>,
}

/// What a held send brings along when it takes the path a second time. No route can make one.
pub(super) struct Approval {
    pub task_id: HeldId,
    /// By which the agent's answer is given, whichever ids that has.
    pub ids: IdMap,
    pub version: Version,
}

pub async fn admit(
    snapshot: &Snapshot,
    store: &Store,
    principal: Principal,
    intent: Intent<'_>,
    headers: &HeaderMap,
    record: &mut AccessRecord,
) -> Result<Admitted, ProxyError> {
    let (config, identity) = (&snapshot.setup.config, principal.identity()?.clone());
    if identity.token.is_none() {
        intent.needs_token.then(|| principal.require_token()).transpose()?;
        refuse_foreign_page(config, headers)?;
    }
    refuse_loop(config, headers)?;
    let agent = intent.agent.map(|name| granted_agent(snapshot, &principal, name, record)).transpose()?;
    let mut over_rate = Limiter::take_all(slice::from_ref(&identity.limiter), Bucket::Calls, store).await.err();
    if let Some((wait, operation)) = over_rate.zip(intent.operation) {
        boxed(|| take_headroom(&identity, Some(operation), wait, store)).await?;
        over_rate = None;
    }
    let max_bytes = limits(&identity, agent.as_deref()).max_request_bytes;
    let buffer_limit = if over_rate.is_some() { max_bytes.min(MAX_CANCEL_BYTES) } else { max_bytes };
    Ok(Admitted { principal, agent, buffer_limit, identity, over_rate })
}

impl Admitted {
    pub fn body_buffer(&self) -> Buffer {
        Buffer::for_request(self.buffer_limit, self.identity.account.memory())
    }

    pub fn can_return_at_once(&self, config: &Config) -> bool {
        self.agent.iter().any(|agent| {
            agent.served.iter().any(|served| served.card.has_lifecycle())
                || config.holds(&self.identity.caller.name, &agent.name)
        })
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// For a route that reads records in order to decode a send.
    pub fn check_rate(&self) -> Result<(), ProxyError> {
        self.over_rate.map_or(Ok(()), |wait| Err(over_rate(wait)))
    }

    /// For a request that turns out to be no call, and so costs as little as a look at the catalog.
    pub async fn refund(&self, body_bytes: usize, store: &Store) {
        if self.over_rate.is_none() && body_bytes <= MAX_CANCEL_BYTES {
            Limiter::give_back_all(slice::from_ref(&self.identity.limiter), Bucket::Calls, store).await;
        }
    }

    /// Completes the admission. Over the rate, anything but a cancel is refused for that.
    pub async fn with_body(
        self,
        decoded: Result<Decoded, ProxyError>,
        store: &Store,
    ) -> Result<AdmittedCall, ProxyError> {
        if let Some(wait) = self.over_rate {
            let request =
                decoded.as_ref().ok().and_then(|it| it.inbound.read(&mut ReplyFormat::using(Binding::JsonRpc)).ok());
            boxed(|| take_headroom(&self.identity, request.map(|it| it.operation), wait, store)).await?;
        }
        Ok(AdmittedCall { principal: self.principal, agent: self.agent, decoded: decoded?, approval: None })
    }
}

impl AdmittedCall {
    /// For a request that was admitted, and counted against its caller's rate, when it was held.
    pub(super) fn again(identity: Arc<Identity>, agent: &str, inbound: Inbound, approval: Approval) -> Self {
        let addressee = Addressee::InBody { name: agent.into(), bytes: 0 };
        let decoded = Decoded { needs_record: true, ..Decoded::new(inbound, addressee) };
        Self { principal: Principal::of(identity), agent: None, decoded, approval: Some(Box::new(approval)) }
    }

    pub(super) fn into_parts(self) -> (Principal, Option<Arc<Agent>>, Decoded, Option<Box<Approval>>) {
        (self.principal, self.agent, self.decoded, self.approval)
    }
}

pub(super) fn granted_agent(
    snapshot: &Snapshot,
    principal: &Principal,
    name: &str,
    record: &mut AccessRecord,
) -> Result<Arc<Agent>, ProxyError> {
    let agent = cards::find(snapshot, principal, name, record)?;
    if !principal.identity()?.caller.is_granted(&agent.name) {
        return Err(ProxyError::new(Reason::NotGranted, "this caller is not granted this agent"));
    }
    Ok(agent)
}

pub(super) fn limits(identity: &Identity, agent: Option<&Agent>) -> Limits {
    Limits::of([&identity.caller.policy].into_iter().chain(agent.into_iter().flat_map(Agent::policies)))
}

async fn take_headroom(
    identity: &Identity,
    operation: Option<Operation>,
    wait: Duration,
    store: &Store,
) -> Result<(), ProxyError> {
    let taken = match operation {
        Some(Operation::CancelTask) => {
            Limiter::take_all(slice::from_ref(&identity.limiter), Bucket::Headroom, store).await
        }
        _ => Err(wait),
    };
    taken.map_err(over_rate)
}

fn over_rate(wait: Duration) -> ProxyError {
    ProxyError::new(Reason::RateLimited, "this caller is over its rate limit").retry_after(wait)
}

/// Any web page can make a browser post to localhost. Where no token is needed, that would run.
pub fn refuse_foreign_page(config: &Config, headers: &HeaderMap) -> Result<(), ProxyError> {
    let Some(origin) = headers.get(ORIGIN) else { return Ok(()) };
    if config.server.allows_origin(origin.as_bytes()) || *origin == config.public_url.origin().to_string() {
        return Ok(());
    }
    Err(ProxyError::new(Reason::ForeignOrigin, "a page on this origin needs an entry in `cors_origins`"))
}

fn refuse_loop(config: &Config, headers: &HeaderMap) -> Result<(), ProxyError> {
    let hops = headers.get_all(VIA).iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    for (passed, hop) in (1..).zip(hops) {
        if hop.split(u8::is_ascii_whitespace).any(|word| word == config.public_url.id().as_bytes()) {
            return Err(ProxyError::new(Reason::LoopDetected, "the call has passed this proxy before"));
        }
        if passed == MAX_HOPS {
            return Err(ProxyError::new(Reason::LoopDetected, format!("the call has passed {MAX_HOPS} proxies")));
        }
    }
    Ok(())
}
