//! `legation pair`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use clap::Subcommand;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{ConfigFile, Errors, Format, direct_dialer, table, terminal};
use crate::access::{self, link_pairing, name_pairing, pairing_event};
use crate::config::{self, ANONYMOUS, Address, Config, Inputs};
use crate::egress::{Guard, looks_internal};
use crate::store::{self, Pairing};
use crate::telemetry::printable;
use crate::upstream::HttpClient;

#[derive(Subcommand)]
pub enum Pair {
    /// Print a code that can be traded, once and within 10 minutes, for a token
    New {
        /// A caller, or a peer that dials in
        #[arg(value_name = "NAME")]
        caller: String,
        /// NAME is a deployment that is to dial in. Prints its lines for the config too
        #[arg(long)]
        link: bool,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// List paired tokens and open codes
    List {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Revoke a paired token or an open code
    Revoke {
        /// From `legation pair list`, the history or the log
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
        /// If there is one, the lines for a link are made to fit it
        #[command(flatten)]
        file: ConfigFile,
    },
}

pub async fn pair(command: Pair) -> Result<(), Errors> {
    match command {
        Pair::New { caller, link, file } => new(&caller, link, &file.config).await,
        Pair::List { format, file } => list(&file.config, &format).await,
        Pair::Revoke { id, file } => revoke(&id, &file.config).await,
        Pair::With { url, code, save, file } => with(&url, &code, &save, &file.config).await,
    }
}

async fn new(name: &str, is_link: bool, path: &Path) -> Result<(), Errors> {
    let config = config::load(path, None, &mut Inputs::default())?;
    let (caller, peer) = (&*config.aliases.callers.resolve(name), &*config.aliases.sources.resolve(name));
    let (source, mut stderr) = (config.sources.get(peer), io::stderr());
    let dials_in = source.is_some_and(|it| it.link.is_some());
    let (holder, file) = if is_link || dials_in && !config.callers.contains_key(caller) {
        if !config::is_valid_name(peer) {
            return Err("a peer's name is up to 63 of a-z, 0-9, _ and -".into());
        }
        if source.is_some() && !dials_in {
            return Err(format!("`{peer}` is already a source without `link`; choose another name").into());
        }
        (link_pairing(peer), "hub.token")
    } else if caller == ANONYMOUS || !config.callers.get(caller).is_some_and(|it| it.enabled) {
        let advice = "add one with its `agents`, or give --link for a deployment that is to dial in";
        return Err(format!("the config has no enabled [callers.{caller}]; {advice}").into());
    } else {
        (caller.to_owned(), "partner.token")
    };
    let (code, url) = (access::offer(&store::open_for_command(&config.state)?, &holder).await?, &config.public_url);
    if is_link && source.is_none() {
        let lines = match config.place.is_yaml() {
            true => format!("peers:\n  {peer}:\n    link: {{}}\n    published: true\n    exposed_skills: [\"*\"]"),
            false => format!("[peers.{peer}]\nlink = {{}}\npublished = true\nexposed_skills = [\"*\"]"),
        };
        writeln!(stderr, "Add these lines to {}:\n\n{lines}\n", printable(&path.to_string_lossy()))?;
    }
    writeln!(
        stderr,
        "Within 10 minutes, the other side runs this line, or POSTs the code as X-Pairing-Code to {url}/pair:"
    )?;
    writeln!(stderr, "  legation pair with {url} --code {code} --save {file}")?;
    Ok(writeln!(io::stdout(), "{code}")?)
}

async fn list(path: &Path, format: &Format) -> Result<(), Errors> {
    let store = store::open_for_command(&config::load_state(path)?)?;
    let mut pairings = store.pairings(None).await?.unwrap_or_default().1;
    pairings.retain(|it| it.is_redeemed || it.at > Utc::now().timestamp());
    pairings.sort_by_key(|it| it.at);
    // The list is also wanted while the config has an error, or the state an earlier format.
    let aliases = config::load(path, None, &mut Inputs::default()).map(|it| it.aliases).unwrap_or_default();
    let uses = store.last_uses().await.unwrap_or_default();
    let line = |it: Pairing| {
        let (id, at) = (name_pairing(&it), DateTime::from_timestamp(it.at, 0));
        let (token, paired_at, expires_at) = if it.is_redeemed { (Some(&id), at, None) } else { (None, None, at) };
        json!({
            "id": id, "token": token, "caller": aliases.callers.resolve(&it.caller), "paired_at": paired_at,
            "expires_at": expires_at, "last_used": uses.get(&id), "device": it.device,
        })
    };
    let lines = Vec::from_iter(pairings.into_iter().map(line));
    if format.json {
        return Ok(terminal::print_json_lines(&lines)?);
    }
    let row = |line: &Value| {
        let text = |key, otherwise: &str| line[key].as_str().unwrap_or(otherwise).to_owned();
        let (state, unused) = match line["paired_at"].as_str() {
            Some(at) => (format!("paired {at}"), "never"),
            None => (format!("code until {}", text("expires_at", "")), "-"),
        };
        [text("id", ""), text("caller", ""), state, text("last_used", unused), text("device", "")]
    };
    Ok(table::print(["ID", "CALLER", "STATE", "LAST USED", "DEVICE"], lines.iter().map(row))?)
}

/// A code's id also names the token that it has become meanwhile.
async fn revoke(id: &str, path: &Path) -> Result<(), Errors> {
    let store = store::open_for_command(&config::load_state(path)?)?;
    let (pairings, id) = (store.pairings(None).await?.unwrap_or_default().1, id.trim().to_lowercase());
    let missing =
        "there is no pairing with this id; see `legation pair list`, and for a token in the config delete its entry";
    let pairing = match Vec::from_iter(pairings.iter().filter(|it| it.id == id || name_pairing(it) == id))[..] {
        [pairing] => pairing,
        [] => return Err(missing.into()),
        ref several => {
            let ids = Vec::from_iter(several.iter().map(|it| format!("{} of {}", it.id, it.caller))).join(", ");
            return Err(format!("several tokens have this fingerprint; revoke one of {ids}").into());
        }
    };
    store.revoke_pairing(&pairing.id).await?.map_err(|_| missing)?;
    store.activity.note(pairing_event(pairing, "revoked"));
    // A state of the format before has no history.
    drop(store.flush_activity(true).await);
    Ok(writeln!(io::stderr(), "Revoked.")?)
}

async fn with(url: &str, code: &str, save: &Path, config_path: &Path) -> Result<(), Errors> {
    let address =
        url.trim().trim_end_matches("/pair").parse::<Address>()?.join("/pair").ok_or("the URL is not a base URL")?;
    if !address.origin().is_tls() && address.origin().host().is_some_and(|host| !looks_internal(host)) {
        writeln!(io::stderr(), "warning: over http, the code and the token can be read on the way")?;
    }
    // Before the code is spent.
    let unwritable = |error: io::Error| format!("cannot write {}: {error}", save.display());
    let save = &save.canonicalize().unwrap_or_else(|_| save.into());
    if save.to_string_lossy().ends_with('/') {
        return Err(format!("{} is a folder; name a file", save.display()).into());
    }
    let (config, name) = (config::load(config_path, None, &mut Inputs::default()).ok(), link_name(save));
    let taken = config.as_ref().and_then(|config| config.links.get(name)).filter(|_| save.exists());
    if taken.is_some_and(|link| link.url.join("/pair").as_ref() != Some(&address)) {
        return Err(format!("the link `{name}` leads to another hub; name another file, such as team.token").into());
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
    let path = toml::Value::from(printable(&std::path::absolute(save)?.to_string_lossy()));
    if reply["link"].is_string() {
        return Ok(print_link(name, &address, &path, config.as_ref())?);
    }
    Ok(writeln!(
        io::stderr(),
        "Paired. The token is saved. To make that proxy a peer of yours, put this in its [peers.NAME] table:\ntoken = {{ file = {path} }}"
    )?)
}

/// A link and its caller are named after the token's file.
fn link_name(token_file: &Path) -> &str {
    let stem = token_file.file_stem().and_then(|stem| stem.to_str());
    stem.filter(|stem| config::is_valid_name(stem) && *stem != ANONYMOUS).unwrap_or("hub")
}

/// `paired_at` is the hub's `/pair`. The hub is granted nothing until its agents are named.
fn print_link(name: &str, paired_at: &Address, file: &toml::Value, config: Option<&Config>) -> io::Result<()> {
    let url = format!("{}{}", paired_at.origin(), paired_at.path().trim_end_matches("/pair"));
    let is_denied = |host: &&_| {
        config.map_or(looks_internal(host), |it| Guard::for_peers(it).precheck(paired_at.origin()).is_err())
    };
    let private_host = paired_at.origin().host().filter(is_denied);
    let lines = if config.is_some_and(|config| config.place.is_yaml()) {
        let egress = private_host.map(|host| format!("\negress:\n  allowed_private_hosts: [\"{host}\"]"));
        let link = format!("links:\n  {name}:\n    url: {url}\n    token: {{ file: {file} }}\n    caller: {name}");
        format!("{link}\ncallers:\n  {name}:\n    agents: []{}", egress.unwrap_or_default())
    } else {
        let egress = private_host.map(|host| format!("\n\n[egress]\nallowed_private_hosts = [\"{host}\"]"));
        let link = format!("[links.{name}]\nurl = \"{url}\"\ntoken = {{ file = {file} }}\ncaller = \"{name}\"");
        format!("{link}\n\n[callers.{name}]\nagents = []{}", egress.unwrap_or_default())
    };
    writeln!(io::stderr(), "Paired. Merge these lines into your config, and name the agents that the hub may call:\n")?;
    writeln!(io::stdout(), "{lines}")
}
