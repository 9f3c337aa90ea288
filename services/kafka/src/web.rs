//! HTTP for the services beside the brokers: the token endpoint and the schema registry.
//!
//! The client blocks, so it must be made and used on a thread outside the async runtime.

use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{Certificate, Identity, StatusCode, Url, redirect};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: u64 = 16 << 20;

/// A service's address, with what is needed to reach it over TLS.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub url: Url,
    /// The certificate authorities to trust, in place of the system's.
    pub authorities: Option<Vec<Certificate>>,
    pub identity: Option<Identity>,
}

impl Endpoint {
    /// It follows no redirect, which could take the login to another host.
    pub fn client(&self) -> Result<Client> {
        let mut builder = Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback()) {
            builder = builder.no_proxy();
        }
        if let Some(authorities) = self.authorities.clone() {
            builder = builder.tls_certs_only(authorities);
        }
        if let Some(identity) = self.identity.clone() {
            builder = builder.identity(identity);
        }
        Ok(builder.build()?)
    }
}

/// Parses a service's address. The error does not quote it, since it may hold a login.
pub(crate) fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("is not an address that begins with https:// or http://")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "holds a login, which is a secret"
    );
    Ok(url)
}

/// Reads a PEM file of certificate authorities.
pub(crate) fn read_authorities(path: &Path) -> Result<Vec<Certificate>> {
    let authorities = Certificate::from_pem_bundle(&std::fs::read(path)?)?;
    ensure!(!authorities.is_empty(), "it holds no certificate");
    Ok(authorities)
}

/// Sends a request, and returns the reply's status and its body.
pub(crate) fn exchange(request: RequestBuilder) -> Result<(StatusCode, Vec<u8>)> {
    let reply = request.send().map_err(reqwest::Error::without_url)?;
    let status = reply.status();
    let mut body = Vec::new();
    reply.take(MAX_REPLY_BYTES).read_to_end(&mut body)?;
    Ok((status, body))
}
