//! What the commands on the state share: its records, and the names and times that select from them.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};
use clap::Args;

use super::Errors;
use crate::config::{self, Aliases, Config, Inputs, Source};
use crate::store::{self, Holder, Selector, Store};

#[derive(Args)]
pub struct Names {
    /// A caller, or one of its subjects as "CALLER SUBJECT"
    #[arg(long, value_name = "NAME")]
    pub caller: Option<String>,
    /// An agent, or a peer for all its agents
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
}

pub struct Records {
    pub store: Store,
    pub holders: Vec<Arc<Holder>>,
    pub aliases: Arc<Aliases>,
    /// `None` while it has a mistake, which must not stand in the way of a stop.
    config: Option<Config>,
}

impl Records {
    pub async fn open(path: &Path) -> Result<Self, Errors> {
        let store = store::open_for_command(&config::load_state(path)?)?;
        let config = config::load_for_review(path, &mut Inputs::default()).ok();
        let aliases = config.as_ref().map(|it| it.aliases.clone()).unwrap_or_default();
        Ok(Self { holders: store.holders().await?, store, aliases, config })
    }

    /// With the present names. A name that neither the config nor the records have is an error.
    pub async fn select(&self, Names { caller, agent }: &Names) -> Result<Selector, Errors> {
        let Aliases { callers, sources } = &*self.aliases;
        let selector = Selector {
            caller: caller.as_ref().map(|name| callers.resolve(name.trim()).into()),
            agent: agent.as_ref().map(|name| sources.resolve(name.trim()).into()),
        };
        let mut known = self.names_at_hand();
        if self.unmatched(&selector, &known).is_some() {
            let (usage, events) =
                (self.store.usage_since(DateTime::UNIX_EPOCH).await?, self.store.events(|_| true).await?);
            known[0].extend(
                usage
                    .iter()
                    .map(|it| it.caller.clone())
                    .chain(events.iter().flat_map(|it| &it.caller).map(ToString::to_string)),
            );
            known[1].extend(
                usage
                    .iter()
                    .map(|it| it.agent.clone())
                    .chain(events.iter().flat_map(|it| &it.agent).map(ToString::to_string)),
            );
        }
        let Some((kind, name, known)) = self.unmatched(&selector, &known) else { return Ok(selector) };
        let nearest =
            known.iter().min_by_key(|it| strsim::damerau_levenshtein(&name.to_lowercase(), &it.to_lowercase()));
        let hint = nearest.map(|nearest| format!("; the nearest is `{nearest}`")).unwrap_or_default();
        let place =
            if self.config.is_some() { "the config or the records" } else { "the records, and the config has errors" };
        Err(format!("there is no {kind} `{name}` in {place}{hint}").into())
    }

    /// Whether only a peer's glob speaks for it, so that it may be a slip.
    pub fn is_unseen(&self, agent: &str) -> bool {
        !self.names_at_hand()[1].contains(agent)
    }

    /// Of callers, and of agents.
    fn names_at_hand(&self) -> [BTreeSet<String>; 2] {
        let (holders, config) = (self.holders.iter().filter(|it| !it.is_apart()), self.config.iter());
        let listed = config.clone().flat_map(|it| it.sources.values());
        let listed = listed.flat_map(|peer| peer.published.names().map(move |alias| format!("{}.{alias}", peer.name)));
        let callers = config.clone().flat_map(|it| it.callers.keys().cloned());
        let agents = config.flat_map(|it| it.sources.keys().cloned()).chain(listed);
        [
            callers.chain(holders.clone().map(|it| it.caller().into())).collect(),
            agents.chain(holders.map(|it| it.agent.to_string())).collect(),
        ]
    }

    fn unmatched<'a>(
        &self,
        selector: &'a Selector,
        [callers, agents]: &'a [BTreeSet<String>; 2],
    ) -> Option<(&'static str, &'a str, &'a BTreeSet<String>)> {
        let could_publish =
            |name: &str| self.config.as_ref().is_some_and(|it| Source::could_publish(&it.sources, name));
        let caller =
            selector.caller.as_deref().filter(|_| !callers.iter().any(|it| selector.has_caller(it, &self.aliases)));
        let agent =
            selector.agent.as_deref().filter(|_| !agents.iter().any(|it| selector.has_agent(it, &self.aliases)));
        let agent = agent.filter(|name| !could_publish(name));
        caller.map(|name| ("caller", name, callers)).or(agent.map(|name| ("agent", name, agents)))
    }
}

/// For `--since`.
pub fn parse_since(text: &str) -> Result<DateTime<Utc>, &'static str> {
    let (text, now) = (text.trim(), Utc::now());
    let ago = || {
        let (count, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit())?);
        let seconds = match unit.trim().to_ascii_lowercase().trim_end_matches('s') {
            "" | "sec" | "second" => 1,
            "m" if unit.trim() == "m" => 60,
            "min" | "minute" => 60,
            "h" | "hour" => 3600,
            "d" | "day" => 86_400,
            "w" | "week" => 7 * 86_400,
            _ => return None,
        };
        Some(
            now.checked_sub_signed(TimeDelta::seconds(i64::from(count.parse::<u32>().ok()?) * seconds))?
                .max(DateTime::UNIX_EPOCH),
        )
    };
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc());
    ago()
        .or_else(day)
        .or_else(|| text.parse().ok())
        .ok_or("write an age such as 90m, 2h or 30d, a day such as 2026-03-01, or a time in RFC 3339")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_or_refused_and_never_panics() {
        let age = |text| parse_since(text).map(|at| (Utc::now() - at).num_minutes()).ok();
        assert_eq!(
            ["90m", " 2 hours", "1D", "120s", "5ms", "1M", "5", "-1h"].map(age),
            [Some(90), Some(120), Some(1440), Some(2), None, None, None, None]
        );
        assert_eq!(parse_since("2026-03-01"), parse_since("2026-03-01T01:00:00+01:00"));
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..5000 {
            let pieces =
                (0..random.usize(..5)).map(|_| random.choice(["9", "42949", "w", "s", " ", "é", "-"]).unwrap());
            let text = String::from_iter(pieces);
            assert!(parse_since(&text).into_iter().all(|at| text.contains('-') || at <= Utc::now()), "{text}");
        }
    }
}
