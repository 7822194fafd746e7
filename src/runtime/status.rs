//! The operator's view of a proxy: `/status`, its page, and what the commands print.

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

use super::link_status::age;
use super::{Figures, LinkStatus, Setup, SharedState};
use crate::catalog::{Agent, Catalog, Section};
use crate::config::{Kind, Source};
use crate::store::Stop;
use crate::telemetry::Traffic;

/// Where a source's agents are named in one line.
const MAX_NAMED: usize = 8;

#[derive(Deserialize, Serialize)]
pub struct Status {
    pub version: String,
    pub id: String,
    pub public_url: String,
    pub ready: bool,
    pub open_connections: i64,
    pub hosted_tasks: usize,
    pub open_streams: i64,
    pub state: StateStatus,
    pub last_reload: Reload,
    pub warnings: Vec<String>,
    pub issuers: Vec<IssuerStatus>,
    pub sources: Vec<SourceStatus>,
    pub links: Vec<LinkStatus>,
    pub traffic: Traffic,
    pub stops: Vec<Stop>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Deserialize, Serialize)]
pub struct StateStatus {
    pub location: String,
    pub last_error: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Reload {
    pub result: String,
    pub at: DateTime<Utc>,
    pub errors: Vec<String>,
    /// When the config that is serving was read.
    pub accepted_at: DateTime<Utc>,
}

impl Reload {
    pub fn rejection(&self) -> Option<String> {
        let [at, since] = [self.at, self.accepted_at].map(|time| time.format("%F %T UTC"));
        (!self.errors.is_empty()).then(|| {
            format!("An edit was rejected at {at}. The last good config is still serving, as it has since {since}.")
        })
    }
}

#[derive(Deserialize, Serialize)]
pub struct IssuerStatus {
    name: String,
    keys: usize,
    last_error: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct SourceStatus {
    pub name: String,
    pub kind: String,
    pub base_url: String,
    pub state: String,
    replicas: Vec<ReplicaStatus>,
    card_age_secs: Option<u64>,
    pub last_error: Option<String>,
    agents: Vec<AgentStatus>,
    withheld: Vec<Withheld>,
    unpublished: Vec<String>,
}

#[derive(Deserialize, Serialize)]
struct ReplicaStatus {
    url: String,
    in_flight: usize,
    resting: bool,
}

#[derive(Deserialize, Serialize)]
struct AgentStatus {
    name: String,
    endpoints: Vec<EndpointStatus>,
    skills: Vec<String>,
    last_error: Option<String>,
}

#[derive(Deserialize, Serialize)]
struct EndpointStatus {
    url: String,
    protocol: String,
    binding: String,
}

#[derive(Deserialize, Serialize)]
struct Withheld {
    name: String,
    reason: String,
}

impl Status {
    pub async fn of(shared: &SharedState) -> Self {
        let (figures, snapshot) = (Figures::read(shared).await, shared.snapshot());
        let (setup, load) = (&snapshot.setup, &snapshot.last_load);
        let issuers = setup.callers.issuers.keyrings().map(|(issuer, keyring)| IssuerStatus {
            name: issuer.name.to_string(),
            keys: keyring.keys().len(),
            last_error: keyring.error(),
        });
        let result = if load.errors.is_empty() { "ok" } else { "rejected" }.into();
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            id: setup.config.public_url.id().into(),
            public_url: setup.config.public_url.to_string(),
            ready: shared.is_ready(),
            open_connections: shared.metrics.open_connections.get(),
            hosted_tasks: shared.hosted.count(),
            open_streams: shared.metrics.open_streams.get(),
            state: StateStatus {
                location: setup.config.state.location(),
                last_error: shared.store.last_error().map(|error| error.0),
            },
            last_reload: Reload {
                result,
                at: load.at.trunc_subsecs(3),
                errors: load.errors.clone(),
                accepted_at: load.accepted_at.trunc_subsecs(3),
            },
            warnings: setup.all_warnings(&snapshot.catalog),
            issuers: issuers.collect(),
            sources: SourceStatus::all(setup, &snapshot.catalog),
            links: LinkStatus::all(setup),
            traffic: shared.metrics.traffic(),
            stops: shared.stops.all().to_vec(),
            figures,
        }
    }

