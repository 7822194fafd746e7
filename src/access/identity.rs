//! A caller, as one token makes it known.

use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::jwt::Verified;
use super::{Limiter, TokenHash};
use crate::a2a::Operation;
use crate::config::{Caller, Scope};

#[derive(Clone)]
pub struct Identity {
    pub caller: Arc<Caller>,
    /// Owns tasks: the caller's name and, for a JWT, a space and its subject.
    pub principal: Arc<str>,
    pub limiter: Arc<Limiter>,
    /// `None` for `anonymous`.
    pub token: Option<TokenHash>,
    pub expires: Option<DateTime<Utc>>,
    pub(super) jwt: Option<Arc<Verified>>,
}

/// Why a request has no caller. The text is for the log.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Stranger {
    #[error("no token")]
    Tokenless,
    #[error("unknown token")]
    Unknown,
    #[error("expired token")]
    Expired,
    #[error("the JWT is refused: {0}")]
    BadJwt(String),
    /// The token may be good, so its holder must not be told to give it up.
    #[error("{0}")]
    Uncheckable(String),
}

impl Identity {
    pub fn may(&self, operation: Operation) -> bool {
        // Everyone without a token is the same caller, so its list would hold everyone's tasks.
        if operation == Operation::ListTasks && self.token.is_none() {
            return false;
        }
        let scope = if operation.acts() { Scope::Act } else { Scope::Read };
        let needed = self.caller.membership.as_ref().and_then(|it| it.issuer.scope_for(scope));
        self.caller.scopes.contains(&scope)
            && self.jwt.as_ref().zip(needed).is_none_or(|(jwt, needed)| jwt.has_scope(needed))
    }

    pub fn subject(&self) -> Option<&str> {
        self.principal.get(self.caller.name.len() + 1..)
    }

    pub(super) fn unless_expired(self: &Arc<Self>) -> Result<Arc<Self>, Stranger> {
        if self.expires.is_some_and(|expiry| expiry <= Utc::now()) { Err(Stranger::Expired) } else { Ok(self.clone()) }
    }
}
