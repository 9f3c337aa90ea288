//! Compiles what users wrote into a plan, and collects every error on the way.

use serde_json::{Value, json};

use super::{Action, ActionKind, Agent, CompiledWorkflow, State, Transition};
use crate::expr::{Expression, Template, pointer_token};
use crate::schema::InvalidSchema;
use crate::units::Duration;
use crate::{Schema, files};

const DEFAULT_MAX_STEPS: u32 = 10_000;
const DEFAULT_MAX_PARALLEL: usize = 64;

/// An error in a workflow or a contract, with its fix.
#[derive(Debug)]
pub struct SpecError {
    /// Where the error is, as a JSON pointer into the file.
    pub at: String,
    pub cause: String,
    pub fix: String,
}

impl SpecError {
    /// Creates an error at a JSON pointer.
    pub fn new(at: impl Into<String>, cause: impl ToString, fix: impl Into<String>) -> Self {
        Self { at: at.into(), cause: cause.to_string(), fix: fix.into() }
    }
}

/// Compiles workflows and contracts, and continues past errors so that all are found.
#[derive(Default)]
pub struct Compiler {
    pub errors: Vec<SpecError>,
}

impl Compiler {
    /// Compiles a contract, or returns `None` if one of its schemas is invalid.
    pub fn agent(&mut self, contract: &files::Contract) -> Option<Agent> {
        let input = self.schema(&contract.input_schema, "/input_schema");
        let output = self.schema(&contract.output_schema, "/output_schema");
        let condition = contract.approval.as_ref().and_then(files::Approval::condition);
        let approval_condition = condition.and_then(|it| self.condition(it, "/approval/when"));
        Some(Agent {
            contract: contract.clone(),
            input: input?,
            output: output?,
            approval_condition,
        })
    }

    /// Compiles a workflow, leaving out the parts that have errors.
    pub fn workflow(&mut self, workflow: &files::Workflow) -> CompiledWorkflow {
        let mut compiled = CompiledWorkflow {
            description: workflow.description.clone(),
            input: workflow.input_schema.as_ref().and_then(|s| self.schema(s, "/input_schema")),
            max_steps: workflow.max_steps.map_or(DEFAULT_MAX_STEPS, u32::from),
            sensitive: workflow.sensitive.clone(),
            sensitive_inputs: Default::default(),
            key: workflow.key.as_ref().map(|it| self.template(it, "", "key")),
            priority: workflow.priority.as_ref().map(|it| self.template(it, "", "priority")),
            subject: workflow.subject.as_ref().map(|it| self.template(it, "", "subject")),
            labels: (workflow.labels.iter())
                .map(|(name, it)| {
                    (name.clone(), self.template(it, "/labels", &pointer_token(name)))
                })
                .collect(),
            initial: workflow.initial_state.clone(),
            states: Default::default(),
        };
        for (name, subschemas) in compiled.input.iter().flat_map(Schema::properties) {
            if let Err(cause) = Schema::columns(&subschemas) {
                let at = format!("/input_schema/properties/{name}/x-columns");
                self.errors.push(SpecError::new(at, cause, "write it as [Order, [Site, Number]]"));
            }
        }
        for (index, state) in workflow.states.iter().enumerate() {
            let at = format!("/states/{index}");
            let compiled_state = self.state(state, &at);
            if compiled.states.contains_key(&state.name) {
                let cause = format!("there are two states named `{}`", state.name);
                self.errors.push(SpecError::new(format!("{at}/name"), cause, "rename one of them"));
            } else {
                compiled.states.insert(state.name.clone(), compiled_state);
            }
        }
        compiled
    }

    fn state(&mut self, state: &files::State, at: &str) -> State {
        let transitions = (state.transitions.iter().enumerate())
            .map(|(index, transition)| {
                let at = format!("{at}/transitions/{index}/cond");
                let cond = transition.cond.as_ref().and_then(|cond| self.condition(cond, &at));
                Transition { target: transition.target.clone(), cond }
            })
            .collect();
        State {
            action: state.on_enter.as_ref().and_then(|a| self.action(a, &format!("{at}/on_enter"))),
            transitions,
            handlers: state.on_error.clone(),
            end: state.end,
            output: self.template(state.output.as_ref().unwrap_or(&Value::Null), at, "output"),
        }
    }

    pub(crate) fn condition(&mut self, cond: &Value, at: &str) -> Option<Expression> {
        let source = cond.as_str().map_or_else(|| cond.to_string(), str::to_owned);
        let fix = match source.trim_start().starts_with("${") {
            true => "a condition is bare CEL: leave out the ${ and }",
            false => "correct the expression",
        };
        Expression::compile(&source).map_err(|e| self.errors.push(SpecError::new(at, e, fix))).ok()
    }

