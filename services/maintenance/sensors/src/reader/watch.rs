//! Judges live readings again and again, to find where each episode of abnormal readings begins.
//!
//! Invariant: a device gets its next ticket only if its readings were normal after its last one.
//! The tickets are the truth, so every node reaches the same verdict. What a node saves of its
//! progress only spares it from judging the same readings again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use belay_records::time;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::browse::{Browser, resolve};
use super::{CONNECTION_TIMEOUT, DAY_US, Query, history};
use crate::batch::{Batch, Origin};
use crate::context::SensorContext;
use crate::device::{Resolved, canonical};
use crate::judge::{Finding, Quality, Signal};
use crate::settings::WatchSettings;
use crate::store::Store;
use crate::{SECOND_US, catalog, now_us};

/// After an outage, readings up to this old are still judged. A broker holds them no longer.
const MAX_BACKLOG_US: i64 = 7 * DAY_US;
/// A signal that goes wrong this long after a ticket has a fault of its own, even if that ticket's
/// signals are still abnormal.
const UNRELATED_AFTER_US: i64 = DAY_US;

/// The watch of `[sensors.watch]`.
pub struct Watch {
    browser: Browser,
    settings: WatchSettings,
    /// The connection on which progress is saved.
    store: Store,
    /// Each device and limit that has been logged as unused.
    logged: BTreeSet<(String, String)>,
}

/// The latest ticket that the watch has opened for a device.
#[derive(Clone)]
pub struct LastTicket {
    /// It counts the device's tickets from 1.
    pub number: u64,
    /// The end of the window in which its episode was found.
    pub at: Timestamp,
    /// The signals that were abnormal then.
    pub signals: Vec<String>,
}

/// The start of an episode, which needs a ticket.
pub struct Episode {
    /// The end of the window in which it was found, in RFC 3339 and the plant's time zone.
    pub at: String,
    /// The signals that were abnormal, of which there is at least one.
    pub signals: Vec<Signal>,
}

/// What has been seen of a device since its last ticket.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Progress {
    /// The number of that ticket, or zero.
    ticket: u64,
    /// The end of the last window of the backlog that was judged.
    judged_us: i64,
    /// The end of the first window in the present run of normal ones.
    normal_since_us: Option<i64>,
    /// When that ticket's episode ended.
    ended_us: Option<i64>,
    /// The other signals that were normal long after that ticket.
    unrelated: BTreeSet<String>,
}

/// The names of the signals that one window showed to be abnormal, and normal.
struct Verdict {
    end_us: i64,
    abnormal: BTreeSet<String>,
    normal: BTreeSet<String>,
}

impl Watch {
    /// It is an error if the settings have no watch.
    pub fn new(context: SensorContext) -> Result<Self> {
        let settings = context.settings.sensors.watch.as_ref().context("there is no watch")?;
        let settings = settings.get_ref().clone();
        let store = context.store()?;
        Ok(Self { settings, store, browser: Browser::new(context)?, logged: BTreeSet::new() })
    }

    /// Returns the pause between two rounds.
    pub fn every(&self) -> Duration {
        self.settings.every
    }

    /// Lists the devices to check, each once, by its id in the register.
    pub fn devices(&mut self) -> Result<Vec<String>> {
        let listed = self.settings.devices.clone();
        let names = listed.map_or_else(|| self.browser.with_store(recorded_devices), Ok)?;
        let settings = &self.browser.context.settings;
        let ids = names.iter().map(|name| settings.references.names(name)[0]);
        let mut ids = BTreeMap::from_iter(ids.map(|id| (canonical(id), id.to_owned())));
        if let Some(known) = &settings.devices {
            let known = BTreeSet::from_iter(known.iter().map(|id| canonical(id)));
            ids.retain(|key, _| known.contains(key));
        }
        Ok(ids.into_values().collect())
    }

    /// Judges what the device has sent since the last check. An episode is returned again until
    /// `last` is its ticket.
    pub fn check(&mut self, device: &str, last: Option<&LastTicket>) -> Result<Option<Episode>> {
        self.check_at(now_us() / SECOND_US * SECOND_US, device, last)
    }

