//! Where a source's documents are looked for, and what a failure to get one means.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;
use tokio::sync::Semaphore;

use super::index::{AI_CATALOG_PATH, ARD_PATH, CATALOG_PATH, CardRef, Index, MAX_CARD_BYTES, REST_CARD_PATH};
use crate::a2a::card::{Card, Interface};
use crate::catalog::locate::{Advertised, CARD_PATH, below};
use crate::config::{Address, Config, Kind, Source};
use crate::egress::DialError;
use crate::upstream::{Fetched, Upstream, UpstreamError, Validators, explain};

/// Across all sources. Far above the number per source, so that slow ones cannot use them up.
static FETCH_SLOTS: Semaphore = Semaphore::const_new(512);

#[derive(Clone)]
pub struct Job {
    pub upstream: Arc<Upstream>,
    pub config: Arc<Config>,
}

pub struct Cached<T> {
    pub content: T,
    pub address: Address,
    pub validators: Validators,
    pub bytes: usize,
    pub confirmed: Instant,
}

#[derive(Clone, thiserror::Error, Debug)]
pub enum FetchError {
    #[error("{0}")]
    Gone(String),
    #[error("{0}")]
    Unusable(String),
    /// An error status other than 404 and 410, or a response that was cut off.
    #[error("{0}")]
    ErrorResponse(String),
    #[error("{0}")]
    Unreachable(String),
}

/// Where a source's index may be, likeliest first.
pub fn locations(source: &Source) -> Vec<Address> {
    if let Some(address) = &source.addresses.card_url {
        return vec![address.clone()];
    }
    let base = &source.addresses.base_url;
    let paths: &[&str] = match source.kind {
        Kind::Agent => &[CARD_PATH, "/.well-known/agent.json"],
        Kind::Peer => &[CATALOG_PATH, AI_CATALOG_PATH, ARD_PATH, CARD_PATH, "/.well-known/agent.json", "/agents"],
    };
    let at_origin = base.with_target(CARD_PATH).filter(|_| !base.folder().is_empty());
    paths.iter().filter_map(|path| base.join(path)).chain(at_origin).chain(base.join(REST_CARD_PATH)).collect()
}

/// Where the card of each published agent is to be fetched.
pub fn card_addresses(
    job: &Job,
    agents: &BTreeMap<String, Result<CardRef, String>>,
) -> HashMap<String, Result<Address, FetchError>> {
    let source = &job.upstream.source;
    let listed = agents.iter().filter_map(|(alias, it)| Some((alias, it.as_ref().ok().filter(|it| it.is_agent())?)));
    let located: Vec<_> = listed
        .map(|(alias, card_ref)| {
            let advertised = Advertised::split(&card_ref.card_url);
            (alias, card_ref, advertised.locate(&source.addresses, &job.config.public_url), advertised)
        })
        .collect();
    let mut hosts = HashMap::<_, HashSet<_>>::new();
    for (_, _, address, advertised) in &located {
        address.iter().for_each(|it| _ = hosts.entry(it.to_string()).or_default().insert(advertised.authority));
    }
    // A manifest may list other sites' agents. Fetched from `base_url`, each would be another agent's card.
    let is_on_other_host = |card_ref: &CardRef, address: &Address, advertised: &Advertised<'_>| {
        let is_foreign =
            card_ref.publisher.is_some() && card_ref.publisher != advertised.host().map(|it| it.to_string());
        advertised.authority.is_some_and(|authority| authority != address.authority())
            && (hosts[&address.to_string()].len() > 1 || (is_foreign && advertised.path == CARD_PATH))
    };
    let checked = located.iter().filter(|(alias, ..)| source.publishes(alias)).filter_map(
        |(alias, card_ref, address, advertised)| {
            let address = match address {
                Ok(address) if is_on_other_host(card_ref, address, advertised) => Err(format!(
                    "it is on {:.64}; add that to `extra_origins`",
                    advertised.authority.unwrap_or_default()
                )),
                _ if card_ref.inline.is_some() => return None,
                Ok(address) => Ok(address.clone()),
                Err(why) => Err(format!("its card's URL is refused: {why}")),
            };
            Some(((*alias).clone(), address.map_err(FetchError::Unusable)))
        },
    );
    checked.collect()
}

