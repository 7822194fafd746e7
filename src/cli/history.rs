//! `legation history`.

use std::io::{self, Write};

use chrono::{DateTime, Utc};
use clap::Args;

use super::records::{Names, Records, parse_since};
use super::{ConfigFile, Errors, Format, table, terminal};
use crate::store::{Event, EventKind, TaskId};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    names: Names,
    /// Only the sends to this task
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// An age such as 2h or 7d, or a date
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<DateTime<Utc>>,
    /// Show only the newest so many
    #[arg(long, value_name = "COUNT", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    file: ConfigFile,
}

pub async fn history(Options { names, task, since, limit, format, file }: Options) -> Result<(), Errors> {
    let (records, limit, since) = (Records::open(&file.config).await?, limit as usize, since.unwrap_or_default());
    let (selector, aliases) = (records.select(&names).await?, &records.aliases);
    let is_selected = |event: &Event| {
        // A stop of everything bears on each caller and agent.
        let is_general = matches!(event.event, EventKind::Stop | EventKind::Resume)
            && event.caller.is_none()
            && event.agent.is_none();
        let [caller, agent] = [&event.caller, &event.agent].map(|name| name.as_deref().unwrap_or_default());
        (is_general || selector.has(caller, agent, aliases))
            && event.at >= since
            && (task.is_none() || event.task_id == task)
    };
    let holders = records.holders.iter().filter(|it| selector.has_holder(it, aliases)).cloned().collect();
    let id = task.as_deref().map(|id| TaskId::new(id).ok_or("no task has such an id")).transpose()?;
    let mut events = records.store.sends(holders, id, since, limit + 1).await?;
    events.extend(records.store.events(is_selected).await?);
    if let Some(id) = task.filter(|_| events.is_empty()) {
        return Err(format!("no send in this selection has the task `{id}`").into());
    }
    events.sort_by_key(|event| event.at);
    if events.drain(..events.len().saturating_sub(limit)).len() > 0 {
        writeln!(io::stderr(), "These are the newest {limit}. Narrow the selection, or raise --limit.")?;
    }
    for event in &mut events {
        event.caller = event.caller.as_ref().map(|name| aliases.callers.resolve(name).into());
        event.agent = event.agent.as_ref().map(|name| aliases.sources.resolve(name).into());
    }
    if format.json {
        return Ok(terminal::print_json_lines(&events)?);
    }
    Ok(table::print(
        ["AT (UTC)", "EVENT", "CALLER", "TOKEN", "AGENT", "TASK", "STATE", "REASON"],
        events.iter().map(row),
    )?)
}

fn row(event: &Event) -> [String; 8] {
    let [caller, token, agent, state, reason] =
        [&event.caller, &event.token, &event.agent, &event.state, &event.reason]
            .map(|it| it.as_deref().unwrap_or("-").to_owned());
    let reason = event.count.map_or(reason.clone(), |count| format!("{reason}, {count} more"));
    let state = event.approver.as_ref().map_or(state.clone(), |approver| format!("{state} by {approver}"));
    let (at, kind) = (event.at.format("%F %T").to_string(), format!("{:?}", event.event).to_lowercase());
    [at, kind, caller, token, agent, event.task_id.clone().unwrap_or("-".into()), state, reason]
}
