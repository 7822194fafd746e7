//! Joins what the files define into one config whose names all resolve.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;

use super::file::entries::{CallerEntry, IssuerEntry, SourceEntry};
use super::file::link::LinkEntry;
use super::file::policy::Policies;
use super::file::review::{ApprovalEntry, ExpectEntry};
use super::file::schema::File;
use super::file::tls::TlsEntry;
use super::load::document::Document;
use super::model::aliases::Renames;
use super::model::expectation::{self, Failures};
use super::model::listeners::NEEDS_RESTART;
use super::model::source::Context;
use super::{
    ANONYMOUS, Aliases, ApprovalRule, Caller, Config, Diagnostic, Diagnostics, Inputs, Issuer, Kind, Link, Listeners,
    Place, Policy, Secret, SigningKey, Source, StateSettings, TlsFiles, possible_agents,
};

/// Everything that has a name, from all files.
#[derive(Default)]
pub(super) struct Definitions {
    pub sources: BTreeMap<String, (Place, (Kind, SourceEntry))>,
    pub callers: BTreeMap<String, (Place, CallerEntry)>,
    pub issuers: BTreeMap<String, (Place, IssuerEntry)>,
    pub policies: BTreeMap<String, (Place, Policy)>,
    pub links: BTreeMap<String, (Place, LinkEntry)>,
    pub approvals: BTreeMap<String, (Place, ApprovalEntry)>,
}

pub(super) fn compile(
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
    let wanted_state = errors.keep(StateSettings::of(&main.state.unwrap_or_default(), &state_place, inputs));
    let state = running.map(|it| it.state.clone()).or(wanted_state.clone());
    if state != wanted_state {
        warnings.push(state_place.says(NEEDS_RESTART));
    }
    // The config has to hold after a restart too.
    let public_url =
        wanted.public_url(&server, &server_place).and_then(|_| listeners.public_url(&server, &server_place));
    let public_url = errors.keep(public_url);
    errors.keep(wanted.check_distinct(&server_place));
    if server.grpc_public_address.is_some() && wanted.grpc.is_none() {
        let fix = format!("add {}", server_place.setting("grpc_listen", "\"127.0.0.1:8422\""));
        warnings.push(server_place.at("grpc_public_address").says("this has no effect while gRPC is off").fix(fix));
    }

    let tls = server
        .tls
        .as_ref()
        .map(|entry| server_certificate(entry, server_place.at("tls"), running, inputs, &mut warnings));
    // At a reload the last good key serves on, and the rest applies: a failed renewal must not block a revocation.
    let mut rejected_keys = Diagnostics::default();
    let serving = running.and_then(|it| it.tls.clone());
    let tls =
        tls.and_then(|tls| if serving.is_some() { &mut rejected_keys } else { &mut errors }.keep(tls)).or(serving);
    let signing_key =
        catalog.signing_key.as_ref().map(|key| signing_key(key, &Place::new(document, "catalog.signing_key"), inputs));
    let signing = running.and_then(|it| it.signing_key.clone());
    let signing_key = signing_key.and_then(|key| {
        if signing.is_some() { &mut rejected_keys } else { &mut errors }.keep(key).map(Arc::new).or(signing)
    });
    if main.traces.iter().flat_map(|it| it.headers.0.keys()).any(|name| http::HeaderName::try_from(name).is_err()) {
        errors.push(
            Place::new(document, "traces.headers").says("a header's name holds only letters, digits and hyphens"),
        );
    }
    let issuers = definitions.issuers.into_iter().filter_map(|(name, (place, entry))| {
        let issuer = errors.keep(Issuer::compile(&name, entry, place))?;
        Some((name, Arc::new(issuer)))
    });
    let issuers: BTreeMap<_, _> = issuers.collect();

    let policies = definitions.policies.into_iter().map(|(name, (place, policy))| {
        errors.keep(policy.validate(&place));
        policy.warn_of_no_effect(&name, &place, &mut warnings);
        (name, policy)
    });
    let policies = Policies(policies.collect());

    let aliases = Arc::new(Aliases {
        sources: Renames::compile(&definitions.sources, |(_, entry)| &entry.aliases, &mut errors),
        callers: Renames::compile(&definitions.callers, |entry| &entry.aliases, &mut errors),
    });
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
        errors.keep(Caller::compile(ANONYMOUS, entry, place, &policies, &issuers, &aliases));
    }
    let callers = definitions.callers.into_iter().filter_map(|(name, (place, entry))| {
        let caller = errors.keep(Caller::compile(&name, entry, place, &policies, &issuers, &aliases))?;
        Some((name, Arc::new(caller)))
    });
    let callers: BTreeMap<_, _> = callers.collect();
    let approvals = definitions.approvals.into_iter();
    let approvals = approvals
        .filter_map(|(name, (place, entry))| errors.keep(ApprovalRule::compile(name, entry, place, &aliases)))
        .collect();

    let (mut links, mut shortfalls) = (BTreeMap::new(), Diagnostics::default());
    for (name, (place, entry)) in definitions.links {
        if let Some(link) = errors.keep(Link::compile(&name, entry, place, &aliases, &links)).flatten() {
            shortfalls.extend(link.check_caller(&callers));
            links.insert(name, Arc::new(link));
        }
    }
    let public_url = public_url.map(|url| if links.is_empty() { url } else { url.with_own_id() });

    let Some((public_url, state)) = public_url.zip(state).filter(|_| errors.is_empty()) else { return Err(errors) };
    sources.values().for_each(|source| source.warn_of_no_skills(&mut warnings));
    sources.values().filter(|it| it.enabled).for_each(|it| it.warn_of_unmatchable(&mut warnings));
    callers.values().filter(|it| it.enabled).for_each(|it| it.warn_of_unmatchable(&sources, &mut warnings));
    issuers.values().for_each(|issuer| issuer.warn_of_unmatchable(&mut warnings));
    if let Some(name) = &catalog.default_agent {
        warn_of_default_agent(
            &aliases.sources.resolve(name),
            &sources,
            &Place::new(document, "catalog.default_agent"),
            &mut warnings,
        );
    }
    let egress = main.egress.unwrap_or_default();
    if egress.proxy.is_none() && !egress.no_proxy.is_empty() {
        warnings
            .push(Place::new(document, "egress.no_proxy").says("this has no effect without `proxy`").fix("remove it"));
    }
    let config = Config {
        grpc_public_address: listeners.grpc_public_address(&server, &public_url),
        upgrade_socket: server_place.folder().join(&server.upgrade_socket.0),
        listeners,
        state,
        public_url,
        server,
        tls,
        signing_key,
        issuers,
        log: main.log.unwrap_or_default(),
        catalog,
        egress,
        webhooks: main.webhooks.unwrap_or_default(),
        traces: main.traces,
        swarmclaw: main.swarmclaw,
        place: Place::new(document, ""),
        documents: Default::default(),
        sources,
        callers,
        links,
        approvals,
        aliases,
        unauthenticated: policies.built_in("unauthenticated"),
        warnings,
        breaches: Diagnostics::default(),
        shortfalls,
        rejected_keys,
    };
    Ok(if config.approvals.is_empty() && main.expect.is_empty() { config } else { reviewed(config, &main.expect) })
}

