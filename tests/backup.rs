//! `belay backup` and `restore`.

use serde_json::json;

use crate::knowledge::{import, reports};
use crate::maintenance::plant;
use crate::rig::{Project, each, until};

#[test]
fn a_backup_of_a_running_store_goes_on_where_it_was_taken() {
    let p = Project::new();
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"call": "a"}), json!({"wait": "go"})]);
    p.serve();
    p.run([json!({"id": 1})]);
    assert_eq!(p.belay(&["backup", "backups/hot"]).code, 0);
    p.belay(&["backup", "backups/hot"]).assert_refused("is not empty");
    p.run([json!({"id": 2})]);
    p.belay(&["restore", "backups/hot", "--replace"])
        .assert_refused("Belay is using the data folder");
    p.stop();
    assert_eq!(p.belay(&["backup", "backups/cold"]).code, 0);

    p.belay(&["restore", "backups/hot"]).assert_refused("add --replace");
    p.belay(&["restore", "workflows", "--replace"]).assert_refused("is no backup");
    for (backup, runs) in [("backups/cold", json!(["w:1", "w:2"])), ("backups/hot", json!(["w:1"]))]
    {
        assert_eq!(p.belay(&["restore", backup, "--replace"]).code, 0);
        assert_eq!(each(&p.belay(&["runs"]).lines(), "/run_id"), runs);
        assert_eq!(p.belay(&["signal", "w:1", "go"]).one()["status"], "succeeded");
    }
    let files = std::fs::read_dir(p.path("backups/cold/embedded"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let latest_writes = files.filter(|file| file.extension().is_some_and(|it| it == "log"));
    latest_writes.for_each(|file| std::fs::remove_file(file).unwrap());
    p.belay(&["restore", "backups/cold", "--replace"]).assert_refused("not a whole one");
    assert_eq!(p.belay(&["show", "w:1"]).one()["status"], "succeeded");
    assert_eq!((p.calls().len(), p.belay(&["verify"]).code), (2, 0));
}

#[test]
fn a_backup_has_the_past_cases_the_corrections_and_the_readings() {
    let p = plant();
    import(&p, "h.csv", "id,text,site_code\nA,pump gland weeping,SEAL\n");
    assert_eq!(p.belay(&["backup", "backups/no-runs-yet"]).code, 0);
    p.serve();
    let sensors =
        ["maintenance", "import-sensors", "samples/sensors/B0117E40.csv", "--device", "B0117E40"];
    assert_eq!(p.belay(&sensors).code, 0);
    let correct = |code: &str| {
        p.write("c.csv", format!("ticket_id,text,site_code\nA,pump gland weeping,{code}\n"));
        assert_eq!(p.belay(&["run", "correct", "c.csv"]).code, 0);
    };
    correct("PACKING");
    let readings = json!({"device_id": "B0117E40", "text": "Pump gland weeping", "reported_at": "2026-03-14 15:00"});
    let before = reports(&p, json!([readings])).remove(0);
    assert_eq!(before["site_code"], "PACKING");
    assert_eq!(before["sensors"]["signals"][0]["count"], 25);
    assert_eq!(p.belay(&["backup", "backups/hot"]).code, 0);

    // The index is then ahead of the backup's log.
    correct("GASKET");
    assert_eq!(reports(&p, json!([readings]))[0]["site_code"], "GASKET");
    p.stop();
    assert_eq!(p.belay(&["restore", "backups/hot", "--replace"]).code, 0);
    assert_eq!(reports(&p, json!([readings]))[0], before);

    std::fs::remove_dir_all(p.path(".belay")).unwrap();
    assert_eq!(p.belay(&["restore", "backups/hot"]).code, 0);
    assert_eq!(reports(&p, json!([readings]))[0], before);
    assert_eq!(p.belay(&["restore", "backups/no-runs-yet", "--replace"]).code, 0);
    assert_eq!(reports(&p, json!([readings]))[0]["site_code"], "SEAL");
}

#[test]
fn a_backup_has_the_workspaces() {
    let p = Project::new();
    p.chain(&[
        json!({"call": "write_file", "input": {"path": "a.txt", "content": "kept"}}),
        json!({"wait": "go"}),
        json!({"call": "read_file", "input": {"path": "a.txt"}}),
    ]);
    p.serve();
    p.run([json!({"id": 1})]);
    assert_eq!(p.belay(&["backup", "backup"]).code, 0);
    p.stop();
    std::fs::remove_dir_all(p.path(".belay")).unwrap();
    assert_eq!(p.belay(&["restore", "backup"]).code, 0);
    assert!(p.belay(&["signal", "w:1", "go"]).one()["output"].to_string().contains("kept"));
}

/// A backup takes a thread out of the runtime, which ends ten seconds after its last work.
#[test]
fn agents_at_work_outlive_the_thread_that_started_them() {
    let p = Project::new();
    p.agent("a", "sleep:13", json!({"effect": "irreversible", "run": {"pool": 4}}));
    p.chain(&[json!({"call": "a"})]);
    let inputs = || (0..4).map(|id| json!({"id": id}));
    p.submit(inputs());
    until(|| p.calls().len() == 4);
    (0..6).for_each(|n| assert_eq!(p.belay(&["backup", &format!("backups/{n}")]).code, 0));
    assert_eq!(p.run(inputs()).code, 0);
}

#[test]
fn a_backup_goes_through_a_link_and_waits_for_an_owner_that_does_not_answer() {
    let p = Project::new();
    p.chain(&[json!({"wait": "go"})]);
    p.run([json!({"id": 1})]);
    std::fs::create_dir(p.path("disk")).unwrap();
    std::os::unix::fs::symlink("disk", p.path("link")).unwrap();
    let lock = std::fs::File::open(p.path(".belay/lock")).unwrap();
    lock.lock().unwrap();
    let mut backup = p.spawn(p.command(&["backup", "link"]));
    until(|| backup.log().contains("still waiting"));
    lock.unlock().unwrap();
    assert_eq!(backup.wait(), Some(0));
    assert_eq!(p.belay(&["restore", "disk", "--data", "other"]).code, 0);
    assert_eq!(p.belay(&["show", "w:1", "--data", "other"]).one()["status"], "waiting");
}
