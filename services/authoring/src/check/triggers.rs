//! Checks a workflow's triggers against what they can read, and against what they send to.

use belay_spec::expr::{SCHEDULED_AT, Template};
use belay_spec::plan::{DEFAULT_STEER, SpecError};
use belay_spec::suggest::choose_among;
use belay_spec::trigger::{Schedule, TopicTrigger, TriggerAction, Triggers};
use belay_spec::{Action, Workflow};

use super::Library;
use super::compatibility::mismatches;
use super::infer::{Inference, TypeEnv};
use super::shape::{Shape, Types};

pub(super) fn check(
    workflow: &Workflow,
    triggers: &Triggers,
    library: &Library,
    errors: &mut Vec<SpecError>,
) {
    let at = |name: &str| {
        let index = workflow.triggers.iter().position(|written| written.name == name);
        format!("/triggers/{}", index.unwrap_or(0))
    };
    for schedule in &triggers.schedules {
        check_schedule(schedule, workflow, &at(&schedule.name), errors);
    }
    for trigger in &triggers.topics {
        check_topic_trigger(trigger, workflow, library, &at(&trigger.name), errors);
    }
}

fn check_schedule(schedule: &Schedule, workflow: &Workflow, at: &str, errors: &mut Vec<SpecError>) {
    let env = TypeEnv { variables: vec![(SCHEDULED_AT, Shape::Any)], present: Default::default() };
    let at = format!("{at}/input");
    check_input(&env.template(&schedule.input, &at, errors), workflow, &at, errors);
    let Template::Map(fields) = &schedule.input else { return };
    let is_fixed = |id: &Template| matches!(id, Template::Literal(id) if !id.is_null());
    if fields.iter().any(|(name, id)| name == "id" && is_fixed(id)) {
        let cause = "every time would be the same run, so only the first would start";
        let fix = "leave `id` out, or make it from `scheduled_at`";
        errors.push(SpecError::new(format!("{at}/id"), cause, fix));
    }
}

fn check_topic_trigger(
    trigger: &TopicTrigger,
    workflow: &Workflow,
    library: &Library,
    at: &str,
    errors: &mut Vec<SpecError>,
) {
    let variables =
        vec![("value", Shape::Any), ("key", Shape::Any), ("headers", Shape::Of(Types::OBJECT))];
    let env = TypeEnv { variables, present: Default::default() };
    if let Some(when) = &trigger.when {
        let at = format!("{at}/when");
        let shape = Inference { at: at.clone(), errors }.infer(when.syntax(), &env);
        require(&shape, Types::BOOLEAN, &at, errors);
    }
    for (key, template) in trigger.templates() {
        let at = format!("{at}/{key}");
        let shape = env.template(template, &at, errors);
        match (key, &trigger.action) {
            ("input", _) => check_input(&shape, workflow, &at, errors),
            ("run", _) => require(&shape, Types::STRING.or(Types::INTEGER), &at, errors),
            (_, TriggerAction::Signal { .. }) => {}
            _ => check_patch(&shape, workflow, &at, errors),
        }
    }
    if let TriggerAction::Signal { signal, .. } = &trigger.action {
        check_signal(signal, workflow, library, &format!("{at}/signal"), errors);
    }
}

fn require(shape: &Shape, wanted: Types, at: &str, errors: &mut Vec<SpecError>) {
    if !shape.types().overlaps(wanted) {
        let cause = format!("this is of type {}", shape.types().describe());
        errors.push(SpecError::new(at, cause, format!("make it of type {}", wanted.describe())));
    }
}

fn check_input(input: &Shape, workflow: &Workflow, at: &str, errors: &mut Vec<SpecError>) {
    require(input, Types::OBJECT, at, errors);
    let schema = workflow.input_schema.iter().filter(|_| input.types().overlaps(Types::OBJECT));
    for mismatch in schema.flat_map(|schema| mismatches(input, schema)) {
        let cause = format!("the input does not fit `{}`: {}", workflow.name, mismatch.cause);
        let fix = "correct the trigger's input, or the workflow's input_schema";
        errors.push(SpecError::new(format!("{at}{}", mismatch.at), cause, fix));
    }
}

fn check_patch(patch: &Shape, workflow: &Workflow, at: &str, errors: &mut Vec<SpecError>) {
    require(patch, Types::OBJECT, at, errors);
    let input = workflow.input_schema.as_ref().map_or(Shape::Any, Shape::of);
    for name in patch.listed() {
        if let Err(known) = input.field(name) {
            let cause = format!("the input of `{}` has no field `{name}`", workflow.name);
            errors.push(SpecError::new(format!("{at}/{name}"), cause, choose_among(name, known)));
        }
    }
}

fn check_signal(
    signal: &str,
    workflow: &Workflow,
    library: &Library,
    at: &str,
    errors: &mut Vec<SpecError>,
) {
    let definition = library.definition(&workflow.name);
    let actions = definition.workflows.values().flat_map(Workflow::actions);
    let known: Vec<_> = actions.filter_map(signal_of).collect();
    if !known.contains(&signal) {
        let cause = format!("`{}` never waits for a signal `{signal}`", workflow.name);
        errors.push(SpecError::new(at, cause, choose_among(signal, known)));
    }
}

fn signal_of(action: &Action) -> Option<&str> {
    let steering = action.agent.as_ref().map(|it| it.steer.as_deref().unwrap_or(DEFAULT_STEER));
    action.wait.as_deref().or(steering)
}
