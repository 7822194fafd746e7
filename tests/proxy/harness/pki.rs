//! Certificates, and a mock behind them.

#![expect(deprecated, reason = "the alternative to ring needs cmake")]

use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::AsyncRead;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::server::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Mock;

pub fn install_ring() {
    drop(rustls::crypto::ring::default_provider().install_default());
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        install_ring();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "Test CA");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate and its key, in one PEM file.
    pub fn issue(&self, name: &str, last_year: i32) -> String {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
        params.not_after = rcgen::date_time_ymd(last_year, 12, 31);
        params.signed_by(&key, &self.0).unwrap().pem() + &key.serialize_pem()
    }

    pub async fn connect_for_http2(&self, port: u16) -> impl AsyncRead + Unpin + use<> {
        let mut tls = ClientConfig::builder().with_root_certificates(self.roots()).with_no_client_auth();
        tls.alpn_protocols = vec![b"h2".into()];
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        TlsConnector::from(Arc::new(tls)).connect("127.0.0.1".try_into().unwrap(), socket).await.unwrap()
    }

    fn roots(&self) -> RootCertStore {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        roots
    }

    /// An agent at `https://{name}`. With `clients`, it needs a certificate from that authority.
    pub async fn agent(&self, name: &str, clients: Option<&Self>) -> Mock {
        Self::agent_with(name, &self.issue(name, 2999), clients).await
    }

    /// The same, showing the certificate and key in `pem`.
    pub async fn agent_with(name: &str, pem: &str, clients: Option<&Self>) -> Mock {
        install_ring();
        let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |clients| {
            WebPkiClientVerifier::builder(clients.roots().into()).build().unwrap()
        });
        let pem = pem.as_bytes();
        let (chain, key) =
            (vec![CertificateDer::from_pem_slice(pem).unwrap()], PrivateKeyDer::from_pem_slice(pem).unwrap());
        let tls = ServerConfig::builder().with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{name}:{}", listener.local_addr().unwrap().port());
        Mock::on(url, TlsListener(listener, Arc::new(tls).into())).with_card()
    }
}

struct TlsListener(TcpListener, TlsAcceptor);

impl axum::serve::Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (socket, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(socket).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
