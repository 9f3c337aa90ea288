//! `belay erase` makes a subject's data unreadable wherever Belay keeps it.

use std::fs;

use serde_json::{Value, json};

use crate::forensics::{places, records};
use crate::knowledge::{import, reports};
use crate::large_values::noise;
use crate::model::Model;
use crate::rig::{Project, assert_succeeds, each, python, repository, until};
use crate::security;

on_both_logs!(
    nothing_of_a_subject_can_be_read_and_all_else_still_works,
    a_shared_thread_and_the_runs_that_continued_it_go_with_the_subject,
    a_thread_goes_with_a_subject_that_its_run_got_later,
    the_runs_that_continued_a_thread_go_with_a_subject_that_came_afterwards,
    an_erasure_waits_for_what_must_be_undone_and_goes_on_after_a_crash,
    a_past_case_is_removed_by_its_id_or_with_its_tickets_subject,
    workspaces_and_redos_go_too_and_the_storage_key_opens_nothing_of_them,
);

/// No part of these repeats, so compression leaves them as they are.
const ANN: &str = "Kq7vXw2Zr9Lm";
const BO: &str = "Hj4tYp8Gd3Nc";
/// The subject's value, which its erasure must not record.
const ANNS_NUMBER: &str = "Vb5sQe1Wu6Fa";

fn of_ann(id: &str) -> Value {
    json!({"id": id, "who": ANNS_NUMBER, "note": ANN})
}

fn of_bo(id: &str) -> Value {
    json!({"id": id, "who": "bo", "note": BO})
}

fn with(mut input: Value, more: Value) -> Value {
    json_patch::merge(&mut input, &more);
    input
}

/// The output is left out, since `.out` belongs to its readers.
fn define(p: &Project, actions: &[Value], more: Value) {
    p.chain(&[actions, &[json!({"sleep": "0s"})]].concat());
    p.workflow_keys(with(json!({"subject": "${input.who}"}), more));
}

fn erase(p: &Project) -> Value {
    let reply = p.belay(&["erase", "--subject", ANNS_NUMBER, "--yes", "--by", "dpo"]);
    assert_eq!((reply.code, &reply.one()["problem"]), (0, &Value::Null), "{reply:?}");
    reply.one()
}

#[track_caller]
fn assert_is_nowhere(p: &Project, folders: &[&str], word: &str) {
    assert_eq!(Vec::from_iter(&places(p, folders, [word])[0]), [""; 0], "{word}");
}

/// Makes the next node build its store from the log.
fn discard_data(p: &Project) {
    p.stop();
    fs::remove_dir_all(p.path(".belay")).unwrap();
}

