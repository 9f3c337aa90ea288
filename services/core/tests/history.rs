//! Replay, fork, diff and masking. Each case records a run under one set of files, and changes them.

use belay_authoring::check::Diagnostic;
use belay_authoring::testing::InMemoryRun;
use belay_core::history::{History, HistoryError};
use belay_core::redo::RedoTarget;
use belay_core::{Answer, Command, Effect, ForkRequest, Secrets, Status};
use belay_protocol::{Outcome, Report};
use belay_spec::Catalog;
use serde_json::{Value, json};

use crate::{contract, workflow};

const BOOKING: &str = "
- {name: a, on_enter: {call: read, input: {n: '${input.n}'}}, transitions: [{target: b}]}
- {name: b, on_enter: {call: lock, input: {room: '${input.room}'}}, transitions: [{target: c}]}
- {name: c, on_enter: {call: pay, input: {sum: '${input.sum}'}}, transitions: [{target: d}]}
- {name: d, on_enter: {call: tell, input: {m: '${input.m}'}}, transitions: [{target: z, cond: input.m < 5}, {target: bad}]}
- {name: z, end: succeeded, output: {n: '${steps.a.n}'}}
- {name: bad, end: failed}";

/// `changes` are merged into the contracts, by name.
fn files(head: &str, states: &str, changes: Value) -> Result<Catalog, Vec<Diagnostic>> {
    let mut contracts = json!({
        "read": {}, "tell": {}, "undo": {}, "pay": {"effect": "irreversible"},
        "lock": {"effect": "reversible", "compensate": "undo"},
    });
    json_patch::merge(&mut contracts, &changes);
    let contracts = contracts.as_object().unwrap().iter();
    let contracts = contracts.map(|(name, more)| contract(name, more.clone())).collect();
    crate::project(contracts, vec![workflow("w", head, states)])
}

fn project(states: &str, changes: Value) -> Catalog {
    files("", states, changes).unwrap_or_else(|mistakes| panic!("{mistakes:#?}"))
}

/// Each agent gives back its input, but for a first attempt with `n` 7, which is busy.
struct Played<'a> {
    in_memory: InMemoryRun<'a>,
    calls: Vec<String>,
}

impl<'a> Played<'a> {
    fn start(project: &'a Catalog, patch: Value) -> Self {
        let mut input = json!({"id": 1, "n": 1, "room": 1, "sum": 1, "m": 1});
        json_patch::merge(&mut input, &patch);
        Self::from(InMemoryRun::start(&project.plans["w"], input.into()).unwrap())
    }

    fn from((in_memory, effects): (InMemoryRun<'a>, Vec<Effect>)) -> Self {
        let mut played = Self { in_memory, calls: vec![] };
        played.take(effects);
        played
    }

    fn take(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            let Effect::Send(task) = effect else { continue };
            self.calls.push(task.attempt.agent.clone());
            let outcome = match task.input.value()["n"] == 7 && task.attempt.number == 1 {
                true => Outcome::Error { code: 101, message: "busy".into() },
                false => Outcome::Result { output: task.input },
            };
            self.send(Command::Report(Report::new(task.attempt, outcome)));
        }
        let run = self.in_memory.run();
        if let Some(due_ms) = run.next_due_ms().filter(|_| run.status() == Status::Running) {
            self.in_memory.advance_to(due_ms);
            self.send(Command::Wake);
        }
    }

    fn send(&mut self, command: Command) {
        let effects = self.in_memory.send(command).unwrap();
        self.take(effects);
    }

    fn fork(&self, today: &'a Catalog, from: Option<&str>, patch: Value) -> Self {
        let request =
            ForkRequest { id: "2".into(), from: from.map(Into::into), patch: Some(patch.into()) };
        Self::from(self.in_memory.fork(&today.plans["w"], &request).unwrap())
    }

    /// Redoes the run, after checking that the preview has said what the redo then calls and asks.
    fn redo(&self, then: &Catalog, today: &'a Catalog, target: &RedoTarget) -> Option<Self> {
        let plan = &today.plans["w"];
        let history = self.history(then);
        let preview = history.preview_redo(plan, target, &Default::default()).unwrap()?;
        let start = history.redo(plan, target, "job", "p".into()).unwrap();
        let mut redo = Self::from(InMemoryRun::begin(plan, start, Some("1~2"), 0).unwrap());
        while redo.in_memory.run().status() == Status::Waiting {
            redo.calls.push("approve".into());
            redo.approve();
        }
        let approvals = redo.calls.iter().filter(|it| *it == "approve").count() as u64;
        let calls = redo.calls.len() as u64 - approvals;
        assert_eq!((preview.work.calls, preview.work.approvals), (calls, approvals), "{preview:?}");
        assert!(redo.history(today).replay(Some(plan)).is_none());
        Some(redo)
    }

