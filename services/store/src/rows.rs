//! Rows: the small values that a partition keeps beside its runs, for keys, rate limits and pauses.
//!
//! The log carries each change to a row whole, so replaying any stretch that reaches the log's end
//! gives the right rows, whatever a snapshot had.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::error::{Result, damaged};
use crate::keys::{self, INDEXES};
use crate::search::partitions;
use crate::store::decode;

/// A row's new state. It mirrors `schemas/row.avsc`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub key: String,
    /// This is JSON, or `None` if the row is deleted.
    pub value: Option<String>,
}

pub(crate) fn stored_key(partition: u16, key: &str) -> Vec<u8> {
    [&keys::in_partition(keys::ROWS, partition), key.as_bytes()].concat()
}

impl Row {
    /// Parses the value.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.value.as_ref().map(|value| decode(value.as_bytes())).transpose()
    }
}

impl Store {
    /// Returns up to `limit` of a partition's rows whose keys have a prefix, from the one after
    /// `after`.
    pub fn rows(
        &self,
        partition: u16,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let start = keys::after(stored_key(partition, after)).max(stored_key(partition, prefix));
        let entries = self.scan(INDEXES, &stored_key(partition, prefix), Some(&start)).take(limit);
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).map_err(damaged);
        let rows = entries.map(|entry| {
            let (key, value) = entry?;
            let value = Some(text(&self.unpack(&value)?)?);
            Ok(Row { key: text(&key[keys::INDEX_PREFIX_BYTES..])?, value })
        });
        rows.collect()
    }

    /// Returns the values of the rows whose keys have a prefix, from every partition.
    pub fn all_rows<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        let mut values = Vec::new();
        for partition in partitions(&mut self.db.raw_iterator(), keys::ROWS)? {
            for row in self.rows(partition, prefix, "", usize::MAX)? {
                values.extend(row.read()?);
            }
        }
        Ok(values)
    }
}
