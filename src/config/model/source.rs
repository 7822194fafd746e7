//! Sources: local agents and remote peers.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderName;
use http::header::AUTHORIZATION;

use super::{card, skills};
use crate::a2a::card::{Card, Skill};
use crate::config::file::entries::{Lifecycle, SourceEntry, TaskAccess};
use crate::config::file::patterns::{why_mistyped, why_no_name};
use crate::config::file::policy::Policies;
use crate::config::file::scalar::Parsed;
use crate::config::{
    Addresses, Aws, CardAccess, Diagnostic, Diagnostics, Exposure, Google, Inputs, Kind, OAuth, Patterns, PeerLink,
    Place, Policy, Secret, TlsFiles,
};

/// Headers that frame a request or that the proxy vouches for, so no config may supply them.
const RESERVED_HEADERS: &[&str] = &[
    "a2a-extensions",
    "a2a-version",
    "accept",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "via",
    "x-a2a-extensions",
    "x-legation-caller",
    "x-legation-subject",
];

pub struct Source {
    pub name: Arc<str>,
    pub kind: Kind,
    pub enabled: bool,
    pub addresses: Addresses,
    /// Set for a peer that dials in.
    pub link: Option<PeerLink>,
    pub token: Option<Secret>,
    /// With the files for its token endpoint.
    pub oauth: Option<(OAuth, TlsFiles)>,
    pub aws: Option<Aws>,
    pub google: Option<Google>,
    pub session_header: Option<HeaderName>,
    pub tls: TlsFiles,
    /// If there are any, a card must be signed with one.
    pub verify_keys: Vec<Secret>,
    pub headers: Vec<(HeaderName, Secret)>,
    pub forward_headers: Vec<HeaderName>,
    pub send_caller: bool,
    pub has_private_tasks: bool,
    /// The proxy keeps its tasks, and the agent gets only blocking sends.
    pub lifecycle: Lifecycle,
    /// Limits the source as a whole.
    pub policy: Policy,
    /// Matched against aliases. The alias of a source's only agent is the source's name.
    pub published: Patterns,
    exposure: Arc<Exposure>,
    pub per_agent: BTreeMap<String, Arc<Exposure>>,
    /// The whole card, for an agent that serves none.
    pub card: Option<Arc<Card>>,
    pub bundled_skills: Vec<Skill>,
    pub place: Place,
}

/// What compiling a source needs from the rest of the config.
pub struct Context<'a> {
    pub policies: &'a Policies,
    pub card_access: CardAccess,
    pub inputs: &'a mut Inputs,
    pub warnings: &'a mut Diagnostics,
}

pub fn is_valid_name(name: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    name.starts_with(is_plain) && name.len() <= 63 && name.chars().all(|it| is_plain(it) || it == '_' || it == '-')
}

impl Source {
    pub fn publishes(&self, alias: &str) -> bool {
        self.enabled && self.published.matches(alias) && self.exposure(alias).enabled
    }

    pub fn publishes_any(&self) -> bool {
        self.enabled && !self.published.is_empty()
    }

    pub fn exposure(&self, alias: &str) -> &Arc<Exposure> {
        self.per_agent.get(alias).unwrap_or(&self.exposure)
    }

    /// Whether the public `name` can turn out to be an agent, or a peer that has some.
    pub fn could_publish(sources: &BTreeMap<String, Arc<Self>>, name: &str) -> bool {
        match name.split_once('.') {
            Some((peer, alias)) => {
                why_no_name(alias).is_none()
                    && sources.get(peer).is_some_and(|it| it.kind == Kind::Peer && it.publishes(alias))
            }
            None => sources.get(name).is_some_and(|it| it.publishes_any()),
        }
    }