    fn action(&mut self, action: &files::Action, at: &str) -> Option<Action> {
        self.one_kind(action, at)?;
        let null = Value::Null;
        let empty = json!({});
        let input = action.input.as_ref().unwrap_or(&empty);
        let kind = if let Some(agent) = action.call.clone() {
            ActionKind::Call { agent, input: self.template(input, at, "input") }
        } else if let Some(workflow) = action.workflow.clone() {
            ActionKind::Child { workflow, input: self.template(input, at, "input") }
        } else if let Some(branches) = &action.parallel {
            if branches.is_empty() {
                let fix = "add one as `NAME: {call: AGENT}`";
                self.errors.push(SpecError::new(at, "`parallel` has no branches", fix));
            }
            let branches = branches.iter().filter_map(|(name, branch)| {
                let at = format!("{at}/parallel/{}", pointer_token(name));
                Some((name.clone(), self.action(branch, &at)?))
            });
            let branches = branches.collect();
            let join = action.join.unwrap_or_default();
            ActionKind::Parallel { branches, join }
        } else if let Some(items) = &action.for_each {
            let Some(each) = &action.each else {
                let fix = "add `do:` with the action for each item";
                self.errors.push(SpecError::new(at, "`for_each` has nothing to do", fix));
                return None;
            };
            ActionKind::ForEach {
                items: self.template(items, at, "for_each"),
                each: Box::new(self.action(each, &format!("{at}/do"))?),
                max_parallel: action
                    .max_parallel
                    .map_or(DEFAULT_MAX_PARALLEL, |n| n.get() as usize),
            }
        } else if let Some(agent) = &action.agent {
            ActionKind::Agent(Box::new(self.agent_loop(agent, &format!("{at}/agent"))))
        } else if let Some(topic) = &action.publish {
            self.publish(action, topic, at)
        } else if let Some(duration) = &action.sleep {
            ActionKind::Sleep { duration: self.duration(duration, at, "sleep") }
        } else {
            let schema = action.schema.as_ref();
            ActionKind::Wait {
                signal: action.wait.clone()?,
                schema: schema.and_then(|s| self.schema(s, &format!("{at}/schema"))).map(Box::new),
                prompt: self.template(&action.prompt.clone().into(), at, "prompt"),
                timeout: self.duration(action.timeout.as_ref().unwrap_or(&null), at, "timeout"),
            }
        };
        Some(Action { kind, optional: action.optional })
    }

    /// Checks that an action is of exactly one kind, and has only that kind's keys.
    fn one_kind(&mut self, action: &files::Action, at: &str) -> Option<()> {
        const KINDS: [(&str, &[&str]); 8] = [
            ("call", &["input"]),
            ("workflow", &["input"]),
            ("parallel", &["join"]),
            ("for_each", &["do", "max_parallel"]),
            ("sleep", &[]),
            ("agent", &[]),
            ("publish", &["key", "value", "headers", "format", "key_format", "reveal"]),
            ("wait", &["schema", "prompt", "timeout"]),
        ];
        let written = serde_json::to_value(action).ok()?;
        let kinds: Vec<_> = KINDS.iter().filter(|(kind, _)| written.get(kind).is_some()).collect();
        let [(kind, own_keys)] = kinds[..] else {
            let cause = if kinds.is_empty() { "does nothing" } else { "does several things" };
            let fix = "give it exactly one of call, workflow, parallel, for_each, sleep, wait, agent and publish";
            self.errors.push(SpecError::new(at, format!("this action {cause}"), fix));
            return None;
        };
        for key in written.as_object()?.keys() {
            if key != kind && key != "optional" && !own_keys.contains(&key.as_str()) {
                let cause = format!("`{key}` has no meaning beside `{kind}`");
                self.errors.push(SpecError::new(format!("{at}/{key}"), cause, "remove it"));
            }
        }
        Some(())
    }

    fn duration(&mut self, written: &Value, at: &str, key: &str) -> Template {
        let template = self.template(written, at, key);
        if let Template::Literal(fixed) = &template
            && !fixed.is_null()
            && let Err(cause) = Duration::try_from(fixed.clone())
        {
            self.errors.push(SpecError::new(
                format!("{at}/{key}"),
                cause,
                "write a number and a unit",
            ));
        }
        template
    }

    pub(crate) fn template(&mut self, source: &Value, at: &str, key: &str) -> Template {
        Template::compile(source, &format!("{at}/{key}"), &mut |at, cause| {
            self.errors.push(SpecError::new(at, cause, "correct the expression"));
        })
    }

    pub(super) fn schema(&mut self, source: &Value, at: &str) -> Option<Schema> {
        let report = |error: InvalidSchema| {
            let cause = format!("this is not a valid JSON Schema: {error}");
            let fix = "correct the schema; a `$ref` must point inside it";
            self.errors.push(SpecError::new(format!("{at}{}", error.at), cause, fix));
        };
        Schema::compile(source).map_err(report).ok()
    }
}
