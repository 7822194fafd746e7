//! One round of discovery for one source: its index, then the cards that the index points to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use super::discovered::{DiscoveredAgents, Entry};
use super::fetch::{Cached, FetchError, Job, accept_index, card_addresses, fetch, fetch_card, locations};
use super::index::{CardRef, Index, MAX_CARD_BYTES, MAX_CATALOG_BYTES, REST_CARD_PATH};
use crate::a2a::card::{Card, Interface, JSONRPC};
use crate::config::Kind;

const MAX_FETCHES_PER_SOURCE: usize = 8;
const MAX_CARD_BYTES_PER_PEER: usize = 64 << 20;
/// How often a long round shows what it has so far.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// The state that carries over from one round to the next.
#[derive(Default)]
pub struct DiscoveryRound {
    index: Option<Cached<Index>>,
    cards: HashMap<String, Cached<Arc<Card>>>,
    errors: HashMap<String, FetchError>,
    /// The source once had an index, and now says that it has none.
    withdrawn: bool,
    /// A location that is tried before the index's answered with an error.
    is_provisional: bool,
}

impl DiscoveryRound {
    /// `progress` is called now and then while cards are still arriving.
    pub async fn run(&mut self, job: &Job, progress: impl Fn(&Self)) -> Result<(), String> {
        let outcome = self.find_index(job).await;
        if outcome.is_ok() {
            self.fetch_cards(job, progress).await;
        }
        let max_stale = job.config.catalog.max_stale_secs.duration();
        if outcome.is_err() && self.confirmed().is_some_and(|at| at.elapsed() >= max_stale) {
            *self = Self::default();
        }
        self.cards.retain(|alias, cached| !self.errors.contains_key(alias) || cached.confirmed.elapsed() < max_stale);
        outcome
    }

    pub fn confirmed(&self) -> Option<Instant> {
        self.index.as_ref().map(|index| index.confirmed)
    }

    /// Whether a retry soon might find more.
    pub fn is_incomplete(&self) -> bool {
        self.is_provisional
            || self
                .errors
                .values()
                .any(|error| matches!(error, FetchError::ErrorResponse(_) | FetchError::Unreachable(_)))
    }

    pub fn discovered(&self) -> Option<DiscoveredAgents> {
        let Some(index) = &self.index else { return self.withdrawn.then(DiscoveredAgents::new) };
        let agents = match &index.content {
            Index::Card(card) => return Some([(None, Entry::Card(card.clone(), None))].into()),
            Index::Agents(agents) => agents,
        };
        let entry =
            |alias, card_ref: &Result<CardRef, String>| match (card_ref, self.cards.get(alias), self.errors.get(alias))
            {
                (Err(reason), ..) => Entry::Withheld(reason.clone()),
                (Ok(CardRef { inline: Some(Ok(card)), .. }), _, None) => Entry::Card(card.clone(), None),
                (Ok(CardRef { inline: Some(Err(what)), .. }), ..) => Entry::Withheld(format!("its entry is {what}")),
                (Ok(card_ref), Some(cached), error) => {
                    Entry::Card(as_listed(&cached.content, card_ref), error.map(FetchError::to_string))
                }
                (_, None, Some(FetchError::Unusable(reason))) => Entry::Withheld(reason.clone()),
                (_, None, Some(FetchError::Gone(reason))) => {
                    Entry::Withheld(format!("{reason}; a card on another host needs `extra_origins`"))
                }
                (_, None, error) => Entry::Pending(error.map(FetchError::to_string)),
            };
        Some(agents.iter().map(|(alias, card_ref)| (Some(alias.clone()), entry(alias, card_ref))).collect())
    }

