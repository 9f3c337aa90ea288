//! What other threads tell the consumer of tasks.

use std::sync::{Mutex, OnceLock};
use std::thread::Thread;

use super::handoff::Heard;
use super::start::Start;
use crate::lock;
use crate::metadata::TopicPartition;

pub(super) enum Input {
    /// Where to begin in some partitions of an assignment.
    Starts {
        assignment: u64,
        starts: Vec<(TopicPartition, Start)>,
    },
    Handoff {
        agent: String,
        message: Heard,
    },
}

#[derive(Default)]
pub(super) struct Mailbox {
    inputs: Mutex<Vec<Input>>,
    receiver: OnceLock<Thread>,
}

impl Mailbox {
    /// Has each input unpark the calling thread.
    pub fn receive_here(&self) {
        self.receiver.get_or_init(std::thread::current);
    }

    pub fn post(&self, input: Input) {
        lock(&self.inputs).push(input);
        self.receiver.get().into_iter().for_each(Thread::unpark);
    }

    pub fn take(&self) -> Vec<Input> {
        std::mem::take(&mut lock(&self.inputs))
    }
}
