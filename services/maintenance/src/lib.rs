//! The maintenance application: a ticket, live sensors and past cases become an ISO 14224 report.
//!
//! This crate joins it to Belay. The work is done in `triage`, `sensors` and `learning` beside it.

mod args;
mod cases;
mod meter;
mod readings;
mod removal;
mod summary;
mod template;
mod tickets;
mod watch;
mod web;

use std::any::Any;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use belay_authoring::check::{Diagnostic, SourceFile};
use belay_cli::runtime::block_on;
use belay_cli::template::Template;
use belay_cli::{Application, Global, Reviser};
use belay_node::project::Project;
use belay_node::{ApplicationConfig, Node, Roles, SettingsFile};
use belay_sensors::plant_file;
use belay_server::WebExtension;
use belay_spec::suggest::{Advice, explain};
use belay_telemetry::catalogue::Kind::{Counter, Gauge};
use belay_telemetry::catalogue::Metric;
use belay_triage::PlantSettings;
use clap::{ArgMatches, FromArgMatches, Subcommand};
use include_dir::{Dir, include_dir};

use args::Command;
use tickets::review::ReviewRequest;

static CONSOLE: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

#[rustfmt::skip]
const METRICS: &[Metric] = &[
    ("belay_sensor_source_down", Gauge, "1 while a sensor source is not being recorded"),
    ("belay_sensor_messages_total", Counter, "Messages from a sensor source"),
    ("belay_sensor_readings_total", Counter, "Readings in those messages"),
    ("belay_sensor_rejected_total", Counter, "Messages of which some or all could not be read"),
    ("belay_sensor_watch_rounds_total", Counter, "Rounds in which the watch checked every device"),
];

/// The application, for the list in the binary's `main.rs`.
pub struct Maintenance;

impl Application for Maintenance {
    fn name(&self) -> &'static str {
        "maintenance"
    }

    fn config(&self) -> ApplicationConfig {
        ApplicationConfig {
            agents: [&belay_triage::AGENTS[..], &belay_sensors::AGENTS].concat(),
            settings_file: Some(SettingsFile { name: plant_file::NAME, check: check_settings }),
            data_folders: vec![belay_triage::embedded_folder(), belay_sensors::FOLDER.into()],
            erase_runs: Some(removal::erase_runs),
        }
    }

    fn serve_agent(&self, global: &Global, agent: &str) -> Result<()> {
        match belay_sensors::AGENTS.contains(&agent) {
            true => readings::serve_agent(global, agent),
            false => cases::serve_agent(global, agent),
        }
    }

    fn define_command(&self, command: clap::Command) -> clap::Command {
        Command::augment_subcommands(command)
            .about("Load a plant's data, work through its tickets, and sum up its failures")
            .after_help("Example:\n  belay maintenance import-history orders.csv")
            .subcommand_required(true)
            .arg_required_else_help(true)
    }

    fn execute(&self, global: &Global, arguments: &ArgMatches) -> Result<ExitCode> {
        let plant = &PlantSettings::load(&global.node.project)?;
        match Command::from_arg_matches(arguments)? {
            Command::ImportHistory(input) => cases::import(global, plant, &input),
            Command::RemoveCase { ids } => removal::command(global, plant, &ids),
            Command::Index => cases::index(global, plant),
            Command::Tickets { show, asset, csv } => {
                tickets::commands::list(global, show, asset.as_deref(), csv.dialect)
            }
            Command::Review { ticket, set, action, by } => {
                let changes = set.into_iter().map(|(field, code)| (field, code.into())).collect();
                let request = ReviewRequest { changes, action, seen: None };
                tickets::commands::review(global, &ticket, &request, &by)
            }
            Command::Summary { selection, csv, html, language } => {
                let language = language.unwrap_or(plant.language);
                summary::command(global, &selection, csv.dialect, html, language)
            }
            Command::Backtest { input, folds } => cases::backtest(global, plant, &input, folds),
            Command::ImportSensors { input, device, replace } => {
                readings::import(global, &input, &device, replace)
            }
            Command::Ingest => block_on(readings::ingest(global)),
            Command::Sources => readings::sources(global),
            Command::Rejected { retry } => readings::rejected(global, retry),
        }
    }

    fn is_service(&self, arguments: &ArgMatches) -> bool {
        matches!(Command::from_arg_matches(arguments), Ok(Command::Ingest))
    }

    fn start_service(
        &self,
        global: &Global,
        roles: &Roles,
        project: &Project,
    ) -> Result<Option<Box<dyn Any>>> {
        let ingest = readings::ingest_beside(global, roles, project)?;
        Ok(Some(Box::new((ingest, removal::purge_periodically(&global.node)?))))
    }

    fn start_with_node(&self, node: Arc<Node>) -> Result<Option<Box<dyn Any>>> {
        Ok(watch::start(node)?.map(|watching| Box::new(watching) as _))
    }

    fn reviser(&self, global: &Global) -> Option<Box<dyn Reviser>> {
        Some(Box::new(tickets::revisions::Reviews::new(global)))
    }

    fn back_up(&self, data: &Path, backup: &Path) -> Result<()> {
        belay_triage::copy_log(data, backup)
            .context("the past cases and corrections cannot be copied")?;
        removal::note_in_backup(data, backup)?;
        belay_sensors::copy_readings(data, backup).context("the sensor readings cannot be copied")
    }

    fn prepare_restored(&self, global: &Global, backup: &Path, restored: &Path) -> Result<()> {
        removal::repeat(global, backup, restored)
    }

    fn metrics(&self) -> &'static [Metric] {
        METRICS
    }

    fn web(&self) -> WebExtension {
        WebExtension {
            routes: Some(web::routes),
            workflows: &[tickets::WORKFLOW],
            console: Some(&CONSOLE),
        }
    }

    fn template(&self) -> Option<Template> {
        Some(template::TEMPLATE)
    }
}

fn check_settings(file: &SourceFile, project: &Path) -> Vec<Diagnostic> {
    let diagnose = |mistake: plant_file::Mistake| {
        let Advice { cause, fix } = explain(&mistake.cause);
        // The line may hold a secret.
        Diagnostic {
            snippet: String::new(),
            ..Diagnostic::new(file, (mistake.line, 1), cause, fix)
        }
    };
    PlantSettings::mistakes(&file.text, project).into_iter().map(diagnose).collect()
}
