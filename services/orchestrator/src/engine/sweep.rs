//! One partition's part of an erasure: it cancels the subject's live runs, cuts those that have
//! ended to summaries, and clears the subject's threads.
//!
//! Invariant: once a partition has heard of an erasure, it takes no more of the subject's earlier
//! data from a thread or a fork. So no other partition can bring back what this one has erased.

use std::collections::{HashSet, VecDeque};

use anyhow::Result;
use belay_core::erasure::{
    Erasure, ErasureCommand, ErasureRequest, Remnant, Subjects, SweepProgress, is_within,
};
use belay_core::thread::{Thread, ThreadCommand, ThreadMemory, ThreadNotice, TurnLink};
use belay_core::{Command, Refusal, Run, Start, Tier};
use belay_protocol::Millis;
use belay_store::{Filter, LabelSelector, Order, RunKey, WriteBuffer, runs_of};
use serde::{Deserialize, Serialize};

use super::{BATCH_LIMIT, Engine};
use crate::{Envelope, Log};

const ROWS: &str = "sweep/";
/// How long a sweep that waits for runs to end, or for the node, rests between two passes.
const REST_MS: Millis = 100;
const MAX_NAMED_RUNS: usize = 10;

/// The sweeps that are under way. They take turns, one in each batch.
#[derive(Default)]
pub(super) struct Sweeps {
    open: VecDeque<Sweep>,
    due_ms: Millis,
    /// Why the node cannot destroy the partition's remnants.
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Sweep {
    request: ErasureRequest,
    /// The addresses of this partition and of the home. Without them, the sweep repeats an erasure
    /// in an older copy of the store, whose live runs have been undone since.
    addresses: Option<(String, String)>,
    /// Data that came after this time is not erased.
    until_ms: Millis,
    /// What the home was told last.
    progress: SweepProgress,
    #[serde(skip)]
    pass: Pass,
    #[serde(skip)]
    cancelled: HashSet<String>,
}

/// One walk through the subject's runs.
#[derive(Default)]
struct Pass {
    after: Option<RunKey>,
    has_found_any: bool,
    waiting_for: Vec<String>,
}

/// The row says up to what time the subject's data has been erased.
fn subject_row(hash: &str) -> String {
    format!("erased/{hash}")
}

impl Sweeps {
    pub fn resume(buffer: &WriteBuffer) -> Result<Self> {
        let rows = buffer.store().rows(buffer.partition(), ROWS, "", usize::MAX)?;
        let open = rows.iter().filter_map(|row| row.read().transpose());
        Ok(Self { open: open.collect::<Result<_, _>>()?, ..Self::default() })
    }

    pub fn next_due_ms(&self) -> Millis {
        if self.open.is_empty() { Millis::MAX } else { self.due_ms }
    }

    pub fn hurry(&mut self) {
        self.due_ms = 0;
    }
}

impl Sweep {
    fn row_key(&self) -> String {
        let repeat = if self.addresses.is_some() { "" } else { "/again" };
        format!("{ROWS}{}{repeat}", self.request.id)
    }

    fn reach(&self) -> Subjects {
        self.request.reach(self.until_ms)
    }
}

impl Engine {
    /// Repeats an erasure in a copy of the store that is older than it.
    pub(crate) fn erase_again(&mut self, mut request: ErasureRequest) -> Result<()> {
        self.record_past_erasure(request.clone())?;
        // A store that a restore has set aside has links that the one in its place lacks.
        let read = |rows: &str| self.buffer.store().all_rows(rows);
        for (conversation, turn) in TurnLink::follow(&request.subject_hash, request.at_ms, read)? {
            let known = request.turns.entry(conversation).or_insert(turn);
            *known = turn.max(*known);
        }
        self.begin_sweep(request, None)
    }

    /// Whether a repeated erasure still has work to do.
    pub(crate) fn is_erasing_again(&self) -> bool {
        self.sweeps.open.iter().any(|sweep| sweep.addresses.is_none())
    }

