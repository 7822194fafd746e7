//! Makes the card that the proxy serves out of the one that an agent gave.

use serde_json::Value;

use super::scrub::Scrubber;
use super::signature;
use crate::a2a::card::{Card, Extension, Interface, Provider, Security, Skill};
use crate::a2a::{Binding, Version};
use crate::config::{ANONYMOUS, Config, Exposure, KeysAt, Lifecycle, Source};

/// One published agent, as the config wants it shown.
pub struct Presenter<'a> {
    pub config: &'a Config,
    pub source: &'a Source,
    pub exposure: &'a Exposure,
    pub name: &'a str,
}

impl Presenter<'_> {
    pub fn card(&self, upstream: &Card) -> Card {
        let (public, addresses) = (&self.config.public_url, &self.source.addresses);
        let replicas: Vec<_> = addresses.replicas.iter().map(|origin| addresses.base_url.on(origin)).collect();
        let addresses = replicas.iter().chain(&addresses.card_url).chain(&addresses.extra_origins);
        let addresses = addresses.chain(&self.exposure.endpoint);
        let scrub = Scrubber::new(addresses, upstream, public, self.name);
        let or_text = |modes: &[String]| if modes.is_empty() { vec!["text/plain".into()] } else { scrub.texts(modes) };
        Card {
            name: self.exposure.name.clone().unwrap_or_else(|| scrub.text(&upstream.name)),
            description: self.exposure.description.clone().unwrap_or_else(|| scrub.text(&upstream.description)),
            version: if upstream.version.is_empty() { "0.0.0".into() } else { scrub.text(&upstream.version) },
            interfaces: self.interfaces(),
            provider: upstream.provider.as_ref().map(|provider| Provider {
                organization: scrub.text(&provider.organization),
                url: scrub.link(&provider.url).unwrap_or_else(|| public.to_string()),
            }),
            documentation_url: upstream.documentation_url.as_deref().and_then(|url| scrub.link(url)),
            icon_url: upstream.icon_url.as_deref().and_then(|url| scrub.link(url)),
            streaming: upstream.streaming || self.source.lifecycle == Lifecycle::Proxy,
            push_notifications: upstream.push_notifications || self.source.lifecycle == Lifecycle::Proxy,
            extended_card: upstream.extended_card,
            extensions: upstream.extensions.iter().filter_map(|it| extension(it, &scrub)).collect(),
            input_modes: or_text(&upstream.input_modes),
            output_modes: or_text(&upstream.output_modes),
            skills: skills(self.source, upstream)
                .filter(|it| self.exposure.skills.matches(&it.id))
                .map(|it| skill(it, &scrub))
                .collect(),
            via: scrub.texts(&upstream.via).into_iter().chain([public.id().to_owned()]).collect(),
        }
    }

    /// Everything that the proxy speaks, whatever the agent does.
    fn interfaces(&self) -> Vec<Interface> {
        let over_http =
            [(Binding::JsonRpc, Version::V1), (Binding::Rest, Version::V1), (Binding::JsonRpc, Version::V03)];
        let over_http = over_http.map(|(binding, version)| {
            Interface::new(self.config.public_url.agent(self.name), binding.label(), version)
        });
        let over_grpc = self.config.grpc_public_address.clone().map(|address| Interface {
            tenant: Some(self.name.into()),
            ..Interface::new(address, Binding::Grpc.label(), Version::V1)
        });
        over_http.into_iter().chain(over_grpc).collect()
    }

    pub fn json(&self, card: &Card) -> Value {
        finish(card, self.needs_token(), self.config)
    }

    pub fn json_in(&self, version: Version, card: &Card) -> Value {
        signature::sign(card.to_json_in(version, &security(self.needs_token(), self.config)), self.config)
    }

    fn needs_token(&self) -> bool {
        !self.config.callers.get(ANONYMOUS).is_some_and(|caller| caller.enabled && caller.is_granted(self.name))
    }
}

/// Adds the proxy's own security schemes and signature.
pub fn finish(card: &Card, needs_token: bool, config: &Config) -> Value {
    signature::sign(card.to_json(&security(needs_token, config)), config)
}

fn security(needs_token: bool, config: &Config) -> Security {
    let mut security = Security::bearer(needs_token);
    for issuer in config.issuers.values() {
        let description = format!("A JWT from {} for the audience {}", issuer.issuer, issuer.audience[0]);
        let openid_url = matches!(issuer.keys_at, KeysAt::Discovery(_)).then(|| issuer.keys_at.address().to_string());
        let mut scopes: Vec<_> = issuer.scopes().map(String::from).collect();
        scopes.dedup();
        security.add_jwt(&issuer.name, &description, openid_url, scopes);
    }
    security
}

/// Every skill that could be exposed. One from a bundle replaces the card's with the same id.
pub fn skills<'a>(source: &'a Source, card: &'a Card) -> impl Iterator<Item = &'a Skill> {
    let mut seen = std::collections::HashSet::new();
    source.bundled_skills.iter().chain(&card.skills).filter(move |skill| seen.insert(skill.id.as_str()))
}

fn skill(skill: &Skill, scrub: &Scrubber<'_>) -> Skill {
    Skill {
        id: scrub.id(&skill.id),
        name: scrub.id(&skill.name),
        description: scrub.text(&skill.description),
        tags: scrub.texts(&skill.tags),
        examples: scrub.texts(&skill.examples),
        input_modes: scrub.texts(&skill.input_modes),
        output_modes: scrub.texts(&skill.output_modes),
    }
}

/// Its `uri` is a name that agent and caller must agree on, so it can be dropped but not changed.
fn extension(extension: &Extension, scrub: &Scrubber<'_>) -> Option<Extension> {
    (extension.required || !scrub.reveals_host(&extension.uri)).then(|| Extension {
        uri: extension.uri.clone(),
        description: scrub.text(&extension.description),
        required: extension.required,
        params: extension.params.as_ref().map(|params| scrub.json(params)),
    })
}
