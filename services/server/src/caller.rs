//! Who sends a request, and what they may do.

use std::collections::BTreeSet;
use std::convert::Infallible;

use aide::OperationInput;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use belay_node::project::Project;
use belay_spec::Plan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A viewer may only read, an operator may also send commands, and an admin may also erase. A
/// worker may only take tasks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    Viewer,
    Operator,
    Admin,
    Worker,
}

/// The workflows that something is allowed for. By default, that is all of them.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Scope(pub Option<BTreeSet<String>>);

/// The holder of a token, or a person who has signed in.
#[derive(PartialEq)]
pub(super) struct Caller {
    pub name: String,
    /// A login may have several roles, each for other workflows.
    pub roles: Vec<(Role, Scope)>,
    /// The groups whose approvals the caller may answer.
    pub groups: Vec<String>,
    /// The only agents that a worker may serve, if its token lists any.
    pub agents: Option<Vec<String>>,
}

impl Role {
    fn includes(self, other: Self) -> bool {
        self == other || self > other && self != Self::Worker
    }
}

impl Scope {
    /// Whether every workflow is allowed, including any that is added later.
    pub fn is_whole(&self) -> bool {
        self.0.is_none()
    }

    pub fn has(&self, workflow: &str) -> bool {
        self.0.as_ref().is_none_or(|names| names.contains(workflow))
    }

    /// Goes by the id alone, so that a refusal does not tell whether the run exists.
    pub fn has_run(&self, run_id: &str) -> bool {
        self.is_whole() || run_id.split_once(':').is_some_and(|(workflow, _)| self.has(workflow))
    }

    /// Returns the plans of the project's workflows that are allowed.
    pub fn plans<'p>(&self, project: &'p Project) -> impl Iterator<Item = &'p Plan> {
        project.catalog.plans.values().map(|plan| &**plan).filter(|plan| self.has(plan.workflow()))
    }

    /// Whether an allowed workflow can call this agent.
    pub fn has_agent(&self, project: &Project, agent: &str) -> bool {
        self.is_whole() || self.plans(project).any(|plan| plan.agents.contains_key(agent))
    }

    /// Lists the workflows as the filter `workflows` takes them.
    pub fn names(&self) -> String {
        Vec::from_iter(self.0.iter().flatten().map(String::as_str)).join(",")
    }
}

impl Caller {
    /// Returns where the caller has this role or a stronger one, or `None` if nowhere.
    pub fn scope(&self, needed: Role) -> Option<Scope> {
        let held = self.roles.iter().filter(|(role, _)| role.includes(needed));
        held.map(|(_, scope)| scope.clone())
            .reduce(|one, other| Scope(one.0.zip(other.0).map(|(one, other)| &one | &other)))
    }

    /// Returns the strongest role that the caller has for any workflow.
    pub fn role(&self) -> Option<Role> {
        self.roles.iter().map(|(role, _)| *role).max()
    }

    /// Whether this worker may take the tasks of an agent.
    pub fn may_serve(&self, agent: &str) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.iter().any(|it| it == agent))
    }
}

/// A request has no scope of its own on the data folder's socket, or on a server that is open.
impl<S: Sync> FromRequestParts<S> for Scope {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(parts.extensions.get().cloned().unwrap_or_default())
    }
}

impl OperationInput for Scope {}
