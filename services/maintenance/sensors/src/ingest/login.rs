//! How a client reaches and logs in to an MQTT broker.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rumqttc::tokio_native_tls::native_tls::{Certificate, Identity, TlsConnector};
use rumqttc::{TlsConfiguration, Transport};

use crate::settings::MqttSource;

/// The transport and credentials for one broker. It holds a secret, so it has no `Debug`.
pub(super) struct Login {
    pub transport: Transport,
    pub credentials: Option<(String, String)>,
}

impl Login {
    pub fn of(source: &MqttSource, project: &Path) -> Result<Self> {
        let password = source.password.as_ref().map(|secret| secret.reveal(project)).transpose()?;
        ensure!(password.is_none() || source.username.is_some(), "it has no `username`; add one");
        let credentials = source.username.clone().map(|name| (name, password.unwrap_or_default()));
        let read = |file: &PathBuf| {
            std::fs::read(project.join(file))
                .with_context(|| format!("{} cannot be read", file.display()))
        };
        if !source.url.is_tls {
            let has_files = source.ca_file.is_some() || source.certificate_file.is_some();
            ensure!(!has_files, "it has certificates, but no TLS; begin its `url` with mqtts://");
            return Ok(Self { transport: Transport::Tcp, credentials });
        }
        let mut tls = TlsConnector::builder();
        if let Some(file) = &source.ca_file {
            let authorities = Certificate::stack_from_pem(&read(file)?).unwrap_or_default();
            ensure!(!authorities.is_empty(), "{} holds no certificate in PEM", file.display());
            authorities
                .into_iter()
                .fold(tls.disable_built_in_roots(true), |tls, it| tls.add_root_certificate(it));
        }
        match (&source.certificate_file, &source.key_file) {
            (Some(certificate), Some(key)) => {
                let identity = Identity::from_pkcs8(&read(certificate)?, &read(key)?);
                tls.identity(identity.context(
                    "its key cannot be used; convert it with `openssl pkcs8 -topk8 -nocrypt`",
                )?);
            }
            (None, None) => {}
            _ => bail!(
                "it has half of a client certificate; give both `certificate_file` and `key_file`"
            ),
        }
        Ok(Self {
            transport: Transport::Tls(TlsConfiguration::NativeConnector(tls.build()?)),
            credentials,
        })
    }
}