    async fn find_index(&mut self, job: &Job) -> Result<(), String> {
        let source = &job.upstream.source;
        let max_bytes = if source.kind == Kind::Peer { MAX_CATALOG_BYTES } else { MAX_CARD_BYTES };
        let (mut errors, mut gone) = (Vec::new(), false);
        for address in locations(source) {
            let known = self.index.as_mut().filter(|index| index.address == address);
            let was_here = known.is_some();
            let has_error_response = errors.iter().any(|error| matches!(error, FetchError::ErrorResponse(_)));
            // An agent that has a public card keeps its extended one here, which must not stand in for it.
            if has_error_response && !was_here && address.path().ends_with(REST_CARD_PATH) {
                continue;
            }
            let found = fetch(job, &address, known.as_ref().map(|it| &it.validators), max_bytes).await;
            match found.and_then(|cached| cached.map(|cached| accept_index(source, cached)).transpose()) {
                Ok(Some(index)) => (self.index, self.withdrawn) = (Some(index), false),
                Ok(None) => known.into_iter().for_each(|index| index.confirmed = Instant::now()),
                Err(FetchError::Unreachable(reason)) => return Err(reason),
                // Elsewhere an error proves nothing: ZeroClaw answers 503 on paths that it lacks.
                Err(FetchError::ErrorResponse(reason) | FetchError::Unusable(reason)) if was_here => {
                    return Err(reason);
                }
                Err(error) => {
                    gone |= was_here && matches!(error, FetchError::Gone(_));
                    errors.push(error);
                    continue;
                }
            }
            self.is_provisional = has_error_response;
            return Ok(());
        }
        if gone {
            *self = Self { withdrawn: true, ..Self::default() };
        }
        let other_errors: Vec<_> =
            errors.iter().filter(|error| !matches!(error, FetchError::Gone(_))).map(FetchError::to_string).collect();
        Err(match &errors[..] {
            [only] => only.to_string(),
            _ if other_errors.is_empty() => format!(
                "{} serves no card: every usual path is 404; check `base_url`, or set `card_url`",
                source.addresses.base_url
            ),
            _ => other_errors.join("; "),
        })
    }

    async fn fetch_cards(&mut self, job: &Job, progress: impl Fn(&Self)) {
        let wanted = match &self.index {
            Some(Cached { content: Index::Agents(agents), .. }) => card_addresses(job, agents),
            _ => HashMap::new(),
        };
        self.cards
            .retain(|alias, cached| wanted.get(alias).is_some_and(|it| it.as_ref().ok() == Some(&cached.address)));
        self.errors.retain(|alias, _| wanted.contains_key(alias));
        // At once: an inline card is otherwise served from the first report on.
        self.errors.extend(wanted.iter().filter_map(|(alias, address)| Some((alias.clone(), address.clone().err()?))));
        let mut fetches = Vec::new();
        for (alias, address) in wanted {
            let known = self.cards.get(&alias).map(|cached| cached.validators.clone());
            fetches.push(async move { (alias, fetch_card(job, address, known).await) });
        }
        let mut fetches = stream::iter(fetches).buffer_unordered(MAX_FETCHES_PER_SOURCE);
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        let mut cached_bytes = self.cards.values().map(|cached| cached.bytes).sum();
        loop {
            tokio::select! {
                _ = ticks.tick() => progress(self),
                fetched = fetches.next() => match fetched {
                    Some((alias, outcome)) => self.keep_card(alias, outcome, &mut cached_bytes),
                    None => return,
                },
            }
        }
    }

    fn keep_card(
        &mut self,
        alias: String,
        outcome: Result<Option<Cached<Arc<Card>>>, FetchError>,
        cached_bytes: &mut usize,
    ) {
        let before = self.cards.remove(&alias);
        *cached_bytes -= before.as_ref().map_or(0, |cached| cached.bytes);
        let (card, error) = match outcome {
            Ok(Some(cached)) if *cached_bytes + cached.bytes > MAX_CARD_BYTES_PER_PEER => {
                (None, Some(FetchError::Unusable("the peer's cards together are larger than 64 MiB".into())))
            }
            Ok(Some(cached)) => (Some(cached), None),
            Ok(None) => (before.map(|cached| Cached { confirmed: Instant::now(), ..cached }), None),
            Err(error @ FetchError::Gone(_)) => (None, Some(error)),
            Err(error) => (before, Some(error)),
        };
        *cached_bytes += card.as_ref().map_or(0, |cached| cached.bytes);
        self.errors.remove(&alias);
        self.errors.extend(error.map(|error| (alias.clone(), error)));
        self.cards.extend(card.map(|card| (alias, card)));
    }
}

/// A catalog says where an agent is; the agent's card says which versions it speaks there.
fn as_listed(card: &Arc<Card>, card_ref: &CardRef) -> Arc<Card> {
    let Some(listed) = &card_ref.interface else { return card.clone() };
    let jsonrpc = card.interfaces.iter().filter(|it| it.has_binding(JSONRPC));
    let tenant = |own: &Interface| listed.tenant.clone().or_else(|| own.tenant.clone());
    let mut interfaces: Vec<_> =
        jsonrpc.map(|it| Interface { url: listed.url.clone(), tenant: tenant(it), ..it.clone() }).collect();
    if interfaces.is_empty() {
        interfaces.push(listed.clone());
    }
    // The card's own come last. Those that are not used still tell which addresses are private.
    interfaces.extend(card.interfaces.iter().cloned());
    Arc::new(Card { interfaces, ..Card::clone(card) })
}