    pub fn compile(
        name: &str,
        kind: Kind,
        entry: SourceEntry,
        place: Place,
        context: &mut Context<'_>,
    ) -> Result<Self, Diagnostic> {
        refuse_misplaced_keys(kind, &entry, &place)?;
        let has_credential = has_one_credential(&entry, &place)?;
        let addresses = Addresses::compile(name, kind, &entry, &place)?;
        let card = card::declared(name, &entry, &place, context.inputs, context.warnings)?;
        let token = entry.token.filter(|token| !token.is_blank());
        if entry.tls.is_some() && !addresses.replicas.iter().all(|origin| origin.is_tls()) {
            return Err(place.at("tls").says("this needs an https `base_url`"));
        }
        let tls = TlsFiles::for_client(&entry.tls.unwrap_or_default(), place.at("tls"))?;
        let oauth_tls = entry.oauth.as_ref().map(|oauth| match oauth.token_url.0.origin() {
            origin if addresses.replicas.contains(origin) => Ok(tls.clone()),
            origin if origin.host().is_none() => Err(place.at("oauth.token_url").says("this is an http or https URL")),
            _ => TlsFiles::for_client(&oauth.tls, place.at("oauth.tls")),
        });
        let oauth_tls = oauth_tls.transpose()?;
        entry.aws.iter().try_for_each(|aws| aws.check(&place.at("aws")))?;
        let mut taken = Vec::from_iter(has_credential.then_some(AUTHORIZATION));
        taken
            .extend(entry.aws.iter().flat_map(|_| ["x-amz-date", "x-amz-security-token"]).map(HeaderName::from_static));
        let mut claim = |key, name: &str| claim_header(name, &mut taken).map_err(|reason| place.at(key).says(reason));
        let headers = entry.headers.0.into_iter().map(|(name, secret)| Ok((claim("headers", &name)?, secret)));
        let headers = headers.collect::<Result<Vec<_>, Diagnostic>>()?;
        let forward_headers = entry.forward_headers.iter().map(|name| claim("forward_headers", name));
        let forward_headers = forward_headers.collect::<Result<_, _>>()?;
        let session_header = entry.session_header.map(|name| claim("session_header", &name)).transpose()?;
        if token.iter().chain(headers.iter().map(|(_, secret)| secret)).any(|secret| secret.expires.is_some()) {
            return Err(place.says("`expires` is for callers' tokens, not for a source's secrets"));
        }
        let exposure = Exposure {
            enabled: true,
            skills: entry.exposed_skills,
            card_access: entry.card_access.unwrap_or(context.card_access),
            policy: None,
            tags: entry.tags,
            name: entry.name,
            description: entry.description,
            endpoint: addresses.endpoint(entry.endpoint.as_ref(), &place)?,
            protocol: entry.protocol.map(|Parsed(protocol)| protocol),
            binding: entry.binding.map(|Parsed(binding)| binding),
            place: place.clone(),
        };
        exposure.check_pins()?;
        let per_agent = entry.agents.unwrap_or_default().0.into_iter().map(|(alias, entry)| {
            // A table that can match no agent would leave its restrictions unapplied.
            if !alias.chars().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || "._-".contains(it)) {
                return Err(place
                    .at("agents")
                    .at(&alias)
                    .says("an alias is in lower case, with - for a space, and no glob"));
            }
            let own = exposure.refined(entry, place.at("agents").at(&alias), &addresses, context.policies)?;
            own.check_pins()?;
            Ok((alias, Arc::new(own)))
        });
        let per_agent = per_agent.collect::<Result<_, Diagnostic>>()?;
        let bundled_skills = entry.skill_bundles.iter().flatten().flat_map(|Parsed(folder)| {
            let folder = place.folder().join(folder);
            skills::read_bundle(&folder, &place.at("skill_bundles"), context.inputs, context.warnings)
        });
        Ok(Self {
            name: name.into(),
            kind,
            enabled: entry.enabled.unwrap_or(true),
            addresses,
            link: entry.link,
            token,
            oauth: entry.oauth.zip(oauth_tls),
            aws: entry.aws,
            google: entry.google,
            session_header,
            tls,
            verify_keys: entry.verify_keys.unwrap_or_default(),
            headers,
            forward_headers,
            send_caller: entry.send_caller.unwrap_or(kind == Kind::Agent),
            lifecycle: entry.lifecycle,
            has_private_tasks: entry.tasks == TaskAccess::Private,
            policy: context.policies.named(entry.policy.as_deref(), &place)?.unwrap_or_default(),
            published: entry.published,
            exposure: Arc::new(exposure),
            per_agent,
            card,
            bundled_skills: bundled_skills.collect(),
            place,
        })
    }

    /// What can be told without its cards.
    pub fn warn_of_unmatchable(&self, warnings: &mut Diagnostics) {
        let mut warn = |place: Place, entry: &str, why: Option<&str>| {
            let warning = why.map(|why| place.says(format_args!("`{entry}` can match nothing: {why}")));
            warnings.extend(warning.map(|it| it.fix("correct it, or remove it")));
        };
        self.published.entries().for_each(|entry| warn(self.place.at("published"), entry, why_no_name(entry)));
        let own = self.per_agent.values().filter(|it| it.skills != self.exposure.skills);
        for Exposure { skills, place, .. } in own.chain([&self.exposure]).map(Arc::as_ref) {
            skills.entries().for_each(|entry| warn(place.at("exposed_skills"), entry, why_mistyped(entry)));
        }
        for (alias, exposure) in self.per_agent.iter().filter(|(_, it)| it.enabled && self.publishes_any()) {
            warn(exposure.place.clone(), alias, (!self.published.matches(alias)).then_some("it is not in `published`"));
        }
        if self.addresses.base_url.folder().contains("/runtimes/arn:") {
            let warning = self.place.at("base_url").says("AWS takes an ARN in a path only when it is encoded");
            warnings.push(warning.fix("write each : of it as %3A, and each / as %2F"));
        }
    }

    /// The skills of an agent that serves its card are checked once that card is fetched.
    pub fn warn_of_no_skills(&self, warnings: &mut Diagnostics) {
        let all_refined =
            self.published.globs().is_empty() && self.published.names().all(|it| self.per_agent.contains_key(it));
        let refined = self.per_agent.iter().filter(|(alias, _)| self.publishes(alias)).map(|(_, it)| it);
        let general = (self.publishes_any() && !all_refined).then_some(&self.exposure);
        for Exposure { place, .. } in
            general.into_iter().chain(refined).map(Arc::as_ref).filter(|it| it.skills.is_empty())
        {
            let fix = format!("add {}, or list the skills to show", place.setting("exposed_skills", "[\"*\"]"));
            warnings.push(
                place
                    .at("exposed_skills")
                    .says("published with no skill, so clients cannot tell what it does")
                    .fix(fix),
            );
        }
    }
}

