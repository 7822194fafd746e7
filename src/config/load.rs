//! Reads the main file and its includes, and joins them into one config.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::document::Document;
use super::policy::Policies;
use super::scalar::{Parsed, Table};
use super::schema::{CallerEntry, File, SourceEntry};
use super::server::NEEDS_RESTART;
use super::source::Context;
use super::{
    ANONYMOUS, Caller, Config, Diagnostic, Diagnostics, Inputs, Kind, Listeners, Place, Policy, PublicUrl, Source,
    StateSettings, is_valid_name,
};

const MAX_INCLUDED_FILES: usize = 20_000;

/// Reads the config at `path`. A running proxy passes its config, not all of which a reload can change.
pub fn load(path: &Path, running: Option<&Config>, inputs: &mut Inputs) -> Result<Config, Diagnostics> {
    let (document, mut main) = read(path, inputs)?;
    // Most likely a file caught between truncation and writing, or a mount that failed.
    if document.is_blank() {
        return Err(Diagnostic::new(path, None, "the file is empty").into());
    }
    let mut errors = Diagnostics::default();
    let mut definitions = Definitions::default();
    definitions.gather(&document, &mut main, &mut errors);
    for path in included_paths(&document, &main, inputs, &mut errors) {
        if let Some((document, mut file)) = errors.keep(read_included(&path, inputs)) {
            definitions.gather(&document, &mut file, &mut errors);
        }
    }
    if !errors.is_empty() {
        return Err(errors);
    }
    compile(&document, main, definitions, running, inputs)
}

fn read(path: &Path, inputs: &mut Inputs) -> Result<(Arc<Document>, File), Diagnostic> {
    let text =
        inputs.read_text(path).map_err(|error| Diagnostic::new(path, None, format!("cannot read it: {error}")))?;
    let document = Document::new(path, text)?;
    let file = if document.is_blank() { File::default() } else { document.parse()? };
    Ok((Arc::new(document), file))
}

