//! Joins a worker's consecutive reports about the inner steps of one attempt.
//!
//! Each command costs a look at all the open steps of its run, and a call may have thousands.

use std::collections::VecDeque;

use belay_core::Command;
use belay_protocol::inner::{StepOutcome, StepReport};
use belay_protocol::{Attempt, Outcome, Report};

use crate::{Envelope, Message};

/// A batch can end only between two commands, so a joined one must stay small beside a batch.
const MAX_JOINED_BYTES: usize = super::BATCH_BYTES / 8;

/// Moves into `first` the reports that follow it directly.
pub(super) fn join_step_reports(first: &mut Envelope, later: &mut VecDeque<Message>) {
    let Some((sender, reports)) = step_reports(first) else { return };
    let mut bytes = size_of(reports);
    while let Some(Message::Run(next)) = later.front_mut()
        && let Some((_, more)) = step_reports(next).filter(|(other, _)| *other == sender)
    {
        bytes += size_of(more);
        if bytes > MAX_JOINED_BYTES {
            return;
        }
        reports.append(more);
        later.pop_front();
    }
}

/// The run that a command is addressed to, the attempt, and its worker.
type Sender<'a> = (&'a str, &'a Attempt, &'a str);

/// Returns the reports of a command that carries nothing else.
fn step_reports(envelope: &mut Envelope) -> Option<(Sender<'_>, &mut Vec<StepReport>)> {
    let Envelope { run_id, command, original: None, source: None, reply_to: None } = envelope
    else {
        return None;
    };
    match command {
        Command::Report(Report {
            attempt,
            outcome: Outcome::Steps { worker, reports },
            metadata: None,
        }) => Some(((run_id, attempt, worker), reports)),
        _ => None,
    }
}

fn size_of(reports: &[StepReport]) -> usize {
    let inputs = reports.iter().filter_map(|report| Some(&report.asked.as_ref()?.input));
    let outputs = reports.iter().filter_map(|report| match &report.end.as_ref()?.outcome {
        StepOutcome::Result(output) => Some(output),
        _ => None,
    });
    inputs.chain(outputs).map(|value| value.text().len()).sum()
}

#[cfg(test)]
mod tests {
    use belay_protocol::Json;
    use belay_protocol::inner::AttemptEnd;

    use super::*;

    /// Makes a report from its attempt's number, its worker and the size of its output.
    fn report((number, worker, bytes): (u32, &str, usize)) -> Envelope {
        let attempt = Attempt { run_id: "w:1".into(), key: "k".into(), agent: "a".into(), number };
        let outcome = StepOutcome::Result(Json::of(&"x".repeat(bytes)));
        let end = Some(AttemptEnd { attempt: 1, outcome, usage: None, retry_after_ms: None });
        let reports = vec![StepReport { end, ..StepReport::default() }];
        Report::new(attempt, Outcome::Steps { worker: worker.into(), reports }).into()
    }

    #[test]
    fn only_small_reports_of_the_same_attempt_and_worker_are_joined() {
        let same = (1, "w", 0);
        for (later, joined) in [
            ([same, same, same], 4),
            ([same, (2, "w", 0), same], 2),
            ([(1, "other", 0), same, same], 1),
            ([same, same, (1, "w", MAX_JOINED_BYTES)], 3),
        ] {
            let mut first = report(same);
            let mut later = VecDeque::from(later.map(|it| Message::from(report(it))));
            join_step_reports(&mut first, &mut later);
            assert_eq!(
                (step_reports(&mut first).unwrap().1.len(), later.len()),
                (joined, 4 - joined)
            );
        }
    }
}
