//! The maintenance workflow with an embedding model, with a language model, and when either fails.

use serde_json::{Value, json};

use crate::knowledge::{import, reports};
use crate::listener::Listener;
use crate::maintenance::plant;
use crate::model::Model;
use crate::rig::{each, json_lines, until};

/// The smallest real one. It is downloaded once, into the hub's usual cache.
const EMBEDDING_MODEL: &str = "embedding_model = 'sentence-transformers/all-MiniLM-L6-v2'";

#[test]
fn embeddings_find_a_case_that_shares_no_word() {
    let p = plant();
    import(&p, "h.csv", "id,text\nA,windscreen\nB,grease the conveyor\n");
    let ask = || reports(&p, json!([{"text": "windshield"}])).remove(0);
    assert_eq!((&ask()["search"], &ask()["similar_cases"]), (&json!("lexical"), &json!([])));

    p.write("maintenance.toml", EMBEDDING_MODEL);
    let indexed = p.belay(&["maintenance", "index"]);
    assert_eq!(indexed.one()["search"], "hybrid");
    let report = ask();
    assert_eq!(
        (&report["search"], &report["similar_cases"][0]["id"]),
        (&json!("hybrid"), &json!("A"))
    );
    assert_eq!(report["similar_cases"].as_array().unwrap().len(), 1);

    // The vectors that were made in the clear are sealed, and then only that file is left.
    p.storage_settings("key_env = 'OLD_KEY'");
    assert_eq!(ask(), report);
    let files = std::fs::read_dir(p.path(".belay/maintenance/knowledge-1/embedded")).unwrap();
    let names = Vec::from_iter(files.map(|file| file.unwrap().file_name().into_string().unwrap()));
    assert!(names.iter().any(|name| name.starts_with("vectors-2-")), "{names:?}");
    assert!(!names.iter().any(|name| name.contains("-1-")), "{names:?}");

    // An agent embeds a large import by itself, and answers meanwhile.
    p.write("maintenance.toml", "");
    import(
        &p,
        "more.csv",
        format!("text\n{}", (0..40).map(|n| format!("job {n}\n")).collect::<String>()),
    );
    p.write("maintenance.toml", EMBEDDING_MODEL);
    p.serve();
    assert!(ask()["report"].to_string().contains("still being embedded"));
    until(|| ask()["search"] == "hybrid");
}

#[test]
fn embeddings_code_a_ticket_that_shares_no_word_with_its_cases() {
    let p = plant();
    p.write("maintenance.toml", EMBEDDING_MODEL);
    let cases = "text,site_code\ntyre flat,A\nwheel rim bent,A\nmonitor blank,B\ndisplay flickers,B\n\
        toilet blocked,C\nsink tap drips,C\n";
    import(&p, "h.csv", cases);
    let all = reports(&p, json!([{"text": "axle"}, {"text": "LCD"}, {"text": "washroom"}]));
    assert_eq!(each(&all, "/site_code"), json!(["A", "B", "C"]));
}

#[test]
fn without_its_model_search_is_lexical_and_says_so() {
    let p = plant();
    let hub = Listener::answering(|_, _| ("404 Not Found".into(), String::new()));
    let belay = |arguments: &[&str]| {
        let mut command = p.command(&[arguments, &["--json"]].concat());
        command.env("HF_ENDPOINT", &hub.url).env("HF_HUB_CACHE", p.path("cache"));
        let output = command.env_remove("HF_TOKEN").env_remove("HF_HUB_OFFLINE").output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        (output.status.code().unwrap(), json_lines(&out), err)
    };
    belay(&["maintenance", "import-history", "samples/history.csv"]);
    assert!(hub.heard().is_empty(), "nothing is fetched unless a model is set");

    for (model, cause) in
        [("owner/model", "404"), ("./nowhere", "no folder"), ("samples", "config.json")]
    {
        p.write("maintenance.toml", format!("embedding_model = '{model}'"));
        let (code, _, err) = belay(&["maintenance", "import-history", "samples/history.csv"]);
        assert!(code == 0 && err.contains("stays lexical") && err.contains(cause), "{err}");
        assert_eq!(belay(&["maintenance", "index"]).0, 2);

        p.inputs([json!({"id": cause, "text": "drain valve passing"})]);
        let report = &belay(&["run", "maintenance", "in.jsonl"]).1[0]["output"];
        assert_eq!(report["similar_cases"][0]["id"], "WO-110");
        assert!(report["report"].to_string().contains("model is not available"));
    }
}

