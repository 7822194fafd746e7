//! Access and ID tokens from Google. Its crate finds the credentials, and connects by itself to do so.

use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use google_cloud_auth::credentials::idtoken::{self, IDTokenCredentials};
use google_cloud_auth::credentials::{AccessTokenCredentials, Builder};
use google_cloud_auth::credentials::{external_account, impersonated, service_account, user_account};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::provider::{Bearer, Credential, ERROR_CODES, Provider};
use crate::config::{Diagnostic, Google, Inputs, Place, crypto_provider};

/// The crate does not tell a token's own. The metadata server gives none that has less left.
const LIFETIME: Duration = Duration::from_secs(180);
const NOT_CREDENTIALS: &str =
    "it is not the JSON of a service account, an impersonated one, an external account or a user";

/// It holds a private key, so it has no `Debug`.
#[derive(PartialEq)]
pub struct Account {
    /// `None` for the application default credentials.
    file: Option<Value>,
    audience: Option<String>,
}

enum Tokens {
    Access(AccessTokenCredentials),
    Id(IDTokenCredentials),
}

impl Account {
    pub fn read(settings: &Google, place: &Place, inputs: &mut Inputs) -> Result<Self, Diagnostic> {
        crypto_provider();
        let (place, audience) = (place.at("credentials"), settings.audience.as_ref().map(|it| it.0.clone()));
        let Some(secret) = &settings.credentials else { return Ok(Self { file: None, audience }) };
        let text = secret.resolve_key(&place, inputs).map_err(|why| place.says(why).fix("restore the secret"))?;
        let file = serde_json::from_str(text.expose_secret()).map_err(|_| NOT_CREDENTIALS.to_owned());
        let account = file.map(|file| Self { file: Some(file), audience }).and_then(|it| it.tokens().map(|_| it));
        account.map_err(|why| place.says(why).fix("give the file as Google made it"))
    }

    /// Made anew for each token, since the crate's own cache gives up for good after one refusal.
    fn tokens(&self) -> Result<Tokens, String> {
        let kind = self.file.as_ref().and_then(|file| file["type"].as_str()).unwrap_or_default();
        let tokens = match (self.file.clone(), &self.audience) {
            (None, None) => Builder::default().build_access_token_credentials().map(Tokens::Access),
            (None, Some(audience)) => idtoken::Builder::new(audience).build().map(Tokens::Id),
            (Some(file), None) => match kind {
                "service_account" => service_account::Builder::new(file).build_access_token_credentials(),
                "impersonated_service_account" => impersonated::Builder::new(file).build_access_token_credentials(),
                "external_account" => external_account::Builder::new(file).build_access_token_credentials(),
                "authorized_user" => user_account::Builder::new(file).build_access_token_credentials(),
                _ => return Err(NOT_CREDENTIALS.into()),
            }
            .map(Tokens::Access),
            (Some(file), Some(audience)) => match kind {
                "service_account" => idtoken::service_account::Builder::new(audience, file).build(),
                "impersonated_service_account" => idtoken::impersonated::Builder::new(audience, file).build(),
                _ => return Err("with `audience` it has to be a service account, or an impersonated one".into()),
            }
            .map(Tokens::Id),
        };
        tokens.map_err(|error| causes(&error))
    }
}

#[async_trait]
impl Provider for Account {
    async fn obtain(&self) -> Result<(Box<dyn Credential>, Duration), String> {
        let token = match self.tokens()? {
            Tokens::Access(tokens) => tokens.access_token().await.map(|it| it.token),
            Tokens::Id(tokens) => tokens.id_token().await,
        };
        Ok((Bearer::boxed(&token.map_err(|error| causes(&error))?).ok_or("it gave no bearer token")?, LIFETIME))
    }

    fn name(&self) -> String {
        "token from Google".into()
    }
}

/// Each is cut where it begins to quote a reply or a file.
fn causes(error: &dyn Error) -> String {
    let mut causes = Vec::new();
    for text in std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string) {
        let own = text.split(['"', '[', '\n']).next().and_then(|it| it.split(", body=").next()).unwrap_or_default();
        let code = ERROR_CODES.into_iter().find(|code| text.contains(code)).map(String::from);
        for cause in [format!("{own:.200}")].into_iter().chain(code) {
            if !causes.contains(&cause) {
                causes.push(cause);
            }
        }
    }
    causes.join(": ")
}
