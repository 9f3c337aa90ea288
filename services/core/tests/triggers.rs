//! Triggers, schedules and `publish`, as `check`, `belay test` and the engine see them.

use belay_authoring::check::SourceFile;
use belay_authoring::testing::{InMemoryRun, Suite};
use belay_core::history::History;
use belay_core::publish::Publication;
use belay_core::schedule::{ScheduleState, Uptime};
use belay_core::{Command, Effect, ForkRequest, RequestKind};
use belay_protocol::{Report, Task};
use belay_spec::Catalog;
use belay_spec::trigger::{read_time, write_time};
use serde_json::json;

use crate::{project, workflow};

const WAITS: &str =
    "- {name: a, on_enter: {wait: go}, end: succeeded, output: '${[input, result]}'}";

fn with_triggers(triggers: &str) -> Catalog {
    project(vec![], vec![workflow("w", &format!("triggers: [{triggers}]"), WAITS)]).unwrap()
}

#[test]
fn each_mistake_in_a_trigger_or_a_record_is_found() {
    let schema = "input_schema: {required: [n], properties: {n: {type: integer}}}";
    let in_trigger =
        |trigger: &str| (format!("{schema}\ntriggers: [{{name: t, {trigger}}}]"), WAITS.to_owned());
    let in_action = |action: &str| {
        (String::new(), format!("- {{name: a, on_enter: {action}, end: succeeded}}"))
    };
    for ((head, states), words) in [
        (in_trigger("cron: '61 * * * *', input: {n: 1}"), "is not a cron line"),
        (in_trigger("cron: '0 0 30 2 *', input: {n: 1}"), "never comes"),
        (in_trigger("cron: '0 2 * * *', timezone: Europe/Olso"), "did you mean `Europe/Oslo`?"),
        (in_trigger("cron: '0 2 * * *', input: {n: '${value.n}'}"), "no variable `value`"),
        (in_trigger("cron: '0 2 * * *', input: {n: 1, id: x}"), "the same run"),
        (in_trigger("cron: '0 2 * * *'"), "does not fit `w`"),
        (in_trigger("cron: '0 2 * * *', input: {n: 1}, topic: t"), "`topic` has no meaning"),
        (in_trigger("input: {n: 1}"), "add `topic` or `cron`"),
        (in_trigger("topic: 'a b'"), "not a topic's name"),
        (in_trigger("topic: t, when: 'value.n >'"), "not valid CEL"),
        (in_trigger("topic: t, when: 'valeu.n > 1'"), "did you mean `value`?"),
        (in_trigger("topic: t, when: size(value)"), "of type boolean"),
        (in_trigger("topic: t, input: {n: text}"), "does not fit `w`"),
        (in_trigger("topic: t, run: '${key}'"), "add `signal` or `amend`"),
        (in_trigger("topic: t, signal: go"), "names no run"),
        (in_trigger("topic: t, run: '${key}', signal: og"), "never waits for a signal `og`"),
        (in_trigger("topic: t, run: '${key}', amend: {m: 1}"), "has no field `m`"),
        (in_trigger("topic: t}, {name: t, topic: u"), "two triggers named `t`"),
        (in_action("{publish: t}"), "nothing to write"),
        (in_action("{publish: '${input.t}', value: 1}"), "with no expression"),
        (in_action("{publish: t, value: '${steps.b}'}"), "no state `b`"),
        (in_action("{call: belay-publish}"), "use the action `publish`"),
        (
            in_action("{parallel: {x: {publish: t, value: 1}, y: {sleep: 1s}}, join: any}"),
            "irreversible",
        ),
    ] {
        let found = project(vec![], vec![workflow("w", &head, &states)]).unwrap_err();
        let is_it =
            found.len() == 1 && format!("{} {}", found[0].cause, found[0].fix).contains(words);
        assert!(is_it, "{head}{states}: {found:?}");
    }
}

#[test]
fn no_run_is_pinned_to_a_trigger() {
    let [with, without] = ["{name: t, topic: t}", ""].map(with_triggers);
    assert_eq!(with.plans["w"].hash(), without.plans["w"].hash());
}

