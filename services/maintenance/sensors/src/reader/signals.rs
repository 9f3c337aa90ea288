//! Reads and judges each signal of a device. The cost grows with the window, and not with the store.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::mpsc::sync_channel;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::history;
use crate::batch::Origin;
use crate::judge::joint::{self, MAX_JOINED, Profile, Profiles};
use crate::judge::{Grid, Signal, SignalData, Timeline, WindowReadings, activity_signals};
use crate::naming::Details;
use crate::now_us;
use crate::settings::Settings;
use crate::store::{Series, View};

const PAGE_CHUNKS: usize = 64;
const READ_AHEAD_SIGNALS: usize = 2;
const CHECKPOINT_READINGS: usize = 250_000;
/// This and `MAX_PLOTTED` keep an answer within one record on Kafka.
const MAX_SIGNALS: usize = 1000;
const MAX_PLOTTED: usize = 64;

/// The result so far, which is also the agent's checkpoint. It fixes the times, so that a later
/// attempt has the same "now".
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub window: Range<i64>,
    pub baseline: Range<i64>,
    /// Whether a person named the baseline's period.
    #[serde(rename = "is_vouched_for")]
    pub is_pinned: bool,
    pub signals: Vec<Signal>,
    /// The down-sampled windows of the first `MAX_JOINED` signals, for the regression.
    #[serde(default)]
    pub profiles: Vec<Profile>,
    pub stopped_us: Option<i64>,
}

/// What is needed to judge all the signals of one device.
pub(super) struct DeviceReader<'a> {
    pub view: &'a View<'a>,
    pub details: &'a Details,
    pub settings: &'a Settings,
    /// The device's id, followed by its aliases.
    pub names: &'a [&'a str],
    pub preferred: Origin,
    pub is_recording: bool,
}

impl Checkpoint {
    /// Returns the part of the window that is not in the future.
    fn passed(&self) -> Range<i64> {
        self.window.start..self.window.end.min(now_us()).max(self.window.start)
    }

    fn add(&mut self, mut signal: Signal) {
        let plotted = self.signals.iter().filter(|it| !it.series.is_empty()).count();
        if plotted >= MAX_PLOTTED * if signal.abnormal == Some(true) { 2 } else { 1 } {
            signal.series.clear();
            signal.spread.clear();
        }
        self.signals.push(signal);
    }
}

