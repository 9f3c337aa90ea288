//! How far each workflow's schedules have come.

use belay_core::schedule::ScheduleState;

use crate::Store;
use crate::chunks::ValueWriter;
use crate::error::Result;
use crate::keys::{self, INDEXES};
use crate::store::{decode, encode};

impl Store {
    /// Returns the state with this id, which is empty if no update has been committed.
    pub fn schedule_state(&self, id: &str) -> Result<ScheduleState> {
        Ok(self.get(INDEXES, &key(id))?.unwrap_or_default())
    }

    /// Lists the states of all workflows.
    pub fn schedule_states(&self) -> Result<Vec<ScheduleState>> {
        let entries = self.scan(INDEXES, keys::SCHEDULES, None);
        entries.map(|entry| decode(&self.unpack(&entry?.1)?)).collect()
    }
}

pub(crate) fn write(state: &ScheduleState, writer: &mut ValueWriter) -> Result<()> {
    writer.put(INDEXES, &key(&state.id), &encode(state))
}

fn key(id: &str) -> Vec<u8> {
    [keys::SCHEDULES, id.as_bytes()].concat()
}
