//! Decides which runs and calls of a partition go now, and which wait.
//!
//! A call goes at once, and costs nothing more, unless its agent is paused, is full, is over its
//! rate or has calls waiting. It is then queued in its run's state, from which the store derives an
//! index. Queued calls go by priority, then by turns between workflows, then oldest run first.

mod limits;
mod queues;
mod rate;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use belay_core::order::{Hold, Lane, Pause, PauseKind, RateCommand, TurnRequest};
use belay_core::{Delivery, Run};
use belay_protocol::Millis;
use belay_store::{QueueId, QueuePlace, StoreError, WriteBuffer};

use crate::Recovery;
use limits::Slots;
use queues::{Head, Queues};
pub(crate) use rate::idle_limiter;
use rate::{RateUse, USE_ROWS};
use window::{Conditions, Window};

pub use limits::{Limits, SharedLimits};

/// How long the tasks that are sent ahead should last the workers, beside their time in transit.
const AHEAD_MS: f64 = 100.0;
/// A task and its answer are in transit for about this many commits.
const COMMITS_IN_TRANSIT: f64 = 4.0;
const LONGEST_COMMIT_MS: Millis = 500;
/// Runs are spread by a hash, so if this many wait in one partition, some wait in each.
const RUNS_OF_A_BACKLOG: usize = 16;

type Result<T> = std::result::Result<T, StoreError>;

pub(crate) struct Dispatcher {
    shared_limits: SharedLimits,
    limits: Arc<Limits>,
    queues: Queues,
    windows: Vec<Window>,
    /// The index of each agent's window.
    window_of: HashMap<String, usize>,
    /// The windows that the decision in progress has counted a call in.
    pending: Vec<usize>,
    rates: BTreeMap<String, RateUse>,
    /// Whether this is the only partition, which then needs no turn at a rate limit.
    is_alone: bool,
    paused_workflows: HashSet<String>,
    paused_agents: HashSet<String>,
    /// By priority, by agent or rate limit, and by workflow, the number of the latest release.
    served: BTreeMap<u32, HashMap<String, HashMap<String, u64>>>,
    releases: u64,
    /// The agent whose queued call is being released.
    releasing: Option<String>,
    commit_ms: f64,
    now_ms: Millis,
}

/// What one run has of the windows and the queues.
#[derive(Default)]
pub(crate) struct Share {
    /// The window of each call in flight, and whether that call is leased.
    calls: Vec<(usize, bool)>,
    places: Vec<QueuePlace>,
}

impl Dispatcher {
    pub fn new(
        shared_limits: SharedLimits,
        recovery: Recovery,
        buffer: &WriteBuffer,
        now_ms: Millis,
    ) -> Result<Self> {
        let mut dispatcher = Self {
            limits: shared_limits.get(),
            shared_limits,
            queues: Queues::new(buffer, recovery != Recovery::RedoOnDemand)?,
            windows: Vec::new(),
            window_of: HashMap::default(),
            pending: Vec::new(),
            rates: BTreeMap::new(),
            is_alone: recovery != Recovery::AwaitWorkers,
            paused_workflows: HashSet::default(),
            paused_agents: HashSet::default(),
            served: BTreeMap::new(),
            releases: 0,
            releasing: None,
            commit_ms: 0.0,
            now_ms,
        };
        let rows = |prefix| buffer.store().rows(buffer.partition(), prefix, "", usize::MAX);
        for row in rows(Pause::ROWS)? {
            row.read()?.iter().for_each(|pause| dispatcher.apply_pause(pause));
        }
        for row in rows(USE_ROWS)? {
            let name = row.key[USE_ROWS.len()..].to_owned();
            dispatcher.rates.insert(name, row.read()?.unwrap_or_default());
        }
        Ok(dispatcher)
    }

    /// Loads more of the queues. Call it between batches.
    pub fn refill(&mut self, buffer: &WriteBuffer) -> Result<()> {
        self.queues.refill(buffer)
    }

    pub fn begin_batch(&mut self, now_ms: Millis) {
        self.now_ms = now_ms;
        self.limits = self.shared_limits.get();
        self.rates.values_mut().for_each(|rate| rate.note_time(now_ms));
    }

    /// Stages what has changed of the rate limits, and gives the commands that pass their turns on.
    pub fn end_batch(&mut self, buffer: &mut WriteBuffer) -> Vec<Delivery> {
        let sent = if self.is_alone { Vec::new() } else { self.pass_turns(buffer.partition()) };
        for (name, rate) in &mut self.rates {
            if std::mem::take(&mut rate.is_changed) {
                buffer.put_row(&format!("{USE_ROWS}{name}"), rate);
            }
        }
        sent
    }

    pub fn note_commit(&mut self, took_ms: Millis) {
        self.commit_ms += (took_ms.clamp(0, LONGEST_COMMIT_MS) as f64 - self.commit_ms) / 8.0;
    }

    pub fn hold_of_run(&self, workflow: &str) -> Option<Hold> {
        self.paused_workflows.contains(workflow).then_some(Hold::Paused)
    }

