//! Threads of conversation.
//!
//! Invariant: a thread is known by a step that uses it, and never by its id, which is a hash of a
//! name that may be sensitive.

use std::cmp::Reverse;

use belay_core::Secrets;
use belay_core::history::{History, ThreadMessage, ThreadUse, thread_messages};
use belay_core::thread::{Thread, ThreadMember};
use belay_orchestrator::ClusterStore;
use belay_orchestrator::cluster_store::Depth;
use belay_protocol::Millis;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Page, Views};
use crate::error::Error;

/// Each line costs the reading of one history.
const PAGE: usize = 50;
const MAX_QUEUE_SHOWN: usize = 100;

/// Which threads to list.
#[derive(Deserialize, JsonSchema)]
pub struct ThreadOptions {
    /// Lists only the thread with exactly this name. A sensitive name is never found.
    pub name: Option<String>,
    /// The `next` of the page before.
    pub after: Option<usize>,
}

/// A thread that has a conversation.
#[derive(Serialize, JsonSchema)]
pub struct ThreadLine {
    /// This is null, as `seq` is, if the history of `run_id` is no longer in the store.
    name: Option<String>,
    /// The run that last added to the conversation.
    pub run_id: Option<String>,
    /// The `seq` of that run's step.
    seq: Option<i64>,
    saved_at_ms: Option<Millis>,
    /// How many steps have the thread or wait for it.
    queued: usize,
}

/// A thread, with its runs and its conversation.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Thread")]
pub struct ThreadView {
    name: String,
    /// This is null while there is no conversation.
    saved_at_ms: Option<Millis>,
    /// The latest 20 runs that added to the conversation, oldest first.
    pub runs: Vec<String>,
    /// The run that has the thread, and then those that wait for it. It lists up to 100.
    pub queue: Vec<String>,
    /// The whole length of the queue.
    queued: usize,
    messages: Vec<ThreadMessage>,
}

impl Views {
    /// Lists the threads that have a conversation, with the one that was last saved first.
    pub fn threads(&self, options: &ThreadOptions) -> Result<Page<ThreadLine, usize>, Error> {
        let mut page = Page { lines: Vec::new(), next: None };
        let Some(store) = self.store() else { return Ok(page) };
        let mut ids = match &options.name {
            Some(name) => vec![(0, Thread::id_of(name))],
            None => store.thread_times()?,
        };
        ids.sort_by_key(|(saved_at_ms, _)| Reverse(*saved_at_ms));
        let skipped = options.after.unwrap_or(0).min(ids.len());
        page.next = Some(skipped + PAGE).filter(|next| *next < ids.len());
        let ids: Vec<_> = ids.into_iter().skip(skipped).take(PAGE).map(|(_, id)| id).collect();
        let mut threads = store.threads_by_id(ids.clone())?;
        threads.sort_by_key(|thread| ids.iter().position(|id| *id == thread.id));
        let authors = threads.iter().filter_map(|thread| thread.authors.back());
        let store = &store.prefetched(authors.map(|it| it.run_id.as_str()), Depth::History)?;
        for thread in threads {
            let last = thread.authors.back();
            let used = last.map(|member| use_by(store, member)).transpose()?.flatten();
            let line = ThreadLine {
                seq: used.as_ref().map(|it| it.seq),
                name: used.map(|it| it.name),
                run_id: last.map(|member| member.run_id.clone()),
                saved_at_ms: thread.saved_at_ms,
                queued: thread.members().count(),
            };
            page.lines
                .extend((options.name.is_none() || line.name == options.name).then_some(line));
        }
        Ok(page)
    }

    /// Shows the thread that a run's step names, as the thread is now.
    pub fn thread(&self, run_id: &str, seq: i64) -> Result<ThreadView, Error> {
        let (store, _) = self.find(run_id)?;
        let record = self.record(run_id)?;
        let history = record.history();
        let used = history.thread_uses().into_iter().find(|it| it.seq == seq).ok_or_else(|| {
            Error::NotFound(format!("no step of run `{run_id}` with the seq {seq} has a thread"))
        })?;
        let thread = store.thread(&used.thread_id)?.unwrap_or_default();
        // A run may have learnt that a value is sensitive only after it left the thread.
        let mut secrets = history.secrets.clone();
        let authors = thread.authors.iter().map(|it| it.run_id.as_str());
        let store = &store.prefetched(authors, Depth::Input)?;
        for author in &thread.authors {
            secrets = secrets.with(&secrets_of(store, author)?);
        }
        let run_id = |member: &ThreadMember| member.run_id.clone();
        Ok(ThreadView {
            name: secrets.mask_text(&used.name).into_owned(),
            saved_at_ms: thread.saved_at_ms,
            runs: thread.authors.iter().map(run_id).collect(),
            queue: thread.members().take(MAX_QUEUE_SHOWN).map(run_id).collect(),
            queued: thread.members().count(),
            messages: thread_messages(&thread, &secrets),
        })
    }
}

/// The archive is too slow to ask for each line of a list.
fn use_by(store: &ClusterStore, member: &ThreadMember) -> Result<Option<ThreadUse>, Error> {
    let Some(run) = store.local_run(&member.run_id)?.filter(|run| run.tier.is_none()) else {
        return Ok(None);
    };
    let events = store.events(&run, 1, usize::MAX)?;
    Ok(History::new(&events, None).thread_uses().into_iter().find(|it| it.step == member.step))
}

fn secrets_of(store: &ClusterStore, member: &ThreadMember) -> Result<Secrets, Error> {
    let run = store.local_run(&member.run_id)?.filter(|run| run.has_secrets && run.tier.is_none());
    let events = run.map(|run| store.events(&run, 1, usize::MAX)).transpose()?;
    Ok(History::new(&events.unwrap_or_default(), None).secrets)
}
