//! Escalations reach Slack, DingTalk and webhooks, played here by servers on loopback.

use serde_json::json;

use crate::listener::Listener;
use crate::rig::{Project, until};
use crate::runs::pass_on;

on_both_logs!(
    each_service_gets_its_own_format_and_no_markup,
    an_alert_outlives_a_crash_and_a_refusal
);

fn project(p: &Project, channels: &[(&str, &Listener, &str)]) {
    p.agent("a", "fail:102", json!({}));
    p.chain(&[pass_on("a")]);
    let table = |(kind, at, more): &(&str, &Listener, &str)| {
        format!("[alerts.{kind}]\nkind = '{kind}'\nurl = '{}'\n{more}\n", at.url)
    };
    p.write("belay.toml", channels.iter().map(table).collect::<String>());
}

fn each_service_gets_its_own_format_and_no_markup(p: &Project) {
    let slack = Listener::new(&[("429 Too Many Requests\r\nRetry-After: 1", ""), ("200 OK", "ok")]);
    let dingtalk = Listener::new(&[("200 OK", r#"{"errcode": 0}"#)]);
    let webhook = Listener::new(&[("204 No Content", "")]);
    project(
        p,
        &[
            ("slack", &slack, ""),
            ("dingtalk", &dingtalk, "secret_env = 'PLANT_SECRET'"),
            ("webhook", &webhook, ""),
        ],
    );
    let text = format!("<!channel> @all {}", "长".repeat(9000));
    p.submit([json!({"id": 1, "text": text})]);
    until(|| {
        slack.heard().len() == 2 && !dingtalk.heard().is_empty() && !webhook.heard().is_empty()
    });

    let section = slack.heard()[1].1["blocks"][1]["text"].clone();
    let (head, message) = dingtalk.heard().remove(0);
    assert!(
        section["type"] == "plain_text"
            && head.starts_with("POST /hook?timestamp=")
            && head.contains("&sign=")
    );
    for shown in [&section["text"], &message["text"]["content"]].map(|text| text.as_str().unwrap())
    {
        assert!(
            shown.contains("Mend it") && shown.contains("!channel") && !shown.contains(['<', '@']),
            "{shown}"
        );
        assert!(shown.chars().count() <= 3000);
    }
    let payload = webhook.heard().remove(0).1;
    assert_eq!(
        (&payload["run_id"], &payload["error_code"], &payload["original_input"]["text"]),
        (&json!("w:1"), &json!(102), &json!(text))
    );
}

fn an_alert_outlives_a_crash_and_a_refusal(p: &Project) {
    let webhook = Listener::new(&[
        ("503 Away\r\nRetry-After: 600", ""),
        ("413 Too Large", ""),
        ("200 OK", ""),
    ]);
    project(p, &[("webhook", &webhook, "")]);
    p.submit([json!({"id": 1})]);
    until(|| webhook.heard().len() == 1);
    p.crash();
    p.submit([json!({"id": 2})]);
    until(|| webhook.heard().len() == 4);
    let sent: Vec<_> = webhook
        .heard()
        .iter()
        .map(|(_, body)| json!([body["run_id"], body["original_input"]["id"]]))
        .collect();
    assert_eq!(json!(sent), json!([["w:1", 1], ["w:1", 1], ["w:1", null], ["w:2", 2]]));
}
