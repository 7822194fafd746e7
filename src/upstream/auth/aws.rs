//! Signs requests with SigV4. AWS's crates find the credentials, and connect by themselves to do so.

use std::error::Error;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::{Builder, Connector, tls};
use http::HeaderMap;

use super::provider::{Credential, Provider, Unsigned, secret_header};
use crate::config::Aws;

/// For keys that do not expire, since their file may change.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);

struct Signer {
    settings: Aws,
    keys: Credentials,
}

#[async_trait]
impl Provider for Aws {
    async fn obtain(&self) -> Result<(Box<dyn Credential>, Duration), String> {
        let region = Region::new(self.region.0.clone());
        let client = Builder::new().build_with_connector_fn(|settings, _| {
            let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
            connector.set_connector_settings(settings.cloned());
            connector.tls_provider(tls::Provider::Rustls(CryptoMode::Ring)).build()
        });
        let config = ProviderConfig::without_region()
            .with_region(Some(region.clone()))
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_http_client(client);
        // The chain would put keys in the environment before a profile that the operator has named.
        let keys = match &self.profile {
            Some(profile) => {
                ProfileFileCredentialsProvider::builder()
                    .configure(&config)
                    .profile_name(&profile.0)
                    .build()
                    .provide_credentials()
                    .await
            }
            None => {
                DefaultCredentialsChain::builder()
                    .configure(config)
                    .region(region)
                    .build()
                    .await
                    .provide_credentials()
                    .await
            }
        };
        let keys = keys.map_err(|error| causes(&error))?;
        let lifetime =
            keys.expiry().map_or(DEFAULT_LIFETIME, |at| at.duration_since(SystemTime::now()).unwrap_or_default());
        Ok((Box::new(Signer { settings: self.clone(), keys }), lifetime))
    }

    fn name(&self) -> String {
        "credentials from AWS".into()
    }
}

impl Credential for Signer {
    fn authorize(&self, request: &Unsigned<'_>, headers: &mut HeaderMap) -> Result<(), String> {
        let (identity, Aws { region, service, .. }) = (self.keys.clone().into(), &self.settings);
        // The defaults encode the path a second time, as every service but S3 expects.
        let params = v4::SigningParams::builder().identity(&identity).region(&region.0).name(&service.0);
        let params =
            params.time(SystemTime::now()).settings(SigningSettings::default()).build().map_err(|it| causes(&it))?;
        let (address, body) = (request.address, SignableBody::Bytes(request.body));
        let url = format!("https://{}{}", address.authority(), address.target());
        let signed = headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signable = SignableRequest::new(request.method, url, signed.chain([("host", address.authority())]), body);
        let signature = signable.and_then(|it| sign(it, &params.into())).map_err(|it| format!("signature: {it}"))?;
        for header in signature.into_parts().0.into_parts().0 {
            headers.insert(
                header.name(),
                secret_header(header.value()).ok_or("signature: the keys hold a control character")?,
            );
        }
        Ok(())
    }

    fn may_expire_as_forbidden(&self) -> bool {
        true
    }
}

/// Only first lines: an error about a file goes on to quote it.
fn causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    let lines = chain.map(|error| format!("{:.200}", error.to_string().lines().next().unwrap_or_default()));
    Vec::from_iter(lines).join(": ")
}
