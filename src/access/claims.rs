//! What a JWT says, once it is believed.

use std::sync::Arc;

use serde_json::Value;

use super::{Keyring, TokenHash};
use crate::config::PublicKey;

/// A token whose signature holds.
pub(super) struct Verified {
    pub hash: TokenHash,
    pub claims: Value,
    pub keyring: Arc<Keyring>,
    pub key: Arc<PublicKey>,
}

impl Verified {
    /// OAuth has a `scope` string, ZeroID a `scopes` list, and Microsoft and Okta `scp` as either.
    pub fn has_scope(&self, scope: &str) -> bool {
        ["scope", "scopes", "scp"]
            .iter()
            .flat_map(|name| texts(&self.claims[name]))
            .flat_map(|it| it.split(' '))
            .any(|it| it == scope)
    }
}

/// A claim that may be one text or a list.
pub(super) fn texts(claim: &Value) -> impl Iterator<Item = &str> {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str)
}
