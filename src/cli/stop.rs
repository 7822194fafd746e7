//! `legation stop` and `legation resume`. They only write to the state: the proxies refuse and cancel.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use chrono::{SubsecRound, Utc};
use clap::{ArgGroup, Args};
use serde_json::{Map, Value, json};

use super::records::{Names, Records};
use super::terminal::{self, say};
use super::{ConfigFile, Errors, Format, counted, table};
use crate::store::{Cancellation, Stop};

/// Every call is checked against each.
const MAX_STOPS: usize = 1000;
const MAX_REASON_LETTERS: usize = 500;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Without any news: when no proxy has begun, and when one has, whose cancels take up to 10 s each.
const PATIENCE: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(15)];

/// By task. `None` until a proxy has said how it went.
type Report = BTreeMap<String, Option<Cancellation>>;

#[derive(Args)]
#[command(group = ArgGroup::new("target").args(["caller", "agent", "all"]).required(true))]
pub struct Target {
    #[command(flatten)]
    names: Names,
    /// Sends from every caller to every agent
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    file: ConfigFile,
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// Refused callers are told it, and the history keeps it
    #[arg(long, value_name = "TEXT")]
    reason: String,
    #[command(flatten)]
    format: Format,
}

pub async fn stop(Options { target, reason, format }: Options) -> Result<(), Errors> {
    if !(1..=MAX_REASON_LETTERS).contains(&reason.trim().chars().count()) {
        return Err(format!("give a reason of 1 to {MAX_REASON_LETTERS} letters").into());
    }
    let records = Records::open(&target.file.config).await?;
    let stop = Stop {
        selector: records.select(&target.names).await?,
        reason: reason.trim().into(),
        at: Utc::now().trunc_subsecs(3),
    };
    if records.store.stops().await?.iter().filter(|it| it.selector != stop.selector).count() >= MAX_STOPS {
        return Err(format!("there are {MAX_STOPS} stops already; resume some, or stop their caller or peer").into());
    }
    records.store.stop(&stop).await?;
    say(&format!("Stopped {}. `legation resume` with the same selector lifts that.", stop.selector))?;
    if let Some(agent) = stop.selector.agent.as_ref().filter(|agent| records.is_unseen(agent)) {
        say(&format!("No task of `{agent}` is on record, so check its spelling."))?;
    }
    let (report, is_confirmed) = follow(&records, &stop).await?;
    print(&report, &format)?;
    let may_run = report.values().filter(|it| it.is_none_or(|it| it < Cancellation::Lost)).count();
    let cancelled = report.values().filter(|it| **it == Some(Cancellation::Cancelled)).count();
    say(&match report.len() {
        0 if is_confirmed => "It has no unfinished task.".into(),
        0 => "No unfinished task is on record.".into(),
        all => {
            format!("Of {}: {cancelled} cancelled, {may_run} perhaps still running.", counted(all, "unfinished task"))
        }
    })?;
    if !is_confirmed {
        say("No proxy has confirmed the stop, so sends that are under way are missing here. Is one running?")?;
    }
    Ok(say("A stop cannot see shared tasks whose calls have ended, or work that a task has passed on.")?)
}

pub async fn resume(target: Target) -> Result<(), Errors> {
    let records = Records::open(&target.file.config).await?;
    let (selector, aliases) = (records.select(&target.names).await?, &records.aliases);
    let is_named = |Stop { selector: own, .. }: &Stop| {
        own.caller.as_ref().map(|it| aliases.callers.resolve(it)).as_deref() == selector.caller.as_deref()
            && own.agent.as_ref().map(|it| aliases.sources.resolve(it)).as_deref() == selector.agent.as_deref()
    };
    let (named, others): (Vec<_>, Vec<_>) = records.store.stops().await?.into_iter().partition(is_named);
    let others = Vec::from_iter(others.iter().map(|it| it.selector.to_string())).join(", ");
    if named.is_empty() {
        let why = format!("there are stops of {others}, and none of {selector}");
        return Err(if others.is_empty() { "nothing is stopped".into() } else { why }.into());
    }
    for stop in &named {
        records.store.resume(stop).await?;
    }
    tokio::time::sleep(Stop::SPREAD).await;
    let rest = if others.is_empty() { String::new() } else { format!(" Still stopped: {others}.") };
    Ok(say(&format!("Resumed {selector}.{rest}"))?)
}

