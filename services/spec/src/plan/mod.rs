//! A plan is a definition compiled for running, with its schemas built and its expressions parsed.
//!
//! Invariant: compiling refuses only what could not run at all. Advice belongs in `check`, so
//! that a stricter check never strands a stored run.

mod agent;
mod compile;
mod http;
mod publish;
mod runners;
mod sensitive;
mod sensitive_results;

use std::collections::{BTreeMap, BTreeSet};

use belay_protocol::{Code, Json, StepError};
use indexmap::IndexMap;

use crate::expr::{Expression, Template};
use crate::suggest::typo_of;
use crate::{Approval, Approvers, Contract, Definition, End, Handler, Join, LlmRunner, Schema};

pub use agent::{DEFAULT_STEER, Loop, OWN_TOOLS, PLAN_TOOL, RECALL_TOOL};
pub use compile::{Compiler, SpecError};
pub use http::{BodyFormat, HttpTemplate};
pub use publish::PUBLISH_AGENT;

/// Why a stored definition cannot be compiled.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("{at}: {cause}")]
    Invalid { at: String, cause: String },
    #[error("it lacks its own workflow, `{0}`")]
    NoRoot(String),
}

/// A field of a patch that looks like a typo of one of the input's fields.
#[derive(Debug, thiserror::Error)]
#[error("the input has no field `{name}`; did you mean `{meant}`?")]
pub struct MisspeltField {
    name: String,
    meant: String,
}

/// A compiled definition, which holds everything needed to decide for a run.
#[derive(Debug)]
pub struct Plan {
    hash: String,
    definition: Json,
    root: String,
    pub workflows: BTreeMap<String, CompiledWorkflow>,
    pub agents: BTreeMap<String, Agent>,
    /// The agents that are tools of MCP servers.
    pub mcp_tools: BTreeSet<String>,
    prompts: BTreeMap<String, LlmRunner>,
    sensitive: Vec<String>,
    git_wrappers: BTreeMap<String, String>,
}

/// A contract with its compiled schemas.
#[derive(Debug)]
pub struct Agent {
    pub contract: Contract,
    pub input: Schema,
    pub output: Schema,
    /// Says which calls need approval, if not all do.
    pub approval_condition: Option<Expression>,
}

/// A workflow with its schemas and expressions compiled.
#[derive(Debug)]
pub struct CompiledWorkflow {
    pub description: Option<String>,
    pub input: Option<Schema>,
    pub max_steps: u32,
    pub sensitive: Vec<String>,
    /// The `sensitive` pointers, plus the input fields that are passed straight to a sensitive
    /// field.
    pub sensitive_inputs: BTreeSet<String>,
    pub key: Option<Template>,
    pub priority: Option<Template>,
    pub subject: Option<Template>,
    pub labels: Vec<(String, Template)>,
    pub initial: String,
    pub states: IndexMap<String, State, ahash::RandomState>,
}

/// A compiled state of a workflow.
#[derive(Debug)]
pub struct State {
    pub action: Option<Action>,
    pub transitions: Vec<Transition>,
    pub handlers: Vec<Handler>,
    pub end: Option<End>,
    pub output: Template,
}

/// A compiled transition, which always holds if it has no condition.
#[derive(Debug)]
pub struct Transition {
    pub target: String,
    pub cond: Option<Expression>,
}

/// A compiled action. If an `optional` branch fails, its output is null.
#[derive(Debug)]
pub struct Action {
    pub kind: ActionKind,
    pub optional: bool,
}

/// What an action does, with its compiled arguments.
#[derive(Debug)]
pub enum ActionKind {
    Call { agent: String, input: Template },
    Child { workflow: String, input: Template },
    Parallel { branches: IndexMap<String, Action>, join: Join },
    ForEach { items: Template, each: Box<Action>, max_parallel: usize },
    Sleep { duration: Template },
    Wait { signal: String, schema: Option<Box<Schema>>, prompt: Template, timeout: Template },
    Agent(Box<Loop>),
}