    /// Whatever is wrong, and why.
    pub fn problems(&self) -> impl Iterator<Item = (String, &str)> {
        let about = |what: &str, why| (what.to_owned(), String::as_str(why));
        let is_news = |warning: &&String| self.sources.iter().all(|it| it.last_error.as_ref() != Some(warning));
        let issuers = self.issuers.iter().filter_map(move |it| Some(about(&it.name, it.last_error.as_ref()?)));
        let stopped = |it: &Stop| format!("{} is stopped since {}", it.selector, it.at.format("%F %T UTC"));
        self.stops
            .iter()
            .map(move |stop| (stopped(stop), &*stop.reason))
            .chain(self.last_reload.errors.iter().map(move |why| about("rejected edit", why)))
            .chain(self.state.last_error.iter().map(move |why| about("task records", why)))
            .chain(self.sources.iter().flat_map(SourceStatus::problems))
            .chain(self.links.iter().filter_map(LinkStatus::problem))
            .chain(issuers)
            .chain(self.warnings.iter().filter(is_news).map(move |why| about("warning", why)))
    }
}

impl SourceStatus {
    pub fn all(setup: &Setup, catalog: &Catalog) -> Vec<Self> {
        let section = |source: &Source| catalog.sections().get(&source.name).map(AsRef::as_ref);
        setup.config.sources.values().map(|it| Self::of(it, section(it), setup.unresolved.get(&it.name))).collect()
    }

    fn of(source: &Source, section: Option<&Section>, unresolved: Option<&String>) -> Self {
        let last_error = unresolved.cloned().or_else(|| section?.last_error());
        let state = match section {
            Some(section) if section.is_up() => "up",
            Some(_) if last_error.is_none() => "starting",
            Some(_) => "down",
            None if source.enabled && unresolved.is_none() => "unpublished",
            None => "disabled",
        };
        let replicas = section.iter().flat_map(|section| section.upstream.replicas.all());
        let withheld = section.iter().flat_map(|section| section.withheld.clone());
        Self {
            name: source.name.to_string(),
            kind: if source.kind == Kind::Agent { "agent" } else { "peer" }.into(),
            base_url: source.addresses.base_url.to_string(),
            state: state.into(),
            replicas: replicas
                .map(|it| ReplicaStatus {
                    url: it.name.to_string(),
                    in_flight: it.in_flight(),
                    resting: it.is_resting(),
                })
                .collect(),
            card_age_secs: section.and_then(Section::card_age).map(|age| age.as_secs()),
            last_error,
            agents: section
                .iter()
                .flat_map(|section| section.agents.iter().map(|it| AgentStatus::of(it, section)))
                .collect(),
            withheld: withheld.map(|(name, reason)| Withheld { name, reason }).collect(),
            unpublished: section.map(|section| section.unpublished.clone()).unwrap_or_default(),
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = (String, &str)> {
        let own = self.last_error.as_deref().map(|why| (self.name.clone(), why));
        let lagging = self.agents.iter().filter_map(|it| Some((it.name.clone(), it.last_error.as_deref()?)));
        let withheld = self.withheld.iter().map(|it| (format!("{} is withheld", it.name), it.reason.as_str()));
        own.into_iter().chain(lagging).chain(withheld)
    }

    /// A source that is up may still have a last error, which was only its answer to one call.
    pub fn has_failed(&self) -> bool {
        let answers = usize::from(self.state == "up" && self.last_error.is_some());
        self.state == "starting" || self.problems().count() > answers
    }

    pub fn card_age(&self) -> String {
        age(self.card_age_secs)
    }

    /// Those that are served, and then those that are only offered.
    pub fn agent_names(&self) -> String {
        let line = |names: Vec<&str>| match names.split_at_checked(MAX_NAMED) {
            Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
            _ if names.is_empty() => "-".into(),
            _ => names.join(", "),
        };
        let served = line(self.agents.iter().filter(|it| !it.endpoints.is_empty()).map(|it| &*it.name).collect());
        match &self.unpublished[..] {
            [] => served,
            offered => format!("{served} (not in `published`: {})", line(offered.iter().map(String::as_str).collect())),
        }
    }
}

impl AgentStatus {
    fn of(agent: &Agent, section: &Section) -> Self {
        let learned = agent.upstream.learned_version(&agent.name);
        let endpoints =
            agent.served.iter().flat_map(|served| served.endpoints.in_use(learned)).map(|it| EndpointStatus {
                url: it.address.to_string(),
                protocol: it.dialect.protocol().into(),
                binding: it.dialect.binding().label().into(),
            });
        Self {
            name: agent.name.to_string(),
            endpoints: endpoints.collect(),
            skills: agent.skills().iter().map(|skill| skill.id.clone()).collect(),
            last_error: section.lagging.get(&*agent.name).cloned(),
        }
    }
}
