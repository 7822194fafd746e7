//! How a source's credentials are obtained from a cloud.

use schemars::JsonSchema;
use serde::Deserialize;

use super::scalar::Parsed;
use crate::config::{Diagnostic, Place, Secret};

#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields, expecting = "a table with `region`")]
pub struct Aws {
    pub region: Parsed<String>,
    /// The signing name; by default `bedrock-agentcore`.
    #[serde(default = "agent_core")]
    pub service: Parsed<String>,
    /// One of AWS's config files, in place of the standard chain.
    pub profile: Option<Parsed<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, which may have `credentials` and `audience`")]
pub struct Google {
    /// A JSON file from Google, in place of the application default credentials.
    pub credentials: Option<Secret>,
    /// With it the token is an ID token, and otherwise an access token.
    pub audience: Option<Parsed<String>>,
}

fn agent_core() -> Parsed<String> {
    Parsed("bedrock-agentcore".into())
}

impl Aws {
    /// A slip in either would show only as a signature that AWS refuses.
    pub fn check(&self, place: &Place) -> Result<(), Diagnostic> {
        let is_name = |it: &str| !it.is_empty() && it.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let values = [("region", &self.region, "\"eu-west-1\""), ("service", &self.service, "\"bedrock-agentcore\"")];
        values.into_iter().find(|(_, Parsed(value), _)| !is_name(value)).map_or(Ok(()), |(key, _, example)| {
            Err(place
                .at(key)
                .says("it has only a-z, 0-9 and -")
                .fix(format!("write it as in {}", place.setting(key, example))))
        })
    }
}