impl Plan {
    /// Compiles a definition as the log holds it.
    pub fn load(definition: Json) -> Result<Self, LoadError> {
        let parsed: Definition = serde_json::from_str(definition.text())?;
        let mut compiler = Compiler::default();
        let agents = (parsed.contracts.iter())
            .filter_map(|(name, contract)| Some((name.clone(), compiler.agent(contract)?)))
            .map(|(name, agent)| (name, agent.run_as_in(&parsed)))
            .collect();
        let workflows: BTreeMap<_, _> = (parsed.workflows.iter())
            .map(|(name, workflow)| (name.clone(), compiler.workflow(workflow)))
            .collect();
        if let Some(SpecError { at, cause, .. }) = compiler.errors.into_iter().next() {
            return Err(LoadError::Invalid { at, cause });
        }
        if !workflows.contains_key(&parsed.root) {
            return Err(LoadError::NoRoot(parsed.root));
        }
        let of_contracts = parsed.contracts.into_values().flat_map(|it| it.sensitive);
        let of_workflows = parsed.workflows.into_values().flat_map(|it| it.sensitive);
        let mut plan = Self {
            sensitive: of_contracts.chain(of_workflows).collect(),
            mcp_tools: parsed.mcp_tools,
            prompts: parsed.prompts,
            git_wrappers: parsed.git_wrappers,
            hash: Self::hash_of(&definition),
            definition,
            root: parsed.root,
            workflows,
            agents,
        };
        if !plan.sensitive.is_empty() {
            plan.find_sensitive_inputs();
        }
        Ok(plan)
    }

    /// Hashes a definition. It does not use [`Json::digest`], because the order of branches is part
    /// of a workflow's meaning.
    pub fn hash_of(definition: &Json) -> String {
        belay_protocol::json::digest(&[definition.text()])
    }

    /// Returns the hash by which runs are pinned to this plan.
    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// Returns the definition as the log stores it.
    pub fn definition(&self) -> &Json {
        &self.definition
    }

    /// Returns the name of the root workflow.
    pub fn workflow(&self) -> &str {
        &self.root
    }

    /// Returns the workflow that the plan's runs are of.
    pub fn root(&self) -> &CompiledWorkflow {
        &self.workflows[&self.root]
    }

    /// Returns the root workflow's input schema, if it has one.
    pub fn input_schema(&self) -> Option<&Schema> {
        self.workflows[&self.root].input.as_ref()
    }

    /// Returns the input schema of the agent or the child workflow that an action calls.
    pub fn input_schema_of(&self, action: &ActionKind) -> Option<&Schema> {
        match action {
            ActionKind::Call { agent, .. } => Some(&self.agents[agent].input),
            ActionKind::Child { workflow, .. } => self.workflows[workflow].input.as_ref(),
            _ => None,
        }
    }

    /// Lists the contracts that the plan can reach.
    pub fn contracts(&self) -> impl Iterator<Item = &Contract> {
        self.agents.values().map(|agent| &agent.contract)
    }

    /// Returns the `sensitive` pointers of all the plan's workflows and contracts.
    pub fn sensitive(&self) -> &[String] {
        &self.sensitive
    }

    /// Returns the version of an agent's contract.
    pub fn version_of(&self, agent: &str) -> Option<&str> {
        Some(&self.agents.get(agent)?.contract.version.0)
    }

    /// Returns an `llm` agent's prompt as it was when the plan was defined.
    pub fn prompt_of(&self, agent: &str) -> Option<&LlmRunner> {
        self.prompts.get(agent)
    }

    /// Refuses a patch with a misspelt field. It would add a new field, and the run would continue
    /// with the old value of the intended one.
    pub fn check_patch(&self, input: &Json, patch: &Json) -> Result<(), MisspeltField> {
        let listed =
            self.input_schema().into_iter().flat_map(Schema::properties).map(|(name, _)| name);
        let given = input.fields().into_iter().flatten().map(|(name, _)| name.as_str());
        let known: Vec<_> = listed.chain(given).chain(self.input_fields()).collect();
        let mut patched = patch.fields().into_iter().flatten().map(|(name, _)| name);
        match patched.find_map(|name| Some((name, typo_of(name, known.iter().copied())?))) {
            Some((name, meant)) => {
                Err(MisspeltField { name: name.clone(), meant: meant.to_owned() })
            }
            None => Ok(()),
        }
    }

    /// Lists the fields of `input` that the root workflow's expressions name.
    pub fn input_fields(&self) -> Vec<&str> {
        self.workflows[&self.root].input_fields()
    }
}