/// Judges signals until a checkpoint is due. Each is judged on a second thread while the next is read.
fn judge_until_checkpoint<'a>(
    signals: impl Iterator<Item = Result<SignalData<'a>>>,
    timeline: &Timeline,
) -> Result<Vec<(Signal, Profiles)>> {
    std::thread::scope(|threads| {
        let (sender, receiver) = sync_channel::<SignalData>(READ_AHEAD_SIGNALS);
        let judge = threads.spawn(|| receiver.into_iter().map(|it| it.judge(timeline)).collect());
        let mut readings = 0;
        for signal_data in signals {
            let signal_data = signal_data?;
            readings += signal_data.recorded.count();
            if sender.send(signal_data).is_err() || readings >= CHECKPOINT_READINGS {
                break;
            }
        }
        drop(sender);
        Ok(judge.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

impl DeviceReader<'_> {
    pub fn finish(
        &self,
        checkpoint: &mut Checkpoint,
        save: &mut dyn FnMut(&Checkpoint) -> Result<()>,
    ) -> Result<()> {
        let count = self.view.signals.len();
        ensure!(
            count <= MAX_SIGNALS,
            "device {} has {count} signals, and the limit is {MAX_SIGNALS}; give its parts ids of their own",
            self.names[0]
        );
        let mut activity = self.activity(checkpoint)?;
        let timeline = Timeline::of(activity.values());
        checkpoint.stopped_us = timeline.stopped_us(&checkpoint.passed());
        let names: Vec<_> = self.view.signals.keys().map(String::as_str).collect();
        let done = checkpoint.signals.iter().zip(&names).take_while(|(it, name)| it.name == **name);
        checkpoint.signals.truncate(done.count());
        checkpoint.profiles.truncate(checkpoint.signals.len());
        // A checkpoint of the first release has no profiles, so its signals are judged again.
        if checkpoint.profiles.len() < checkpoint.signals.len().min(MAX_JOINED) {
            checkpoint.signals.truncate(checkpoint.profiles.len());
        }
        let mut profiles = Vec::new();
        for (name, window) in names.iter().zip(&checkpoint.profiles) {
            let history = self.signal_data(name, checkpoint, 0..0)?.judge(&timeline).1.history;
            profiles.push(Profiles { history, window: window.clone() });
        }
        while checkpoint.signals.len() < count {
            let remaining = names[checkpoint.signals.len()..].iter().map(|name| {
                let read = || self.signal_data(name, checkpoint, checkpoint.window.clone());
                activity.remove(name).map_or_else(read, Ok)
            });
            for (signal, profile) in judge_until_checkpoint(remaining, &timeline)? {
                if checkpoint.signals.len() < MAX_JOINED {
                    checkpoint.profiles.push(profile.window.clone());
                    profiles.push(profile);
                }
                checkpoint.add(signal);
            }
            if checkpoint.signals.len() < count {
                save(checkpoint)?;
            }
        }
        joint::compare(&mut checkpoint.signals, &profiles, checkpoint.is_pinned);
        Ok(())
    }

    /// Reads the signals that show whether the machine runs.
    fn activity(&self, checkpoint: &Checkpoint) -> Result<BTreeMap<&str, SignalData<'_>>> {
        let units = self.details.iter().map(|(name, it)| (name.as_str(), it.unit.as_deref()));
        let units = Vec::from_iter(units);
        let read =
            |name| Ok((name, self.signal_data(name, checkpoint, checkpoint.window.clone())?));
        activity_signals(&units).into_iter().map(read).collect()
    }

    /// `unread` is the part of the window to read.
    fn signal_data<'n>(
        &self,
        name: &'n str,
        checkpoint: &Checkpoint,
        mut unread: Range<i64>,
    ) -> Result<SignalData<'n>> {
        let window = &checkpoint.window;
        let time = checkpoint.passed();
        let (all_series, source, last_us) =
            self.choose(&self.view.signals[name], &time, window.end)?;
        let mut recorded = WindowReadings::new(Grid::over(window));
        while !unread.is_empty() {
            recorded.add(self.view.page(&all_series, &mut unread, PAGE_CHUNKS)?);
        }
        let oldest_us = window.start - self.settings.sensors.baseline.as_micros() as i64;
        let previous = history::last_before(self.view, &all_series, window.start)?;
        let details = self.details[name].clone();
        Ok(SignalData {
            name,
            source,
            recorded,
            history: history::read(
                self.view,
                &all_series,
                &checkpoint.baseline,
                checkpoint.is_pinned,
            )?,
            limits: self.settings.references.limits(self.names, name, &details),
            previous: previous.filter(|reading| reading.at_us >= oldest_us),
            details,
            last_us,
            time,
            is_recording: self.is_recording || source == Origin::File,
        })
    }

    /// Chooses the imported series and one live series, and returns them with the origin and time
    /// of the last reading. The preferred live series is skipped if it is stale and another is
    /// fresher.
    pub fn choose<'l>(
        &self,
        all_series: &'l [Series],
        passed: &Range<i64>,
        end_us: i64,
    ) -> Result<(Vec<&'l Series>, Origin, Option<i64>)> {
        let with_last = all_series
            .iter()
            .map(|series| Ok((series, self.view.last_before(series, end_us)?.map(|it| it.at_us))));
        let (imported, live): (Vec<_>, Vec<_>) = with_last
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .partition(|(series, _)| series.origin == Origin::File);
        let fresh_from = passed.end - (passed.end - passed.start) / 4;
        let live = live.into_iter().max_by_key(|(series, last_us)| {
            (last_us.map(|us| us.min(fresh_from)), series.origin == self.preferred)
        });
        let chosen: Vec<_> = imported.into_iter().chain(live).collect();
        let latest = chosen.iter().max_by_key(|(_, last_us)| *last_us);
        let (source, last_us) =
            latest.map_or((Origin::File, None), |(series, us)| (series.origin, *us));
        Ok((chosen.into_iter().map(|(series, _)| series).collect(), source, last_us))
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
        let (view, details) = &crate::naming::signals(&store, "P1").unwrap();
        let settings = &Settings::default();
        let device_reader = DeviceReader {
            view,
            details,
            settings,
            names: &["P1"],
            preferred: Origin::Kafka,
            is_recording: true,
        };
        let mut whole =
            Checkpoint { window: 0..260_000, baseline: -99_000..0, ..Checkpoint::default() };
        let mut saved = Vec::new();
        let mut save = |checkpoint: &Checkpoint| {
            serde_json::to_value(checkpoint).map(|it| saved.push(it)).map_err(Into::into)
        };
        device_reader.finish(&mut whole, &mut save).unwrap();
        let judged = |it: &Checkpoint| {
            it.signals.iter().map(|it| (it.count, it.abnormal)).collect::<Vec<_>>()
        };
        assert_eq!(
            (saved.len(), judged(&whole)),
            (1, vec![(260_000, Some(false)), (10_000, Some(true))])
        );

        // This changed count would be lost if the signal were read again.
        saved[0]["signals"][0]["count"] = 7.into();
        let mut resumed: Checkpoint = serde_json::from_value(saved.remove(0)).unwrap();
        device_reader.finish(&mut resumed, &mut |_| panic!("too little is left to save")).unwrap();
        assert_eq!(judged(&resumed), [(7, Some(false)), (10_000, Some(true))]);
    }
}
