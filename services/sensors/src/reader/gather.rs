//! Reads and judges each signal of a device. The cost grows with the window, and not with the store.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::batch::{Origin, Reading};
use crate::judge::pairs::{self, MAX_PAIRED, Profile};
use crate::judge::{Baseline, Evidence, Grid, Signal, Trace};
use crate::now_us;
use crate::settings::Settings;
use crate::store::{CHUNK_READINGS, Lane, View};

/// A longer baseline is sampled, at this many times.
const BASELINE_CHUNKS: usize = 48;
const PAGE_CHUNKS: usize = 64;
const CHECKPOINT_READINGS: usize = 250_000;
/// These two keep an answer within one record on Kafka.
const MAX_SIGNALS: usize = 1000;
const MAX_PLOTTED: usize = 64;

/// It is also the checkpoint. It fixes the times, so that a later attempt means the same "now".
#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    pub window: Range<i64>,
    pub baseline: Range<i64>,
    pub is_vouched_for: bool,
    pub signals: Vec<Signal>,
}

pub(super) struct Gathering<'a> {
    pub view: &'a View<'a>,
    pub settings: &'a Settings,
    pub device: &'a str,
    pub preferred: Origin,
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
        let (grid, window) = (Grid::over(&progress.window), progress.window.clone());
        let passed = window.start..window.end.min(now_us()).max(window.start);
        let (mut profiles, mut unsaved) = (Vec::new(), 0);
        for (index, (name, lanes)) in self.view.signals.iter().enumerate() {
            let is_done = progress.signals.get(index).is_some_and(|done| done.name == *name);
            if is_done && index >= MAX_PAIRED {
                continue;
            }
            let (lanes, source, last_us) = self.choose(lanes, &passed, window.end)?;
            let baseline = &Baseline {
                runs: self.sample(&lanes, progress.baseline.clone())?,
                is_vouched_for: progress.is_vouched_for,
            };
            profiles.extend((index < MAX_PAIRED).then(|| Profile::of(baseline, grid)));
            if is_done {
                continue;
            }
            let (mut trace, mut unread) = (Trace::new(grid), window.clone());
            while !unread.is_empty() {
                trace.add(self.view.page(&lanes, &mut unread, PAGE_CHUNKS)?);
            }
            unsaved += trace.count();
            let (limits, time) = (self.settings.limits(self.device, name), passed.clone());
            let mut signal =
                Evidence { name, source, trace, baseline, limits, last_us, time }.judge();
            progress.signals.truncate(index);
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
        pairs::compare(&mut progress.signals, &profiles, grid);
        Ok(())
    }

    /// The imported lane and one live lane; which of them has the last reading; and its time.
    /// The preferred live lane is passed over if it is stale and the other is fresher.
    fn choose<'l>(
        &self,
        lanes: &'l [Lane],
        passed: &Range<i64>,
        end_us: i64,
    ) -> Result<(Vec<&'l Lane>, Origin, Option<i64>)> {
        let with_last = lanes.iter().map(|lane| Ok((lane, self.view.last_before(lane, end_us)?)));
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

    /// Runs of good readings: all in that time, or some from each part of it.
    fn sample(&self, lanes: &[&Lane], time: Range<i64>) -> Result<Vec<Vec<Reading>>> {
        let mut unread = time.clone();
        let mut runs = vec![self.view.page(lanes, &mut unread, BASELINE_CHUNKS)?];
        if !unread.is_empty() {
            let first_us = runs[0].first().map_or(time.start, |first| first.at_us);
            let step_us = (time.end - first_us) / BASELINE_CHUNKS as i64;
            let sample = |start_us: i64| {
                let mut run = self.view.page(lanes, &mut (start_us..start_us + step_us), 2)?;
                run.truncate(CHUNK_READINGS);
                Ok(run)
            };
            let starts = (0..BASELINE_CHUNKS as i64).map(|step| first_us + step * step_us);
            runs = starts.map(sample).collect::<Result<_>>()?;
        }
        runs.iter_mut().for_each(|run| run.retain(Reading::is_good));
        Ok(runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::Batch;
    use crate::store::Store;

    #[test]
    fn a_long_read_goes_on_from_its_checkpoint() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, mut batch) =
            (Store::open(folder.path(), &Default::default()).unwrap(), Batch::default());
        for (signal, from_us, level) in [("a", 0, 50.0), ("b", 250_000, 90.0)] {
            let reading = |at_us: i64| Reading {
                at_us,
                value: at_us.rem_euclid(3) as f64 + if at_us < 0 { 50.0 } else { level },
            };
            let readings = (-20_000..0).chain(from_us..260_000).map(reading).collect();
            batch.signals.insert((Origin::File, "P1".into(), signal.into()), readings);
        }
        store.commit(&batch).unwrap();
        let (view, settings) = (&store.view("P1").unwrap(), &Settings::default());
        let gathering = Gathering { view, settings, device: "P1", preferred: Origin::Kafka };
        let mut whole = Progress {
            window: 0..260_000,
            baseline: -99_000..0,
            is_vouched_for: false,
            signals: vec![],
        };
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
