//! Reads the main file and its includes.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compile::{Definitions, compile};
use super::file::public::ListenAddress;
use super::file::scalar::{Parsed, Table};
use super::file::schema::{File, StateSection};
use super::load::document::Document;
use super::load::mistakes;
use super::{Config, Diagnostic, Diagnostics, Documents, Inputs, Kind, Place, StateSettings, is_glob, is_valid_name};

const MAX_INCLUDED_FILES: usize = 20_000;

/// Reads the config at `path`. A running proxy passes its config, not all of which a reload can change.
pub fn load(path: &Path, running: Option<&Config>, inputs: &mut Inputs) -> Result<Config, Diagnostics> {
    let config = build(read_document(path, inputs)?, running, inputs)?;
    if config.breaches.is_empty() { Ok(config) } else { Err(config.breaches) }
}

/// The same even if it breaks an expectation, for a command that only looks at it.
pub fn load_for_review(path: &Path, inputs: &mut Inputs) -> Result<Config, Diagnostics> {
    build(read_document(path, inputs)?, None, inputs)
}

/// The config that there would be if the file at `path` held `text`.
pub fn load_text(path: &Path, text: String) -> Result<Config, Diagnostics> {
    build(Document::new(path, text)?, None, &mut Inputs::default())
}

fn build(document: Document, running: Option<&Config>, inputs: &mut Inputs) -> Result<Config, Diagnostics> {
    let (document, mut main) = parse(document)?;
    // Most likely a file caught between truncation and writing, or a mount that failed.
    if document.is_blank() {
        return Err(Diagnostic::new(document.path(), None, "the file is empty").into());
    }
    let mut errors = Diagnostics::default();
    let mut definitions = Definitions::default();
    definitions.gather(&document, &mut main, &mut errors);
    let mut documents = vec![document.clone()];
    for path in included_paths(&document, &main, inputs, &mut errors) {
        if let Some((document, mut file)) = errors.keep(read_included(&path, inputs)) {
            definitions.gather(&document, &mut file, &mut errors);
            documents.push(document);
        }
    }
    if !errors.is_empty() {
        return Err(errors);
    }
    Ok(Config { documents: Documents(documents), ..compile(&document, main, definitions, running, inputs)? })
}

/// Only `[state]`, so that a mistake elsewhere cannot stand in the way of a revocation.
pub fn load_state(path: &Path) -> Result<StateSettings, Diagnostics> {
    #[derive(serde::Deserialize)]
    struct OnlyState {
        state: Option<StateSection>,
    }
    let document = Arc::new(read_document(path, &mut Inputs::default())?);
    let OnlyState { state } = document.parse()?;
    Ok(StateSettings::of(&state.unwrap_or_default(), &Place::new(&document, "state"), &mut Inputs::default())?)
}

/// Only this key, since a rejected edit is just when the status is wanted.
pub fn load_admin_address(path: &Path) -> Result<SocketAddr, Diagnostics> {
    #[derive(serde::Deserialize)]
    struct OnlyServer {
        server: Option<OnlyAdmin>,
    }
    #[derive(serde::Deserialize)]
    struct OnlyAdmin {
        admin_listen: Option<Parsed<ListenAddress>>,
    }
    let document = Arc::new(read_document(path, &mut Inputs::default())?);
    let (OnlyServer { server }, place) = (document.parse()?, Place::new(&document, "server"));
    let fix = format!("add {} and restart", place.setting("admin_listen", "\"127.0.0.1:8421\""));
    let address = server.and_then(|server| server.admin_listen);
    Ok(address.ok_or_else(|| place.says("the status is served on the admin listener, which is off").fix(fix))?.0.0)
}

fn read_document(path: &Path, inputs: &mut Inputs) -> Result<Document, Diagnostic> {
    let text =
        inputs.read_text(path).map_err(|error| Diagnostic::new(path, None, format!("cannot read it: {error}")))?;
    Document::new(path, text)
}

fn parse(document: Document) -> Result<(Arc<Document>, File), Diagnostic> {
    let file = if document.is_blank() { File::default() } else { document.parse()? };
    Ok((Arc::new(document), file))
}

