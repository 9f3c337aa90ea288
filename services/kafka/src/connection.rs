//! Checks that the brokers can be reached and logged in to, and explains a failure.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rdkafka::ClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

use crate::settings::{KafkaSettings, Secret, Setting};
use crate::{Cluster, REQUEST_TIMEOUT};

/// Returns the librdkafka properties that the user's settings add to every client. Paths are
/// relative to the project's folder.
pub(crate) fn properties(
    settings: &KafkaSettings,
    project: &Path,
) -> Result<Vec<(String, String)>> {
    let mut properties = Vec::new();
    let mut set = |name: &str, value: &str| properties.push((name.to_owned(), value.to_owned()));
    set(
        "security.protocol",
        match (&settings.sasl, &settings.tls) {
            (None, None) => "plaintext",
            (None, Some(_)) => "ssl",
            (Some(_), None) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        },
    );
    if let Some(tls) = &settings.tls {
        for (key, name, file) in [
            ("ca_file", "ssl.ca.location", &tls.ca_file),
            ("certificate_file", "ssl.certificate.location", &tls.certificate_file),
            ("key_file", "ssl.key.location", &tls.key_file),
        ] {
            let Some(path) = file.as_ref().map(|file| project.join(file)) else { continue };
            std::fs::File::open(&path).with_context(|| {
                format!("`{key}` under [kafka.tls] names {}, which cannot be read", path.display())
            })?;
            set(name, &path.to_string_lossy());
        }
        if let Some(password) = &tls.key_password {
            set("ssl.key.password", &read_secret("key_password", password, project)?);
        }
    }
    if let Some(sasl) = &settings.sasl {
        set("sasl.mechanism", sasl.mechanism.name());
        set("sasl.username", &sasl.username);
        set("sasl.password", &read_secret("password", &sasl.password, project)?);
    }
    for (name, setting) in settings.properties() {
        match setting {
            Setting::Plain(value) => set(&name, &value),
            Setting::Secret(secret) => set(&name, &read_secret(&name, &secret, project)?),
        }
    }
    Ok(properties)
}

fn read_secret(key: &str, secret: &Secret, project: &Path) -> Result<String> {
    match secret {
        Secret::Env(name) => (std::env::var(name).ok().filter(|value| !value.is_empty()))
            .with_context(|| {
                format!("Kafka's `{key}` comes from {name}, which is not set; set it")
            }),
        Secret::File(file) => {
            let text = std::fs::read_to_string(project.join(file)).with_context(|| {
                format!("Kafka's `{key}` comes from {file}, which cannot be read")
            })?;
            // Editors may add a byte order mark and a final newline.
            let secret = text.trim_start_matches('\u{feff}').trim_end();
            ensure!(
                !secret.is_empty(),
                "Kafka's `{key}` comes from {file}, which is empty; fill it"
            );
            Ok(secret.to_owned())
        }
    }
}

/// Collects a client's errors. They hold the real cause when a request says only that it timed out.
#[derive(Default)]
struct ErrorCollector(Mutex<Vec<(RDKafkaErrorCode, String)>>);

impl ClientContext for ErrorCollector {
    fn error(&self, error: KafkaError, reason: &str) {
        if let (Some(code), Ok(mut all)) = (error.rdkafka_error_code(), self.0.lock()) {
            all.push((code, reason.to_owned()));
        }
    }

    fn log(&self, _: rdkafka::config::RDKafkaLogLevel, _: &str, _: &str) {}
}

impl ConsumerContext for ErrorCollector {}

impl Cluster {
    /// Connects, and returns the number of brokers or the reason that none can be used.
    pub fn check_connection(&self) -> Result<usize> {
        let client: BaseConsumer<ErrorCollector> =
            self.create(self.client_config(), ErrorCollector::default()).map_err(unusable)?;
        let brokers = &self.brokers;
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut last = None;
        while Instant::now() < deadline {
            let timeout = Duration::from_millis(if last.is_none() { 1000 } else { 500 });
            if let Ok(metadata) = client.fetch_metadata(Some(&self.name("events")), timeout) {
                return Ok(metadata.brokers().len());
            }
            while client.poll(Duration::from_millis(10)).is_some() {}
            let errors = client.context().0.lock().map(|mut all| std::mem::take(&mut *all));
            for (code, reason) in errors.unwrap_or_default() {
                match code {
                    RDKafkaErrorCode::Authentication => bail!(
                        "Kafka at {brokers} refused the login: {reason}; check [kafka.sasl] in belay.toml"
                    ),
                    RDKafkaErrorCode::SSL => bail!(
                        "TLS with Kafka at {brokers} failed: {reason}; check [kafka.tls] in belay.toml"
                    ),
                    RDKafkaErrorCode::AllBrokersDown => {}
                    _ => last = Some(reason),
                }
            }
        }
        bail!(
            "no Kafka broker answered at {brokers}{}; start one, or correct the address. If that \
             port needs TLS or a login, add [kafka.tls] or [kafka.sasl] to belay.toml",
            last.map(|reason| format!(" ({reason})")).unwrap_or_default()
        )
    }
}

/// Explains a rejected setting. rdkafka's own message would quote the value, which may be a secret.
fn unusable(error: KafkaError) -> anyhow::Error {
    match error {
        KafkaError::ClientConfig(_, cause, name, _) => {
            anyhow!(
                "librdkafka refuses `{name}`: {cause}; correct [kafka.properties] in belay.toml"
            )
        }
        other => anyhow!("{other}; correct the [kafka] settings in belay.toml"),
    }
}
