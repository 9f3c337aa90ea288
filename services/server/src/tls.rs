//! TLS on the TCP port, with a certificate that can be renewed while the server runs.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslAcceptor, SslMethod};
use openssl::x509::X509;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio_openssl::SslStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Encrypts connections with the latest certificate and key that were sound.
#[derive(Clone)]
pub struct Tls(watch::Receiver<SslAcceptor>);

/// What a PEM file holds, or why it cannot be read.
type Content = Result<Vec<u8>, String>;

impl Tls {
    /// Reads a certificate chain and its key, and from then on follows changes to their files.
    pub fn from_files(certificate: &Path, key: &Path) -> Result<Self> {
        let paths = Arc::new([certificate.to_owned(), key.to_owned()]);
        let first = read(&paths);
        let (sender, receiver) = watch::channel(acceptor(&paths, &first)?);
        let watched = paths.clone();
        let renew = move |contents: &_| match acceptor(&paths, contents) {
            Ok(renewed) => {
                sender.send_replace(renewed);
                tracing::info!("the TLS certificate was read again");
            }
            Err(cause) => tracing::warn!("the TLS certificate stays as it was: {cause:#}"),
        };
        super::watch::follow(first, move || read(&watched), renew);
        Ok(Self(receiver))
    }

    /// Returns `None` if the caller has gone, has stalled, or does not speak TLS.
    pub(super) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> Option<SslStream<S>> {
        let session = Ssl::new(self.0.borrow().context()).ok()?;
        let mut stream = SslStream::new(session, stream).ok()?;
        tokio::time::timeout(HANDSHAKE_TIMEOUT, Pin::new(&mut stream).accept()).await.ok()?.ok()?;
        Some(stream)
    }
}

fn read(paths: &[PathBuf; 2]) -> [Content; 2] {
    paths.each_ref().map(|path| {
        std::fs::read(path).map_err(|cause| format!("{} cannot be read: {cause}", path.display()))
    })
}

fn acceptor(paths: &[PathBuf; 2], [chain, key]: &[Content; 2]) -> Result<SslAcceptor> {
    let [chain_name, key_name] = paths.each_ref().map(|path| path.display());
    let chain = X509::stack_from_pem(chain.as_ref().map_err(|cause| anyhow!("{cause}"))?);
    let chain = chain.unwrap_or_default();
    let (own, issuers) = chain.split_first().with_context(|| {
        format!(
            "{chain_name} is no certificate; give --tls-cert a PEM file, the server's own first"
        )
    })?;
    // Without a passphrase of our own, OpenSSL would ask for one on the terminal.
    let key = key.as_ref().map_err(|cause| anyhow!("{cause}"))?;
    let key = PKey::private_key_from_pem_passphrase(key, b"").ok().with_context(|| {
        format!("{key_name} is no private key; give --tls-key a PEM file without a passphrase")
    })?;
    ensure!(
        own.public_key()?.public_eq(&key),
        "{key_name} is not the key of {chain_name}; give the two that belong together"
    );
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    builder.set_certificate(own)?;
    issuers.iter().try_for_each(|issuer| builder.add_extra_chain_cert(issuer.clone()))?;
    builder.set_private_key(&key)?;
    Ok(builder.build())
}

/// Reads the certificates of private CAs from a PEM file, for a client to trust.
pub fn read_authorities(path: &Path) -> Result<Vec<reqwest::Certificate>> {
    let name = path.display();
    let text = std::fs::read(path).with_context(|| format!("{name} cannot be read"))?;
    let certificates = reqwest::Certificate::from_pem_bundle(&text).unwrap_or_default();
    ensure!(!certificates.is_empty(), "{name} has no certificate; give the CA's, as PEM");
    Ok(certificates)
}
