//! Who may use the port of `belay serve`.

use serde_json::{Value, json};

use crate::http::project;
use crate::rig::{Process, Project, each};

pub const VIEWER: &str = "a-viewers-secret-1";
pub const OPERATOR: &str = "an-operators-secret";
pub const WORKER: &str = "a-workers-own-secret";

pub fn entry(name: &str, role: &str, secret: &str) -> String {
    format!("[[token]]\r\nname = '{name}'\r\nrole = '{role}'\r\nsecret = '{secret}'\r\n")
}

/// With a file of tokens as Notepad would save it.
pub fn guarded(p: &Project, flags: &[&str]) -> Process {
    let entries = entry("wall", "viewer", VIEWER) + &entry("night shift", "operator", OPERATOR);
    let worker = entry("laptop", "worker", WORKER) + "agents = ['a', 'local']\r\n";
    p.write("tokens.toml", format!("\u{feff}{entries}{worker}"));
    let mut command = p.command(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat());
    command.env("BELAY_TOKENS_FILE", "tokens.toml");
    p.spawn(command)
}

pub fn bearer(secret: &str) -> String {
    format!("Authorization: Bearer {secret}\r\n")
}

#[test]
fn every_route_refuses_a_missing_wrong_or_too_weak_token() {
    let p = Project::new();
    project(&p);
    let node = guarded(&p, &[]);
    let description: Value =
        serde_json::from_str(&node.http("GET /openapi.json", &bearer(VIEWER), "").1).unwrap();
    let mut open = Vec::new();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let request = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            let status = |headers: &str| node.http(&request, headers, "").0;
            if operation["security"] == json!([]) {
                open.push((path.as_str(), status("")));
                continue;
            }
            assert_eq!([status(""), status(&bearer(&OPERATOR[1..]))], [401; 2], "{request}");
            let is_for_workers = path.starts_with("/v1/workers");
            let statuses = |token| status(&bearer(token));
            if is_for_workers {
                assert_eq!([VIEWER, OPERATOR].map(statuses), [403; 2], "{request}");
                assert_ne!(statuses(WORKER), 403, "{request}");
                continue;
            }
            assert_eq!(statuses(WORKER), 403, "{request}");
            if method == "post" && path.starts_with("/v1/erasures") {
                assert_eq!([VIEWER, OPERATOR].map(statuses), [403; 2], "{request}");
                continue;
            }
            // It would never end.
            if path != "/v1/stream" {
                assert_eq!(status(&bearer(VIEWER)) == 403, method != "get", "{request}");
                assert!(![401, 403, 405].contains(&status(&bearer(OPERATOR))), "{request}");
            }
        }
    }
    assert_eq!(node.http("POST /mcp", &bearer(WORKER), "{}").0, 403);
    assert_eq!(open, [("/healthz", 200), ("/readyz", 200)]);
    assert!(!node.log().contains(OPERATOR));
}

#[test]
fn the_history_names_the_operator_whatever_the_caller_claims() {
    let p = Project::new();
    project(&p);
    let node = guarded(&p, &[]);
    let through = |token: &str, arguments: &[&str]| {
        let mut command =
            p.command(&[arguments, &["--json", "--server", &node.address()]].concat());
        command.env("BELAY_TOKEN", token).output().unwrap()
    };
    p.inputs([json!({"id": 1, "do": "fail:102"})]);
    through(OPERATOR, &["run", "w", "in.jsonl"]);
    let refused = through(VIEWER, &["cancel", "w:1"]);
    assert!(String::from_utf8_lossy(&refused.stderr).contains("`wall` may only view"));
    through(OPERATOR, &["resolve", "w:1", "--retry", "--by", "the manager"]);
    node.http("POST /v1/runs/w:1/cancel?wait=true", &bearer(OPERATOR), "");

    let mut events = p.belay(&["events", "w:1"]).lines();
    assert_eq!(events[0]["source"], "night shift, from in.jsonl:1");
    events.retain(|event| event["by"].is_string());
    assert_eq!(each(&events, "/by"), json!(["night shift for the manager", "night shift"]));
}

#[test]
fn other_sites_and_foreign_hosts_are_turned_away_with_or_without_tokens() {
    let p = Project::new();
    project(&p);
    let nodes = [p.node(&["--data", "open"]), guarded(&p, &["--hosts", "belay.plant.example"])];
    for (request, headers, expected) in [
        ("GET /v1/runs", "Host: localhost:1", [200, 200]),
        ("GET /v1/runs", "Host: [::1]:1\r\nOrigin: http://[::1]:1", [200, 200]),
        ("GET /v1/runs", "Host: Belay.plant.example\r\nSec-Fetch-Site: same-origin", [403, 200]),
        ("GET /v1/runs", "Host: a.example\r\nOrigin: http://a.example", [403, 403]),
        ("GET /", "Host: localhost.a.example", [403, 403]),
        ("GET /metrics", "Host: localhost\r\nSec-Fetch-Site: cross-site", [403, 403]),
        ("POST /v1/reload", "Host: localhost:1\r\nOrigin: http://localhost:2", [403, 403]),
        ("POST /v1/reload", "Host: localhost\r\nSec-Fetch-Site: same-site", [403, 403]),
        ("POST /v1/reload", "Origin: null", [403, 403]),
        // As by a link in an alert.
        ("GET /", "Host: localhost\r\nSec-Fetch-Site: cross-site", [200, 200]),
    ] {
        let headers = format!("{headers}\r\n{}", bearer(OPERATOR));
        assert_eq!(
            nodes.each_ref().map(|it| it.http(request, &headers, "").0),
            expected,
            "{headers}"
        );
    }
    p.plain(&["serve"]).assert_refused("already serves");
}

#[test]
fn a_server_does_not_start_open_to_others_or_with_unsound_tokens() {
    let p = Project::new();
    project(&p);
    p.plain(&["serve", "--listen", "0.0.0.0:0"]).assert_refused("BELAY_TOKENS_FILE");
    p.plain(&["serve", "--hosts", "a.example"]).assert_refused("BELAY_TOKENS_FILE");
    for (file, words) in [
        (String::new(), "tokens.toml:1: it has no [[token]]"),
        (entry("a", "viewer", "sesame"), "tokens.toml:4: a secret needs at least 16"),
        (entry("a", "root", VIEWER), "tokens.toml:3: unknown variant `root`"),
        (entry("a", "viewer", VIEWER) + "agents = []", "`agents` limits only a worker's token"),
        (entry("a", "admin", VIEWER) + "workflows = ['w']", "`workflows` limits only a viewer's"),
        (entry("a", "viewer", VIEWER).repeat(2), "tokens.toml:8: `a` has the same secret"),
        (entry("a", "viewer", VIEWER).replace("1'", "1"), "tokens.toml:4: "),
    ] {
        p.write("tokens.toml", file);
        let mut command = p.command(&["serve", "--listen", "127.0.0.1:0"]);
        command.env("BELAY_TOKENS_FILE", "tokens.toml");
        let mut node = p.spawn(command);
        assert_eq!(node.wait(), Some(2));
        assert!(node.log().contains(words) && !node.log().contains(VIEWER), "{}", node.log());
    }
}