fn read_included(path: &Path, inputs: &mut Inputs) -> Result<(Arc<Document>, File), Diagnostic> {
    let (document, file) = parse(read_document(path, inputs)?)?;
    let sections = [
        ("include", file.include.is_some()),
        ("server", file.server.is_some()),
        ("state", file.state.is_some()),
        ("log", file.log.is_some()),
        ("catalog", file.catalog.is_some()),
        ("egress", file.egress.is_some()),
        ("webhooks", file.webhooks.is_some()),
        ("traces", file.traces.is_some()),
        ("swarmclaw", file.swarmclaw.is_some()),
        ("issuers", !file.issuers.0.is_empty()),
        ("links", !file.links.0.is_empty()),
        // A file that went missing would take its rules with it, and open what they close.
        ("approvals", !file.approvals.0.is_empty()),
        ("expect", !file.expect.is_empty()),
    ];
    if let Some((key, _)) = sections.into_iter().find(|(_, present)| *present) {
        let error = Place::new(&document, key).says("an included file holds only agents, peers, callers and policies");
        return Err(error.fix("move this to the main file"));
    }
    Ok((document, file))
}

fn included_paths(
    document: &Arc<Document>,
    main: &File,
    inputs: &mut Inputs,
    errors: &mut Diagnostics,
) -> Vec<PathBuf> {
    let place = Place::new(document, "include");
    let mut paths = Vec::new();
    for Parsed(pattern) in main.include.iter().flatten() {
        let matches = inputs.expand(place.folder(), pattern).and_then(|matches| {
            let problem = matches.is_empty().then(|| why_unmatched(place.folder(), pattern)).flatten();
            problem.map_or(Ok(matches), |why| Err(why.into()))
        });
        paths.extend(
            errors
                .keep(matches.map_err(|reason| place.says(format_args!("`{pattern}`: {reason}"))))
                .unwrap_or_default(),
        );
    }
    // Patterns may overlap, or match the main file itself.
    let mut seen = HashSet::from([document.path().canonicalize().ok()]);
    paths.retain(|path| seen.insert(path.canonicalize().ok()));
    if paths.len() > MAX_INCLUDED_FILES {
        errors.push(place.says(format_args!("more than {MAX_INCLUDED_FILES} files match")));
        paths.clear();
    }
    paths
}

/// `None` for a glob that a later file may match.
fn why_unmatched(folder: &Path, pattern: &str) -> Option<&'static str> {
    mistakes::in_path(Path::new(pattern)).or(if pattern.contains('{') {
        Some("a glob has no braces; list each pattern")
    } else if folder.join(pattern).is_dir() || pattern.ends_with('/') {
        Some("it is a folder; end it with /* for the files in it")
    } else if pattern.ends_with("**") {
        Some("`**` matches only folders; end it with /* for the files in them")
    } else {
        (!is_glob(pattern)).then_some("there is no such file")
    })
}

impl Definitions {
    fn gather(&mut self, document: &Arc<Document>, file: &mut File, errors: &mut Diagnostics) {
        let section = |key| Place::new(document, key);
        define(&mut self.sources, &section("agents"), &mut file.agents, |it| (Kind::Agent, it), errors);
        define(&mut self.sources, &section("peers"), &mut file.peers, |it| (Kind::Peer, it), errors);
        define(&mut self.callers, &section("callers"), &mut file.callers, |it| it, errors);
        define(&mut self.issuers, &section("issuers"), &mut file.issuers, |it| it, errors);
        define(&mut self.policies, &section("policies"), &mut file.policies, |it| it, errors);
        define(&mut self.links, &section("links"), &mut file.links, |it| it, errors);
        define(&mut self.approvals, &section("approvals"), &mut file.approvals, |it| it, errors);
    }
}

fn define<E, T>(
    defined: &mut BTreeMap<String, (Place, T)>,
    section: &Place,
    table: &mut Table<E>,
    wrap: impl Fn(E) -> T,
    errors: &mut Diagnostics,
) {
    for (name, entry) in std::mem::take(&mut table.0) {
        let place = section.at(&name);
        if !is_valid_name(&name) {
            errors.push(place.says("a name is up to 63 of a-z, 0-9, _ and -, and starts with a letter or digit"));
        } else if let Some((first, _)) = defined.get(&name) {
            errors.push(place.says(format_args!("`{name}` is already defined at {}", first.file_and_line())));
        } else {
            defined.insert(name, (place, wrap(entry)));
        }
    }
}
