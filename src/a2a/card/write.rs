//! Writes one document that 0.3 and 1.0 clients both accept.

use serde_json::{Value, json};

use super::{Card, Extension, Interface, JSONRPC, Skill};
use crate::a2a::Version;

impl Card {
    /// `needs_token` adds the proxy's bearer scheme as a requirement.
    pub fn to_json(&self, needs_token: bool) -> Value {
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
            // Both shapes at once: the 0.3 Python client reads the 1.0 one alone as mutual TLS.
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer", "httpAuthSecurityScheme": { "scheme": "bearer" } },
            },
            "legationVia": self.via,
        });
        if needs_token {
            card["security"] = json!([{ "bearer": [] }]);
            card["securityRequirements"] = json!([{ "schemes": { "bearer": { "list": [] } } }]);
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
