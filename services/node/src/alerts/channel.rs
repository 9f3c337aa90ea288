//! Sends to one channel at the pace that it allows, for as long as it takes.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use belay_bridges::root_cause;
use belay_orchestrator::{Escalation, now_ms};
use belay_protocol::Json;
use belay_protocol::text::one_line;
use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Url};
use tokio::time::{Instant, sleep, sleep_until};

use super::formats::{self, Delivery, Detail};
use crate::settings::{AlertChannel, AlertKind};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// One address that alerts are sent to.
pub(super) struct Channel {
    pub name: String,
    kind: AlertKind,
    url: Url,
    secret: Option<String>,
    http: Client,
    next_turn: Cell<Instant>,
}

impl Channel {
    /// Reads the channel's address and secret from the environment, where its settings say so.
    pub fn new(name: &str, settings: &AlertChannel) -> Result<Self> {
        let read = |variable: &String| {
            std::env::var(variable)
                .with_context(|| format!("set {variable}, for the alert channel `{name}`"))
        };
        let url = settings
            .url_env
            .as_ref()
            .map(read)
            .transpose()?
            .or(settings.url.clone())
            .unwrap_or_default();
        Ok(Self {
            name: name.to_owned(),
            kind: settings.kind,
            // The error does not quote the URL, since it is a secret.
            url: Url::parse(&url)
                .with_context(|| format!("correct the URL of the alert channel `{name}`"))?,
            secret: settings.secret_env.as_ref().map(read).transpose()?,
            http: Client::builder()
                .timeout(REQUEST_TIMEOUT)
                .redirect(reqwest::redirect::Policy::none())
                .build()?,
            next_turn: Cell::new(Instant::now()),
        })
    }

    /// Sends an alert until it is taken. It gives up only on one that the service will never take,
    /// even with the input left out.
    pub async fn deliver(&self, alert: &Json) {
        let Ok(escalation) = serde_json::from_str::<Escalation>(alert.text()) else {
            return self.count("dropped");
        };
        let channel = &self.name;
        let run_id = &escalation.run_id;
        let mut detail = Detail::Full;
        let mut pause = FIRST_PAUSE;
        loop {
            let (delivery, cause) = self
                .post(&escalation, detail)
                .await
                .unwrap_or_else(|error| (Delivery::RetryLater(None), root_cause(error)));
            match (delivery, detail) {
                (Delivery::Delivered, _) => return self.count("delivered"),
                (Delivery::Rejected, Detail::Full) => detail = Detail::Bare,
                (Delivery::Rejected, Detail::Bare) => {
                    tracing::error!(
                        channel,
                        run_id,
                        "an alert was refused, and is dropped; the run still waits: {cause}"
                    );
                    return self.count("dropped");
                }
                (Delivery::RetryLater(asked), _) => {
                    tracing::warn!(channel, run_id, "an alert will be sent again: {cause}");
                    self.count("retried");
                    sleep(asked.unwrap_or(pause).min(LONGEST_RETRY_AFTER)).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
            }
        }
    }

    async fn post(
        &self,
        escalation: &Escalation,
        detail: Detail,
    ) -> reqwest::Result<(Delivery, String)> {
        sleep_until(self.next_turn.get()).await;
        self.next_turn.set(Instant::now() + formats::min_interval(self.kind));
        let mut url = self.url.clone();
        if let Some(secret) = &self.secret {
            url.query_pairs_mut().extend_pairs(formats::dingtalk_signature(secret, now_ms()));
        }
        let request =
            self.http.post(url).header("Idempotency-Key", formats::idempotency_key(escalation));
        let mut response =
            request.json(&formats::body(self.kind, escalation, detail)).send().await?;

        let status = response.status();
        let retry_after = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        // Every reply that matters is a few words long.
        let body =
            String::from_utf8_lossy(&response.chunk().await?.unwrap_or_default()).into_owned();
        let delivery = formats::delivery(
            self.kind,
            status.as_u16(),
            &body,
            retry_after.map(Duration::from_secs),
        );
        Ok((delivery, format!("HTTP {status}: {}", one_line(&body, 200))))
    }

    fn count(&self, outcome: &'static str) {
        metrics::counter!("belay_alerts_total", "channel" => self.name.clone(), "outcome" => outcome).increment(1);
    }
}
