//! Contracts that call a REST service.

use serde_json::{Value, json};

use crate::listener::Listener;
use crate::rig::{Project, each};

fn project(http: Value, mut more: Value) -> Project {
    let p = Project::new();
    more["run"] = json!({"command": null, "http": http, "pool": 1});
    p.agent("a", "", more);
    p.chain(&[json!({"call": "a", "input": "${input}"})]);
    p
}

#[test]
fn values_go_into_the_request_and_the_reply_into_the_output() {
    let service = Listener::new(&[("201 Made\r\nETag: v7", r#"{"amount": {"gross": 25}}"#)]);
    let http = json!({
        "method": "GET",
        "url": format!("{}/${{input.order}}?v=2", service.url),
        "query": {"for": "${input.who}", "tag": ["a b", 2], "page": "${has(input.n) ? 1 : null}"},
        "headers": {"X-Who": "${input.who} in ${run.id}"},
        "auth": {"basic": {"username": "ann", "password_env": "PLANT_SECRET"}},
        "output": {"total": "${body.amount.gross}", "of": "${[status, headers.etag, input.who]}"},
    });
    let p = project(http, json!({"effect": "irreversible"}));
    let line = p.run([json!({"id": 1, "order": "A/1?x", "who": "a&b"})]).one();
    assert_eq!(line["output"], json!({"total": 25, "of": [201, "v7", "a&b"]}), "{line}");
    let (head, _) = &service.heard()[0];
    assert!(head.starts_with("GET /hook/A%2F1%3Fx?v=2&for=a%26b&tag=a%20b&tag=2 "), "{head}");
    let login = format!("authorization: basic {}", "YW5uOmhpZGRlbg==".to_lowercase());
    assert!(head.contains("x-who: a&b in w:1\n") && head.contains(&login), "{head}");
    assert!(!head.contains("content-"), "{head}");

    let refused = p.run([
        json!({"id": 2, "order": "..", "who": "a"}),
        json!({"id": 3, "order": "A", "who": "a\r\nX-Admin: yes"}),
    ]);
    assert_eq!(each(&refused.lines(), "/waiting/0/error_code"), json!([901, 901]));
    assert_eq!(service.heard().len(), 1);
}

#[test]
fn a_redirect_is_not_followed_and_a_quoted_value_stays_masked() {
    let elsewhere = Listener::new(&[("200 OK", "{}")]);
    let moved = format!("307 Moved\r\nLocation: {}", elsewhere.url);
    let service = Listener::answering(move |turn, _| match turn {
        0 => (moved.clone(), String::new()),
        _ => ("404 No".to_owned(), "no ann%40plant.example here".to_owned()),
    });
    let http = json!({"method": "DELETE", "url": format!("{}/${{input.mail}}", service.url)});
    let p = project(http, json!({"sensitive": ["/mail"]}));
    let message = |id| {
        let line = p.run([json!({"id": id, "mail": "ann@plant.example"})]).one();
        line["waiting"][0]["message"].to_string()
    };
    assert!(message(1).contains("follows no redirect") && elsewhere.heard().is_empty());
    assert!(message(2).contains("no *** here"));
}

#[test]
fn a_token_is_kept_until_it_is_refused_and_is_in_no_error() {
    let issuer = Listener::new(&[
        ("503 Busy", "later"),
        ("200 OK", r#"{"access_token": "first-token", "expires_in": 3600}"#),
        ("200 OK", r#"{"access_token": "second-token", "expires_in": "0"}"#),
        ("200 OK", r#"{"access_token": "third-token"}"#),
    ]);
    let service = Listener::new(&[
        ("200 OK", "{}"),
        ("401 Revoked", ""),
        ("200 OK", "{}"),
        ("401 No", "third-token lacks a scope"),
    ]);
    let oauth =
        json!({"token_url": issuer.url, "client_id": "ann", "client_secret_env": "PLANT_SECRET"});
    let http = json!({"url": service.url, "body": {"n": "${input.id}"}, "auth": {"oauth": oauth}});
    let p = project(http, json!({"effect": "irreversible"}));
    p.serve();
    let lines = [1, 2, 3].map(|id| p.run([json!({"id": id})]).one());
    assert_eq!(each(&lines, "/status"), json!(["succeeded", "succeeded", "waiting"]), "{lines:?}");
    assert!(lines[2]["waiting"][0]["message"].to_string().contains("*** lacks a scope"));
    let heard = service.heard();
    let sent = heard.iter().map(|(head, body)| {
        let token = head.lines().find_map(|line| line.strip_prefix("authorization: bearer "));
        format!("{} {}", token.unwrap(), body["n"])
    });
    let expected = ["first-token 1", "first-token 2", "second-token 2", "third-token 3"];
    assert_eq!(sent.collect::<Vec<_>>(), expected);
    assert!(issuer.heard()[1].0.contains(&"YW5uOmhpZGRlbg==".to_lowercase()));
}

#[test]
fn check_finds_a_request_that_cannot_be_right() {
    let both = json!({"basic": {"username": "a", "username_env": "A"}});
    let csv = json!({"headers": {"Content-Type": "text/csv"}, "body": "a,${input.order}"});
    for (mut http, words) in [
        (json!({"url": "https://${input.order}/a"}), "change the host"),
        (json!({"url": "https://erp.example${input.order}"}), "change the host"),
        (json!({"url": "https:///${input.order}"}), "change the host"),
        (json!({"url": "${input.order}"}), "change the host"),
        (json!({"headers": {"Host": "${input.order}"}}), "how the request is read"),
        (json!({"query": {"a": "${input.ordre}"}}), "no field `ordre`"),
        (json!({"body": "${body.a}"}), "no variable `body`"),
        (json!({"body": "{\"a\": \"${input.order}\"}"}), "one JSON string"),
        (csv, "cannot escape"),
        (json!({"output": {"sum": "${body.a}"}}), "breaks the contract"),
        (json!({"method": "get"}), "GET"),
        (json!({"auth": both}), "exactly one of"),
    ] {
        http.as_object_mut().unwrap().entry("url").or_insert("https://erp.example".into());
        let input = json!({"type": "object", "properties": {"order": {"type": "string"}}});
        let output = json!({"type": "object", "required": ["total"]});
        let p = project(http, json!({"input_schema": input, "output_schema": output}));
        let reply = p.belay(&["check"]);
        assert!(reply.code == 2 && reply.out.contains(words), "{words}: {reply:?}");
    }
}
