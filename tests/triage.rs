//! What the maintenance workflow concludes: hazards, doubts, urgency, repeats and duplicates.

use serde_json::{Value, json};

use crate::knowledge::{import, reports};
use crate::maintenance::plant;
use crate::rig::{Project, each};

on_both_logs!(a_fault_that_is_reported_again_while_open_is_a_duplicate);

const TICKET: &str = "id,device_id,reported_at,text";

fn run(p: &Project, header: &str, rows: &[&str]) -> Vec<Value> {
    p.write("t.csv", format!("{header}\n{}\n", rows.join("\n")));
    p.belay(&["run", "maintenance", "t.csv"]).lines()
}

#[test]
fn a_hazard_is_stopped_in_the_long_text_and_in_rich_text() {
    let rows = [
        "1,Check mixer,The labourer lost his footing on the platform and broke his leg",
        "2,Check mixer,<p>gas&nbsp;<b>le</b>ak</p>",
        "3,Check mixer,<p>The gearbox is <b>noisy</b></p>",
        "Total,,",
    ];
    let lines = run(&plant(), "Notification,Description,Long text", &rows);
    assert_eq!(each(&lines, "/waiting/0/error_code"), json!([110, 110, null]));
    assert_eq!(lines[2]["output"]["iso14224"]["failure_mode"]["code"], "NOI");
}

#[test]
fn what_is_not_understood_is_never_routine_until_it_is_corrected() {
    let p = plant();
    let ask = || reports(&p, json!([{"text": "Pumppu käy kuumana", "priority": "low"}])).remove(0);
    let report = ask();
    assert!(report["is_failure"].is_null() && report["needs_review"] == true, "{report}");
    assert_eq!(report["review_reasons"], json!(["low_confidence", "not_understood"]));
    assert_eq!(report["recommendation"]["urgency"], "normal");

    p.write("c.csv", "text,failure_mode\nPumppu käy kuumana,OHE\n");
    assert_eq!(p.belay(&["run", "correct", "c.csv"]).code, 0);
    assert_eq!(each(&[ask()], "/is_failure"), json!([true]));
}

#[test]
fn an_unclear_time_brings_no_readings_and_no_repeat() {
    let p = plant();
    let now = jiff::Timestamp::now().as_second();
    let readings = (1..60).map(|minute| format!("{},9{}\n", now - 60 * minute, minute % 3));
    p.write("s.csv", format!("time,temperature\n{}", readings.collect::<String>()));
    p.belay(&["maintenance", "import-sensors", "s.csv", "--device", "ABC12345"]);
    import(&p, "h.csv", format!("{TICKET}\nA,ABC12345,{},motor hot\n", now - 86_400));
    let lines = run(&p, TICKET, &["1,ABC12345,last night,motor hot", "2,ABC12345,,motor hot"]);
    assert_eq!(each(&lines, "/output/sensors/abnormal"), json!([null, true]));
    assert_eq!(each(&lines, "/output/repeat_of"), json!([[], ["A"]]));
    assert_eq!(each(&lines, "/output/review_reasons"), json!([["unclear_time"], []]));
}

#[test]
fn readings_under_an_alias_reach_the_report() {
    let p = plant();
    let settings = std::fs::read_to_string(p.path("maintenance.toml")).unwrap();
    p.write("maintenance.toml", format!("register = 'assets.csv'\n{settings}"));
    p.write("assets.csv", "id,aliases\nABC12345,Feed\nP-2,\n");
    let now = jiff::Timestamp::now().as_second();
    let readings = (1..60).map(|minute| format!("{},9{}\n", now - 60 * minute, minute % 3));
    p.write("s.csv", format!("time,temperature\n{}", readings.collect::<String>()));
    p.belay(&["maintenance", "import-sensors", "s.csv", "--device", "Feed"]);
    let lines = run(&p, TICKET, &["1,ABC12345,,motor hot", "2,P-2,,motor hot"]);
    assert_eq!(each(&lines, "/output/sensors/abnormal"), json!([true, null]));
}

#[test]
fn a_limit_under_an_alias_applies_and_check_reports_a_conflict() {
    let p = plant();
    p.write("assets.csv", "id,aliases\nP-1,4711;Feed\n");
    let settings = "register = 'assets.csv'\n[limits]\n'0004711/temp' = { max = 80 }\n";
    p.write("maintenance.toml", settings);
    let readings = (10..40).map(|minute| format!("2026-03-01 09:{minute},9{}\n", minute % 3));
    p.write("s.csv", format!("time,temp\n{}", readings.collect::<String>()));
    p.belay(&["maintenance", "import-sensors", "s.csv", "--device", "feed"]);
    let lines = run(&p, TICKET, &["1,p-1,2026-03-01 09:40,motor hot"]);
    let findings = &lines[0]["output"]["sensors"]["signals"][0]["findings"];
    assert_eq!(*findings, json!([{"kind": "above_limit", "limit": 80.0}]));

    p.write("maintenance.toml", format!("{settings}'Feed/temp' = {{ max = 95 }}\n"));
    let check = p.plain(&["check"]);
    let printed = check.out + &check.err;
    assert!(check.code != 0 && printed.contains("maintenance.toml:4"), "{printed}");
    assert!(printed.contains("`Feed/temp` and `0004711/temp` are one signal"), "{printed}");
}

