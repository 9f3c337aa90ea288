//! Logs go to standard error. A service's are JSON unless a person is watching.

use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

const KAFKA_ERRORS_PER_MINUTE: u32 = 5;

/// Installs the process's logger.
pub fn start_logs(is_service: bool, json: bool) {
    let default = if is_service {
        "info,librdkafka=error,rdkafka=error"
    } else {
        // The MCP client logs the address of a server that fails, which may hold a secret.
        "warn,librdkafka=off,rdkafka=off,rmcp::transport=off"
    };
    let filter = EnvFilter::try_from_env("BELAY_LOG").unwrap_or_else(|_| default.into());
    let is_watched = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(is_watched);
    if is_service && (json || !is_watched) {
        logs.json().flatten_event(true).finish().with(KafkaErrors::default()).init();
    } else {
        logs.finish().with(KafkaErrors::default()).init();
    }
}

/// Limits the rate of Kafka's errors. A node has dozens of clients, and each reports an outage
/// every second.
#[derive(Default)]
struct KafkaErrors {
    /// When the minute began, and the errors in it.
    minute: Mutex<Option<(Instant, u32)>>,
}

impl KafkaErrors {
    fn admits(&self, now: Instant) -> bool {
        let mut minute = self.minute.lock().unwrap_or_else(PoisonError::into_inner);
        minute.take_if(|(began, _)| now - *began >= Duration::from_secs(60));
        let (_, count) = minute.get_or_insert((now, 0));
        *count += 1;
        *count <= KAFKA_ERRORS_PER_MINUTE
    }
}

impl<S: Subscriber> Layer<S> for KafkaErrors {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let own = event.metadata();
        // The lines of crates that use `log` have their target in a field.
        let is_one = tracing_log::NormalizeEvent::normalized_metadata(event)
            .map_or_else(|| is_kafka_error(own), |about| is_kafka_error(&about));
        if is_one {
            metrics::counter!("belay_kafka_errors_total").increment(1);
        }
        !is_one || self.admits(Instant::now())
    }
}

fn is_kafka_error(about: &tracing::Metadata) -> bool {
    let is_kafkas = ["rdkafka", "librdkafka"].iter().any(|it| about.target().starts_with(it));
    is_kafkas && *about.level() == Level::ERROR
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_logged_a_few_times_each_minute() {
        let errors = KafkaErrors::default();
        let began = Instant::now();
        let logged = (0..130).filter(|s| errors.admits(began + Duration::from_secs(*s)));
        assert!(logged.eq((0..5).chain(60..65).chain(120..125)));
    }
}
