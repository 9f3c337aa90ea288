//! Keeps the threads of a partition, and carries commands between them and runs.

use anyhow::Result;
use belay_core::thread::{Thread, ThreadCommand};
use belay_core::{Command, Delivery, Refusal};

use super::Engine;
use crate::{Envelope, Outgoing, Reply};

impl Engine {
    pub(super) fn handle_thread(
        &mut self,
        id: String,
        command: ThreadCommand,
        reply_to: Option<String>,
    ) -> Result<()> {
        let mut thread = self.buffer.thread(&id)?.unwrap_or_else(|| Thread::new(id.clone()));
        for link in thread.links_of(&command) {
            self.buffer.put_row(&link.row_key(), &link);
        }
        let version = thread.version;
        let notices = thread.handle(command, self.now_ms);
        if thread.version != version {
            self.buffer.put_thread(thread);
        }
        notices.into_iter().for_each(|notice| self.deliver(notice));
        // An accepted command is answered with its run's line, and a thread has none.
        let refusal = Some(Refusal::NoSuchRun(id));
        self.outgoing.extend(reply_to.map(|token| Outgoing::Reply(Reply { token, refusal })));
        Ok(())
    }

    /// Either way the command is committed together with the decision that sends it.
    pub(super) fn deliver(&mut self, Delivery { to, command }: Delivery) {
        self.forward(Envelope::new(to, command));
    }

    pub(super) fn forward(&mut self, envelope: Envelope) {
        if self.store_identity.is_some() {
            self.local_commands.push_back(envelope);
        } else {
            self.outgoing.push(Outgoing::Command(Box::new(envelope)));
        }
    }
}

/// Gives the answer to a thread's notice that its run refuses, so that the queue moves on.
pub(super) fn leaving(run_id: &str, command: &Command) -> Option<Delivery> {
    let Command::FromThread { thread, step, .. } = command else { return None };
    Some(Delivery::leaving(thread.clone(), run_id, *step))
}
