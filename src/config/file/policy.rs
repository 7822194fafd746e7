//! Named sets of limits.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::quota::Quota;
use super::scalar::{ByteCount, Count, Parsed, Seconds};
use crate::config::{Diagnostic, Diagnostics, Place};

/// The longest that a spent burst may take to refill; it keeps the limiter's clock in range.
const MAX_REFILL: Duration = Duration::from_secs(10 * 365 * 86_400);

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of limits")]
pub struct Policy {
    /// Such as "60/min"; per s, min, hour or day.
    rate: Option<Parsed<Frequency>>,
    /// By default the rate's count.
    burst: Option<Count>,
    /// Such as "200/day"; per hour, day or month of UTC. It survives a restart.
    sends: Option<Parsed<Quota>>,
    /// New sends and streams in flight, in each process.
    max_concurrent: Option<Count>,
    max_request_bytes: Option<ByteCount>,
    max_response_bytes: Option<ByteCount>,
    request_timeout_secs: Option<Seconds>,
    stream_idle_timeout_secs: Option<Seconds>,
}

impl Policy {
    pub fn rate(&self) -> Option<Rate> {
        let Frequency { count, period } = self.rate.as_ref()?.0;
        let burst = self.burst.and_then(|burst| NonZeroU32::new(burst.0.try_into().ok()?));
        Some(Rate { interval: (period / count.get()).max(Duration::from_nanos(1)), burst: burst.unwrap_or(count) })
    }

    /// Its rate, quota and concurrency, in the config's own words.
    pub fn describe(&self) -> Vec<String> {
        let rate = self.rate.as_ref().map(|Parsed(Frequency { count, period })| {
            let unit = [(86_400, "day"), (3600, "hour"), (60, "min")].into_iter().find(|it| it.0 == period.as_secs());
            format!("rate {count}/{}", unit.map_or("s", |it| it.1))
        });
        let burst = self.burst.map(|burst| format!("burst {}", burst.0));
        let (sends, concurrent) = (self.quota().map(|it| format!("sends {it}")), self.max_concurrent());
        [rate, burst, sends, concurrent.map(|it| format!("max_concurrent {it}"))].into_iter().flatten().collect()
    }

    pub fn quota(&self) -> Option<Quota> {
        self.sends.as_ref().map(|it| it.0)
    }

    pub fn max_concurrent(&self) -> Option<usize> {
        self.max_concurrent.map(Count::get)
    }

    /// The two built-in names are referred to by nothing, so a typo in them would go unnoticed.
    pub fn warn_of_no_effect(&self, name: &str, place: &Place, warnings: &mut Diagnostics) {
        let is_typo_of = |built_in: &&str| (1..=2).contains(&strsim::damerau_levenshtein(name, built_in));
        if let Some(built_in) = ["default", "unauthenticated"].into_iter().find(is_typo_of) {
            warnings.push(place.says("this applies only where it is named").fix(format!("call it `{built_in}`")));
        }
        let others = [("max_concurrent", self.max_concurrent.is_some()), ("sends", self.sends.is_some())];
        for (key, _) in others.into_iter().filter(|(_, is_set)| *is_set && name == "unauthenticated") {
            let warning = place.at(key).says("only the rate of this policy applies");
            warnings.push(warning.fix("give `callers.anonymous` a policy instead"));
        }
    }

    pub fn validate(&self, place: &Place) -> Result<(), Diagnostic> {
        match self.rate() {
            None if self.burst.is_some() => Err(place.at("burst").says("a burst needs a `rate`")),
            Some(rate) if rate.interval.saturating_mul(rate.burst.get()) > MAX_REFILL => {
                Err(place.at("burst").says("at this rate the burst would take over ten years to refill"))
            }
            _ => Ok(()),
        }
    }
}

/// One call per `interval`, with up to `burst` at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub interval: Duration,
    pub burst: NonZeroU32,
}

/// The sizes and times that apply to one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_request_bytes: usize,
    /// Per reply or stream event, after decompression.
    pub max_response_bytes: usize,
    /// To the end of a reply, or to a stream's headers.
    pub request_timeout: Duration,
    pub stream_idle_timeout: Duration,
}

impl Limits {
    /// The smallest explicit value of each, else the built-in one.
    pub fn of<'a>(policies: impl Iterator<Item = &'a Policy>) -> Self {
        fn lower<T: Ord>(limit: &mut Option<T>, other: Option<T>) {
            *limit = limit.take().into_iter().chain(other).min();
        }
        let (mut request, mut response, mut timeout, mut idle) = (None, None, None, None);
        for policy in policies {
            lower(&mut request, policy.max_request_bytes);
            lower(&mut response, policy.max_response_bytes);
            lower(&mut timeout, policy.request_timeout_secs);
            lower(&mut idle, policy.stream_idle_timeout_secs);
        }
        Self {
            max_request_bytes: request.map_or(16 << 20, ByteCount::get),
            max_response_bytes: response.map_or(16 << 20, ByteCount::get),
            request_timeout: timeout.map_or(Duration::from_secs(600), Seconds::duration),
            stream_idle_timeout: idle.map_or(Duration::from_secs(3600), Seconds::duration),
        }
    }
}

/// All the policies of a config, by name.
pub struct Policies(pub BTreeMap<String, Policy>);

impl Policies {
    /// A policy that is allowed to be absent, and then limits nothing.
    pub fn built_in(&self, name: &str) -> Policy {
        self.0.get(name).cloned().unwrap_or_default()
    }

    /// The policy that the table at `place` names, if it names one.
    pub fn named(&self, name: Option<&str>, place: &Place) -> Result<Option<Policy>, Diagnostic> {
        let Some(name) = name else { return Ok(None) };
        self.0.get(name).cloned().map(Some).ok_or_else(|| {
            let error = place.at("policy").says(format_args!("the policy `{name}` is not defined"));
            error.fix(format!("define policies.{name}, or `include` the file that does"))
        })
    }
}

#[derive(Clone, Copy, Debug)]
struct Frequency {
    count: NonZeroU32,
    period: Duration,
}

impl FromStr for Frequency {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "a rate is a count of at least 1 per s, min, hour or day, as in \"60/min\"";
        let (count, unit) = text.split_once('/').ok_or(EXPECTED)?;
        let seconds = match unit.trim().to_ascii_lowercase().as_str() {
            "s" | "sec" | "second" => 1,
            "min" | "minute" => 60,
            "h" | "hour" => 3600,
            "d" | "day" => 86_400,
            _ => return Err(EXPECTED),
        };
        Ok(Self { count: count.trim().parse().map_err(|_| EXPECTED)?, period: Duration::from_secs(seconds) })
    }
}
