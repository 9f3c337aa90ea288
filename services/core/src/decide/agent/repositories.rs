//! Holds `git_open` inside an agent to the repositories that the workflow names.
//!
//! Invariant: nothing that a model wrote can name a repository. So an expression counts only in a
//! workflow that is outside every agent, and inside one only what the project's files spell out.

use std::path::{Component, Path};

use belay_protocol::{Code, Json, StepError};
use belay_spec::Schema;
use belay_spec::expr::Template;
use belay_spec::plan::{ActionKind, CompiledWorkflow};
use serde_json::{Value, json};

use crate::StepId;
use crate::decide::Decider;
use crate::decide::place::scope_of;
use crate::run::ROOT;

const TOOL: &str = "git_open";
const ARGUMENT: &str = "repository";

impl<'a> Decider<'a> {
    /// Refuses a call that would let a model open a repository of its own choice.
    pub(in crate::decide) fn check_repository(
        &self,
        step: StepId,
        input: &Json,
    ) -> Result<(), StepError> {
        let is_checked = self.plan.runs_git_tool(&self.call(step).agent, TOOL)
            && self.run.agents_around(step).next().is_some();
        let wanted = is_checked.then(|| input.field(ARGUMENT)?.value().as_str()).flatten();
        let Some(wanted) = wanted else {
            return Ok(());
        };
        let limits = self.role_limits(step);
        let mut named = self.named_repositories(step);
        named.extend(limits.iter().flat_map(|limit| listed_values(limit)));
        if named.iter().any(|name| folders(name).eq(folders(wanted)))
            || limits.iter().any(|limit| matches_pattern(limit, wanted))
        {
            return Ok(());
        }
        named.sort();
        named.dedup();
        let fix = match named.is_empty() {
            true => "the workflow must open it first, or list it in the agent's role".to_owned(),
            false => format!("open one of {named:?}"),
        };
        let cause = format!("the workflow does not name the repository {wanted:?}; {fix}");
        Err(Code::InvalidInput.error(cause))
    }

    fn named_repositories(&self, step: StepId) -> Vec<String> {
        let opened = self.run.flow_of(ROOT).1.workspace.base.iter();
        let mut named: Vec<_> = opened.map(|base| base.repository.clone()).collect();
        for input in self.plan.workflows.values().flat_map(|it| self.inputs_of_git_open(it)) {
            if let Some(Template::Literal(Value::String(name))) = argument_in(input) {
                named.push(name.clone());
            }
        }
        let contract = &self.agent(&self.call(step).agent).input;
        named.extend(schemas_of(contract, &[ARGUMENT]).into_iter().flat_map(listed_values));

        for flow_step in self.run.lineage(step) {
            let Some(flow) = self.run.steps[&flow_step].as_flow() else { continue };
            let machine = &self.plan.workflows[&flow.workflow];
            if self.run.agents_around(flow_step).next().is_some() {
                let fields = self.repository_fields(machine);
                let schemas = machine.input.iter().flat_map(|input| schemas_of(input, &fields));
                named.extend(schemas.flat_map(listed_values));
                continue;
            }
            let scope = scope_of(self.run, flow_step);
            let arguments = self.inputs_of_git_open(machine).into_iter().filter_map(argument_in);
            let mut values: Vec<_> = arguments.filter_map(|it| it.render(&scope).ok()).collect();
            if machine.input_fields().contains(&ARGUMENT) {
                values.push(flow.input.value()[ARGUMENT].clone());
            }
            named.extend(values.iter().filter_map(Value::as_str).map(str::to_owned));
        }
        named
    }

    /// Lists the limits that the roles of the enclosing agents put on the repository.
    fn role_limits(&self, step: StepId) -> Vec<&'a Value> {
        let mut limits = Vec::new();
        for (id, _) in self.run.agents_around(step) {
            let (conversation, agent) = self.conversation(id);
            for (tool, limit) in agent.tools_of(conversation.input.role.as_deref()) {
                let fields = match self.plan.workflows.get(tool) {
                    _ if self.plan.runs_git_tool(tool, TOOL) => vec![ARGUMENT],
                    Some(machine) => self.repository_fields(machine),
                    None => continue,
                };
                limits.extend(limit.into_iter().flat_map(|limit| schemas_of(limit, &fields)));
            }
        }
        limits
    }

    fn inputs_of_git_open(&self, machine: &'a CompiledWorkflow) -> Vec<&'a Template> {
        let inputs = machine.actions().filter_map(|action| match &action.kind {
            ActionKind::Call { agent, input } if self.plan.runs_git_tool(agent, TOOL) => {
                Some(input)
            }
            _ => None,
        });
        inputs.collect()
    }

    /// Lists the fields of a workflow's input that it passes to `git_open` as the repository.
    fn repository_fields(&self, machine: &'a CompiledWorkflow) -> Vec<&'a str> {
        let arguments = self.inputs_of_git_open(machine).into_iter().filter_map(argument_in);
        let reads = arguments.flat_map(|it| it.expressions("")).flat_map(|(_, it)| it.reads());
        reads.filter_map(|(variable, field)| field.filter(|_| variable == "input")).collect()
    }
}

fn argument_in(input: &Template) -> Option<&Template> {
    let Template::Map(fields) = input else { return None };
    fields.iter().find(|(name, _)| name == ARGUMENT).map(|(_, argument)| argument)
}

fn schemas_of<'s>(schema: &'s Schema, fields: &[&str]) -> Vec<&'s Value> {
    let properties = schema.properties().into_iter().filter(|(name, _)| fields.contains(name));
    properties.flat_map(|(_, facets)| facets).collect()
}

fn listed_values(schema: &Value) -> Vec<String> {
    let choices = schema["enum"].as_array().into_iter().flatten();
    let values = choices.chain([&schema["const"], &schema["default"]]);
    values.filter_map(Value::as_str).map(str::to_owned).collect()
}

fn matches_pattern(limit: &Value, path: &str) -> bool {
    let schema = limit.get("pattern").map(|pattern| Schema::compile(&json!({"pattern": pattern})));
    schema.is_some_and(|schema| schema.is_ok_and(|it| it.validate(&Json::of(&path)).is_ok()))
        && folders(path).all(|folder| folder != Component::ParentDir)
}

/// Splits a path so that `repo`, `./repo` and `repo/` compare as equal.
fn folders(path: &str) -> impl Iterator<Item = Component<'_>> {
    Path::new(path).components().filter(|folder| *folder != Component::CurDir)
}