fn run_ids(lines: &[Value]) -> Vec<&str> {
    let mut ids: Vec<_> = lines.iter().map(|line| line["run_id"].as_str().unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn nothing_of_a_subject_can_be_read_and_all_else_still_works(p: &Project) {
    p.agent("a", "echo", json!({"stale_ok": "1h"}));
    let schema = json!({"properties": {"who": {}, "note": {}, "count": {"type": "integer"}}});
    let keys =
        json!({"key": "${input.who}", "labels": {"note": "${input.note}"}, "input_schema": schema});
    define(p, &[json!({"call": "a", "input": "${input}"})], keys);
    fs::create_dir(p.path("shelf")).unwrap();
    p.storage_settings("archive = 'shelf'\narchive_after = '0s'");
    assert_eq!(p.run([of_bo("b1"), of_ann("archived"), of_bo("b2")]).code, 0);
    assert_eq!(p.belay(&["archive"]).one()["archived"], 3);
    p.storage_settings("archive = 'shelf'");

    let large = json!({"text": format!("{}{ANN}{}", noise(200_000), "z".repeat(100_000))});
    assert_eq!(p.run([with(of_ann("large"), large), of_ann("plain")]).code, 0);
    let patch = r#"{"who": "nobody"}"#;
    assert_eq!(p.belay(&["fork", "w:plain", "--id", "fork", "--patch", patch]).code, 0);
    let fails = || json!({"do": "fail:102"});
    p.run([with(of_bo("b3"), fails())]);
    p.run([with(of_ann("stuck"), fails()), of_ann("queued")]);
    assert_eq!(p.run([with(of_ann("bad"), json!({"count": ANN}))]).one()["status"], "rejected");
    let mut folders = vec![".belay", "shelf"];
    let mut others = Vec::new();
    if p.is_on_kafka() {
        let inputs =
            [with(of_bo("b4"), json!({"count": "x"})), with(of_ann("in"), json!({"count": "x"}))];
        inputs.iter().for_each(|it| p.produce("w.in", &["-p", "0"], it.to_string().as_bytes()));
        p.consume("rejected", 3);
        others = ["up", "down"].map(|data| p.node(&["--data", data])).into();
        others.iter().for_each(|node| until(|| node.http("GET /readyz", "", "").0 == 200));
        let mut down = others.pop().unwrap();
        down.signal(nix::sys::signal::Signal::SIGTERM);
        down.wait();
        folders.push("up");
    }
    let [before] = places(p, &folders, [ANN]);
    let topics = ["events", "snapshots", "w.in", "rejected", "escalations"];
    let expected = topics.into_iter().filter(|_| p.is_on_kafka()).chain(["shelf"]);
    assert!(expected.into_iter().all(|place| before.contains(place)), "{before:?}");
    assert!(before.contains(".belay") || before.contains("up"), "{before:?}");

    p.belay(&["erase", "--subject", ANNS_NUMBER]).assert_refused("--dry-run");
    let listed = p.belay(&["erase", "--subject", ANNS_NUMBER, "--dry-run"]).lines();
    let anns = ["w:archived", "w:fork", "w:large", "w:plain", "w:queued", "w:stuck"];
    assert_eq!(run_ids(&listed), anns);
    let erasure = erase(p);
    assert_eq!(
        (&erasure["status"], &erasure["runs"], &erasure["by"]),
        (&json!("done"), &json!(6), &json!("dpo"))
    );

    let [mut anns_places, mut numbers, bos] = places(p, &folders, [ANN, ANNS_NUMBER, BO]);
    // Her label is in the run lines, which are the users' own.
    anns_places.remove("w.out");
    anns_places.append(&mut numbers);
    assert_eq!(Vec::from_iter(anns_places), [""; 0]);
    assert!(bos.contains("shelf") && (!p.is_on_kafka() || bos.contains("events")), "{bos:?}");
    if p.is_on_kafka() {
        assert_eq!(each(&p.consume("escalations", 1), "/run_id"), json!(["w:b3"]));
        assert_eq!(each(&p.consume("rejected", 1), "/run_id"), json!(["w:b4"]));
        let returned = p.node(&["--data", "down"]);
        until(|| {
            returned.http("GET /readyz", "", "").0 == 200 && p.path("down/purged-copies").exists()
        });
        until(|| !places(p, &["down"], [ANN])[0].contains("down"));
        drop((others, returned));
        discard_data(p);
    }

    for run in anns {
        assert_eq!(p.belay(&["show", run]).one()["tier"], "summary", "{run}");
    }
    assert_eq!(p.belay(&["show", "w:stuck"]).one()["status"], "cancelled");
    assert!(p.belay(&["events", "w:b2"]).out.contains(BO) && p.belay(&["export"]).out.contains(BO));
    assert_eq!(p.belay(&["replay", "--all"]).code, 0);
    assert_eq!(p.belay(&["erase", "--list"]).one(), erasure);
    assert_eq!(p.run([of_ann("again")]).one()["status"], "succeeded");
    assert!(p.belay(&["events", "w:again"]).out.contains(ANN));
    let audit = p.belay(&["verify"]);
    assert_eq!(audit.code, 0, "{audit:?}");
}

fn a_shared_thread_and_the_runs_that_continued_it_go_with_the_subject(p: &Project) {
    p.storage_settings("");
    let model = Model::answering(|_, request| json!(request["messages"].to_string()));
    let model = model.serve(p, "default", "cache = '1h'");
    let agent = json!({"goal": "Note ${input.note}.", "thread": "${input.room}", "tools": []});
    define(p, &[json!({"agent": agent})], json!({}));
    let room = |input, name: &str| with(input, json!({"room": name}));
    for input in [room(of_bo("before"), "a"), room(of_ann("ann"), "a"), room(of_bo("after"), "a")] {
        assert_eq!(p.run([input, room(of_bo("apart"), "b")]).code, 0);
    }
    assert!(places(p, &[".belay/models"], [ANN])[0].contains(".belay/models"));

    let listed = p.belay(&["erase", "--subject", ANNS_NUMBER, "--dry-run"]).lines();
    assert_eq!(run_ids(&listed), ["w:after", "w:ann"]);
    erase(p);
    assert_is_nowhere(p, &[".belay"], ANN);
    if p.is_on_kafka() {
        discard_data(p);
    }
    for (name, goals) in [("a", 1), ("b", 2)] {
        let input = with(room(of_bo(name), name), json!({"note": name}));
        assert_eq!(p.run([input]).code, 0);
        let messages = model.requests().pop().unwrap()["messages"].take();
        let from_users = messages.as_array().unwrap().iter().filter(|it| it["role"] == "user");
        assert_eq!(from_users.count(), goals, "{messages}");
    }
    assert!(p.belay(&["events", "w:before"]).out.contains(BO));
    assert_eq!(p.belay(&["verify"]).code, 0);
}

fn a_thread_goes_with_a_subject_that_its_run_got_later(p: &Project) {
    p.storage_settings("");
    let _model = Model::answering(|_, _| json!("Noted.")).serve(p, "default", "");
    let agent = json!({"goal": "Note ${input.note}.", "thread": "${input.id}", "tools": []});
    let child = json!({"workflow": "case", "input": {"who": "${input.child}"}});
    let end = json!({"name": "end", "end": "succeeded"});
    let case = json!({"name": "case", "version": 1, "subject": "${input.who}", "initial_state": "end", "states": [end]});
    p.write("workflows/case.yaml", case.to_string());
    define(p, &[json!({"agent": agent}), child, json!({"wait": "go"})], json!({}));
    let unknown = |id, child: Value| json!({"id": id, "who": "", "note": ANN, "child": child});
    p.run([unknown("amended", Value::Null), unknown("parent", json!(ANNS_NUMBER))]);
    p.belay(&["amend", "w:amended", &json!({"who": ANNS_NUMBER}).to_string()]);
    assert_eq!(erase(p)["runs"], 2);
    assert_is_nowhere(p, &[".belay"], ANN);
}

fn the_runs_that_continued_a_thread_go_with_a_subject_that_came_afterwards(p: &Project) {
    p.storage_settings("");
    let model = Model::answering(|_, request| json!(request["messages"].to_string()));
    let _model = model.serve(p, "default", "");
    let agent = json!({"goal": "Note ${input.note}.", "thread": "room", "tools": []});
    define(p, &[json!({"agent": agent}), json!({"wait": "go"})], json!({}));
    for input in [of_bo("before"), with(of_ann("ann"), json!({"who": ""})), of_bo("after")] {
        p.run([input]);
    }
    assert_eq!(p.belay(&["signal", "w:after", "go"]).one()["status"], "succeeded");
    p.belay(&["fork", "w:after", "--id", "copy"]);
    p.belay(&["amend", "w:ann", &json!({"who": ANNS_NUMBER}).to_string()]);

    let listed = p.belay(&["erase", "--subject", ANNS_NUMBER, "--dry-run"]).lines();
    assert_eq!(run_ids(&listed), ["w:after", "w:ann", "w:copy"]);
    assert_eq!(erase(p)["runs"], 3);
    assert_is_nowhere(p, &[".belay"], ANN);
    assert!(p.belay(&["events", "w:before"]).out.contains(BO));

    // The thread's next conversation is none of that subject's.
    p.run([of_bo("next")]);
    assert_eq!(erase(p)["runs"], 0);
    assert_eq!(p.belay(&["verify"]).code, 0);
}

/// Each run says its note in the thread `first` and then in `second`, and waits.
fn two_threads(p: &Project) -> Model {
    p.storage_settings("");
    let talk = |thread: &str| json!({"agent": {"goal": "Note ${input.note}.", "thread": format!("${{input.{thread}}}"), "tools": []}});
    define(p, &[talk("first"), talk("second"), json!({"wait": "go"})], json!({}));
    Model::answering(|_, request| json!(request["messages"].to_string())).serve(p, "default", "")
}

fn talk(p: &Project, input: Value, [first, second]: [&str; 2]) {
    p.run([with(input, json!({"first": first, "second": second}))]);
}

fn turns_out_to_be_anns(p: &Project, run_id: &str) {
    p.belay(&["amend", run_id, &json!({"who": ANNS_NUMBER}).to_string()]);
}

#[test]
fn a_late_subject_is_followed_from_thread_to_thread_but_never_back() {
    let p = &Project::new();
    let _model = two_threads(p);
    talk(p, of_bo("before"), ["a", "b"]);
    talk(p, of_bo("between"), ["a", "c"]);
    talk(p, of_ann("known"), ["own", "own"]);
    talk(p, with(of_ann("late"), json!({"who": ""})), ["a", "own"]);
    talk(p, of_bo("reader"), ["a", "c"]);
    talk(p, of_bo("second-hand"), ["d", "c"]);
    turns_out_to_be_anns(p, "w:late");
    let listed = p.belay(&["erase", "--subject", ANNS_NUMBER, "--dry-run"]).lines();
    assert_eq!(run_ids(&listed), ["w:known", "w:late", "w:reader", "w:second-hand"]);
    assert_eq!(erase(p)["runs"], 4);
    assert_is_nowhere(p, &[".belay"], ANN);
}

#[test]
fn an_erasure_is_repeated_for_a_link_that_came_while_it_was_at_work() {
    let p = &Project::new();
    let _model = two_threads(p);
    p.agent("book", "echo", json!({"effect": "reversible", "compensate": "unbook"}));
    p.agent("unbook", "hold", json!({}));
    let states = json!([
        {"name": "a", "on_enter": {"call": "book", "input": {}}, "transitions": [{"target": "b"}]},
        {"name": "b", "on_enter": {"wait": "go"}, "end": "succeeded"},
    ]);
    let keys =
        json!({"name": "trip", "version": 1, "subject": "${input.who}", "initial_state": "a"});
    p.write("workflows/trip.yaml", with(keys, json!({"states": states})).to_string());
    p.serve();
    p.inputs([of_ann("held")]);
    p.belay(&["run", "trip", "in.jsonl"]);
    talk(p, with(of_ann("late"), json!({"who": ""})), ["a", "b"]);
    talk(p, of_bo("reader"), ["c", "b"]);

    let erasing = p.command(&["--json", "erase", "--subject", ANNS_NUMBER, "--yes"]);
    let mut erasing = p.spawn(erasing);
    until(|| p.calls().len() == 2);
    turns_out_to_be_anns(p, "w:late");
    p.release();
    assert_eq!(erasing.wait(), Some(0));
    assert_eq!(p.belay(&["erase", "--list"]).lines().len(), 2);
    assert_is_nowhere(p, &[".belay"], ANN);
}

#[test]
fn a_thread_remembers_again_after_a_restore_has_repeated_the_erasure_of_its_turns() {
    let p = &Project::new();
    let model = two_threads(p);
    talk(p, of_bo("before"), ["a", "b"]);
    assert_eq!(p.belay(&["backup", "saved"]).code, 0);
    talk(p, with(of_ann("late"), json!({"who": ""})), ["a", "c"]);
    turns_out_to_be_anns(p, "w:late");
    erase(p);
    p.stop();
    assert_eq!(p.belay(&["restore", "saved", "--replace"]).code, 0);
    for note in ["one", "two", "three"] {
        talk(p, with(of_bo(note), json!({"note": note})), ["c", "a"]);
    }
    for request in model.requests().iter().rev().take(2) {
        assert!(request["messages"].to_string().contains("Note one"), "{request}");
    }
}

#[test]
fn a_late_subject_is_followed_in_a_store_that_a_restore_has_set_aside() {
    let p = &Project::new();
    let _model = two_threads(p);
    talk(p, of_bo("before"), ["a", "b"]);
    assert_eq!(p.belay(&["backup", "saved"]).code, 0);
    talk(p, with(of_ann("late"), json!({"who": ""})), ["a", "b"]);
    talk(p, of_bo("reader"), ["a", "c"]);
    turns_out_to_be_anns(p, "w:late");
    p.stop();
    assert_eq!(p.belay(&["restore", "saved", "--replace"]).code, 0);
    erase(p);
    assert_is_nowhere(p, &[".belay"], ANN);
}

#[test]
fn a_redo_job_keeps_nothing_of_an_input_that_it_has_passed_over() {
    let p = &Project::new();
    define(p, &[], json!({}));
    p.run([of_ann("ann")]);
    let note = json!({"pattern": "^[0-9]+$"});
    p.workflow_keys(json!({"input_schema": {"properties": {"who": {}, "note": note}}}));
    assert!(p.belay(&["redo", "--from", "s0", "--dry-run"]).err.contains(ANN));
    p.belay(&["redo", "--from", "s0", "--yes"]);
    assert_eq!(p.belay(&["redo", "--jobs"]).one()["passed_over"], 1);
    erase(p);
    assert_is_nowhere(p, &[".belay"], ANN);
}

fn workspaces_and_redos_go_too_and_the_storage_key_opens_nothing_of_them(p: &Project) {
    p.agent("a", "echo", json!({}));
    let actions = [
        json!({"call": "write_file", "input": {"path": "a.txt", "content": "${input.note}"}}),
        json!({"call": "execute_shell", "input": {"command": "tr a-z A-Z <a.txt >b.txt"}}),
        json!({"call": "a", "input": "${input}"}),
    ];
    define(p, &actions, json!({}));
    // These are only in the workspaces.
    let [anns_file, bos_file] = [ANN, BO].map(str::to_uppercase);
    let settings = "key_env = 'OLD_KEY'\narchive = 'shelf'";
    fs::create_dir(p.path("shelf")).unwrap();
    p.storage_settings(&format!("{settings}\narchive_after = '0s'"));
    assert_eq!(p.run([of_ann("ann"), of_bo("bo")]).code, 0);
    p.belay(&["archive"]);
    p.storage_settings(settings);
    assert_eq!(p.belay(&["redo", "--workflow", "w", "--from", "s2", "--yes"]).code, 0);
    assert_eq!(p.run([with(of_ann("live"), json!({"do": "fail:102"}))]).code, 3);

    let folders = [".belay", "shelf"];
    let expected = folders.into_iter().chain(p.is_on_kafka().then_some("events"));
    let [before] = places(p, &folders, [&anns_file]);
    assert!(expected.clone().all(|place| before.contains(place)), "{before:?}");
    // A git tool that is killed leaves its copy of the workspace, which with a key is in memory.
    p.write(".belay/git/stage-killed/0", &anns_file);
    let in_memory = tempfile::TempDir::with_prefix_in("belay-stage-", "/dev/shm").unwrap();
    p.write(".belay/git/stage-at-work/0", &bos_file);
    let lock = fs::File::open(p.path(".belay/git/stage-at-work")).unwrap();
    lock.lock().unwrap();

    let anns = ["w:ann", "w:ann~2", "w:live"];
    assert_eq!(run_ids(&p.belay(&["erase", "--subject", ANNS_NUMBER, "--dry-run"]).lines()), anns);
    assert_eq!(erase(p)["runs"], 3);
    assert!(!in_memory.path().exists());
    fs::remove_dir_all(p.path(".belay/git/stage-at-work")).expect("a stage in use is left alone");
    let [notes, files, numbers, bos] =
        places(p, &folders, [ANN, &anns_file, ANNS_NUMBER, &bos_file]);
    assert_eq!([notes, files, numbers].map(Vec::from_iter), [[""; 0]; 3]);
    assert!(expected.into_iter().all(|place| bos.contains(place)), "{bos:?}");

    if p.is_on_kafka() {
        discard_data(p);
    }
    let runs = p.belay(&["runs"]).lines();
    let summaries = Vec::from_iter(runs.into_iter().filter(|run| run["tier"] == "summary"));
    assert_eq!(run_ids(&summaries), anns);
    for run in ["w:bo", "w:bo~2"] {
        assert!(p.belay(&["events", run]).out.contains(&bos_file), "{run}");
    }
    assert_eq!(p.belay(&["verify"]).code, 0);
}

fn booking(p: &Project) {
    p.agent("book", "echo", json!({"effect": "reversible", "compensate": "unbook"}));
    p.agent("unbook", "down-unless:up", json!({"max_retries": 0}));
    let actions =
        [json!({"call": "book", "input": {"note": "${input.note}"}}), json!({"wait": "go"})];
    define(p, &actions, json!({}));
}

fn an_erasure_waits_for_what_must_be_undone_and_goes_on_after_a_crash(p: &Project) {
    booking(p);
    p.serve();
    p.run([of_ann("1"), of_bo("2")]);
    let reply = p.belay(&["erase", "--subject", ANNS_NUMBER, "--yes"]);
    assert_eq!((reply.code, &reply.one()["waiting_for"]), (3, &json!(["w:1"])), "{reply:?}");
    p.crash();

    p.write("up", "");
    p.serve();
    p.run([with(of_ann("later"), json!({"note": "new"}))]);
    p.belay(&["resolve", "w:1", "--retry"]);
    until(|| p.belay(&["erase", "--list"]).one()["status"] == "done");
    assert_is_nowhere(p, &[".belay"], ANN);
    let statuses =
        ["w:1", "w:2", "w:later"].map(|run| p.belay(&["show", run]).one()["status"].take());
    assert_eq!(statuses, ["cancelled", "waiting", "waiting"]);
}

#[test]
fn a_repeated_command_counts_the_runs_of_the_erasure_that_it_continues() {
    let p = &Project::new();
    booking(p);
    p.run([of_ann("ended"), of_ann("held")]);
    p.belay(&["signal", "w:ended", "go"]);
    for _ in 0..2 {
        let reply = p.belay(&["erase", "--subject", ANNS_NUMBER, "--yes"]);
        assert_eq!((reply.code, &reply.one()["runs"]), (3, &json!(1)), "{reply:?}");
    }
}

fn a_past_case_is_removed_by_its_id_or_with_its_tickets_subject(p: &Project) {
    let settings = fs::read(p.path("belay.toml"));
    let _ = fs::remove_file(p.path("belay.toml"));
    assert_eq!(p.plain(&["init"]).code, 0);
    settings.iter().for_each(|settings| p.write("belay.toml", settings));
    let workflow = fs::read_to_string(p.path("workflows/maintenance.yaml")).unwrap();
    p.write("workflows/maintenance.yaml", format!("{workflow}\nsubject: '${{input.id}}'\n"));
    let history = format!(
        "id,text\nA,pump seal leak {ANN}\n{ANNS_NUMBER},pump seal leak {BO}\nC,pump seal leak\n"
    );
    import(p, "h.csv", history);
    let ticket = |id: &str| json!([{"id": id, "text": "pump seal leak", "device_id": "P-101A"}]);
    let cited = |id| each(reports(p, ticket(id))[0]["similar_cases"].as_array().unwrap(), "/id");
    assert_eq!(cited(ANNS_NUMBER).as_array().unwrap().len(), 2);
    let places_of = |word| {
        let [mut found] = places(p, &[".belay/maintenance"], [word]);
        found.retain(|place| {
            ["knowledge", "reported-faults", ".belay/maintenance"].contains(&&**place)
        });
        found
    };
    assert!(!places_of(ANN).is_empty());
    if !p.is_on_kafka() {
        p.belay(&["backup", "monday"]);
    }

    assert_eq!(p.belay(&["maintenance", "remove-case", "A"]).one()["removed"], 1);
    // This command is so short that its clients are still connecting as it exits.
    for _ in 0..10 {
        assert_eq!(p.belay(&["maintenance", "remove-case", "A"]).code, 1);
    }
    assert!(places_of(ANN).is_empty() && !places_of(ANNS_NUMBER).is_empty());
    erase(p);
    if !p.is_on_kafka() {
        assert_eq!(p.belay(&["restore", "monday", "--replace"]).code, 0);
    }
    assert_eq!(cited("T2"), json!(["C"]));
    for word in [ANN, BO, ANNS_NUMBER] {
        assert_eq!(Vec::from_iter(places_of(word)), [""; 0], "{word}");
    }
}

#[test]
fn a_restore_does_not_bring_a_subject_back() {
    let p = &Project::new();
    booking(p);
    p.workflow_keys(json!({"key": "one"}));
    p.write("up", "");
    p.run([of_ann("1"), of_bo("2")]);
    for command in [&["backup", "monday"][..], &["restore", "monday", "--replace"]] {
        assert_eq!(p.belay(command).code, 0);
    }
    let erasure = erase(p);
    assert_is_nowhere(p, &[".belay"], ANN);

    for is_lost in [false, true] {
        if is_lost {
            fs::remove_dir_all(p.path(".belay")).unwrap();
        }
        assert_eq!(p.belay(&["restore", "monday", "--replace"]).code, 0);
        assert_is_nowhere(p, &[".belay"], ANN);
        assert_eq!(p.belay(&["erase", "--list"]).one()["id"], erasure["id"]);
        assert_eq!(p.belay(&["show", "w:1"]).one()["tier"], "summary");
        assert_eq!(p.run([of_bo("2")]).one()["waiting"][0]["signal"], "go");
        assert_eq!(p.belay(&["verify"]).code, 0);
    }
    assert_eq!(p.calls().iter().filter(|call| call["agent"] == "unbook").count(), 1);
}

#[test]
fn a_subject_may_come_from_an_amendment_or_a_child_and_must_have_a_value() {
    let p = &Project::new();
    let wait = json!({"name": "s", "on_enter": {"wait": "go"}, "transitions": [{"target": "end"}]});
    let states = json!([wait, {"name": "end", "end": "succeeded"}]);
    let child = json!({"name": "c", "version": 1, "subject": "${input.of}", "initial_state": "s", "states": states});
    p.write("workflows/c.yaml", child.to_string());
    define(p, &[json!({"workflow": "c", "input": {"of": "${input.friend}"}})], json!({}));
    let lines =
        p.run([json!({"id": 1, "who": null, "friend": 7}), json!({"id": 2, "friend": 7})]).lines();
    assert_eq!(each(&lines, "/status"), json!(["waiting", "rejected"]));
    p.belay(&["amend", "w:1", r#"{"who": "ann"}"#]);
    for (subject, runs) in [("7", 1), ("ann", 1), ("bo", 0)] {
        assert_eq!(p.belay(&["erase", "--subject", subject, "--dry-run"]).lines().len(), runs);
    }
    for (subject, code) in [("ann", 0), ("bo", 1)] {
        let expect = json!({"status": "waiting", "subject": subject});
        let case = json!({"name": "hers", "input": {"who": "ann", "friend": 7}, "expect": expect});
        p.write("workflows/w.test.yaml", json!({"workflow": "w", "cases": [case]}).to_string());
        assert_eq!(p.belay(&["test"]).code, code);
    }
    p.workflow_keys(json!({"subject": "input.who"}));
    assert!(p.belay(&["check"]).out.contains("every run would have the same subject"));
}

#[test]
fn a_task_that_no_worker_has_taken_goes_too_unless_another_runs_is_before_it() {
    let p = &Project::on_kafka();
    p.write("belay.toml", "[kafka]\npartitions = 1\ntask_partitions = 1\n");
    p.agent("outside", "", json!({"run": null}));
    define(p, &[json!({"call": "outside", "input": "${input}"})], json!({}));
    p.submit([of_ann("1")]);
    p.consume("tasks.outside", 1);
    p.submit([of_bo("2")]);
    p.consume("tasks.outside", 2);
    erase(p);
    assert_eq!(each(&p.consume("tasks.outside", 1), "/input/note"), json!([BO]));

    p.submit([of_ann("3")]);
    p.consume("tasks.outside", 2);
    let reply = p.belay(&["erase", "--subject", ANNS_NUMBER, "--yes"]);
    assert!(reply.code == 3 && reply.err.contains(&p.topic("tasks.outside")), "{reply:?}");
    assert_eq!(p.consume("tasks.outside", 2)[0]["input"]["note"], BO);
}

fn echoing(p: &Project) {
    p.agent("a", "echo", json!({}));
    define(p, &[json!({"call": "a", "input": "${input}"})], json!({}));
}

#[test]
fn an_erasure_is_held_up_until_the_login_may_delete_records() {
    let login = security::login("PLAIN", "{ env = 'BROKER_PASSWORD' }");
    let p = &security::project("KAFKA_SASL", &login);
    let set_deleting = |permission| {
        let mut acls = python();
        acls.arg(repository().join("tests/kafka_acls.py")).args([p.namespace(), permission]);
        assert_succeeds(acls);
    };
    set_deleting("deny");
    echoing(p);
    assert_eq!(p.run([of_ann("1"), of_bo("2")]).code, 0);
    let reply = p.belay(&["erase", "--subject", ANNS_NUMBER, "--yes"]);
    assert!(reply.code == 3 && reply.err.contains("allow this login to delete"), "{reply:?}");
    assert_ne!(reply.one()["status"], "done");
    assert!(places(p, &[], [ANN])[0].contains("events"));

    set_deleting("allow");
    until(|| p.belay(&["erase", "--list"]).one()["status"] == "done");
    let [anns, bos] = places(p, &[".belay"], [ANN, BO]);
    assert!(anns.is_empty() && bos.contains("events"), "{anns:?} {bos:?}");
    assert_eq!(p.belay(&["erase", "--list"]).one()["problem"], Value::Null);
}

#[test]
fn a_subject_is_erased_after_the_loss_of_values_or_keys() {
    let p = &Project::on_kafka();
    echoing(p);
    let large = with(of_ann("large"), json!({"text": noise(200_000)}));
    assert_eq!(p.run([large, of_bo("bo")]).code, 0);
    assert!(records(p).contains_key("values"));
    p.stop();
    p.delete_topic("values");
    // This orchestrator has had no need of a key when it becomes their last holder.
    p.serve();
    p.remake_topic("keys", 1, &[("retention.ms", "-1")]);
    until(|| !p.kcat("keys").arg("-Ceq").output().unwrap().stdout.is_empty());
    erase(p);
    assert_is_nowhere(p, &[".belay"], ANN);
    // No record that is still readable needs the values that were lost.
    discard_data(p);
    assert_eq!(p.belay(&["show", "w:large"]).one()["tier"], "summary");
    assert!(p.belay(&["events", "w:bo"]).out.contains(BO));
    assert_eq!(p.belay(&["verify"]).code, 0);

    // With no node running, the data folder becomes the last copy of the runs that have a subject.
    assert_eq!(p.run([of_ann("again")]).code, 0);
    p.stop();
    p.delete_topic("keys");
    p.plain(&["runs", "--data", "new"]).assert_refused(&p.topic("keys"));
    assert!(p.belay(&["events", "w:again"]).out.contains(ANN));
    assert_eq!(erase(p)["runs"], 1);
    assert_is_nowhere(p, &[".belay"], ANN);
    assert!(p.belay(&["events", "w:bo"]).out.contains(BO));
    assert_eq!(p.run([of_bo("later")]).code, 0);
}
