//! Checks the data along every path of a workflow against the contracts' schemas.

use std::collections::HashMap;

use belay_spec::expr::{NOW, pointer_token};
use belay_spec::plan::{Action, ActionKind, CompiledWorkflow, PUBLISH_AGENT, SpecError, State};
use belay_spec::{End, Join, Workflow};
use indexmap::IndexMap;
use serde_json::Value;

use super::compatibility::mismatches;
use super::infer::{Inference, TypeEnv};
use super::presence::{Presence, result_path};
use super::shape::{Shape, Types};
use super::{Library, order, typos};

pub(super) fn check(
    workflow: &Workflow,
    compiled: &CompiledWorkflow,
    library: &Library,
    errors: &mut Vec<SpecError>,
) {
    let flow = Dataflow { library };
    let results: IndexMap<_, _> = (workflow.states.iter())
        .filter(|state| state.on_enter.is_some())
        .map(|state| {
            let action = compiled.states[&state.name].action.as_ref();
            (state.name.as_str(), action.map_or(Shape::Any, |action| flow.result(action)))
        })
        .collect();
    let variables = variables(workflow, compiled, &results);
    // The workflow's own keys may read any step, since they have no value until it is there.
    let present = results.keys().map(|state| result_path(state)).collect();
    order::check(compiled, &TypeEnv { variables: variables.clone(), present }, errors);
    let presence = Presence::of(compiled, |state| results.contains_key(state));
    let written = workflow.states.iter().enumerate().rev();
    let positions: HashMap<_, _> = written.map(|(index, state)| (&state.name, index)).collect();
    for (index, (name, state)) in compiled.states.iter().enumerate() {
        // An unreachable state has been reported already, and nothing is known about its data.
        let Some(present) = presence.on_entry(index, state) else { continue };
        let at = format!("/states/{}", positions[name]);
        let mut env = TypeEnv { variables: read_by(state, &variables, &results), present };
        if let Some(action) = &state.action {
            flow.check_action(action, &format!("{at}/on_enter"), &env, errors);
        }
        if let Some(result) = results.get(name.as_str()) {
            env = env.with("result", result.clone());
            env.present.insert(result_path(name));
        }
        env.template(&state.output, &format!("{at}/output"), errors);
        check_conditions(state, &at, env, errors);
    }
}

/// Narrows the variables to what a state reads, since copying all of them for each state would take
/// quadratic time.
fn read_by<'a>(
    state: &State,
    variables: &[(&'a str, Shape<'a>)],
    results: &IndexMap<&'a str, Shape<'a>>,
) -> Vec<(&'a str, Shape<'a>)> {
    let expressions = state.expressions();
    let narrowed = variables.iter().map(|(name, shape)| {
        let reads = expressions.iter().flat_map(|it| it.reads()).filter(|(read, _)| read == name);
        let fields: Vec<_> = reads.map(|(_, field)| field).collect();
        let named = fields.iter().map(|field| results.get_key_value((*field)?));
        let named = named.map(|found| found.map(|(state, result)| (*state, result.clone())));
        let shape = match named.collect::<Option<_>>() {
            _ if fields.is_empty() => Shape::Any,
            Some(named) if *name == "steps" => Shape::Object(named),
            _ => shape.clone(),
        };
        (*name, shape)
    });
    narrowed.collect()
}

fn variables<'a>(
    workflow: &'a Workflow,
    compiled: &'a CompiledWorkflow,
    results: &IndexMap<&'a str, Shape<'a>>,
) -> Vec<(&'a str, Shape<'a>)> {
    let integer = Shape::Of(Types::INTEGER);
    let error = Shape::Object(vec![
        ("code", integer.clone()),
        ("name", Shape::STRING),
        ("message", Shape::STRING),
    ]);
    let branches: Vec<_> = (compiled.actions())
        .flat_map(|action| match &action.kind {
            ActionKind::Parallel { branches, .. } => branches.keys().map(String::as_str).collect(),
            _ => vec![],
        })
        .collect();
    let named = |names: &[&'a str], shape: Shape<'a>| match workflow
        .actions()
        .iter()
        .any(|a| a.for_each.is_some())
    {
        true => Shape::Any, // items go by their index
        false => Shape::Object(names.iter().map(|name| (*name, shape.clone())).collect()),
    };
    let with_states = [branches.clone(), results.keys().copied().collect()].concat();
    vec![
        ("input", workflow.input_schema.as_ref().map_or(Shape::Any, Shape::of)),
        ("steps", Shape::Object(results.clone().into_iter().collect())),
        ("errors", named(&branches, Shape::Any)),
        ("stale", named(&with_states, Shape::BOOLEAN)),
        ("error", error),
        ("visits", integer),
        (NOW, Shape::Any),
        ("run", Shape::Object(vec![("id", Shape::STRING)])),
    ]
}

fn check_conditions<'a>(
    state: &'a State,
    at: &str,
    mut env: TypeEnv<'a>,
    errors: &mut Vec<SpecError>,
) {
    for (index, transition) in state.transitions.iter().enumerate() {
        let Some(cond) = &transition.cond else { continue };
        let at = format!("{at}/transitions/{index}/cond");
        let types = Inference { at: at.clone(), errors }.infer(cond.syntax(), &env).types();
        if !types.overlaps(Types::BOOLEAN) {
            let cause =
                format!("`{}` is of type {}, never true or false", cond.source(), types.describe());
            errors.push(SpecError::new(at, cause, "compare it with something"));
        }
        env = env.assuming(cond.syntax(), false);
    }
}

struct Dataflow<'a> {
    library: &'a Library<'a>,
}

