//! Takes the commands of erasures, and keeps the record of those whose home is this partition.

use std::collections::BTreeMap;

use anyhow::Result;
use belay_core::erasure::{
    Erasure, ErasureCommand, ErasureRequest, ErasureStatus, Remnant, SweepProgress,
};
use belay_core::{Command, Refusal};
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::{Envelope, Outgoing, Reply};

/// The row of an erasure.
#[derive(Serialize, Deserialize)]
struct HomeRow {
    #[serde(flatten)]
    erasure: Erasure,
    /// What each partition has said last, by its address. It is emptied once all are done.
    partitions: BTreeMap<String, SweepProgress>,
}

fn row_key(id: &str) -> String {
    format!("{}{id}", Erasure::ROWS)
}

impl Engine {
    pub(super) fn handle_erasure(
        &mut self,
        address: String,
        command: ErasureCommand,
        reply_to: Option<String>,
    ) -> Result<()> {
        match command {
            ErasureCommand::Begin { request, partitions } => {
                self.begin_erasure(&address, request, partitions)?;
            }
            ErasureCommand::Sweep { request, home } => {
                self.begin_sweep(request, Some((address.clone(), home)))?;
            }
            ErasureCommand::Swept { id, from, progress } => {
                self.update_erasure(&id, ErasureStatus::Erasing, |row| row.hear(from, progress))?;
            }
            ErasureCommand::Destroyed(remnants) => self.forget_remnants(&remnants)?,
            ErasureCommand::CannotDestroy(problem) => self.sweeps.problem = problem,
            ErasureCommand::Purged { id, is_done, problem } => {
                let now_ms = self.now_ms;
                self.update_erasure(&id, ErasureStatus::Purging, |HomeRow { erasure, .. }| {
                    erasure.problem = problem;
                    if is_done {
                        erasure.status = ErasureStatus::Done;
                        erasure.finished_at_ms = Some(now_ms);
                    }
                })?;
            }
        }
        // An accepted command is answered with its run's line, and a partition has none.
        let refusal = Some(Refusal::NoSuchRun(address).bounded());
        self.outgoing.extend(reply_to.map(|token| Outgoing::Reply(Reply { token, refusal })));
        Ok(())
    }

    /// The other partitions are told in this commit, so a crash cannot leave some of them out.
    fn begin_erasure(
        &mut self,
        home: &str,
        request: ErasureRequest,
        partitions: Vec<String>,
    ) -> Result<()> {
        if self.buffer.row::<HomeRow>(&row_key(&request.id))?.is_some() {
            return Ok(());
        }
        for address in &partitions {
            let sweep = ErasureCommand::Sweep { request: request.clone(), home: home.to_owned() };
            self.forward(Envelope::new(address.clone(), Command::from(sweep)));
        }
        let key = row_key(&request.id);
        let partitions = partitions.into_iter().map(|it| (it, SweepProgress::default())).collect();
        self.buffer.put_row(&key, &HomeRow { erasure: Erasure::new(request), partitions });
        Ok(())
    }

    /// Adds an erasure to the record of a store that is older than it.
    pub(super) fn record_past_erasure(&mut self, request: ErasureRequest) -> Result<()> {
        let key = row_key(&request.id);
        if self.buffer.row::<HomeRow>(&key)?.is_none() {
            let finished_at_ms = Some(self.now_ms);
            let erasure =
                Erasure { status: ErasureStatus::Done, finished_at_ms, ..Erasure::new(request) };
            self.buffer.put_row(&key, &HomeRow { erasure, partitions: BTreeMap::new() });
        }
        Ok(())
    }

    fn update_erasure(
        &mut self,
        id: &str,
        status: ErasureStatus,
        change: impl FnOnce(&mut HomeRow),
    ) -> Result<()> {
        let row = self.buffer.row::<HomeRow>(&row_key(id))?;
        if let Some(mut row) = row.filter(|row| row.erasure.status == status) {
            change(&mut row);
            let purging = format!("{}{id}", Erasure::PURGING_ROWS);
            match row.erasure.status {
                ErasureStatus::Erasing => {}
                ErasureStatus::Purging => self.buffer.put_row(&purging, &row.erasure.request),
                ErasureStatus::Done => self.buffer.delete_row(&purging),
            }
            self.buffer.put_row(&row_key(id), &row);
        }
        Ok(())
    }

    /// A remnant that has changed since the node read it has another copy to be destroyed.
    fn forget_remnants(&mut self, remnants: &[Remnant]) -> Result<()> {
        for remnant in remnants {
            if self.buffer.row::<Remnant>(&remnant.row_key())?.as_ref() == Some(remnant) {
                self.buffer.delete_row(&remnant.row_key());
                self.sweeps.problem = None;
                self.sweeps.hurry();
            }
        }
        Ok(())
    }
}

impl HomeRow {
    fn hear(&mut self, from: String, progress: SweepProgress) {
        self.partitions.entry(from).and_modify(|known| *known = progress);
        let all = || self.partitions.values();
        self.erasure.runs = all().map(|it| it.runs).sum();
        self.erasure.waiting_for = all().flat_map(|it| it.waiting_for.clone()).collect();
        self.erasure.problem = all().find_map(|it| it.problem.clone());
        if all().all(|it| it.is_done) {
            self.erasure.status = ErasureStatus::Purging;
            self.partitions.clear();
        }
    }
}
