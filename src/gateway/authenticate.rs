//! Step 1: who is asking.

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;

use super::{ProxyError, Reason};
use crate::access::{Account, AuthError, Identity, TokenHash};
use crate::boxed::boxed;
use crate::config::{Caller, Source};
use crate::runtime::Snapshot;
use crate::store::Store;
use crate::telemetry::AccessRecord;

/// Someone with a valid token or with none. Without one, only `anonymous` has an identity.
pub struct Principal(Option<Arc<Identity>>);

impl Principal {
    pub(super) fn of(identity: Arc<Identity>) -> Self {
        Self(Some(identity))
    }

    pub fn caller(&self) -> Option<&Caller> {
        self.0.as_ref().map(|identity| &*identity.caller)
    }

    pub fn shared_caller(&self) -> Option<Arc<Caller>> {
        self.0.as_ref().map(|identity| identity.caller.clone())
    }

    pub(super) fn identity(&self) -> Result<&Arc<Identity>, ProxyError> {
        Ok(self.0.as_ref().ok_or(AuthError::Tokenless)?)
    }

    /// Its caller's if it has a token, and else that of its address.
    pub fn account(&self, snapshot: &Snapshot, record: &AccessRecord) -> Arc<Account> {
        self.require_token().map_or_else(|_| snapshot.setup.accounts.of_address(record.client), |it| it.account.clone())
    }

    pub fn require_token(&self) -> Result<&Identity, ProxyError> {
        Ok(self.0.as_deref().filter(|identity| identity.token.is_some()).ok_or(AuthError::Tokenless)?)
    }

    pub fn token_holder(&self) -> Option<&Caller> {
        self.0.as_ref().filter(|identity| identity.token.is_some()).map(|identity| &*identity.caller)
    }
}

/// A request that has come by a link has that link's `credential`, whatever its headers say.
pub async fn authenticate(
    snapshot: &Snapshot,
    store: &Store,
    (headers, credential): (&HeaderMap, Option<&TokenHash>),
    record: &mut AccessRecord,
) -> Result<Principal, ProxyError> {
    let callers = &snapshot.setup.callers;
    let identity = match bearer_token(headers) {
        _ if let Some(hash) = credential => {
            record.token_fingerprint = Some(hash.fingerprint());
            callers.identify(Some(*hash))
        }
        Ok(Some(token)) => {
            let hash = TokenHash::of(token);
            record.token_fingerprint = Some(hash.fingerprint());
            match callers.identify(Some(hash)) {
                Err(AuthError::Unknown) => boxed(|| callers.identify_unlisted(token, hash, store)).await,
                identity => identity,
            }
        }
        Ok(None) => callers.identify(None),
        Err(error) => Err(error),
    };
    if !identity.as_ref().is_ok_and(|identity| identity.token.is_some()) {
        boxed(|| count_unauthenticated(snapshot, store, record)).await?;
    }
    match identity {
        Ok(identity) => {
            record.caller = Some(identity.name.clone());
            if let Some(token) = identity.token.filter(|_| identity.claims().is_none()) {
                store.activity.note_token(token.fingerprint());
            }
            Ok(Principal(Some(identity)))
        }
        Err(AuthError::Tokenless) => Ok(Principal(None)),
        Err(error) => {
            if let AuthError::Disabled(caller) = &error {
                record.caller = Some(caller.clone());
            }
            Err(error.into())
        }
    }
}

/// For a peer that wants to open its link. Also returns the token, by which the link has to stay allowed.
pub async fn authenticate_link(
    snapshot: &Snapshot,
    store: &Store,
    headers: &HeaderMap,
    record: &mut AccessRecord,
) -> Result<(Arc<Source>, TokenHash), ProxyError> {
    let identify = async {
        let token = bearer_token(headers)?.ok_or(AuthError::Tokenless)?;
        let hash = TokenHash::of(token);
        record.token_fingerprint = Some(hash.fingerprint());
        Ok::<_, AuthError>((snapshot.setup.callers.identify_link(token, hash, store).await?.clone(), hash))
    };
    let identified = identify.await;
    match &identified {
        Ok((_, token)) => store.activity.note_token(token.fingerprint()),
        Err(_) => count_unauthenticated(snapshot, store, record).await?,
    }
    Ok(identified?)
}

/// Counts a request without a valid token against its address.
pub async fn count_unauthenticated(
    snapshot: &Snapshot,
    store: &Store,
    record: &AccessRecord,
) -> Result<(), ProxyError> {
    snapshot.setup.limiters.take_unauthenticated(record.client, store).await.map_err(|wait| {
        ProxyError::new(Reason::RateLimited, "too many requests without a valid token from this address")
            .retry_after(wait)
    })
}

fn bearer_token(headers: &HeaderMap) -> Result<Option<&[u8]>, AuthError> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    let Some(value) = values.next() else { return Ok(None) };
    match value.as_bytes().split_at_checked("Bearer ".len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"Bearer ") && values.next().is_none() => {
            Some(token.trim_ascii()).filter(|token| !token.is_empty()).map(Some).ok_or(AuthError::Unknown)
        }
        _ => Err(AuthError::Unknown),
    }
}