/// Until every task has its outcome, or no more come. Also says whether a proxy has confirmed the stop.
async fn follow(records: &Records, stop: &Stop) -> Result<(Report, bool), Errors> {
    let (mut report, started, mut last_news) = (Report::new(), Instant::now(), Instant::now());
    loop {
        // First, so that what is read below is no older.
        let (has_spread, is_confirmed) = (started.elapsed() > Stop::SPREAD, records.store.is_confirmed(stop).await?);
        // In this order, so that a task which a cancel has ended is in the second.
        let open = records.store.open_tasks(&stop.selector, &records.aliases).await?;
        let known = records.store.cancellations(stop).await?;
        // A task that is no longer listed has ended. A send that is no longer waiting is listed as its task.
        let earlier = report.iter().filter(|(_, outcome)| **outcome != Some(Cancellation::Waiting));
        let (has_begun, mut now) =
            (!known.is_empty(), Report::from_iter(earlier.map(|(name, _)| (name.clone(), Some(Cancellation::Ended)))));
        now.extend(open.iter().map(|task| (Stop::name_task(task), None)).chain(known));
        // With news it looks again, since a send may have become a task between the two reads.
        let is_complete = has_spread && is_confirmed && now == report && now.values().all(Option::is_some);
        if now != report {
            (report, last_news) = (now, Instant::now());
        }
        if is_complete || last_news.elapsed() > PATIENCE[usize::from(has_begun)] {
            return Ok((report, is_confirmed));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// The worst come last, where they are seen.
fn print(report: &Report, format: &Format) -> io::Result<()> {
    let line = |(name, outcome): (&String, &Option<Cancellation>)| {
        let mut line: Map<_, _> = serde_json::from_str(name).unwrap_or_default();
        line.insert("outcome".into(), outcome.map_or(json!("pending"), |it| json!(it)));
        (*outcome, Value::Object(line))
    };
    let mut lines = Vec::from_iter(report.iter().map(line));
    lines.sort_by_key(|(outcome, _)| std::cmp::Reverse(*outcome));
    if format.json || lines.is_empty() {
        return terminal::print_json_lines(&Vec::from_iter(lines.iter().map(|(_, line)| line)));
    }
    let row = |(outcome, line): &(_, Value)| {
        let [agent, caller, task] =
            ["agent", "caller", "task_id"].map(|key| line[key].as_str().unwrap_or("-").to_owned());
        [agent, caller, task, describe(*outcome).into()]
    };
    table::print(["AGENT", "CALLER", "TASK", "OUTCOME"], lines.iter().map(row))
}

fn describe(outcome: Option<Cancellation>) -> &'static str {
    match outcome {
        Some(Cancellation::Cancelled) => "cancelled",
        Some(Cancellation::Ended) => "had already ended",
        Some(Cancellation::Lost) => "its agent no longer knows it",
        Some(Cancellation::Abandoned) => "the proxy stopped waiting; its agent cannot be told",
        Some(Cancellation::Accepted) => "its agent took the cancel, but has not ended it yet",
        Some(Cancellation::Refused) => "its agent refused the cancel",
        Some(Cancellation::NoAnswer) => "its agent gave no answer to the cancel",
        Some(Cancellation::Unrecorded) => "a send was under way, and its task has no record to cancel it by",
        Some(Cancellation::Waiting) => "a send waits for its agent; a task that it names is cancelled",
        Some(Cancellation::Unreachable) => "its replica is unreachable; the proxy keeps trying",
        Some(Cancellation::NoAgent) => "its agent is not in the catalog; the proxy keeps trying",
        None => "no proxy has reported on it; is one running?",
    }
}