    fn approve(&mut self) {
        self.send(Command::Resolve {
            request: None,
            answer: Answer::Approve,
            by: "p".into(),
            reason: None,
            groups: None,
        });
    }

    /// Returns the agents that were called, and the run's status or the kind of its request.
    fn gist(&self) -> String {
        let line = json!(self.in_memory.run().line());
        let standing = line["waiting"][0]["kind"].as_str().or(line["status"].as_str()).unwrap();
        format!("{}: {standing}", self.calls.join(" "))
    }

    fn history<'h>(&'h self, project: &'h Catalog) -> History<'h> {
        History::new(self.in_memory.history(), Some(&project.plans["w"]))
    }
}

#[test]
fn a_redo_calls_what_its_preview_says_and_keeps_each_side_effect_that_still_holds() {
    let then = project(BOOKING, json!({}));
    let played = Played::start(&then, json!({}));
    let doubled =
        |field: &str| BOOKING.replace(&format!("input.{field}}}"), &format!("input.{field} * 2}}"));
    for (states, agent, from, expected) in [
        (BOOKING.to_owned(), None, None, None),
        (BOOKING.to_owned(), Some("undo"), None, None),
        (BOOKING.to_owned(), None, Some("bad"), None),
        (BOOKING.to_owned(), Some("read"), None, Some("read")),
        (BOOKING.to_owned(), Some("pay"), None, Some("approve pay")),
        (BOOKING.to_owned(), Some("lock"), None, Some("lock approve pay")),
        (BOOKING.to_owned(), None, Some("c"), Some("approve pay tell")),
        (doubled("n"), None, None, Some("read")),
        (doubled("sum"), None, None, Some("approve pay")),
        (doubled("m"), Some("read"), None, Some("read tell")),
    ] {
        let today = files("priority: 1\nkey: ${input.id}", &states, json!({})).unwrap();
        let target = RedoTarget { agent: agent.map(Into::into), from: from.map(Into::into) };
        let redo = played.redo(&then, &today, &target);
        assert_eq!(redo.as_ref().map(|it| it.calls.join(" ")).as_deref(), expected, "{target:?}");
        for run in redo.iter().map(|redo| redo.in_memory.run()) {
            assert_eq!((run.line().supersedes.as_deref(), run.priority()), (Some("w:1"), 9));
        }
    }
}

