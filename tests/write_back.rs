//! The sample contracts that write an accepted report back, against scripted SAP and Maximo servers.

use serde_json::{Value, json};

use crate::listener::Listener;
use crate::rig::{Process, Project, each, until};
use crate::workbench::init;

on_both_logs!(
    sap_keeps_one_item_in_step_with_the_report,
    a_review_waits_for_the_write_back_of_the_one_before,
    maximo_gets_one_entry_for_each_review
);

/// Copies a system's files into the project, and starts a node that has triaged one ticket.
fn node_for(p: &Project, system: &str, server: &Listener, ticket: &str) -> Process {
    init(p);
    for folder in ["contracts", "workflows"] {
        for file in p.path(&format!("samples/write-back/{system}/{folder}")).read_dir().unwrap() {
            let file = file.unwrap();
            let text = std::fs::read_to_string(file.path()).unwrap();
            let address = server.url.strip_suffix("/hook").unwrap();
            let text = text.replace(&format!("https://{system}.example"), address);
            p.write(&format!("{folder}/{}", file.file_name().display()), text);
        }
    }
    let mut serve = p.command(&["serve", "--listen", "127.0.0.1:0"]);
    serve.envs([("SAP_USER", "u"), ("SAP_PASSWORD", "p"), ("MAXIMO_API_KEY", "k-123456")]);
    let node = p.spawn(serve);
    node.address();
    p.inputs([json!({"id": ticket, "text": "Pump vibrating"})]);
    assert_eq!(p.plain(&["run", "maintenance", "in.jsonl"]).code, 0);
    node
}

#[track_caller]
fn assert_has(head: &str, lines: &[&str]) {
    for line in lines {
        assert!(head.contains(line), "no `{line}` in:\n{head}");
    }
}

fn sap_keeps_one_item_in_step_with_the_report(p: &Project) {
    let sap = Listener::answering(|turn, _| {
        let read = |items: Value| {
            let cookies = "Set-Cookie: old=; expires=Tue, 01-Jan-1980 00:00:01 GMT; path=/\r\n\
                Set-Cookie: SAP_SESSIONID_S4H_100=session%3d; path=/; HttpOnly";
            let body = json!({"d": {"to_Item": {"results": items}}});
            (format!("200 OK\r\nX-CSRF-Token: token-{turn}==\r\n{cookies}"), body.to_string())
        };
        let theirs = json!({"MaintenanceNotificationItem": "1", "MaintNotifItemText": "Seal"});
        let ours = json!({"MaintenanceNotificationItem": "2", "MaintNotifItemText": "Belay: VIB Vibration",
            "__metadata": {"etag": "W/\"7\""}});
        match turn {
            0 | 2 => read(json!([theirs])),
            1 => (
                "403 Forbidden\r\nX-CSRF-Token: Required".into(),
                "CSRF token validation failed".into(),
            ),
            3 => ("201 Created".into(), json!({"d": ours}).to_string()),
            4 => read(json!([theirs, ours])),
            _ => ("204 No Content".into(), String::new()),
        }
    });
    let _node = node_for(p, "sap", &sap, "10000020");
    for changes in [&[][..], &[], &["--set", "failure_mode=ELP"]] {
        let reply = p.plain(&[&["maintenance", "review", "10000020"], changes].concat());
        assert_eq!(reply.code, 0, "{reply:?}");
    }
    let heard = sap.heard();
    let service = "/sap/opu/odata/sap/API_MAINTNOTIFICATION/MaintenanceNotification";
    let read = format!("GET {service}('10000020')?%24expand=to_Item ");
    assert_has(&heard[2].0, &[&read, "x-csrf-token: fetch", "authorization: basic dtpw"]);
    let add = format!("POST {service}('10000020')/to_Item ");
    assert_has(
        &heard[3].0,
        &[&add, "x-csrf-token: token-2==", "cookie: old=; sap_sessionid_s4h_100=session%3d\n"],
    );
    let change = format!(
        "PATCH {service}Item(MaintenanceNotification='10000020',MaintenanceNotificationItem='2') "
    );
    assert_has(&heard[5].0, &[&change, "x-csrf-token: token-4==", "if-match: w/\"7\""]);
    let texts = ["Belay: VIB Vibration", "Belay: ELP External leakage - process me"];
    assert_eq!(
        json!([heard[3].1, heard[5].1]),
        json!(texts.map(|it| json!({"MaintNotifItemText": it})))
    );
    assert_eq!(heard.len(), 6);
}