    pub(super) fn begin_sweep(
        &mut self,
        request: ErasureRequest,
        addresses: Option<(String, String)>,
    ) -> Result<()> {
        let hash = &request.subject_hash;
        let mut until_ms = request.at_ms;
        if addresses.is_some() {
            // An earlier owner's clock may have been ahead of this one's.
            let filter = Filter { label: Some(LabelSelector::subject(hash)), ..Filter::default() };
            let newest = self.buffer.store().search(&filter, Order::Newest, None, 1)?;
            until_ms = newest.iter().fold(until_ms.max(self.now_ms), |all, run| all.max(run.0));
        }
        let is_swept = self.buffer.row::<bool>(&Erasure::swept_row(&request.id))?.is_some();
        let sweep = Sweep {
            request,
            addresses,
            until_ms,
            progress: SweepProgress::default(),
            pass: Pass::default(),
            cancelled: HashSet::new(),
        };
        if !is_swept && self.sweeps.open.iter().all(|open| open.row_key() != sweep.row_key()) {
            for (hash, until) in sweep.reach() {
                let known = self.buffer.row::<Millis>(&subject_row(&hash))?;
                self.buffer.put_row(&subject_row(&hash), &known.max(Some(until)));
            }
            self.buffer.put_row(&sweep.row_key(), &sweep);
            self.sweeps.open.push_back(sweep);
            self.sweeps.hurry();
        }
        Ok(())
    }

    /// Does a page of the next sweep. It must come first in its batch; see [`WriteBuffer::erase`].
    pub(super) fn sweep(&mut self, log: &dyn Log) -> Result<()> {
        let is_due = self.sweeps.next_due_ms() <= self.now_ms && self.buffer.is_empty();
        let Some(mut sweep) = self.sweeps.open.pop_front_if(|_| is_due) else { return Ok(()) };
        let reach = sweep.reach();
        if sweep.pass.after.is_none() {
            self.erase_threads(&mut sweep, &reach, log)?;
        }
        let after = sweep.pass.after.as_ref();
        let search =
            |filter: &Filter| self.buffer.store().search(filter, Order::Oldest, after, BATCH_LIMIT);
        let page = runs_of(&reach, BATCH_LIMIT, search)?;
        sweep.pass.after = page.get(BATCH_LIMIT - 1).cloned();
        let mut progress = sweep.progress.clone();
        for (_, run_id) in page.iter().filter(|(_, run_id)| log.contains(run_id)) {
            progress.runs += usize::from(self.sweep_run(run_id, &mut sweep, &reach)?);
        }

        if sweep.pass.after.is_none() {
            let pass = std::mem::take(&mut sweep.pass);
            let remnants =
                self.buffer.store().rows(self.buffer.partition(), Remnant::ROWS, "", 1)?;
            let awaits_node = sweep.addresses.is_some() && !remnants.is_empty();
            progress.is_done = !pass.has_found_any && !awaits_node;
            progress.waiting_for = pass.waiting_for;
            progress.problem = self.sweeps.problem.clone().filter(|_| awaits_node);
            let has_rest = self.buffer.is_empty() && !progress.is_done;
            self.sweeps.due_ms = if has_rest { self.now_ms + REST_MS } else { 0 };
        }
        self.report_sweep(sweep, progress);
        Ok(())
    }

    /// Takes one run a step towards its erasure, and returns whether it has been erased.
    fn sweep_run(&mut self, run_id: &str, sweep: &mut Sweep, reach: &Subjects) -> Result<bool> {
        let mut run = self.buffer.take(run_id)?;
        let Some(found) = run.as_mut().filter(|run| is_within(&run.subjects, reach)) else {
            self.buffer.put(run_id, run, &[]);
            return Ok(false);
        };
        sweep.pass.has_found_any = true;
        if found.has_ended() {
            let remnant = remnant_of(found, matches!(found.tier, Some(Tier::Archived(_))));
            self.buffer.put(run_id, run, &[]);
            self.buffer.put_row(&remnant.row_key(), &remnant);
            self.buffer.forget_carry(run_id)?;
            self.buffer.erase(run_id)?;
            return Ok(true);
        }

        let by = sweep.request.by.clone();
        let cancel = Command::Cancel { by, reason: Some("its subject is erased".to_owned()) };
        let is_at_rest = found.is_at_rest();
        let mut events = Vec::new();
        if sweep.addresses.is_none() {
            let decision = belay_core::decide_without_plan(found, "", cancel.clone(), self.now_ms)?;
            events = self.stage_all(decision);
        }
        self.buffer.put(run_id, run, &events);
        if events.is_empty() && sweep.cancelled.insert(run_id.to_owned()) {
            self.handle(Envelope::new(run_id.to_owned(), cancel))?;
            // A run that was being undone already may have been left by a process that crashed.
            self.handle(Envelope::new(run_id.to_owned(), Command::Wake))?;
        } else if is_at_rest && sweep.pass.waiting_for.len() < MAX_NAMED_RUNS {
            sweep.pass.waiting_for.push(run_id.to_owned());
        }
        Ok(false)
    }