/// Plays a story in which `@TIME` is a node's start, `TIME` a look at the clock, and anything else
/// the workflow's new triggers. It gives the ids of the runs that start.
fn started(story: &[&str]) -> String {
    let time = |text: &str| read_time(&format!("2027-{text}:00Z")).unwrap();
    let mut catalog = with_triggers("");
    let mut state = ScheduleState::default();
    let mut since_ms = 0;
    let mut ids = Vec::new();
    for word in story {
        if word.is_empty() || word.starts_with('{') {
            catalog = with_triggers(word);
            continue;
        }
        // The node looks a moment after the minute has begun.
        let now_ms = time(word.trim_start_matches('@')) + 500;
        since_ms = if word.starts_with('@') { now_ms } else { since_ms };
        let schedules = &catalog.triggers["w"].schedules;
        while let Some(update) =
            state.update(&catalog.plans["w"], schedules, Uptime { since_ms, now_ms })
        {
            for firing in update.firings {
                assert!(firing.start.unwrap().0.ends_with(&write_time(firing.at_ms)));
                ids.push(format!("{}@{}", firing.schedule, &write_time(firing.at_ms)[5..16]));
            }
            state = update.state;
        }
    }
    ids.join(" ")
}

#[test]
fn a_schedule_runs_each_time_once_through_outages_and_edits() {
    let hourly = "{name: a, cron: '0 * * * *'}";
    let all = "{name: a, cron: '0 * * * *', missed: all}";
    let none = "{name: a, cron: '0 * * * *', missed: none}";
    let renamed = "{name: b, cron: '0 * * * *'}";
    let changed = "{name: a, cron: '15 * * * *'}";
    for (story, expected) in [
        (
            &[hourly, "@01-01T00:30", "01-01T00:59", "01-01T01:00", "01-01T01:00"][..],
            "a@01-01T01:00",
        ),
        (&[hourly, "@01-01T00:30", "@01-01T03:30", "01-01T03:31"], "a@01-01T03:00"),
        (&[hourly, "@01-01T00:30", "01-01T03:00"], "a@01-01T03:00"),
        (&[all, "@01-01T00:30", "@01-01T02:30"], "a@01-01T01:00 a@01-01T02:00"),
        (&[none, "@01-01T00:30", "@01-01T02:00", "01-01T03:00"], "a@01-01T03:00"),
        (&[none, "@01-01T00:30", "01-01T02:30"], ""),
        (&[hourly, "@01-01T00:30", "01-01T01:00", "01-01T00:40", "01-01T01:00"], "a@01-01T01:00"),
        (
            &[hourly, "@01-01T00:30", "01-01T01:00", renamed, "01-01T01:00", "@01-01T02:30"],
            "a@01-01T01:00 b@01-01T02:00",
        ),
        (&[hourly, "@01-01T00:10", changed, "01-01T00:30", "01-01T01:15"], "a@01-01T01:15"),
        (&[all, "@01-01T00:30", "", "01-01T00:40", all, "@01-01T05:30"], ""),
        (&[hourly, "@06-01T00:30", "01-01T00:30", "01-01T01:00"], "a@01-01T01:00"),
    ] {
        assert_eq!(started(story), expected, "{story:?}");
    }
    assert_eq!(started(&[all, "@01-01T00:30", "@01-11T00:30"]).split(' ').count(), 240);
}

#[test]
fn a_daily_time_comes_once_when_the_clocks_change() {
    let oslo = |cron: &str, missed: &str| {
        format!("{{name: a, cron: '{cron}', timezone: Europe/Oslo, missed: {missed}}}")
    };
    for (cron, missed, from, to, expected) in [
        ("30 2 * * *", "all", "@03-27T12:00", "03-29T12:00", "a@03-28T01:00 a@03-29T00:30"),
        ("30 2 * * *", "all", "@10-30T12:00", "11-01T12:00", "a@10-31T00:30 a@11-01T01:30"),
        ("30 2,14 * * *", "all", "@10-30T23:00", "10-31T14:00", "a@10-31T00:30 a@10-31T13:30"),
        ("30 * * * *", "all", "@10-31T00:00", "10-31T02:00", "a@10-31T00:30 a@10-31T01:30"),
        ("30 2 * * *", "latest", "@03-27T12:00", "03-28T12:00", "a@03-28T01:00"),
        ("30 2 * * *", "latest", "@10-30T12:00", "10-31T01:45", "a@10-31T00:30"),
    ] {
        assert_eq!(started(&[&oslo(cron, missed), from, to]), expected, "{cron} {from}");
    }
    let repeated = ["@10-30T12:00", "10-31T00:30", "10-31T01:10", "10-31T01:30", "@10-31T05:00"];
    assert_eq!(
        started(&[&[&*oslo("30 2 * * *", "latest")], &repeated[..]].concat()),
        "a@10-31T00:30"
    );
}

