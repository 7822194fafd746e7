//! `legation status`.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use clap::Args;

use super::{ConfigFile, Errors, Format, direct_dialer, table, terminal};
use crate::config::{self, Address, decode_text};
use crate::runtime::{LinkStatus, QuotaStatus, SourceStatus, Status, TokenStatus};
use crate::telemetry::printable;
use crate::upstream::HttpClient;

const MAX_STATUS_BYTES: usize = 256 << 20;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
    /// The admin listener, in place of the config's `admin_listen`
    #[arg(long, value_name = "URL")]
    admin_url: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn status(Options { file, admin_url, format }: Options) -> Result<(), Errors> {
    let url = match admin_url {
        Some(url) => url,
        None if !file.config.exists() => {
            return Err(
                format!("there is no {}; name the config with -c, or give --admin-url", file.config.display()).into()
            );
        }
        None => url_of(config::load_admin_address(&file.config)?),
    };
    let address = url.parse::<Address>()?.join("/status").ok_or("the URL is not a base URL")?;
    let body =
        HttpClient { max_reply_bytes: MAX_STATUS_BYTES, ..HttpClient::get(&direct_dialer()?, &address) }.fetch().await;
    let body = body.map_err(|failure| format!("{failure}; is the proxy running, with its admin listener at {url}?"))?;
    let status: Status = serde_json::from_slice(&body).map_err(|_| format!("{address} is not a legation's status"))?;
    if format.json {
        return Ok(terminal::print_json(decode_text(&body).text.trim_end())?);
    }
    let Status { version, public_url, open_connections, open_streams, last_reload, .. } = &status;
    let headline = format!(
        "legation {version} at {public_url} is {}; connections: {open_connections}, streams: {open_streams}; last reload {} at {}",
        if status.ready { "ready" } else { "not ready" },
        last_reload.result,
        last_reload.at.format("%F %T UTC"),
    );
    writeln!(io::stdout(), "{}\n", printable(&headline))?;
    last_reload.rejection().into_iter().try_for_each(|text| writeln!(io::stdout(), "{text}\n"))?;
    print(&status.sources, status.problems())?;
    print_section(LinkStatus::COLUMNS, status.links.iter().map(LinkStatus::row).collect())?;
    print_section(QuotaStatus::COLUMNS, status.figures.quotas.iter().map(QuotaStatus::row).collect())?;
    Ok(print_section(TokenStatus::COLUMNS, status.figures.tokens.iter().map(TokenStatus::row).collect())?)
}

fn print_section(columns: [&str; 4], rows: Vec<[String; 4]>) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(io::stdout())?;
    table::print(columns.map(str::to_uppercase).each_ref().map(String::as_str), rows.into_iter())
}

pub(super) fn print<'a>(sources: &[SourceStatus], problems: impl Iterator<Item = (String, &'a str)>) -> io::Result<()> {
    let row = |it: &SourceStatus| [it.name.clone(), it.kind.clone(), it.state.clone(), it.card_age(), it.agent_names()];
    table::print(["SOURCE", "KIND", "STATE", "CARD AGE", "AGENTS"], sources.iter().map(row))?;
    problems
        .into_iter()
        .try_for_each(|(what, why)| writeln!(io::stdout(), "\n{}", printable(&format!("{what}: {why}"))))
}

fn url_of(mut listener: SocketAddr) -> String {
    if listener.ip().is_unspecified() {
        listener.set_ip(if listener.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("http://{listener}")
}
