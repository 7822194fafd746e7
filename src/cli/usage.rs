//! `legation usage`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use chrono::{DateTime, TimeDelta, Utc};
use clap::Args;

use super::records::{Names, Records, parse_since};
use super::{ConfigFile, Errors, Format, table, terminal};
use crate::store::{Tally, USAGE_DAYS, UsageLine};
use crate::telemetry::printable;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    names: Names,
    /// An age such as 7d, or a date; whole days of UTC are shown
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = parse_since)]
    since: DateTime<Utc>,
    #[command(flatten)]
    format: Format,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    file: ConfigFile,
}

pub async fn usage(Options { names, since, format, csv, file }: Options) -> Result<(), Errors> {
    let records = Records::open(&file.config).await?;
    let (selector, aliases) = (records.select(&names).await?, &records.aliases);
    if selector.caller.as_ref().is_some_and(|caller| caller.contains(' ')) {
        return Err("usage is counted for a caller as a whole; `legation history` tells its subjects apart".into());
    }
    if since < Utc::now() - TimeDelta::days(USAGE_DAYS + 1) {
        writeln!(io::stderr(), "Usage is kept for {USAGE_DAYS} days.")?;
    }
    // A renamed caller or agent has lines under each of its names.
    let mut sums = BTreeMap::<_, Tally>::new();
    for UsageLine { day, caller, agent, tally } in records.store.usage_since(since).await? {
        if selector.has(&caller, &agent, aliases) {
            let key =
                (day, aliases.callers.resolve(&caller).into_owned(), aliases.sources.resolve(&agent).into_owned());
            sums.entry(key).or_default().add(tally);
        }
    }
    let lines =
        Vec::from_iter(sums.into_iter().map(|((day, caller, agent), tally)| UsageLine { day, caller, agent, tally }));
    if format.json {
        return Ok(terminal::print_json_lines(&lines)?);
    }
    if !csv {
        return Ok(table::print(
            ["DAY", "CALLER", "AGENT", "SENDS", "FAILED", "BYTES IN", "BYTES OUT"],
            lines.iter().map(row),
        )?);
    }
    writeln!(io::stdout(), "day,caller,agent,sends,failed,bytes_in,bytes_out")?;
    Ok(lines.iter().try_for_each(|line| writeln!(io::stdout(), "{}", row(line).map(|it| csv_cell(&it)).join(",")))?)
}

fn row(UsageLine { day, caller, agent, tally }: &UsageLine) -> [String; 7] {
    let [sends, failed, bytes_in, bytes_out] =
        [tally.sends, tally.failed, tally.bytes_in, tally.bytes_out].map(|it| it.to_string());
    [day.to_string(), caller.clone(), agent.clone(), sends, failed, bytes_in, bytes_out]
}

/// No name has such letters today, but peers choose theirs, and a spreadsheet runs what starts as a formula.
fn csv_cell(text: &str) -> String {
    let text = printable(text);
    let text = if text.starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text };
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cell_is_never_a_formula_or_two_cells() {
        let cells = ["team.ops", "=A1", "@x,\"y\"", "\t=1"].map(super::csv_cell);
        assert_eq!(cells, ["team.ops", "'=A1", "\"'@x,\"\"y\"\"\"", "\\t=1"]);
    }
}
