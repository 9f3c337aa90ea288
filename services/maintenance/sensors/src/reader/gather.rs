//! Reads and judges each signal of a device. The cost grows with the window, and not with the store.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::history;
use crate::batch::Origin;
use crate::catalog::Details;
use crate::judge::joint::{self, MAX_JOINED, Profile, Profiles};
use crate::judge::{Evidence, Grid, Signal, Timeline, Trace, activity_signals};
use crate::now_us;
use crate::settings::Settings;
use crate::store::{Lane, View};

const PAGE_CHUNKS: usize = 64;
const CHECKPOINT_READINGS: usize = 250_000;
/// These two keep an answer within one record on Kafka.
const MAX_SIGNALS: usize = 1000;
const MAX_PLOTTED: usize = 64;

/// It is also the checkpoint. It fixes the times, so that a later attempt means the same "now".
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub window: Range<i64>,
    pub baseline: Range<i64>,
    /// Whether a person named the baseline's period.
    pub is_vouched_for: bool,
    pub signals: Vec<Signal>,
    /// The window of each of the first signals, for their joint pattern.
    #[serde(default)]
    pub profiles: Vec<Profile>,
    pub stopped_us: Option<i64>,
}

pub(super) struct Gathering<'a> {
    pub view: &'a View<'a>,
    pub details: &'a dyn Fn(&str) -> Result<Details>,
    pub settings: &'a Settings,
    pub device: &'a str,
    pub preferred: Origin,
    pub is_recording: bool,
}

impl Progress {
    /// The part of the window that is not in the future.
    fn passed(&self) -> Range<i64> {
        self.window.start..self.window.end.min(now_us()).max(self.window.start)
    }
}

