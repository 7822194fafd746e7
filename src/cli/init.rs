//! `legation init`: looks at some URLs, and writes a first config for them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::sources::{Entry, Findings, Options};
use super::{Errors, terminal};
use crate::access::{TokenHash, generate_token};
use crate::telemetry::printable;

/// The folder that the systemd unit reads, and cannot write.
const SYSTEM_FOLDER: &str = "/etc/legation";

pub async fn init(options: Options) -> Result<(), Errors> {
    let (path, shown) = (&options.file.config, printable(&options.file.config.to_string_lossy()));
    if path.symlink_metadata().is_ok() {
        return Err(format!("{shown} exists, and is left as it is; use `legation add`, or name another with -c").into());
    }
    if path.extension().is_none_or(|extension| extension != "toml") {
        return Err(format!("init writes TOML, so {shown} must end in .toml").into());
    }
    let findings = Findings::gather(&options, None).await?;
    let (token, reference) = (generate_token()?, findings.refer_to_token(path)?);
    let is_system_wide = std::path::absolute(path)?.starts_with(SYSTEM_FOLDER);
    let text = config_text(&findings.entries, reference.as_ref().map(|it| &it.value), &token, is_system_wide);
    File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|error| format!("cannot write {shown}: {error}"))?;
    let note = reference.map(|it| it.keep()).transpose()?;

    let mut out = io::stdout();
    writeln!(out, "Wrote {shown}. It publishes these agents, with all their skills:")?;
    findings.print()?;
    note.iter().try_for_each(|note| terminal::print_line(note))?;
    let flag = if shown == "legation.toml" { String::new() } else { format!(" -c {shown}") };
    writeln!(out, "\nYour token is shown only this once:\n  export LEGATION_TOKEN={token}")?;
    writeln!(
        out,
        "\nNext:\n  legation check --probe{flag}\n  legation run{flag}\n  then open http://127.0.0.1:8420/ in a browser"
    )?;
    findings.finish()
}

fn config_text(entries: &[Entry], source_token: Option<&Value>, token: &str, is_system_wide: bool) -> String {
    let mut text = "# Edits apply within a second. `legation check --probe` tests this file.\n\n[server]\n\
        listen = \"127.0.0.1:8420\"\n\
        admin_listen = \"127.0.0.1:8421\"   # status and metrics; it takes no token\n\
        # public_base_url = \"https://agents.example.com\"\n"
        .to_owned();
    if is_system_wide {
        text += "\n[state]\npath = \"/var/lib/legation/legation.db\"\n";
    }
    let hosts: BTreeSet<_> =
        entries.iter().filter_map(|it| it.guarded_address()?.origin().host()).map(ToString::to_string).collect();
    if !hosts.is_empty() {
        text += &format!(
            "\n# A peer at a private address is denied unless it is listed here.\n[egress]\nallowed_private_hosts = {}\n",
            json!(hosts)
        );
    }
    text.extend(entries.iter().map(|entry| entry.toml(source_token)));
    text + &format!(
        "\n# `legation token` makes a token for another caller.\n[callers.me]\ntokens = [\"{}\"]\nagents = [\"*\"]\n\n\
         # For each caller that names no policy.\n[policies.default]\nrate = \"600/min\"\nmax_concurrent = 16\n",
        TokenHash::of(token.as_bytes()).to_config()
    )
}
