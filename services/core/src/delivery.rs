//! The commands that runs, threads and keys send to each other.

use crate::order::{KeyCommand, OrderCommand};
use crate::thread::message::{ThreadCommand, ThreadMember};
use crate::{Command, StepId};

/// A command for the run or the thread with this id.
#[derive(Debug)]
pub struct Delivery {
    pub to: String,
    pub command: Command,
}

impl Delivery {
    /// Addresses a command about a run to a key.
    pub fn to_key(key: String, run_id: &str, command: KeyCommand) -> Self {
        Self { to: key, command: OrderCommand::Key { run_id: run_id.to_owned(), command }.into() }
    }

    /// Gives up a place in a thread's queue, and leaves the conversation as it was.
    pub fn leaving(thread: String, run_id: &str, step: StepId) -> Self {
        let member = ThreadMember { run_id: run_id.to_owned(), step };
        Self { to: thread, command: Command::Thread(ThreadCommand::Leave { member, memory: None }) }
    }
}
