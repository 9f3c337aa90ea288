//! The engineer's workbench: the queue, an asset's page, the summary and the watch.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::brokers::Broker;
use crate::console::visit;
use crate::knowledge::{import, reports};
use crate::model::Model;
use crate::rig::{Process, Project, each, json_lines, until};

on_both_logs!(
    the_queue_is_worked_through_and_only_what_was_changed_is_learnt,
    an_asset_and_the_plant_are_summed_up_and_a_pin_changes_the_verdict,
    an_episode_gets_one_ticket_across_a_crash_and_on_several_nodes,
    exports_carry_a_correction_and_an_archived_ticket_stays_on_the_queue,
);

/// Writes the template, and keeps the settings that a project on Kafka has.
pub fn init(p: &Project) {
    let settings = std::fs::read(p.path("belay.toml"));
    let _ = std::fs::remove_file(p.path("belay.toml"));
    assert_eq!(p.plain(&["init"]).code, 0);
    settings.iter().for_each(|settings| p.write("belay.toml", settings));
}

#[track_caller]
fn maintenance(p: &Project, arguments: &[&str]) -> String {
    let reply = p.plain(&[&["maintenance"], arguments].concat());
    assert_eq!(reply.code, 0, "{reply:?}");
    reply.out
}

fn get(node: &Process, path: &str) -> Value {
    serde_json::from_str(&node.http(&format!("GET /v1/{path}"), "", "").1).unwrap()
}

fn the_queue_is_worked_through_and_only_what_was_changed_is_learnt(p: &Project) {
    init(p);
    let draft = json!({
        "is_failure": true, "summary": "It moves on its base.", "first_check": "Check for soft foot.", "cites": [],
        "iso14224": {
            "equipment_class": null, "failure_mode": {"code": "VIB", "quote": "dancing about"},
            "mechanism": null, "cause": null, "detection_method": null, "activity": null,
        },
    });
    // The draft quotes one ticket, and so is refused for the others.
    let _model = Model::new(json!([draft.to_string()])).serve(p, "default", "");
    let settings = "timezone = 'Asia/Shanghai'\n[limits]\n'temp [°C]' = { min = 20, max = 85 }";
    p.write("maintenance.toml", settings);
    let row = |n: usize| {
        let temp = if n == 700 { 120 } else { 59 + n % 3 };
        let level = 50.0 + (n % 4) as f64 / 1000.0;
        format!("2026-03-14 {}:{:02}:{}0,{temp},{level}\n", 11 + n / 360, n / 6 % 60, n % 6)
    };
    p.write("s.csv", format!("time,temp [°C],level\n{}", String::from_iter((0..1440).map(row))));
    maintenance(p, &["import-sensors", "s.csv", "--device", "M1"]);
    let tickets = "id,device_id,reported_at,text\n\
         routine,P2,2026-03-14 08:00,1000 hr service\n\
         leak,P1,2026-03-14 08:00,*** Corroded pump seal leaking <b>oil</b> ***\n\
         again,P1,2026-03-14 09:00,=pump leaks oil at the seal\n\
         peak,M1,2026-03-14 15:00,Motor overheating\n\
         vague,,night shift,Unit dancing about\n\
         smoke,P3,2026-03-14 10:00,Smoke and sparks from the panel\n";
    let node = p.node(&[]);
    // Of two tickets that run side by side, either may become the other's original.
    p.write("t.csv", tickets.split_once("again").unwrap().0);
    assert_eq!(p.plain(&["run", "maintenance", "t.csv"]).code, 0);
    p.write("t.csv", tickets);
    assert_eq!(p.plain(&["run", "maintenance", "t.csv"]).code, 3);
    for answer in ["{}", r#"{"action_taken": " "}"#] {
        p.plain(&["resolve", "maintenance:smoke", "--output", answer])
            .assert_refused("action_taken");
    }
    visit(&node, "workbench.queue", &[]);

    let lines = json_lines(&maintenance(p, &["tickets", "--show", "all", "--json"]));
    let state = |id: &str| lines.iter().find(|line| line["id"] == id).unwrap()["state"].clone();
    assert_eq!(json!(["leak", "again", "peak"].map(state)), json!(["corrected", "merged", "open"]));
    p.plain(&["maintenance", "review", "peak", "--set", "cause=LUCK"])
        .assert_refused("1.1 (Improper");

    // The mechanism was cleared and the cause given. The mode and its confidence are still a guess.
    p.inputs([json!({"id": "later", "text": "Corroded pump seal leaking oil"})]);
    let later = &p.plain(&["run", "maintenance", "in.jsonl", "--json"]).one()["output"];
    let codes =
        ["failure_mode", "mechanism", "cause", "activity"].map(|it| &later["iso14224"][it]["code"]);
    assert_eq!(json!(codes), json!(["ELU", null, "3.4", "2"]));
    assert_eq!(json!([later["coded_by"], later["confidence"]]), json!(["lexicon", 0.8]));
}

