//! What an approver sees and decides. It takes the approver's own token.

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{ProxyError, Reason};
use crate::a2a::json::{Json, Strictness};
use crate::a2a::{Field, Operation, State, preview, visible};
use crate::access::{Identity, offload};
use crate::config::{ApprovalRule, Config};
use crate::runtime::SharedState;
use crate::store::{Credential, Event, HeldId, HeldRequest, Hold, Stage};
use crate::tasks::Outcome;

/// Past it, the rest are only counted until some have been decided.
const MAX_LISTED_BYTES: usize = 16 << 20;
const MAX_RACES: usize = 16;

#[derive(Default, Deserialize, Serialize)]
pub struct Inbox {
    /// Oldest first.
    pub approvals: Vec<Pending>,
    /// How many more there are.
    pub more: usize,
    /// Whether any rule names this caller.
    pub is_approver: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Pending {
    pub id: HeldId,
    pub caller: String,
    pub agent: String,
    /// In A2A 1.0.
    pub message: Box<RawValue>,
    pub expires: DateTime<Utc>,
    /// For a reader whose clock may be wrong.
    pub seconds_left: i64,
    /// All that the agent would get, as plain text.
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Approve,
    Deny,
}

pub async fn inbox(shared: &SharedState, config: &Config, approver: &Identity) -> Result<Inbox, ProxyError> {
    let (mut inbox, mut bytes) = (Inbox::default(), 0);
    inbox.is_approver = config.approvals.iter().any(|rule| names(rule, approver));
    let holds = if inbox.is_approver { shared.store.holds().await? } else { Vec::new() };
    for hold in holds.into_iter().filter(|hold| !open_rules(shared, config, approver, hold).is_empty()) {
        if bytes >= MAX_LISTED_BYTES {
            inbox.more += 1;
        } else if let Some(request) = shared.store.held_request(&hold).await? {
            bytes += request.params.get().len();
            inbox.approvals.extend(offload(request.params.get().len(), move || pending(&hold, &request)).await);
        }
    }
    Ok(inbox)
}

/// Returns what has become of the send: `approved`, `denied`, or `waiting` for the yes of another rule.
pub async fn decide_on(
    shared: &SharedState,
    config: &Config,
    approver: &Identity,
    id: &str,
    (verdict, reason): (Verdict, Option<&str>),
) -> Result<&'static str, ProxyError> {
    let not_found =
        || ProxyError::new(Reason::NotFound, "there is no such send, or no rule lets this caller decide on it");
    let id = HeldId::parse(id).ok_or_else(not_found)?;
    let too_late = |agent: &str, sender| match rules_of(shared, config, approver, agent, sender).next() {
        Some(_) => ProxyError::new(Reason::AlreadyDecided, "this send has been decided on, withdrawn or has timed out"),
        None => not_found(),
    };
    for _ in 0..MAX_RACES {
        let Some(mut hold) = shared.store.holds().await?.into_iter().find(|hold| hold.id == id) else {
            let ended = shared.store.ended_hold(id).await?.ok_or_else(not_found)?;
            return Err(too_late(&ended.agent, &ended.credential));
        };
        let rules = open_rules(shared, config, approver, &hold);
        if rules.is_empty() {
            return Err(too_late(&hold.holder.agent, &hold.credential));
        }
        let state = if verdict == Verdict::Approve { "approved" } else { "denied" };
        let event = Event { approver: Some(approver.name.clone()), ..hold.event(state, reason) };
        hold.approved_under.extend(rules.iter().map(|rule| rule.name.clone()));
        let is_last = config
            .approvals_for(hold.credential.caller(), &hold.holder.agent)
            .all(|it| hold.approved_under.contains(&it.name));
        let is_decided = match verdict {
            Verdict::Approve => shared.holds.approve(hold, is_last, event).await?,
            Verdict::Deny => {
                let why = reason.map_or("The message was denied by an approver.".into(), |it| {
                    format!("The message was denied by an approver: {it}")
                });
                shared.holds.end(&hold, None, &Outcome::Held(State::REJECTED, why), Some(event)).await?.is_some()
            }
        };
        if is_decided {
            tracing::info!(approver = &*approver.name, approval = %String::from(id), decision = %state, "a send was decided on");
            return Ok(if is_last || verdict == Verdict::Deny { state } else { "waiting" });
        }
    }
    Err(ProxyError::new(Reason::AlreadyDecided, "too many are deciding on this send at once"))
}

/// Those under which this approver may still say yes or no.
fn open_rules<'c>(shared: &SharedState, config: &'c Config, approver: &Identity, hold: &Hold) -> Vec<&'c ApprovalRule> {
    let is_open = hold.stage == Stage::Waiting && Utc::now() < hold.expires;
    let rules =
        Vec::from_iter(rules_of(shared, config, approver, &hold.holder.agent, &hold.credential).filter(|_| is_open));
    let is_unmet = |rule: &ApprovalRule| !hold.approved_under.contains(&rule.name);
    // If the rule that it still waited for has been removed, it takes another yes.
    let is_stuck = !config.approvals_for(hold.credential.caller(), &hold.holder.agent).any(is_unmet);
    rules.into_iter().filter(|rule| is_stuck || is_unmet(rule)).collect()
}

/// By the present config, so that taking an approver away holds at once.
fn rules_of<'c>(
    shared: &SharedState,
    config: &'c Config,
    approver: &Identity,
    agent: &str,
    sender: &Credential,
) -> std::vec::IntoIter<&'c ApprovalRule> {
    let may_decide = approver.may(Operation::Send)
        && !approver.may_be(sender)
        && shared.stops.check(approver, agent, Operation::GetTask).is_ok();
    Vec::from_iter(config.approvals_for(sender.caller(), agent).filter(|rule| may_decide && names(rule, approver)))
        .into_iter()
}

fn names(rule: &ApprovalRule, approver: &Identity) -> bool {
    rule.approvers.iter().any(|name| **name == *approver.caller.name)
}

fn pending(hold: &Hold, HeldRequest { params, headers, .. }: &HeldRequest) -> Option<Pending> {
    let params = Json::parse(params.get().as_bytes(), Strictness::Unambiguous).ok()?.into_object("params").ok()?;
    let mut fields = preview(&params, headers);
    // A context that the proxy has just named says nothing.
    fields.retain(|field| field.text != hold.id.context_id() || field.label != "contextId");
    Some(Pending {
        id: hold.id,
        caller: visible(&hold.caller),
        agent: hold.holder.agent.to_string(),
        message: RawValue::from_string(params.get("message")?.to_text()).ok()?,
        expires: hold.expires.trunc_subsecs(0),
        seconds_left: (hold.expires - Utc::now()).num_seconds(),
        fields,
    })
}
