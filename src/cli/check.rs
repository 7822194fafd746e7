//! `legation check`: the same build as a start or a reload, without the network.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use super::Errors;
use crate::config::{self, Inputs, Kind};
use crate::egress::Connector;
use crate::runtime::Setup;
use crate::telemetry::printable;

pub fn check(path: &Path, strict: bool) -> Result<(), Errors> {
    let mut inputs = Inputs::default();
    let config = Arc::new(config::load(path, None, &mut inputs)?);
    let setup = Setup::build(config.clone(), &Connector::new()?, None, &mut inputs);
    let warnings = setup.warnings_with(&setup.catalog(None, None));
    for warning in warnings.lines() {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    if strict && !warnings.is_empty() {
        return Err(format!("--strict allows no warning, and found {}", counted(warnings.count(), "warning")).into());
    }
    let sources = |kind| config.sources.values().filter(|source| source.kind == kind).count();
    let counts = [
        counted(sources(Kind::Agent), "agent"),
        counted(sources(Kind::Peer), "peer"),
        counted(config.callers.len(), "caller"),
        counted(warnings.count(), "warning"),
    ];
    Ok(writeln!(io::stdout(), "{} is valid: {}", printable(&path.to_string_lossy()), counts.join(", "))?)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
