//! Compiles an `agent` action, and looks up its tools.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::{ActionKind, Compiler, Plan, SpecError};
use crate::chat::Attachment;
use crate::expr::{Template, pointer_token};
use crate::{AgentAction, Budget, Mode, Schema, ToolLimit};

/// The signal that steers an agent whose action names none.
pub const DEFAULT_STEER: &str = "steer";
/// The tool with which a model reads a result that its prompt no longer holds whole.
pub const RECALL_TOOL: &str = "recall";
/// The tool with which a model writes down its plan.
pub const PLAN_TOOL: &str = "plan";
/// Belay answers these tools itself, so no contract may take their names.
pub const OWN_TOOLS: [&str; 2] = [RECALL_TOOL, PLAN_TOOL];

/// A compiled `agent` action.
#[derive(Debug)]
pub struct Loop {
    pub model: String,
    pub goal: Template,
    pub instructions: Template,
    pub role: Template,
    pub budget: Template,
    pub tools: Vec<String>,
    /// The limits are listed by role and then by tool. None takes the tool away.
    pub roles: IndexMap<String, IndexMap<String, Option<Schema>>>,
    pub output: Option<Schema>,
    pub mode: Mode,
    /// The name of the signal that steers the agent.
    pub steer: String,
    pub thread: Option<Template>,
    pub attachments: Template,
}

impl Loop {
    /// Lists the tools that a role may call, each with any limit on its arguments.
    pub fn tools_of(&self, role: Option<&str>) -> impl Iterator<Item = (&str, Option<&Schema>)> {
        let limits = role.and_then(|role| self.roles.get(role));
        self.tools.iter().filter_map(move |name| match limits.and_then(|all| all.get(name)) {
            Some(limit) => Some((name.as_str(), Some(limit.as_ref()?))),
            None => Some((name.as_str(), None)),
        })
    }
}

impl Compiler {
    pub(super) fn agent_loop(&mut self, agent: &AgentAction, at: &str) -> Loop {
        let only_role = agent.roles.keys().next().filter(|_| agent.roles.len() == 1);
        let roles = agent.roles.iter().map(|(role, limits)| {
            let limits = limits.iter().filter_map(|(tool, limit)| {
                let at = format!("{at}/roles/{}/{}", pointer_token(role), pointer_token(tool));
                Some((tool.clone(), self.tool_limit(limit, &at)?))
            });
            (role.clone(), limits.collect())
        });
        let roles = roles.collect();
        let output = agent.output_schema.as_ref();
        Loop {
            model: agent.model.clone(),
            goal: self.template(&agent.goal.clone().into(), at, "goal"),
            instructions: self.template(&agent.instructions.clone().into(), at, "instructions"),
            role: self.template(&agent.role.as_ref().or(only_role).cloned().into(), at, "role"),
            budget: self.budget(agent.budget.as_ref().unwrap_or(&Value::Null), at),
            tools: agent
                .tools
                .iter()
                .filter(|t| !OWN_TOOLS.contains(&t.as_str()))
                .cloned()
                .collect(),
            roles,
            output: output.and_then(|schema| self.schema(schema, &format!("{at}/output_schema"))),
            mode: agent.mode,
            steer: agent.steer.clone().unwrap_or_else(|| DEFAULT_STEER.to_owned()),
            thread: agent.thread.clone().map(|name| self.template(&name.into(), at, "thread")),
            attachments: self.attachments(agent.attachments.as_ref().unwrap_or(&Value::Null), at),
        }
    }

    /// The entries that hold expressions are checked when the agent starts.
    fn attachments(&mut self, written: &Value, at: &str) -> Template {
        let fixed = |entry: &Value| {
            if entry.to_string().contains("${") { Value::Null } else { entry.clone() }
        };
        let entries = written
            .as_array()
            .map_or_else(|| fixed(written), |all| all.iter().map(fixed).collect());
        if let Err((index, cause)) = Attachment::read_all(&entries) {
            let entry = if written.is_array() { format!("/{index}") } else { String::new() };
            let fix = "give a URL, or the file's content in base64";
            let cause = format!("this attachment {cause}");
            self.errors.push(SpecError::new(format!("{at}/attachments{entry}"), cause, fix));
        }
        self.template(written, at, "attachments")
    }

