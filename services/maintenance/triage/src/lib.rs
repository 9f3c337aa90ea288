//! The sub-agents of the maintenance workflow, and the commands that feed and measure them.
//!
//! They are ordinary agents: they speak the line protocol, and use nothing of the engine.

#![warn(missing_docs)]

mod coding;
mod duplicates;
mod history;
mod import;
mod knowledge;
mod language;
mod order;
mod plant;
mod register;
mod removal;
mod report;
mod safety;
mod text;
mod ticket;

use std::path::Path;

use anyhow::{Result, bail};
use belay_protocol::agent::Failure;
use belay_sensors::failures;

use coding::Coder;
use duplicates::DuplicateFinder;
use knowledge::search::Searcher;
use knowledge::{KnowledgeBase, correction};
use register::Register;
use text::Vocabulary;

pub use coding::{Backtest, Code, Codes, backtest, chinese_quantity};
pub use history::{CodeLists, Coding, History, Review, Standing, WorkKind, WorkOrder};
pub use import::{Imported, Indexed, import_history, index};
pub use knowledge::{Storage, copy_log, embedded_folder};
pub use language::Language;
pub use plant::PlantSettings;
pub use register::Asset;
pub use removal::Removal;
pub use text::Item;

/// The names of the built-in agents that [`serve`] runs.
pub const AGENTS: [&str; 8] = [
    "ticket_parser",
    "safety_escalation",
    "knowledge_search",
    "iso14224_draft",
    "duplicate_finder",
    "draft_checker",
    "report_writer",
    "case_recorder",
];

/// What a long command tells its user on the way.
pub trait Progress {
    /// Reports a problem that does not stop the command.
    fn warn(&mut self, warning: String);
    /// Reports that `done` of the `all` units of a stage are finished.
    fn step(&mut self, stage: &'static str, done: u64, all: u64);
}

/// Runs one of [`AGENTS`] until standard input closes. The current folder is the project.
pub fn serve(agent: &str, storage: impl FnOnce() -> Result<Storage>) -> Result<()> {
    let plant = &PlantSettings::load(Path::new("."))?;
    let vocabulary = || Vocabulary::load(plant);
    let tables = || vocabulary().map(|vocabulary| vocabulary.tables);
    match agent {
        "ticket_parser" => {
            let words = vocabulary()?;
            let register = Register::load(plant, &words.tables)?;
            answer((), |(), ticket| ticket::parse(ticket, plant, &words, &register))
        }
        "safety_escalation" => answer((), |(), matter| safety::escalate(matter)),
        "knowledge_search" => {
            let searcher = Searcher::new(KnowledgeBase::open(&storage()?, plant)?, plant)?;
            answer(searcher, |it, search| it.search(search).map_err(failures::data_unreadable))
        }
        "iso14224_draft" => {
            let coder = Coder::new(KnowledgeBase::open(&storage()?, plant)?, plant);
            answer(coder, |coder, request| Ok(coder.answer(&request)))
        }
        "duplicate_finder" => {
            answer(DuplicateFinder::new(&storage()?, plant)?, |finder, request| {
                finder
                    .answer(request, jiff::Timestamp::now().as_second())
                    .map_err(failures::data_unreadable)
            })
        }
        "draft_checker" => {
            answer(tables()?, |tables, review| Ok(coding::model::check(review, tables)))
        }
        "report_writer" => {
            answer(tables()?, |tables, findings| Ok(report::write(findings, plant, tables)))
        }
        "case_recorder" => answer((storage()?.log(), tables()?), |(log, tables), request| {
            correction::record(request, log, plant, tables)
        }),
        _ => bail!("there is no built-in agent `{agent}`; choose one of {}", AGENTS.join(", ")),
    }
}

fn answer<S, I: serde::de::DeserializeOwned, O: serde::Serialize>(
    mut state: S,
    handle: impl Fn(&mut S, I) -> Result<O, Failure>,
) -> Result<()> {
    Ok(belay_protocol::agent::serve(|input, _| handle(&mut state, input))?)
}
