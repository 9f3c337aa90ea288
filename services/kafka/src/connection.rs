//! Checks that the brokers can be reached and logged in to, and explains a failure.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rdkafka::ClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

use crate::oauth::TokenSource;
use crate::{Cluster, REQUEST_TIMEOUT};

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
        if let Some(problem) = self.tokens.as_ref().and_then(TokenSource::problem) {
            bail!("Kafka cannot be logged in to, as {problem}; check [kafka.sasl] in belay.toml");
        }
        let client = self
            .create::<_, BaseConsumer<ErrorCollector>>(
                self.client_config(),
                ErrorCollector::default(),
            )
            .map_err(unusable)?;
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