impl CompiledWorkflow {
    /// Lists all the workflow's actions, at any depth.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.states.values().filter_map(|state| state.action.as_ref()).flat_map(Action::tree)
    }

    /// Lists the fields of `input` that the workflow's expressions name.
    pub fn input_fields(&self) -> Vec<&str> {
        let own = self.labels.iter().map(|(_, label)| label).chain(&self.key).chain(&self.priority);
        let own = own.chain(&self.subject);
        let own = own.flat_map(|template| template.expressions("")).map(|(_, it)| it);
        let expressions = self.states.values().flat_map(State::expressions).chain(own);
        let reads = expressions.flat_map(Expression::reads);
        reads.filter_map(|(variable, field)| field.filter(|_| variable == "input")).collect()
    }
}

impl Agent {
    /// Lists who is asked to approve a call, in turn.
    pub fn approvers(&self) -> &[Approvers] {
        self.contract.approval.as_ref().map_or(&[], Approval::approvers)
    }

    /// Turns an error code that the agent reported into an error with the name from its contract.
    pub fn error(&self, code: i64, message: &str) -> StepError {
        match self.contract.error_codes.iter().find(|declared| declared.code == code) {
            Some(declared) if message.is_empty() => {
                StepError::new(code, &declared.name, declared.description.as_deref().unwrap_or(""))
            }
            Some(declared) => StepError::new(code, &declared.name, message),
            None => Code::Unknown.error(format!("undeclared code {code}: {message}")),
        }
    }

    /// Whether Belay or the contract declares the error worth retrying.
    pub fn is_transient(&self, error: &StepError) -> bool {
        let mut declared = self.contract.error_codes.iter();
        Code::is_transient(error.code) || declared.any(|d| d.code == error.code && d.transient)
    }
}

impl State {
    /// Returns the index of the first handler that matches the error.
    pub fn handler(&self, error: &StepError) -> Option<usize> {
        self.handlers.iter().position(|handler| match handler.codes.as_slice() {
            [] => !error.is(Code::InDoubt),
            codes => codes.iter().any(|c| c.0 == error.name || c.0 == error.code.to_string()),
        })
    }

    /// Whether the state's conditions or its output read `now`.
    pub fn reads_the_clock(&self) -> bool {
        let mut conditions = self.transitions.iter().filter_map(|it| it.cond.as_ref());
        self.output.reads_the_clock() || conditions.any(Expression::reads_the_clock)
    }

    /// Lists the expressions in the state's action, output and conditions.
    pub fn expressions(&self) -> Vec<&Expression> {
        let actions = self.action.iter().flat_map(Action::tree);
        let templates = actions.flat_map(Action::templates).map(|(_, t)| t).chain([&self.output]);
        let conditions = self.transitions.iter().filter_map(|t| t.cond.as_ref());
        templates.flat_map(|t| t.expressions("")).map(|(_, e)| e).chain(conditions).collect()
    }
}

impl Action {
    /// Lists this action and all those inside it.
    pub fn tree(&self) -> Vec<&Action> {
        let inside: Vec<_> = match &self.kind {
            ActionKind::Parallel { branches, .. } => {
                branches.values().flat_map(Self::tree).collect()
            }
            ActionKind::ForEach { each, .. } => each.tree(),
            _ => vec![],
        };
        [self].into_iter().chain(inside).collect()
    }

    /// Whether the action's own templates read `now`.
    pub fn reads_the_clock(&self) -> bool {
        self.templates().iter().any(|(_, template)| template.reads_the_clock())
    }

    /// Lists the action's own templates, each with the key that it is written under.
    pub fn templates(&self) -> Vec<(&'static str, &Template)> {
        match &self.kind {
            ActionKind::Call { input, .. } | ActionKind::Child { input, .. } => {
                vec![("input", input)]
            }
            ActionKind::Parallel { .. } => vec![],
            ActionKind::ForEach { items, .. } => vec![("for_each", items)],
            ActionKind::Sleep { duration } => vec![("sleep", duration)],
            ActionKind::Wait { prompt, timeout, .. } => {
                vec![("prompt", prompt), ("timeout", timeout)]
            }
            ActionKind::Agent(agent) => {
                let mut templates = vec![
                    ("agent/goal", &agent.goal),
                    ("agent/instructions", &agent.instructions),
                    ("agent/role", &agent.role),
                    ("agent/budget", &agent.budget),
                    ("agent/attachments", &agent.attachments),
                ];
                templates.extend(agent.thread.iter().map(|name| ("agent/thread", name)));
                templates
            }
        }
    }
}
