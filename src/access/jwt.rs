//! Callers that are known by a token from an identity provider.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use chrono::DateTime;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, Validation};
use serde_json::Value;

use super::claims::Verified;
use super::{AuthError, Identity, Keyring, TokenHash};
use crate::config::{Config, Issuer};
use crate::store::jwt_owner;

const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_SUBJECT_BYTES: usize = 512;
/// Past this, all are forgotten and verified again.
const MAX_CACHED: usize = 10_000;
/// For a provider whose clock is ahead. An expiry gets none.
const LEEWAY_SECS: u64 = 30;

pub struct Issuers {
    all: Vec<Trusted>,
    /// A signature costs more than the rest of a call.
    cache: RwLock<HashMap<TokenHash, Arc<Identity>>>,
}

struct Trusted {
    issuer: Arc<Issuer>,
    keyring: Arc<Keyring>,
    members: Vec<Arc<Identity>>,
}

impl Issuers {
    pub(super) fn build<'a>(
        config: &Config,
        callers: impl Iterator<Item = &'a Arc<Identity>> + Clone,
        previous: Option<&Self>,
    ) -> Self {
        let trusted = |issuer: &Arc<Issuer>| {
            let is_same = |it: &&Trusted| {
                it.issuer.name == issuer.name
                    && it.issuer.issuer == issuer.issuer
                    && it.issuer.keys_at == issuer.keys_at
            };
            let keyring = previous.and_then(|it| it.all.iter().find(is_same)).map(|it| it.keyring.clone());
            let is_member =
                |it: &&Arc<Identity>| it.caller.membership.as_ref().is_some_and(|it| it.issuer.name == issuer.name);
            Trusted {
                issuer: issuer.clone(),
                keyring: keyring.unwrap_or_default(),
                members: callers.clone().filter(is_member).cloned().collect(),
            }
        };
        Self { all: config.issuers.values().map(trusted).collect(), cache: RwLock::default() }
    }

    pub fn keyrings(&self) -> impl Iterator<Item = (&Arc<Issuer>, &Arc<Keyring>)> {
        self.all.iter().map(|it| (&it.issuer, &it.keyring))
    }

    pub(super) async fn identify(&self, token: &[u8], hash: TokenHash) -> Result<Arc<Identity>, AuthError> {
        if self.all.is_empty() || !may_be_jwt(token) {
            return Err(AuthError::Unknown);
        }
        let cached = self.cache.read().unwrap_or_else(PoisonError::into_inner).get(&hash).cloned();
        if let Some(identity) = cached.filter(|it| it.jwt.as_ref().is_some_and(|jwt| jwt.keyring.holds(&jwt.key))) {
            return identity.unless_expired();
        }
        let identity = Arc::new(self.identity_of(&Arc::new(self.verify(token, hash).await?))?).unless_expired()?;
        let mut cache = self.cache.write().unwrap_or_else(PoisonError::into_inner);
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(hash, identity.clone());
        Ok(identity)
    }

    /// What a token makes its holder, by this config. It may have expired.
    pub(super) fn identity_of(&self, jwt: &Arc<Verified>) -> Result<Identity, AuthError> {
        if !self.addressed_by(&jwt.claims)?.keyring.holds(&jwt.key) {
            return Err(refused("its key was withdrawn"));
        }
        let member = self.member_for(&jwt.claims)?;
        if !member.caller.enabled {
            return Err(AuthError::Disabled(member.caller.name.clone()));
        }
        let expires = jwt.claims["exp"].as_f64().and_then(|exp| DateTime::from_timestamp(exp as i64, 0));
        let expires = Some(expires.ok_or_else(|| refused("it has no usable `exp`"))?);
        Ok(Identity { token: Some(jwt.hash), expires, jwt: Some(jwt.clone()), ..member })
    }

    /// For a token that was verified earlier, by the key with this fingerprint.
    pub(super) fn recall(&self, hash: TokenHash, claims: &Value, key: &str) -> Result<Identity, AuthError> {
        let Trusted { issuer, keyring, .. } = self.addressed_by(claims)?;
        check_arrived(issuer, keyring)?;
        let key = keyring
            .keys()
            .into_iter()
            .find(|it| it.fingerprint() == key)
            .ok_or_else(|| refused("its key was withdrawn"))?;
        self.identity_of(&Arc::new(Verified { hash, claims: claims.clone(), keyring: keyring.clone(), key }))
    }

    /// The caller that stands for these claims, even if it is disabled.
    pub(super) fn member_for(&self, claims: &Value) -> Result<Identity, AuthError> {
        let trusted = self.addressed_by(claims)?;
        let is_plain = |it: &&str| {
            (1..=MAX_SUBJECT_BYTES).contains(&it.len()) && !it.contains(char::is_control) && it.trim() == *it
        };
        let subject = claims["sub"].as_str().filter(is_plain).ok_or_else(|| refused("it has no usable `sub`"))?;
        let fitting = trusted
            .members
            .iter()
            .filter_map(|it| Some((it.caller.membership.as_ref()?.closeness(subject, claims)?, it)));
        let mut fitting: Vec<_> = fitting.collect();
        fitting.sort_by(|a, b| b.0.cmp(&a.0));
        let member = match &fitting[..] {
            [] => return Err(AuthError::BadJwt(format!("no caller matches the subject `{subject}` and its claims"))),
            [(first, a), (second, b), ..] if first == second => {
                return Err(AuthError::BadJwt(format!("`{}` and `{}` match it equally", a.name, b.name)));
            }
            [(_, closest), ..] => closest,
        };
        let name = format!("{} {subject}", member.name);
        let owner = jwt_owner(&name, &trusted.issuer.issuer).into();
        Ok(Identity { name: name.into(), owner, ..Identity::clone(member) })
    }

    async fn verify(&self, token: &[u8], hash: TokenHash) -> Result<Verified, AuthError> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(refused("it is larger than 16 KiB"));
        }
        let unverified = jsonwebtoken::dangerous::insecure_decode::<Value>(token);
        let unverified = unverified.map_err(|_| refused("it is malformed, or its algorithm is `none` or unknown"))?;
        let Header { alg, kid, crit, .. } = &unverified.header;
        if alg.family() == AlgorithmFamily::Hmac {
            return Err(refused("its algorithm is symmetric"));
        }
        if crit.is_some() || unverified.claims.get("cnf").is_some() {
            return Err(refused("it has `crit` or `cnf`, which ask for checks that the proxy does not make"));
        }
        let Trusted { issuer, keyring, .. } = self.addressed_by(&unverified.claims)?;
        let candidates = || keyring.keys().into_iter().filter(|key| key.fits(kid.as_deref(), *alg));
        if candidates().next().is_none() {
            keyring.ask_again().await;
        }
        check_arrived(issuer, keyring)?;
        let mut validation = Validation::new(*alg);
        (validation.validate_nbf, validation.validate_aud, validation.leeway) = (true, false, LEEWAY_SECS);
        let mut refusal = refused("the issuer has no key with its id and algorithm");
        for key in candidates() {
            refusal = match jsonwebtoken::decode(token, &key.key, &validation).map_err(|error| error.into_kind()) {
                Ok(token) => return Ok(Verified { hash, claims: token.claims, keyring: keyring.clone(), key }),
                Err(ErrorKind::ExpiredSignature) => return Err(AuthError::Expired),
                Err(ErrorKind::ImmatureSignature) => return Err(refused("it is not valid yet")),
                Err(ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name)) => {
                    return Err(AuthError::BadJwt(format!("it has no usable `{name}`")));
                }
                Err(_) => refused("its signature does not hold"),
            };
        }
        Err(refusal)
    }

    fn addressed_by(&self, claims: &Value) -> Result<&Trusted, AuthError> {
        let mut named = self.all.iter().filter(|it| claims["iss"] == it.issuer.issuer).peekable();
        named.peek().ok_or_else(|| refused("its issuer is not in the config"))?;
        named.find(|it| it.issuer.is_audience_of(claims)).ok_or_else(|| refused("it is for another audience"))
    }
}

fn check_arrived(issuer: &Issuer, keyring: &Keyring) -> Result<(), AuthError> {
    let missing = || AuthError::Uncheckable(format!("the keys of the issuer `{}` have not arrived", issuer.name));
    keyring.has_arrived().then_some(()).ok_or_else(missing)
}

/// Its header is JSON, which nearly always starts with `{"` but may have white space anywhere.
fn may_be_jwt(token: &[u8]) -> bool {
    token.starts_with(b"ey") || token.split(|byte| *byte == b'.').count() == 3
}

fn refused(why: &str) -> AuthError {
    AuthError::BadJwt(why.into())
}
