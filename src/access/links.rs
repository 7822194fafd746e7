//! The tokens that open links. They are kept apart from the callers', so that neither can do the other's job.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::token::read_tokens;
use super::{Pairings, TokenHash};
use crate::config::{Config, Diagnostics, Inputs, Source};

/// No caller's name has a colon.
const PAIRING_PREFIX: &str = "link:";

pub struct LinkTokens {
    config: Arc<Config>,
    by_token: HashMap<TokenHash, (Arc<Source>, Option<DateTime<Utc>>)>,
    /// Those that are listed twice, or for a caller too. They open nothing.
    pub(super) shared: Vec<TokenHash>,
}

/// What a pairing has in place of a caller, if its token is for this peer's link.
pub fn link_pairing(peer: &str) -> String {
    format!("{PAIRING_PREFIX}{peer}")
}

/// The reverse.
pub fn paired_peer(caller: &str) -> Option<&str> {
    caller.strip_prefix(PAIRING_PREFIX)
}

impl LinkTokens {
    pub(super) fn build(
        config: &Arc<Config>,
        is_callers: impl Fn(&TokenHash) -> bool,
        inputs: &mut Inputs,
        warnings: &mut Diagnostics,
    ) -> Self {
        let (mut by_token, mut shared) = (HashMap::<_, (Arc<Source>, _)>::new(), Vec::new());
        for (peer, link) in config.sources.values().filter_map(|peer| Some((peer, peer.link.as_ref()?))) {
            let place = peer.place.at("link.tokens");
            for (hash, expires) in read_tokens(&link.tokens, &place, inputs, peer.enabled.then_some(warnings)) {
                let (holder, earliest) = by_token.entry(hash).or_insert((peer.clone(), expires));
                *earliest = earliest.iter().copied().chain(expires).min();
                if holder.name != peer.name || is_callers(&hash) {
                    shared.push(hash);
                    let warning = place.says("a caller or another link has the same token, so it admits neither");
                    warnings.push(warning.fix("give each its own, from `legation token`"));
                }
            }
        }
        by_token.retain(|hash, _| !shared.contains(hash));
        Self { config: config.clone(), by_token, shared }
    }

    /// The peer whose link this token opens now.
    pub fn peer_of(&self, token: TokenHash, pairings: &Pairings) -> Option<&Arc<Source>> {
        let peer = match self.by_token.get(&token) {
            Some((peer, expires)) => Some(peer).filter(|_| expires.is_none_or(|expiry| Utc::now() < expiry)),
            None => self.named(&pairings.caller_of(token)?),
        };
        peer.filter(|peer| peer.enabled)
    }

    /// By what a pairing has in place of a caller.
    pub fn named(&self, paired: &str) -> Option<&Arc<Source>> {
        let name = self.config.aliases.sources.resolve(paired_peer(paired)?);
        self.config.sources.get(&*name).filter(|peer| peer.link.is_some())
    }

    /// Each with the name that a pairing would have.
    pub(super) fn configured(&self) -> impl Iterator<Item = (String, String)> {
        self.by_token.iter().map(|(hash, (peer, _))| (hash.name(), link_pairing(&peer.name)))
    }

    pub(super) fn expiries(&self) -> impl Iterator<Item = DateTime<Utc>> {
        self.by_token.values().filter_map(|(_, expires)| *expires)
    }
}