    fn check_at(
        &mut self,
        now_us: i64,
        device: &str,
        last: Option<&LastTicket>,
    ) -> Result<Option<Episode>> {
        let names = self.browser.context.settings.references.names(device);
        let names = Vec::from_iter(names.into_iter().map(str::to_owned));
        let heard_us = self.browser.with_store(|store| last_heard(store, &names, now_us))?;
        let Some(heard_us) = heard_us else { return Ok(None) };

        let key = format!("watch/{}", canonical(device));
        let number = last.map_or(0, |last| last.number);
        let saved = self.store.metadata::<Progress>(&key)?.filter(|it| it.ticket == number);
        let mut progress = saved.clone().unwrap_or_else(|| Progress {
            ticket: number,
            judged_us: last.map_or(now_us, |last| last.at.as_microsecond()),
            ..Progress::default()
        });
        let window_us = self.settings.window.as_micros() as i64;
        let stride_us = (window_us / 2).max(SECOND_US) / SECOND_US * SECOND_US;
        let first_us = progress.judged_us.max(now_us - MAX_BACKLOG_US) + stride_us;
        // The backlog goes by the readings' own times, so that those which come late are judged.
        let backlog = (first_us..=heard_us).step_by(stride_us as usize);
        let mut episode = None;
        for end_us in backlog.chain([now_us]) {
            let mut signals = self.judge(&names, end_us)?;
            let was_open = progress.ended_us.is_none();
            if progress.observe(&Verdict::of(&signals, end_us), last, window_us) {
                signals.retain(|signal| !signal.findings.is_empty());
                let calendar = self.browser.context.settings.calendar();
                let at = time::local(Timestamp::from_microsecond(end_us)?, &calendar);
                episode = Some(Episode { at, signals });
                break;
            }
            if was_open && progress.ended_us.is_some() {
                tracing::info!(device, episode = number, "the readings are normal again");
            }
            if end_us != now_us {
                progress.judged_us = end_us;
            }
        }
        if saved.as_ref() != Some(&progress) {
            let mut batch = Batch::default();
            batch.set_metadata(key, &progress);
            self.store.commit(&batch)?;
        }
        Ok(episode)
    }

    /// Returns the signals in the window that ends then, with only the findings that are watched.
    fn judge(&mut self, names: &[String], end_us: i64) -> Result<Vec<Signal>> {
        let query = Query {
            device_id: Some(names[0].clone()),
            aliases: names[1..].to_vec(),
            reported_at: Some(Timestamp::from_microsecond(end_us)?),
            window_seconds: self.settings.window.as_secs().try_into()?,
            ..Query::default()
        };
        let mut signals = match self.browser.with_reader(|it| it.answer(&query, None, &|_| {})) {
            Ok(sensors) => {
                for limit in sensors.unused_limits {
                    if self.logged.insert((names[0].clone(), limit.clone())) {
                        tracing::warn!(device = names[0], limit, "a limit matches no signal");
                    }
                }
                sensors.signals
            }
            // The store is current, so this says that the window is empty and a source is down.
            Err(failure) if failure.code == i64::from(CONNECTION_TIMEOUT) => {
                self.browser.with_store(|_| Ok(Vec::new()))?
            }
            Err(failure) => bail!(failure.message),
        };
        if self.settings.only_limits {
            signals.iter_mut().for_each(|it| it.findings.retain(Finding::is_past_a_limit));
        }
        Ok(signals)
    }
}

/// Where several Sparkplug devices share a name, each is listed by its full name.
fn recorded_devices(store: &Store) -> Result<Vec<String>> {
    let full_name = |name: String| match catalog::devices_named(store, &name)? {
        mut several if several.len() > 1 => Ok(several.swap_remove(0).0),
        _ => Ok(name),
    };
    store.devices()?.into_iter().map(full_name).collect()
}

/// Returns the time of the device's last live reading, if it is recent enough to judge.
fn last_heard(store: &Store, names: &[String], now_us: i64) -> Result<Option<i64>> {
    let recent = now_us - MAX_BACKLOG_US..now_us;
    let Resolved::Stored(device) = resolve(store, names, &recent)? else { return Ok(None) };
    let view = store.view(&device)?;
    let live = view.signals.values().flatten().filter(|series| series.origin != Origin::File);
    let last = history::last_before(&view, &Vec::from_iter(live), now_us)?;
    Ok(last.map(|last| last.at_us).filter(|at_us| recent.contains(at_us)))
}

impl Verdict {
    /// A signal that is silent, bad or stopped is neither, so it cannot end an episode.
    fn of(signals: &[Signal], end_us: i64) -> Self {
        use Quality::{Flat, Good, NoReference, Steady};
        let (quiet, abnormal): (Vec<_>, Vec<_>) =
            signals.iter().partition(|signal| signal.findings.is_empty());
        let normal =
            quiet.iter().filter(|it| matches!(it.quality, Good | Steady | Flat | NoReference));
        Self {
            end_us,
            abnormal: abnormal.iter().map(|signal| signal.name.clone()).collect(),
            normal: normal.map(|signal| signal.name.clone()).collect(),
        }
    }
}

