//! Finds runs by label, workflow, status, state, error, what they wait for, and time.
//!
//! A run has one entry, under its [`Class`]. Classes are few, so a search hops from one to the next,
//! and reads only those that match, each in the order that its runs started. Runs with attempts in
//! flight and no open request change too often to be indexed, so they come from the live runs.

use std::collections::BTreeSet;
use std::ops::Range;

use belay_core::Status;
use belay_protocol::{Json, Millis};
use rocksdb::DBRawIterator;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::class::{Class, Queue};
use crate::error::{Result, damaged};
use crate::filter::Filter;
use crate::keys::{self, RUNS};
use crate::store::{TimedId, decode, encode, split_timed_id};
use crate::{Activity, Store};

/// When a run started, and its id. Runs are listed in this order, or its reverse.
pub type RunKey = TimedId;

/// Which runs come first in a list, by the time that they started.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Oldest,
    Newest,
}

/// The first runs found so far.
struct Page<'a> {
    is_in_scope: &'a dyn Fn(&str) -> bool,
    found: BTreeSet<RunKey>,
    /// The range to read in any list that is ordered by [`keys::run`].
    span: Range<Vec<u8>>,
    order: Order,
    limit: usize,
}

impl<'a> Page<'a> {
    fn new(
        is_in_scope: &'a dyn Fn(&str) -> bool,
        filter: &Filter,
        order: Order,
        after: Option<&RunKey>,
        limit: usize,
    ) -> Self {
        let at = |time: Millis| keys::run(time.max(0), "");
        let mut span = at(filter.since_ms.unwrap_or(0))..at(filter.until_ms.unwrap_or(Millis::MAX));
        match (after.map(|(at_ms, id)| keys::run(*at_ms, id)), order) {
            (Some(last), Order::Oldest) => span.start = span.start.max(keys::after(last)),
            (Some(last), Order::Newest) => span.end = span.end.min(last),
            (None, _) => {}
        }
        Self { is_in_scope, found: BTreeSet::new(), span, order, limit }
    }

    /// Reads the list under `prefix` for as long as it can add to the page.
    fn fill(
        &mut self,
        cursor: &mut DBRawIterator,
        prefix: &[u8],
        mut wants: impl FnMut(&RunKey, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let is_forward = self.order == Order::Oldest;
        if is_forward {
            cursor.seek([prefix, &self.span.start].concat());
        } else {
            let end = [prefix, &self.span.end].concat();
            cursor.seek_for_prev(&end);
            if cursor.key() == Some(&end) {
                cursor.prev();
            }
        }
        while let Some((key, value)) = cursor.item()
            && let Some(rest) = key.strip_prefix(prefix)
            && (&self.span.start[..]..&self.span.end[..]).contains(&rest)
        {
            let run_key = split_timed_id(rest).map(|(at_ms, run_id)| (at_ms, run_id.to_owned()))?;
            let is_full = self.found.len() >= self.limit;
            let is_past_the_page = match is_forward {
                true => self.found.last().is_none_or(|last| run_key > *last),
                false => self.found.first().is_none_or(|first| run_key < *first),
            };
            if is_full && is_past_the_page {
                break;
            }
            if (self.is_in_scope)(&run_key.1)
                && wants(&run_key, value)?
                && self.found.insert(run_key)
                && is_full
            {
                drop(if is_forward { self.found.pop_last() } else { self.found.pop_first() });
            }
            if is_forward { cursor.next() } else { cursor.prev() }
        }
        Ok(cursor.status()?)
    }

    fn into_list(self) -> Vec<RunKey> {
        match self.order {
            Order::Oldest => self.found.into_iter().collect(),
            Order::Newest => self.found.into_iter().rev().collect(),
        }
    }
}

impl Store {
    /// Returns up to `limit` of the runs that match, after the run `after`. A run may have changed
    /// by the time that it is read, so check it again with [`Filter::matches`].
    pub fn search(
        &self,
        filter: &Filter,
        order: Order,
        after: Option<&RunKey>,
        limit: usize,
    ) -> Result<Vec<RunKey>> {
        self.search_among(&|_| true, filter, order, after, limit)
    }

