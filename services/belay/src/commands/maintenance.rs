//! `belay maintenance …`

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use belay_triage::{Home, Plant, Progress, backtest, import_history, index};
use belay_records::Options;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::inputs;
use crate::cli::{Global, Input, Maintenance};
use crate::data_folder::DataFolder;
use crate::node::{self, WorkflowView};
use crate::output::{self, count};
use crate::project;

/// Between lines of progress, where standard error is no terminal.
const QUIET_FOR: Duration = Duration::from_secs(15);

pub fn execute(global: &Global, command: Maintenance) -> Result<ExitCode> {
    let plant = &Plant::load(&global.project)?;
    let rejected = match command {
        Maintenance::ImportHistory(input) => {
            let file = &input.file;
            let options = as_tickets(global, &input)?;
            let tally = import_history(file, options, plant, &home(global)?, &mut Meter::new()?)?;
            let imported = count(tally.imported as usize, tally.unit);
            let rejected = tally.rejected;
            let known =
                (tally.unchanged > 0).then(|| format!(" ({} there already)", tally.unchanged));
            let known = known.unwrap_or_default();
            show(global, &tally, format!("Imported {imported}{known}, rejected {rejected}."))?;
            rejected
        }
        Maintenance::Index => {
            let held = index(plant, &home(global)?, &mut Meter::new()?)?;
            let cases = count(held.cases, "case");
            let passages = count(held.passages, "passage");
            show(
                global,
                &held,
                format!("Indexed {cases} and {passages}. Search is {}.", held.search),
            )?;
            0
        }
        Maintenance::Backtest { input, folds } => {
            let options = as_tickets(global, &input)?;
            let scores = backtest(&input.file, options, folds.into(), plant, &mut Meter::new()?)?;
            show(global, &scores, scores.to_string())?;
            scores.rejected
        }
        Maintenance::Ingest => return super::block_on(super::sensors::ingest(global)),
        Maintenance::Sources => return super::sensors::sources(global),
        Maintenance::Rejected { retry } => return super::sensors::rejected(global, retry),
        Maintenance::ImportSensors { input, device, replace } => {
            return super::sensors::import(global, &input, &device, replace);
        }
    };
    Ok(if rejected == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn serve_agent(global: &Global, name: &str) -> Result<ExitCode> {
    belay_triage::serve(name, || home(&node::as_agent(global))).map(|()| ExitCode::SUCCESS)
}

/// Past cases are read by the workflow's columns, so that a row has one id as a case and as a ticket.
fn as_tickets(global: &Global, input: &Input) -> Result<Options> {
    let has_workflows = global.project.join("workflows").is_dir();
    let project = has_workflows.then(|| project::load(&global.project)).transpose()?;
    let plan = project.as_ref().and_then(|project| project.plans.get("maintenance"));
    let fields = plan.map(|plan| inputs::fields(&WorkflowView::of(plan))).transpose()?;
    Ok(Options { fields: fields.unwrap_or_default(), ..input.options() })
}

fn home(global: &Global) -> Result<Home> {
    ensure!(
        global.server.is_none(),
        "history goes straight into the log; replace --server with the server's --data or --kafka"
    );
    let data = DataFolder::open(global)?.path().to_owned();
    Ok(Home { data, brokers: node::feeds(global)?, keys: node::keys_for_agent_data(global)? })
}

fn show(global: &Global, result: &impl serde::Serialize, text: String) -> Result<()> {
    if global.json { output::print_json(result) } else { output::print(text) }
}

struct Meter {
    bar: ProgressBar,
    spoke_at: Instant,
}

impl Meter {
    fn new() -> Result<Self> {
        let look = ProgressStyle::with_template("{msg} {wide_bar} {percent}%, {eta} left")?;
        let bar = ProgressBar::new(0).with_style(look).with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, spoke_at: Instant::now() })
    }
}

impl Progress for Meter {
    fn warn(&mut self, warning: String) {
        self.bar.suspend(|| output::note(warning));
    }

    fn step(&mut self, stage: &'static str, done: u64, all: u64) {
        if self.bar.message() != stage {
            self.bar.set_message(stage);
            self.bar.reset();
        }
        self.bar.set_length(all);
        self.bar.set_position(done);
        if self.bar.is_hidden() && self.spoke_at.elapsed() > QUIET_FOR {
            output::note(format_args!("{stage}: {done} of {all}"));
            self.spoke_at = Instant::now();
        }
    }
}
