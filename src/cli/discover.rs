//! `legation discover`.

use std::io::{self, Write};

use clap::Args;
use serde_json::Value;

use super::client::{Client, Connection};
use super::{Errors, Format, table, terminal};

#[derive(Args)]
pub struct Discover {
    /// Words to look for in names, skills and tags
    query: Vec<String>,
    /// Only agents with this tag
    #[arg(long)]
    tag: Vec<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn discover(Discover { query, tag, format, connection }: Discover) -> Result<(), Errors> {
    let found = Client::new(&connection)?.discover(&query.join(" "), &tag, 1000).await?;
    if format.json {
        return Ok(terminal::print_json(&format!("{found:#}"))?);
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
    let agents = found["agents"].as_array().map_or(&[][..], Vec::as_slice);
    let rows = agents.iter().map(|agent| {
        let skills: Vec<_> = agent["skills"].as_array().into_iter().flatten().map(|skill| text(&skill["id"])).collect();
        let name = text(&agent["name"]) + if agent["offline"] == true { " (offline)" } else { "" };
        [name, format!("{:.40}", skills.join(", ")), format!("{:.100}", text(&agent["description"]))]
    });
    if !agents.is_empty() {
        table::print(["AGENT", "SKILLS", "DESCRIPTION"], rows)?;
    }
    match found["total"].as_u64().unwrap_or(0).saturating_sub(agents.len() as u64) {
        0 if agents.is_empty() => Ok(writeln!(io::stderr(), "No agent was found.")?),
        0 => Ok(()),
        more => Ok(writeln!(io::stderr(), "{more} more are not shown; narrow the search.")?),
    }
}
