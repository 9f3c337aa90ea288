//! A short secret is masked where it was copied to, and not where it happens to be matched.

use belay_core::Command;
use belay_core::history::History;
use belay_protocol::{Outcome, Report};
use serde_json::{Value, json};

use crate::safety::{Driver, project};

fn output(run: &Driver) -> Value {
    run.in_memory.run().line().output.value().clone()
}

fn event(run: &Driver, kind: &str) -> Value {
    let history = History::new(run.in_memory.history(), None);
    let mut events = run.in_memory.history().iter().map(|event| json!(history.event(event)));
    events.find(|event| event["type"] == kind).unwrap()
}

#[test]
fn what_an_expression_made_from_a_pin_is_masked_and_the_rest_is_not() {
    let states = "
- {name: a, on_enter: {call: vault, input: {pin: '${input.code}', amount: '${input.amount}'}}, transitions: [{target: b}]}
- {name: b, on_enter: {call: x}, transitions: [{target: z}]}
- name: z
  end: succeeded
  output:
    copies: ['${input.code}', 'x${input.code}y', '${steps.a.echo}']
    as_number: '${int(input.code)}'
    total: '${input.amount}'
    room: 'room ${input.room}'
    fixed: 1250
    quoted: '${steps.b.price}'
    all: '${input}'";
    let project = project("", states);
    for pin in [json!("1250"), json!(1250)] {
        let mut run = Driver::start(&project, json!({"code": pin, "amount": 1250, "room": "1250"}));
        let input = json!({"code": "***", "amount": 1250, "room": "1250"});
        assert_eq!(event(&run, "RunStarted")["input"], input);
        let task = run.finish(json!({"echo": "it was 1250"}));
        assert_eq!(task.input.value()["pin"], pin);
        run.finish(json!({"price": 1250}));
        let expected = json!({
            "copies": ["***", "x***y", "it was ***"], "as_number": "***",
            "total": 1250, "room": "room 1250", "fixed": 1250, "quoted": 1250, "all": input,
        });
        assert_eq!(output(&run), expected);
        assert_eq!(event(&run, "RunEnded")["output"], expected);
        assert_eq!(event(&run, "SecretsTraced")["holders"], "***");
        run.assert_replays(&project);
        assert_eq!(output(&run.fork(&project, json!({}))), expected);
    }
}

#[test]
fn an_agent_that_was_once_given_the_pin_may_give_it_back() {
    let states = "
- {name: a, on_enter: {call: x, input: {keep: '${input.pin}'}}, transitions: [{target: b}]}
- {name: b, on_enter: {call: x}, end: succeeded, output: '${result}'}";
    let project = project("sensitive: [/pin]", states);
    let mut run = Driver::start(&project, json!({"pin": "1250"}));
    run.finish(json!({}));
    run.finish(json!({"kept": 1250}));
    assert_eq!(output(&run), json!({"kept": "***"}));
}

#[test]
fn a_pin_that_an_agent_makes_leaves_earlier_data_alone() {
    let states = "- {name: a, on_enter: {call: vault}, end: succeeded, output: {n: '${input.n}', code: '${result.pin}'}}";
    let project = project("", states);
    let mut run = Driver::start(&project, json!({"n": 1250}));
    run.finish(json!({"pin": 1250}));
    assert_eq!(output(&run), json!({"n": 1250, "code": "***"}));
}

#[test]
fn a_pin_that_is_marked_only_on_its_way_is_masked_in_the_field_that_it_came_from() {
    let states = "- {name: a, on_enter: {call: vault, input: {pin: '${input.card.trim()}', n: '${input.n}'}}, end: succeeded, output: '${input}'}";
    let project = project("", states);
    let mut run = Driver::start(&project, json!({"card": " 1250", "n": 1250}));
    run.finish(json!({}));
    assert_eq!(output(&run), json!({"card": " ***", "n": 1250}));
}

#[test]
fn the_name_of_a_branch_does_not_change_how_its_error_is_masked() {
    let states = "
- {name: a, on_enter: {parallel: {digest: {call: x, optional: true}}}, transitions: [{target: z}]}
- {name: z, end: succeeded}";
    let project = project("sensitive: [/token]", states);
    let mut run = Driver::start(&project, json!({"token": "hunter2"}));
    let error = Outcome::Error { code: 102, message: "not hunter2".into() };
    let report = Report::new(run.tasks.remove(0).attempt, error);
    run.in_memory.send(Command::Report(report)).unwrap();
    let visits = History::new(run.in_memory.history(), None).visits("z", None).unwrap();
    assert_eq!(visits[0].context.errors["digest"].message, "not ***");
}

#[test]
fn a_long_secret_is_no_coincidence() {
    let project =
        project("sensitive: [/token]", "- {name: a, end: succeeded, output: '${input.text}'}");
    let run = Driver::start(&project, json!({"token": "hunter2", "text": "use hunter2"}));
    assert_eq!(output(&run), "use ***");
}
