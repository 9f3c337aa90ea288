//! Tasks that may be what takes this worker down. Only one of them runs at a time, over all
//! pools, so that the next crash shows which it is.

use std::collections::VecDeque;
use std::time::Duration;

use belay_protocol::{Attempt, Task};
use tokio::sync::{Semaphore, SemaphorePermit};

/// How often a pool checks whether another has released the permit.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);

static PERMIT: Semaphore = Semaphore::const_new(1);

/// One pool's tasks that must run in isolation.
#[derive(Default)]
pub(super) struct IsolationQueue {
    waiting: VecDeque<Task>,
    running: Option<(Attempt, SemaphorePermit<'static>)>,
}

impl IsolationQueue {
    pub fn hold(&mut self, task: Task) {
        self.waiting.push_back(task);
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Gives the next task, if none is running in any pool.
    pub fn release(&mut self) -> Option<Task> {
        let attempt = self.waiting.front()?.attempt.clone();
        self.running = Some((attempt, PERMIT.try_acquire().ok()?));
        self.waiting.pop_front()
    }

    /// Releases the permit, if this attempt had it.
    pub fn note_end(&mut self, attempt: &Attempt) {
        self.running.take_if(|(holder, _)| holder == attempt);
    }

    pub fn remove(&mut self, attempt: &Attempt) -> Option<Task> {
        self.waiting.remove(self.waiting.iter().position(|task| task.attempt == *attempt)?)
    }
}
