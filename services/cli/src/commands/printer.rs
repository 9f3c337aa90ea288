//! What `belay run` and `submit` print, and the status that they exit with.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use belay_core::{RunLine, Status};
use belay_orchestrator::Until;
use belay_protocol::Json;
use belay_protocol::text::{printable, shell_word};
use belay_spec::suggest::choose_among;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output;
use crate::output::csv::Csv;

pub(super) const EXIT_SOME_WAITING: u8 = 3;

/// The form in which each result is printed.
pub(super) enum Style {
    Json,
    Rows,
    Field(String),
    Csv(Csv),
}

/// What became of one record.
pub(super) struct Outcome {
    pub line: RunLine,
    pub source: String,
    /// The input is kept only for CSV, since many outcomes may wait to be printed.
    pub input: Option<Json>,
}

/// Prints results as they come, and counts them.
pub(super) struct Printer {
    style: Style,
    /// The bar is drawn only on a terminal.
    pub progress: ProgressBar,
    shares_terminal: bool,
    tally: BTreeMap<Status, usize>,
    first_waiting: Option<String>,
    /// The id of the first run that had ended. It stays None for JSON, which a program reads.
    pub first_ended: Option<String>,
    /// The fields of an output that lacks the one to print.
    other_fields: Option<Vec<String>>,
}

impl Printer {
    pub(super) fn new(style: Style) -> Result<Self> {
        let look = ProgressStyle::with_template(
            "{spinner} {wide_bar} {pos} done of {len} read, {elapsed}",
        )?;
        let progress = ProgressBar::new(0).with_style(look).with_finish(ProgressFinish::AndClear);
        if !progress.is_hidden() {
            progress.enable_steady_tick(Duration::from_millis(100));
        }
        let shares_terminal = std::io::stdout().is_terminal();
        Ok(Self {
            style,
            progress,
            shares_terminal,
            tally: BTreeMap::new(),
            first_waiting: None,
            first_ended: None,
            other_fields: None,
        })
    }

    pub(super) fn print(&mut self, Outcome { line, source, input }: &Outcome) -> Result<()> {
        *self.tally.entry(line.status).or_default() += 1;
        if line.status == Status::Waiting && self.first_waiting.is_none() {
            self.first_waiting.clone_from(&line.run_id);
        }
        if matches!(line.status, Status::Succeeded | Status::Failed | Status::Cancelled)
            && self.first_ended.is_none()
            && !matches!(self.style, Style::Json)
        {
            self.first_ended.clone_from(&line.run_id);
        }
        let text = match &mut self.style {
            Style::Csv(csv) => csv.row(line, source, input.as_ref()),
            Style::Json => serde_json::to_string(line)?,
            Style::Rows => output::runs::row(line),
            Style::Field(name) => match line.output.value().get(&*name) {
                Some(field) => {
                    printable(&field.as_str().map_or_else(|| field.to_string(), str::to_owned))
                }
                None => {
                    let fields =
                        line.output.value().as_object().map(|it| it.keys().cloned().collect());
                    self.other_fields = self.other_fields.take().or(fields);
                    output::runs::whole(line, &[]) + "\n"
                }
            },
        };
        if self.shares_terminal {
            self.progress.suspend(|| output::print(text))
        } else {
            output::print(text)
        }
    }

    /// Prints the totals, and chooses the exit status.
    pub(super) fn finish(self, until: Until) -> Result<ExitCode> {
        self.progress.finish_and_clear();
        if let Style::Csv(csv) = &self.style {
            csv.finish()?;
        }
        if let (Style::Field(name), Some(fields)) = (&self.style, &self.other_fields) {
            let choices = choose_among(name, fields.iter().map(String::as_str));
            output::note(printable(&format!("An output has no field `{name}`; {choices}")));
        }
        if !matches!(self.style, Style::Json) {
            let counts: Vec<_> = self
                .tally
                .iter()
                .map(|(status, count)| format!("{count} {}", status.name()))
                .collect();
            output::note(if counts.is_empty() {
                "The file has no records.".to_owned()
            } else {
                counts.join(", ")
            });
            if let Some(run) = &self.first_waiting {
                output::note(format_args!(
                    "To see why a run waits: belay show {}",
                    shell_word(run)
                ));
            }
        }
        let has = |status| self.tally.contains_key(&status);
        Ok(match until {
            _ if has(Status::Rejected) => ExitCode::FAILURE,
            Until::AtRest if has(Status::Failed) || has(Status::Cancelled) => ExitCode::FAILURE,
            Until::AtRest if has(Status::Waiting) || has(Status::Queued) => {
                EXIT_SOME_WAITING.into()
            }
            _ => ExitCode::SUCCESS,
        })
    }
}
