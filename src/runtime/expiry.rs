//! Warns of client certificates that are about to expire. Their servers would only hang up.

use std::collections::HashSet;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};

use crate::config::{Config, Diagnostic, Inputs, Place};

/// Less than the 30 days at which ACME clients and cert-manager renew one of 90.
const NOTICE: TimeDelta = TimeDelta::days(14);

pub(super) struct Expiries(Vec<(Place, DateTime<Utc>)>);

impl Expiries {
    pub fn read(config: &Config, inputs: &mut Inputs) -> Self {
        let sources = config.sources.values().filter(|source| source.enabled);
        let of_sources = sources.flat_map(|it| [&it.tls].into_iter().chain(it.oauth.as_ref().map(|(_, files)| files)));
        let all = of_sources
            .chain(config.issuers.values().map(|it| &it.tls))
            .chain(config.links.values().map(|it| &it.tls))
            .chain(config.state.redis.iter().map(|it| &it.tls));
        Self(
            all.filter_map(|files| Some((files.place.at("cert_file"), files.certificate(inputs).ok()??.expires)))
                .collect(),
        )
    }

    pub fn warnings(&self) -> impl Iterator<Item = Diagnostic> {
        let (now, mut seen) = (Utc::now(), HashSet::new());
        let warnings =
            self.0.iter().filter(move |(_, expires)| *expires - NOTICE <= now).map(move |(place, expires)| {
                let (verb, time) = (
                    if *expires <= now { "has expired" } else { "expires" },
                    expires.to_rfc3339_opts(SecondsFormat::Secs, true),
                );
                place.says(format_args!("the client certificate {verb} at {time}")).fix("renew it")
            });
        // A source and its token endpoint may have the same files.
        warnings.filter(move |warning| seen.insert(warning.clone()))
    }

    /// When the warnings next change.
    pub fn next_change(&self, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.0.iter().flat_map(|(_, expires)| [*expires - NOTICE, *expires]).filter(|time| *time > after).min()
    }
}
