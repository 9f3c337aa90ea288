//! Records readings continuously: a thread for each source and each topic.
//!
//! Invariant: nothing is acknowledged, and no offset saved, before its readings are durable. After
//! any failure a job drops what it held, and starts again from the store.

mod follow;
mod http;
mod link;
mod login;
mod mqtt;
mod rejected;
mod status;

use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub(crate) use follow::await_offsets;
pub use rejected::{Rejection, rejections, reread};
pub use status::{Status, statuses};

use crate::now_us;
use crate::site::{Site, Topic};
use crate::store;

/// How long a job blocks before it looks whether it should stop.
const POLL: Duration = Duration::from_millis(100);
/// A batch is committed when it is this old, or nothing has come for `LULL`.
const BATCH_TIME: Duration = Duration::from_millis(25);
const LULL: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const TIDY_EVERY: Duration = Duration::from_secs(60);
const STOP_TIME: Duration = Duration::from_secs(3);

/// Dropping it stops the jobs.
pub struct Ingest {
    site: Arc<Site>,
    stop: Stop,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Clone, Default)]
struct Stop(Arc<AtomicBool>);

/// Says each new cause once, and waits longer after each failure in a row.
struct Backoff {
    job: String,
    pause: Duration,
    cause: String,
}

impl Ingest {
    /// Refuses a source that cannot work as it is set up. One that is only away is waited for.
    pub fn start(site: Site) -> Result<Self> {
        let site = Arc::new(site);
        let mut ingest = Self::idle(&site);
        site.store()?;
        site.topics.iter().try_for_each(|topic| topic.feed().map(drop))?;
        for (name, source) in &site.settings.sensors.mqtt {
            let login = login::Login::of(source, &site.settings.project)
                .with_context(|| format!("[sensors.mqtt.{name}] in maintenance.toml"))?;
            let name = name.clone();
            ingest.spawn(format!("mqtt-{name}"), move |site, stop| {
                mqtt::record(site, &name, &login, stop)
            })?;
        }
        for (name, source) in &site.settings.sensors.http {
            let access = http::Access::of(source, &site.settings.project)
                .with_context(|| format!("[sensors.http.{name}] in maintenance.toml"))?;
            let name = name.clone();
            ingest.spawn(format!("http-{name}"), move |site, stop| {
                http::poll(site, &name, &access, stop)
            })?;
        }
        site.topics.iter().try_for_each(|topic| ingest.follow(topic))?;
        ingest.spawn("retention".into(), |site, stop| {
            let retention = site.settings.sensors.retention;
            let retention_us = i64::try_from(retention.as_micros()).unwrap_or(i64::MAX);
            while stop.pause(retention.min(TIDY_EVERY)) {
                let mut store = site.store()?;
                for (device, period) in site.settings.healthy_periods() {
                    store.keep(device, &period)?;
                }
                store.forget_before(now_us() - retention_us)?;
            }
            Ok(())
        })?;
        Ok(ingest)
    }

    pub(crate) fn idle(site: &Arc<Site>) -> Self {
        Self { site: site.clone(), stop: Stop::default(), threads: Vec::new() }
    }

    pub(crate) fn follow(&mut self, topic: &Arc<Topic>) -> Result<()> {
        let topic = topic.clone();
        self.spawn(format!("topic-{}", topic.name), move |site, stop| {
            follow::copy(site, &topic, stop)
        })
    }

    /// One process of a data folder does each job, and the others stand by for its lock.
    fn spawn(
        &mut self,
        job: String,
        attempt: impl Fn(&Site, &Stop) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let lock = File::create(store::folder(&self.site.data)?.join(format!("{job}.lock")))?;
        let site = self.site.clone();
        let stop = self.stop.clone();
        let work = move || {
            while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && stop.pause(POLL) {}
            let mut backoff = Backoff::new(job);
            while !stop.is_asked() {
                let began = Instant::now();
                if let Err(error) = attempt(&site, &stop) {
                    backoff.wait(&error, began, &stop);
                }
            }
        };
        self.threads.push(std::thread::Builder::new().name("ingest".into()).spawn(work)?);
        Ok(())
    }
}

/// A job may be blocked on a broker that is gone, and nothing is lost by not waiting for it.
impl Drop for Ingest {
    fn drop(&mut self) {
        self.stop.0.store(true, Ordering::Relaxed);
        let began = Instant::now();
        while began.elapsed() < STOP_TIME && !self.threads.iter().all(JoinHandle::is_finished) {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Stop {
    fn is_asked(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Returns whether to go on.
    fn pause(&self, time: Duration) -> bool {
        let began = Instant::now();
        while !self.is_asked() && began.elapsed() < time {
            std::thread::sleep(POLL);
        }
        !self.is_asked()
    }
}

impl Backoff {
    fn new(job: String) -> Self {
        Self { job, pause: POLL, cause: String::new() }
    }

    fn wait(&mut self, error: &anyhow::Error, attempt_began: Instant, stop: &Stop) {
        // Longer than any time-out, so the attempt had been working.
        if attempt_began.elapsed() > 2 * LONGEST_PAUSE {
            self.pause = POLL;
            self.cause.clear();
        }
        let cause = format!("{error:#}");
        if cause != self.cause {
            tracing::warn!(job = self.job, "recording waits, and will try again: {cause}");
        }
        stop.pause(self.pause);
        self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        self.cause = cause;
    }
}
