//! The record of erasures, and what one would reach.

use std::cmp::Reverse;

use belay_core::erasure::{Erasure, Turns, is_within};
use belay_core::thread::TurnLink;
use belay_orchestrator::cluster_store::Depth;
use belay_protocol::Millis;
use belay_store::{Order, runs_of};

use super::list::view;
use super::{MAX_PAGE, Page, Pagination, RunView, Views};
use crate::Error;

impl Views {
    /// Lists who has erased a subject and when, latest first.
    pub fn erasures(&self) -> Result<Vec<Erasure>, Error> {
        let mut all: Vec<Erasure> =
            self.store().map_or(Ok(Vec::new()), |store| store.all_rows(Erasure::ROWS))?;
        all.sort_by_key(|erasure| Reverse(erasure.request.at_ms));
        Ok(all)
    }

    /// Lists one page of the runs that erasing a subject would cut to summaries, oldest first.
    pub fn runs_to_erase(
        &self,
        subject_hash: &str,
        pagination: &Pagination,
    ) -> Result<Page<RunView, String>, Error> {
        let mut page = Page { lines: Vec::new(), next: None };
        let Some(store) = self.store() else { return Ok(page) };
        let mut reach = self.earlier_turns(subject_hash)?;
        reach.insert(subject_hash.to_owned(), Millis::MAX);
        let limit = pagination.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
        let after = self.listing(pagination.after.as_deref())?;
        let listed =
            runs_of(&reach, limit, |it| store.search(it, Order::Oldest, after.as_ref(), limit))?;
        page.next = listed.get(limit - 1).map(|(_, id)| id.clone());
        let store = store.prefetched(listed.iter().map(|(_, id)| id.as_str()), Depth::Input)?;
        for (_, id) in &listed {
            if let Some(run) = store.local_run(id)?.filter(|run| is_within(&run.subjects, &reach)) {
                page.lines.extend(view(&store, run, &[], true)?);
            }
        }
        Ok(page)
    }

    /// Returns the first turn in each conversation that had a subject's data before that was known.
    pub(crate) fn earlier_turns(&self, subject_hash: &str) -> Result<Turns, Error> {
        let Some(store) = self.store() else { return Ok(Turns::new()) };
        Ok(TurnLink::follow(subject_hash, Millis::MAX, |rows| store.every_row(rows))?)
    }
}
