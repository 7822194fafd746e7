//! Whom a dialer trusts and who it says it is.

use std::sync::Arc;

use pingora_core::tls::load_platform_certs_incl_env_into_store;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use url::Host;

use super::Stream;
use super::verifier::Verifier;
use crate::config::{Diagnostic, Inputs, TlsFiles, crypto_provider};

/// The system's authorities, which are read once.
#[derive(Clone)]
pub struct SystemRoots(Arc<RootCertStore>);

/// Where these are not the defaults.
#[derive(Clone, Default)]
pub struct ClientTls {
    /// In place of the system's.
    trusted: Option<(Arc<[CertificateDer<'static>]>, Arc<RootCertStore>)>,
    identity: Option<Arc<CertifiedKey>>,
}

impl SystemRoots {
    pub fn read() -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        load_platform_certs_incl_env_into_store(&mut roots)
            .map_err(|error| format!("cannot read the trusted certificates: {}", error.root_cause()))?;
        Ok(Self(Arc::new(roots)))
    }
}

impl ClientTls {
    pub fn read(files: &TlsFiles, inputs: &mut Inputs) -> Result<Self, Diagnostic> {
        let (authorities, certificate) = (files.authorities(inputs), files.certificate(inputs));
        let trusted = Some(authorities?).filter(|it| !it.is_empty()).map(|certificates| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates.clone());
            (certificates.into(), Arc::new(roots))
        });
        Ok(Self { trusted, identity: certificate?.map(|it| it.certified) })
    }

    pub fn trusts_the_same(&self, other: &Self) -> bool {
        self.trusted.as_ref().map(|it| &it.0) == other.trusted.as_ref().map(|it| &it.0)
    }

    /// `protocol` is what ALPN asks for.
    pub(super) async fn handshake(
        &self,
        stream: Stream,
        host: &Host,
        protocol: &[u8],
        system: &SystemRoots,
    ) -> Result<Stream, String> {
        let name = match host {
            Host::Domain(name) => ServerName::try_from(name.clone()).map_err(|error| error.to_string())?,
            Host::Ipv4(address) => (*address).into(),
            Host::Ipv6(address) => (*address).into(),
        };
        let mut config = self.config(crypto_provider(), system)?;
        config.alpn_protocols = vec![protocol.into()];
        let stream = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
        Ok(Box::new(stream.map_err(|error| format!("the TLS handshake failed: {error}"))?))
    }

    /// Made for each handshake, beside which it costs little: thousands of idle sources should hold none.
    fn config(&self, provider: Arc<CryptoProvider>, system: &SystemRoots) -> Result<ClientConfig, String> {
        let (named, roots) = self.trusted.clone().unwrap_or_else(|| (Arc::default(), system.0.clone()));
        let by_authority = WebPkiServerVerifier::builder_with_provider(roots, provider.clone()).build();
        let by_authority = by_authority.map_err(|_| "this machine trusts no certificate")?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { named, by_authority }));
        let mut config = match self.identity.clone() {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        Ok(config)
    }
}

impl PartialEq for ClientTls {
    fn eq(&self, other: &Self) -> bool {
        self.trusts_the_same(other)
            && self.identity.as_ref().map(|it| &it.cert) == other.identity.as_ref().map(|it| &it.cert)
    }
}