    /// Gives None where nothing is limited.
    fn tool_limit(&mut self, limit: &ToolLimit, at: &str) -> Option<Option<Schema>> {
        match limit {
            ToolLimit::Allowed(is_allowed) => (!is_allowed).then_some(None),
            ToolLimit::Arguments(each) => {
                let each: Map<_, _> =
                    each.iter().map(|(name, it)| (name.clone(), typed(it))).collect();
                Some(self.schema(&json!({"properties": each}), at))
            }
        }
    }

    /// The parts that are expressions are checked when the agent starts.
    fn budget(&mut self, written: &Value, at: &str) -> Template {
        let mut fixed = written.clone();
        let is_computed = |part: &Value| part.as_str().is_some_and(|text| text.contains("${"));
        let parts = fixed.as_object_mut().into_iter().flat_map(|parts| parts.values_mut());
        parts.filter(|part| is_computed(part)).for_each(|part| *part = Value::Null);
        if let (Err(message), false) = (Budget::read(&fixed), is_computed(written)) {
            let crate::suggest::Advice { cause, fix } = crate::suggest::explain(&message);
            self.errors.push(SpecError::new(format!("{at}/budget"), cause, fix));
        }
        self.template(written, at, "budget")
    }
}

/// Adds the type that a limit implies, since `maximum: 9` alone would accept the text "9000".
fn typed(limit: &Value) -> Value {
    const KEYWORDS: [(&str, &[&str]); 3] = [
        ("number", &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]),
        ("string", &["pattern", "minLength", "maxLength", "format"]),
        ("array", &["items", "minItems", "maxItems"]),
    ];
    let implied =
        KEYWORDS.iter().filter(|(_, keys)| keys.iter().any(|key| limit.get(key).is_some()));
    let mut limit = limit.clone();
    let types: Vec<_> = implied.map(|(name, _)| *name).collect();
    if let Some(fields) = limit.as_object_mut().filter(|_| !types.is_empty()) {
        fields.entry("type").or_insert(json!(types));
    }
    limit
}

/// A tool is a contract if there is one of its name, and otherwise a workflow.
impl Plan {
    /// Tells whether the tool is a contract.
    pub fn is_contract(&self, tool: &str) -> bool {
        self.agents.contains_key(tool)
    }

    /// Tells whether the tool is a contract that uses the workspace, or a workflow that can call one.
    pub fn uses_workspace(&self, tool: &str) -> bool {
        self.reaches_workspace(tool, &mut Vec::new())
    }

    fn reaches_workspace<'p>(&'p self, tool: &'p str, seen: &mut Vec<&'p str>) -> bool {
        match self.agents.get(tool) {
            Some(agent) => agent.contract.workspace,
            None => self.workflow_reaches_workspace(tool, seen),
        }
    }

    fn workflow_reaches_workspace<'p>(&'p self, name: &'p str, seen: &mut Vec<&'p str>) -> bool {
        let Some(compiled) = self.workflows.get(name).filter(|_| !seen.contains(&name)) else {
            return false;
        };
        seen.push(name);
        compiled.actions().any(|action| match &action.kind {
            ActionKind::Call { agent, .. } => self.reaches_workspace(agent, seen),
            ActionKind::Child { workflow, .. } => self.workflow_reaches_workspace(workflow, seen),
            ActionKind::Agent(agent) => {
                agent.tools.iter().any(|tool| self.reaches_workspace(tool, seen))
            }
            _ => false,
        })
    }

    /// Gives the schema of a tool's input.
    pub fn tool_schema(&self, tool: &str) -> Option<&Schema> {
        match self.agents.get(tool) {
            Some(agent) => Some(&agent.input),
            None => self.workflows.get(tool)?.input.as_ref(),
        }
    }

    /// Gives the description and the input schema that a model is shown.
    pub fn describe_tool(&self, tool: &str) -> (Option<&str>, Option<&Value>) {
        let description = match self.agents.get(tool) {
            Some(agent) => agent.contract.description.as_deref(),
            None => self.workflows.get(tool).and_then(|compiled| compiled.description.as_deref()),
        };
        (description, self.tool_schema(tool).map(Schema::source))
    }
}
