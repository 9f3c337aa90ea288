//! Stages changes to [rows](crate::rows).

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::WriteBuffer;
use crate::error::Result;
use crate::keys::INDEXES;
use crate::rows::{Row, stored_key};

impl WriteBuffer {
    /// Gives the latest value of one of the partition's rows, written or not.
    pub fn row<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.rows.get(key) {
            Some(row) => row.read(),
            None => self.store().get(INDEXES, &stored_key(self.partition(), key)),
        }
    }

    /// Stages a row's new value.
    pub fn put_row(&mut self, key: &str, value: &impl Serialize) {
        let value = Some(belay_protocol::Json::of(value).text().to_owned());
        self.restore_row(Row { key: key.to_owned(), value });
    }

    /// Stages the deletion of a row.
    pub fn delete_row(&mut self, key: &str) {
        self.restore_row(Row { key: key.to_owned(), value: None });
    }

    /// Takes a row as a log or a snapshot has it.
    pub fn restore_row(&mut self, row: Row) {
        self.rows.insert(row.key.clone(), row);
    }

    /// Lists the rows whose new state is not yet written.
    pub fn changed_rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.values()
    }
}
