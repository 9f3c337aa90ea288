//! The one trait that joins an application to Belay.

use std::any::Any;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use belay_node::project::Project;
use belay_node::{ApplicationConfig, Node, Roles};
use belay_server::WebExtension;
use belay_telemetry::catalogue::Metric;
use clap::ArgMatches;

use crate::global::Global;
use crate::revisions::{Reviser, Revisers};
use crate::template::Template;

/// The applications in a binary. The first one's template is what `belay init` writes by default.
pub type Applications = &'static [&'static dyn Application];

/// Agents, commands and pages for one field of work, built into the binary beside Belay's own.
pub trait Application: Sync {
    /// The name of its command, and of its place under `/v1` and `/console`.
    fn name(&self) -> &'static str;

    /// Its agents' names, its settings file and its data folders.
    fn config(&self) -> ApplicationConfig;

    /// Serves one of its agents on standard input and output.
    fn serve_agent(&self, global: &Global, agent: &str) -> Result<()>;

    /// Adds its subcommands and its help to `belay NAME`.
    fn define_command(&self, command: clap::Command) -> clap::Command;

    /// Carries out `belay NAME`.
    fn execute(&self, global: &Global, arguments: &ArgMatches) -> Result<ExitCode>;

    /// Whether these arguments start a service, which logs as `belay serve` does.
    fn is_service(&self, _arguments: &ArgMatches) -> bool {
        false
    }

    /// Starts what it runs beside `belay serve`. That work stops when the result is dropped.
    fn start_service(&self, _: &Global, _: &Roles, _: &Project) -> Result<Option<Box<dyn Any>>> {
        Ok(None)
    }

    /// Starts what needs the runs of `belay serve`, on each node that keeps them. That work stops
    /// when the result is dropped.
    fn start_with_node(&self, _: Arc<Node>) -> Result<Option<Box<dyn Any>>> {
        Ok(None)
    }

    /// What lays people's corrections over its outputs, for `belay export`, `run --csv` and `--print`.
    fn reviser(&self, _: &Global) -> Option<Box<dyn Reviser>> {
        None
    }

    /// Copies its data folders from `data` to the same places in `backup`, while they are in use.
    fn back_up(&self, data: &Path, backup: &Path) -> Result<()>;

    /// Works on the copy of a backup in `restored`, before that takes the data folder's place.
    fn prepare_restored(&self, _: &Global, _backup: &Path, _restored: &Path) -> Result<()> {
        Ok(())
    }

    /// The metrics that its service records.
    fn metrics(&self) -> &'static [Metric] {
        &[]
    }

    /// Its routes and its console pages.
    fn web(&self) -> WebExtension {
        WebExtension::default()
    }

    /// A project that shows it at work, for `belay init`.
    fn template(&self) -> Option<Template> {
        None
    }
}

/// Collects the revisers of the applications that have one.
pub(crate) fn revisers(applications: Applications, global: &Global) -> Revisers {
    applications.iter().filter_map(|it| it.reviser(global)).collect()
}
