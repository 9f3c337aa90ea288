//! One attempt of one agent, outside any log.
//!
//! The call is the only step of a workflow that is decided in memory, so its defaults, validation, limits
//! and masking are those of a real run.

use anyhow::{Context, Result};
use belay_authoring::check::SourceFile;
use belay_authoring::testing::InMemoryRun;
use belay_core::history::History;
use belay_core::{Answer, Command, Effect, Fact, RequestKind};
use belay_protocol::{Code, Json, Report, StepError};
use belay_worker::{Pools, WorkerConfig};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::cluster::agent_variables;
use crate::config::NodeConfig;
use crate::data_folder::DataFolder;
use crate::encryption::encryption;
use crate::project::{self, Project, ProjectFiles};
use crate::settings::Settings;

const WORKFLOW: &str = "belay-call";

/// A project with an added workflow that calls one agent.
pub struct DirectCall {
    pub project: Project,
}

/// What one attempt gave. Sensitive values are masked in all of it.
#[derive(Default, Serialize)]
pub struct CallOutcome {
    pub output: Value,
    pub error: Option<StepError>,
    /// An output that broke the contract.
    pub raw_output: Value,
    pub checkpoints: Vec<Value>,
    pub log: Vec<String>,
    pub usage: Value,
}

/// Gathers the folders, keys and variables that agents are started with.
pub fn worker_config(config: &NodeConfig, settings: &Settings) -> Result<WorkerConfig> {
    let cluster = config.cluster(settings)?;
    let worker =
        WorkerConfig::new(&config.project, DataFolder::open(config)?.path(), WORKFLOW.to_owned())?;
    let encryption = encryption(config, &settings.storage)?;
    Ok(WorkerConfig {
        kafka_variables: cluster.iter().flat_map(agent_variables).collect(),
        encryption,
        ..worker
    })
}

impl DirectCall {
    /// Prepares a call of `agent`, which must have a contract among the files.
    pub fn of(mut files: ProjectFiles, config: &NodeConfig, agent: &str) -> Result<Self> {
        let call = json!({"call": agent, "input": "${input.value}"});
        let states = [json!({"name": "call", "on_enter": call, "end": "succeeded"})];
        let workflow =
            json!({"name": WORKFLOW, "version": 1, "initial_state": "call", "states": states});
        files
            .definitions
            .workflows
            .push(SourceFile { path: WORKFLOW.into(), text: workflow.to_string() });
        Ok(Self { project: project::check(&files, config)? })
    }

    /// Makes the call, and gives any approval that the contract asks for. Calls with the same `id`
    /// have the same idempotency key.
    pub async fn make(
        &self,
        worker: WorkerConfig,
        input: Value,
        checkpoint: Option<Json>,
        id: Option<&str>,
    ) -> Result<CallOutcome> {
        let plan = &self.project.catalog.plans[WORKFLOW];
        let id = id.map_or_else(belay_orchestrator::unique_id, str::to_owned);
        let (mut run, mut effects) =
            InMemoryRun::start(plan, json!({"id": id, "value": input}).into())?;
        if run.run().line().waiting.iter().any(|it| it.kind == RequestKind::Approval) {
            let answer = Answer::Approve;
            let by = WORKFLOW.to_owned();
            effects = run.send(Command::Resolve {
                request: None,
                answer,
                by,
                reason: None,
                groups: None,
            })?;
        }
        let task = effects.into_iter().find_map(|effect| match effect {
            Effect::Send(task) => Some(task),
            _ => None,
        });
        if let Some(mut task) = task {
            let (sender, mut reports) = mpsc::channel::<Report>(64);
            let pools = Pools::new(worker, sender);
            pools.configure(
                self.project.catalog.contracts.values(),
                &self.project.settings.for_agents(),
            );
            task.checkpoint = checkpoint.unwrap_or_default();
            pools.send(task);
            // The tasks of retries and fallbacks are never sent.
            loop {
                let report = reports.recv().await.context("the agent's pool has stopped")?;
                let is_final = report.outcome.is_final();
                for effect in run.send(Command::Report(report))? {
                    if let Effect::Tell(control) = effect {
                        pools.tell(control);
                    }
                }
                if is_final {
                    break;
                }
            }
            drop(reports);
            pools.shut_down().await;
        }
        let history = History::new(run.history(), Some(plan));
        Ok(CallOutcome::read(run.history().iter().map(|event| history.masked_event(event).fact)))
    }
}

impl CallOutcome {
    fn read(facts: impl Iterator<Item = Fact>) -> Self {
        let mut outcome = Self::default();
        for fact in facts {
            match fact {
                Fact::CheckpointSaved { state, .. } => outcome.checkpoints.push(json!(state)),
                Fact::AttemptLogged { lines, .. } => outcome.log = lines,
                Fact::TokensSpent { spend, .. } => outcome.usage = json!(spend),
                Fact::StepSucceeded { output, .. } => {
                    return Self { output: json!(output), ..outcome };
                }
                Fact::AttemptFailed { error, output, .. } => {
                    outcome.raw_output = json!(output);
                    outcome.error = Some(error);
                }
                Fact::AttemptLost { reason, .. } => {
                    outcome.error = Some(Code::Crashed.error(reason))
                }
                Fact::RequestOpened { details, .. } => outcome.error = details.error,
                _ => {}
            }
            if outcome.error.is_some() {
                break;
            }
        }
        outcome
    }
}
