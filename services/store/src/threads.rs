//! The latest state of each thread of conversation.

use belay_core::thread::Thread;
use belay_protocol::Millis;

use crate::Store;
use crate::chunks::ValueWriter;
use crate::error::Result;
use crate::keys::{self, INDEXES};
use crate::store::{decode, encode};

impl Store {
    /// Returns the thread with this id.
    pub fn thread(&self, id: &str) -> Result<Option<Thread>> {
        self.get(INDEXES, &[keys::THREADS, id.as_bytes()].concat())
    }

    /// Lists up to `limit` threads in the order of their ids, from the one after `after`.
    pub fn threads(&self, after: Option<&str>, limit: usize) -> Result<Vec<Thread>> {
        let start = after.map(|id| keys::after([keys::THREADS, id.as_bytes()].concat()));
        let entries = self.scan(INDEXES, keys::THREADS, start.as_deref()).take(limit);
        entries.map(|entry| decode(&self.unpack(&entry?.1)?)).collect()
    }

    /// Lists when each thread's conversation was last saved, with the thread's id.
    pub fn thread_times(&self) -> Result<Vec<(Millis, String)>> {
        let entries = self.scan(INDEXES, keys::THREAD_TIMES, None).map(|entry| {
            let (key, saved_at_ms) = entry?;
            let id = String::from_utf8_lossy(&key[keys::THREAD_TIMES.len()..]).into_owned();
            Ok((decode(&saved_at_ms)?, id))
        });
        entries.collect()
    }
}

pub(crate) fn write(thread: &Thread, writer: &mut ValueWriter) -> Result<()> {
    let time_key = [keys::THREAD_TIMES, thread.id.as_bytes()].concat();
    match thread.saved_at_ms {
        Some(at_ms) => writer.batch.put(time_key, encode(&at_ms)),
        None => writer.batch.delete(time_key),
    }
    for hash in thread.subjects.keys() {
        writer
            .batch
            .put([keys::THREADS_BY_SUBJECT, hash.as_bytes(), thread.id.as_bytes()].concat(), []);
    }
    writer.put(INDEXES, &[keys::THREADS, thread.id.as_bytes()].concat(), &encode(thread))
}