    /// Like [`Self::search`], but only among the runs whose ids are in scope.
    pub fn search_among(
        &self,
        is_in_scope: &dyn Fn(&str) -> bool,
        filter: &Filter,
        order: Order,
        after: Option<&RunKey>,
        limit: usize,
    ) -> Result<Vec<RunKey>> {
        let mut page = Page::new(is_in_scope, filter, order, after, limit);
        if let Some([(name, value), others @ ..]) = filter.label.as_ref().map(|it| it.labels()) {
            let is_enough = others.is_empty() && filter.takes_any_class();
            page.fill(&mut self.db.raw_iterator(), &keys::label(name, value), |(_, run_id), _| {
                Ok(is_enough || self.load(run_id)?.is_some_and(|(run, _)| filter.matches(&run)))
            })?;
            return Ok(page.into_list());
        }
        if filter.takes_any_class() {
            page.fill(&mut self.db.raw_iterator_cf(self.family(RUNS)), b"", |_, _| Ok(true))?;
            return Ok(page.into_list());
        }

        // A cursor reads from one snapshot, so a run that moves between lists is not missed.
        let cursor = &mut self.db.raw_iterator();
        for (key, class) in classes(cursor)? {
            if filter.matches_class(&class) {
                page.fill(cursor, &key, |_, _| Ok(true))?;
            }
        }
        if filter.waits_for.is_none() && filter.status.is_none_or(|it| it == Status::Running) {
            let idle = encode(&Activity::Idle);
            for partition in partitions(cursor, keys::LIVE)? {
                page.fill(
                    cursor,
                    &keys::in_partition(keys::LIVE, partition),
                    |run_key, activity| {
                        let workflow = run_key.1.split_once(':').map(|(workflow, _)| workflow);
                        Ok(activity != idle
                            && filter.takes_workflow(workflow.unwrap_or_default())
                            && self.load(&run_key.1)?.is_some_and(|(run, _)| filter.matches(&run)))
                    },
                )?;
            }
        }
        Ok(page.into_list())
    }

    /// Groups the waiting runs by what they wait for. Each count stops at `limit`.
    pub fn queues(&self, is_in_scope: &dyn Fn(&str) -> bool, limit: usize) -> Result<Vec<Queue>> {
        let cursor = &mut self.db.raw_iterator();
        let waiting = classes(cursor)?.into_iter().filter(|(_, class)| class.waits());
        let queues = waiting.map(|(key, class)| {
            let mut page = Page::new(is_in_scope, &Filter::default(), Order::Oldest, None, limit);
            page.fill(cursor, &key, |_, _| Ok(true))?;
            let oldest = page.found.first();
            Ok(oldest.map(|(at_ms, _)| class.into_queue(page.found.len(), *at_ms)))
        });
        queues.filter_map(Result::transpose).collect()
    }

    /// Returns a definition from whichever partition has it.
    pub fn find_definition(&self, hash: &str) -> Result<Option<Json>> {
        let partitions = partitions(&mut self.db.raw_iterator(), keys::DEFINITIONS)?;
        partitions.into_iter().find_map(|it| self.definition(it, hash).transpose()).transpose()
    }
}

/// Returns the classes that have any run, each with the prefix of its keys.
fn classes(cursor: &mut DBRawIterator) -> Result<Vec<(Vec<u8>, Class<String>)>> {
    let mut found = Vec::new();
    let mut next = keys::CLASSES.to_vec();
    while let Some(class) = first_from(cursor, &next, keys::CLASSES, keys::class_in)? {
        found.push((keys::class(&class), decode(&class)?));
        next = keys::past_class(keys::class(&class));
    }
    Ok(found)
}

/// Returns the partitions that have an entry in this index.
pub(crate) fn partitions(cursor: &mut DBRawIterator, index: &[u8]) -> Result<Vec<u16>> {
    let mut found = Vec::new();
    let mut next = Some(0);
    let number = |key: &[u8]| Some(u16::from_be_bytes(*key.get(1..)?.first_chunk()?));
    while let Some(least) = next
        && let Some(partition) =
            first_from(cursor, &keys::in_partition(index, least), index, number)?
    {
        found.push(partition);
        next = partition.checked_add(1);
    }
    Ok(found)
}

/// Applies `part` to the first key of `index` that is not before `start`.
fn first_from<T>(
    cursor: &mut DBRawIterator,
    start: &[u8],
    index: &[u8],
    part: impl Fn(&[u8]) -> Option<T>,
) -> Result<Option<T>> {
    cursor.seek(start);
    cursor.status()?;
    let key = cursor.key().filter(|key| key.starts_with(index));
    key.map(|key| part(key).ok_or_else(|| damaged("a key cannot be read"))).transpose()
}
