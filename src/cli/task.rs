//! `legation task` and `legation cancel`, and how any command reports a task.

use std::io::{self, Write};

use clap::Args;

use super::client::{Client, Connection, Task};
use super::terminal::{escape, print_json};
use super::{Errors, Format};
use crate::a2a::json::Json;
use crate::a2a::{Answer, State, text};
use crate::telemetry::printable;

#[derive(Args)]
pub struct Options {
    /// The agent that has the task
    agent: String,
    /// The task's id
    id: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn task(Options { agent, id, format, connection }: Options) -> Result<(), Errors> {
    let task = Client::new(&connection)?.task(&agent, &id).await?;
    print(&task, &format)?;
    report_outcome(&agent, &task, &format)
}

pub async fn cancel(Options { agent, id, format, connection }: Options) -> Result<(), Errors> {
    let task = Client::new(&connection)?.cancel(&agent, &id).await?;
    print(&task, &format)?;
    match State::of(&task) {
        Some(State::CANCELED) => Ok(writeln!(io::stderr(), "{}", summary(&task))?),
        _ => report_outcome(&agent, &task, &format),
    }
}

pub(super) fn print(task: &Task, format: &Format) -> io::Result<()> {
    if format.json {
        return print_json(&Json::Object(task.clone()).to_text());
    }
    print_rest(&mut Answer::default(), task)?;
    let progress = Some(text::of_status(task))
        .filter(|text| !text.is_empty() && State::of(task).is_some_and(|it| !it.is_settled()));
    progress.map_or(Ok(()), |text| writeln!(io::stderr(), "{}", escape(text.trim_end())))
}

/// Ends an answer with whatever else the task has.
pub(super) fn print_rest(answer: &mut Answer, task: &Task) -> io::Result<()> {
    answer.add_task(task);
    answer.end_line();
    print_new(answer)
}

pub(super) fn print_new(answer: &mut Answer) -> io::Result<()> {
    write!(io::stdout(), "{}", escape(&answer.take())).and_then(|()| io::stdout().flush())
}

/// Fails if the task has ended in any way but with an answer.
pub(super) fn report_outcome(agent: &str, task: &Task, format: &Format) -> Result<(), Errors> {
    let state = State::of(task).unwrap_or(State::UNSPECIFIED);
    if state.is_terminal() && state != State::COMPLETED {
        return Err(Errors(vec![summary(task)]));
    }
    if let Some(why) = Answer::failure(task) {
        return Err(Errors(vec![format!("{}: {why}", named(task))]));
    }
    if !format.json {
        writeln!(io::stderr(), "{}", summary(task))?;
    }
    if state.is_interrupted() && !format.json {
        writeln!(
            io::stderr(),
            "Answer with: legation send {agent} --task {} TEXT",
            shell_word(&task.text("id").unwrap_or_default())
        )?;
    }
    Ok(())
}

fn summary(task: &Task) -> String {
    format!("{}: {}", named(task), State::of(task).unwrap_or(State::UNSPECIFIED).label())
}

fn named(task: &Task) -> String {
    let context = task.text("contextId").map(|id| format!(" (context {id})")).unwrap_or_default();
    printable(&format!("task {}{context}", task.text("id").unwrap_or_default()))
}

/// The agent chose the id, and the line is made to be pasted.
fn shell_word(id: &str) -> &str {
    if id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:".contains(&byte)) { id } else { "ID" }
}
