//! `legation add`: looks at some URLs, and adds them to a config.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;

use super::sources::{Entry, Findings, Options};
use super::{Errors, edit, terminal};
use crate::config::{self, Config, Inputs};
use crate::egress::{Denied, DialError, SystemRoots};
use crate::telemetry::printable;
use crate::upstream::Network;

pub async fn add(options: Options) -> Result<(), Errors> {
    let (path, shown) = (&options.file.config, printable(&options.file.config.to_string_lossy()));
    if path.symlink_metadata().is_err() {
        return Err(format!("there is no {shown}; `legation init` writes one, and -c names another").into());
    }
    let config = config::load(path, None, &mut Inputs::default())?;
    let findings = Findings::gather(&options, Some(&config)).await?;
    for name in BTreeSet::from_iter(&findings.known) {
        writeln!(io::stdout(), "`{name}` is in the config already, and is left as it is.")?;
    }
    if findings.entries.is_empty() {
        return findings.finish();
    }
    let (hosts, reference) = (denied_hosts(&findings.entries, &config).await?, findings.refer_to_token(path)?);
    let additions =
        edit::Additions { entries: &findings.entries, token: reference.as_ref().map(|it| &it.value), hosts: &hosts };
    // Read only now, since the search may have taken a while.
    let text = Inputs::default().read_text(path).map_err(|error| format!("cannot read {shown}: {error}"))?;
    let edited = additions.apply(&text, config.place.is_yaml());
    let Some((config, text)) = edited.and_then(|text| Some((config::load_text(path, text.clone()).ok()?, text))) else {
        writeln!(io::stdout(), "{}", additions.apply("", config.place.is_yaml()).unwrap_or_default())?;
        return Err(format!("{shown} has a layout that `add` cannot extend; put in the lines above by hand").into());
    };
    replace(path, &text).map_err(|error| format!("cannot write {shown}: {error}"))?;

    let mut notes = Vec::from_iter(reference.map(|it| it.keep()).transpose()?);
    notes.extend(hosts.iter().map(|host| format!("Peers may now be at {host}, by `egress.allowed_private_hosts`.")));
    notes.push(who_may_call(&findings.entries, &config));
    writeln!(io::stdout(), "{shown} now also publishes these agents, with all their skills:")?;
    findings.print()?;
    notes.iter().try_for_each(|note| terminal::print_line(note))?;
    findings.finish()
}

/// The private hosts of new peers that the config has not opened yet.
async fn denied_hosts(entries: &[Entry], config: &Config) -> Result<BTreeSet<String>, Errors> {
    let (network, mut hosts) = (Network::new(config, &SystemRoots::read()?, None, None), BTreeSet::new());
    for address in entries.iter().filter_map(Entry::guarded_address) {
        if let Err(DialError::Denied(Denied::Private(_))) = network.peers.resolve_allowed(address.origin()).await {
            hosts.extend(address.origin().host().map(ToString::to_string));
        }
    }
    Ok(hosts)
}

/// In one step, so that a running proxy never reads half of it. A link stays a link.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let (before, mut file) = (fs::metadata(&path)?, NamedTempFile::new_in(path.parent().unwrap_or(&path))?);
    file.write_all(text.as_bytes())?;
    fchown(&file, Some(before.uid()), Some(before.gid()))?;
    file.as_file().set_permissions(before.permissions())?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

fn who_may_call(entries: &[Entry], config: &Config) -> String {
    let agents: Vec<_> = entries.iter().flat_map(Entry::agents).collect();
    let callers = config.callers.values().filter(|it| it.enabled && agents.iter().any(|agent| it.is_granted(agent)));
    match &callers.map(|caller| &*caller.name).collect::<Vec<_>>()[..] {
        [] => "No caller is granted them yet; add their names to a caller's `agents`.".into(),
        names => format!("These callers' grants cover them: {}.", names.join(", ")),
    }
}