pub fn accept_index(source: &Source, index: Cached<Index>) -> Result<Cached<Index>, FetchError> {
    let folder = source.addresses.base_url.folder();
    let at_origin = source.addresses.card_url.is_none() && !folder.is_empty() && index.address.path() == CARD_PATH;
    let is_under_base = |interface: &Interface| below(Advertised::split(&interface.url).path, folder).is_some();
    // A site may list only its MCP servers there, and have a plain card beside them.
    let is_manifest = [AI_CATALOG_PATH, ARD_PATH].iter().any(|path| index.address.path().ends_with(path));
    if is_manifest
        && matches!(&index.content, Index::Agents(agents) if !agents.values().flatten().any(CardRef::is_agent))
    {
        return Err(FetchError::Gone(format!("{} lists no A2A agent", index.address)));
    }
    let reason = match &index.content {
        Index::Card(card) if at_origin && card.interfaces.iter().any(is_under_base) => return Ok(index),
        _ if at_origin => "describes an agent outside `base_url`",
        Index::Agents(_) if source.kind == Kind::Agent => "lists several agents; move this source under `peers`",
        _ => return Ok(index),
    };
    Err(FetchError::Unusable(format!("{} {reason}", index.address)))
}

pub async fn fetch_card(
    job: &Job,
    address: Result<Address, FetchError>,
    known: Option<Validators>,
) -> Result<Option<Cached<Arc<Card>>>, FetchError> {
    match fetch(job, &address?, known.as_ref(), MAX_CARD_BYTES).await? {
        Some(Cached { content: Index::Card(content), address, validators, bytes, confirmed }) => {
            Ok(Some(Cached { content, address, validators, bytes, confirmed }))
        }
        Some(Cached { address, .. }) => Err(FetchError::Unusable(format!("{address} is a list of agents, not a card"))),
        None => Ok(None),
    }
}

/// `None` if the document is as `known` says.
pub async fn fetch(
    job: &Job,
    address: &Address,
    known: Option<&Validators>,
    max_bytes: usize,
) -> Result<Option<Cached<Index>>, FetchError> {
    let _slot = FETCH_SLOTS.acquire().await;
    let fetched = job.upstream.fetch(address, known, max_bytes).await.map_err(|failure| {
        let reason = format!("{address}: {failure}");
        match failure {
            UpstreamError::Dial(DialError::Denied(denied)) => FetchError::Unreachable(
                explain(&job.upstream.source.place.at("base_url"), address.origin(), &denied).to_string(),
            ),
            UpstreamError::Dial(error) => FetchError::Unreachable(format!("{error}; {}", error.advice())),
            UpstreamError::NoLink(why) => FetchError::Unreachable(why),
            UpstreamError::TimedOut(_)
            | UpstreamError::ConnectTimedOut(_)
            | UpstreamError::HomeUnreachable(_)
            | UpstreamError::NoToken(_) => FetchError::Unreachable(reason),
            UpstreamError::Status { status: StatusCode::NOT_FOUND | StatusCode::GONE, .. } => FetchError::Gone(reason),
            UpstreamError::Status { .. } | UpstreamError::CutOff => FetchError::ErrorResponse(reason),
            UpstreamError::Malformed(_) | UpstreamError::Overflow(_) => FetchError::Unusable(reason),
        }
    })?;
    let Fetched::Document(body, validators) = fetched else { return Ok(None) };
    let content = Index::read(&body, address, &job.upstream.verify_keys)
        .map_err(|what| FetchError::Unusable(format!("{address} is {what}")))?;
    Ok(Some(Cached { content, address: address.clone(), validators, bytes: body.len(), confirmed: Instant::now() }))
}
