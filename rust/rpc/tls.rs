//! Mutual TLS. Each side has a folder with `ca.pem`, `cert.pem` and `key.pem`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Stream;

pub const FILES: [&str; 3] = ["ca.pem", "cert.pem", "key.pem"];
const MISMATCH: &str = "cert.pem and key.pem cannot be used together";

#[derive(Clone, Copy)]
pub struct ClientSide<'a> {
    pub folder: &'a Path,
    /// What the daemon's certificate must name, if not the host that is dialled.
    pub daemon_name: Option<&'a str>,
}

struct Credentials {
    /// The authorities that may sign the other side's certificate.
    roots: RootCertStore,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Credentials {
    fn read(folder: &Path) -> anyhow::Result<Self> {
        let [authorities, chain, key] = FILES.map(|name| folder.join(name));
        let mut roots = RootCertStore::empty();
        for authority in read_pem(&authorities, "certificate")? {
            roots.add(authority).context("ca.pem has a malformed certificate")?;
        }
        let chain = read_pem(&chain, "certificate")?;
        Ok(Self { roots, chain, key: read_pem(&key, "private key without a passphrase")?.remove(0) })
    }
}

/// A file's sections of type `T`. It is an error if there is none, and `description` says there what is missing.
fn read_pem<T: PemObject>(path: &Path, description: &str) -> anyhow::Result<Vec<T>> {
    let read = || {
        let text = crate::text::decode(std::fs::read(path)?).map_err(crate::failure::plain)?;
        let found: Vec<T> = T::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>()?;
        ensure!(!found.is_empty(), "it has no {description}, in PEM form");
        Ok(found)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc would add minutes to every build")]
fn algorithms() -> Arc<CryptoProvider> {
    tokio_rustls::rustls::crypto::ring::default_provider().into()
}

pub fn acceptor(folder: &Path) -> anyhow::Result<TlsAcceptor> {
    let Credentials { roots, chain, key } = Credentials::read(folder)?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), algorithms()).build()?;
    let config = ServerConfig::builder_with_provider(algorithms()).with_safe_default_protocol_versions()?;
    let mut config = config.with_client_cert_verifier(verifier).with_single_cert(chain, key).context(MISMATCH)?;
    // gRPC clients require ALPN to agree on HTTP/2. Native clients do not use ALPN.
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

/// The client's side of the handshake.
pub(super) async fn connect(stream: TcpStream, endpoint: &str, side: ClientSide<'_>) -> anyhow::Result<Stream> {
    let Credentials { roots, chain, key } = Credentials::read(side.folder)?;
    let config = ClientConfig::builder_with_provider(algorithms()).with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(roots).with_client_auth_cert(chain, key);
    let host = endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host).trim_matches(['[', ']']);
    let name = side.daemon_name.filter(|name| !name.is_empty()).unwrap_or(host);
    let connector = TlsConnector::from(Arc::new(config.context(MISMATCH)?));
    let secured = connector.connect(ServerName::try_from(name.to_owned())?, stream).await;
    Ok(Box::new(secured.with_context(|| {
        format!(
            "TLS with {endpoint} failed; its certificate must name {name} (--tls-name), and be signed by this ca.pem"
        )
    })?))
}
