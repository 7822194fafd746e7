//! `legation pair`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use chrono::{DateTime, SecondsFormat, Utc};
use clap::Subcommand;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{ConfigFile, Errors, block_on, direct_dialer, table};
use crate::access;
use crate::config::{self, ANONYMOUS, Address, Inputs};
use crate::egress::looks_internal;
use crate::store::{self};
use crate::telemetry::printable;
use crate::upstream::HttpClient;

#[derive(Subcommand)]
pub enum Pair {
    /// Print a code that can be traded, once and within 10 minutes, for a token of this caller
    New {
        caller: String,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// List paired tokens and open codes
    List(ConfigFile),
    /// Revoke a paired token or an open code
    Revoke {
        /// From `legation pair list`
        id: String,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Trade a code from another legation or a ZeroClaw for a token
    With {
        url: String,
        #[arg(long, env = "LEGATION_PAIRING_CODE", hide_env_values = true)]
        code: String,
        /// Where to write the token, for `token = { file = "..." }`
        #[arg(long, value_name = "FILE")]
        save: PathBuf,
    },
}

pub fn pair(command: Pair) -> Result<(), Errors> {
    block_on(async {
        match command {
            Pair::New { caller, file } => new(&caller, &file.config).await,
            Pair::List(file) => list(&file.config).await,
            Pair::Revoke { id, file } => revoke(id, &file.config).await,
            Pair::With { url, code, save } => with(&url, &code, &save).await,
        }
    })
}

async fn new(caller: &str, path: &Path) -> Result<(), Errors> {
    let config = config::load(path, None, &mut Inputs::default())?;
    let caller = &*config.aliases.callers.resolve(caller);
    if caller == ANONYMOUS || !config.callers.get(caller).is_some_and(|it| it.enabled) {
        return Err(format!("the config has no enabled [callers.{caller}]; add one with its `agents`").into());
    }
    let code = access::offer(&store::open_pairings(&config.state)?, caller).await?;
    writeln!(io::stderr(), "Within 10 minutes, POST it as X-Pairing-Code to {}/pair", config.public_url)?;
    Ok(writeln!(io::stdout(), "{code}")?)
}

async fn list(path: &Path) -> Result<(), Errors> {
    let mut pairings = store::open_pairings(&config::load_state(path)?)?.pairings(None).await?.unwrap_or_default().1;
    pairings.retain(|it| it.is_redeemed || it.at > Utc::now().timestamp());
    pairings.sort_by_key(|it| it.at);
    // The list is also wanted while the config has an error.
    let aliases = config::load(path, None, &mut Inputs::default()).map(|it| it.aliases).unwrap_or_default();
    let rows = pairings.into_iter().map(|it| {
        let at = DateTime::from_timestamp(it.at, 0).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Secs, true);
        let state = if it.is_redeemed { format!("paired {at}") } else { format!("code until {at}") };
        [it.id, aliases.callers.resolve(&it.caller).into(), state, it.device.unwrap_or_default()]
    });
    Ok(table::print(["ID", "CALLER", "STATE", "DEVICE"], rows)?)
}

async fn revoke(id: String, path: &Path) -> Result<(), Errors> {
    let revoked = store::open_pairings(&config::load_state(path)?)?.revoke_pairing(&id).await?;
    revoked.map_err(|_| "there is no pairing with this id; see `legation pair list`".to_owned())?;
    Ok(writeln!(io::stderr(), "Revoked.")?)
}

async fn with(url: &str, code: &str, save: &Path) -> Result<(), Errors> {
    let address = url
        .trim()
        .trim_end_matches("/pair")
        .parse::<Address>()?
        .join("/pair")
        .ok_or_else(|| "the URL is not a base URL".to_owned())?;
    if !address.origin().is_tls() && address.origin().host().is_some_and(|host| !looks_internal(host)) {
        writeln!(io::stderr(), "warning: over http, the code and the token can be read on the way")?;
    }
    // Before the code is spent.
    let unwritable = |error: io::Error| format!("cannot write {}: {error}", save.display());
    let save = &save.canonicalize().unwrap_or_else(|_| save.into());
    if save.to_string_lossy().ends_with('/') {
        return Err(format!("{} is a folder; name a file", save.display()).into());
    }
    let is_token_letter = |letter: char| letter.is_ascii_alphanumeric() || "._~+/=-".contains(letter);
    if save.exists()
        && !config::decode_text(&fs::read(save).map_err(unwritable)?).text.trim().chars().all(is_token_letter)
    {
        return Err(format!("{} holds something other than a token; name another file", save.display()).into());
    }
    let mut file = NamedTempFile::new_in(std::path::absolute(save)?.parent().unwrap_or(save)).map_err(unwritable)?;

    let headers = [("X-Pairing-Code", code.trim().to_owned())];
    let reply = HttpClient::post(&direct_dialer()?, &address, &headers, b"").exchange().await;
    let (status, body) = reply.map_err(|failure| format!("{address}: {failure}"))?;
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    let is_token = |it: &&str| status.is_success() && !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_graphic());
    let Some(token) = reply["token"].as_str().filter(is_token) else {
        return Err(
            format!("{address} answered {status}: {:.200}", reply["error"].as_str().unwrap_or("no token")).into()
        );
    };
    writeln!(file, "{token}").and_then(|()| file.as_file().sync_all()).map_err(unwritable)?;
    file.persist(save).map_err(|error| unwritable(error.error))?;
    let path = printable(&std::path::absolute(save)?.to_string_lossy());
    Ok(writeln!(io::stderr(), "Paired. Add this to its [peers.NAME] table:\ntoken = {{ file = \"{path}\" }}")?)
}
