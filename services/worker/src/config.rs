//! What a worker is started from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use belay_protocol::Attempt;
use belay_protocol::delta::DeltaSink;
use belay_sandbox::Sandbox;
use belay_spec::Model;

use crate::encryption::Encryption;
use crate::spacing::Spacing;

/// The settings that are the same for every agent of a worker.
#[derive(Clone)]
pub struct WorkerConfig {
    /// The project's folder, in which agents start.
    pub project: PathBuf,
    /// The data folder, which also takes the tasks that overflow from memory.
    pub data: PathBuf,
    /// What an agent needs to reach the log's brokers. It is empty with the embedded log.
    pub kafka_variables: Vec<(String, OsString)>,
    /// It is unique to this process, so that a claim is granted to one worker only.
    pub worker_id: String,
    /// The most that an output or a checkpoint may take as JSON.
    pub max_value_bytes: usize,
    /// Whether pools are started before their first call.
    pub keep_warm: bool,
    /// Whether an agent's processes are replaced when its code changes. Otherwise only a redo has
    /// them replaced.
    pub watches_code: bool,
    /// It is set where another worker could be given the same task.
    pub start_deadlines: Option<StartDeadlines>,
    pub encryption: Encryption,
    /// Where agents' deltas go. Without it, they are dropped.
    pub deltas: Option<Arc<dyn DeltaSink>>,
    pub spacing: Spacing,
}

/// Gives the time until which an attempt is surely this worker's to start, or None if it is not.
#[derive(Clone)]
pub struct StartDeadlines(pub Arc<StartBy>);

type StartBy = dyn Fn(&Attempt) -> Option<Instant> + Send + Sync;

/// The parts of belay.toml that Belay's own agents are started with.
pub struct AgentSettings {
    pub models: BTreeMap<String, Model>,
    pub sandbox: Sandbox,
}

impl WorkerConfig {
    /// The settings for the embedded log, with no process started before it is called.
    pub fn new(project: &Path, data: &Path, worker_id: String) -> io::Result<Self> {
        Ok(Self {
            project: std::path::absolute(project)?,
            data: data.to_owned(),
            kafka_variables: Vec::new(),
            worker_id,
            max_value_bytes: belay_protocol::MAX_VALUE_BYTES,
            keep_warm: false,
            watches_code: false,
            start_deadlines: None,
            encryption: Encryption::default(),
            deltas: None,
            spacing: Spacing::default(),
        })
    }

    pub(crate) fn may_start(&self, attempt: &Attempt) -> bool {
        self.start_deadlines.as_ref().is_none_or(|deadlines| deadlines.allow([attempt]))
    }
}

impl StartDeadlines {
    /// The clock is read last, so that as little as possible lies between this and the start.
    pub(crate) fn allow<'a>(&self, attempts: impl IntoIterator<Item = &'a Attempt>) -> bool {
        let earliest = attempts.into_iter().map(&*self.0).min();
        earliest.is_none_or(|start_by| start_by.is_some_and(|by| Instant::now() < by))
    }
}
