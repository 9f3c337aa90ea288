//! Opens a ticket for each episode that the watch on live readings finds.
//!
//! Invariant: a device's nth ticket has one run id. Every node may therefore watch, and may start
//! that run again after a crash, since the engine admits an id only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, bail};
use belay_core::Status;
use belay_node::{Error, NewRun, Node, Views};
use belay_orchestrator::Until;
use belay_protocol::Code;
use belay_sensors::{Episode, Finding, LastTicket, Settings, Signal, Watch, device_key};
use belay_triage::{Language, PlantSettings, chinese_quantity};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::readings;
use crate::tickets::WORKFLOW;
use crate::tickets::index::first_input;

/// A ticket's text names this many signals, and its report has them all.
const MAX_NAMED_SIGNALS: usize = 5;

/// The running watch. Dropping it stops it.
pub struct Watching(JoinHandle<()>);

impl Drop for Watching {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// What the blocking checks share.
struct Watcher {
    watch: Watch,
    /// The latest ticket that is known of each device.
    last: HashMap<String, LastTicket>,
}

/// Starts the watch, if `maintenance.toml` has one.
pub fn start(node: Arc<Node>) -> Result<Option<Watching>> {
    if !Settings::load(&node.config.project)?.has_watch() {
        return Ok(None);
    }
    let watch = Watch::new(readings::context_in(&node)?)?;
    let every = watch.every();
    let language = PlantSettings::load(&node.config.project)?.language;
    let watcher = Arc::new(Mutex::new(Watcher { watch, last: HashMap::new() }));
    Ok(Some(Watching(tokio::spawn(async move {
        let mut complaint = None;
        loop {
            let failure =
                round(&node, &watcher, language).await.err().map(|cause| format!("{cause:#}"));
            match &failure {
                None => metrics::counter!("belay_sensor_watch_rounds_total").increment(1),
                Some(cause) if failure != complaint => {
                    tracing::warn!("the watch will try again: {cause}")
                }
                Some(_) => {}
            }
            complaint = failure;
            tokio::time::sleep(every).await;
        }
    }))))
}

/// Checks every device, even after one has failed, and returns the first failure.
async fn round(node: &Arc<Node>, watcher: &Arc<Mutex<Watcher>>, language: Language) -> Result<()> {
    let mut outcome = Ok(());
    for device in with(watcher, |it| it.watch.devices()).await? {
        let checked = check(node, watcher, &device, language).await;
        outcome = outcome.and(checked.map_err(|cause| cause.context(device)));
    }
    outcome
}

async fn with<T: Send + 'static>(
    watcher: &Arc<Mutex<Watcher>>,
    work: impl FnOnce(&mut Watcher) -> Result<T> + Send + 'static,
) -> Result<T> {
    let watcher = watcher.clone();
    spawn_blocking(move || work(&mut watcher.lock().unwrap_or_else(PoisonError::into_inner)))
        .await?
}

async fn check(
    node: &Arc<Node>,
    watcher: &Arc<Mutex<Watcher>>,
    device: &str,
    language: Language,
) -> Result<()> {
    let views = node.views().await.clone();
    let id = device.to_owned();
    let Some((number, episode)) = with(watcher, move |it| it.check(&views, &id)).await? else {
        return Ok(());
    };
    let named = episode.signals.iter().take(MAX_NAMED_SIGNALS);
    let text = named.filter_map(|signal| describe(signal, language));
    let input = json!({
        "id": ticket_id(device, number),
        "text": Vec::from_iter(text).join(language.pick(". ", "。")),
        "device_id": device,
        "reported_at": episode.at,
        "order_type": "corrective",
        "signals": Vec::from_iter(episode.signals.iter().map(|signal| &signal.name)),
    });
    let line = node.start(WORKFLOW, NewRun::new(input.into(), "watch"), Until::Durable).await?;
    match line.error.filter(|_| line.status == Status::Rejected) {
        // Another node has opened it, from a window that ended a moment apart.
        Some(error) if error.is(Code::IdConflict) => Ok(()),
        Some(error) => bail!("its ticket was rejected: {error}"),
        None => Ok(()),
    }
}

impl Watcher {
    /// Returns an episode that has no ticket, with the number that its ticket is to have.
    fn check(&mut self, views: &Views, device: &str) -> Result<Option<(u64, Episode)>> {
        loop {
            let number = self.last.get(device).map_or(0, |last| last.number) + 1;
            if let Some(ticket) = find_ticket(views, device, number)? {
                self.last.insert(device.to_owned(), ticket);
                continue;
            }
            let episode = self.watch.check(device, self.last.get(device))?;
            return Ok(episode.map(|episode| (number, episode)));
        }
    }
}

/// A run's id is not encrypted, so it has only a hash of the device's.
fn ticket_id(device: &str, number: u64) -> String {
    format!("watch-{:.12}-{number}", blake3::hash(device_key(device).as_bytes()).to_hex())
}

fn find_ticket(views: &Views, device: &str, number: u64) -> Result<Option<LastTicket>> {
    let run_id = format!("{WORKFLOW}:{}", ticket_id(device, number));
    let run = match views.run(&run_id) {
        Err(Error::NotFound(_)) => return Ok(None),
        run => run?,
    };
    // Once retention has left only the run's summary, its start stands for its time.
    let input = first_input(views, &run_id).unwrap_or_default();
    let at = Timestamp::deserialize(&input["reported_at"]);
    Ok(Some(LastTicket {
        number,
        at: at.or_else(|_| Timestamp::from_millisecond(run.started_at_ms))?,
        signals: Vec::deserialize(&input["signals"]).unwrap_or_default(),
    }))
}

/// Words a signal's first finding as a fitter would, so that the ticket is coded like any other.
fn describe(signal: &Signal, language: Language) -> Option<String> {
    let name = signal.name.replace('_', " ");
    let quantity = chinese_quantity(&name).filter(|quantity| !name.contains(quantity));
    let high = language.pick("High", "偏高");
    let low = language.pick("Low", "偏低");
    let usually = language.pick("usually", "平常");
    let (fault, value, measure, level) = match signal.findings.first()? {
        Finding::AboveLimit { limit } => (high, signal.max, language.pick("limit", "上限"), limit),
        Finding::BelowLimit { limit } => (low, signal.min, language.pick("limit", "下限"), limit),
        Finding::AboveBaseline { baseline } => (high, signal.max, usually, baseline),
        Finding::BelowBaseline { baseline } => (low, signal.min, usually, baseline),
        Finding::Swinging { baseline } => {
            (language.pick("Fluctuating", "波动"), signal.max, usually, baseline)
        }
        Finding::OutOfStep { with } => {
            return Some(language.pick(
                format!("Abnormal {name} relative to {with}"),
                format!("{name} 与 {with} 的关系异常"),
            ));
        }
    };
    let unit = signal.unit.as_ref().map(|unit| format!(" {unit}")).unwrap_or_default();
    let amount = |value: f64| format!("{}{unit}", format!("{value:.4e}").parse().unwrap_or(value));
    let value = amount(value?);
    let level = amount(*level);
    Some(match (language, quantity) {
        (Language::En, _) => format!("{fault} {name}: {value}, {measure} {level}"),
        (Language::Zh, Some(quantity)) => {
            format!("{quantity}{fault}：{name} 读数 {value}，{measure} {level}")
        }
        (Language::Zh, None) => format!("{name}{fault}：读数 {value}，{measure} {level}"),
    })
}
