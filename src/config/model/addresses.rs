//! Where a source is: its base URL, or that of each replica.

use std::sync::Arc;

use url::Host;

use crate::config::file::entries::SourceEntry;
use crate::config::file::replicas::{ReplicaDiscovery, ReplicaEntry, ReplicaList};
use crate::config::file::scalar::Parsed;
use crate::config::{Address, Diagnostic, Origin, Place};

pub const MAX_REPLICAS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// One agent that the operator runs. Its address is trusted as written.
    Agent,
    /// Another deployment, reached through the guard.
    Peer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addresses {
    /// The first replica's. An address on its origin stands for that path on any replica.
    pub base_url: Address,
    pub replicas: Vec<Arc<Origin>>,
    /// One for each replica.
    pub weights: Vec<u32>,
    /// There is one, and each address of its name counts as a replica.
    pub has_dns_replicas: bool,
    pub card_url: Option<Address>,
    pub extra_origins: Vec<Address>,
}

impl Addresses {
    pub fn compile(name: &str, kind: Kind, entry: &SourceEntry, place: &Place) -> Result<Self, Diagnostic> {
        let urls_place = place.at("base_url");
        let (urls, weights): (Vec<_>, Vec<_>) = match (&entry.base_url, &entry.link) {
            (Some(ReplicaList(listed)), _) => {
                let read = |it: &ReplicaEntry| {
                    Ok((base_url(kind, &it.url.0, &urls_place)?, it.weight.map_or(1, |it| it.0 as u32)))
                };
                listed.iter().map(read).collect::<Result<_, Diagnostic>>()?
            }
            (None, Some(_)) => (vec![Address::root(Origin::Link(name.into()))], vec![1]),
            (None, None) => return Err(place.says("missing key `base_url`")),
        };
        let base_url = urls.first().filter(|_| urls.len() <= MAX_REPLICAS).cloned();
        let base_url = base_url.ok_or_else(|| urls_place.says(format_args!("list 1 to {MAX_REPLICAS} replicas")))?;
        let replicas: Vec<_> = urls.iter().map(|url| url.origin().clone()).collect();
        if urls.iter().any(|url| url.folder() != base_url.folder())
            || (1..urls.len()).any(|at| replicas[..at].contains(&replicas[at]))
        {
            return Err(urls_place.says("replicas must have the same path, and each its own host or port"));
        }
        if weights.iter().all(|weight| *weight == 0) {
            return Err(urls_place.says("no replica could get new work").fix("give one a weight above 0"));
        }
        let has_dns_replicas = entry.replicas == ReplicaDiscovery::Dns;
        if has_dns_replicas && !(urls.len() == 1 && matches!(base_url.origin().host(), Some(Host::Domain(_)))) {
            return Err(place.at("replicas").says("this needs one `base_url`, with a host name"));
        }

        let extra_origins = entry.extra_origins.iter().map(|Parsed(address)| address.clone()).collect();
        let addresses = Self { base_url, replicas, weights, has_dns_replicas, card_url: None, extra_origins };
        if addresses.may_have_several() && !addresses.extra_origins.is_empty() {
            return Err(place.at("extra_origins").says("this cannot be combined with replicas"));
        }
        Ok(Self { card_url: addresses.url_or_path(entry.card_url.as_ref(), &place.at("card_url"))?, ..addresses })
    }

    pub fn endpoint(&self, text: Option<&Parsed<String>>, place: &Place) -> Result<Option<Address>, Diagnostic> {
        let place = place.at("endpoint");
        if self.may_have_several() && text.is_some_and(|Parsed(text)| !text.starts_with('/')) {
            return Err(place.says("with replicas, give a path such as /rpc"));
        }
        self.url_or_path(text, &place)
    }

    pub fn may_have_several(&self) -> bool {
        self.replicas.len() > 1 || self.has_dns_replicas
    }

    /// Whether what was learned from `other` still holds: replicas may come and go, but not all at once.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.replicas.iter().any(|origin| other.replicas.contains(origin))
            && self.base_url.folder() == other.base_url.folder()
            && self.extra_origins == other.extra_origins
            && self.identify(&self.card_url) == other.identify(&other.card_url)
    }

    /// What an address is, whichever replica happens to be first.
    pub fn identify<'a>(&self, address: &'a Option<Address>) -> Option<(Option<&'a Arc<Origin>>, &'a str)> {
        address.as_ref().map(|it| (Some(it.origin()).filter(|origin| *origin != self.base_url.origin()), it.target()))
    }

    /// A whole URL, or a path on the origin of `base_url`.
    fn url_or_path(&self, text: Option<&Parsed<String>>, place: &Place) -> Result<Option<Address>, Diagnostic> {
        let parse = |Parsed(text): &Parsed<String>| match self.base_url.with_target(text) {
            Some(address) => Ok(address),
            None if matches!(**self.base_url.origin(), Origin::Link(_)) => Err(place.says("with `link`, give a path")),
            None if text.starts_with("unix:") => {
                Err(place.says("give a path such as /rpc on the socket of `base_url`"))
            }
            None => text.parse().map_err(|reason: String| place.says(reason)),
        };
        text.map(parse).transpose()
    }
}

fn base_url(kind: Kind, text: &str, place: &Place) -> Result<Address, Diagnostic> {
    let address = Address::parse(text, place.folder()).map_err(|reason| place.says(reason))?;
    if kind == Kind::Peer && matches!(**address.origin(), Origin::Unix(_)) {
        return Err(place.says("a Unix socket is local").fix("move this table under `agents`"));
    }
    if address.target().contains('?') {
        return Err(place.says("a base URL has no query").fix("put the whole URL in `endpoint` or `card_url`"));
    }
    if address.path().contains("/.well-known/") {
        return Err(place.says("this is a card's URL").fix("leave out /.well-known/ and what follows it"));
    }
    Ok(address)
}