/// Puts the rules and the expectations to the finished config.
fn reviewed(config: Config, expectations: &[ExpectEntry]) -> Config {
    let (mut breaches, mut shortfalls, mut warnings) =
        (Diagnostics::default(), config.shortfalls.clone(), config.warnings.clone());
    let mut entries = config.agent_entries();
    entries.extend(expectations.iter().flat_map(|it| [&it.may, &it.may_read, &it.may_not]).flat_map(|it| it.entries()));
    let (Config { callers, sources, aliases, .. }, agents) =
        (&config, possible_agents(&config.sources, &config.aliases, &entries));
    config.approvals.iter().for_each(|rule| rule.check(callers, sources, &agents, [&mut shortfalls, &mut warnings]));
    for (number, expectation) in (1..).zip(expectations) {
        let failures = Failures { breaches: &mut breaches, shortfalls: &mut shortfalls, warnings: &mut warnings };
        expectation::check(
            expectation,
            &config.place.at(&format!("expect.{number}")),
            (callers, aliases, &agents),
            sources,
            failures,
        );
    }
    Config { breaches, shortfalls, warnings, ..config }
}

/// One that expires while it serves must not hold up other edits, so that is only a warning.
fn server_certificate(
    entry: &TlsEntry,
    place: Place,
    running: Option<&Config>,
    inputs: &mut Inputs,
    warnings: &mut Diagnostics,
) -> Result<(TlsFiles, Arc<CertifiedKey>), Diagnostic> {
    let files = TlsFiles::for_server(entry, place)?;
    let certificate = files.certificate(inputs)?.expect("a server's files name a certificate");
    if !certificate.is_in_date {
        let complaint = files.place.at("cert_file").says("it has expired, or is not valid yet").fix("renew it");
        if running.and_then(|it| it.tls.as_ref()).is_some_and(|(_, serving)| serving.cert != certificate.certified.cert)
        {
            return Err(complaint);
        }
        warnings.push(complaint);
    }
    Ok((files, certificate.certified))
}

fn signing_key(key: &Secret, place: &Place, inputs: &mut Inputs) -> Result<SigningKey, Diagnostic> {
    let key = key.resolve_key(place, inputs).and_then(|pem| SigningKey::from_pem(pem.expose_secret()));
    key.map_err(|why| {
        place.says(why).fix("make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`")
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
