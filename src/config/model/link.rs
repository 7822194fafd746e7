//! The links that this proxy opens to hubs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::config::file::link::{LinkEntry, ping_interval};
use crate::config::{ANONYMOUS, Address, Aliases, Caller, Diagnostic, Place, Secret, TlsFiles};

pub struct Link {
    pub name: Arc<str>,
    pub url: Address,
    pub token: Secret,
    /// By its present name.
    pub caller: String,
    pub tls: TlsFiles,
    pub ping_interval: Duration,
    pub place: Place,
}

impl Link {
    /// `None` if it is disabled.
    pub fn compile(
        name: &str,
        entry: LinkEntry,
        place: Place,
        aliases: &Aliases,
        others: &BTreeMap<String, Arc<Self>>,
    ) -> Result<Option<Self>, Diagnostic> {
        let (url, caller) = (entry.url.0, aliases.callers.resolve(&entry.caller).into_owned());
        let is_enabled = entry.enabled.unwrap_or(true);
        if url.origin().host().is_none() || url.target().contains('?') || url.folder() == "/link" {
            return Err(place.at("url").says("this is the hub's public http or https URL, without a query or /link"));
        }
        if entry.token.expires.is_some() {
            return Err(place.at("token").says("`expires` belongs in the hub's `link.tokens`"));
        }
        let fix = "give each link a caller of its own";
        if caller == ANONYMOUS {
            return Err(place.at("caller").says("`anonymous` is the caller without a token").fix(fix));
        }
        if let Some(other) = others.values().find(|other| is_enabled && other.caller == caller) {
            let error = format!("the link `{}` has this caller too, and would reach its tasks", other.name);
            return Err(place.at("caller").says(error).fix(fix));
        }
        let (tls, ping_interval) = (TlsFiles::for_client(&entry.tls, place.at("tls"))?, ping_interval(entry.ping_secs));
        Ok(is_enabled.then(|| Self { name: name.into(), url, token: entry.token, caller, tls, ping_interval, place }))
    }

    pub fn check_caller(&self, callers: &BTreeMap<String, Arc<Caller>>) -> Option<Diagnostic> {
        let (place, caller) = (self.place.at("caller"), &self.caller);
        let fix = format!("add the caller `{caller:.64}`, with the `agents` that the hub may call");
        (!callers.contains_key(caller)).then(|| place.says(format_args!("`{caller:.64}` is not a caller")).fix(fix))
    }
}