fn an_asset_and_the_plant_are_summed_up_and_a_pin_changes_the_verdict(p: &Project) {
    init(p);
    p.write("maintenance.toml", "register = 'samples/assets.csv'");
    maintenance(p, &["import-history", "samples/orders.csv"]);
    // The pump was overhauled on the 10th, and has shaken more but steadily since.
    let row = |n: usize| {
        let level = if n < 9 * 144 { 2.0 } else { 6.0 } + (n % 5) as f64 / 20.0;
        format!("2026-03-{:02} {:02}:{}0,{level}\n", 1 + n / 144, n / 6 % 24, n % 6)
    };
    p.write("s.csv", format!("time,vibration\n{}", String::from_iter((0..14 * 144).map(row))));
    maintenance(p, &["import-sensors", "s.csv", "--device", "P-101A"]);
    let node = p.node(&[]);
    let is_abnormal = |id: &str| {
        p.inputs([json!({"id": id, "text": "Pump shaking", "device_id": "B0117E40", "reported_at": "2026-03-14 15:00"})]);
        p.plain(&["run", "maintenance", "in.jsonl", "--json"]).one()["output"]["sensors"]["abnormal"].take()
    };
    assert_eq!(is_abnormal("before"), true);
    p.write("page.html", maintenance(p, &["summary", "--html"]));
    // On Kafka, a node without a worker shows the same, from a copy of its own.
    let other = p.is_on_kafka().then(|| p.node(&["--roles", "api", "--data", "other"]));
    let page = p.path("page.html");
    visit(other.as_ref().unwrap_or(&node), "workbench.figures", &[page.to_str().unwrap()]);
    assert_eq!(is_abnormal("after"), false);
    assert_eq!(
        node.http("POST /v1/maintenance/assets/p-101a/healthy", "", "{}"),
        (200, "null".into())
    );
    assert_eq!(is_abnormal("unpinned"), true);
}