fn read_included(path: &Path, inputs: &mut Inputs) -> Result<(Arc<Document>, File), Diagnostic> {
    let (document, file) = read(path, inputs)?;
    let sections = [
        ("include", file.include.is_some()),
        ("server", file.server.is_some()),
        ("state", file.state.is_some()),
        ("log", file.log.is_some()),
        ("catalog", file.catalog.is_some()),
        ("egress", file.egress.is_some()),
        ("webhooks", file.webhooks.is_some()),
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
            let missing = matches.is_empty() && !pattern.contains(['*', '?', '[']);
            if missing { Err("there is no such file".into()) } else { Ok(matches) }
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

/// Everything that has a name, from all files.
#[derive(Default)]
struct Definitions {
    sources: BTreeMap<String, (Place, (Kind, SourceEntry))>,
    callers: BTreeMap<String, (Place, CallerEntry)>,
    policies: BTreeMap<String, (Place, Policy)>,
}

impl Definitions {
    fn gather(&mut self, document: &Arc<Document>, file: &mut File, errors: &mut Diagnostics) {
        let section = |key| Place::new(document, key);
        define(&mut self.sources, &section("agents"), &mut file.agents, |it| (Kind::Agent, it), errors);
        define(&mut self.sources, &section("peers"), &mut file.peers, |it| (Kind::Peer, it), errors);
        define(&mut self.callers, &section("callers"), &mut file.callers, |it| it, errors);
        define(&mut self.policies, &section("policies"), &mut file.policies, |it| it, errors);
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

fn compile(
    document: &Arc<Document>,
    main: File,
    mut definitions: Definitions,
    running: Option<&Config>,
    inputs: &mut Inputs,
) -> Result<Config, Diagnostics> {
    let (mut errors, mut warnings) = (Diagnostics::default(), Diagnostics::default());
    let (server, catalog) = (main.server.unwrap_or_default(), main.catalog.unwrap_or_default());
    let server_place = Place::new(document, "server");
    let wanted = Listeners::of(&server);
    let listeners = running.map_or(&wanted, |it| &it.listeners).clone();
    listeners.warn_of_changes(&wanted, &server_place, &mut warnings);
    let state_place = Place::new(document, "state");
    let wanted_state = StateSettings::of(&main.state.unwrap_or_default(), &state_place);
    let state = running.map_or(&wanted_state, |it| &it.state).clone();
    if state != wanted_state {
        warnings.push(state_place.says(NEEDS_RESTART));
    }
    // The config has to hold after a restart too.
    let public_url = PublicUrl::of(&server, wanted.public, &server_place)
        .and_then(|_| PublicUrl::of(&server, listeners.public, &server_place));
    let public_url = errors.keep(public_url);
    errors.keep(wanted.check_distinct(&server_place));
    if server.grpc_public_address.is_some() && wanted.grpc.is_none() {
        let fix = format!("add {}", server_place.setting("grpc_listen", "\"127.0.0.1:8422\""));
        warnings.push(server_place.at("grpc_public_address").says("this has no effect while gRPC is off").fix(fix));
    }

    let policies = definitions.policies.into_iter().map(|(name, (place, policy))| {
        errors.keep(policy.validate(&place));
        policy.warn_of_no_effect(&name, &place, &mut warnings);
        (name, policy)
    });
    let policies = Policies(policies.collect());

    let mut context =
        Context { policies: &policies, card_access: catalog.card_access, inputs, warnings: &mut warnings };
    let sources = definitions.sources.into_iter().filter_map(|(name, (place, (kind, entry)))| {
        let source = errors.keep(Source::compile(&name, kind, entry, place, &mut context))?;
        Some((name, Arc::new(source)))
    });
    let sources: BTreeMap<_, _> = sources.collect();

    if !server.require_pairing {
        let unrestricted = || (server_place.at("require_pairing"), CallerEntry::default());
        definitions.callers.entry(ANONYMOUS.into()).or_insert_with(unrestricted);
    } else if let Some((place, entry)) = definitions.callers.remove(ANONYMOUS) {
        let fix =
            format!("add {} to `server`, or remove this caller", server_place.setting("require_pairing", "false"));
        warnings.push(place.says("this has no effect while every call needs a token").fix(fix));
        errors.keep(Caller::compile(ANONYMOUS, entry, place, &policies));
    }
    let callers = definitions.callers.into_iter().filter_map(|(name, (place, entry))| {
        let caller = errors.keep(Caller::compile(&name, entry, place, &policies))?;
        Some((name, Arc::new(caller)))
    });
    let callers: BTreeMap<_, _> = callers.collect();

    let Some(public_url) = public_url.filter(|_| errors.is_empty()) else { return Err(errors) };
    sources.values().for_each(|source| source.warn_of_no_skills(&mut warnings));
    callers.values().filter(|it| it.enabled).for_each(|it| it.warn_of_absent_grants(&sources, &mut warnings));
    if let Some(name) = &catalog.default_agent {
        warn_of_default_agent(name, &sources, &Place::new(document, "catalog.default_agent"), &mut warnings);
    }
    Ok(Config {
        grpc_public_address: listeners.grpc_public_address(&server, &public_url),
        listeners,
        state,
        public_url,
        server,
        log: main.log.unwrap_or_default(),
        catalog,
        egress: main.egress.unwrap_or_default(),
        webhooks: main.webhooks.unwrap_or_default(),
        sources,
        callers,
        unauthenticated: policies.built_in("unauthenticated"),
        warnings,
    })
}

fn warn_of_default_agent(
    name: &str,
    sources: &BTreeMap<String, Arc<Source>>,
    place: &Place,
    warnings: &mut Diagnostics,
) {
    let publishes_others = |source: &Arc<Source>| match name.strip_prefix(&*source.name) {
        Some("") => false,
        Some(rest) if rest.starts_with('.') => {
            source.published.names().count() > 1 || !source.published.globs().is_empty()
        }
        _ => source.publishes_any(),
    };
    if !Source::could_publish(sources, name) {
        let warning = place.says(format_args!("`{name}` is not a published agent"));
        warnings.push(warning.fix("name a published agent, or remove `default_agent`"));
    } else if sources.values().any(publishes_others) {
        let warning =
            place.says(format_args!("ZeroClaw clients read the root card first, so they will call only `{name}`"));
        warnings.push(warning.fix("remove `default_agent` if they should reach the other agents"));
    }
}
