//! The commands that load and measure past cases.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use belay_cli::{Global, Input, output};
use belay_node::{DataFolder, WorkflowView, keys_for_agent_data, project};
use belay_protocol::text::count;
use belay_records::Options;
use belay_triage::{History, PlantSettings, Storage};

use crate::meter::ProgressMeter;

/// Carries out `import-history`.
pub fn import(global: &Global, plant: &PlantSettings, input: &Input) -> Result<ExitCode> {
    let options = as_tickets(global, input)?;
    let tally = belay_triage::import_history(
        &input.file,
        options,
        plant,
        &storage(global)?,
        &mut ProgressMeter::new()?,
    )?;
    let imported = count(tally.imported as usize, tally.unit);
    let rejected = tally.rejected;
    let known = (tally.unchanged > 0).then(|| format!(" ({} there already)", tally.unchanged));
    let known = known.unwrap_or_default();
    show(global, &tally, format!("Imported {imported}{known}, rejected {rejected}."))?;
    Ok(if rejected == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Carries out `index`.
pub fn index(global: &Global, plant: &PlantSettings) -> Result<ExitCode> {
    let held = belay_triage::index(plant, &storage(global)?, &mut ProgressMeter::new()?)?;
    let cases = count(held.cases, "case");
    let passages = count(held.passages, "passage");
    show(global, &held, format!("Indexed {cases} and {passages}. Search is {}.", held.search))?;
    Ok(ExitCode::SUCCESS)
}

/// Carries out `backtest`.
pub fn backtest(
    global: &Global,
    plant: &PlantSettings,
    input: &Input,
    folds: u8,
) -> Result<ExitCode> {
    let options = as_tickets(global, input)?;
    let scores = belay_triage::backtest(
        &input.file,
        options,
        folds.into(),
        plant,
        &mut ProgressMeter::new()?,
    )?;
    show(global, &scores, scores.to_string())?;
    Ok(if scores.rejected == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Serves one of the triage agents on standard input and output.
pub fn serve_agent(global: &Global, name: &str) -> Result<()> {
    belay_triage::serve(name, || storage(global))
}

/// Past cases are read by the workflow's columns, so that a row has one id as a case and as a ticket.
fn as_tickets(global: &Global, input: &Input) -> Result<Options> {
    let has_workflows = global.node.project.join("workflows").is_dir();
    let project = has_workflows.then(|| project::load(&global.node)).transpose()?;
    let plan = project.as_ref().and_then(|project| project.catalog.plans.get("maintenance"));
    let fields = plan.map(|plan| belay_cli::fields(&WorkflowView::of(plan))).transpose()?;
    Ok(Options { fields: fields.unwrap_or_default(), ..input.options() })
}

/// Reads the plant's whole history.
pub fn history(global: &Global) -> Result<History> {
    let mut history = History::open(&storage(global)?, PlantSettings::load(&global.node.project)?)?;
    history.catch_up().map(|()| history)
}

/// Opens the place where the cases are kept.
pub fn storage(global: &Global) -> Result<Storage> {
    ensure!(
        global.server.is_none(),
        "the history is used straight from its log; replace --server with the server's --data or --kafka"
    );
    let data = DataFolder::open(&global.node)?.path().to_owned();
    Ok(Storage { data, brokers: global.node.feeds()?, keys: keys_for_agent_data(&global.node)? })
}

fn show(global: &Global, result: &impl serde::Serialize, text: String) -> Result<()> {
    if global.json { output::print_json(result) } else { output::print(text) }
}
