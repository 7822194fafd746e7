//! Step 4: whether this caller may make this call now.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use super::parse::Plan;
use super::{Call, Reason, Refusal, Target};
use crate::a2a::Operation;
use crate::access::{Limiter, Seat};
use crate::catalog::Agent;
use crate::config::{Bounds, Config};
use crate::egress::check_webhook;
use crate::runtime::{Lease, Snapshot};
use crate::store::Store;
use crate::tasks::Ledger;

/// A call that has passed every check and been counted against every limit.
pub struct Permit {
    pub(super) call: Call,
    pub(super) plan: Plan,
    /// `None` if the source needs no records.
    pub(super) ledger: Option<Box<Ledger>>,
    pub(super) bounds: Bounds,
    pub tenure: Arc<Tenure>,
    pub(super) config: Arc<Config>,
}

/// What a call holds until its last byte is written.
pub struct Tenure {
    pub lease: Lease,
    _seats: Vec<Seat>,
}

impl Permit {
    pub(super) fn lease(&self) -> &Lease {
        &self.tenure.lease
    }
}

pub async fn authorize(
    snapshot: &Snapshot,
    store: &Arc<dyn Store>,
    target: Target,
    mut call: Call,
) -> Result<Arc<Permit>, Refusal> {
    let operation = call.operation;
    let is_local = target.is_answered_by_proxy(operation);
    let Target { identity, agent, bounds, needs_records } = target;
    let is_hosted = agent.link.source.is_hosted;
    if !identity.may(operation) {
        let message = match operation {
            Operation::ListTasks if identity.token.is_none() => "listing tasks needs a token",
            _ if operation.acts() => "this caller lacks the scope `act`",
            _ => "this caller lacks the scope `read`",
        };
        let message = identity
            .missing_token_scope(operation)
            .map_or(message.into(), |scope| format!("this token lacks the scope `{scope}`"));
        return Err(Refusal::new(Reason::ScopeMissing, message));
    }
    // Without a card there is nothing to forward, and so no reason to claim a context.
    let needs_ledger = (needs_records || call.kept.is_some()) && call.plan.is_some();
    let mut ledger = needs_ledger.then(|| Box::new(Ledger::open(store, &agent, &identity)));
    if let Some(ledger) = &mut ledger {
        Box::pin(ledger.admit(operation, &call.subjects)).await?;
    }
    let way_out = &snapshot.setup.network.webhooks;
    for url in &call.subjects.webhook_urls {
        Box::pin(check_webhook(url, &way_out.guard, &way_out.dns)).await.map_err(|error| Refusal {
            detail: error.source().map(ToString::to_string),
            ..Refusal::new(Reason::WebhookDenied, format!("the webhook URL is refused: {error}"))
        })?;
    }
    let plan = call.plan.take().ok_or_else(Refusal::no_card)??;
    let home = ledger.as_ref().filter(|_| !is_hosted).and_then(|ledger| ledger.replica.as_deref());
    let mut placement =
        if is_local { agent.link.place_nowhere() } else { agent.link.place(&plan.endpoint, home).await? };
    if let Some(ledger) = ledger.as_mut().filter(|_| !is_hosted) {
        ledger.replica = Some(placement.replica().clone());
        if agent.link.source.reach.replicas.len() > 1
            && let Some(home) = Box::pin(ledger.place_context()).await?
        {
            placement = agent.link.place(&plan.endpoint, Some(&home)).await?;
            ledger.replica = Some(home);
        }
        ledger.webhook = call.kept.as_ref().and_then(|kept| kept.webhook.clone()).filter(|_| operation.sends());
    }

    // Last, so that a refused call uses none of the source's quota.
    let holds_seat = operation.sends() || operation.streams();
    let seats = if holds_seat {
        take_seats(&identity.limiter, &agent, operation.sends() && call.subjects.task_id.is_some())?
    } else {
        Vec::new()
    };
    Limiter::take_all(if is_local && is_hosted { &[] } else { &agent.limiters }, &**store)
        .await
        .map_err(|wait| Refusal::new(Reason::RateLimited, "this agent is over its rate limit").retry_after(wait))?;
    let lease = Lease::new(snapshot, identity, agent, operation, placement);
    let tenure = Arc::new(Tenure { lease, _seats: seats });
    Ok(Arc::new(Permit { call, plan, ledger, bounds, tenure, config: snapshot.setup.config.clone() }))
}

fn take_seats(caller: &Limiter, agent: &Agent, is_reply: bool) -> Result<Vec<Seat>, Refusal> {
    let limiters = [("caller", caller)].into_iter().chain(agent.limiters.iter().map(|limiter| ("agent", &**limiter)));
    let seat = |(whose, limiter): (&str, &Limiter)| {
        limiter.seat(is_reply).ok_or_else(|| {
            let message = format!("this {whose} has as many calls in flight as its policy allows");
            Refusal::new(Reason::TooManyConcurrent, message).retry_after(Duration::from_secs(1))
        })
    };
    limiters.map(seat).collect()
}
