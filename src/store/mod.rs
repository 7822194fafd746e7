//! What the proxy remembers across restarts.
//!
//! `tasks.rs`, `webhooks.rs`, `stops.rs` and their like have the operations, each with outcomes
//! of its own. Their rules are written once, as transactions that either backend can run.

mod activity;
mod backend;
mod backlog;
mod clock;
#[cfg(test)]
mod contract;
mod events;
mod format2;
mod handle;
mod history;
mod holds;
mod ids;
mod notes;
mod pairings;
mod quotas;
mod rates;
mod records;
mod redis;
mod sends;
mod sqlite;
mod stops;
mod tasks;
mod usage;
mod webhooks;

use std::sync::Arc;

pub use activity::Tally;
pub use backend::{Bus, Busy, Found, Lockout, Page, Query, Unavailable};
pub use backlog::Creation;
pub use events::{Event, EventKind};
pub use format2::Migration;
pub use handle::{NoRoom, Reader, Store};
pub use history::{USAGE_DAYS, UsageLine};
pub use holds::{Credential, HeldRequest, Hold, HoldStep, Holding, MAX_HOLDS_PER_CALLER, Mapping, Stage, StandIn};
pub use ids::{ContextKey, HeldId, MAX_ID_BYTES, MessageDigest, TaskId};
pub use pairings::Offered;
pub use quotas::Spent;
pub use records::{Context, Delivery, Holder, Host, Pairing, RepeatBy, Sender, Task, TaskKind, Webhook, jwt_owner};
pub use sends::SendEvent;
pub use sqlite::{Restored, back_up, restore};
pub use stops::{Cancellation, Selector, Stop};
pub use tasks::{Claim, Claimed, Ended, Recorded, Started};
pub use usage::fair_share;
pub use webhooks::{Accepted, Added, MAX_RETRY_WAIT};

use crate::config::StateSettings;

/// For a proxy. It refuses a state file that is damaged, and migrates a state of the format before.
pub fn open(settings: &StateSettings, migration: Migration) -> Result<Store, String> {
    if settings.redis.is_none() {
        sqlite::prepare(settings, &migration)?;
    }
    start(settings, Some(migration))
}

/// For a command, which may run beside a proxy of either format: their pairings are the same.
pub fn open_for_command(settings: &StateSettings) -> Result<Store, String> {
    start(settings, None)
}

fn start(settings: &StateSettings, migration: Option<Migration>) -> Result<Store, String> {
    let usage = Arc::new(usage::Usage::new(settings.max_bytes));
    let backlog = Arc::default();
    let backend: Box<dyn backend::Backend> = match &settings.redis {
        Some(redis) => Box::new(redis::Redis::start(redis, settings, &usage, &backlog, migration)?),
        None => Box::new(sqlite::Sqlite::start(settings, &usage, migration.is_some())?),
    };
    Ok(Store::new(backend, backlog, usage))
}
