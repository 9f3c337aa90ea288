//! What a replay found, for people.

use std::collections::BTreeMap;
use std::fmt;

use belay_core::Divergence;
use belay_node::ReplayResult;
use belay_protocol::text::{count, one_line, printable};

use super::diff::{HEADING, paint, pair, place};
use super::table;

const WIDTH: usize = 80;

/// Says where one run would first go another way.
pub fn one(ReplayResult { run_id, first_difference, .. }: &ReplayResult) -> String {
    let run = paint(HEADING, &printable(run_id));
    let Some(found) = first_difference else { return format!("{run} goes the same way.") };
    let at = place(&found.state, found.visit, found.branch.as_deref());
    let sides = pair(&found.recorded, &found.now);
    format!("{run} differs in {at}, at event {}: {}\n{sides}\n", found.seq, what(found))
}

fn what(found: &Divergence) -> String {
    one_line(format!("{} {}", found.kind, found.path.as_deref().unwrap_or("")).trim_end(), WIDTH)
}

/// Says that some runs keep a result of an agent's older code.
pub(super) fn code_warning(agent: &str, runs: usize) -> String {
    format!(
        "The code of `{agent}` has changed since its results in {}, which are kept. \
         To call it again: belay redo --agent {agent} --dry-run",
        count(runs, "run")
    )
}

/// How many runs change, and where.
#[derive(Default)]
pub struct ReplaySummary {
    runs: usize,
    /// How many runs differ, and the first one's id, by workflow, state and kind of difference.
    places: BTreeMap<[String; 3], (usize, String)>,
    /// How many runs have a result of older code, by agent.
    code_changed: BTreeMap<String, usize>,
}

impl ReplaySummary {
    /// Counts one run.
    pub fn add(&mut self, line: &ReplayResult) {
        self.runs += 1;
        for agent in &line.code_changed {
            *self.code_changed.entry(agent.clone()).or_default() += 1;
        }
        if let Some(Divergence { workflow, state, kind, .. }) = &line.first_difference {
            let key = [workflow.clone(), state.clone(), kind.to_string()];
            self.places.entry(key).or_insert_with(|| (0, line.run_id.clone())).0 += 1;
        }
    }

    /// Names each agent whose code has changed since a result.
    pub fn code_warnings(&self) -> impl Iterator<Item = String> {
        self.code_changed.iter().map(|(agent, runs)| code_warning(agent, *runs))
    }

    pub fn has_differences(&self) -> bool {
        !self.places.is_empty()
    }
}

impl fmt::Display for ReplaySummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changed: usize = self.places.values().map(|(runs, _)| runs).sum();
        write!(f, "{changed} of {} would change.", count(self.runs, "run"))?;
        let mut places: Vec<_> = self.places.iter().collect();
        places.sort_by_key(|(_, (runs, _))| std::cmp::Reverse(*runs));
        let mut table = table(&["RUNS", "WORKFLOW", "STATE", "DIFFERENCE", "FOR EXAMPLE"]);
        for ([workflow, state, kind], (runs, first)) in places {
            table.add_row(
                [&runs.to_string(), workflow, state, kind, first].map(|it| one_line(it, WIDTH)),
            );
        }
        let mut paragraphs =
            (changed > 0).then(|| table.trim_fmt()).into_iter().chain(self.code_warnings());
        paragraphs.try_for_each(|text| write!(f, "\n\n{text}"))
    }
}
