//! Past cases, manuals and corrections: what is cited, what is learnt, and how it reaches each worker.

use std::io::Write;

use serde_json::{Value, json};

use crate::maintenance::plant;
use crate::rig::{Project, each};

on_both_logs!(corrections_outlast_imports_and_a_lost_index);

/// Each ticket's report. A ticket with no id is a new run each time, since it names its new file.
pub fn reports(p: &Project, mut tickets: Value) -> Vec<Value> {
    let file = tempfile::Builder::new().suffix(".json").tempfile_in(p.path("")).unwrap();
    let path = file.path().to_str().unwrap();
    for ticket in tickets.as_array_mut().unwrap().iter_mut().filter(|it| it["id"].is_null()) {
        ticket["file"] = path.into();
    }
    std::fs::write(&file, tickets.to_string()).unwrap();
    let reply = p.belay(&["run", "maintenance", path, "--map", "file=file"]);
    assert_eq!(reply.code, 0, "{reply:?}");
    reply.lines().into_iter().map(|line| line["output"].clone()).collect()
}

pub fn import(p: &Project, name: &str, content: impl AsRef<[u8]>) -> Value {
    p.write(name, content);
    p.belay(&["maintenance", "import-history", name]).one()
}

fn cited(report: &Value) -> Value {
    each(report["similar_cases"].as_array().unwrap(), "/id")
}

