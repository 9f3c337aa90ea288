//! Sends a worker's reports and heartbeats, and records in the ledgers what Kafka has acknowledged.

use std::time::{Duration, Instant};

use anyhow::Result;
use belay_protocol::{Outcome, Report};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use super::HeldTasks;
use crate::Sender;

const MAX_UNACKNOWLEDGED: usize = 4096;
const CHECK_HEARTBEATS_EVERY: Duration = Duration::from_millis(50);

/// Sends reports until their channel closes. Heartbeats are sent separately, since a large report
/// delays those behind it.
pub(super) async fn send(
    sender: Sender,
    worker: String,
    reports: mpsc::Receiver<Report>,
    held_tasks: HeldTasks,
) -> Result<()> {
    let (heartbeats, to_send) = mpsc::channel(1);
    let mut background = JoinSet::new();
    background.spawn(forward(sender.clone(), to_send, held_tasks.clone()));
    background.spawn(send_heartbeats(worker, heartbeats, held_tasks.clone()));
    tokio::select! {
        outcome = forward(sender, reports, held_tasks) => outcome,
        Some(outcome) = background.join_next() => outcome?,
    }
}

async fn send_heartbeats(
    worker: String,
    heartbeats: mpsc::Sender<Report>,
    held_tasks: HeldTasks,
) -> Result<()> {
    let mut ticks = tokio::time::interval(CHECK_HEARTBEATS_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let due =
            held_tasks.0.values().flat_map(|ledger| ledger.lock().take_heartbeats(Instant::now()));
        for attempt in due.collect::<Vec<_>>() {
            heartbeats
                .send(Report::new(attempt, Outcome::Heartbeat { worker: worker.clone() }))
                .await?;
        }
    }
}

async fn forward(
    sender: Sender,
    mut reports: mpsc::Receiver<Report>,
    held_tasks: HeldTasks,
) -> Result<()> {
    let mut acks = FuturesUnordered::new();
    let mut batch = Vec::new();
    loop {
        // This many unacknowledged reports mean that the brokers are unreachable.
        let room = MAX_UNACKNOWLEDGED.saturating_sub(acks.len());
        tokio::select! {
            biased;
            Some(acked) = acks.next() => acked?,
            count = reports.recv_many(&mut batch, room), if room > 0 => {
                if count == 0 {
                    return Ok(());
                }
            }
        }
        for report in batch.drain(..) {
            let Some(ledger) = held_tasks.0.get(&report.attempt.agent) else { continue };
            let attempt = report.attempt.clone();
            let is_final = report.outcome.is_final();
            let is_heartbeat = matches!(report.outcome, Outcome::Heartbeat { .. });
            let is_first = ledger.update(|ledger| ledger.reported(&attempt, is_final));
            let sent_at = Instant::now();
            // The first report has no order to keep. Nothing follows a result, and a claim that is
            // overtaken by the attempt's end is refused.
            let may_go_directly =
                matches!(report.outcome, Outcome::Result { .. } | Outcome::Claim { .. });
            let ack = match is_first && may_go_directly {
                true => sender.deliver(report.into()).left_future(),
                false => sender.send(report.into()).await?.right_future(),
            };
            acks.push(async move {
                ack.await?;
                if is_final {
                    ledger.update(|ledger| ledger.answer_acknowledged(&attempt));
                } else if is_heartbeat {
                    ledger.update(|ledger| {
                        ledger.heartbeat_acknowledged(&attempt, sent_at, Instant::now())
                    });
                }
                anyhow::Ok(())
            });
        }
    }
}
