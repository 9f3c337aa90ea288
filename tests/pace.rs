//! Labels, keys, priorities, rate limits and pauses from end to end.

use serde_json::json;

use crate::rig::{Project, each};
use crate::runs::pass_on;

on_both_logs!(runs_are_found_by_their_labels_until_they_are_summaries);

fn runs_are_found_by_their_labels_until_they_are_summaries(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[pass_on("a"), json!({"wait": "go"})]);
    p.workflow_keys(json!({"labels": {"site": "${input.site}", "level": "${steps.s0.level}"}}));
    let sites = [("a,b\\", 1), ("oslo", 1), ("oslo", 2)].into_iter().enumerate();
    p.run(sites.map(|(id, (site, level))| json!({"id": id, "site": site, "level": level})));
    let found = |options: &[&str]| {
        let mut ids = each(&p.belay(&[&["runs"], options].concat()).lines(), "/run_id");
        ids.as_array_mut().unwrap().sort_by_key(ToString::to_string);
        ids
    };
    assert_eq!(found(&["--label", "site=oslo"]), json!(["w:1", "w:2"]));
    p.serve();
    assert_eq!(found(&["--label", "level=1", "--label", "site=a,b\\"]), json!(["w:0"]));
    p.belay(&["amend", "w:1", r#"{"site": "bergen"}"#]);
    assert_eq!(p.belay(&["cancel", "w:2"]).one()["labels"], json!({"site": "oslo", "level": "2"}));
    assert_eq!(found(&["--label", "site=oslo"]), json!(["w:2"]));
    assert_eq!(found(&["--label", "site=oslo", "--status", "waiting"]), json!([]));
    p.belay(&["runs", "--label", "oslo"]).assert_refused("NAME=VALUE");

    p.storage_settings("summary_after = '0s'");
    assert_eq!(p.belay(&["archive"]).code, 0);
    assert_eq!(found(&["--label", "site=oslo"]), json!([]));
    assert_eq!(p.belay(&["verify"]).code, 0);
}
