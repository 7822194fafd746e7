//! A number of sends for each hour, day or month of UTC.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use chrono::{DateTime, Datelike, DurationRound, Months, TimeDelta, Utc};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub sends: u32,
    pub period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Period {
    Hour,
    Day,
    Month,
}

impl Period {
    pub fn label(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
        }
    }

    /// The one that `now` is in.
    pub fn around(self, now: DateTime<Utc>) -> Range<DateTime<Utc>> {
        let step = if self == Self::Hour { TimeDelta::hours(1) } else { TimeDelta::days(1) };
        let start = now.duration_trunc(step).unwrap_or(now);
        match start.with_day(1).filter(|_| self == Self::Month) {
            Some(first) => first..first + Months::new(1),
            None => start..start + step,
        }
    }
}

impl FromStr for Quota {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "a quota is a count per hour, day or month, as in \"200/day\"; for less, use `rate`";
        let (count, unit) = text.split_once('/').ok_or(EXPECTED)?;
        let period = match unit.trim().to_ascii_lowercase().as_str() {
            "h" | "hour" => Period::Hour,
            "d" | "day" => Period::Day,
            "month" => Period::Month,
            _ => return Err(EXPECTED),
        };
        Ok(Self { sends: count.trim().parse().map_err(|_| EXPECTED)?, period })
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.sends, self.period.label())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_reads_back_and_its_periods_tile_the_calendar() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..2000 {
            let period = random.choice([Period::Hour, Period::Day, Period::Month]).unwrap();
            let quota = Quota { sends: random.u32(..), period };
            assert_eq!(quota.to_string().to_uppercase().replace('/', " / ").parse(), Ok(quota));
            let now = DateTime::from_timestamp(random.i64(0..1 << 32), 5).unwrap();
            let range = period.around(now);
            assert!(range.contains(&now) && period.around(range.end).start == range.end, "{now}");
        }
        let leap = Period::Month.around("2028-02-29T23:59:59Z".parse().unwrap());
        assert_eq!(format!("{leap:?}"), "2028-02-01T00:00:00Z..2028-03-01T00:00:00Z");
        assert!(["200", "2/min", "-1/day", "1/m"].iter().all(|text| text.parse::<Quota>().is_err()));
    }
}
