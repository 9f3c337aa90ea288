//! Labels, keys and priorities, as far as one run shows them.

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
fn check_finds_each_mistake_in_them() {
    for (head, words) in [
        ("labels: {a b: x}", "is not a name"),
        ("labels: {a: '${steps.c.n}'}", "there is no state `c`"),
        ("labels: {a: '${now}'}", "`now` is not known here"),
        ("labels: {a: [1]}", "of type array"),
        ("labels: {a: '${input.'}", "no closing"),
    ] {
        let contracts = vec![contract("x", serde_json::json!({}))];
        let found = project(contracts, vec![workflow("w", head, CALL_AND_WAIT)]).unwrap_err();
        assert!(
            matches!(&found[..], [it] if it.line == 7 && it.cause.contains(words)),
            "{found:?}"
        );
    }
}
