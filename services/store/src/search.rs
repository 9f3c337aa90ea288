//! Finding runs by workflow, status, state, error, what they wait for, and time.
//!
//! A run has one entry, under its [`Class`]. Classes are few, so a search hops from one to the next,
//! and reads only those that match, each in the order that its runs started. Runs with attempts in
//! flight and no request open change too often to be filed, and are taken from the list of live runs.

use std::collections::BTreeSet;
use std::ops::Range;

use belay_core::Status;
use belay_protocol::{Json, Millis};
use rocksdb::DBRawIterator;
use serde::{Deserialize, Serialize};

use crate::class::{Class, Queue};
use crate::error::{Result, damaged};
use crate::filter::Filter;
use crate::keys::{self, RUNS};
use crate::store::{Timed, decode, encode, timed};
use crate::{Activity, Store};

/// When a run started, and its id. Runs are listed in this order, or its reverse.
pub type RunKey = Timed;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Oldest,
    Newest,
}

/// The first runs found so far.
struct Page {
    found: BTreeSet<RunKey>,
    /// The part of any list that is ordered by [`keys::run`].
    span: Range<Vec<u8>>,
    order: Order,
    limit: usize,
}

impl Page {
    fn new(filter: &Filter, order: Order, after: Option<&RunKey>, limit: usize) -> Self {
        let at = |time: Millis| keys::run(time.max(0), "");
        let mut span = at(filter.since_ms.unwrap_or(0))..at(filter.until_ms.unwrap_or(Millis::MAX));
        match (after.map(|(at_ms, id)| keys::run(*at_ms, id)), order) {
            (Some(last), Order::Oldest) => span.start = span.start.max(keys::after(last)),
            (Some(last), Order::Newest) => span.end = span.end.min(last),
            (None, _) => {}
        }
        Self { found: BTreeSet::new(), span, order, limit }
    }

    /// Reads one such list for as long as it can add to the page.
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
            let listing = timed(rest).map(|(at_ms, run_id)| (at_ms, run_id.to_owned()))?;
            let is_full = self.found.len() >= self.limit;
            let is_past_the_page = match is_forward {
                true => self.found.last().is_none_or(|last| listing > *last),
                false => self.found.first().is_none_or(|first| listing < *first),
            };
            if is_full && is_past_the_page {
                break;
            }
            if wants(&listing, value)? && self.found.insert(listing) && is_full {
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
    /// Up to `limit` of the runs that match, after the run `after`. A run may have moved on by the
    /// time that it is read; see [`Filter::matches`].
    pub fn search(
        &self,
        filter: &Filter,
        order: Order,
        after: Option<&RunKey>,
        limit: usize,
    ) -> Result<Vec<RunKey>> {
        let mut page = Page::new(filter, order, after, limit);
        if filter.is_of_time_alone() {
            page.fill(&mut self.db.raw_iterator_cf(self.family(RUNS)), b"", |_, _| Ok(true))?;
            return Ok(page.into_list());
        }

        // One cursor sees one moment, so no run slips from one list to the other unseen.
        let cursor = &mut self.db.raw_iterator();
        for (key, class) in classes(cursor)? {
            if filter.admits_class(&class) {
                page.fill(cursor, &key, |_, _| Ok(true))?;
            }
        }
        if filter.waits_for.is_none() && filter.status.is_none_or(|it| it == Status::Running) {
            let idle = encode(&Activity::Idle);
            for partition in partitions(cursor, keys::LIVE)? {
                page.fill(
                    cursor,
                    &keys::in_partition(keys::LIVE, partition),
                    |listing, activity| {
                        let workflow = listing.1.split_once(':').map(|(workflow, _)| workflow);
                        Ok(activity != idle
                            && filter.workflow.as_deref().is_none_or(|it| Some(it) == workflow)
                            && self.load(&listing.1)?.is_some_and(|(run, _)| filter.matches(&run)))
                    },
                )?;
            }
        }
        Ok(page.into_list())
    }

    /// The runs that wait, by cause. Each count stops at `most`.
    pub fn queues(&self, most: usize) -> Result<Vec<Queue>> {
        let cursor = &mut self.db.raw_iterator();
        let waiting = classes(cursor)?.into_iter().filter(|(_, class)| class.waits());
        let queues = waiting.map(|(key, class)| {
            let mut page = Page::new(&Filter::default(), Order::Oldest, None, most);
            page.fill(cursor, &key, |_, _| Ok(true))?;
            let oldest_ms = page.found.first().map_or(0, |(at_ms, _)| *at_ms);
            Ok(class.into_queue(page.found.len(), oldest_ms))
        });
        queues.collect()
    }

    /// A definition, from whichever partition has it.
    pub fn find_definition(&self, hash: &str) -> Result<Option<Json>> {
        let partitions = partitions(&mut self.db.raw_iterator(), keys::DEFINITIONS)?;
        partitions.into_iter().find_map(|it| self.definition(it, hash).transpose()).transpose()
    }
}

/// Those that have any run, each with the start of its keys.
fn classes(cursor: &mut DBRawIterator) -> Result<Vec<(Vec<u8>, Class<String>)>> {
    let mut found = Vec::new();
    let mut next = keys::CLASSES.to_vec();
    while let Some(class) = first_from(cursor, &next, keys::CLASSES, keys::class_in)? {
        found.push((keys::class(&class), decode(&class)?));
        next = keys::past(keys::class(&class));
    }
    Ok(found)
}

/// Those that have anything in this index.
fn partitions(cursor: &mut DBRawIterator, index: &[u8]) -> Result<Vec<u16>> {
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

/// A part of the first key of `index` that is not before `start`.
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