const HEAD: &str = r#"
sensitive: [/card]
triggers:
  - {name: new, topic: crm, when: value.kind == 'complaint', input: {id: "${key}", card: "${value.pan}", site: "${headers.site}"}}
  - {name: gone, topic: crm, when: value == null, run: "${key}", signal: go, value: deleted}
  - {name: moved, topic: moves, run: "${value.no}", amend: {site: "${value.to}"}}
  - {name: nightly, cron: "30 2 * * *", timezone: Europe/Oslo, input: {at: "${scheduled_at}", eve: "${date(scheduled_at - duration('12h'))}"}}
"#;
const STATES: &str = r#"
- {name: a, on_enter: {wait: go}, transitions: [{target: b}]}
- name: b
  on_enter: {publish: out, key: "${run.id}", value: "${input}", headers: {n: 1, none: null}}
  transitions: [{target: c}]
  on_error: [{codes: [PUBLISH_REFUSED], target: d}]
- {name: c, on_enter: {publish: vault, value: "${input.card}", reveal: true}, end: succeeded}
- {name: d, end: failed}
"#;
const CASES: &str = r#"
workflow: w
cases:
  - name: a record starts a run, which others steer
    trigger: &new {name: new, key: "7", value: {kind: complaint, pan: "4111-1111"}, headers: {site: Oslo}}
    then: [trigger: {name: moved, value: {no: 7, to: Bergen}}, trigger: {name: gone, key: "7"}]
    expect:
      status: succeeded
      input: {id: "7", site: Oslo}
      published:
        - {topic: out, key: "w:7", value: {card: "***", site: Bergen}, headers: {n: "1"}}
        - {topic: vault, value: 4111-1111}
  - name: a record is refused
    trigger: *new
    mocks: {belay-publish: [error: PUBLISH_DELAYED, error: PUBLISH_REFUSED]}
    then: [signal: go]
    expect: {status: failed, published: [], error: {code: 891}}
  - {name: another kind, trigger: {name: new, value: {kind: praise}}, expect: {status: skipped}}
  - {name: a tombstone, trigger: {name: new, key: "7"}, expect: {status: skipped}}
  - name: a record without the field
    trigger: {name: new, value: {pan: "4111-1111"}}
    expect:
      status: rejected
      error: {message: "trigger `new` of `w`: `value.kind == 'complaint'` failed; the record may hold sensitive values, so read it at its source"}
  - name: a time that the clocks skip
    trigger: {name: nightly, at: "2027-03-27T12:00:00Z"}
    expect: {status: waiting, input: {at: "2027-03-28T03:00:00+02:00", eve: "2027-03-27"}}
  - name: this one fails
    trigger: *new
    then: [trigger: {name: moved, value: {no: 8, to: Bergen}}]
    expect: {status: waiting}
"#;

#[test]
fn workflow_tests_set_off_triggers_and_see_what_is_published() {
    let catalog = project(vec![], vec![workflow("w", HEAD, STATES)]).unwrap();
    let cases = SourceFile { path: "workflows/w.test.yaml".into(), text: CASES.into() };
    let results = Suite::run(&catalog, &[cases]).unwrap().results;
    let failures: Vec<_> = results.into_iter().flat_map(|result| result.failures).collect();
    let expected =
        "move 1 of `then` failed: the record is for run `w:8`, and the case's run is `w:7`";
    assert_eq!(failures, [expected]);
}

fn task(effects: Vec<Effect>) -> Option<Task> {
    effects.into_iter().find_map(|it| if let Effect::Send(task) = it { Some(task) } else { None })
}

#[test]
fn a_record_is_not_written_again_by_an_amendment_a_replay_or_a_fork() {
    let states = "- {name: a, on_enter: {publish: t, value: '${input.n}'}, transitions: [{target: b}]}\n\
                  - {name: b, on_enter: {wait: go}, end: succeeded}";
    let catalog = project(vec![], vec![workflow("w", "", states)]).unwrap();
    let plan = &catalog.plans["w"];
    let (mut run, effects) = InMemoryRun::start(plan, json!({"id": 1, "n": 1}).into()).unwrap();
    let report = Report::new(task(effects).unwrap().attempt, Publication::written());
    run.send(Command::Report(report)).unwrap();

    let amend = Command::Amend { patch: json!({"n": 2}).into(), by: String::new() };
    assert!(run.send(amend).unwrap_err().to_string().contains("irreversible"));
    assert!(History::new(run.history(), Some(plan)).replay(Some(plan)).is_none());
    for (from, asks) in [(None, RequestKind::Signal), (Some("a".to_owned()), RequestKind::Approval)]
    {
        let request = ForkRequest { id: "2".into(), from, ..ForkRequest::default() };
        let (fork, effects) = run.fork(plan, &request).unwrap();
        assert!(task(effects).is_none());
        assert_eq!(fork.run().line().waiting[0].kind, asks);
    }
}
