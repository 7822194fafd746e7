//! The part of the status that is read from the store, and so is the same across a fleet.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::SharedState;
use crate::store::{Unavailable, UsageLine};

/// The rest of the status is wanted most when the store is slow.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Each is empty while the store cannot be read.
#[derive(Default, Deserialize, Serialize)]
pub struct Figures {
    pub quotas: Vec<QuotaStatus>,
    pub tokens: Vec<TokenStatus>,
    /// Of the last [`Self::DAYS`].
    pub usage: Vec<UsageLine>,
}

#[derive(Deserialize, Serialize)]
pub struct QuotaStatus {
    /// `caller` or `agent`.
    pub kind: String,
    pub name: String,
    pub sends: String,
    pub remaining: i64,
    pub resets_at: DateTime<Utc>,
}

#[derive(Deserialize, Serialize)]
pub struct TokenStatus {
    /// Its fingerprint.
    pub token: String,
    pub caller: String,
    pub is_paired: bool,
    pub last_used: Option<DateTime<Utc>>,
}

impl Figures {
    pub const DAYS: i64 = 14;

    pub async fn read(shared: &SharedState) -> Self {
        let read = async {
            drop(shared.store.flush_activity(false).await);
            let usage = shared.store.usage_since(Utc::now() - TimeDelta::days(Self::DAYS - 1)).await?;
            Ok(Self { quotas: quotas(shared).await?, tokens: tokens(shared).await?, usage })
        };
        or_empty(read).await
    }

    pub async fn read_quotas(shared: &SharedState) -> Vec<QuotaStatus> {
        or_empty(quotas(shared)).await
    }
}

impl QuotaStatus {
    pub const COLUMNS: [&str; 4] = ["Quota of", "Sends", "Left", "Resets"];

    pub fn row(&self) -> [String; 4] {
        let Self { kind, name, sends, remaining, resets_at } = self;
        [format!("{kind} {name}"), sends.clone(), remaining.to_string(), resets_at.format("%F %R UTC").to_string()]
    }
}

impl TokenStatus {
    pub const COLUMNS: [&str; 4] = ["Token", "Caller", "From", "Last used"];

    pub fn row(&self) -> [String; 4] {
        let used = self.last_used.map_or("never".into(), |at| at.format("%F %T UTC").to_string());
        [self.token.clone(), self.caller.clone(), if self.is_paired { "pairing" } else { "config" }.into(), used]
    }
}

async fn or_empty<T: Default>(read: impl Future<Output = Result<T, Unavailable>>) -> T {
    timeout(TIMEOUT, read).await.ok().and_then(Result::ok).unwrap_or_default()
}

async fn quotas(shared: &SharedState) -> Result<Vec<QuotaStatus>, Unavailable> {
    let (setup, now, mut all) = (shared.snapshot().setup.clone(), Utc::now(), Vec::new());
    for period in BTreeSet::from_iter(setup.limiters.quotas().map(|(_, quota)| quota.period)) {
        let spent = HashMap::<_, _>::from_iter(shared.store.quotas_spent(period, now).await?);
        for (whose, quota) in setup.limiters.quotas().filter(|(_, quota)| quota.period == period) {
            let (kind, name) = whose.split_once(':').unwrap_or_default();
            let remaining = (i64::from(quota.sends) - spent.get(whose).unwrap_or(&0)).max(0);
            let (sends, resets_at) = (quota.to_string(), period.around(now).end);
            all.push(QuotaStatus { kind: kind.into(), name: name.into(), sends, remaining, resets_at });
        }
    }
    all.sort_by(|one, other| (&one.kind, &one.name).cmp(&(&other.kind, &other.name)));
    Ok(all)
}

async fn tokens(shared: &SharedState) -> Result<Vec<TokenStatus>, Unavailable> {
    let (setup, uses) = (shared.snapshot().setup.clone(), shared.store.last_uses().await?);
    let configured = setup.callers.configured_tokens().into_iter().map(|it| (it, false));
    let status = |((token, caller), is_paired): ((String, String), _)| TokenStatus {
        last_used: uses.get(&token).copied(),
        caller: setup.config.aliases.callers.resolve(&caller).into(),
        token,
        is_paired,
    };
    let mut all =
        Vec::from_iter(configured.chain(setup.callers.pairings.tokens().into_iter().map(|it| (it, true))).map(status));
    all.sort_by(|one, other| (&one.caller, &one.token).cmp(&(&other.caller, &other.token)));
    Ok(all)
}
