//! Runs a workflow in memory on a virtual clock, through the real `decide`. Both `belay test` and
//! Belay's own tests use it.

mod case;
mod compare;
mod mocked_error;
mod steps;
mod suite;
mod triggers;

pub use compare::first_difference;
pub use suite::{CaseResult, Suite, TransitionId};

use std::collections::{HashMap, VecDeque};

use belay_core::order::{KeyCommand, KeyNotice, OrderCommand};
use belay_core::thread::Thread;
use belay_core::{
    Command, Delivery, Effect, Event, Fork, ForkRequest, MemoryWorld, Refusal, Run, Start, decide,
};
use belay_protocol::{Json, MAX_VALUE_BYTES, Millis};
use belay_spec::Plan;

/// A run that exists only in memory. The caller plays its workers and moves its clock.
pub struct InMemoryRun<'a> {
    plan: &'a Plan,
    run_id: String,
    run: Option<Run>,
    world: MemoryWorld,
    /// Each thread starts empty, and lasts as long as this run.
    threads: HashMap<String, Thread>,
}

impl<'a> InMemoryRun<'a> {
    /// Starts a run on an input at time 0, and returns it with its first effects.
    pub fn start(plan: &'a Plan, input: Json) -> Result<(Self, Vec<Effect>), Refusal> {
        Self::begin(plan, Start::new(plan.hash().to_owned(), input, "test".to_owned()), None, 0)
    }

    /// Forks this run under the plan `today`. The fork's clock starts at this run's present time.
    pub fn fork(
        &self,
        today: &'a Plan,
        request: &ForkRequest,
    ) -> Result<(Self, Vec<Effect>), Refusal> {
        let (fork, input) =
            Fork::of(self.history(), (self.plan, today), request, "test".to_owned())
                .map_err(|error| Refusal::NotAllowed(error.to_string()))?;
        let start = Start::new(today.hash().to_owned(), input, "test".to_owned());
        Self::begin(
            today,
            Start { fork: Some(fork.into()), ..start },
            Some(&request.id),
            self.now_ms(),
        )
    }

    /// Starts a run from a complete start command, with an optional id, at the given time.
    pub fn begin(
        plan: &'a Plan,
        start: Start,
        id: Option<&str>,
        now_ms: Millis,
    ) -> Result<(Self, Vec<Effect>), Refusal> {
        let run_id =
            Start::admit(plan.workflow(), &start.input, id, MAX_VALUE_BYTES, |_| String::new());
        let mut in_memory = Self {
            plan,
            run_id: run_id.map_err(Refusal::Rejected)?,
            run: None,
            world: MemoryWorld::starting_at(now_ms),
            threads: HashMap::new(),
        };
        let effects = in_memory.send(Command::Start(start))?;
        Ok((in_memory, effects))
    }

    /// Decides a command, and returns the effects for the caller to carry out.
    pub fn send(&mut self, command: Command) -> Result<Vec<Effect>, Refusal> {
        let mut effects = Vec::new();
        let mut pending = VecDeque::from([Delivery { to: self.run_id.clone(), command }]);
        while let Some(Delivery { to, command }) = pending.pop_front() {
            if let Command::Thread(command) = command {
                let thread = self.threads.entry(to.clone()).or_insert_with(|| Thread::new(to));
                pending.extend(thread.handle(command, self.world.now_ms));
                continue;
            }
            if let Command::Order(command) = command {
                // No other run is there to hold the key.
                if let OrderCommand::Key { run_id, command: KeyCommand::Join { is_deferred } } =
                    *command
                {
                    let notice = KeyNotice::Granted { is_deferred };
                    pending.push_back(Delivery {
                        to: run_id,
                        command: Command::FromKey { key: to, notice },
                    });
                }
                continue;
            }
            let decision = decide(&to, &mut self.run, self.plan, command, &mut self.world)?;
            self.world.history.extend(decision.events);
            for effect in decision.effects {
                match effect {
                    Effect::Deliver(delivery) => pending.push_back(delivery),
                    effect => effects.push(effect),
                }
            }
        }
        Ok(effects)
    }

    /// Records a restore, as `belay restore` does for a run that was live in the backup.
    pub fn note_restore(&mut self) {
        let event = self.run.as_mut().and_then(|run| run.note_restore(self.world.now_ms));
        self.world.history.extend(event);
    }

    /// Pauses or resumes every agent. Calls that were held go on at the next [`Command::Wake`].
    pub fn set_paused(&mut self, is_paused: bool) {
        self.world.is_paused = is_paused;
    }

    /// Returns the run's present state.
    pub fn run(&self) -> &Run {
        self.run.as_ref().expect("this exists only once its run has started")
    }

    /// Returns the run's events so far.
    pub fn history(&self) -> &[Event] {
        &self.world.history
    }

    /// Returns the time on the virtual clock.
    pub fn now_ms(&self) -> Millis {
        self.world.now_ms
    }

    /// Moves the clock forward, never back. It fires no timer, since that takes a
    /// [`Command::Wake`].
    pub fn advance_to(&mut self, at_ms: Millis) {
        self.world.now_ms = self.world.now_ms.max(at_ms);
    }
}