#[test]
fn the_first_check_suits_the_item() {
    let texts = ["pump seized", "pump hose collapsed", "engine battery dead", "bracket destroyed"];
    let all = reports(&plant(), texts.map(|text| json!({"text": text})).into());
    for (report, words) in all.iter().zip(["by hand", "drain the line", "voltage", "which part"]) {
        let check = report["recommendation"]["first_check"].as_str().unwrap();
        assert!(check.contains(words), "{check}");
    }
}

#[test]
fn urgency_follows_severity_priority_and_the_register() {
    let p = plant();
    p.write("maintenance.toml", "register = 'assets.csv'");
    let assets =
        "id,aliases,class,criticality,location\nP-1,4711;Feed,Pump,A,Mill\nP-2,,,,\nP-3,,,C,\n";
    p.write("assets.csv", assets);
    import(&p, "h.csv", format!("{TICKET}\nA,FEED,2026-01-05,seal leaking\n"));
    let rows = [
        "1,000000004711,2026-03-01,seal leaking,,",
        "2,p-2,2026-03-01,seal leaking,,",
        "3,P-3,2026-03-01,seal leaking,,",
        "4,P-2,2026-03-01,gearbox seized,,",
        "5,P-2,2026-03-01,cab light dead,,",
        "6,P-3,2026-03-01,fan noisy,1-Very high,",
        "7,P-2,2026-03-01,replace impeller,,PM01",
        "8,P-1,2026-03-01,replace impeller,,PM02",
        "9,P-4,2026-03-01,seal leaking,,",
    ];
    let lines = run(&p, &format!("{TICKET},Priority,Order Type"), &rows);
    assert_eq!(lines[8]["waiting"][0]["error_code"], 102);
    let scores = each(&lines[..8], "/output/recommendation/urgency_score");
    assert_eq!(scores, json!([70, 40, 25, 60, 30, 60, 40, 10]));
    let first = &lines[0]["output"];
    assert_eq!(
        first["asset"],
        json!({"id": "P-1", "class": "PU", "criticality": "high", "location": "Mill"})
    );
    assert_eq!(first["iso14224"]["equipment_class"]["code"], "PU");
    assert_eq!(first["repeat_of"], json!(["A"]));

    p.write("assets.csv", format!("{assets}P-5,04711,,,\n"));
    p.belay(&["maintenance", "index"]).assert_refused("assets.csv:5: `04711` already names P-1");
}

#[test]
fn a_repeat_follows_the_corrected_mode() {
    let p = plant();
    import(&p, "h.csv", format!("{TICKET}\nA,F1,2026-01-05,drive belt squealing\n"));
    p.write("c.csv", "ticket_id,text,failure_mode\nA,drive belt squealing,SLP\n");
    assert_eq!(p.belay(&["run", "correct", "c.csv"]).code, 0);
    let rows = [
        "1,F1,2026-03-01,belt slipping",
        "2,F1,2026-04-01,drive belt squealing",
        "3,F1,2026-05-01,belt makes a knocking noise",
    ];
    assert_eq!(each(&run(&p, TICKET, &rows), "/output/repeat_of"), json!([["A"], ["A"], []]));
}

fn a_fault_that_is_reported_again_while_open_is_a_duplicate(p: &Project) {
    let settings = std::fs::read(p.path("belay.toml"));
    let _ = std::fs::remove_file(p.path("belay.toml"));
    assert_eq!(p.plain(&["init"]).code, 0);
    settings.iter().for_each(|settings| p.write("belay.toml", settings));
    p.storage_settings("key_env = 'BOTH_KEYS'");
    let duplicates = |rows: &[&str]| each(&run(p, TICKET, rows), "/output/duplicate_of");
    let rows = [
        "1,p1,2026-03-02,Quillon seal leaking",
        "2,P1,2026-03-02,oil leak at the quillon seal",
        "3,P2,2026-03-02,Quillon seal leaking",
        "4,P1,2026-03-02,Quillon seal noisy",
        "5,P1,2026-03-02,drain hose leaking",
        "6,P1,2026-04-02,Quillon seal leaking",
    ];
    // The first two have one time and run side by side, so either may be recorded first.
    let found = duplicates(&rows);
    let (original, pair) =
        if found[0].is_null() { ("1", [None, Some("1")]) } else { ("2", [Some("2"), None]) };
    assert_eq!(found, json!([pair[0], pair[1], null, null, null, null]));
    assert_eq!(duplicates(&["7,P1,2026-03-04,quillon seal leaks"]), json!([original]));
    // Ticket 3 already has its report, so it stays the original, as in a file that is newest first.
    assert_eq!(duplicates(&["8,P2,2026-03-01,quillon seal leaks"]), json!(["3"]));

    import(p, "h.csv", format!("{TICKET},action\n1,P1,2026-03-02,Quillon seal leaking,Renewed\n"));
    let after_repair = run(p, TICKET, &["9,P1,2026-03-05,quillon seal leaks"]);
    assert_eq!(each(&after_repair, "/output/duplicate_of"), json!([null]));
    assert_eq!(each(&after_repair, "/output/repeat_of"), json!([["1"]]));

    p.stop();
    let files = p.files_in(".belay/maintenance");
    assert!(!files.is_empty());
    assert!(!files.iter().any(|file| String::from_utf8_lossy(file).contains("quillon")));
}
