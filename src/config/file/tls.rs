//! Certificates: the listeners' own, and the CAs and client certificates for sources.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::scalar::Parsed;
use crate::config::{Diagnostic, Inputs, Place};

/// A certificate that has just been issued may be dated a little ahead of this machine.
const CLOCK_SKEW_SECS: i64 = 300;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of PEM files")]
pub struct TlsEntry {
    cert_file: Option<Parsed<String>>,
    key_file: Option<Parsed<String>>,
    ca_file: Option<Parsed<String>>,
}

/// The files of a `tls` table. They are read again at each reload.
#[derive(Clone)]
pub struct TlsFiles {
    chain_and_key: Option<(PathBuf, PathBuf)>,
    authorities: Option<PathBuf>,
    pub place: Place,
}

/// A chain and its key, as they were written.
type PemIdentity = (String, SecretString);

/// A chain, and the key that is known to match it.
pub struct Certificate {
    pub certified: Arc<CertifiedKey>,
    pub is_in_date: bool,
    pub expires: DateTime<Utc>,
}

/// Also makes it the default, which the libraries for Redis and the clouds go by.
pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "Pingora uses ring, and the alternative needs cmake")]
    let install = || drop(rustls::crypto::ring::default_provider().install_default());
    CryptoProvider::get_default().cloned().unwrap_or_else(|| {
        install();
        crypto_provider()
    })
}

impl TlsFiles {
    pub fn for_server(entry: &TlsEntry, place: Place) -> Result<Self, Diagnostic> {
        if entry.ca_file.is_some() {
            return Err(place
                .at("ca_file")
                .says("callers are known by token, not by certificate")
                .fix("put intermediates in `cert_file`"));
        }
        let files = Self::for_client(entry, place.clone())?;
        files.chain_and_key.is_some().then_some(files).ok_or_else(|| place.says("give `cert_file` and `key_file`"))
    }

    pub fn for_client(entry: &TlsEntry, place: Place) -> Result<Self, Diagnostic> {
        if entry.cert_file.is_some() != entry.key_file.is_some() {
            return Err(place.says("give `cert_file` and `key_file` together; they may be one file"));
        }
        let path = |file: &Option<Parsed<String>>| file.as_ref().map(|Parsed(file)| place.folder().join(file));
        Ok(Self {
            chain_and_key: path(&entry.cert_file).zip(path(&entry.key_file)),
            authorities: path(&entry.ca_file),
            place,
        })
    }

    pub fn certificate(&self, inputs: &mut Inputs) -> Result<Option<Certificate>, Diagnostic> {
        let Some((chain_path, key_path)) = &self.chain_and_key else { return Ok(None) };
        // Both are read before either is checked, so that both are watched.
        let (chain, key) = (self.read_chain("cert_file", chain_path, inputs), self.read("key_file", key_path, inputs));
        let (chain, key_place) = (chain?, self.place.at("key_file"));
        let key = PrivateKeyDer::from_pem_slice(key?.as_bytes())
            .map_err(|_| key_place.says("it holds no private key in PEM, or one with a passphrase"))?;
        let (from, until) = x509_parser::parse_x509_certificate(&chain[0])
            .map_or((0, 0), |(_, it)| (it.validity().not_before.timestamp(), it.validity().not_after.timestamp()));
        let is_in_date = (from - CLOCK_SKEW_SECS..=until).contains(&Utc::now().timestamp());
        let expires = DateTime::from_timestamp_secs(until).unwrap_or_default();
        match CertifiedKey::from_der(chain, key, &crypto_provider()) {
            Ok(certified) => Ok(Some(Certificate { certified: Arc::new(certified), is_in_date, expires })),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err(key_place.says("it is not the key of the first certificate in `cert_file`"))
            }
            Err(error) => Err(self.place.says(format_args!("the certificate or its key cannot be used: {error}"))),
        }
    }

    /// Empty for the system's.
    pub fn authorities(&self, inputs: &mut Inputs) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
        let Some(path) = &self.authorities else { return Ok(Vec::new()) };
        let authorities = self.read_chain("ca_file", path, inputs)?;
        let checked = authorities.iter().try_for_each(|it| RootCertStore::empty().add(it.clone()));
        checked.map(|()| authorities).map_err(|error| self.place.at("ca_file").says(error))
    }

    /// The authorities and the identity, checked, for a library that reads PEM itself.
    pub fn pem(&self, inputs: &mut Inputs) -> Result<(Option<String>, Option<PemIdentity>), Diagnostic> {
        self.authorities(inputs)?;
        self.certificate(inputs)?;
        let authorities = self.authorities.as_ref().map(|path| self.read("ca_file", path, inputs)).transpose()?;
        let Some((chain, key)) = &self.chain_and_key else { return Ok((authorities, None)) };
        Ok((authorities, Some((self.read("cert_file", chain, inputs)?, self.read("key_file", key, inputs)?.into()))))
    }

    fn read_chain(
        &self,
        key: &str,
        path: &Path,
        inputs: &mut Inputs,
    ) -> Result<Vec<CertificateDer<'static>>, Diagnostic> {
        let chain =
            CertificateDer::pem_slice_iter(self.read(key, path, inputs)?.as_bytes()).collect::<Result<Vec<_>, _>>();
        let is_valid = |chain: &Vec<CertificateDer<'_>>| {
            !chain.is_empty() && chain.iter().all(|it| x509_parser::parse_x509_certificate(it).is_ok())
        };
        chain
            .ok()
            .filter(is_valid)
            .ok_or_else(|| self.place.at(key).says("it holds no certificate in PEM, or a damaged one"))
    }

    fn read(&self, key: &str, path: &Path, inputs: &mut Inputs) -> Result<String, Diagnostic> {
        inputs.read_named(path).map_err(|why| self.place.at(key).says(why))
    }
}
