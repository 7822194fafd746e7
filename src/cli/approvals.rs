//! `legation approvals`, `approve` and `deny`.

use std::io::{self, Write};

use clap::Args;
use serde_json::json;

use super::client::{Client, Connection};
use super::{Errors, Format, counted, terminal};
use crate::gateway::{Inbox, Pending, Verdict};
use crate::store::HeldId;
use crate::telemetry::printable;

#[derive(Args)]
pub struct Listing {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
pub struct Decision {
    /// From `legation approvals`
    id: String,
    /// For the history. The sender sees that of a denial
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn list(Listing { format, connection }: Listing) -> Result<(), Errors> {
    let json = Client::new(&connection)?.fetch("/approvals", None).await?;
    let inbox: Inbox = serde_json::from_slice(&json).map_err(|_| "the proxy's answer is no list of approvals")?;
    if format.json {
        return Ok(terminal::print_json(&String::from_utf8_lossy(&json))?);
    }
    for Pending { id, caller, agent, expires, fields, .. } in &inbox.approvals {
        let headline = format!("{}: {caller} to {agent}, until {}", String::from(*id), expires.format("%F %T UTC"));
        terminal::print_line(&headline)?;
        for field in fields {
            // Each line is marked, so that a message cannot pass for another send's headline.
            let lines = String::from_iter(field.text.split('\n').map(|line| format!("  | {line}\n")));
            write!(io::stdout(), "  {}\n{}", printable(&field.label), terminal::escape(&lines))?;
        }
        writeln!(io::stdout())?;
    }
    let summary = match (inbox.approvals.len(), inbox.more) {
        _ if !inbox.is_approver => "No rule names this token's caller as an approver.".into(),
        (0, _) => "No send waits for your decision.".into(),
        (_, 0) => "Decide with `legation approve ID` or `legation deny ID`.".into(),
        (_, more) => format!("{} will be listed once these are decided.", counted(more, "more send")),
    };
    Ok(writeln!(io::stderr(), "{summary}")?)
}

pub async fn decide(Decision { id, reason, connection }: Decision, verdict: Verdict) -> Result<(), Errors> {
    let id = HeldId::parse(id.trim().trim_end_matches(':'))
        .ok_or("give an id from `legation approvals`, which starts with `held-`")?;
    let (path, body) =
        (format!("/approvals/{}", String::from(id)), json!({ "decision": verdict, "reason": reason }).to_string());
    let answer: serde_json::Value =
        serde_json::from_slice(&Client::new(&connection)?.fetch(&path, Some(&body)).await?).unwrap_or_default();
    let outcome = match answer["state"].as_str() {
        Some("approved") => "Approved. It is being sent.",
        Some("waiting") => "Approved. It still waits for the approver of another rule.",
        Some("denied") => "Denied. It is not sent.",
        _ => return Err("the proxy's answer is no decision".into()),
    };
    Ok(writeln!(io::stdout(), "{outcome}")?)
}
