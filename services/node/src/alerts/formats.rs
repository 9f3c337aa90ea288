//! What each service is sent, and what its replies mean.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use belay_orchestrator::Escalation;
use belay_protocol::text::one_line;
use belay_protocol::{Json, Millis};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use crate::requests::request_facts;
use crate::settings::AlertKind;

/// Six such lines and one for the group fit Slack's 3,000 characters for a section, and DingTalk's 20,000 bytes.
const MAX_LINE_CHARS: usize = 450;
/// DingTalk shuts out a robot for this long once it sends more than 20 messages in a minute.
const DINGTALK_PENALTY: Duration = Duration::from_secs(600);

/// How much of a request an alert shows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Full,
    /// The input, the prompt and the error's text are left out, in case they were why the message was refused.
    Bare,
}

/// What a service's reply means for an alert.
#[derive(Debug, PartialEq)]
pub(super) enum Delivery {
    Delivered,
    /// The service is busy or away, or the channel is set up wrongly. All of those can pass.
    RetryLater(Option<Duration>),
    /// This message will never be taken.
    Rejected,
}

/// The shortest time that a service allows between two messages.
pub(super) fn min_interval(kind: AlertKind) -> Duration {
    match kind {
        AlertKind::Slack => Duration::from_secs(1),
        AlertKind::Dingtalk => Duration::from_millis(3100),
        AlertKind::Webhook => Duration::ZERO,
    }
}

/// Makes a key that is the same each time that one request is sent.
pub(super) fn idempotency_key(Escalation { run_id, at_ms, request }: &Escalation) -> String {
    Json::from(json!([run_id, request.request_id, at_ms])).digest()
}

pub(super) fn body(kind: AlertKind, escalation: &Escalation, detail: Detail) -> Value {
    let mut escalation = escalation.clone();
    if detail == Detail::Bare {
        escalation.request.original_input = Json::null();
        escalation.request.message = None;
        escalation.request.prompt = None;
    }
    let title = format!("Belay: a run of {} waits for a person", escalation.request.workflow);
    match kind {
        AlertKind::Webhook => json!(escalation),
        // The notification's `text` is read as markup, so it holds nothing from the input.
        AlertKind::Slack => json!({
            "text": title,
            "unfurl_links": false,
            "unfurl_media": false,
            "blocks": [
                {"type": "header", "text": {"type": "plain_text", "text": title}},
                {"type": "section", "text": {"type": "plain_text", "emoji": false, "text": text(&escalation)}},
            ],
        }),
        AlertKind::Dingtalk => json!({
            "msgtype": "text",
            "msgUuid": format!("{}-{}", idempotency_key(&escalation), detail as u8),
            "text": {"content": format!("{title}\n{}", text(&escalation))},
            "at": {"isAtAll": false},
        }),
    }
}

/// Mentions and links need `@`, `<` or `>`. Their full-width forms read the same and do nothing,
/// whatever a service makes of escapes.
fn text(Escalation { run_id, request, .. }: &Escalation) -> String {
    let facts = [("Run", run_id.clone())].into_iter().chain(request_facts(run_id, request, true));
    let lines: Vec<_> = facts
        .map(|(label, fact)| format!("{label}: {}", one_line(&fact, MAX_LINE_CHARS)))
        .collect();
    lines.join("\n").replace('@', "＠").replace('<', "＜").replace('>', "＞").replace('&', "＆")
}

pub(super) fn dingtalk_signature(secret: &str, now_ms: Millis) -> [(&'static str, String); 2] {
    let mac =
        Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
    let signature = mac.chain_update(format!("{now_ms}\n{secret}")).finalize().into_bytes();
    [("timestamp", now_ms.to_string()), ("sign", BASE64_STANDARD.encode(signature))]
}

pub(super) fn delivery(
    kind: AlertKind,
    status: u16,
    body: &str,
    retry_after: Option<Duration>,
) -> Delivery {
    match (kind, status) {
        // DingTalk reports errors with status 200, and its documentation shows the code as text too.
        (AlertKind::Dingtalk, 200) => {
            let code =
                serde_json::from_str::<Value>(body).unwrap_or_default()["errcode"].to_string();
            match code.trim_matches('"').parse::<i64>() {
                Ok(0) => Delivery::Delivered,
                Ok(410100 | 130101) => Delivery::RetryLater(Some(DINGTALK_PENALTY)),
                Ok(430101..=430104 | 400105 | 460101) => Delivery::Rejected,
                _ => Delivery::RetryLater(None),
            }
        }
        (_, 200..=299) => Delivery::Delivered,
        (AlertKind::Slack, 400) if body.contains("user_not_found") => Delivery::RetryLater(None),
        (_, 400 | 413 | 422) => Delivery::Rejected,
        _ => Delivery::RetryLater(retry_after),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_the_one_that_openssl_gives() {
        // printf '1700000000000\nSECabc' | openssl dgst -sha256 -hmac SECabc -binary | base64
        assert_eq!(
            dingtalk_signature("SECabc", 1_700_000_000_000)[1].1,
            "jcUpW0QmtKduN03n4JqQ0PBosVjqnM8gU7fIIvsDmCM="
        );
    }

    #[test]
    fn replies_are_read_as_each_service_means_them() {
        let asked = Some(Duration::from_secs(30));
        for (kind, status, body, expected) in [
            (AlertKind::Slack, 200, "ok", Delivery::Delivered),
            (AlertKind::Slack, 429, "", Delivery::RetryLater(asked)),
            (AlertKind::Slack, 410, "channel_is_archived", Delivery::RetryLater(asked)),
            (AlertKind::Slack, 400, "invalid_payload", Delivery::Rejected),
            (AlertKind::Dingtalk, 200, r#"{"errcode": "0"}"#, Delivery::Delivered),
            (AlertKind::Dingtalk, 200, r#"{"errcode": 310000}"#, Delivery::RetryLater(None)),
            (
                AlertKind::Dingtalk,
                200,
                r#"{"errcode": 410100}"#,
                Delivery::RetryLater(Some(DINGTALK_PENALTY)),
            ),
            (AlertKind::Dingtalk, 200, r#"{"errcode": 430102}"#, Delivery::Rejected),
            (AlertKind::Dingtalk, 200, "a proxy's page", Delivery::RetryLater(None)),
        ] {
            assert_eq!(delivery(kind, status, body, asked), expected, "{body}");
        }
    }
}