impl Progress {
    /// Returns whether a new episode begins in the window. One ends once the windows have been
    /// normal for `quiet_us`, so that a signal at the edge of its limit gets one ticket.
    fn observe(&mut self, verdict: &Verdict, last: Option<&LastTicket>, quiet_us: i64) -> bool {
        let Verdict { end_us, abnormal, normal } = verdict;
        let Some(last) = last else { return !abnormal.is_empty() };
        if let Some(ended_us) = self.ended_us {
            return *end_us > ended_us && !abnormal.is_empty();
        }
        if *end_us > last.at.as_microsecond() + UNRELATED_AFTER_US {
            let others = normal.iter().filter(|name| !last.signals.contains(name));
            self.unrelated.extend(others.cloned());
        }
        if !abnormal.is_empty() {
            self.normal_since_us = None;
        } else if !normal.is_empty() && last.signals.iter().all(|name| normal.contains(name)) {
            let since_us = *self.normal_since_us.get_or_insert(*end_us);
            self.ended_us = Some(*end_us).filter(|end_us| end_us - since_us >= quiet_us);
        }
        !self.unrelated.is_disjoint(abnormal)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::batch::Reading;
    use crate::settings::Settings;

    const START_US: i64 = 1_700_000_000 * SECOND_US;
    const HOUR_US: i64 = 3600 * SECOND_US;
    const SETTINGS: &str = "[limits]\na = { max = 85 }\nb = { max = 85 }\n\
        [sensors.mqtt.g]\nurl = 'mqtt://h'\ntopics = ['#']\n[sensors.watch]\nonly_limits = true";

    /// Each letter is an hour in which that signal is past its limit, `.` a normal one and `_` a
    /// silent one. Returns the hours of the tickets, when checks come only after these hours.
    fn tickets(hours: &str, is_checked: impl Fn(usize) -> bool, forgets: bool) -> Vec<i64> {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::parse(SETTINGS, Path::new("")).unwrap();
        let context =
            SensorContext::new(settings, folder.path(), Default::default(), None, |_| bail!("no"));
        let mut watch = Watch::new(context).unwrap();
        let mut all: Vec<LastTicket> = Vec::new();
        for (hour, letter) in hours.chars().enumerate() {
            let start_us = START_US + hour as i64 * HOUR_US;
            let mut batch = Batch::default();
            for (signal, step) in
                ["a", "b"].into_iter().flat_map(|it| (1..=6).map(move |n| (it, n)))
            {
                let level = if signal.starts_with(letter) { 120.0 } else { 60.0 };
                let at_us = start_us + step * HOUR_US / 6 - 1;
                let reading = Reading { at_us, value: level + step as f64 };
                if letter != '_' {
                    batch.add(Origin::Mqtt, ("P1", signal), reading).unwrap();
                }
            }
            if forgets && !all.is_empty() {
                batch.set_metadata("watch/P1".into(), &Progress::default());
            }
            watch.store.commit(&batch).unwrap();
            while is_checked(hour)
                && let Some(episode) = watch.check_at(start_us + HOUR_US, "P1", all.last()).unwrap()
            {
                let signals = episode.signals.into_iter().map(|signal| signal.name).collect();
                let number = all.len() as u64 + 1;
                all.push(LastTicket { number, at: episode.at.parse().unwrap(), signals });
            }
        }
        assert_eq!(watch.devices().unwrap(), ["P1"]);
        all.iter().map(|ticket| (ticket.at.as_microsecond() - START_US - 1) / HOUR_US).collect()
    }

    #[test]
    fn an_episode_gets_one_ticket_however_seldom_it_is_checked_and_whatever_is_forgotten() {
        for (hours, expected) in [
            (".aaa.", vec![1]),
            (".a.a.a", vec![1]),
            (".ab.", vec![1]),
            (".a____a", vec![1]),
            (".a...a.", vec![1, 5]),
        ] {
            assert_eq!(tickets(hours, |_| true, false), expected, "{hours}");
            assert_eq!(tickets(hours, |_| true, true), expected, "{hours}, on new nodes");
            let after_outage = |hour| hour == 0 || hour + 1 == hours.len();
            assert_eq!(tickets(hours, after_outage, false), expected, "{hours}, after an outage");
        }
        let chronic = format!(".{}b", "a".repeat(26));
        assert_eq!(tickets(&chronic, |_| true, false), [1, 27]);
    }
}