#[test]
fn replay_names_the_first_thing_that_would_go_another_way() {
    let then = project(BOOKING, json!({}));
    let played = Played::start(&then, json!({"n": 7}));
    let check = |states: &str, changes: Value, expected: &str| {
        let today = project(states, changes);
        let found = played.history(&then).replay(Some(&today.plans["w"]));
        let gist = found.map_or("same".to_owned(), |it| {
            format!(
                "{} {}{}: {} -> {}",
                it.state,
                it.kind,
                it.path.unwrap_or_default(),
                it.recorded,
                it.now
            )
        });
        assert!(gist.starts_with(expected), "{gist}");
    };
    let side_by_side = "{parallel: {p: {call: tell}}}";
    for (old, new, expected) in [
        ("input.m < 5", "input.m < 9", "same"),
        ("input.m < 5", "input.m < 1", r#"d transition: "z" -> "bad""#),
        (
            "input.m < 5",
            "input.none",
            r#"d course: "goes on to `z`" -> "waits for a person over 910"#,
        ),
        ("${input.room}", "${input.room + 1}", "b input/room: 1 -> 2"),
        ("${input.room}", "${input.room * 1.0}", "same"),
        ("call: tell", "call: read", r#"d action: "call: tell" -> "call: read""#),
        ("{call: tell, input: {m: '${input.m}'}}", side_by_side, "d action"),
        ("${steps.a.n}", "${steps.d.m}", "z output/n: 7 -> 1"),
        ("z, end: succeeded", "z, end: failed", r#"z course: "ends the run as succeeded""#),
    ] {
        check(&BOOKING.replace(old, new), json!({}), expected);
    }
    for (changes, expected) in [
        (json!({"read": {"retry_backoff": "1h", "timeout": "1s", "description": "New"}}), "same"),
        (json!({"read": {"retry_backoff": "1ms"}}), "same"),
        (json!({"read": {"max_retries": 0}}), r#"a course: "makes attempt 2 of `read`" -> "waits"#),
        (json!({"lock": {"version": 2}}), r#"b version: "1" -> "2""#),
        (
            json!({"pay": {"approval": "required"}}),
            r#"c course: "makes attempt 1 of `pay`" -> "waits for approval"#,
        ),
        (
            json!({"tell": {"output_schema": {"required": ["x"]}}}),
            r#"d output: "is accepted" -> "the output breaks"#,
        ),
    ] {
        check(BOOKING, changes, expected);
    }
}

#[test]
fn replay_matches_branches_by_name_and_finds_one_that_is_new() {
    let states = |branches| {
        project(
            &format!("- {{name: a, on_enter: {{parallel: {{{branches}}}}}, end: succeeded}}"),
            json!({}),
        )
    };
    let then = states("p: {call: read}, q: {call: tell}");
    let played = Played::start(&then, json!({}));
    let branch =
        |branches| Some(played.history(&then).replay(Some(&states(branches).plans["w"]))?.branch);
    assert_eq!(branch("q: {call: tell}, p: {call: read}"), None);
    assert_eq!(branch("p: {call: read}"), Some(Some("q".into())));
    assert_eq!(branch("p: {call: read}, q: {call: tell}, r: {call: tell}"), Some(Some("r".into())));
}

#[test]
fn a_fork_redoes_what_changed_and_every_side_effect_after_that() {
    let then = project(BOOKING, json!({}));
    let source = Played::start(&then, json!({}));
    for (changes, from, patch, expected) in [
        (json!({}), None, json!({}), ": succeeded"),
        (json!({}), None, json!({"m": 2}), "tell: succeeded"),
        // It fails, and undoes nothing that it inherited.
        (json!({}), None, json!({"m": 9}), "tell: failed"),
        (json!({}), None, json!({"sum": 2}), ": approval"),
        (json!({}), None, json!({"n": 2}), "read lock: approval"),
        (json!({}), Some("d"), json!({}), "tell: succeeded"),
        (json!({}), Some("b"), json!({}), "lock: approval"),
        (json!({"tell": {"version": 2}}), None, json!({}), "tell: succeeded"),
    ] {
        let today = project(BOOKING, changes);
        assert_eq!(source.fork(&today, from, patch).gist(), expected);
    }

    let mut fork = source.fork(&then, None, json!({"room": 2}));
    // What the first source did has happened, though the second never came to it.
    assert_eq!(fork.fork(&then, None, json!({})).gist(), "lock: approval");
    fork.approve();
    assert_eq!(fork.gist(), "lock pay: succeeded");
    let diff = source.history(&then).diff(&fork.history(&then));
    let places: Vec<_> =
        diff.differences.iter().map(|it| (it.state.as_deref(), it.path.as_str())).collect();
    assert_eq!(
        places,
        [(None, "/input/room"), (Some("b"), "/input/room"), (Some("b"), "/output/room")]
    );
}

#[test]
fn a_fork_makes_again_what_its_source_undid_and_undoes_only_its_own() {
    let then = project(&BOOKING.replace("call: pay", "call: read"), json!({}));
    let failed = Played::start(&then, json!({"m": 9}));
    assert_eq!(failed.gist(), "read lock read tell undo: failed");
    let mended = failed.fork(&then, None, json!({"m": 1}));
    assert_eq!(mended.gist(), "lock tell: succeeded");
    assert_eq!(mended.fork(&then, None, json!({"m": 9})).gist(), "tell: failed");
    assert_eq!(
        mended.fork(&then, None, json!({"m": 9, "room": 2})).gist(),
        "lock tell undo: failed"
    );
}

#[test]
fn a_fork_keeps_signals_and_deadlines_unless_it_starts_from_their_state() {
    let then = project(
        "
- {name: a, on_enter: {wait: go, timeout: 1m}, transitions: [{target: b}]}
- {name: b, on_enter: {sleep: 1h}, end: succeeded, output: '${steps.a}'}",
        json!({}),
    );
    let mut source = Played::start(&then, json!({}));
    source.send(Command::Signal { name: "go".into(), value: json!(5).into(), by: "p".into() });
    let fork = source.fork(&then, None, json!({}));
    assert_eq!(fork.in_memory.run().line().output.text(), "5");
    assert_eq!(fork.in_memory.now_ms(), source.in_memory.now_ms());
    assert_eq!(source.fork(&then, Some("a"), json!({})).gist(), ": signal");
}

#[test]
fn a_secret_is_masked_however_it_is_spelt_or_cut() {
    let key = "-----BEGIN-----\nMIIEvQIBADANBgkqhkiG9w0B\nAQEFAASCBKcwggSjAgEAAoIB";
    let marked = json!({"token": "p\"ä ss/word", "cards": [{"pin": 4711, "ok": true}], "tiny": "ab", "key": key, "open": "shown"});
    let secrets =
        Secrets::at(&["/token", "/cards/*", "/tiny", "/key", "/none"].map(String::from), &marked);
    for (text, masked) in [
        ("Bearer p\"ä ss/word.", "Bearer ***."),
        (r#"{"t": "p\"\u00e4 ss/word"}"#, r#"{"t": "***"}"#),
        ("?t=p%22%C3%A4%20ss%2Fword&pin=4711", "?t=***&pin=***"),
        ("it is p\"ä ss/w… and so on", "it is ***… and so on"),
        ("AQEFAASCBKcwggSjAgEAAoIB", "***"),
        ("x IBADANBgkqhkiG9w0B\nAQEFAASCBKcwg y", "x *** y"),
        ("ab, about, shown", "***, about, shown"),
    ] {
        assert_eq!(secrets.mask_text(text), masked);
    }
    let copied = json!({"n": 4711.0, "m": 4712, "ok": true, "fine": true, "4711": [{"x": "ab"}]});
    let masked = json!({"n": "***", "m": 4712, "ok": "***", "fine": true, "***": [{"x": "***"}]});
    assert_eq!(secrets.mask_json(copied.into()).value(), &masked);
}

#[test]
fn a_summary_holds_no_secret_and_a_late_one_is_masked_from_the_first_event() {
    let then = project(BOOKING, json!({"read": {"sensitive": ["/n"]}}));
    let played = Played::start(&then, json!({"n": "hunter2"}));
    let history = played.history(&then);
    let events = played.in_memory.history();
    assert_eq!(history.event(&events[0]).fields["input"]["n"], "***");
    let mut shown: Vec<_> = events.iter().map(|event| json!(history.event(event))).collect();
    shown.extend((1..=events.len()).map(|seq| json!(history.at(seq as i64).unwrap())));
    shown.push(json!(history.visits("b", None).unwrap()));
    let summary = String::from_utf8(played.in_memory.run().snapshot()).unwrap();
    assert!(!(json!(shown).to_string() + &summary).contains("hunter2"));
}

#[test]
fn a_part_of_a_history_that_does_not_exist_is_an_error_of_its_own_kind() {
    let then = project(BOOKING, json!({}));
    let played = Played::start(&then, json!({}));
    let history = played.history(&then);
    assert!(matches!(history.visits("q", None), Err(HistoryError::NoSuchState { .. })));
    assert!(matches!(history.visits("a", Some(2)), Err(HistoryError::NoSuchVisit { last: 1, .. })));
    assert!(matches!(history.at(0), Err(HistoryError::NoSuchEvent { .. })));
    let torn = History::new(&played.in_memory.history()[1..], None);
    assert!(matches!(torn.story(None), Err(HistoryError::Unreadable)));
}

#[test]
fn a_pointer_that_would_mark_nothing_is_a_mistake() {
    let schema = json!({"properties": {"n": {}, "token": {}}});
    let read = |pointer| json!({"read": {"sensitive": [pointer], "input_schema": schema, "output_schema": schema}});
    assert!(files("sensitive: [/any]", BOOKING, read("/token")).is_ok());
    for (head, pointer, fix) in [
        ("", "/tokn", "did you mean `token`?"),
        ("", "token", "write it as /token"),
        ("sensitive: [/id]", "/token", "put the secret in another field"),
    ] {
        assert_eq!(files(head, BOOKING, read(pointer)).err().unwrap()[0].fix, fix);
    }
}
