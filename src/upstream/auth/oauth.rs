//! Access tokens by OAuth 2 client credentials.

use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::provider::{Bearer, Credential, ERROR_CODES, Provider};
use crate::config::{Address, ClientAuth, OAuth};
use crate::egress::Dialer;
use crate::upstream::HttpClient;

/// For a token that states none.
const DEFAULT_LIFETIME_SECS: u64 = 300;

pub struct Client {
    dialer: Dialer,
    token_url: Address,
    basic: Option<SecretString>,
    form: SecretString,
}

impl Client {
    pub fn new(settings: &OAuth, secret: &SecretString, dialer: Dialer) -> Self {
        let (id, secret) = (&settings.client_id.0, secret.expose_secret());
        let mut form = Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(Some(("scope", settings.scopes.join(" "))).filter(|_| !settings.scopes.is_empty()));
        form.extend_pairs(settings.audience.iter().map(|audience| ("audience", &audience.0)));
        if settings.client_auth == ClientAuth::Post {
            form.append_pair("client_id", id).append_pair("client_secret", secret);
        }
        // RFC 6749, 2.3.1: each is form-encoded first.
        let pair = [id, secret].map(|it| byte_serialize(it.as_bytes()).collect::<String>()).join(":");
        Self {
            dialer,
            token_url: settings.token_url.0.clone(),
            basic: (settings.client_auth == ClientAuth::Basic)
                .then(|| format!("Basic {}", STANDARD.encode(pair)).into()),
            form: form.finish().into(),
        }
    }

    fn request(&self) -> (&Address, Option<&str>, &str) {
        (&self.token_url, self.basic.as_ref().map(ExposeSecret::expose_secret), self.form.expose_secret())
    }
}

#[async_trait]
impl Provider for Client {
    async fn obtain(&self) -> Result<(Box<dyn Credential>, Duration), String> {
        let (address, basic, form) = self.request();
        let mut headers =
            vec![("Content-Type", "application/x-www-form-urlencoded".into()), ("Accept", "application/json".into())];
        headers.extend(basic.map(|basic| ("Authorization", basic.to_owned())));
        let (status, body) = HttpClient::post(&self.dialer, address, &headers, form.as_bytes())
            .exchange()
            .await
            .map_err(|it| it.to_string())?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_bearer = reply["token_type"].as_str().is_none_or(|it| it.eq_ignore_ascii_case("bearer"));
        let token = reply["access_token"].as_str().and_then(Bearer::boxed);
        let Some(token) = token.filter(|_| status.is_success() && is_bearer) else {
            let code = ERROR_CODES.into_iter().find(|code| reply["error"] == *code).unwrap_or("no bearer token");
            return Err(format!("it answered {status} with {code}"));
        };
        let stated =
            reply["expires_in"].as_f64().map(|it| it as u64).or_else(|| reply["expires_in"].as_str()?.parse().ok());
        Ok((token, Duration::from_secs(stated.unwrap_or(DEFAULT_LIFETIME_SECS))))
    }

    fn name(&self) -> String {
        format!("OAuth token from {}", self.token_url)
    }
}

impl PartialEq for Client {
    fn eq(&self, other: &Self) -> bool {
        self.request() == other.request() && self.dialer.dials_like(&other.dialer)
    }
}
