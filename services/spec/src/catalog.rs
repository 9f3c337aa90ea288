//! A project's contracts and workflows, once they have passed the check.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::plan::PUBLISH_AGENT;
use crate::suggest::choose_among;
use crate::trigger::Triggers;
use crate::{Contract, Plan, Workflow};

/// The checked definitions of a project, by name.
#[derive(Debug)]
pub struct Catalog {
    /// The project's contracts, and those of the built-in tools that it uses.
    pub contracts: BTreeMap<String, Contract>,
    /// The other built-in tools, which a run from before a change to the workflows may still call.
    pub unused_builtins: BTreeMap<String, Contract>,
    pub workflows: BTreeMap<String, Workflow>,
    pub plans: BTreeMap<String, Arc<Plan>>,
    /// Each workflow's triggers. They are no part of its plan, so no run is pinned to them.
    pub triggers: BTreeMap<String, Arc<Triggers>>,
}

/// A name that no workflow of the project has.
#[derive(Debug, thiserror::Error)]
#[error("there is no workflow `{name}`; {suggestion}")]
pub struct UnknownWorkflow {
    name: String,
    suggestion: String,
}

/// A workflow calls an agent that Belay cannot start, and that no other consumer can serve.
#[derive(Debug, thiserror::Error)]
#[error(
    "workflow `{workflow}` calls `{agent}`, whose contract has no `run`; add one, or use --kafka and serve its task topic"
)]
pub struct MissingRunner {
    workflow: String,
    agent: String,
}

/// A workflow has a trigger on a topic, and the log is not on Kafka.
#[derive(Debug, thiserror::Error)]
#[error(
    "trigger `{trigger}` of workflow `{workflow}` reads a topic, which needs the Kafka log; use --kafka, or try the workflow with `belay run`"
)]
pub struct NeedsKafka {
    workflow: String,
    trigger: String,
}

impl Catalog {
    /// Checks that no trigger reads a topic, which a service on the embedded log could not do.
    pub fn require_no_topics(&self) -> Result<(), NeedsKafka> {
        self.triggers.iter().try_for_each(|(workflow, triggers)| match triggers.topics.first() {
            Some(it) => Err(NeedsKafka { workflow: workflow.clone(), trigger: it.name.clone() }),
            None => Ok(()),
        })
    }

    /// Finds a workflow's plan, or suggests the name that was meant.
    pub fn plan(&self, workflow: &str) -> Result<&Plan, UnknownWorkflow> {
        self.plans.get(workflow).map(Arc::as_ref).ok_or_else(|| UnknownWorkflow {
            name: workflow.to_owned(),
            suggestion: choose_among(workflow, self.plans.keys().map(String::as_str)),
        })
    }

    /// Names an agent of the plan that only remote workers serve, if there is one.
    pub fn remote_agent<'a>(&self, plan: &'a Plan) -> Option<&'a str> {
        let is_remote =
            |name: &&str| self.contracts.get(*name).is_some_and(|it| it.remote_runner().is_some());
        plan.contracts().map(|pinned| pinned.name.as_str()).find(is_remote)
    }

    /// Checks that Belay can start every agent of a plan, as it must on the embedded log.
    pub fn require_runners(&self, plan: &Plan) -> Result<(), MissingRunner> {
        let has_runner = |name| self.contracts.get(name).is_some_and(|today| today.run.is_some());
        match plan.contracts().find(|it| it.name != PUBLISH_AGENT && !has_runner(&it.name)) {
            Some(Contract { name, .. }) => {
                Err(MissingRunner { workflow: plan.workflow().to_owned(), agent: name.clone() })
            }
            None => Ok(()),
        }
    }
}
