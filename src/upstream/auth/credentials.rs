//! What the proxy shows a source: fixed headers, and perhaps a provider's credential and a session.

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use secrecy::ExposeSecret;

use super::cache::{Cache, Issued};
use super::oauth;
use super::provider::{Unsigned, secret_header};
use crate::boxed::boxed;
use crate::config::{Diagnostic, Inputs, Origin, Secret, Source};
use crate::egress::{ClientTls, Dialer};
use crate::upstream::{Network, UpstreamError};

/// For cards and probes. Each new session may start a machine.
const NO_CONVERSATION: &str = "legation-outside-any-conversation-0";

pub struct Credentials {
    authorization: Option<HeaderValue>,
    headers: HeaderMap,
    session_header: Option<HeaderName>,
    provider: Option<Arc<Cache>>,
}

/// The credentials of one request.
pub struct RequestCredentials<'a> {
    credentials: &'a Credentials,
    own: Option<Box<OwnHeaders>>,
}

/// In place of the fixed headers, for a request that needs more than those.
struct OwnHeaders {
    headers: HeaderMap,
    issued: Option<Arc<Issued>>,
}

impl Credentials {
    pub fn read(
        source: &Source,
        network: &Network,
        previous: Option<&Self>,
        inputs: &mut Inputs,
    ) -> Result<Self, Diagnostic> {
        let mut resolve = |key, secret: &Secret| {
            let place = source.place.at(key);
            let value = if key == "token" {
                secret.resolve_token(place.folder(), inputs)
            } else {
                secret.resolve(&place, inputs)
            };
            value.map_err(|reason| place.says(reason).fix("restore the secret, or remove the key"))
        };
        let mut value = |key, prefix, secret: &Secret| {
            let value = secret_header(&format!("{prefix}{}", resolve(key, secret)?.expose_secret()));
            value.ok_or_else(|| source.place.at(key).says("it holds a character that a header cannot"))
        };
        // Every secret is read before any error is reported, so that all their files are watched.
        let authorization = source.token.as_ref().map(|token| value("token", "Bearer ", token));
        let headers = source.headers.iter().map(|(name, secret)| Ok((name.clone(), value("headers", "", secret)?)));
        let headers: Vec<Result<_, Diagnostic>> = headers.collect();
        let (mut provider, previous) = (None, previous.and_then(|it| it.provider.as_ref()));
        if let Some((settings, files)) = &source.oauth {
            let secret = resolve("oauth.client_secret", &settings.client_secret)?;
            let dialer = provider_dialer(source, settings.token_url.0.origin(), network)
                .branch(ClientTls::read(files, inputs)?, None);
            provider = Some(Cache::renew(oauth::Client::new(settings, &secret, dialer), previous));
        }
        #[cfg(feature = "aws")]
        if let Some(settings) = &source.aws {
            provider = Some(Cache::renew(settings.clone(), previous));
        }
        #[cfg(feature = "google")]
        if let Some(settings) = &source.google {
            provider = Some(Cache::renew(
                super::google::Account::read(settings, &source.place.at("google"), inputs)?,
                previous,
            ));
        }
        Ok(Self {
            authorization: authorization.transpose()?,
            headers: headers.into_iter().collect::<Result<_, _>>()?,
            session_header: source.session_header.clone(),
            provider,
        })
    }

    /// The fixed ones, each without the scheme that may lead it.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let values = self.authorization.iter().chain(self.headers.values());
        values.filter_map(|value| value.to_str().ok()?.rsplit(' ').next()).filter(|secret| secret.len() > 3)
    }

    pub async fn obtain(&self, request: Unsigned<'_>) -> Result<RequestCredentials<'_>, UpstreamError> {
        let own = match (&self.provider, &self.session_header) {
            (None, None) => None,
            _ => Some(boxed(|| self.make_own(request)).await.map_err(UpstreamError::NoToken)?),
        };
        Ok(RequestCredentials { credentials: self, own })
    }

    async fn make_own(&self, request: Unsigned<'_>) -> Result<Box<OwnHeaders>, String> {
        let mut headers = self.headers.clone();
        headers.extend(self.session_header.clone().zip(secret_header(request.session.unwrap_or(NO_CONVERSATION))));
        let Some(provider) = &self.provider else { return Ok(Box::new(OwnHeaders { headers, issued: None })) };
        let issued = provider.get().await?;
        issued.credential.authorize(&request, &mut headers)?;
        Ok(Box::new(OwnHeaders { headers, issued: Some(issued) }))
    }
}

/// It has the source's guard. A local agent's provider is often outside, unless it is the agent's own server.
fn provider_dialer(source: &Source, provider: &Arc<Origin>, network: &Network) -> Dialer {
    let dialer = network.dialer_for(source.kind).clone();
    if source.addresses.replicas.contains(provider) { dialer } else { dialer.through(network.peers.proxy.as_ref()) }
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        (&self.authorization, &self.headers, &self.session_header)
            == (&other.authorization, &other.headers, &other.session_header)
            && self.provider.as_ref().map(Arc::as_ptr) == other.provider.as_ref().map(Arc::as_ptr)
    }
}

impl RequestCredentials<'_> {
    pub fn write(&self, header: &mut impl FnMut(&str, &[u8])) {
        let Credentials { authorization, headers, .. } = self.credentials;
        authorization.iter().for_each(|value| header("Authorization", value.as_bytes()));
        self.own
            .as_ref()
            .map_or(headers, |own| &own.headers)
            .iter()
            .for_each(|(name, value)| header(name.as_str(), value.as_bytes()));
    }

    /// After a refusal the next request may get new ones. This one is not repeated.
    pub fn note(&self, status: StatusCode) {
        if let (Some(provider), Some(OwnHeaders { issued: Some(issued), .. })) =
            (&self.credentials.provider, self.own.as_deref())
        {
            provider.note(issued, status);
        }
    }
}
