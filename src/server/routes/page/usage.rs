//! Usage on the status page: sums by caller and agent, and a bar for each day.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};

use super::escape;
use crate::runtime::Figures;
use crate::store::{Tally, UsageLine};

pub const COLUMNS: [&str; 4] = ["Caller", "Agent", "Sends", "Failed"];

/// The busiest first.
pub fn rows(usage: &[UsageLine]) -> impl Iterator<Item = [String; 4]> {
    let mut sums = Vec::from_iter(sums(usage, |line| (&line.caller, &line.agent)));
    sums.sort_by_key(|(_, sum)| -sum.sends);
    sums.into_iter()
        .map(|((caller, agent), it)| [escape(caller), escape(agent), it.sends.to_string(), it.failed.to_string()])
}

pub fn chart(usage: &[UsageLine]) -> String {
    let (days, first) = (sums(usage, |line| line.day), Utc::now().date_naive() - TimeDelta::days(Figures::DAYS - 1));
    let most = days.values().map(|it| it.sends.max(it.failed)).max().unwrap_or(0);
    let bar = |(position, day): (i64, _)| {
        let Tally { sends, failed, .. } = days.get(&day).copied().unwrap_or_default();
        let part = |class, count: i64| {
            // One failure among thousands still shows.
            let height = (count * 40 / most.max(1)).max(count.signum());
            format!(
                r#"<rect class="{class}" x="{}" y="{}" width="8" height="{height}"/>"#,
                position * 10 + 1,
                40 - height
            )
        };
        format!(
            "<g><title>{day}: {sends} sent, {failed} failed</title>{}{}</g>",
            part("sends", sends),
            part("bad", failed)
        )
    };
    format!(
        r#"<section class="panel"><h2>Sends by day</h2>
<svg class="chart" viewBox="0 0 {width} 40" role="img" aria-label="Sends and failures by day">{bars}</svg>
<p class="muted">From {first} to today, in UTC. The highest bar is {most} sends, and <span class="bad">red</span> ones failed.</p></section>"#,
        width = Figures::DAYS * 10,
        bars = String::from_iter((0..Figures::DAYS).zip(first.iter_days()).map(bar)),
    )
}

fn sums<'a, K: Ord>(usage: &'a [UsageLine], key: impl Fn(&'a UsageLine) -> K) -> BTreeMap<K, Tally> {
    let mut sums = BTreeMap::<K, Tally>::new();
    usage.iter().for_each(|line| sums.entry(key(line)).or_default().add(line.tally));
    sums
}
