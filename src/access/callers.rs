//! The table from tokens to callers.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::pairing::TOKEN_PREFIX;
use super::token::read_tokens;
use super::{Accounts, AuthError, Identity, Issuers, Limiters, LinkTokens, Pairings, TokenHash, paired_peer};
use crate::config::{ANONYMOUS, Aliases, Caller, Config, Diagnostics, Inputs, Source};
use crate::store::{Credential, Store};

pub struct Callers {
    by_token: foldhash::HashMap<TokenHash, Arc<Identity>>,
    /// Each enabled caller, as it is before any token is added.
    by_name: HashMap<Arc<str>, Arc<Identity>>,
    /// When the last of a caller's configured tokens expires.
    admitted_until: HashMap<Arc<str>, DateTime<Utc>>,
    /// So that the log can name them.
    disabled: HashSet<Arc<str>>,
    aliases: Arc<Aliases>,
    pub pairings: Arc<Pairings>,
    pub issuers: Issuers,
    pub links: LinkTokens,
}

pub enum Standing {
    Admitted(Arc<Caller>),
    /// The caller is missing, disabled or without a token, as it is while a file is being rewritten.
    Absent,
    /// The caller is there, and no longer stands for this subject.
    ShutOut,
}

impl Callers {
    /// Never fails: whatever is wrong with a token revokes it. `hubs` has the credential of each link's caller.
    pub fn build(
        config: &Arc<Config>,
        hubs: &HashMap<&str, TokenHash>,
        limiters: &Limiters,
        accounts: &Accounts,
        previous: Option<&Self>,
        inputs: &mut Inputs,
        warnings: &mut Diagnostics,
    ) -> Self {
        let identity = |caller: &Arc<Caller>, token, expires| {
            let (name, owner) = (caller.name.clone(), caller.name.clone());
            let (limiter, account) = (limiters.of_caller(&name), accounts.of_caller(&name));
            Arc::new(Identity { caller: caller.clone(), name, owner, account, limiter, token, expires, jwt: None })
        };
        let mut by_token = foldhash::HashMap::default();
        let mut shared = HashSet::new();
        for caller in config.callers.values() {
            let tokens =
                read_tokens(&caller.tokens, &caller.place.at("tokens"), inputs, caller.enabled.then_some(warnings));
            for (hash, expires) in tokens.into_iter().chain(hubs.get(&*caller.name).map(|hash| (*hash, None))) {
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
        let links = LinkTokens::build(config, |hash| by_token.contains_key(hash), inputs, warnings);
        by_token.retain(|hash, _| !shared.contains(hash) && !links.shared.contains(hash));
        let mut admitted_until = HashMap::new();
        for identity in by_token.values() {
            let until = admitted_until.entry(identity.caller.name.clone()).or_default();
            *until = identity.expires.unwrap_or(DateTime::<Utc>::MAX_UTC).max(*until);
        }
        let enabled = config.callers.values().filter(|caller| caller.enabled);
        let by_name: HashMap<_, _> =
            enabled.map(|caller| (caller.name.clone(), identity(caller, None, None))).collect();
        // Disabled ones too: their subjects must not fall through to a broader caller.
        let members = config.callers.values().filter(|caller| caller.membership.is_some());
        let members: Vec<_> = members.map(|caller| identity(caller, None, None)).collect();
        Self {
            issuers: Issuers::build(config, members.iter(), previous.map(|it| &it.issuers)),
            pairings: previous.map(|it| it.pairings.clone()).unwrap_or_default(),
            links,
            by_token,
            by_name,
            admitted_until,
            disabled: config.callers.values().filter(|it| !it.enabled).map(|it| it.name.clone()).collect(),
            aliases: config.aliases.clone(),
        }
    }

    /// By the config alone. A wrong token is never anonymous.
    pub fn identify(&self, token: Option<TokenHash>) -> Result<Arc<Identity>, AuthError> {
        match token {
            Some(token) => match self.by_token.get(&token).ok_or(AuthError::Unknown)? {
                identity if identity.caller.enabled => identity.unless_expired(),
                identity => Err(AuthError::Disabled(identity.name.clone())),
            },
            None => self.by_name.get(ANONYMOUS).cloned().ok_or(AuthError::Tokenless),
        }
    }

    /// For a token that the config does not list: one from pairing, or a JWT.
    pub async fn identify_unlisted(
        &self,
        token: &[u8],
        hash: TokenHash,
        store: &Store,
    ) -> Result<Arc<Identity>, AuthError> {
        if !token.starts_with(TOKEN_PREFIX.as_bytes()) {
            return self.issuers.identify(token, hash).await;
        }
        self.identify_paired(hash, store).await
    }

    /// The peer whose link a token opens.
    pub async fn identify_link(&self, token: &[u8], hash: TokenHash, store: &Store) -> Result<&Arc<Source>, AuthError> {
        if token.starts_with(TOKEN_PREFIX.as_bytes()) {
            self.look_up_paired(hash, store).await?;
        }
        self.links.peer_of(hash, &self.pairings).ok_or(AuthError::Unknown)
    }

    /// Another proxy may have issued it a moment ago.
    async fn look_up_paired(&self, hash: TokenHash, store: &Store) -> Result<(), AuthError> {
        if !self.pairings.is_current() || self.pairings.caller_of(hash).is_none() {
            self.pairings.refresh(store).await.map_err(|cause| AuthError::Uncheckable(cause.to_string()))?;
        }
        Ok(())
    }

    async fn identify_paired(&self, hash: TokenHash, store: &Store) -> Result<Arc<Identity>, AuthError> {
        self.look_up_paired(hash, store).await?;
        let disabled = || self.disabled.get(&*self.aliases.callers.resolve(&self.pairings.caller_of(hash)?)).cloned();
        self.paired(hash).ok_or_else(|| disabled().map_or(AuthError::Unknown, AuthError::Disabled))
    }

    /// What the token of an open call makes it now. A JWT's expiry refuses only new calls: clients
    /// repeat a request that gets 401, and the agent would act twice.
    pub fn confirm(&self, identity: &Identity) -> Option<Arc<Identity>> {
        let now = match (&identity.jwt, identity.token) {
            (Some(jwt), _) => self.issuers.identity_of(jwt).ok().map(Arc::new),
            (None, token) => self.identify(token).ok().or_else(|| self.paired(token?)),
        };
        now.filter(|now| now.is(&identity.owner))
    }

    /// The same for a held send, whose caller's request is long over.
    pub async fn recall(&self, credential: &Credential, store: &Store) -> Result<Arc<Identity>, AuthError> {
        let token =
            credential.token_hash.as_deref().map(TokenHash::from_config).transpose().map_err(|_| AuthError::Unknown)?;
        let identity = match (&credential.jwt, token, self.identify(token)) {
            (Some((claims, key)), Some(token), _) => Arc::new(self.issuers.recall(token, claims, key)?),
            (None, Some(token), Err(AuthError::Unknown)) => self.identify_paired(token, store).await?,
            (.., identity) => identity?,
        };
        Some(identity).filter(|it| it.is(&credential.owner)).ok_or(AuthError::Unknown)
    }

    /// The fingerprint and the caller of each token in the config.
    pub fn configured_tokens(&self) -> BTreeSet<(String, String)> {
        let of_callers = self.by_token.iter().map(|(hash, identity)| (hash.name(), identity.name.to_string()));
        of_callers.chain(self.links.configured()).collect()
    }

    /// A link's code may be traded before its peer is in the config, since the command that makes it prints those lines.
    pub fn can_pair(&self, caller: &str) -> bool {
        caller != ANONYMOUS && self.named(caller).is_some() || paired_peer(caller).is_some()
    }

    /// Whether a new token for the same owner would be admitted. `claims` are those of its JWT.
    pub fn standing(&self, owner: &str, claims: Option<&Value>) -> Standing {
        let owner = &*self.aliases.callers.resolve(owner);
        let name = owner.split_once(' ').map_or(owner, |(name, _)| name);
        let Some(bare) = self.by_name.get(name) else { return Standing::Absent };
        let is_admitted = match claims.map(|claims| self.issuers.member_for(claims)) {
            Some(Ok(member)) if *member.owner == *owner => true,
            Some(_) => return Standing::ShutOut,
            None if name != owner => return Standing::ShutOut,
            None => {
                let has_token = self.admitted_until.get(name).is_some_and(|until| *until > Utc::now());
                has_token
                    || name == ANONYMOUS
                    || self.aliases.callers.names(&bare.name).any(|name| self.pairings.may_have(&name))
            }
        };
        if is_admitted { Standing::Admitted(bare.caller.clone()) } else { Standing::Absent }
    }

    fn paired(&self, token: TokenHash) -> Option<Arc<Identity>> {
        let bare = self.named(&self.pairings.caller_of(token)?)?;
        Some(Arc::new(Identity { token: Some(token), ..Identity::clone(bare) }))
    }

    fn named(&self, name: &str) -> Option<&Arc<Identity>> {
        self.by_name.get(&*self.aliases.callers.resolve(name))
    }

    pub fn next_expiry(&self, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let of_callers = self.by_token.values().filter_map(|identity| identity.expires);
        of_callers.chain(self.links.expiries()).filter(|expiry| *expiry > after).min()
    }
}
