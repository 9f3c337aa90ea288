//! `examples/support`, with stand-ins for its shop, its model and its Schema Registry.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::listener::Listener;
use crate::model::Model;
use crate::rig::{Project, assert_succeeds, each, python, repository, until};

/// Copies the example, and replaces each address and topic in it.
fn install(p: &Project, replacements: &[(String, String)]) {
    let kafka_settings = fs::read_to_string(p.path("belay.toml")).unwrap();
    let mut copy = Command::new("cp");
    copy.arg("-r").arg(repository().join("examples/support/.")).arg(p.path(""));
    assert_succeeds(copy);
    let files =
        ["workflows", "contracts"].into_iter().flat_map(|it| fs::read_dir(p.path(it)).unwrap());
    for file in files.map(|it| it.unwrap().path()).chain([p.path("belay.toml")]) {
        let text = fs::read_to_string(&file).unwrap();
        let text = replacements.iter().fold(text, |text, (old, new)| text.replace(old, new));
        fs::write(file, text).unwrap();
    }
    p.write("belay.toml", kafka_settings + &fs::read_to_string(p.path("belay.toml")).unwrap());
}

/// Looks up and refunds a broken order, and answers anything else at once.
fn reply(request: &Value) -> Value {
    let last = request["messages"].as_array().unwrap().last().unwrap()["content"].to_string();
    match last {
        _ if request["tools"].is_null() => json!("One refund."),
        text if text.contains("broken") => json!([["order", {"order": "A-1"}]]),
        text if text.contains("paid") => json!([["refund", {"order": "A-1", "amount": 120}]]),
        text if text.contains("R-1") => json!("Refunded."),
        _ => json!("Noted."),
    }
}

mod kafka {
    use super::*;

    #[test]
    fn tickets_take_turns_a_deputy_approves_and_the_day_is_summed_up() {
        let p = Project::on_kafka();
        let schema = fs::read_to_string(repository().join("examples/support/ticket.avsc")).unwrap();
        let registered = json!({"id": 1, "schema": schema}).to_string();
        let registry = Listener::answering(move |_, _| ("200 OK".into(), registered.clone()));
        let shop = Listener::new(&[
            ("200 OK", r#"{"paid": 120}"#),
            ("200 OK", r#"{"refund": "R-1"}"#),
            ("200 OK", r#"[{"order": "A-1", "amount": 120}]"#),
        ]);
        let model = Model::answering(|_, request| reply(request));
        let mut replacements = vec![
            ("https://registry.example".to_owned(), registry.url.clone()),
            ("https://shop.example".to_owned(), shop.url.clone()),
            ("https://models.example/v1".to_owned(), model.0.url.clone()),
            ("within: 4h".to_owned(), "within: 1s".to_owned()),
            // The test starts the summary itself, so the real time must never come.
            ("55 23 * * *".to_owned(), "0 0 29 2 *".to_owned()),
        ];
        for topic in ["tickets", "replies", "summaries"] {
            p.create_topic(topic, 1, &[]);
            replacements.push((format!("support.{topic}"), p.topic(topic)));
        }
        install(&p, &replacements);
        let mut serve = p.command(&["serve", "--listen", "127.0.0.1:0"]);
        serve.env("MODEL_KEY", "key-of-the-model").env("SHOP_LOGIN", "Bearer key-of-the-shop");
        let node = p.spawn(serve);
        until(|| node.http("GET /readyz", "", "").0 == 200);

        let tickets = json!([
            {"number": 1, "customer": "C-17", "text": "A-1 is broken"},
            {"number": 2, "customer": "C-17", "text": "Any news?"},
            {"number": 3, "customer": "C-18", "text": "Hello"},
        ]);
        let mut produce = python();
        produce.arg(repository().join("tests/produce_avro.py")).arg(p.path("ticket.avsc"));
        produce.args([p.topic("tickets"), tickets.to_string()]);
        assert_succeeds(produce);

        let run = |id: &str| node.ask(&format!("GET /v1/runs/ticket:{id}"), "");
        assert_eq!(p.consume("replies", 1), [json!({"ticket": 3, "text": "Noted."})]);
        // The first two tickets are in another partition than the third.
        until(|| node.http("GET /v1/runs/ticket:2", "", "").0 == 200);
        until(|| run("1")["waiting"][0]["group"] == "deputies");
        assert_eq!((&run("2")["status"], shop.heard().len()), (&json!("queued"), 1));
        node.ask("POST /v1/runs/ticket:1/resolve", r#"{"answer": "approve"}"#);
        assert_eq!(each(&p.consume("replies", 3), "/ticket"), json!([3, 1, 2]));
        let last = model.requests().pop().unwrap()["messages"].to_string();
        assert!(last.contains("R-1") && !last.contains("Hello"), "{last}");

        node.ask("POST /v1/workflows/summary/runs", r#"{"day": "2027-03-02"}"#);
        assert_eq!(
            p.consume("summaries", 1),
            [json!({"day": "2027-03-02", "text": "One refund."})]
        );
        let requests = shop.heard();
        let lines: Vec<_> = requests.iter().map(|it| it.0.lines().next().unwrap()).collect();
        let expected = [
            "GET /hook/orders/A-1",
            "POST /hook/orders/A-1/refunds",
            "GET /hook/refunds?day=2027-03-02",
        ];
        assert_eq!(lines, expected.map(|it| format!("{it} HTTP/1.1")));
    }
}
