//! Erases a subject. The engines do what the log can record, and this does the rest: it destroys the
//! copies in the archive and the keys, and has the queues and the data folders purged.
//!
//! Invariant: each piece of work has a row in the log until it is done, so a crash only delays it.

use std::time::{Duration, Instant};

use anyhow::Result;
use belay_core::erasure::{
    Erasure, ErasureCommand, ErasureRequest, ErasureStatus, Remnant, subject_hash,
};
use belay_orchestrator::{Until, now_ms, unique_id};
use belay_protocol::text::shorten;
use serde::de::DeserializeOwned;
use tokio::task::block_in_place;

use super::Node;
use crate::erasure::{self, ledger};
use crate::{Error, Purpose};

const MAX_NAME_BYTES: usize = 1024;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A caller is told how far an erasure has come after this long, even if it is not done.
const ANSWER_AFTER: Duration = Duration::from_secs(90);
/// A subject that keeps starting runs would keep an erasure repeating.
const MAX_REPEATS: usize = 3;
/// Each round rewrites all the keys that are left, so it takes many remnants.
const REMNANTS_AT_ONCE: usize = 10_000;

impl Node {
    /// Erases all that is kept of a subject. It returns once that is done, or cannot go on by itself.
    pub async fn erase(&self, subject: &str, by: String) -> Result<Erasure, Error> {
        if subject.is_empty() {
            return Err(Error::Unreadable("the subject is empty; give its value".to_owned()));
        }
        let _in_flight = self.in_flight.token();
        let by = shorten(by, MAX_NAME_BYTES);
        let subject_hash = subject_hash(subject);
        let request = async || {
            let views = self.views().await;
            let turns = block_in_place(|| views.earlier_turns(&subject_hash))?;
            let subject_hash = subject_hash.clone();
            let by = by.clone();
            Ok::<_, Error>(ErasureRequest {
                id: unique_id(),
                subject_hash,
                by,
                at_ms: now_ms(),
                turns,
            })
        };
        let mut erasure = self.carry_out(request().await?).await?;
        // A run may have added to another thread before its partition heard of the erasure.
        for _ in 0..MAX_REPEATS {
            let again = request().await?;
            if erasure.status != ErasureStatus::Done || again.turns == erasure.request.turns {
                break;
            }
            let runs = erasure.runs;
            erasure = self.carry_out(again).await?;
            erasure.runs += runs;
        }
        Ok(erasure)
    }

