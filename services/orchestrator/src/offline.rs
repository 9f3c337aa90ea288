//! Repeats erasures in an embedded store that no node is using, such as a restored backup.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use belay_core::erasure::ErasureRequest;
use belay_protocol::{MAX_VALUE_BYTES, Millis};
use belay_store::{Durability, Store, WriteBuffer};

use crate::{Engine, Log, Message, Outgoing, Recovery, now_ms};

/// A log with no workers, which never lets a timer fire or a lease expire. A run that gets an
/// erased run's key or thread may begin a call, which the next node then makes.
#[derive(Default)]
struct OfflineLog {
    commands: Vec<Message>,
}

/// Erases what the store has of these subjects. Their live runs end at once, with nothing undone,
/// since the erasure itself has undone them.
pub fn erase_again(store: &Arc<Store>, requests: &[ErasureRequest]) -> Result<()> {
    let mut log = OfflineLog::default();
    let buffer = WriteBuffer::new(store.clone(), 0);
    let recovery = Recovery::AwaitWorkers;
    let mut engine =
        Engine::start(buffer, Arc::default(), Default::default(), recovery, &mut log, &now_ms)?;
    requests.iter().try_for_each(|request| engine.erase_again(request.clone()))?;
    loop {
        engine.tick(&mut log, &now_ms)?;
        if !engine.is_erasing_again() && log.commands.is_empty() {
            return Ok(store.purge()?);
        }
    }
}

impl Log for OfflineLog {
    fn max_value_bytes(&self) -> usize {
        MAX_VALUE_BYTES
    }

    fn receive(&mut self, _: Duration, _: usize) -> Result<Option<Vec<Message>>> {
        Ok(Some(std::mem::take(&mut self.commands)))
    }

    fn has_caught_up(&self) -> bool {
        false
    }

    fn received_until(&mut self, _: Millis) -> Result<Option<Millis>> {
        Ok(None)
    }

    fn commit(
        &mut self,
        _: &mut WriteBuffer,
        _: &[Outgoing],
        _: usize,
    ) -> Result<Option<Durability>> {
        Ok(Some(Durability::Synced))
    }

    fn release(&mut self, outgoing: Vec<Outgoing>) {
        self.commands.extend(outgoing.into_iter().filter_map(|it| match it {
            Outgoing::Command(envelope) => Some(Message::Run(envelope)),
            _ => None,
        }));
    }
}
