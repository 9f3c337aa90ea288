//! Tasks that may be what takes this worker down. Only one of them is at work at a time, over all
//! pools, so that the next crash shows which it is.

use std::collections::VecDeque;
use std::time::Duration;

use belay_protocol::{Attempt, Task};
use tokio::sync::{Semaphore, SemaphorePermit};

/// How often a pool looks whether another has given up the turn.
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(100);

static TURN: Semaphore = Semaphore::const_new(1);

#[derive(Default)]
pub(super) struct Isolation {
    waiting: VecDeque<Task>,
    at_work: Option<(Attempt, SemaphorePermit<'static>)>,
}

impl Isolation {
    pub fn hold(&mut self, task: Task) {
        self.waiting.push_back(task);
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// The next task, if none is at work in any pool.
    pub fn release(&mut self) -> Option<Task> {
        let attempt = self.waiting.front()?.attempt.clone();
        self.at_work = Some((attempt, TURN.try_acquire().ok()?));
        self.waiting.pop_front()
    }

    /// Gives up the turn, if this attempt had it.
    pub fn note_end(&mut self, attempt: &Attempt) {
        self.at_work.take_if(|(holder, _)| holder == attempt);
    }

    pub fn remove(&mut self, attempt: &Attempt) -> Option<Task> {
        self.waiting.remove(self.waiting.iter().position(|task| task.attempt == *attempt)?)
    }
}
