//! What `init` and `add` share: from the URLs that were typed to the sources of a config.

mod entry;
mod inspect;
mod lists;
mod location;
mod search;
mod token;

use std::io::{self, Write};
use std::path::Path;

use clap::Args;
pub use entry::Entry;
use futures_util::future::join_all;
use inspect::Inspector;
use location::Location;
pub use token::Reference;
use token::Token;

use super::{ConfigFile, Errors};
use crate::config::{Address, Config};
use crate::telemetry::printable;

#[derive(Args)]
pub struct Options {
    /// Each a server, one of its agents, or a card
    #[arg(required = true, value_name = "URL")]
    urls: Vec<String>,
    #[command(flatten)]
    token: token::Options,
    #[command(flatten)]
    pub file: ConfigFile,
}

/// What the URLs led to.
pub struct Findings {
    pub entries: Vec<Entry>,
    /// The names under which the config already has what was found.
    pub known: Vec<String>,
    failures: Vec<String>,
    token: Option<Token>,
}

impl Findings {
    /// Fails only if no URL leads anywhere.
    pub async fn gather(options: &Options, config: Option<&Config>) -> Result<Self, Errors> {
        let token = options.token.read()?;
        let urls: Vec<_> = options.urls.iter().map(|url| location::parse(url)).collect();
        let origins: Vec<_> = urls.iter().flatten().map(Address::origin).collect();
        if token.is_some() && origins.iter().any(|origin| *origin != origins[0]) {
            let why = "the token would go to several servers; give one here, and the others to `legation add`";
            return Err(why.into());
        }
        let inspector = Inspector::new(token.as_ref(), config)?;
        let search = async |url: &Result<Address, String>| match url {
            Ok(url) => search::search(&inspector, url).await,
            Err(why) => vec![Err(why.clone())],
        };
        let outcomes = join_all(urls.iter().map(search)).await;
        let mut findings = Self { entries: Vec::new(), known: Vec::new(), failures: Vec::new(), token };
        for (number, outcomes) in (1..).zip(outcomes) {
            for outcome in outcomes {
                match outcome {
                    Ok(entry) => findings.take(entry, config),
                    // By its number: a URL that does not parse may hold a password.
                    Err(why) => findings.failures.push(printable(&format!("URL {number}: {why}"))),
                }
            }
        }
        if findings.entries.is_empty() && findings.known.is_empty() {
            return Err(Errors([findings.failures, vec!["nothing was written".into()]].concat()));
        }
        Ok(findings)
    }

    /// How the config at `path` is to name the token, if there is one.
    pub fn refer_to_token(&self, path: &Path) -> Result<Option<Reference>, Errors> {
        self.token.as_ref().zip(self.entries.first()).map(|(token, first)| token.refer(path, &first.name)).transpose()
    }

    pub fn print(&self) -> io::Result<()> {
        self.entries
            .iter()
            .flat_map(|entry| entry.summary(self.token.is_some()))
            .try_for_each(|line| writeln!(io::stdout(), "  {}", printable(&line)))
    }

    /// A failure still fails the command, once the rest has been written.
    pub fn finish(self) -> Result<(), Errors> {
        if self.failures.is_empty() {
            return Ok(());
        }
        let last = "the config has the others; once these are mended, give them to `legation add`";
        Err(Errors([self.failures, vec![last.into()]].concat()))
    }

    fn take(&mut self, mut entry: Entry, config: Option<&Config>) {
        let mut sources = config.iter().flat_map(|config| config.sources.values());
        if let Some(source) = sources.find(|source| Location::all_of(source).any(|it| it.is_same(&entry.location))) {
            if self.token.is_some() {
                let name = &source.name;
                return self.failures.push(format!("`{name}` is in the config already; set its `token` there"));
            }
            return self.known.push(source.name.to_string());
        }
        if self.entries.iter().any(|known| known.location.is_same(&entry.location)) {
            return;
        }
        let is_free = |name: &String| {
            self.entries.iter().all(|known| known.name != *name)
                && config.is_none_or(|config| !config.sources.contains_key(&*config.aliases.sources.resolve(name)))
        };
        let name = entry::numbered(&entry.name).find(is_free).unwrap_or_default();
        entry.name = name;
        self.entries.push(entry);
    }
}
