//! Records readings continuously: a thread for each source and each topic.
//!
//! Invariant: nothing is acknowledged, and no offset saved, before its readings are durable. After
//! any failure a job drops what it held, and starts again from the store.

mod connection;
mod follow;
mod http;
mod login;
mod mqtt;
mod rejected;
mod source_decoder;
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

use crate::context::{SensorContext, Topic};
use crate::payload::TopicInfo;
use crate::settings::HttpSource;
use crate::{now_us, pins, store};

/// How long a job blocks before it checks whether it should stop.
const POLL: Duration = Duration::from_millis(100);
/// A batch is committed when it is this old, or nothing has come for `LINGER`.
const BATCH_TIME: Duration = Duration::from_millis(25);
const LINGER: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RETENTION_EVERY: Duration = Duration::from_secs(60);
const STOP_TIME: Duration = Duration::from_secs(3);

/// The running jobs that record every source. Dropping it stops them.
pub struct Ingest {
    context: Arc<SensorContext>,
    stop: Stop,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Clone, Default)]
struct Stop(Arc<AtomicBool>);

/// Logs each new cause of failure once, and waits longer after each failure in a row.
struct Backoff {
    job: String,
    pause: Duration,
    cause: String,
}

impl Ingest {
    /// Starts recording. A source that is set up wrongly is an error, and one that is only
    /// unreachable is retried.
    pub fn start(context: SensorContext) -> Result<Self> {
        let context = Arc::new(context);
        let mut ingest = Self::idle(&context);
        context.store()?;
        context.topics.iter().try_for_each(|topic| topic.feed().map(drop))?;
        for (name, source) in &context.settings.sensors.mqtt {
            let login = login::Login::of(source, &context.settings.project)
                .with_context(|| format!("[sensors.mqtt.{name}] in maintenance.toml"))?;
            let name = name.clone();
            ingest.spawn(format!("mqtt-{name}"), move |context, stop| {
                mqtt::record(context, &name, &login, stop)
            })?;
        }
        for (name, source) in &context.settings.sensors.http {
            let credentials = http::Credentials::of(source, &context.settings.project)
                .with_context(|| format!("[sensors.http.{name}] in maintenance.toml"))?;
            let name = name.clone();
            ingest.spawn(format!("http-{name}"), move |context, stop| {
                http::poll(context, &name, &credentials, stop)
            })?;
        }
        context.topics.iter().try_for_each(|topic| ingest.follow(topic))?;
        ingest.apply_retention()?;
        Ok(ingest)
    }

    /// Starts the job that deletes old live readings, other than those of healthy periods.
    pub(crate) fn apply_retention(&mut self) -> Result<()> {
        self.spawn("retention".into(), |context, stop| {
            let retention = context.settings.sensors.retention;
            let retention_us = i64::try_from(retention.as_micros()).unwrap_or(i64::MAX);
            while stop.pause(retention.min(RETENTION_EVERY)) {
                let mut store = context.store()?;
                for (device, period) in context.settings.references.healthy_periods() {
                    store.keep(device, period)?;
                }
                for (device, pin) in pins::all(&store)? {
                    store.keep(&device, &pin.time_us)?;
                }
                store.delete_before(now_us() - retention_us)?;
            }
            Ok(())
        })
    }

    pub(crate) fn idle(context: &Arc<SensorContext>) -> Self {
        Self { context: context.clone(), stop: Stop::default(), threads: Vec::new() }
    }

    pub(crate) fn follow(&mut self, topic: &Arc<Topic>) -> Result<()> {
        let topic = topic.clone();
        self.spawn(format!("topic-{}", topic.name), move |context, stop| {
            follow::copy(context, &topic, stop)
        })
    }

    /// Starts a job. Only one process of a data folder runs it, and the others wait for its lock.
    fn spawn(
        &mut self,
        job: String,
        attempt: impl Fn(&SensorContext, &Stop) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let lock = File::create(store::folder(&self.context.data)?.join(format!("{job}.lock")))?;
        let context = self.context.clone();
        let stop = self.stop.clone();
        let work = move || {
            while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && stop.pause(POLL) {}
            let mut backoff = Backoff::new(job);
            while !stop.is_requested() {
                let began = Instant::now();
                if let Err(error) = attempt(&context, &stop) {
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
    fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Sleeps for that long or until a stop, and returns whether to go on.
    fn pause(&self, time: Duration) -> bool {
        let began = Instant::now();
        while !self.is_requested() && began.elapsed() < time {
            std::thread::sleep(POLL);
        }
        !self.is_requested()
    }
}

impl Backoff {
    fn new(job: String) -> Self {
        Self { job, pause: POLL, cause: String::new() }
    }

    fn wait(&mut self, error: &anyhow::Error, attempt_began: Instant, stop: &Stop) {
        // An attempt that outlasted every timeout had been working, so the backoff starts again.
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

impl<'a> TopicInfo<'a> {
    /// An HTTP source has no topic, so its settings say what a topic would.
    fn of_http(source: &'a HttpSource) -> Self {
        let device = source.device.as_deref();
        Self { device, signal: source.signal.as_deref(), ..Self::default() }
    }
}
