//! One attempt of one agent, outside any log.
//!
//! The call is the only step of a workflow that is decided in memory, so its defaults, validation, limits
//! and masking are those of a real run.

use std::time::Duration;

use anyhow::{Context, Result};
use belay_authoring::check::SourceFile;
use belay_authoring::testing::InMemoryRun;
use belay_core::history::History;
use belay_core::{Answer, Command, Effect, Fact, ROOT, RequestKind, StepId};
use belay_protocol::inner::InnerStep;
use belay_protocol::{Attempt, Code, Json, ModelUsage, Outcome, Report, StepError};
use belay_spec::SideEffect;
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
/// The step of the call itself. Any later one is an inner step.
const CALL: StepId = ROOT + 1;

/// A project with an added workflow that calls one agent.
pub struct DirectCall {
    pub project: Project,
    /// Whether inner steps with a side effect or an approval are made.
    pub allows_effects: bool,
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
        Ok(Self { project: project::check(&files, config)?, allows_effects: false })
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
        let mut refusal = None;
        if let Some(mut task) = task {
            let (sender, mut reports) = mpsc::channel::<Report>(64);
            let pools = Pools::new(worker, sender);
            pools.configure(
                self.project.catalog.contracts.values(),
                &self.project.settings.for_agents(),
            );
            task.checkpoint = checkpoint.unwrap_or_default();
            let attempt = task.attempt.clone();
            pools.send(task);
            refusal = self.follow(&mut run, &attempt, &pools, &mut reports).await?;
            drop(reports);
            pools.shut_down().await;
        }
        let history = History::new(run.history(), Some(plan));
        let facts = run.history().iter().map(|event| history.masked_event(event).fact);
        let outcome = CallOutcome::read(facts);
        Ok(CallOutcome { error: refusal.or(outcome.error), ..outcome })
    }

    /// Carries reports and orders until the attempt ends. Its retries and fallbacks are never sent,
    /// but its inner steps run as in any run. Returns an error if one of those was refused.
    async fn follow(
        &self,
        run: &mut InMemoryRun<'_>,
        attempt: &Attempt,
        pools: &Pools,
        reports: &mut mpsc::Receiver<Report>,
    ) -> Result<Option<StepError>> {
        loop {
            let line = run.run().line();
            let approval = line.waiting.iter().find(|it| it.kind == RequestKind::Approval);
            let command = if let Some(approval) = approval {
                let request = Some(approval.request_id.clone());
                let by = WORKFLOW.to_owned();
                Command::Resolve {
                    request,
                    answer: Answer::Approve,
                    by,
                    reason: None,
                    groups: None,
                }
            } else if !line.waiting.is_empty() {
                return Ok(None);
            } else if let Some(due_ms) = run.run().next_due_ms() {
                let pause_ms = u64::try_from(due_ms - run.now_ms()).unwrap_or(0);
                tokio::time::sleep(Duration::from_millis(pause_ms)).await;
                run.advance_to(due_ms);
                Command::Wake
            } else {
                Command::Report(reports.recv().await.context("the agent's pool has stopped")?)
            };
            if let Command::Report(report) = &command {
                if let Some(refusal) = self.refusal_of(report) {
                    return Ok(Some(refusal));
                }
                if report.attempt == *attempt && report.outcome.is_final() {
                    return Ok(run.send(command).map(|_| None)?);
                }
            }
            for effect in run.send(command)? {
                match effect {
                    Effect::Tell(control) => pools.tell(control),
                    Effect::Send(task) if task.attempt.key != attempt.key => pools.send(task),
                    _ => {}
                }
            }
        }
    }

    /// Refuses an inner step that has a side effect or needs approval, unless those are allowed.
    fn refusal_of(&self, report: &Report) -> Option<StepError> {
        let Outcome::Steps { reports, .. } = &report.outcome else { return None };
        let is_risky = |asked: &&InnerStep| match asked.local {
            Some(local) => local.irreversible || local.approval,
            None => self.project.catalog.contracts.get(&asked.name).is_some_and(|contract| {
                contract.effect != SideEffect::Repeatable || contract.approval.is_some()
            }),
        };
        let mut asked = reports.iter().filter_map(|report| report.asked.as_ref());
        let name = &asked.find(is_risky).filter(|_| !self.allows_effects)?.name;
        Some(Code::Rejected.error(format!(
            "its step `{name}` has a side effect or needs approval, and was not made; \
             add --yes if you mean it"
        )))
    }
}

impl CallOutcome {
    fn read(facts: impl Iterator<Item = Fact>) -> Self {
        let mut outcome = Self::default();
        let mut total = ModelUsage::default();
        for fact in facts {
            match fact {
                Fact::CheckpointSaved { step: CALL, state } => {
                    outcome.checkpoints.push(json!(state))
                }
                Fact::AttemptLogged { step: CALL, lines } => outcome.log = lines,
                Fact::TokensSpent { spend, .. } => {
                    total.input_tokens = total.input_tokens.saturating_add(spend.input_tokens);
                    total.output_tokens = total.output_tokens.saturating_add(spend.output_tokens);
                    total.cost += spend.cost;
                    total.model = spend.model;
                    outcome.usage = json!(total);
                }
                Fact::StepSucceeded { step: CALL, output, .. } => {
                    return Self { output: json!(output), ..outcome };
                }
                Fact::AttemptFailed { step: CALL, error, output } => {
                    outcome.raw_output = json!(output);
                    outcome.error = Some(error);
                }
                Fact::AttemptLost { step: CALL, reason, .. } => {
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
