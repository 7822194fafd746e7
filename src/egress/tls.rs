//! Whom a dialer trusts and who it says it is, where those are not the defaults.

use std::sync::Arc;

use pingora_core::upstreams::peer::HttpPeer;
use pingora_core::utils::tls::{CertKey, WrappedX509, parse_x509};

use crate::config::{Diagnostic, Inputs, TlsFiles};

#[derive(Clone, Default)]
pub struct ClientTls {
    /// In place of the system's.
    authorities: Option<Arc<[WrappedX509]>>,
    identity: Option<Arc<CertKey>>,
}

impl ClientTls {
    pub fn read(files: &TlsFiles, inputs: &mut Inputs) -> Result<Self, Diagnostic> {
        let (authorities, certificate) = (files.authorities(inputs), files.certificate(inputs));
        let authorities: Arc<[_]> = authorities?.iter().map(|it| WrappedX509::new(it.to_vec(), parse_x509)).collect();
        let identity = certificate?.map(|it| {
            CertKey::new(it.certified.cert.iter().map(|it| it.to_vec()).collect(), it.key.secret_der().to_vec())
        });
        Ok(Self { authorities: Some(authorities).filter(|it| !it.is_empty()), identity: identity.map(Arc::new) })
    }

    pub fn trusts_the_same(&self, other: &Self) -> bool {
        self.trusted().eq(other.trusted())
    }

    pub(super) fn apply(&self, peer: &mut HttpPeer) {
        peer.options.ca.clone_from(&self.authorities);
        peer.client_cert_key.clone_from(&self.identity);
    }

    fn trusted(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.authorities.iter().flat_map(|all| all.iter().map(WrappedX509::borrow_raw_cert))
    }

    fn shown(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.identity
            .iter()
            .flat_map(|it| [it.leaf()].into_iter().chain(it.intermediates()))
            .map(WrappedX509::borrow_raw_cert)
    }
}

impl PartialEq for ClientTls {
    fn eq(&self, other: &Self) -> bool {
        self.trusts_the_same(other) && self.shown().eq(other.shown())
    }
}