#[test]
fn a_model_is_downloaded_once_and_a_silent_hub_is_given_up_on() {
    let p = plant();
    p.write("maintenance.toml", "embedding_model = 'owner/model'");
    let index = |endpoint: &str, offline: &str, seconds: &str| {
        let mut command = p.command(&["maintenance", "index"]);
        command.env("HF_ENDPOINT", endpoint).env("HF_HOME", p.path("hf"));
        command.env("HF_HUB_OFFLINE", offline).env("HF_HUB_DOWNLOAD_TIMEOUT", seconds);
        let output = command.env_remove("HF_TOKEN").env_remove("HF_HUB_CACHE").output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    };
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("http://{}", silent.local_addr().unwrap());
    assert!(index(&silent, "1", "2").contains("HF_HUB_OFFLINE is set"));
    assert!(index(&silent, "", "2").contains("timed out"));

    // Every file is an empty object, so the model arrives whole and then cannot be loaded.
    let head = "200 OK\r\nX-Repo-Commit: abc";
    let hub = Listener::answering(move |_, _| (head.into(), "{}".into()));
    for (endpoint, offline) in [(&hub.url, ""), (&silent, "1")] {
        let error = index(endpoint, offline, "120");
        let file = "hf/hub/models--owner--model/snapshots/abc/config.json cannot be used";
        assert!(error.contains(file), "{error}");
    }
}

fn proposal(change: Value) -> Value {
    let mut draft = json!({
        "is_failure": true,
        "iso14224": {
            "equipment_class": {"code": "PU", "quote": "Feed pump"},
            "failure_mode": {"code": "VIB", "quote": "dancing  about"},
            "mechanism": {"code": "1.5", "quote": "on its base"},
            "cause": null, "detection_method": null, "activity": null,
        },
        "summary": "Pump 7 moves on its base, much as in WO-108.",
        "first_check": "Check for soft foot.",
        "cites": ["WO-108"],
    });
    json_patch::merge(&mut draft, &change);
    draft.to_string().into()
}

#[test]
fn a_language_models_draft_is_held_to_the_tables_and_the_evidence() {
    let mode = |code, quote| {
        proposal(json!({"iso14224": {"failure_mode": {"code": code, "quote": quote}}}))
    };
    let replies = [
        (proposal(json!({})), "Drafted by a language model"),
        (mode("DANCE", "dancing"), "not in the code tables"),
        (mode("FTO", "dancing"), "does not suit"),
        (mode("VIB", "vibrating"), "not in the ticket"),
        (proposal(json!({"is_failure": false})), "says is no failure"),
        (proposal(json!({"cites": ["WO-112"]})), "was not given"),
        (proposal(json!({"summary": "As in WO-999."})), "not in the evidence"),
        (proposal(json!({"first_check": "It reached 14.5 mm/s."})), "not in the evidence"),
        (json!("I would rather not"), "gave none"),
        (json!({"status": "500 Internal Server Error", "body": {}}), "gave none"),
    ];
    let p = plant();
    import(&p, "h.csv", "id,text\nWO-108,feed pump loose on its base\nWO-112,blown hose\n");
    let script = replies.clone();
    let model = Model::answering(move |_, request| {
        let request = request.to_string();
        script[request.split_once("ticket#").unwrap().1[..1].parse::<usize>().unwrap()].0.clone()
    });
    let model = model.serve(&p, "default", "");
    let tickets = || {
        (0..replies.len())
            .map(|n| json!({"text": format!("Feed pump 7 dancing about on its base, ticket#{n}")}))
            .collect()
    };

    let all = reports(&p, tickets());
    for (report, (_, words)) in all.iter().zip(&replies) {
        assert!(report["report"].to_string().contains(words), "{words}: {report}");
    }
    assert_eq!(all[0]["iso14224"]["failure_mode"], json!({"code": "VIB", "name": "Vibration"}));
    assert_eq!(all[0]["recommendation"]["first_check"], "Check for soft foot.");
    assert_eq!(all[0]["review_reasons"], json!(["low_confidence", "model_disagrees"]));

    p.write("maintenance.toml", "use_language_model = false");
    let asked = model.requests().len();
    let without = reports(&p, tickets());
    assert_eq!(model.requests().len(), asked);
    for field in ["/is_failure", "/iso14224", "/recommendation", "/confidence"] {
        assert_eq!(each(&all[1..], field), each(&without[1..], field));
    }
}
