//! What a node is started from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use belay_authoring::check::{Diagnostic, SourceFile};

/// Where a node finds its project, its data and its log.
#[derive(Clone)]
pub struct NodeConfig {
    /// The folder with `contracts/` and `workflows/`.
    pub project: PathBuf,
    /// The data folder, if it is not `.belay` in the project.
    pub data: Option<PathBuf>,
    /// Kafka's addresses, in place of those in belay.toml.
    pub kafka: Option<String>,
    /// The prefix of Kafka's topics, in place of the one in belay.toml.
    pub namespace: Option<String>,
    /// The applications that are built into the binary.
    pub applications: Arc<[ApplicationConfig]>,
}

/// What a node must know of an application that is built into the binary.
#[derive(Default)]
pub struct ApplicationConfig {
    /// The names that `run: {builtin: …}` may give.
    pub agents: Vec<&'static str>,
    pub settings_file: Option<SettingsFile>,
    /// The folders in the data folder that hold what cannot be rebuilt. Backups include them.
    pub data_folders: Vec<PathBuf>,
    /// Deletes what the application keeps of the runs with these ids, whose subject has been erased.
    /// It blocks, and may be called again for the same runs.
    pub erase_runs: Option<EraseRuns>,
}

/// See [`ApplicationConfig::erase_runs`].
pub type EraseRuns = fn(&NodeConfig, &[&str]) -> anyhow::Result<()>;

/// An application's own file in a project. It is checked with the project, and counts in its version.
pub struct SettingsFile {
    pub name: &'static str,
    /// Finds the mistakes in the file. It is given the project's folder too, since the file may name others.
    pub check: fn(&SourceFile, &Path) -> Vec<Diagnostic>,
}

impl NodeConfig {
    /// The data folders of all applications, as paths inside the data folder.
    pub fn application_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.applications.iter().flat_map(|application| &application.data_folders)
    }
}

/// Why this process runs a node, which decides what it takes up of the work that it finds.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It executes all runs, for as long as it lives.
    Serve,
    /// It executes all runs, and exits once they are at rest.
    Run,
    /// It executes nothing, and only records inputs.
    Submit,
    /// It executes only the runs that it is sent a command for.
    Control,
}

/// A job that a service can do.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Orchestrator,
    Worker,
    Api,
}

impl Role {
    /// The name that users know the role by.
    pub fn name(self) -> &'static str {
        match self {
            Self::Orchestrator => "orchestrator",
            Self::Worker => "worker",
            Self::Api => "api",
        }
    }
}

/// The jobs of one service.
#[derive(Clone)]
pub struct Roles {
    pub roles: Vec<Role>,
    /// The only agents that its worker serves. If there are none, it serves all.
    pub agents: Vec<String>,
}

impl Roles {
    /// Whether the service has this role.
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Whether this service runs the calls of an agent.
    pub fn serves(&self, agent: &String) -> bool {
        self.has(Role::Worker) && (self.agents.is_empty() || self.agents.contains(agent))
    }
}
