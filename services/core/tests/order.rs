//! Labels, keys and priorities, as far as one run shows them.

use belay_authoring::check::SourceFile;
use belay_authoring::testing::{InMemoryRun, Suite};
use belay_core::Command;
use serde_json::{Value, json};

use crate::stories::check;
use crate::{contract, project, workflow};

const CALL_AND_WAIT: &str = "
- {name: a, on_enter: {call: x, input: {n: '${input.n}'}}, transitions: [{target: b}]}
- {name: b, on_enter: {wait: go}, end: succeeded}";

#[test]
fn a_label_is_set_once_it_has_a_value_and_follows_an_amendment() {
    check(
        "labels: {n: '${input.n}', level: 'L${steps.a.level}', by: '${steps.b.by}'}",
        CALL_AND_WAIT,
        "
- {mocks: {x: [output: {level: 3}]}, expect: {status: waiting, labels: {n: 1, level: L3}}}
- {mocks: {x: [output: {level: 3}, output: {level: 4}]}, then: [amend: {n: 2}], expect: {status: waiting, labels: {n: 2, level: L4}}}
- {then: [{signal: go, value: {by: ann}}], expect: {status: succeeded, labels: {by: ann}}}",
    );
}

#[test]
fn a_label_never_shows_a_secret() {
    check(
        "labels: {by: 'by ${steps.b.by}'}\nsensitive: [/by]",
        CALL_AND_WAIT,
        "\n- {then: [{signal: go, value: {by: annabel}}], expect: {status: succeeded, labels: {by: 'by ***'}}}",
    );
}

#[test]
fn a_key_and_a_priority_come_from_the_input_and_a_bad_one_is_refused() {
    let head = "key: '${input.m}'\npriority: '${has(steps.a) ? steps.a.rank : input.n}'";
    check(
        head,
        CALL_AND_WAIT,
        "
- {mocks: {x: [output: {rank: 2}]}, expect: {status: waiting, key: 1, priority: 2}}
- {mocks: {x: [output: {rank: 0}]}, expect: {status: waiting, priority: 1}}
- {mocks: {x: [output: {}]}, then: [amend: {n: 7}, signal: go], expect: {status: succeeded, priority: 5}}",
    );
    let catalog = project(vec![contract("x", json!({}))], vec![workflow("w", head, CALL_AND_WAIT)]);
    let plan = &catalog.unwrap().plans["w"];
    let start = |input: Value| InMemoryRun::start(plan, input.into()).map(|(run, _)| run);
    for (input, words) in [(json!({"n": 1}), "has no `key`"), (json!({"m": 1, "n": 10}), "not 10")]
    {
        assert!(start(input).is_err_and(|refusal| refusal.to_string().contains(words)), "{words}");
    }
    assert_eq!(start(json!({"m": null, "n": 1})).unwrap().run().key_id(), None);
    let amend = Command::Amend { patch: json!({"m": 2}).into(), by: "p".into() };
    let refusal = start(json!({"m": 1, "n": 1})).unwrap().send(amend).unwrap_err();
    assert!(refusal.to_string().contains("`key` cannot be amended"));
}

#[test]
fn a_test_case_spaces_the_calls_that_share_a_rate_limit() {
    let limit = |rate| json!({"rate_limit": {"rate": rate, "name": "erp"}});
    let states = "
- {name: a, on_enter: {for_each: [1, 2, 3], do: {call: x}}, transitions: [{target: b}]}
- {name: b, on_enter: {call: y}, end: succeeded}";
    let checked = |other| {
        let contracts = vec![contract("x", limit("2/s")), contract("y", limit(other))];
        project(contracts, vec![workflow("w", "", states)])
    };
    let text = "{workflow: w, mocks: {x: [output: 1], y: [output: 1]}, cases: \
        [{name: c, input: {}, expect: {status: succeeded, elapsed: 1500ms}}]}";
    let file = SourceFile { path: "w.test.yaml".into(), text: text.into() };
    let results = Suite::run(&checked("120/m").unwrap(), &[file]).unwrap().results;
    assert_eq!(results[0].failures, [""; 0]);
    for (rate, words) in [("3/s", "another rate, 2/s"), ("5", "not a rate"), ("0/s", "not between")]
    {
        let found = checked(rate).unwrap_err();
        assert!(matches!(&found[..], [it] if it.cause.contains(words)), "{found:?}");
    }
}

#[test]
fn check_finds_each_mistake_in_them() {
    for (head, words) in [
        ("key: '${steps.a.n}'", "`steps` is not known here"),
        ("key: input.customer", "every run would have the same key"),
        ("priority: 0", "not a priority"),
        ("priority: '${input.n > 1}'", "not a priority"),
        ("labels: {a b: x}", "is not a name"),
        ("labels: {a: '${steps.c.n}'}", "there is no state `c`"),
        ("labels: {a: '${now}'}", "`now` is not known here"),
        ("labels: {a: [1]}", "of type array"),
        ("labels: {a: '${input.'}", "no closing"),
    ] {
        let contracts = vec![contract("x", json!({}))];
        let found = project(contracts, vec![workflow("w", head, CALL_AND_WAIT)]).unwrap_err();
        assert!(
            matches!(&found[..], [it] if it.line == 7 && it.cause.contains(words)),
            "{found:?}"
        );
    }
}
