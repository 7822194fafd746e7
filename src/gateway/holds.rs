//! Watches every held send: sends those that are approved, and ends those that may no longer be sent.
//!
//! Every proxy of a fleet does. The store lets only one of them take each step.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use tokio::task::JoinHandle;

use super::release::{reject, release};
use crate::a2a::Operation;
use crate::access::AuthError;
use crate::config::Source;
use crate::runtime::SharedState;
use crate::store::{HeldId, Hold, Stage, Unavailable};
use crate::tasks::Outcome;

const MIN_INTERVAL: Duration = Duration::from_millis(250);
/// A proxy at which the caller waits has this long to be the one that sends, and so to pass on each event.
const HEAD_START: TimeDelta = TimeDelta::milliseconds(750);
/// A new caller or grant may not have reached every proxy of a fleet before then.
const SPREAD: TimeDelta = TimeDelta::seconds(1);

pub async fn watch_holds(shared: Arc<SharedState>) {
    let mut releases = HashMap::<HeldId, JoinHandle<()>>::new();
    loop {
        let started = Instant::now();
        releases.retain(|_, release| !release.is_finished());
        // The store logs its own errors.
        for hold in shared.holds.all().await.unwrap_or_default() {
            if !releases.contains_key(&hold.id) && look_at(&shared, &hold).await.unwrap_or(false) {
                releases.insert(hold.id, tokio::spawn(release(shared.clone(), hold)));
            }
        }
        // Looking takes at most a fifth of the time.
        tokio::time::sleep(started.elapsed() * 4).await;
        shared.holds.changed(MIN_INTERVAL).await;
    }
}

/// Returns whether this process should send it now.
async fn look_at(shared: &SharedState, hold: &Hold) -> Result<bool, Unavailable> {
    let now = Utc::now();
    let (state, why) = match &hold.stage {
        Stage::Sending(mark) => {
            if shared.holds.is_cut_off(hold, mark).await? {
                shared.holds.end(hold, None, &Outcome::CutOff, None).await?;
            }
            return Ok(false);
        }
        Stage::Waiting if hold.expires <= now => ("expired", "nobody approved it in time".into()),
        Stage::Approved(_) if hold.expires <= now => {
            ("expired", "it was approved, but the agent could not take it in time".into())
        }
        _ if now - hold.sent_at >= SPREAD
            && let Some(why) = why_not(shared, hold).await =>
        {
            ("rejected", why)
        }
        Stage::Waiting => return Ok(false),
        Stage::Approved(at) => {
            return Ok(shared.holds.has_waiter(hold.task_id) || shared.is_ready() && now - *at >= HEAD_START);
        }
    };
    reject(shared, hold, state, &why).await.map(|_| false)
}

/// What would refuse the send for good, if it were made now.
async fn why_not(shared: &SharedState, hold: &Hold) -> Option<String> {
    let setup = shared.snapshot().setup.clone();
    let agent = setup.config.aliases.sources.resolve(&hold.holder.agent);
    Some(match setup.callers.recall(&hold.credential, &shared.store).await {
        Err(AuthError::Uncheckable(_)) => return None,
        Err(_) => "its token was revoked or has expired".into(),
        Ok(it) if !it.caller.is_granted(&agent) || !it.may(Operation::Send) => {
            "its caller may no longer send to this agent".into()
        }
        Ok(_) if !Source::could_publish(&setup.config.sources, &agent) => "the agent was withdrawn".into(),
        Ok(identity) => shared.stops.check(&identity, &agent, Operation::Send).err()?.to_string(),
    })
}