fn refuse_misplaced_keys(kind: Kind, entry: &SourceEntry, place: &Place) -> Result<(), Diagnostic> {
    let (local, peer) = (kind == Kind::Agent, kind == Kind::Peer);
    let lists_names = !entry.published.is_empty() && entry.published != Patterns::all();
    let is_given = entry.card.is_some() || entry.card_file.is_some();
    let dialled = [
        ("base_url", entry.base_url.is_some()),
        ("extra_origins", !entry.extra_origins.is_empty()),
        ("token", entry.token.is_some()),
        ("oauth", entry.oauth.is_some()),
        ("aws", entry.aws.is_some()),
        ("google", entry.google.is_some()),
        ("tls", entry.tls.is_some()),
    ];
    if let Some((key, _)) = dialled.into_iter().find(|(_, is_given)| peer && *is_given && entry.link.is_some()) {
        return Err(place
            .at(key)
            .says("a peer with `link` dials in, and has no use for this")
            .fix("remove one of the two"));
    }
    let rules = [
        ("link", local && entry.link.is_some(), "only a peer can dial in; move this table under `peers`"),
        ("agents", local && entry.agents.is_some(), "only a peer has several agents; move this table under `peers`"),
        ("published", local && lists_names, "for a local agent this is true or false"),
        ("card", peer && entry.card.is_some(), "only a local agent can be given its card"),
        ("card_file", peer && entry.card_file.is_some(), "only a local agent can be given its card"),
        ("skill_bundles", peer && entry.skill_bundles.is_some(), "only a local agent can be given skills"),
        (
            "verify_keys",
            entry.verify_keys.as_ref().is_some_and(Vec::is_empty),
            "list a key, or remove this to take unsigned cards",
        ),
        ("verify_keys", entry.verify_keys.is_some() && is_given, "a card that is given is not verified"),
        ("card_file", entry.card.is_some() && entry.card_file.is_some(), "give `card` or `card_file`, not both"),
        (
            "card_url",
            entry.card_url.is_some() && is_given,
            "a card that is given is not fetched; remove one of the two",
        ),
    ];
    rules.into_iter().find(|(_, broken, _)| *broken).map_or(Ok(()), |(key, _, reason)| Err(place.at(key).says(reason)))
}

/// Fails if it has more, or one that this build cannot obtain.
fn has_one_credential(entry: &SourceEntry, place: &Place) -> Result<bool, Diagnostic> {
    let keys = [
        ("token", entry.token.as_ref().is_some_and(|it| !it.is_blank()), true),
        ("oauth", entry.oauth.is_some(), true),
        ("aws", entry.aws.is_some(), cfg!(feature = "aws")),
        ("google", entry.google.is_some(), cfg!(feature = "google")),
    ];
    match Vec::from_iter(keys.into_iter().filter(|(_, is_given, _)| *is_given))[..] {
        [(first, ..), (second, ..), ..] => {
            Err(place.at(second).says(format_args!("give `{first}` or `{second}`, not both")))
        }
        [(key, _, false)] => {
            Err(place.at(key).says("this legation was built without it").fix(format!("build with `--features {key}`")))
        }
        ref given => Ok(!given.is_empty()),
    }
}

fn claim_header(name: &str, taken: &mut Vec<HeaderName>) -> Result<HeaderName, String> {
    // Not quoted: `"X-Key: secret"` is an easy slip.
    let name = HeaderName::try_from(name).map_err(|_| "a header's name holds only letters, digits and hyphens")?;
    if name.as_str().contains('*') {
        return Err("a header is named in full, without a wildcard".into());
    }
    if RESERVED_HEADERS.contains(&name.as_str()) {
        return Err(format!("the proxy sets `{name}` itself"));
    }
    if taken.contains(&name) {
        return Err(format!(
            "`{name}` is set twice among its credentials, `headers`, `forward_headers` and `session_header`"
        ));
    }
    taken.push(name.clone());
    Ok(name)
}
