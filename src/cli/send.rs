//! `legation send`. The agent's answer goes to standard output, and all else to standard error.

use std::io::{self, Read, Write};
use std::time::Duration;

use clap::Args;

use super::client::{Client, Connection};
use super::progress::Progress;
use super::terminal::{escape, print_line};
use super::{Errors, Format, task};
use crate::a2a::json::Object;
use crate::a2a::text;
use crate::a2a::{Answer, State, TaskUpdate};
use crate::config::{Decoded, decode_text};
use crate::mcp::Message;
use crate::store::HeldId;
use crate::telemetry::printable;

const MAX_INPUT_BYTES: u64 = 16 << 20;

#[derive(Args)]
pub struct Options {
    /// Its name, from `legation discover`
    agent: String,
    /// The message, or - for standard input
    text: String,
    /// Answer this task's question
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Continue this conversation
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// Print the task's id as soon as it has started
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn send(
    Options { agent, mut text, task, context, no_wait, format, connection }: Options,
) -> Result<(), Errors> {
    if text == "-" {
        text = read_input()?;
    }
    let wait = no_wait.then_some(Duration::ZERO);
    let message = Message { agent: agent.clone(), text, task_id: task, context_id: context, wait };
    let (mut printer, is_live) = (Printer::default(), !format.json && !no_wait);
    let mut written = Ok(());
    // Output that fails is no reason to abandon the task.
    let watch = |event: &Object<'_>| {
        if is_live && written.is_ok() {
            written = printer.show(event);
        }
    };
    let outcome = Client::new(&connection)?.send(&message, watch).await;
    let Printer { mut answer, mut progress, .. } = printer;
    progress.erase()?;
    answer.end_line();
    let written = written.and_then(|()| task::print_new(&mut answer));
    let task = outcome.map_err(|why| if answer.has_begun() { format!("the answer is cut off: {why}") } else { why })?;
    match written {
        // A reader that has gone has all that it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return task::report_outcome(&agent, &task, &format),
        written => written.map_err(|error| format!("cannot write the answer: {error}"))?,
    }
    let is_settled = State::of(&task).is_some_and(State::is_settled);
    match (format.json, no_wait) {
        (true, _) => task::print(&task, &format)?,
        (_, true) if !is_settled => print_line(&task.text("id").unwrap_or_default())?,
        (_, true) => task::print(&task, &format)?,
        _ => task::print_rest(&mut answer, &task)?,
    }
    // Then its progress is all that the agent said, and may hold the reason or the question.
    if Answer::is_missing(&task) || (!answer.has_begun() && text::of_status(&task).is_empty()) {
        progress.said().iter().try_for_each(|text| writeln!(io::stderr(), "{}", escape(text.trim_end())))?;
    }
    task::report_outcome(&agent, &task, &format)
}

fn read_input() -> Result<String, Errors> {
    let mut bytes = Vec::new();
    if io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_INPUT_BYTES {
        return Err("the message is larger than 16 MiB".into());
    }
    match decode_text(&bytes) {
        Decoded { text, is_malformed: false, is_utf16: false } => Ok(text.into_owned()),
        _ => Err("the message is not UTF-8 text".into()),
    }
}

#[derive(Default)]
struct Printer {
    answer: Answer,
    progress: Progress,
    has_named_task: bool,
}

impl Printer {
    fn show(&mut self, event: &Object<'_>) -> io::Result<()> {
        self.progress.erase()?;
        let TaskUpdate { task_id, state, .. } = TaskUpdate::of(event);
        let is_working = state.is_some_and(|it| !it.is_settled());
        // So that the task can be found again after Ctrl-C.
        if let Some(id) = task_id.filter(|_| is_working && !self.has_named_task && !self.answer.is_in_mid_line()) {
            self.has_named_task = true;
            let is_held = state == Some(State::SUBMITTED) && HeldId::parse(&id).is_some();
            writeln!(
                io::stderr(),
                "task {} {}",
                printable(&id),
                if is_held { "awaits approval" } else { "has started" }
            )?;
        }
        self.answer.add_event(event);
        task::print_new(&mut self.answer)?;
        let status = event.object("statusUpdate").or(event.object("task")).filter(|_| is_working);
        if let Some(text) = status.map(text::of_status).filter(|text| !text.is_empty()) {
            self.progress.add(text);
        }
        // It would overwrite an unfinished line of the answer.
        if is_working && !self.answer.is_in_mid_line() { self.progress.show() } else { Ok(()) }
    }
}