fn an_episode_gets_one_ticket_across_a_crash_and_on_several_nodes(p: &Project) {
    init(p);
    let broker = Broker::mosquitto(p, "connection_messages false");
    let source = format!("url = 'mqtt://{}'\ntopics = ['{{device}}/{{signal}}']", broker.address());
    let watch = "every = '1s'\nwindow = '3s'\nonly_limits = true";
    let limits = "temperature = { max = 85 }";
    p.write(
        "maintenance.toml",
        format!("[limits]\n{limits}\n[sensors.mqtt.g]\n{source}\n[sensors.watch]\n{watch}"),
    );
    let sent = AtomicU32::new(0);
    let send_until = |level: u32, condition: &dyn Fn() -> bool| {
        until(|| {
            let value = level + sent.fetch_add(1, Ordering::Relaxed) % 3;
            broker.publish("P-7/temperature", format!(r#"{{"value": {value}, "unit": "C"}}"#), "");
            std::thread::sleep(std::time::Duration::from_millis(100));
            condition()
        })
    };
    let rounds = |node: &Process| {
        let metrics = node.http("GET /metrics", "", "").1;
        let count =
            metrics.lines().find_map(|it| it.strip_prefix("belay_sensor_watch_rounds_total "));
        count.map_or(0, |count| count.parse::<u32>().unwrap())
    };
    let hold = |level: u32, node: &Process| {
        let before = rounds(node);
        send_until(level, &|| rounds(node) >= before + 4);
    };
    let tickets = |node: &Process| {
        get(node, "runs?workflow=maintenance")["lines"].as_array().unwrap().clone()
    };
    let has_reports = |node: &Process, count: usize| {
        tickets(node).iter().filter(|run| run["status"] == "succeeded").count() >= count
    };

    let first = p.node(&[]);
    let _second = p.is_on_kafka().then(|| p.node(&["--data", "second"]));
    until(|| p.plain(&["maintenance", "sources"]).code == 0);
    hold(60, &first);
    assert_eq!(tickets(&first), [Value::Null; 0]);
    send_until(120, &|| has_reports(&first, 1));
    drop(first);
    let node = p.node(&[]);
    hold(120, &node);
    assert_eq!(tickets(&node).len(), 1);

    send_until(60, &|| node.log().contains("the readings are normal again"));
    send_until(100, &|| has_reports(&node, 2));
    hold(100, &node);
    let all = tickets(&node);
    assert_eq!(each(&all, "/output/iso14224/failure_mode/code"), json!(["OHE", "OHE"]));
    assert_eq!(each(&all, "/output/sensors/signals/0/findings/0/limit"), json!([85.0, 85.0]));
    visit(&node, "workbench.watched", &[]);
}

fn exports_carry_a_correction_and_an_archived_ticket_stays_on_the_queue(p: &Project) {
    init(p);
    let settings = std::fs::read_to_string(p.path("belay.toml")).unwrap_or_default();
    p.write("maintenance.toml", "[limits]\n'P1/tmep' = { max = 85 }");
    p.write("s.csv", "time,temp\n2026-03-14 07:00,60\n");
    maintenance(p, &["import-sensors", "s.csv", "--device", "P1"]);
    p.write(
        "t.csv",
        "id,device_id,reported_at,text\na,P1,2026-03-14 08:00,Pump vibrating\n\
         again,P1,2026-03-14 09:00,Pump vibrating\nb,P2,2026-03-14 08:00,电机异响\nc,P3,,Unit dancing about\n",
    );
    if p.is_on_kafka() {
        p.belay(&["runs"]);
    }
    let run = |flags: &[&str]| p.plain(&[&["run", "maintenance", "t.csv"], flags].concat()).out;
    let first_lines = run(&["--json"]);
    maintenance(p, &["review", "a", "--set", "failure_mode=NOI", "--by", "Kim"]);
    maintenance(p, &["review", "b", "--by", "Li"]);
    let check_exports = || {
        let reports = run(&["--print", "report"]);
        let report = reports.split("# Maintenance report").nth(1).unwrap();
        for part in [
            "Failure mode: NOI Noise\n",
            "## Review\n\n- Corrected by Kim, 20",
            "## Sensors",
            "The limit P1/tmep matches no signal",
        ] {
            assert!(report.contains(part) && !report.contains("mode: VIB"), "{part}: {report}");
        }
        assert!(reports.contains("## 复核\n\n- 由 Li 确认"), "{reports}");
        let table = run(&["--csv"]);
        let row = table.lines().nth(1).unwrap();
        assert!(
            row.contains(r#""NOI","Noise""#) && row.ends_with(r#""Kim","failure_mode""#),
            "{row}"
        );
        let exported = p.plain(&["export", "maintenance:a", "--agent", "report_writer"]).one();
        let step = &exported["output"];
        let modes = [step, &step["draft"]].map(|it| &it["iso14224"]["failure_mode"]["code"]);
        assert_eq!(json!([modes, step["reviewed_by"]]), json!([["NOI", "VIB"], "Kim"]));
    };
    check_exports();
    assert_eq!(run(&["--json"]), first_lines);

    p.stop();
    std::fs::create_dir(p.path("old")).unwrap();
    p.write("belay.toml", settings + "\n[storage]\narchive = 'old'\narchive_after = '1ms'\n");
    let node = p.node(&[]);
    node.address();
    assert_eq!(p.plain(&["archive"]).code, 0);
    until(|| get(&node, "runs/maintenance:c")["tier"] == "archived");
    check_exports();
    let server = format!("http://{}", node.address());
    let remote =
        p.plain(&["export", "maintenance:a", "--agent", "report_writer", "--server", &server]);
    assert_eq!(remote.one()["output"]["reviewed_by"], "Kim");
    let page = get(&node, "maintenance/tickets");
    let ids = each(page["lines"].as_array().unwrap(), "/id");
    assert_eq!(json!([ids, page["archived"], page["unread"]]), json!([["c"], 2, 0]));
    assert_eq!(each(&json_lines(&maintenance(p, &["tickets", "--json"])), "/id"), json!(["c"]));
    maintenance(p, &["review", "c"]);
    assert_eq!(get(&node, "maintenance/tickets")["counts"]["open"], 0);
}

#[test]
fn a_chinese_plant_gets_its_summary_and_the_watchs_tickets_in_chinese() {
    let p = &Project::new();
    init(p);
    let broker = Broker::mosquitto(p, "connection_messages false");
    let source = format!("url = 'mqtt://{}'\ntopics = ['{{device}}/{{signal}}']", broker.address());
    let watch = "[sensors.watch]\nevery = '1s'\nwindow = '3s'";
    let limits = "[limits]\ntemp = { max = 85 }";
    p.write(
        "maintenance.toml",
        format!("language = 'zh'\n{limits}\n[sensors.mqtt.g]\n{source}\n{watch}"),
    );
    maintenance(p, &["import-history", "samples/orders.csv"]);
    let page = maintenance(p, &["summary", "--html"]);
    for part in
        ["lang=\"zh\"", "<h1>全部设备", "故障次数最多的设备", "威布尔拟合混合了所有部件", " 天<"]
    {
        assert!(page.contains(part) && !page.contains("days"), "{part}: {page}");
    }
    assert!(maintenance(p, &["summary", "--language", "en"]).starts_with("All assets"));

    let node = p.node(&[]);
    let report = || get(&node, "runs?workflow=maintenance")["lines"][0]["output"].clone();
    until(|| {
        broker.publish("P-7/temp", r#"{"value": 120, "unit": "C"}"#, "");
        !report().is_null()
    });
    let report = report();
    assert_eq!(report["text"], "温度偏高：temp 读数 120 °C，上限 85 °C");
    assert_eq!(report["iso14224"]["failure_mode"]["code"], "OHE");
}

#[test]
fn the_summary_says_what_it_lacks_and_keeps_text_as_text() {
    let p = &Project::new();
    init(p);
    let summary = |more: &[&str]| p.belay(&[&["maintenance", "summary"], more].concat()).one();
    let kinds = |summary: &Value| each(summary["notes"].as_array().unwrap(), "/kind");
    assert_eq!(kinds(&summary(&[])), json!(["no_orders"]));

    let old = (1..=6).map(|day| format!("o{day},OLD,2020-01-0{day},PM01,fit tooth,,\n"));
    p.write(
        "h.csv",
        format!(
            "id,Equipment,Date,Order Type,text,Actual Cost,Actual Finish\n\
             a,=1<i>,2026-01-01 08:00,PM01,seal leaking,\"$1,200.50\",2026-01-01 14:00\n\
             b,=1<i>,2026-02-01,,seal leaking,n/a,2026-01-01\n\
             c,=1<i>,2026-03-01,PM02,replace seal,99.5,\n\
             d,,2026-03-01,,thingy,,\n\
             e,OLD,2199-01-01,PM01,seal leaking,5,\n{}",
            String::from_iter(old)
        ),
    );
    let imported = p.belay(&["maintenance", "import-history", "h.csv"]);
    assert!(
        imported.err.contains("h.csv:3: kept without its cost")
            && imported.err.contains("before reported_at"),
        "{imported:?}"
    );
    let one = summary(&["--asset", "=1<I>"]);
    let total = json!({"orders": 3, "failures": 2, "cost": 1300.0, "downtime_hours": 6.0,
        "mtbf_hours": null, "mttr_hours": null, "trend": null});
    assert_eq!((&one["total"], &one["weibull"]), (&total, &json!(null)));
    let text = maintenance(p, &["summary", "--asset", "=1<i>"]);
    assert!(
        text.contains(
            "Too little data for a Weibull fit: it needs 5 times between failures, and has 1."
        ),
        "{text}"
    );

    // An asset that fell silent six years ago has not been running without a failure since.
    let all = summary(&["--rank", "cost"]);
    assert_eq!(each(all["assets"].as_array().unwrap(), "/mtbf_hours"), json!([null, 24.0]));
    assert_eq!(all["notes"].as_array().unwrap().last().unwrap()["assets"], json!(["OLD"]));
    assert_eq!(summary(&["--asset", "OLD", "--to", "2020-01-10"])["to"], "2020-01-10");
    assert_eq!(summary(&["--item", "seals", "--from", "2026-01-15"])["total"]["orders"], 2);
    p.belay(&["maintenance", "summary", "--from", "03/04/2026"]).assert_refused("no clear date");

    assert!(maintenance(p, &["summary", "--csv"]).contains("\"asset\",\"'=1<i>\""));
    let page = maintenance(p, &["summary", "--html"]);
    assert!(page.contains("=1&lt;i&gt;") && !page.contains("<i>"), "{page}");
}

#[test]
fn accepting_teaches_nothing_and_a_review_keeps_a_secret_masked() {
    let p = &Project::new();
    init(p);
    import(p, "h.csv", "id,text,site_code\nA,fan noisy,BEARING\nB,fan belt noisy,BELT\n");
    let workflow = std::fs::read_to_string(p.path("workflows/maintenance.yaml")).unwrap();
    p.write("workflows/maintenance.yaml", workflow + "sensitive: [/badge]\n");
    let ask = || reports(p, json!([{"text": "fan noisy"}])).remove(0)["confidence"].take();
    let before = ask();
    p.inputs([
        json!({"id": "A", "text": "fan noisy"}),
        json!({"id": "S", "text": "pump leaking, says X-99812", "badge": "X-99812"}),
    ]);
    assert_eq!(p.belay(&["run", "maintenance", "in.jsonl", "--map", "badge=badge"]).code, 0);
    for _twice in 0..2 {
        let accepted = p.belay(&["maintenance", "review", "A"]).one();
        assert_eq!(
            (&accepted["state"], each(accepted["reviews"].as_array().unwrap(), "/by")),
            (&json!("accepted"), json!(["tester"]))
        );
    }
    assert_eq!(ask(), before);

    maintenance(p, &["review", "S", "--set", "site_code=SEAL"]);
    let log = std::fs::read_to_string(p.path(".belay/maintenance/knowledge-1/embedded/log.jsonl"));
    let shown = log.unwrap() + &maintenance(p, &["tickets", "--show", "all", "--csv"]);
    assert!(shown.contains("says ***") && !shown.contains("X-99812"), "{shown}");
}