    fn erase_threads(&mut self, sweep: &mut Sweep, reach: &Subjects, log: &dyn Log) -> Result<()> {
        let mut ids = self.buffer.store().threads_of(&sweep.request.subject_hash)?;
        ids.extend(sweep.request.turns.keys().map(|it| Thread::id_with(it).to_owned()));
        for id in ids {
            let thread = log.contains(&id).then(|| self.buffer.thread(&id)).transpose()?.flatten();
            if let Some(mut thread) = thread.filter(|thread| thread.is_within(reach)) {
                if let Some(key_name) = thread.key_name() {
                    let remnant = Remnant { key_name, span_ms: None, is_archived: false };
                    self.buffer.put_row(&remnant.row_key(), &remnant);
                }
                thread.erase(reach, self.now_ms);
                self.buffer.put_thread(thread);
                sweep.pass.has_found_any = true;
            }
        }
        Ok(())
    }

    fn report_sweep(&mut self, mut sweep: Sweep, progress: SweepProgress) {
        if sweep.progress != progress {
            sweep.progress = progress.clone();
            self.buffer.put_row(&sweep.row_key(), &sweep);
            if let Some((from, home)) = sweep.addresses.clone() {
                let swept = ErasureCommand::Swept { id: sweep.request.id.clone(), from, progress };
                self.forward(Envelope::new(home, swept.into()));
            }
        }
        if sweep.progress.is_done {
            self.buffer.delete_row(&sweep.row_key());
            self.buffer.put_row(&Erasure::swept_row(&sweep.request.id), &true);
        } else {
            self.sweeps.open.push_back(sweep);
        }
    }

    /// Notes a copy that retention has put in the archive while the run was being erased.
    pub(super) fn note_move(&mut self, run_id: &str, tier: &Tier) -> Result<()> {
        let run = self.buffer.take(run_id)?;
        if let Some(run) = run.as_ref().filter(|run| run.is_erased && *tier != Tier::Summary) {
            let remnant = remnant_of(run, true);
            self.buffer.put_row(&remnant.row_key(), &remnant);
        }
        let has_ended = run.as_ref().is_some_and(Run::has_ended);
        self.buffer.put(run_id, run, &[]);
        if has_ended {
            self.buffer.forget_carry(run_id)?;
        }
        Ok(())
    }

    /// Takes an erased subject's data out of a command. The inner error refuses one that is nothing
    /// without that data.
    pub(super) fn screen(&self, command: &mut Command) -> Result<Result<(), Refusal>> {
        match command {
            Command::Thread(ThreadCommand::Leave { memory, .. })
                if memory.as_ref().map_or(Ok(false), |it| self.is_erased(&it.subjects))? =>
            {
                *memory = None;
            }
            Command::FromThread { notice: ThreadNotice::Granted(memory), .. }
                if self.is_erased(&memory.subjects)? =>
            {
                *memory = ThreadMemory::default();
            }
            Command::Start(Start { fork: Some(fork), .. }) if self.is_erased(&fork.subjects)? => {
                let cause = "the run cannot be forked, since its subject has been erased";
                return Ok(Err(Refusal::NotAllowed(cause.to_owned())));
            }
            _ => {}
        }
        Ok(Ok(()))
    }

    fn is_erased(&self, subjects: &Subjects) -> Result<bool> {
        for (hash, since_ms) in subjects {
            if self.buffer.row::<Millis>(&subject_row(hash))? >= Some(*since_ms) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn remnant_of(run: &Run, is_archived: bool) -> Remnant {
    let span_ms = Some((run.started_at_ms, run.updated_at_ms));
    Remnant { key_name: run.id.clone(), span_ms, is_archived }
}
