//! A caller, as one token makes it known.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::claims::Verified;
use super::{Account, Limiter, TokenHash};
use crate::a2a::Operation;
use crate::config::{Caller, Scope};
use crate::store::Credential;

#[derive(Clone)]
pub struct Identity {
    pub caller: Arc<Caller>,
    /// For the log: the caller's name and, for a JWT, a space and its subject.
    pub name: Arc<str>,
    /// Owns tasks: the name and, for a JWT, its issuer.
    pub owner: Arc<str>,
    pub account: Arc<Account>,
    pub limiter: Arc<Limiter>,
    /// `None` for `anonymous`.
    pub token: Option<TokenHash>,
    pub expires: Option<DateTime<Utc>>,
    pub(super) jwt: Option<Arc<Verified>>,
}

/// Why a request has no caller. The text is for the log.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AuthError {
    #[error("no token")]
    Tokenless,
    #[error("unknown token")]
    Unknown,
    #[error("expired token")]
    Expired,
    /// With the caller's name.
    #[error("disabled caller")]
    Disabled(Arc<str>),
    #[error("the JWT is refused: {0}")]
    BadJwt(String),
    /// The token may be good, so its holder must not be told to give it up.
    #[error("{0}")]
    Uncheckable(String),
}

impl Identity {
    pub fn may(&self, operation: Operation) -> bool {
        // Everyone without a token is the same caller, so its list would hold everyone's tasks.
        // And an agent gives its extended card only to those who authenticate (A2A 13.3).
        if matches!(operation, Operation::ListTasks | Operation::GetExtendedCard) && self.token.is_none() {
            return false;
        }
        self.caller.scopes.contains(&scope_of(operation)) && self.missing_token_scope(operation).is_none()
    }

    /// What a JWT's issuer asks for this, and the JWT lacks.
    pub fn missing_token_scope(&self, operation: Operation) -> Option<&str> {
        let issuer = &self.caller.membership.as_ref()?.issuer;
        let needed = issuer.scope_for(scope_of(operation))?;
        (!issuer.finds_scope(needed, self.claims()?)).then_some(needed)
    }

    /// Whether a record's owner is this one, perhaps under a former name.
    pub fn is(&self, owner: &str) -> bool {
        self.caller.aliases.callers.are_same(&self.owner, owner)
    }

    /// Those of a JWT, by which its caller can be found again without the token.
    pub fn claims(&self) -> Option<&Value> {
        self.jwt.as_ref().map(|jwt| &jwt.claims)
    }

    pub fn credential(&self) -> Credential {
        let jwt = self.jwt.as_ref().map(|jwt| (jwt.claims.clone(), jwt.key.fingerprint()));
        Credential { owner: self.owner.clone(), token_hash: self.token.map(TokenHash::to_config), jwt }
    }

    /// Two JWTs are one person's by their subject, whichever callers they stand for. Any other token may be anyone's in its caller.
    pub fn may_be(&self, other: &Credential) -> bool {
        match (self.claims(), &other.jwt) {
            (Some(own), Some((others, _))) => ["iss", "sub"].iter().all(|claim| own[claim] == others[claim]),
            _ => self.caller.aliases.callers.are_same(&self.caller.name, other.caller()),
        }
    }

    pub(super) fn unless_expired(self: &Arc<Self>) -> Result<Arc<Self>, AuthError> {
        if self.expires.is_some_and(|expiry| expiry <= Utc::now()) { Err(AuthError::Expired) } else { Ok(self.clone()) }
    }
}

fn scope_of(operation: Operation) -> Scope {
    if operation.acts() { Scope::Act } else { Scope::Read }
}