    pub fn hold_of_call(&self, agent: &str, needs_room: bool) -> Option<Hold> {
        if self.releasing.as_deref() == Some(agent) {
            return None;
        }
        if self.paused_agents.contains(agent) {
            return Some(Hold::Paused);
        }
        let is_ahead = |(id, _): (&QueueId, &Head)| {
            matches!(&id.lane, Lane::Agent(other) if !self.paused_agents.contains(other)
                && self.resource(other) == self.resource(agent))
        };
        let must_take_turns = needs_room || self.limits.rate(agent).is_some();
        let is_busy = must_take_turns && self.queues.iter().any(is_ahead)
            || needs_room && !self.has_room(agent, false)
            || self.rate_due_ms(agent).is_none_or(|due_ms| due_ms > self.now_ms);
        is_busy.then_some(Hold::Busy)
    }

    pub fn note_attempt(&mut self, agent: &str) {
        self.releasing.take_if(|releasing| releasing == agent);
        self.add_pending(agent, 1);
        if let Some(limit) = self.limits.rate(agent) {
            self.rates
                .entry(limit.name.clone())
                .or_default()
                .note_call(limit.interval_us, self.now_ms);
        }
    }

    /// Frees the slot of an attempt that has ended, in time for the decision that follows from it.
    pub fn note_answer(&mut self, agent: &str) {
        if self.window_of.contains_key(agent) {
            let conditions = self.conditions(agent, false);
            self.add_pending(agent, -1).note_progress(1, conditions);
        }
    }

    /// Notes what a run has before a decision, for [`Self::update`].
    pub fn share_of(&mut self, run: Option<&Run>) -> Share {
        let Some(run) = run else { return Share::default() };
        let calls = run.calls_in_flight().map(|(agent, is_leased)| (self.window(agent), is_leased));
        Share { calls: calls.collect(), places: QueuePlace::all_of(run) }
    }

    /// Replaces what a run had with what it has now.
    pub fn update(&mut self, before: Share, run: Option<&Run>) {
        self.pending.drain(..).for_each(|index| self.windows[index].pending = 0);
        let after = self.share_of(run);
        for (share, change) in [(&before, -1), (&after, 1)] {
            for (index, is_leased) in &share.calls {
                self.windows[*index].in_flight += change;
                self.windows[*index].unleased += if *is_leased { 0 } else { change };
            }
        }
        let leases = |share: &Share| share.calls.iter().filter(|(_, is_leased)| *is_leased).count();
        if let Some(run) = run.filter(|_| leases(&after) > leases(&before)) {
            self.note_lease(run);
        }
        let gone = before.places.iter().filter(|place| !after.places.contains(place));
        gone.for_each(|place| self.queues.remove(place));
        after.places.into_iter().for_each(|place| self.queues.insert(place));
    }

    /// A lease is the first sign of life from a slow worker whose size is not known.
    fn note_lease(&mut self, run: &Run) {
        let newest = run.calls_in_flight().filter(|(_, is_leased)| *is_leased).last();
        let Some((agent, _)) = newest else { return };
        let conditions = self.conditions(agent, false);
        if matches!(conditions.slots, Slots::Unknown) {
            let index = self.window(agent);
            self.windows[index].note_progress(1, conditions);
        }
    }

    /// Chooses the next run to begin, or the next to make a call. It must be given to
    /// [`Self::note_release`] afterwards.
    pub fn pick(&mut self, is_of_calls: bool) -> Option<QueuePlace> {
        let ready = self.queues.iter().filter(|(id, head)| {
            matches!(id.lane, Lane::Agent(_)) == is_of_calls
                && self.due_ms(id, head).is_some_and(|due_ms| due_ms <= self.now_ms)
        });
        let (queue, head) = ready.min_by_key(|(id, head)| {
            let served = (self.served.get(&id.priority))
                .and_then(|it| it.get(self.resource_of(id))?.get(&id.workflow));
            (id.priority, served, head.ranks.first())
        })?;
        // If the best queue has run out of what is in memory, the others wait for its refill too.
        let place = QueuePlace { queue: queue.clone(), rank: head.ranks.first()?.clone() };
        if let Lane::Agent(agent) = &place.queue.lane {
            self.releasing = Some(agent.clone());
        }
        Some(place)
    }

    /// A run that did nothing with its release is passed over until a command next names it.
    pub fn note_release(&mut self, place: &QueuePlace, has_moved: bool) {
        self.releasing = None;
        self.releases += 1;
        let resource = self.resource_of(&place.queue).to_owned();
        let served = self.served.entry(place.queue.priority).or_default();
        served.entry(resource).or_default().insert(place.queue.workflow.clone(), self.releases);
        if !has_moved {
            self.queues.remove(place);
        }
    }

    /// Returns a time before which nothing can be released, unless a command comes.
    pub fn next_due_ms(&self) -> Millis {
        let due = self.queues.iter().filter_map(|(id, head)| self.due_ms(id, head));
        due.min().unwrap_or(Millis::MAX)
    }

