//! The record of erasures.

use std::cmp::Reverse;

use belay_core::erasure::Erasure;

use super::Views;
use crate::Error;

impl Views {
    /// Lists who has erased a subject and when, latest first.
    pub fn erasures(&self) -> Result<Vec<Erasure>, Error> {
        let mut all: Vec<Erasure> =
            self.store().map_or(Ok(Vec::new()), |store| store.all_rows(Erasure::ROWS))?;
        all.sort_by_key(|erasure| Reverse(erasure.request.at_ms));
        Ok(all)
    }
}