    async fn carry_out(&self, request: ErasureRequest) -> Result<Erasure, Error> {
        let views = self.views().await;
        if self.backend.is_standalone() {
            ledger::add(&self.data, std::slice::from_ref(&request)).map_err(Error::unavailable)?;
        }
        // An earlier erasure that is still at work takes some of the runs, which count here too.
        let mut earlier = block_in_place(|| views.erasures())?;
        earlier.retain(|it| {
            it.request.subject_hash == request.subject_hash && it.status != ErasureStatus::Done
        });
        // One partition is the home of all erasures, so no two purge the queues at once.
        let partitions = self.backend.partition_addresses();
        let home = partitions.iter().min().cloned().unwrap_or_default();
        self.tell(&home, ErasureCommand::Begin { request: request.clone(), partitions }).await?;
        tracing::info!(request.id, request.by, "an erasure has begun");

        let began = Instant::now();
        loop {
            if self.purpose != Purpose::Serve {
                self.advance_erasures().await;
            }
            let all = block_in_place(|| views.erasures())?;
            let find = |id: &str| all.iter().find(|erasure| erasure.request.id == id);
            let mut erasure =
                find(&request.id).cloned().unwrap_or_else(|| Erasure::new(request.clone()));
            erasure.runs += earlier
                .iter()
                .filter_map(|it| find(&it.request.id))
                .map(|it| it.runs)
                .sum::<usize>();
            let is_held_up = erasure.problem.is_some() || !erasure.waiting_for.is_empty();
            if erasure.status == ErasureStatus::Done || is_held_up || began.elapsed() > ANSWER_AFTER
            {
                return Ok(erasure);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Does what the partitions that this node owns are waiting for. It returns how that went, or
    /// `None` if there was nothing to do.
    pub(crate) async fn advance_erasures(&self) -> Option<Result<()>> {
        let _alone = self.erasing.lock().await;
        let owned = (0..).zip(self.backend.ownership()).filter(|(_, is_owned)| *is_owned);
        let mut outcome = None;
        for (partition, _) in owned {
            match self.advance_in(partition).await {
                Ok(false) => {}
                Ok(true) => outcome = outcome.or(Some(Ok(()))),
                Err(cause) => outcome = Some(Err(cause)),
            }
        }
        outcome
    }

    async fn advance_in(&self, partition: u16) -> Result<bool> {
        let remnants: Vec<Remnant> = self.own_rows(partition, Remnant::ROWS, REMNANTS_AT_ONCE)?;
        let purging: Vec<ErasureRequest> = self.own_rows(partition, Erasure::PURGING_ROWS, 1)?;
        if remnants.is_empty() && purging.is_empty() {
            return Ok(false);
        }
        let mut addresses = self.backend.partition_addresses().into_iter();
        let address = addresses.find(|it| self.backend.partition_of(it) == partition);
        let address = address.unwrap_or_default();

        if !remnants.is_empty() {
            let destroyed = block_in_place(|| self.destroy(&remnants));
            let report = match &destroyed {
                Ok(()) => ErasureCommand::Destroyed(remnants),
                Err(cause) => ErasureCommand::CannotDestroy(Some(format!("{cause:#}"))),
            };
            self.tell(&address, report).await?;
            destroyed?;
        }
        for request in purging {
            let purged = self.purge_after(&request).await;
            let problem = purged.as_ref().map_or_else(|it| Some(format!("{it:#}")), Clone::clone);
            let report =
                ErasureCommand::Purged { id: request.id, is_done: purged.is_ok(), problem };
            self.tell(&address, report).await?;
            purged?;
        }
        Ok(true)
    }

    fn own_rows<T: DeserializeOwned>(
        &self,
        partition: u16,
        prefix: &str,
        limit: usize,
    ) -> Result<Vec<T>> {
        let rows = self.store().own().rows(partition, prefix, "", limit)?;
        Ok(rows.iter().filter_map(|row| row.read().transpose()).collect::<Result<_, _>>()?)
    }

    fn destroy(&self, remnants: &[Remnant]) -> Result<()> {
        self.backend.destroy_keys(remnants)?;
        erasure::tell_applications(&self.config, remnants)?;
        Ok(self.store().own().erase_from_archive(remnants)?)
    }

    /// Returns a note on what had to be left, if anything did.
    async fn purge_after(&self, request: &ErasureRequest) -> Result<Option<String>> {
        if !self.backend.is_standalone() {
            return self.backend.purge(request).await;
        }
        self.remove_scratch_copies().await?;
        block_in_place(|| {
            self.store().own().purge()?;
            erasure::remove_caches(&self.data)?;
            ledger::tell_backups(&self.data, request)?;
            Ok(erasure::erase_in_old_folders(
                &self.config,
                &self.data,
                std::slice::from_ref(request),
            ))
        })
    }

    /// Removes the copies of the store that a crash may have left.
    pub(crate) async fn remove_scratch_copies(&self) -> Result<()> {
        let data = self.scratch_space.lock().await;
        block_in_place(|| erasure::remove_store_copies(&data))
    }

    /// Whether every partition in this node's store shows that it has done its part of an erasure.
    pub(crate) fn has_seen(&self, erasure_id: &str) -> Result<bool> {
        let store = self.store().own();
        for partition in 0..self.backend.ownership().len() as u16 {
            let swept = store.rows(partition, &Erasure::swept_row(erasure_id), "", 1)?;
            if swept.is_empty() && store.holds(partition)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// An owner answers that the address is no run, which is no failure here.
    async fn tell(&self, address: &str, command: ErasureCommand) -> Result<(), Error> {
        self.send(address, command.into(), Until::Durable).await.map(drop)
    }
}