    pub fn set_pause(&mut self, pause: &Pause, buffer: &mut WriteBuffer) -> Result<()> {
        let version = |pause: &Pause| (pause.at_ms, pause.is_paused);
        if buffer.row(&pause.row_key())?.is_none_or(|known| version(&known) < version(pause)) {
            buffer.put_row(&pause.row_key(), pause);
            self.apply_pause(pause);
        }
        Ok(())
    }

    fn apply_pause(&mut self, pause: &Pause) {
        let paused = match pause.kind {
            PauseKind::Workflow => &mut self.paused_workflows,
            PauseKind::Agent => &mut self.paused_agents,
        };
        paused.remove(&pause.name);
        paused.extend(pause.is_paused.then(|| pause.name.clone()));
    }

    pub fn handle_rate(
        &mut self,
        name: &str,
        command: RateCommand,
        buffer: &mut WriteBuffer,
    ) -> Result<Option<Delivery>> {
        let RateCommand::Grant(turn) = command else {
            return rate::arbitrate(name, command, buffer);
        };
        let answer = self.rates.entry(name.to_owned()).or_default().on_grant(turn, self.now_ms);
        Ok(answer.map(|command| rate::to_limiter(name, command)))
    }

    /// Returns the turns that are over, and asks for those that queued calls need.
    fn pass_turns(&mut self, partition: u16) -> Vec<Delivery> {
        let mut wanted = BTreeMap::<&str, (i64, TurnRequest)>::new();
        let limits = self.limits.clone();
        for (id, head) in self.queues.iter() {
            let Lane::Agent(agent) = &id.lane else { continue };
            let Some((limit, first)) = limits.rate(agent).zip(head.ranks.first()) else { continue };
            let is_best = wanted.get(&*limit.name).is_none_or(|(_, it)| id.priority < it.priority);
            if is_best && self.could_call(agent, head) {
                let address = first.run_id.clone();
                let request =
                    TurnRequest { partition, address, priority: id.priority, is_repeat: false };
                wanted.insert(&limit.name, (limit.interval_us, request));
            }
        }
        for name in wanted.keys() {
            self.rates.entry((*name).to_owned()).or_default();
        }
        let mut sent = Vec::new();
        for (name, rate) in &mut self.rates {
            let (interval_us, request) = wanted.remove(name.as_str()).unzip();
            let returned = rate.end_turn(interval_us, self.now_ms);
            let asked = request.and_then(|request| rate.ask(request, self.now_ms));
            sent.extend(returned.into_iter().chain(asked).map(|it| rate::to_limiter(name, it)));
        }
        sent
    }

    /// Returns when a queue's first run can go, or `None` if that takes a command first.
    fn due_ms(&self, id: &QueueId, head: &Head) -> Option<Millis> {
        match &id.lane {
            Lane::Agent(agent) => self.rate_due_ms(agent).filter(|_| self.could_call(agent, head)),
            _ => self.hold_of_run(&id.workflow).is_none().then_some(0),
        }
    }

    fn could_call(&self, agent: &str, head: &Head) -> bool {
        !self.paused_agents.contains(agent)
            && self.has_room(agent, head.ranks.len() >= RUNS_OF_A_BACKLOG)
    }

    /// Returns when the agent's rate allows a call, or `None` while it is another partition's turn.
    fn rate_due_ms(&self, agent: &str) -> Option<Millis> {
        let Some(limit) = self.limits.rate(agent) else { return Some(0) };
        match self.rates.get(&limit.name) {
            Some(rate) if self.is_alone || rate.is_held() => Some(rate.due_ms(limit.interval_us)),
            _ => self.is_alone.then_some(0),
        }
    }

    fn has_room(&self, agent: &str, is_backlog: bool) -> bool {
        let window = self.window_of.get(agent).map(|index| &self.windows[*index]);
        window.is_none_or(|window| window.has_room(self.conditions(agent, is_backlog)))
    }

    fn conditions(&self, agent: &str, is_backlog: bool) -> Conditions {
        Conditions {
            slots: self.limits.slots(agent),
            rivals: if is_backlog { self.limits.partitions } else { 1 },
            ahead_ms: AHEAD_MS + COMMITS_IN_TRANSIT * self.commit_ms,
            now_ms: self.now_ms,
        }
    }

    /// Names what an agent's calls compete for: its rate limit, or else the agent itself.
    fn resource<'a>(&'a self, agent: &'a str) -> &'a str {
        self.limits.rate(agent).map_or(agent, |limit| &limit.name)
    }

    fn resource_of<'a>(&'a self, id: &'a QueueId) -> &'a str {
        if let Lane::Agent(agent) = &id.lane { self.resource(agent) } else { "" }
    }

    fn window(&mut self, agent: &str) -> usize {
        if let Some(index) = self.window_of.get(agent) {
            return *index;
        }
        self.window_of.insert(agent.to_owned(), self.windows.len());
        self.windows.push(Window::default());
        self.windows.len() - 1
    }

    fn add_pending(&mut self, agent: &str, calls: isize) -> &mut Window {
        let index = self.window(agent);
        self.pending.push(index);
        self.windows[index].pending += calls;
        &mut self.windows[index]
    }
}
