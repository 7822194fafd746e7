//! Writes one document that 0.3 and 1.0 clients both accept, or one for either alone.

use serde_json::{Value, json};

use super::{Card, Extension, Interface, JSONRPC, Skill, retain};
use crate::a2a::Version;

/// The ways to authenticate, of which any one will do.
pub struct Security {
    is_required: bool,
    /// By name: its definition, and the scopes that it needs.
    schemes: Vec<(String, Value, Vec<String>)>,
}

/// Each scheme has both versions' shapes at once: the 0.3 Python client reads 1.0's alone as mutual TLS.
impl Security {
    pub fn bearer(is_required: bool) -> Self {
        let scheme = json!({ "type": "http", "scheme": "bearer", "httpAuthSecurityScheme": { "scheme": "bearer" } });
        Self { is_required, schemes: vec![("bearer".into(), scheme, Vec::new())] }
    }

    pub fn add_jwt(&mut self, name: &str, description: &str, openid_url: Option<String>, scopes: Vec<String>) {
        let (kind, v1_key, mut scheme) = match openid_url {
            Some(url) => ("openIdConnect", "openIdConnectSecurityScheme", json!({ "openIdConnectUrl": url })),
            None => ("http", "httpAuthSecurityScheme", json!({ "scheme": "bearer", "bearerFormat": "JWT" })),
        };
        scheme["description"] = json!(description);
        (scheme[v1_key], scheme["type"]) = (scheme.clone(), json!(kind));
        self.schemes.push((format!("jwt-{name}"), scheme, scopes));
    }
}

impl Card {
    pub fn to_json(&self, Security { is_required, schemes }: &Security) -> Value {
        let mut card = json!({
            "name": self.name,
            "description": self.description,
            "version": self.version,
            "supportedInterfaces": self.interfaces.iter().map(interface).collect::<Value>(),
            "capabilities": {
                "streaming": self.streaming,
                "pushNotifications": self.push_notifications,
                "extendedAgentCard": self.extended_card,
            },
            "defaultInputModes": self.input_modes,
            "defaultOutputModes": self.output_modes,
            "skills": self.skills.iter().map(skill).collect::<Value>(),
            "securitySchemes": schemes.iter().map(|(name, scheme, _)| (name, scheme.clone())).collect::<Value>(),
            "legationVia": self.via,
        });
        if *is_required {
            card["security"] = schemes.iter().map(|(name, _, scopes)| json!({ name: scopes })).collect();
            card["securityRequirements"] =
                schemes.iter().map(|(name, _, scopes)| json!({ "schemes": { name: { "list": scopes } } })).collect();
        }
        if let Some(main) = self.interface_for_v03_clients() {
            card["url"] = json!(main.url);
            card["preferredTransport"] = json!(JSONRPC);
            card["protocolVersion"] = json!(if main.version() == Some(Version::V03) { "0.3.0" } else { "1.0" });
            card["supportsAuthenticatedExtendedCard"] = json!(self.extended_card);
        }
        if !self.extensions.is_empty() {
            card["capabilities"]["extensions"] = self.extensions.iter().map(extension).collect();
        }
        if let Some(provider) = &self.provider {
            card["provider"] = json!({ "organization": provider.organization, "url": provider.url });
        }
        for (key, url) in [("documentationUrl", &self.documentation_url), ("iconUrl", &self.icon_url)] {
            if let Some(url) = url {
                card[key] = json!(url);
            }
        }
        card
    }

    /// For a reader whose version is known: only the fields that this version defines.
    pub fn to_json_in(&self, version: Version, security: &Security) -> Value {
        let (mut card, is_v1) = (self.to_json(security), version == Version::V1);
        let foreign: &[&str] = match version {
            Version::V1 => {
                &["url", "preferredTransport", "protocolVersion", "security", "supportsAuthenticatedExtendedCard"]
            }
            Version::V03 => &["supportedInterfaces", "securityRequirements"],
        };
        retain(Some(&mut card), |key, _| key != "legationVia" && !foreign.contains(&key));
        retain(card.get_mut("capabilities"), |key, _| is_v1 || key != "extendedAgentCard");
        for (name, ..) in &security.schemes {
            retain(card["securitySchemes"].get_mut(name), |key, _| key.ends_with("SecurityScheme") == is_v1);
        }
        card
    }

    /// A catalog has none: its `url` would pass for the address of an agent.
    fn interface_for_v03_clients(&self) -> Option<&Interface> {
        let first = self.interfaces.first().filter(|it| it.has_binding(JSONRPC))?;
        let is_v03 = |it: &&Interface| it.has_binding(JSONRPC) && it.version() == Some(Version::V03);
        self.interfaces.iter().find(is_v03).or(Some(first))
    }
}

fn interface(interface: &Interface) -> Value {
    let mut json = json!({
        "url": interface.url,
        "protocolBinding": interface.binding,
        "protocolVersion": interface.version_label,
    });
    if let Some(tenant) = &interface.tenant {
        json["tenant"] = json!(tenant);
    }
    json
}

fn extension(extension: &Extension) -> Value {
    let mut json = json!({
        "uri": extension.uri,
        "description": extension.description,
        "required": extension.required,
    });
    if let Some(params) = &extension.params {
        json["params"] = params.clone();
    }
    json
}

fn skill(skill: &Skill) -> Value {
    let mut json = json!({
        "id": skill.id,
        "name": skill.name,
        "description": skill.description,
        "tags": skill.tags,
    });
    let lists =
        [("examples", &skill.examples), ("inputModes", &skill.input_modes), ("outputModes", &skill.output_modes)];
    for (key, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
        json[key] = json!(list);
    }
    json
}