impl<'a> Dataflow<'a> {
    fn result(&self, action: &'a Action) -> Shape<'a> {
        match &action.kind {
            ActionKind::Call { agent, .. } => self
                .library
                .contracts
                .get(agent)
                .map_or(Shape::Any, |c| Shape::of(&c.output_schema)),
            ActionKind::Child { workflow, .. } => {
                self.library.workflows.get(workflow).and_then(written_output).unwrap_or(Shape::Any)
            }
            ActionKind::Parallel { branches, join: Join::All } => Shape::Object(
                branches
                    .iter()
                    .map(|(name, branch)| (name.as_str(), self.result(branch)))
                    .collect(),
            ),
            ActionKind::Parallel { branches, .. } => {
                let outputs: Vec<_> = branches.values().map(|branch| self.result(branch)).collect();
                let fields = [
                    ("branch", Shape::STRING),
                    ("output", one_of(&outputs)),
                    ("scores", Shape::Any),
                ];
                Shape::Object(fields.into())
            }
            ActionKind::ForEach { each, .. } => Shape::List(Box::new(self.result(each))),
            ActionKind::Sleep { .. } => Shape::Of(Types::NULL),
            ActionKind::Wait { schema, .. } => {
                schema.as_ref().map_or(Shape::Any, |s| Shape::of(s.source()))
            }
            ActionKind::Agent(agent) => {
                let answer = agent.output.as_ref().map_or(Shape::STRING, |s| Shape::of(s.source()));
                let counts = ["steps", "tokens", "input_tokens", "output_tokens"]
                    .map(|name| (name, Shape::Of(Types::INTEGER)));
                let usage = counts.into_iter().chain([("cost", Shape::Of(Types::NUMBER))]);
                Shape::Object(vec![("answer", answer), ("usage", Shape::Object(usage.collect()))])
            }
        }
    }

    fn check_action(
        &self,
        action: &'a Action,
        at: &str,
        env: &TypeEnv<'a>,
        errors: &mut Vec<SpecError>,
    ) {
        if let ActionKind::Call { agent, input } = &action.kind
            && agent == PUBLISH_AGENT
        {
            env.template(input, at, errors);
            return;
        }
        let templates = action.templates().into_iter();
        let shapes: Vec<_> =
            templates.map(|(key, t)| env.template(t, &format!("{at}/{key}"), errors)).collect();
        let mut require = |schema: Option<&Value>, callee: &str| {
            for mismatch in schema.iter().flat_map(|schema| mismatches(&shapes[0], schema)) {
                let cause = format!("the input does not fit `{callee}`: {}", mismatch.cause);
                let fix = format!("correct the input, or the input_schema of `{callee}`");
                errors.push(SpecError::new(format!("{at}/input{}", mismatch.at), cause, fix));
            }
        };
        match &action.kind {
            ActionKind::Call { agent, .. } => {
                let Some(contract) = self.library.contracts.get(agent) else { return };
                require(Some(&contract.input_schema), agent);
                // If the contract lists no fields, only this input can show whether the fallbacks
                // fit.
                let is_open = Shape::of(&contract.input_schema).listed().is_empty();
                for fallback in contract.fallback.iter().filter(|_| is_open) {
                    require(
                        self.library.contracts.get(fallback).map(|c| &c.input_schema),
                        fallback,
                    );
                }
            }
            ActionKind::Child { workflow, .. } => {
                let child = self.library.workflows.get(workflow);
                require(child.and_then(|child| child.input_schema.as_ref()), workflow);
            }
            ActionKind::Parallel { branches, .. } => {
                for (name, branch) in branches {
                    self.check_action(
                        branch,
                        &format!("{at}/parallel/{}", pointer_token(name)),
                        env,
                        errors,
                    );
                }
            }
            ActionKind::ForEach { each, .. } => {
                if !shapes[0].types().overlaps(Types::ARRAY) {
                    let cause =
                        format!("`for_each` gets a value of type {}", shapes[0].types().describe());
                    errors.push(SpecError::new(
                        format!("{at}/for_each"),
                        cause,
                        "give it a list, as \"${…}\"",
                    ));
                }
                self.check_action(
                    each,
                    &format!("{at}/do"),
                    &env.with("item", shapes[0].item()),
                    errors,
                );
            }
            ActionKind::Wait { schema: Some(schema), .. } => {
                typos::check_schema(schema.source(), &format!("{at}/schema"), errors);
            }
            ActionKind::Agent(agent) => agent.output.iter().for_each(|schema| {
                typos::check_schema(schema.source(), &format!("{at}/agent/output_schema"), errors);
            }),
            ActionKind::Sleep { .. } | ActionKind::Wait { .. } => {}
        }
    }
}

/// Returns the fields of a child workflow's output, if each of its successful ends writes them out.
fn written_output(child: &Workflow) -> Option<Shape<'_>> {
    let ends = child.states.iter().filter(|state| state.end == Some(End::Succeeded));
    let outputs: Vec<_> =
        ends.map(|end| end.output.as_ref()?.as_object()).collect::<Option<_>>()?;
    let names = outputs.into_iter().flat_map(|output| output.keys());
    Some(Shape::Object(names.map(|name| (name.as_str(), Shape::Any)).collect()))
}

/// Returns a shape that has a field only if one of these shapes may have it.
fn one_of<'a>(shapes: &[Shape<'a>]) -> Shape<'a> {
    let lists_all = |shape: &Shape| shape.types() == Types::OBJECT && shape.field("\0").is_err();
    match shapes.iter().all(lists_all) {
        true => Shape::Object(
            shapes.iter().flat_map(Shape::listed).map(|name| (name, Shape::Any)).collect(),
        ),
        false => Shape::Any,
    }
}
