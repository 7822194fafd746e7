//! Identity providers, and which of their subjects a caller stands for.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::config::file::entries::{CallerEntry, IssuerEntry};
use crate::config::file::patterns::WILDCARDS;
use crate::config::file::scalar::{Parsed, Seconds};
use crate::config::{Address, Diagnostic, Diagnostics, Patterns, Place, Scope, TlsFiles};

/// OAuth has a `scope` string, ZeroID a `scopes` list, and Microsoft and Okta `scp` as either.
const SCOPE_CLAIMS: [&str; 3] = ["scope", "scopes", "scp"];

pub struct Issuer {
    pub name: Arc<str>,
    /// What its tokens have as `iss`, letter for letter.
    pub issuer: String,
    pub audience: Vec<String>,
    pub audience_claim: String,
    scope_claims: Vec<String>,
    pub keys_at: KeysAt,
    pub refresh: Duration,
    pub tls: TlsFiles,
    read_scope: Option<String>,
    act_scope: Option<String>,
    pub place: Place,
}

#[derive(Clone, PartialEq)]
pub enum KeysAt {
    KeySet(Address),
    /// An OpenID configuration, which names the key set.
    Discovery(Address),
}

impl Issuer {
    pub fn compile(name: &str, entry: IssuerEntry, place: Place) -> Result<Self, Diagnostic> {
        let (Parsed(issuer), audience) = (entry.issuer, entry.audience.into_texts());
        if audience.is_empty() || audience.iter().any(String::is_empty) {
            return Err(place.at("audience").says("name the `aud` that tokens for this proxy have"));
        }
        let audience_claim = entry.audience_claim.unwrap_or_else(|| "aud".into());
        let scope_claims = entry.scope_claims.unwrap_or_else(|| SCOPE_CLAIMS.map(Into::into).into());
        for (key, names) in [("audience_claim", slice::from_ref(&audience_claim)), ("scope_claims", &scope_claims)] {
            if names.is_empty() || names.iter().any(|name| name.is_empty() || name.trim() != name) {
                return Err(place.at(key).says("this names no claim").fix("name one, or remove the line"));
            }
        }
        let discovery = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let keys_at = match entry.jwks_url {
            Some(Parsed(address)) => KeysAt::KeySet(address),
            None => {
                KeysAt::Discovery(discovery.parse().map_err(|why| place.at("issuer").says(why).fix("add `jwks_url`"))?)
            }
        };
        if keys_at.address().origin().host().is_none() {
            return Err(place.says("keys are fetched over http or https"));
        }
        Ok(Self {
            name: name.into(),
            issuer,
            audience,
            audience_claim,
            scope_claims,
            keys_at,
            refresh: entry.refresh_secs.map_or(Duration::from_secs(300), Seconds::duration),
            tls: TlsFiles::for_client(&entry.tls, place.at("tls"))?,
            read_scope: entry.read_scope,
            act_scope: entry.act_scope,
            place,
        })
    }

    pub fn warn_of_unmatchable(&self, warnings: &mut Diagnostics) {
        for (key, scope) in [("read_scope", &self.read_scope), ("act_scope", &self.act_scope)] {
            if scope.as_ref().is_some_and(|scope| scope.is_empty() || scope.contains(char::is_whitespace)) {
                warnings.push(self.place.at(key).says("no token can hold this scope").fix("name one, without spaces"));
            }
        }
    }

    pub fn is_audience_of(&self, claims: &Value) -> bool {
        values(claims, &self.audience_claim).iter().any(|value| self.audience.iter().any(|own| value == own))
    }

    pub fn finds_scope(&self, scope: &str, claims: &Value) -> bool {
        self.scope_claims.iter().any(|name| match claim(claims, name) {
            Some(Value::String(text)) => text.split(' ').any(|it| it == scope),
            // An item of a list may be a role's name, with spaces of its own.
            _ => values(claims, name).iter().any(|it| it == scope),
        })
    }

    /// The scope that a token must hold for this.
    pub fn scope_for(&self, scope: Scope) -> Option<&str> {
        if scope == Scope::Act { &self.act_scope } else { &self.read_scope }.as_deref()
    }

    /// Those that it asks of a token for anything.
    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        Scope::ALL.into_iter().filter_map(|scope| self.scope_for(scope))
    }
}

impl KeysAt {
    pub fn address(&self) -> &Address {
        let (Self::KeySet(address) | Self::Discovery(address)) = self;
        address
    }
}

/// The tokens of an issuer that one caller stands for.
pub struct Membership {
    pub issuer: Arc<Issuer>,
    pub subjects: Patterns,
    pub claims: BTreeMap<String, Value>,
}

impl Membership {
    pub fn compile(
        entry: &mut CallerEntry,
        issuers: &BTreeMap<String, Arc<Issuer>>,
        place: &Place,
    ) -> Result<Option<Self>, Diagnostic> {
        let claims = std::mem::take(&mut entry.claims.0);
        // An issuer may have the whole world as its subjects, so all of them must be asked for.
        let subjects = entry.subjects.take().or_else(|| (!claims.is_empty()).then(Patterns::all));
        if claims.values().any(|value| value.is_array() || value.is_object() || value.is_null()) {
            let fix = "put a dotted name in quotes, as in \"realm_access.roles\"";
            let error = place.at("claims").says("a claim's value is one text, number or boolean");
            return Err(if claims.values().any(Value::is_object) { error.fix(fix) } else { error });
        }
        match (&entry.issuer, subjects) {
            (None, None) => Ok(None),
            (None, Some(_)) => Err(place.says("`subjects` and `claims` need an `issuer`")),
            (Some(_), None) => {
                let fix =
                    format!("add `claims`, or {} for everyone that it knows", place.setting("subjects", "[\"*\"]"));
                Err(place.at("issuer").says("say which of its tokens this caller stands for").fix(fix))
            }
            (Some(name), Some(subjects)) => {
                let undefined = || place.at("issuer").says("this must be the NAME of an [issuers.NAME] table");
                Ok(Some(Self { issuer: issuers.get(name).ok_or_else(undefined)?.clone(), subjects, claims }))
            }
        }
    }

    /// How closely it fits a token, if at all. The closest caller gets the token.
    pub fn closeness(&self, subject: &str, claims: &Value) -> Option<impl Ord + use<>> {
        let holds = |(name, wanted): (&String, &Value)| values(claims, name).contains(wanted);
        let narrows = !self.subjects.globs().iter().any(|glob| glob.as_str() == "*");
        let matching = self.subjects.globs().iter().filter(|glob| glob.matches(subject));
        let spelled = matching.filter_map(|glob| glob.as_str().find(WILDCARDS)).max();
        (self.subjects.matches(subject) && self.claims.iter().all(holds)).then_some((
            self.subjects.lists(subject),
            self.claims.len() + usize::from(narrows),
            spelled,
        ))
    }
}

/// Of a claim, which may be one value or a list.
fn values<'c>(claims: &'c Value, name: &str) -> &'c [Value] {
    claim(claims, name).map_or(&[], |claim| claim.as_array().map_or(slice::from_ref(claim), Vec::as_slice))
}

/// A dotted name reaches into objects. Keys may hold dots too, as URLs do, so the whole name comes first.
fn claim<'c>(claims: &'c Value, name: &str) -> Option<&'c Value> {
    let nested = || name.match_indices('.').find_map(|(at, _)| claim(claims.get(&name[..at])?, &name[at + 1..]));
    claims.get(name).or_else(nested)
}
