//! Releases queued runs and calls, and takes the commands for keys, rate limits and pauses.

use anyhow::Result;
use belay_core::order::{KeyCommand, Lane, OrderCommand};
use belay_core::shared_row::{RowChange, SHARED_ROWS, SharedRow};
use belay_core::{Command, Delivery, Refusal};
use belay_protocol::Json;

use super::{BATCH_BYTES, BATCH_LIMIT, Engine, keys};
use crate::{Envelope, Outgoing, Reply};

impl Engine {
    /// Lets queued runs begin, and then starts the calls that there is room for.
    pub(super) fn release_queued(&mut self) -> Result<()> {
        let budget = self.batch_bytes() + BATCH_BYTES;
        for is_of_calls in [false, true] {
            for _ in 0..BATCH_LIMIT {
                let has_room = self.batch_bytes() < budget;
                let Some(place) = has_room.then(|| self.dispatcher.pick(is_of_calls)).flatten()
                else {
                    break;
                };
                let command = match &place.queue.lane {
                    Lane::Agent(agent) => Command::Release { agent: agent.clone() },
                    _ => Command::Wake,
                };
                let staged_bytes = self.buffer.staged_bytes();
                self.handle(Envelope::new(place.rank.run_id.clone(), command))?;
                self.dispatcher.note_release(&place, self.buffer.staged_bytes() > staged_bytes);
            }
        }
        Ok(())
    }

    /// Obeys a command that no run is to hear of, and gives back any other.
    pub(super) fn handle_order(&mut self, envelope: Envelope) -> Result<Option<Envelope>> {
        let id = &envelope.run_id;
        let command = match &envelope.command {
            Command::Order(command) => (**command).clone(),
            Command::FromKey { key, .. } if !self.has_key(id, key)? => {
                self.deliver(Delivery::to_key(key.clone(), id, KeyCommand::Leave));
                return Ok(None);
            }
            Command::FromKey { .. } => {
                self.grants_in_batch += usize::from(self.store_identity.is_some());
                return Ok(Some(envelope));
            }
            _ => return Ok(Some(envelope)),
        };
        let mut conflict = None;
        let sent = match command {
            OrderCommand::Row(change) => {
                let is_done = self.change_row(id, change)?;
                conflict =
                    (!is_done).then(|| Refusal::NotAllowed("the row has changed".to_owned()));
                None
            }
            OrderCommand::Key { run_id, command } => {
                let notice = keys::handle(&mut self.buffer, id, &run_id, &command)?;
                if let KeyCommand::Arrive(start) = command {
                    self.forward(Envelope { run_id, command: Command::Start(start), ..envelope });
                    notice.into_iter().for_each(|it| self.deliver(it));
                    return Ok(None);
                }
                notice
            }
            OrderCommand::Rate { name, command } => {
                self.dispatcher.handle_rate(&name, command, &mut self.buffer)?
            }
            OrderCommand::Pause(pause) => {
                self.dispatcher.set_pause(&pause, &mut self.buffer)?;
                None
            }
        };
        sent.into_iter().for_each(|it| self.deliver(it));
        // An accepted command is answered with its run's line, and these have none.
        let refusal = conflict.or(Some(Refusal::NoSuchRun(envelope.run_id)));
        self.outgoing
            .extend(envelope.reply_to.map(|token| Outgoing::Reply(Reply { token, refusal })));
        Ok(None)
    }

    /// Changes a shared row if it has the version that the change names, and returns whether it did.
    fn change_row(&mut self, key: &str, RowChange { replaces, value }: RowChange) -> Result<bool> {
        if !key.starts_with(SHARED_ROWS)
            || self.buffer.row(key)?.map_or(0, |row: SharedRow<Json>| row.version) != replaces
        {
            return Ok(false);
        }
        match value.is_null() {
            true => self.buffer.delete_row(key),
            false => self.buffer.put_row(key, &SharedRow { version: replaces + 1, value }),
        }
        Ok(true)
    }

    /// A key may have a place for a run that was rejected, has ended, or has another key.
    fn has_key(&mut self, run_id: &str, key: &str) -> Result<bool> {
        let run = self.buffer.take(run_id)?;
        let has_key = run.as_ref().is_some_and(|run| run.key_id() == Some(key));
        self.buffer.put(run_id, run, &[]);
        Ok(has_key)
    }
}
