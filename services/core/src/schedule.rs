//! Which runs a workflow's schedules start, and how far each schedule has come.
//!
//! A node works out an update from the state that it has. The owner of the state's partition commits
//! the new state together with the starts.
//!
//! Invariant: an update counts only if it follows the latest state. So each time is run once,
//! however many nodes send updates, and however late or often those arrive.

use std::collections::BTreeMap;

use belay_protocol::{Code, Json, MAX_VALUE_BYTES, Millis, StepError};
use belay_spec::expr::{SCHEDULED_AT, Scope};
use belay_spec::trigger::{Schedule, write_time};
use belay_spec::{Missed, Plan};
use serde::{Deserialize, Serialize};

use crate::trigger_error::of_trigger;
use crate::{Secrets, Start};

/// A time that is older than this counts as missed, even if the node was up.
const ON_TIME_MS: Millis = 60_000;
/// A schedule that is this far ahead was moved on by a wrong clock, and starts again from now.
const MAX_AHEAD_MS: Millis = 86_400_000;
const MAX_TIMES_PER_UPDATE: usize = 100;

/// How far the schedules of one workflow have come. Only its latest version is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScheduleState {
    pub id: String,
    /// This grows by one with each update.
    pub version: i64,
    /// The progress of each schedule, by its name.
    pub schedules: BTreeMap<String, Progress>,
}

/// How far one schedule has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    cron: String,
    timezone: String,
    /// Each time up to this moment has been run or given up.
    pub through_ms: Millis,
    /// The latest time that was run, with its run's id or the reason that it has no run.
    pub last: Option<(Millis, Result<String, StepError>)>,
}

/// A new state, and the times that it has passed and that are to be run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduleUpdate {
    pub workflow: String,
    pub state: ScheduleState,
    pub firings: Vec<Firing>,
}

/// One time of one schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    pub schedule: String,
    pub at_ms: Millis,
    /// The run's id and its start, or why this time has no run.
    pub start: Result<(String, Start), StepError>,
}

/// A node's clock, and the moment from which it has been there to run schedules.
#[derive(Clone, Copy)]
pub struct Uptime {
    pub since_ms: Millis,
    pub now_ms: Millis,
}

impl ScheduleState {
    /// Gives the id of a workflow's state, which places it in a partition. No run has such an id.
    pub fn id_of(workflow: &str) -> String {
        format!("schedules/{workflow}")
    }

    /// Works out the update that is due, if any.
    pub fn update(
        &self,
        plan: &Plan,
        schedules: &[Schedule],
        uptime: Uptime,
    ) -> Option<ScheduleUpdate> {
        let mut firings = Vec::new();
        let mut updated = BTreeMap::new();
        for schedule in schedules {
            let known = self.progress_of(schedule, schedules);
            let known = known.filter(|it| it.through_ms <= uptime.now_ms + MAX_AHEAD_MS).cloned();
            let mut progress = known.unwrap_or_else(|| Progress {
                cron: schedule.calendar.line().to_owned(),
                timezone: schedule.calendar.zone().to_owned(),
                through_ms: uptime.now_ms,
                last: self.schedules.get(&schedule.name).and_then(|it| it.last.clone()),
            });
            for at_ms in progress.advance(schedule, uptime) {
                let firing = Firing::of(schedule, plan, at_ms);
                progress.last = Some((at_ms, firing.start.clone().map(|(run_id, _)| run_id)));
                firings.push(firing);
            }
            updated.insert(schedule.name.clone(), progress);
        }
        (updated != self.schedules).then(|| ScheduleUpdate {
            workflow: plan.workflow().to_owned(),
            state: Self {
                id: Self::id_of(plan.workflow()),
                version: self.version + 1,
                schedules: updated,
            },
            firings,
        })
    }

    /// Finds the progress of one of today's schedules. It has none if its times have changed, and it
    /// takes over from a schedule with the same times whose name has gone.
    pub fn progress_of(&self, schedule: &Schedule, today: &[Schedule]) -> Option<&Progress> {
        let has_its_times = |progress: &&Progress| {
            progress.cron == schedule.calendar.line()
                && progress.timezone == schedule.calendar.zone()
        };
        let gone =
            self.schedules.iter().filter(|(name, _)| today.iter().all(|it| it.name != **name));
        let own = self.schedules.get(&schedule.name);
        own.into_iter().chain(gone.map(|(_, progress)| progress)).find(has_its_times)
    }
}

impl Progress {
    /// Moves on towards the present, and returns the times to run.
    fn advance(&mut self, schedule: &Schedule, Uptime { since_ms, now_ms }: Uptime) -> Vec<Millis> {
        let calendar = &schedule.calendar;
        let due_after = |at_ms: Millis| {
            std::iter::successors(calendar.next_after(at_ms), |at_ms| calendar.next_after(*at_ms))
                .take_while(|at_ms| *at_ms <= now_ms)
        };
        if due_after(self.through_ms).next().is_none() {
            return Vec::new();
        }
        if schedule.missed == Missed::All {
            let times: Vec<_> = due_after(self.through_ms).take(MAX_TIMES_PER_UPDATE).collect();
            self.through_ms = times.last().copied().unwrap_or(self.through_ms);
            return times;
        }
        let mut times: Vec<_> =
            due_after(self.through_ms.max(since_ms).max(now_ms - ON_TIME_MS)).collect();
        if times.is_empty() && schedule.missed == Missed::Latest {
            times.extend(calendar.latest_by(now_ms).filter(|at_ms| *at_ms > self.through_ms));
        }
        self.through_ms = now_ms;
        times
    }
}

impl Firing {
    /// Makes the start for one time of a schedule.
    pub fn of(schedule: &Schedule, plan: &Plan, at_ms: Millis) -> Self {
        let start = start(schedule, plan, at_ms).map_err(|it| of_trigger(it, &schedule.name, plan));
        Self { schedule: schedule.name.clone(), at_ms, start }
    }

    /// Says where this time's input came from.
    pub fn source(&self) -> String {
        source(&self.schedule, self.at_ms)
    }
}

fn source(schedule: &str, at_ms: Millis) -> String {
    format!("schedule {schedule} at {}", write_time(at_ms))
}

fn start(schedule: &Schedule, plan: &Plan, at_ms: Millis) -> Result<(String, Start), StepError> {
    let variables = [(SCHEDULED_AT, Json::of(&schedule.calendar.write(at_ms)))];
    let input = schedule.input.json(&Scope::of("", &variables))?;
    // The start would be rejected too, but only here does the reason reach the schedule's state.
    if let Some(schema) = plan.input_schema() {
        schema.validate(&schema.with_defaults(input.clone())).map_err(|cause| {
            let error = Code::InvalidInput.error(format!("the input does not fit: {cause}"));
            Secrets::marked_by(plan, input.value()).mask_error(error)
        })?;
    }
    let by_time = format!("{}-{}", schedule.name, write_time(at_ms));
    let id = input.field("id").is_none_or(Json::is_null).then_some(by_time.as_str());
    let run_id = Start::admit(plan.workflow(), &input, id, MAX_VALUE_BYTES, str::to_owned)?;
    Ok((run_id, Start::new(plan.hash().to_owned(), input, source(&schedule.name, at_ms))))
}
