//! The rules of the workflow language, each as a small workflow and cases in `belay test`'s format.

use belay_authoring::check::SourceFile;
use belay_authoring::testing::Suite;
use serde_json::json;

use crate::{contract, project, workflow};

const CHILD: &str = "
- {name: a, on_enter: {call: lock, input: {room: child}}, transitions: [{target: ok, cond: input.ok}, {target: bad}]}
- {name: ok, end: succeeded, output: {from: '${run.id.startsWith(\"child#\")}'}}
- {name: bad, end: failed}";

const PAYER: &str = "
- {name: a, on_enter: {call: ask}, transitions: [{target: b}]}
- {name: b, on_enter: {call: pay}, end: failed}";

const STEPPER: &str = "
- {name: a, on_enter: {call: pay}, transitions: [{target: b}]}
- {name: b, on_enter: {call: lock, input: {n: '${input.n}'}}, transitions: [{target: c}]}
- {name: c, on_enter: {wait: go}, end: succeeded, output: '${input.m}'}";

fn suite(head: &str, states: &str, cases: &str) -> Result<Suite, String> {
    let contracts = vec![
        contract("x", json!({})),
        contract("y", json!({"max_retries": 0, "output_schema": {"type": "object"}})),
        contract("main", json!({"fallback": ["x"], "max_retries": 1, "stale_ok": "1h"})),
        contract("lock", json!({"effect": "reversible", "compensate": "undo"})),
        contract("undo", json!({"max_retries": 0})),
        contract("pay", json!({"effect": "irreversible"})),
        contract("ask", json!({"approval": "required"})),
    ];
    let workflows = vec![
        workflow("w", head, states),
        workflow("child", "", CHILD),
        workflow("payer", "", PAYER),
        workflow("stepper", "", STEPPER),
    ];
    let project = project(contracts, workflows).unwrap_or_else(|mistakes| panic!("{mistakes:#?}"));
    let mocks: Vec<_> = project.plans["w"]
        .contracts()
        .map(|agent| format!("{}: [output: {{}}]", agent.name))
        .collect();
    let cases = cases.replace("\n- {", "\n- {name: story, input: {id: 1, n: 1, m: 1, ok: true}, ");
    let text = format!("workflow: w\nmocks: {{{}}}\ncases:{cases}", mocks.join(", "));
    Suite::run(&project, &[SourceFile { path: "w.test.yaml".into(), text }])
        .map_err(|mistakes| mistakes[0].to_string())
}

#[track_caller]
pub fn check(head: &str, states: &str, cases: &str) {
    let results = suite(head, states, cases).unwrap().results;
    assert!(
        !results.is_empty() && results.iter().all(|result| result.failures.is_empty()),
        "{results:#?}"
    );
}

#[test]
fn a_suite_fails_on_a_wrong_expectation_or_an_impossible_mock_and_lists_what_it_missed() {
    let states = "- {name: a, on_enter: {call: y}, transitions: [{target: z, cond: input.n > 1}, {target: z}]}\n- {name: z, end: succeeded, output: [1]}";
    let Suite { results, untaken } =
        suite("", states, "\n- {expect: {status: succeeded, output: [2], calls: []}}").unwrap();
    assert_eq!(
        (results[0].failures.len(), results[0].failures[0].as_str()),
        (2, "output[0]: expected 2, got 1")
    );
    assert_eq!(
        untaken
            .iter()
            .filter(|route| route.workflow == "w")
            .map(|route| route.index)
            .collect::<Vec<_>>(),
        [0]
    );
    let impossible =
        suite("", states, "\n- {mocks: {y: [output: 5]}, expect: {status: succeeded}}");
    assert!(impossible.err().unwrap().starts_with("w.test.yaml:4: the mock breaks the contract"));
}

