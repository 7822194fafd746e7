//! The table from tokens to callers.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use secrecy::ExposeSecret;

use super::{Limiter, Limiters, TokenHash};
use crate::a2a::Operation;
use crate::config::{ANONYMOUS, Caller, Config, Diagnostics, Inputs, Scope};

pub struct Callers {
    by_token: HashMap<TokenHash, Arc<Identity>>,
    anonymous: Option<Arc<Identity>>,
}

/// A caller, and the token that it was known by.
pub struct Identity {
    pub caller: Arc<Caller>,
    pub limiter: Arc<Limiter>,
    /// `None` for `anonymous`.
    pub token: Option<TokenHash>,
    expires: Option<DateTime<Utc>>,
}

/// Why a request has no caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stranger {
    #[error("no token")]
    Tokenless,
    #[error("unknown token")]
    Unknown,
    #[error("expired token")]
    Expired,
}

impl Callers {
    /// Never fails: whatever is wrong with a token revokes it.
    pub fn build(config: &Config, limiters: &Limiters, inputs: &mut Inputs, warnings: &mut Diagnostics) -> Self {
        let identity = |caller: &Arc<Caller>, token, expires| {
            Arc::new(Identity { caller: caller.clone(), limiter: limiters.of_caller(&caller.name), token, expires })
        };
        let mut by_token = HashMap::new();
        let mut shared = HashSet::new();
        for caller in config.callers.values() {
            for (hash, expires) in read_tokens(caller, inputs, warnings) {
                match by_token.entry(hash) {
                    Entry::Vacant(slot) => drop(slot.insert(identity(caller, Some(hash), expires))),
                    Entry::Occupied(mut slot) if slot.get().caller.name == caller.name => {
                        let earliest = expires.into_iter().chain(slot.get().expires).min();
                        slot.insert(identity(caller, Some(hash), earliest));
                    }
                    Entry::Occupied(slot) => {
                        shared.insert(hash);
                        let other = &slot.get().caller.name;
                        let place = caller.place.at("tokens");
                        let warning = place.says(format_args!("`{other}` has the same token, so it admits neither"));
                        warnings.push(warning.fix("give each caller its own, from `legation token`"));
                    }
                }
            }
        }
        by_token.retain(|hash, identity| identity.caller.enabled && !shared.contains(hash));
        let anonymous = config.callers.get(ANONYMOUS).filter(|caller| caller.enabled);
        Self { by_token, anonymous: anonymous.map(|caller| identity(caller, None, None)) }
    }

    /// A wrong token is never anonymous.
    pub fn identify(&self, token: Option<TokenHash>) -> Result<&Arc<Identity>, Stranger> {
        let Some(token) = token else { return self.anonymous.as_ref().ok_or(Stranger::Tokenless) };
        let identity = self.by_token.get(&token).ok_or(Stranger::Unknown)?;
        if identity.expires.is_some_and(|expiry| expiry <= Utc::now()) {
            return Err(Stranger::Expired);
        }
        Ok(identity)
    }

    /// Whether the caller can still call at all.
    pub fn admits(&self, caller: &str) -> bool {
        let mut identities = self.by_token.values().chain(&self.anonymous);
        identities.any(|identity| &*identity.caller.name == caller && self.identify(identity.token).is_ok())
    }

    pub fn next_expiry(&self, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.by_token.values().filter_map(|identity| identity.expires).filter(|expiry| *expiry > after).min()
    }
}

impl Identity {
    pub fn may(&self, operation: Operation) -> bool {
        // Everyone without a token is the same caller, so its list would hold everyone's tasks.
        if operation == Operation::ListTasks && self.token.is_none() {
            return false;
        }
        self.caller.scopes.contains(if operation.acts() { &Scope::Act } else { &Scope::Read })
    }
}

fn read_tokens(
    caller: &Caller,
    inputs: &mut Inputs,
    warnings: &mut Diagnostics,
) -> Vec<(TokenHash, Option<DateTime<Utc>>)> {
    let place = caller.place.at("tokens");
    let mut warn = |message: String, fix| {
        if caller.enabled {
            warnings.push(place.says(message).fix(fix));
        }
    };
    if caller.tokens.is_empty() && &*caller.name != ANONYMOUS {
        warn("this caller has no token".into(), "add the line that `legation token` prints");
    }
    let mut tokens = Vec::new();
    for (number, secret) in (1..).zip(&caller.tokens) {
        let lines = secret.resolve_lines(&place, inputs);
        let hashes = lines.iter().flatten().map(|line| TokenHash::from_config(line.expose_secret()));
        for hash in hashes.chain(lines.as_ref().err().cloned().map(Err)) {
            match hash {
                Ok(hash) => tokens.push((hash, secret.expires)),
                Err(reason) => warn(format!("token {number} is revoked: {reason}"), "restore it, or remove the entry"),
            }
        }
        if secret.expires.is_some_and(|expiry| expiry <= Utc::now()) {
            warn(format!("token {number} has expired"), "remove the entry");
        }
    }
    tokens
}
