//! What a pool does differently when its processes connect to it from elsewhere.

use std::sync::Arc;

use belay_protocol::Report;

use super::pooled_process::PooledProcess;
use super::{Pool, withdrawn};
use crate::process::ProcessContext;
use crate::remote::Connection;

impl Pool {
    pub(super) fn is_remote(&self) -> bool {
        self.launch.as_ref().is_some_and(|launch| launch.runner.remote)
    }

    /// Takes a remote process into the pool, unless the agent is no longer a remote one.
    pub(super) fn connect(&mut self, owner: Option<String>) -> Option<Arc<Connection>> {
        let launch = self.launch.as_ref().filter(|launch| launch.runner.remote)?;
        self.serial += 1;
        let context = ProcessContext {
            serial: self.serial,
            max_value_bytes: self.config.max_value_bytes,
            start_deadlines: self.config.start_deadlines.clone(),
            events: self.events.clone(),
        };
        tracing::info!(agent = self.name, by = owner, "a remote process has connected");
        let (connection, process) = Connection::open(self.name.clone(), owner, context);
        let config = self.config.clone();
        let pooled = PooledProcess::new(self.serial, process, &self.name, launch, config, None);
        self.processes.push(pooled);
        self.has_warned_of_no_worker = false;
        Some(connection)
    }

    /// Reports the calls of a remote process that its worker has ended, or that fell silent.
    pub(super) fn on_disconnect(&mut self, process: PooledProcess) {
        tracing::info!(agent = self.name, "a remote process has disconnected");
        let reports: Vec<Report> = process.into_reports_of_disconnect();
        self.reports.extend(reports);
    }

    /// Deals with tasks that wait while no remote process can take any. On Kafka they are given
    /// back, since the next process may connect to another node.
    pub(super) fn review_unserved_tasks(&mut self) {
        if !self.is_remote()
            || self.backlog.len() == 0
            || self.processes.iter().any(PooledProcess::is_available)
        {
            return;
        }
        if self.config.start_deadlines.is_some() {
            while let Some(task) = self.backlog.pop() {
                self.reports.push(withdrawn(task, &self.config, None));
            }
        } else if !std::mem::replace(&mut self.has_warned_of_no_worker, true) {
            tracing::warn!(
                agent = self.name,
                "calls wait until a remote worker connects to `belay serve`"
            );
        }
    }
}