impl Gathering<'_> {
    pub fn finish(
        &self,
        progress: &mut Progress,
        save: &mut dyn FnMut(&Progress) -> Result<()>,
    ) -> Result<()> {
        let count = self.view.signals.len();
        ensure!(
            count <= MAX_SIGNALS,
            "device {} has {count} signals, and the limit is {MAX_SIGNALS}; give its parts ids of their own",
            self.device
        );
        let mut activity = self.activity(progress)?;
        let timeline = Timeline::of(activity.values());
        progress.stopped_us = timeline.stopped_us(&progress.passed());
        let mut profiles = Vec::new();
        let mut unsaved = 0;
        for (index, name) in self.view.signals.keys().enumerate() {
            let is_done = progress.signals.get(index).is_some_and(|done| done.name == *name);
            if is_done && index >= MAX_JOINED {
                continue;
            }
            if let Some(window) = progress.profiles.get(index).filter(|_| is_done) {
                let history = self.evidence(name, progress, 0..0)?.judge(&timeline).1.history;
                profiles.push(Profiles { history, window: window.clone() });
                continue;
            }
            let evidence = match activity.remove(name.as_str()) {
                Some(evidence) => evidence,
                None => self.evidence(name, progress, progress.window.clone())?,
            };
            unsaved += evidence.trace.count();
            let (mut signal, profile) = evidence.judge(&timeline);
            progress.signals.truncate(index);
            progress.profiles.truncate(index);
            if index < MAX_JOINED {
                progress.profiles.push(profile.window.clone());
                profiles.push(profile);
            }
            let plotted = progress.signals.iter().filter(|it| !it.series.is_empty()).count();
            if plotted >= MAX_PLOTTED * if signal.abnormal == Some(true) { 2 } else { 1 } {
                signal.series.clear();
            }
            progress.signals.push(signal);
            if unsaved >= CHECKPOINT_READINGS && index + 1 < count {
                unsaved = 0;
                save(progress)?;
            }
        }
        progress.signals.truncate(count);
        joint::compare(&mut progress.signals, &profiles, progress.is_vouched_for);
        Ok(())
    }

    /// The signals that show whether the machine runs, by name.
    fn activity(&self, progress: &Progress) -> Result<BTreeMap<&str, Evidence<'_>>> {
        let names = self.view.signals.keys().map(String::as_str);
        let details = names.clone().map(self.details).collect::<Result<Vec<_>>>()?;
        let units: Vec<_> = names.zip(details.iter().map(|it| it.unit.as_deref())).collect();
        let read = |name| Ok((name, self.evidence(name, progress, progress.window.clone())?));
        activity_signals(&units).into_iter().map(read).collect()
    }

    /// `unread` is the part of the window to read.
    fn evidence<'n>(
        &self,
        name: &'n str,
        progress: &Progress,
        mut unread: Range<i64>,
    ) -> Result<Evidence<'n>> {
        let window = &progress.window;
        let time = progress.passed();
        let (lanes, source, last_us) = self.choose(&self.view.signals[name], &time, window.end)?;
        let mut trace = Trace::new(Grid::over(window));
        while !unread.is_empty() {
            trace.add(self.view.page(&lanes, &mut unread, PAGE_CHUNKS)?);
        }
        let oldest_us = window.start - self.settings.sensors.baseline.as_micros() as i64;
        let previous = history::last_before(self.view, &lanes, window.start)?;
        let details = (self.details)(name)?;
        let limits = |name: &str| self.settings.limits(self.device, name);
        Ok(Evidence {
            name,
            source,
            trace,
            history: history::read(self.view, &lanes, &progress.baseline, progress.is_vouched_for)?,
            limits: limits(name).or_else(|| limits(details.sent_as.as_ref()?)).unwrap_or_default(),
            previous: previous.filter(|reading| reading.at_us >= oldest_us),
            details,
            last_us,
            time,
            is_recording: self.is_recording || source == Origin::File,
        })
    }

    /// The imported lane and one live lane; which of them has the last reading; and its time.
    /// The preferred live lane is passed over if it is stale and the other is fresher.
    fn choose<'l>(
        &self,
        lanes: &'l [Lane],
        passed: &Range<i64>,
        end_us: i64,
    ) -> Result<(Vec<&'l Lane>, Origin, Option<i64>)> {
        let with_last = lanes
            .iter()
            .map(|lane| Ok((lane, self.view.last_before(lane, end_us)?.map(|it| it.at_us))));
        let (imported, live): (Vec<_>, Vec<_>) = with_last
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .partition(|(lane, _)| lane.origin == Origin::File);
        let fresh_from = passed.end - (passed.end - passed.start) / 4;
        let live = live.into_iter().max_by_key(|(lane, last_us)| {
            (last_us.map(|us| us.min(fresh_from)), lane.origin == self.preferred)
        });
        let chosen: Vec<_> = imported.into_iter().chain(live).collect();
        let latest = chosen.iter().max_by_key(|(_, last_us)| *last_us);
        let (source, last_us) =
            latest.map_or((Origin::File, None), |(lane, us)| (lane.origin, *us));
        Ok((chosen.into_iter().map(|(lane, _)| lane).collect(), source, last_us))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{Batch, Reading};
    use crate::store::Store;

    #[test]
    fn a_long_read_goes_on_from_its_checkpoint() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(folder.path(), &Default::default()).unwrap();
        let mut batch = Batch::default();
        for (signal, from_us, level) in [("a", 0, 50.0), ("b", 250_000, 90.0)] {
            let reading = |at_us: i64| Reading {
                at_us,
                value: at_us.rem_euclid(3) as f64 + if at_us < 0 { 50.0 } else { level },
            };
            let readings = (-20_000..0).chain(from_us..260_000).map(reading).collect();
            batch.signals.insert((Origin::File, "P1".into(), signal.into()), readings);
        }
        store.commit(&batch).unwrap();
        let view = &store.view("P1").unwrap();
        let settings = &Settings::default();
        let gathering = Gathering {
            view,
            details: &|_| Ok(Details::default()),
            settings,
            device: "P1",
            preferred: Origin::Kafka,
            is_recording: true,
        };
        let mut whole =
            Progress { window: 0..260_000, baseline: -99_000..0, ..Progress::default() };
        let mut saved = Vec::new();
        let mut save = |progress: &Progress| {
            serde_json::to_value(progress).map(|it| saved.push(it)).map_err(Into::into)
        };
        gathering.finish(&mut whole, &mut save).unwrap();
        let judged =
            |it: &Progress| it.signals.iter().map(|it| (it.count, it.abnormal)).collect::<Vec<_>>();
        assert_eq!(
            (saved.len(), judged(&whole)),
            (1, vec![(260_000, Some(false)), (10_000, Some(true))])
        );

        // A mark that reading the signal again would lose.
        saved[0]["signals"][0]["count"] = 7.into();
        let mut resumed: Progress = serde_json::from_value(saved.remove(0)).unwrap();
        gathering.finish(&mut resumed, &mut |_| panic!("too little is left to save")).unwrap();
        assert_eq!(judged(&resumed), [(7, Some(false)), (10_000, Some(true))]);
    }
}
