//! The operator's view of the links, at either end.

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

use super::Setup;
use crate::link::State;

#[derive(Deserialize, Serialize)]
pub struct LinkStatus {
    pub name: String,
    /// `in` for a peer that dials this proxy, and `out` for a hub that this proxy dials.
    pub direction: String,
    /// The hub's.
    url: Option<String>,
    /// `up` or `down`.
    pub state: String,
    since: Option<DateTime<Utc>>,
    age_secs: Option<u64>,
    /// Whether another proxy of the fleet holds it.
    held_elsewhere: bool,
    last_error: Option<String>,
}

impl LinkStatus {
    pub const COLUMNS: [&str; 4] = ["Link", "State", "Age", "Last error"];

    pub fn all(setup: &Setup) -> Vec<Self> {
        let of_peers =
            setup.upstreams().filter_map(|it| it.link.as_ref()).map(|it| Self::of(&it.name, None, it.state()));
        let to_hubs = setup.config.links.values().filter_map(|link| {
            let state = match setup.hubs.get(&link.name)? {
                Ok(hub) => hub.state().clone(),
                Err(why) => State::down(why),
            };
            Some(Self::of(&link.name, Some(link.url.to_string()), state))
        });
        of_peers.chain(to_hubs).collect()
    }

    fn of(name: &str, url: Option<String>, State { since, is_elsewhere, last_error }: State) -> Self {
        Self {
            name: name.into(),
            direction: if url.is_some() { "out" } else { "in" }.into(),
            url,
            state: if since.is_some() { "up" } else { "down" }.into(),
            since: since.map(|since| since.trunc_subsecs(3)),
            age_secs: since.map(|since| (Utc::now() - since).num_seconds().try_into().unwrap_or(0)),
            held_elsewhere: is_elsewhere,
            last_error,
        }
    }

    /// A peer that is offline is among the sources' problems.
    pub fn problem(&self) -> Option<(String, &str)> {
        let error = self.last_error.as_deref().filter(|_| self.url.is_some() && self.since.is_none())?;
        Some((format!("the link {} is down", self.name), error))
    }

    pub fn row(&self) -> [String; 4] {
        let name = self.url.as_ref().map_or(format!("from {}", self.name), |url| format!("to {} at {url}", self.name));
        let state = if self.held_elsewhere { "up at another proxy" } else { &self.state };
        [name, state.into(), age(self.age_secs), self.last_error.clone().unwrap_or("-".into())]
    }
}

pub(super) fn age(seconds: Option<u64>) -> String {
    match seconds {
        None => "-".into(),
        Some(secs @ ..120) => format!("{secs} s"),
        Some(secs @ ..7200) => format!("{} min", secs / 60),
        Some(secs) => format!("{} h", secs / 3600),
    }
}