fn a_review_waits_for_the_write_back_of_the_one_before(p: &Project) {
    let released = p.path("released");
    let sap = Listener::answering(move |turn, _| {
        let ours = json!({"MaintenanceNotificationItem": "1", "MaintNotifItemText": "Belay: VIB"});
        let read = |items: Value| {
            let body = json!({"d": {"to_Item": {"results": items}}});
            ("200 OK\r\nX-CSRF-Token: a-token\r\nSet-Cookie: a=session".into(), body.to_string())
        };
        match turn {
            0 => {
                until(|| released.exists());
                read(json!([]))
            }
            1 => ("201 Created".into(), json!({"d": ours}).to_string()),
            2 => read(json!([ours])),
            _ => ("204 No Content".into(), String::new()),
        }
    });
    let node = node_for(p, "sap", &sap, "10000020");
    let review =
        |body| node.http("POST /v1/maintenance/tickets/maintenance:10000020/review", "", body);
    let statuses = || {
        each(node.ask("GET /v1/runs?workflow=correct", "")["lines"].as_array().unwrap(), "/status")
    };
    assert_eq!(review("{}").0, 200);
    std::thread::scope(|threads| {
        let second = threads.spawn(|| review(r#"{"changes": {"failure_mode": "NOI"}}"#));
        until(|| statuses().as_array().unwrap().contains(&json!("queued")));
        p.release();
        assert_eq!(second.join().unwrap().0, 200);
    });
    until(|| statuses() == json!(["succeeded", "succeeded"]));
    let heard = sap.heard();
    let methods = Vec::from_iter(heard.iter().map(|it| it.0.split(' ').next().unwrap()));
    assert_eq!(methods, ["GET", "POST", "GET", "PATCH"]);
    assert_eq!(heard[3].1["MaintNotifItemText"], "Belay: NOI Noise");
}

fn maximo_gets_one_entry_for_each_review(p: &Project) {
    let maximo = Listener::answering(|turn, _| {
        let href = "https://elsewhere.example/maximo/oslc/os/mxapiwodetail/_QkVERk9SRC8xMDAx";
        match turn {
            0 => {
                ("200 OK".into(), json!({"member": [{"wonum": "1001", "href": href}]}).to_string())
            }
            // Maximo commits the entry, and its answer is lost on the way.
            1 => ("502 Bad Gateway".into(), String::new()),
            _ => ("409 Conflict".into(), json!({"Error": {"statusCode": "409"}}).to_string()),
        }
    });
    let node = node_for(p, "maximo", &maximo, "BEDFORD/1001");
    let path = "/v1/maintenance/tickets/maintenance:BEDFORD%2F1001/review?by=Kim";
    let review = r#"{"action": "Aligned <it>", "seen": 0}"#;
    let (status, ticket) = node.http(&format!("POST {path}"), "", review);
    assert_eq!(status, 200, "{ticket}");
    let (status, refusal) = node.http(&format!("POST {path}"), "", review);
    assert!(status == 409 && refusal.contains("Kim has reviewed"), "{refusal}");

    let ticket: Value = serde_json::from_str(&ticket).unwrap();
    let run = ticket["reviews"][0]["run_id"].as_str().unwrap();
    until(|| p.plain(&["show", run, "--json"]).one()["waiting"][0]["error_name"] == "IN_DOUBT");
    assert_eq!(maximo.heard().len(), 2, "a write in doubt is not sent again by itself");
    assert_eq!(p.plain(&["resolve", run, "--retry", "--json"]).one()["status"], "succeeded");
    let (status, refusal) = node.http(
        &format!("POST /v1/runs/{run}/resolve"),
        "",
        r#"{"request": "r1", "answer": "fail"}"#,
    );
    assert!(
        status == 409 && refusal.contains("tester has already answered `r1` with `retry`"),
        "{refusal}"
    );

    let heard = maximo.heard();
    let query = "oslc.where=wonum%3D%221001%22%20and%20siteid%3D%22BEDFORD%22";
    assert_has(
        &heard[0].0,
        &["GET /maximo/api/os/mxapiwodetail?lean=1", query, "apikey: k-123456"],
    );
    let transaction = heard[1].0.lines().find(|line| line.starts_with("transactionid: ")).unwrap();
    let add = "POST /maximo/api/os/mxapiwodetail/_QkVERk9SRC8xMDAx?lean=1 ";
    assert_has(&heard[2].0, &[add, "x-method-override: patch", "patchtype: merge", transaction]);
    let entry = &heard[1].1["worklog"][0];
    assert_eq!(entry["description"], "Belay: VIB");
    let details = entry["description_longdescription"].as_str().unwrap();
    assert_has(
        details,
        &["failure_mode: VIB Vibration<br>", "action: Aligned &lt;it><br>accepted by: Kim"],
    );
}
