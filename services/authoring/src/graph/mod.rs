//! Draws a workflow's states and transitions.

mod arrangement;
mod drawing;
mod formats;

use std::collections::HashMap;

use belay_protocol::text::one_line;
use belay_spec::{Action, End, Join, Workflow};
use schemars::JsonSchema;
use serde::Serialize;

pub use drawing::Drawing;
pub use formats::GraphFormat;

const MAX_LABEL_CHARS: usize = 60;

/// A workflow's states and transitions, with their labels.
pub struct Graph {
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

#[derive(Serialize, JsonSchema)]
struct Node {
    name: String,
    /// The state's action, described in one line for each part.
    does: Vec<String>,
    is_initial: bool,
    end: Option<End>,
}

#[derive(Serialize, JsonSchema)]
struct Edge {
    from: usize,
    to: usize,
    label: String,
    on_error: bool,
}

impl Graph {
    /// Builds the graph of a workflow.
    pub fn of(workflow: &Workflow) -> Self {
        let numbers: HashMap<_, _> =
            workflow.states.iter().map(|it| it.name.as_str()).zip(0..).collect();
        let index = |name: &str| numbers.get(name).copied().unwrap_or(0);
        let mut nodes = Vec::new();
        let mut edges = Vec::new();
        for (from, state) in workflow.states.iter().enumerate() {
            let does = state.on_enter.iter().flat_map(describe);
            nodes.push(Node {
                name: state.name.clone(),
                does: does.map(|line| one_line(&line, MAX_LABEL_CHARS)).collect(),
                is_initial: state.name == workflow.initial_state,
                end: state.end,
            });
            let transitions = state.transitions.iter().map(|transition| {
                let cond = transition
                    .cond
                    .as_ref()
                    .map(|cond| cond.as_str().map_or(cond.to_string(), str::to_owned));
                (&transition.target, cond.unwrap_or_default(), false)
            });
            let handlers = state.on_error.iter().map(|handler| {
                let codes = handler.codes.iter().map(|code| code.0.as_str());
                (
                    &handler.target,
                    ["error"].into_iter().chain(codes).collect::<Vec<_>>().join(" "),
                    true,
                )
            });
            edges.extend(transitions.chain(handlers).map(|(target, label, on_error)| Edge {
                from,
                to: index(target),
                label: one_line(&label, MAX_LABEL_CHARS),
                on_error,
            }));
        }
        Self { nodes, edges }
    }
}

fn describe(action: &Action) -> Vec<String> {
    let inside = |prefix: &str, inner: &Action| {
        let mut lines = describe(inner);
        lines[0] =
            format!("{prefix}: {}{}", lines[0], if inner.optional { " (optional)" } else { "" });
        lines
    };
    let text = |value: &serde_json::Value| value.as_str().map_or(value.to_string(), str::to_owned);
    match action {
        Action { call: Some(agent), .. } => vec![format!("call {agent}")],
        Action { workflow: Some(child), .. } => vec![format!("workflow {child}")],
        Action { agent: Some(agent), .. } => {
            let tools = agent.tools.chunks(3).map(|tools| tools.join(", "));
            [format!("agent on model {}", agent.model)].into_iter().chain(tools).collect()
        }
        Action { publish: Some(topic), .. } => vec![format!("publish {topic}")],
        Action { sleep: Some(span), .. } => vec![format!("sleep {}", text(span))],
        Action { for_each: Some(list), each: Some(each), .. } => {
            inside(&format!("each of {}", text(list)), each)
        }
        Action { parallel: Some(branches), join, .. } => {
            let title = match join.unwrap_or_default() {
                Join::All => "all of",
                Join::Any => "any of",
                Join::Best => "best of",
            };
            [title.to_owned()]
                .into_iter()
                .chain(branches.iter().flat_map(|(name, branch)| inside(name, branch)))
                .collect()
        }
        Action { wait, .. } => vec![format!("wait for {}", wait.as_deref().unwrap_or(""))],
    }
}
