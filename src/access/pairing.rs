//! Trades single-use codes for tokens, and keeps a copy of the store's table of both.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use chrono::Utc;

use super::lockout::Lockouts;
use super::{TokenHash, random_hex};
use crate::store::{Event, EventKind, Offered, Pairing, Store, Unavailable};

/// Tells a paired token from others, which are not worth a look in the store.
pub(super) const TOKEN_PREFIX: &str = "lgp_";
const CODE_LIFETIME_SECS: i64 = 600;
/// How long a caller may be missing from the config before its pairings are revoked.
const MAX_ABSENCE_SECS: i64 = 600;
const MAX_DEVICE_LETTERS: usize = 100;

#[derive(Default)]
pub struct Pairings {
    table: ArcSwap<Table>,
    is_current: AtomicBool,
    lockouts: Lockouts,
}

#[derive(Default)]
struct Table {
    version: Option<i64>,
    asked_at: Option<Instant>,
    offers: HashMap<TokenHash, Pairing>,
    tokens: HashMap<TokenHash, Pairing>,
    /// Those that have a token.
    callers: HashSet<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum PairingError {
    #[error("the pairing code is wrong, used or expired")]
    WrongCode,
    #[error("too many wrong pairing codes from this address")]
    LockedOut(Duration),
    #[error("pairing is not possible now")]
    Unavailable(#[from] Unavailable),
}

/// Returns the code.
pub async fn offer(store: &Store, caller: &str) -> Result<String, String> {
    let code = random_hex::<16>()?;
    let pairing = Pairing {
        id: random_hex::<6>()?,
        caller: caller.into(),
        hash: TokenHash::of(code.as_bytes()).to_config(),
        is_redeemed: false,
        at: Utc::now().timestamp() + CODE_LIFETIME_SECS,
        device: None,
        absent_since: None,
    };
    match store.offer_pairing(pairing).await.map_err(|cause| cause.to_string())? {
        Offered::Kept => Ok(code),
        Offered::TooMany => Err("there are as many pairings as there may be; revoke some".into()),
    }
}

/// A token goes by its fingerprint, and a code by its id.
pub fn name_pairing(pairing: &Pairing) -> String {
    let token = TokenHash::from_config(&pairing.hash).ok().filter(|_| pairing.is_redeemed);
    token.map_or_else(|| pairing.id.clone(), TokenHash::name)
}

pub fn pairing_event(pairing: &Pairing, state: &str) -> Event {
    let (caller, token) = (pairing.caller.as_str().into(), pairing.is_redeemed.then(|| name_pairing(pairing).into()));
    Event { caller: Some(caller), token, state: Some(state.into()), ..Event::now(EventKind::Pair) }
}

impl Pairings {
    /// The fingerprint and the caller of each.
    pub fn tokens(&self) -> Vec<(String, String)> {
        self.table.load().tokens.iter().map(|(hash, pairing)| (hash.name(), pairing.caller.clone())).collect()
    }

    /// Returns the version that is now held.
    pub async fn refresh(&self, store: &Store) -> Result<Option<i64>, Unavailable> {
        let asked_at = Some(Instant::now());
        let known = self.table.load().version;
        let changed = store.pairings(known).await.inspect_err(|_| self.is_current.store(false, Relaxed))?;
        if let Some((version, pairings)) = changed {
            let mut table = Table { version: Some(version), asked_at, ..Table::default() };
            pairings.into_iter().for_each(|pairing| table.add(pairing));
            let table = Arc::new(table);
            self.table.rcu(|held| if held.asked_at > asked_at { held } else { &table }.clone());
        }
        self.is_current.store(true, Relaxed);
        Ok(self.table.load().version)
    }

    /// Returns the pairing and its token. The store picks the one winner of a race.
    pub async fn redeem(
        &self,
        store: &Store,
        client: IpAddr,
        code: &str,
        device: Option<&str>,
        can_pair: impl Fn(&str) -> bool,
    ) -> Result<(Pairing, String), PairingError> {
        self.lockouts.check(client, Instant::now()).map_err(PairingError::LockedOut)?;
        self.refresh(store).await?;
        let now = Utc::now().timestamp();
        let offer = self.table.load().offers.get(&TokenHash::of(code.trim().as_bytes())).cloned();
        let offer = offer.filter(|offer| now < offer.at && can_pair(&offer.caller));
        self.lockouts.attempt(client, offer.is_some(), store).await?.map_err(PairingError::LockedOut)?;
        let token = format!("{TOKEN_PREFIX}{}", random_hex::<32>().map_err(Unavailable)?);
        let pairing = Pairing {
            hash: TokenHash::of(token.as_bytes()).to_config(),
            is_redeemed: true,
            at: now,
            device: device.map(|name| name.chars().take(MAX_DEVICE_LETTERS).collect()),
            ..offer.ok_or(PairingError::WrongCode)?
        };
        store.redeem_pairing(pairing.clone()).await?.map_err(|_| PairingError::WrongCode)?;
        store.activity.note(pairing_event(&pairing, "paired"));
        Ok((pairing, token))
    }

    /// Revokes the pairings of callers that have long been out of the config, so that the name can
    /// be given to someone else. The store keeps since when, which holds across restarts.
    pub async fn track_absences(&self, store: &Store, is_defined: impl Fn(&str) -> bool) -> Result<(), Unavailable> {
        let (table, now) = (self.table.load_full(), Utc::now().timestamp());
        for pairing in table.tokens.values() {
            let (Pairing { id, caller, .. }, is_absent) = (pairing, !is_defined(&pairing.caller));
            if has_lapsed(pairing) {
                if store.revoke_pairing(id).await?.is_ok() {
                    store.activity.note(pairing_event(pairing, "revoked"));
                    let token = name_pairing(pairing);
                    tracing::info!(%token, caller, "a pairing is revoked, since its caller was out of the config");
                }
            } else if is_absent != pairing.absent_since.is_some() {
                store.update_pairing(Pairing { absent_since: is_absent.then_some(now), ..pairing.clone() }).await?;
            }
        }
        Ok(())
    }

    /// Whether the last look at the store succeeded.
    pub(super) fn is_current(&self) -> bool {
        self.is_current.load(Relaxed)
    }

    pub(super) fn caller_of(&self, token: TokenHash) -> Option<String> {
        self.table.load().tokens.get(&token).filter(|it| !has_lapsed(it)).map(|it| it.caller.clone())
    }

    /// True too while that cannot be known.
    pub(super) fn may_have(&self, caller: &str) -> bool {
        !self.is_current() || self.table.load().callers.contains(caller)
    }
}

fn has_lapsed(pairing: &Pairing) -> bool {
    pairing.absent_since.is_some_and(|since| Utc::now().timestamp() - since >= MAX_ABSENCE_SECS)
}

impl Table {
    fn add(&mut self, pairing: Pairing) {
        let Ok(hash) = TokenHash::from_config(&pairing.hash) else { return };
        if pairing.is_redeemed {
            self.callers.insert(pairing.caller.clone());
            self.tokens.insert(hash, pairing);
        } else {
            self.offers.insert(hash, pairing);
        }
    }
}