fn corrections_outlast_imports_and_a_lost_index(p: &Project) {
    let settings = std::fs::read(p.path("belay.toml"));
    let _ = std::fs::remove_file(p.path("belay.toml"));
    assert_eq!(p.plain(&["init"]).code, 0);
    settings.iter().for_each(|settings| p.write("belay.toml", settings));
    let history = "id,text,site_code\nA,pump gland weeping,SEAL\nB,pump seal leak,SEAL\nC,fan noisy,BEARING\n";
    assert_eq!(import(p, "h.csv", history)["unchanged"], 0);
    let ask = || reports(p, json!([{"text": "Pump gland weeping"}, {"text": "belt squealing"}]));
    let first = ask();
    assert_eq!((&first[0]["site_code"], cited(&first[0])), (&json!("SEAL"), json!(["A", "B"])));
    assert_eq!(ask(), first, "its own drafts teach it nothing");

    p.write("c.csv", "ticket_id,text,site_code,failure_mode\nA,pump gland weeping,PACKING,ser\nT-9,belt squealing,,Slippage\n");
    assert_eq!(p.belay(&["run", "correct", "c.csv"]).code, 0);
    assert_eq!(import(p, "h.csv", history)["unchanged"], 3);
    let corrected = ask();
    assert_eq!(each(&corrected, "/iso14224/failure_mode/code"), json!(["SER", "SLP"]));
    assert_eq!(each(&corrected, "/similar_cases/0/source"), json!(vec!["engineer_correction"; 2]));
    assert_eq!(
        (&corrected[0]["site_code"], cited(&corrected[0])),
        (&json!("PACKING"), json!(["A", "B"]))
    );

    // On Kafka the whole folder can go. Embedded, it holds the log, and all else can.
    p.stop();
    if p.is_on_kafka() {
        std::fs::remove_dir_all(p.path(".belay")).unwrap();
    } else {
        let folder = p.path(".belay/maintenance/knowledge-1/embedded");
        let derived = std::fs::read_dir(&folder).unwrap().flatten().find(|it| it.path().is_dir());
        std::fs::write(derived.unwrap().path().join("index/meta.json"), "damaged").unwrap();
        let log = std::fs::File::options().append(true).open(folder.join("log.jsonl"));
        log.unwrap().write_all(br#"{"version":1,"kind":"ca"#).unwrap();
    }
    assert_eq!(ask(), corrected);

    // Another data folder stands for another machine.
    p.write("h.csv", "id,text,action\nA,pump gland weeping,Repacked\n");
    let folder = if p.is_on_kafka() { "elsewhere" } else { ".belay" };
    assert_eq!(p.belay(&["maintenance", "import-history", "h.csv", "--data", folder]).code, 0);
    let case = &ask()[0]["similar_cases"][0];
    assert_eq!((&case["action"], &case["site_code"]), (&json!("Repacked"), &json!("PACKING")));
}

#[test]
fn a_correction_that_cannot_hold_waits_with_the_reason() {
    let p = plant();
    p.inputs([
        json!({"text": "tank loud", "failure_mode": "LOUD"}),
        json!({"text": "tank loud", "failure_mode": "NOI", "equipment_class": "TA"}),
        json!({"text": "tank loud"}),
        json!({"text": "tank loud", "is_failure": false}),
    ]);
    let lines = p.belay(&["run", "correct", "in.jsonl"]).lines();
    for (line, words) in
        lines.iter().zip(["choose one of AIR", "does not suit", "corrects nothing"])
    {
        assert!(line["waiting"][0]["message"].as_str().unwrap().contains(words), "{line}");
    }
    let report = &reports(&p, json!([{"text": "tank loud"}]))[0];
    assert_eq!(
        (&report["is_failure"], &report["iso14224"]["failure_mode"]),
        (&json!(false), &json!(null))
    );
}

#[test]
fn only_earlier_cases_of_like_equipment_are_cited() {
    let p = plant();
    import(
        &p,
        "h.csv",
        "id,device_id,reported_at,text\n\
        self,P1,2026-03-01 08:00,pump bearing noisy\n\
        later,P1,2026-03-20,pump bearing noisy\n\
        same day,P1,2026-03-14,pump bearing noisy\n\
        sister,P2,2026-01-05,pump bearing noisy\n\
        own,P1,2026-01-02,pump bearing noisy\n\
        old,P1,2019-01-02,泵轴承异响\n\
        fan,F1,2026-01-06,fan bearing noisy\n\
        denied,P1,2026-01-07,\"pump bearing checked, not noisy\"\n",
    );
    let at = "2026-03-14 09:00";
    let all = reports(
        &p,
        json!([
            {"id": "self", "device_id": "P1", "reported_at": at, "text": "pump bearing noisy"},
            {"device_id": "P1", "reported_at": "2020-01-01", "text": "泵有异响"},
            {"device_id": "P1", "reported_at": at, "text": "paint the handrail"},
        ]),
    );
    assert_eq!(
        all.iter().map(cited).collect::<Value>(),
        json!([["own", "sister", "old"], ["old"], []])
    );
    assert_eq!(each(&all, "/repeat_of"), json!([["own"], ["old"], []]));
}

pub fn pdf(pages: [&str; 2]) -> String {
    let page = |content| {
        format!(
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F 3 0 R>>>>/Contents {content} 0 R>>"
        )
    };
    let stream = |text| format!("BT /F 12 Tf 50 700 Td ({text}) Tj ET");
    let streams =
        pages.map(stream).map(|it| format!("<</Length {}>>\nstream\n{it}\nendstream", it.len()));
    let head = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[4 0 R 5 0 R]/Count 2>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ];
    let objects = head.map(String::from).into_iter().chain([6, 7].map(page)).chain(streams);
    let mut file = "%PDF-1.4\n".to_owned();
    let mut places = String::new();
    for (number, object) in (1..).zip(objects) {
        places += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!(
        "{file}xref\n0 8\n0000000000 65535 f \n{places}trailer\n<</Size 8/Root 1 0 R>>\nstartxref\n{}\n%%EOF",
        file.len()
    )
}

#[test]
fn manuals_are_cited_by_line_or_page_and_replaced_whole() {
    let p = plant();
    let guide =
        "# Pump\n\n## Greasing\n\nGrease it monthly.\n\n## Seal leaks\n\nRenew the cartridge.\n";
    assert_eq!(import(&p, "pump.md", guide)["imported"], 2);
    assert_eq!(import(&p, "pump.md", guide)["unchanged"], 2);
    import(&p, "fan.pdf", pdf(["Safety first.", "If the fan vibrates, clean the impeller."]));
    // 电机过热时清理风道, in GB18030.
    import(
        &p,
        "motor.txt",
        b"\xb5\xe7\xbb\xfa\xb9\xfd\xc8\xc8\xca\xb1\xc7\xe5\xc0\xed\xb7\xe7\xb5\xc0",
    );
    assert_eq!(import(&p, "export.txt", "id\ttext\n1\tgate stuck\n")["unit"], "case");
    let ask = || {
        let texts = ["pump seal leaking", "fan vibrating", "电机过热", "gate stuck"];
        each(&reports(&p, texts.map(|text| json!({"text": text})).into()), "/manuals/0/id")
    };
    assert_eq!(ask(), json!(["pump.md:9", "fan.pdf#page=2", "motor.txt:1", null]));
    import(&p, "pump.md", "Keep it dry.");
    assert_eq!(ask(), json!([null, "fan.pdf#page=2", "motor.txt:1", null]));

    for (content, words) in [(pdf(["", ""]), "OCR"), ("%PDF-1.4\n1 0".into(), "not a whole PDF")] {
        p.write("scan.pdf", content);
        p.belay(&["maintenance", "import-history", "scan.pdf"]).assert_refused(words);
    }
}

#[test]
fn the_arbiter_weighs_a_manual_against_a_case() {
    let p = plant();
    import(
        &p,
        "h.csv",
        "reported_at,text\n2026-03-01,pump seal leaking\n2006-03-01,fan vibrating\n",
    );
    import(
        &p,
        "guide.md",
        "# Pump\nA leaking seal must be renewed.\n# Fan\nClean it if it is vibrating.",
    );
    let branch = |source| {
        let input = json!({"query": "${input.text}", "before": "2026-03-14T00:00:00Z", "sources": [source]});
        json!({"call": "knowledge_search", "input": input})
    };
    p.chain(&[json!({"parallel": {"cases": branch("cases"), "manuals": branch("manuals")}, "join": "best"})]);
    let lines =
        p.run(["pump seal leaking", "fan vibrating"].map(|text| json!({"text": text}))).lines();
    assert_eq!(each(&lines, "/output/branch"), json!(["cases", "manuals"]));
}

#[test]
fn an_export_is_read_alike_as_history_and_as_tickets() {
    let p = plant();
    let export = "siteid,wonum,description,assetnum,reportdate,failurecode\n\
        N,1,pump leaking,P1,13/02/2026,WET\nS,1,pump leaking,P2,01/03/2026,WET\n";
    import(&p, "maximo.csv", export);
    let lines = p.belay(&["run", "maintenance", "maximo.csv"]).lines();
    assert_eq!(
        lines.iter().map(|line| cited(&line["output"])).collect::<Value>(),
        json!([[], ["N/1"]])
    );
    assert_eq!(each(&lines, "/output/site_code"), json!(["WET", "WET"]));
}
