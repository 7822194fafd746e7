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
    pub(super) lease: Lease,
    /// `None` if the source needs no records.
    pub(super) ledger: Option<Box<Ledger>>,
    pub(super) bounds: Bounds,
    seats: Vec<Seat>,
    pub(super) config: Arc<Config>,
}

/// What a call holds until its last byte is written.
pub struct Tenure {
    pub lease: Lease,
    _seats: Vec<Seat>,
}

impl Permit {
    pub fn into_tenure(self) -> Tenure {
        Tenure { lease: self.lease, _seats: self.seats }
    }
}

pub async fn authorize(
    snapshot: &Snapshot,
    store: &Arc<dyn Store>,
    target: Target,
    mut call: Call,
) -> Result<Permit, Refusal> {
    let Target { identity, agent, bounds } = target;
    let operation = call.operation;
    if !identity.may(operation) {
        let message = match operation {
            Operation::ListTasks if identity.token.is_none() => "listing tasks needs a token",
            _ if operation.acts() => "this caller lacks the scope `act`",
            _ => "this caller lacks the scope `read`",
        };
        return Err(Refusal::new(Reason::ScopeMissing, message));
    }
    // Without a card there is nothing to forward, and so no reason to claim a context.
    let mut ledger = call.plan.as_ref().and_then(|_| Ledger::open(store, &agent, &identity.caller)).map(Box::new);
    if let Some(ledger) = &mut ledger {
        Box::pin(ledger.admit(operation, &call.subjects)).await?;
    }
    let network = &snapshot.setup.network;
    for url in &call.subjects.webhook_urls {
        Box::pin(check_webhook(url, &network.webhooks, &network.dns)).await.map_err(|error| Refusal {
            detail: error.source().map(ToString::to_string),
            ..Refusal::new(Reason::WebhookDenied, format!("the webhook URL is refused: {error}"))
        })?;
    }
    let plan = call.plan.take().ok_or_else(Refusal::no_card)?;
    let placement =
        agent.link.place(&plan.endpoint, ledger.as_ref().and_then(|ledger| ledger.replica.as_deref())).await?;
    if let Some(ledger) = &mut ledger {
        ledger.replica = Some(placement.replica().clone());
    }

    // Last, so that a refused call uses none of the source's quota.
    let holds_seat = operation.sends() || operation.streams();
    let seats = if holds_seat {
        take_seats(&identity.limiter, &agent, operation.sends() && call.subjects.task_id.is_some())?
    } else {
        Vec::new()
    };
    Limiter::take_all(&agent.limiters)
        .map_err(|wait| Refusal::new(Reason::RateLimited, "this agent is over its rate limit").retry_after(wait))?;
    let lease = Lease::new(snapshot, identity, agent, operation, placement);
    Ok(Permit { call, plan, lease, ledger, bounds, seats, config: snapshot.setup.config.clone() })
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