#[test]
fn errors_are_retried_then_fall_back_then_go_stale_then_are_handled() {
    check("", "
- {name: a, on_enter: {call: main}, transitions: [{target: a, cond: visits < 2}, {target: z}], on_error: [{codes: [BROKEN], target: bad}]}
- {name: z, end: succeeded, output: {got: '${steps.a}', stale: '${stale.a}'}}
- {name: bad, end: failed, output: '${error.name}'}", "
- {mocks: {main: [error: 101, output: 1]}, expect: {status: succeeded, calls: [main, main, main], elapsed: 1s}}
- {mocks: {main: [error: 102]}, expect: {status: failed, output: BROKEN, error: {code: 102}, calls: [main]}}
- {mocks: {main: [output: 1, error: TIMEOUT], x: [output: 2]}, expect: {status: succeeded, output: {got: 2, stale: false}}}
- {mocks: {main: [output: 1, error: 101], x: [error: 904]}, expect: {status: succeeded, output: {got: 1, stale: true}}}
- {mocks: {main: [error: 101], x: [error: 904]}, expect: {status: waiting, waiting: [{error_code: 904, failed_subagent: x}]}}");
}

#[test]
fn a_run_that_cannot_leave_its_state_waits_for_a_person() {
    check("max_steps: 3", "
- {name: a, transitions: [{target: a, cond: visits < input.n}, {target: z, cond: input.go}], }
- {name: z, end: succeeded}", "
- {expect: {status: waiting, waiting: [{error_code: 910, state: a}]}}
- {then: [amend: {go: false}], expect: {status: waiting, waiting: [error_code: 911]}}
- {then: [amend: {go: true, n: 5}], expect: {status: waiting, waiting: [error_code: 908]}}
- {then: [amend: {go: true, n: 5}, resolve: retry], expect: {status: succeeded, path: [a, a, a, a, a, z]}}
- {then: [resolve: fail], expect: {status: failed, error: {code: 910}}}");
}

#[test]
fn a_loop_that_calls_nothing_ends_at_the_default_budget() {
    check(
        "",
        "- {name: a, transitions: [{target: a, cond: input.ok}, {target: z}]}\n- {name: z, end: succeeded}",
        "
- {expect: {status: waiting, waiting: [error_code: 908]}}",
    );
}

#[test]
fn the_siblings_of_a_handled_failure_are_stopped_and_undone_first() {
    check("", "
- name: a
  on_enter: {parallel: {l: {call: lock}, y: {call: y}, o: {call: x, optional: true}}}
  transitions: [{target: z}]
  on_error: [{target: b}]
- {name: b, on_enter: {call: main}, end: succeeded}
- {name: z, end: succeeded, output: ['${steps.a.o}', '${errors.o.code}']}", "
- {mocks: {x: [error: 102]}, expect: {status: succeeded, output: [null, 102]}}
- {mocks: {y: [{error: 102, after: 1s}]}, expect: {status: succeeded, calls: [lock, y, x, {agent: undo, input: {output: {}}}, main]}}
- {mocks: {y: [error: 102], lock: [{output: 1, after: 9s}]}, expect: {status: succeeded, elapsed: 0s, calls: [lock, y, x, {input: {output: null}}, main]}}");
}

#[test]
fn a_race_fails_only_if_every_branch_does() {
    check("", "- {name: a, on_enter: {join: any, parallel: {p: {call: x}, q: {call: y}}}, end: succeeded, output: '${result}'}", "
- {mocks: {x: [{output: 1, after: 2s}]}, expect: {status: succeeded, output: {branch: q}, elapsed: 0s}}
- {mocks: {x: [{output: 1, after: 2s}], y: [error: 102]}, expect: {status: succeeded, output: {branch: p, output: 1}}}
- {mocks: {x: [error: 102], y: [error: 102]}, then: [resolve: output], expect: {status: succeeded, output: {branch: q}}}");
}

#[test]
fn for_each_keeps_to_its_limit_and_goes_on_past_an_item_that_waits() {
    check("", "- {name: a, on_enter: {for_each: '${input.ok ? [1, 2, 3] : []}', max_parallel: 2, do: {call: y, input: {i: '${item}'}}}, transitions: [{target: z}]}
- {name: z, on_enter: {wait: go}, end: succeeded, output: '${steps.a}'}", "
- {mocks: {y: [{output: {k: 1}, after: 3s}, {output: {k: 2}, after: 2s}]}, then: [signal: go], expect: {status: succeeded, elapsed: 4s, output: [k: 1, k: 2, k: 2]}}
- {mocks: {y: [error: 102]}, expect: {status: waiting, waiting: [branch: '0', branch: '1', branch: '2']}}
- {then: [amend: {ok: false}, signal: go], expect: {status: succeeded, output: []}}");
}

#[test]
fn undo_goes_back_to_the_last_irreversible_step_and_waits_if_it_fails() {
    check("", "
- {name: a, on_enter: {call: lock, input: {room: 1}}, transitions: [{target: b}]}
- {name: b, on_enter: {call: pay}, transitions: [{target: c}], on_error: [{target: z}]}
- {name: c, on_enter: {call: lock, input: {room: 2}}, transitions: [{target: z}]}
- {name: z, end: failed}", "
- {expect: {status: failed, calls: [lock, pay, lock, {agent: undo, input: {input: {room: 2}}}]}}
- {mocks: {pay: [error: 102]}, expect: {status: failed, calls: [lock, pay, {agent: undo, input: {input: {room: 1}}}]}}
- {mocks: {pay: [error: TIMEOUT]}, expect: {status: waiting, waiting: [error_code: 906], calls: [lock, pay]}}
- {mocks: {pay: [error: TIMEOUT]}, then: [cancel: true, resolve: output], expect: {status: cancelled, calls: [lock, pay]}}
- {mocks: {pay: [error: TIMEOUT]}, then: [cancel: true, resolve: retry], expect: {status: cancelled, calls: [lock, pay, undo]}}
- {mocks: {undo: [error: 102]}, expect: {status: waiting, waiting: [failed_subagent: undo]}}
- {mocks: {undo: [error: 102, output: 1]}, then: [resolve: retry], expect: {status: failed}}");
}

#[test]
fn a_child_that_fails_undoes_itself_and_its_parent_decides() {
    check("", "- {name: a, on_enter: {workflow: child, input: {ok: '${input.ok}'}}, transitions: [{target: z}]}
- {name: z, on_enter: {wait: go}, end: succeeded, output: '${steps.a}'}", "
- {then: [signal: go], expect: {status: succeeded, output: {from: true}}}
- {mocks: {lock: [error: 102]}, expect: {status: waiting, waiting: [{workflow: child, state: a}]}}
- {then: [amend: {ok: false}], expect: {status: waiting, waiting: [{workflow: w, error_code: 914}], calls: [lock, undo]}}");
}

#[test]
fn amend_keeps_deadlines_results_and_approvals_that_still_apply() {
    check("", "
- {name: a, on_enter: {call: x, input: {n: '${input.n}'}}, transitions: [{target: b}]}
- {name: b, on_enter: {parallel: {s: {sleep: 1h}, q: {call: ask, input: {m: '${input.m}'}}}}, transitions: [{target: c}]}
- {name: c, on_enter: {wait: go, timeout: 2h}, end: succeeded}", "
- {then: [resolve: approve, amend: {n: 2}], expect: {status: waiting, calls: [x, ask, x], elapsed: 1h}}
- {then: [resolve: approve, amend: {n: 2}, amend: {n: 1}], expect: {status: waiting, calls: [x, ask, x]}}
- {then: [resolve: approve, amend: {m: 2}], expect: {status: waiting, calls: [x, ask], waiting: [kind: approval]}}
- {mocks: {ask: [error: 102]}, then: [resolve: approve, amend: {n: 2}], expect: {status: waiting, calls: [x, ask, x, ask]}}
- {then: [resolve: approve, advance: 90m, amend: {n: 2}, advance: 30m], expect: {status: waiting, waiting: [error_code: 903]}}
- {then: [signal: go, resolve: approve], expect: {status: succeeded}}");
}

#[test]
fn a_race_of_signals_and_timers_goes_by_time_even_when_decided_again() {
    check("", "
- {name: a, on_enter: {wait: start, prompt: '${input.n}'}, transitions: [{target: b}]}
- {name: b, on_enter: {join: any, parallel: {late: {sleep: 1h}, yes: {wait: yes}, no: {wait: no}}}, transitions: [{target: c}]}
- {name: c, on_enter: {wait: end}, end: succeeded, output: '${steps.b.branch}'}", "
- {then: [signal: no, signal: yes, signal: start, signal: end], expect: {status: succeeded, output: no}}
- {then: [signal: no, signal: start, advance: 2h, signal: yes, amend: {n: 2}, signal: end], expect: {status: succeeded, output: no}}
- {then: [signal: start, amend: {n: 2}, signal: end], expect: {status: succeeded, output: late}}");
}

#[test]
fn a_parent_can_handle_its_childs_refusal_but_cannot_retry_past_an_irreversible_step() {
    let states = "
- {name: a, on_enter: {workflow: payer}, end: succeeded, on_error: [{codes: [REJECTED], target: z}]}
- {name: z, end: succeeded, output: refused}";
    check(
        "",
        states,
        "\n- {then: [resolve: reject], expect: {status: succeeded, output: refused}}",
    );
    let retried = suite(
        "",
        states,
        "\n- {then: [resolve: approve, resolve: retry], expect: {status: waiting}}",
    );
    assert!(retried.unwrap().results[0].failures[0].contains("repeat the irreversible `pay`"));
}

#[test]
fn amend_leaves_standing_the_branches_and_items_before_the_first_that_differs() {
    check("", "
- {name: a, on_enter: {parallel: {p: {call: pay}, l: {call: lock}, n: {call: lock, input: {n: '${input.n}'}}}}, transitions: [{target: b}]}
- {name: b, on_enter: {for_each: '${input.m == 1 ? [1] : [1, input.m]}', do: {call: lock, input: {i: '${item}'}}}, transitions: [{target: c}]}
- {name: c, on_enter: {wait: go}, end: succeeded}", "
- {then: [amend: {m: 2}], expect: {status: waiting, calls: [pay, lock, lock, lock, {agent: lock, input: {i: 2}}]}}
- {then: [amend: {m: 2}, amend: {m: 1}], expect: {status: waiting, calls: [pay, lock, lock, lock, lock, {input: {input: {i: 2}}}]}}
- {then: [amend: {n: 2}, cancel: true], expect: {status: cancelled, calls: [pay, lock, lock, lock, undo, undo, lock, lock, undo, undo, undo]}}");
}

#[test]
fn amend_looks_inside_a_child() {
    check("", "- {name: a, on_enter: {workflow: stepper, input: '${input}'}, end: succeeded, output: '${result}'}", "
- {then: [amend: {m: 2}, signal: go], expect: {status: succeeded, output: 2, calls: [pay, lock]}}
- {then: [amend: {n: 2}, amend: {n: 3}], expect: {status: waiting, calls: [pay, lock, undo, lock, undo, lock]}}");
}
