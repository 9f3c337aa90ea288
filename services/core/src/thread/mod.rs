//! A thread: a conversation that passes from run to run, and the queue of the runs that want it.
//!
//! A thread lives in the partition of its id, as a run does. Runs and threads exchange commands,
//! each of which is committed with the decision that sends it.
//!
//! Invariant: only the step at the head of the queue is given the conversation, and only that step
//! can change it. Every command is harmless to repeat.

mod links;
pub(crate) mod message;

use std::collections::VecDeque;

use belay_protocol::Millis;
use belay_protocol::json::digest;
use serde::{Deserialize, Serialize};

use crate::erasure::{Subjects, Turns, is_within};
use crate::{Command, Delivery};

pub use links::TurnLink;
pub use message::{ThreadCommand, ThreadMember, ThreadMemory, ThreadNotice};

const AUTHORS_KEPT: usize = 20;
const ID_PREFIX: &str = "thread/";

/// The state of one thread. Only its latest version is kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub id: String,
    /// This grows with each change, so that a copy never goes back to an older state.
    pub version: i64,
    /// When the conversation was last saved. It is None while there is no conversation.
    pub saved_at_ms: Option<Millis>,
    /// The most that the conversation has weighed, from which a log knows how much to delete.
    pub peak_bytes: usize,
    /// The latest steps that added to the conversation, oldest first.
    #[serde(default)]
    pub authors: VecDeque<ThreadMember>,
    /// Whose data the conversation has held since its key was last changed. A shared log may still
    /// have that data after the conversation has expired.
    #[serde(default, skip_serializing_if = "Subjects::is_empty")]
    pub subjects: Subjects,
    /// How often a subject has been erased from it.
    #[serde(default)]
    erasures: u32,
    /// When its conversation began. A count would name the same one again after a restore.
    #[serde(default)]
    began_at_ms: Millis,
    memory: ThreadMemory,
    queue: VecDeque<Waiter>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Waiter {
    member: ThreadMember,
    /// Whether it has been told that a step ahead of it waits for a person.
    is_blocked: bool,
}

impl Thread {
    /// Gives the id of the thread with this name. No run has such an id, and it hides the name.
    pub fn id_of(name: &str) -> String {
        format!("{ID_PREFIX}{}", digest(&[name]))
    }

    /// Makes a thread that no run has joined yet.
    pub fn new(id: String) -> Self {
        Self { id, ..Self::default() }
    }

    /// Gives the step that has the thread, and then those that wait for it.
    pub fn members(&self) -> impl Iterator<Item = &ThreadMember> {
        self.queue.iter().map(|waiter| &waiter.member)
    }

    /// Gives the conversation, which is not masked.
    pub(crate) fn memory(&self) -> &ThreadMemory {
        &self.memory
    }

    /// Obeys a command, and gives the notices that follow from it.
    pub fn handle(&mut self, command: ThreadCommand, now_ms: Millis) -> Vec<Delivery> {
        if self.version == 0 {
            self.began_at_ms = now_ms;
        }
        match command {
            ThreadCommand::Join(member) => self.join(member),
            ThreadCommand::Block(member) if self.position(&member) == Some(0) => self.block(),
            ThreadCommand::Leave { member, memory } => self.leave(&member, memory, now_ms),
            ThreadCommand::AddSubjects { run_id, subjects, turns } => {
                if self.may_be_author(&run_id, &turns) {
                    self.version += i64::from(merge(&mut self.memory.subjects, &subjects));
                }
                self.version += i64::from(merge(&mut self.subjects, &subjects));
                Vec::new()
            }
            ThreadCommand::Expire { until_ms }
                if self.queue.is_empty() && self.saved_at_ms.is_some_and(|at| at <= until_ms) =>
            {
                self.forget(now_ms);
                self.version += 1;
                Vec::new()
            }
            ThreadCommand::Block(_) | ThreadCommand::Expire { .. } => Vec::new(),
        }
    }

    /// Gives the links that follow from a command, which must be noted before it is obeyed.
    pub fn links_of(&self, command: &ThreadCommand) -> Vec<TurnLink> {
        let present = self.conversation_id();
        let (sources, turns) = match command {
            ThreadCommand::AddSubjects { run_id, subjects, turns } => {
                let is_author = self.may_be_author(run_id, turns);
                let mut turns = turns.clone();
                turns.retain(|it, _| *it != present || is_author);
                (subjects.clone(), turns)
            }
            // The conversation keeps no turns of others, or it would gather them without end.
            ThreadCommand::Leave { member, memory: Some(memory) }
                if self.position(member) == Some(0) =>
            {
                let read = links::holder_of(&member.run_id, &memory.subjects);
                let others = Subjects::from_iter(read.filter(|(it, _)| *it != present));
                (others, Turns::from([(present, -self.version - 1)]))
            }
            _ => return Vec::new(),
        };
        let links = sources.into_iter().flat_map(|source| {
            turns.clone().into_iter().map(move |target| TurnLink { source: source.clone(), target })
        });
        links.collect()
    }

    /// Gives the id of the thread that has had a conversation.
    pub fn id_with(conversation: &str) -> &str {
        conversation.rsplit_once('@').map_or(conversation, |(id, _)| id)
    }

    fn may_be_author(&self, run_id: &str, turns: &Turns) -> bool {
        self.authors.iter().any(|it| it.run_id == run_id)
            || self.authors.len() == AUTHORS_KEPT && turns.contains_key(&self.conversation_id())
    }

    fn conversation_id(&self) -> String {
        format!("{}@{}", self.id, self.began_at_ms)
    }

    /// Names the key that a shared log must encrypt the thread with, if it can be erased.
    pub fn key_name(&self) -> Option<String> {
        (!self.subjects.is_empty()).then(|| format!("{}/{}", self.id, self.erasures))
    }

    /// Whether it has, or has had, data within an erasure's reach.
    pub fn is_within(&self, reach: &Subjects) -> bool {
        is_within(&self.subjects, reach) || reach.contains_key(&self.conversation_id())
    }

    /// Forgets the whole conversation if it has data within this reach, which any later turn may quote.
    /// The thread then has another key.
    pub fn erase(&mut self, reach: &Subjects, now_ms: Millis) {
        let present = self.conversation_id();
        if reach.keys().any(|it| *it == present || self.memory.subjects.contains_key(it)) {
            self.forget(now_ms);
        }
        self.subjects = self.memory.subjects.clone();
        self.erasures += 1;
        self.version += 1;
    }

    fn forget(&mut self, now_ms: Millis) {
        // An erasure that reaches this conversation must still destroy the key that it had.
        if !self.subjects.is_empty() {
            self.subjects.insert(self.conversation_id(), i64::MIN);
        }
        self.memory = ThreadMemory::default();
        self.saved_at_ms = None;
        self.authors.clear();
        self.began_at_ms = now_ms.max(self.began_at_ms + 1);
    }

    /// Each join makes the head of the queue answer, so a lost command holds nobody up for good.
    fn join(&mut self, member: ThreadMember) -> Vec<Delivery> {
        let position = self.position(&member).unwrap_or_else(|| {
            self.queue.push_back(Waiter { member, is_blocked: false });
            self.version += 1;
            self.queue.len() - 1
        });
        let notice = if position == 0 { self.grant() } else { ThreadNotice::Awaited };
        vec![self.tell(0, notice)]
    }

    fn block(&mut self) -> Vec<Delivery> {
        let untold: Vec<_> =
            (1..self.queue.len()).filter(|at| !self.queue[*at].is_blocked).collect();
        untold.iter().for_each(|at| self.queue[*at].is_blocked = true);
        self.version += i64::from(!untold.is_empty());
        untold.into_iter().map(|at| self.tell(at, ThreadNotice::Blocked)).collect()
    }

    fn leave(
        &mut self,
        member: &ThreadMember,
        memory: Option<ThreadMemory>,
        now_ms: Millis,
    ) -> Vec<Delivery> {
        let Some(position) = self.position(member) else { return Vec::new() };
        self.queue.remove(position);
        self.version += 1;
        if position > 0 {
            return Vec::new();
        }
        if let Some(mut memory) = memory {
            self.peak_bytes = self.peak_bytes.max(memory.conversation.text().len());
            // The conversation may have got a subject while this member had it.
            merge(&mut memory.subjects, &self.memory.subjects);
            memory.subjects.retain(|it, _| !is_turn(it));
            merge(&mut self.subjects, &memory.subjects);
            self.memory = memory;
            self.saved_at_ms = Some(now_ms);
            self.authors.push_back(member.clone());
            self.authors.drain(..self.authors.len().saturating_sub(AUTHORS_KEPT));
        }
        Vec::from_iter((!self.queue.is_empty()).then(|| self.tell(0, self.grant())))
    }

    fn position(&self, member: &ThreadMember) -> Option<usize> {
        self.queue.iter().position(|waiter| waiter.member == *member)
    }

    fn grant(&self) -> ThreadNotice {
        let mut memory = self.memory.clone();
        memory.subjects.insert(self.conversation_id(), -self.version);
        ThreadNotice::Granted(memory)
    }

    fn tell(&self, position: usize, notice: ThreadNotice) -> Delivery {
        let ThreadMember { run_id, step } = self.queue[position].member.clone();
        Delivery {
            to: run_id,
            command: Command::FromThread { thread: self.id.clone(), step, notice },
        }
    }
}

/// Whether one of a run's [`Subjects`] is one of its [`Turns`].
pub(crate) fn is_turn(subject: &str) -> bool {
    subject.starts_with(ID_PREFIX)
}

/// Keeps the earliest time of each subject, and returns whether anything has changed.
fn merge(known: &mut Subjects, more: &Subjects) -> bool {
    let is_news =
        |(hash, since_ms): &(&String, &Millis)| known.get(*hash).is_none_or(|it| it > since_ms);
    let news: Subjects =
        more.iter().filter(is_news).map(|(hash, ms)| (hash.clone(), *ms)).collect();
    let has_changed = !news.is_empty();
    known.extend(news);
    has_changed
}

#[cfg(test)]
mod tests {
    use belay_protocol::Json;

    use super::*;

    /// Plays a story in which `a+` joins, `a-` leaves with its own name as the conversation, `a!`
    /// blocks and `x` expires. It gives the notices, with a grant as `a=` and the conversation.
    fn notices(story: &str) -> String {
        let mut thread = Thread::new("t".to_owned());
        let deliveries = story.split(' ').flat_map(|word| {
            let member = ThreadMember { run_id: word[..1].to_owned(), step: 1 };
            let memory =
                ThreadMemory { conversation: Json::of(&member.run_id), ..Default::default() };
            let command = match &word[1..] {
                "+" => ThreadCommand::Join(member),
                "-" => ThreadCommand::Leave { member, memory: Some(memory) },
                "!" => ThreadCommand::Block(member),
                _ => ThreadCommand::Expire { until_ms: 0 },
            };
            thread.handle(command, 0)
        });
        let told = deliveries.map(|Delivery { to, command }| match command {
            Command::FromThread { notice: ThreadNotice::Granted(memory), .. } => {
                format!("{to}={}", memory.conversation.value().as_str().unwrap_or(""))
            }
            Command::FromThread { notice: ThreadNotice::Awaited, .. } => format!("{to}?"),
            _ => format!("{to}!"),
        });
        told.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_late_subject_reaches_only_a_conversation_that_its_run_has_added_to() {
        for (run_id, is_erased) in [("author", true), ("other", false)] {
            let mut thread = Thread::new("t".to_owned());
            let member = ThreadMember { run_id: "author".to_owned(), step: 1 };
            let subjects = Subjects::from([("ann".to_owned(), 0)]);
            thread.handle(ThreadCommand::Join(member.clone()), 0);
            thread.handle(ThreadCommand::Leave { member, memory: Some(Default::default()) }, 0);
            let turns = Turns::from([(thread.conversation_id(), -1)]);
            let run_id = run_id.to_owned();
            let command = ThreadCommand::AddSubjects { run_id, subjects: subjects.clone(), turns };
            assert_eq!(thread.links_of(&command).len(), usize::from(is_erased));
            thread.handle(command, 0);
            thread.erase(&subjects, 0);
            assert_eq!(thread.saved_at_ms.is_none(), is_erased);
        }
    }

    #[test]
    fn a_turn_of_another_thread_becomes_a_link_and_is_not_handed_on() {
        let mut thread = Thread::new(Thread::id_of("lasting"));
        let member = ThreadMember { run_id: "r".to_owned(), step: 1 };
        thread.handle(ThreadCommand::Join(member.clone()), 5);
        let other = (Thread::id_of("ticket") + "@1", -1);
        let subjects = Subjects::from([("ann".to_owned(), 0), other.clone()]);
        let memory = Some(ThreadMemory { subjects, ..Default::default() });
        let leave = ThreadCommand::Leave { member, memory };
        let link = TurnLink { source: other, target: (thread.conversation_id(), -2) };
        assert_eq!(thread.links_of(&leave), [link]);
        thread.handle(leave, 6);
        assert_eq!(Vec::from_iter(thread.memory.subjects.keys()), ["ann"]);
    }

    #[test]
    fn a_late_subject_reaches_its_expired_conversation_and_not_the_next() {
        let mut thread = Thread::new(Thread::id_of("t"));
        let take_turn = |thread: &mut Thread, run_id: String| {
            let member = ThreadMember { run_id, step: 1 };
            let subjects = Subjects::from([("bo".to_owned(), 0)]);
            let memory = Some(ThreadMemory { subjects, ..Default::default() });
            thread.handle(ThreadCommand::Join(member.clone()), 0);
            thread.handle(ThreadCommand::Leave { member, memory }, 0);
        };
        take_turn(&mut thread, "late".to_owned());
        let turns = Turns::from([(thread.conversation_id(), -1)]);
        thread.handle(ThreadCommand::Expire { until_ms: 0 }, 0);
        (0..AUTHORS_KEPT).for_each(|number| take_turn(&mut thread, number.to_string()));
        assert!(thread.is_within(&turns));

        let subjects = Subjects::from([("ann".to_owned(), 0)]);
        let run_id = "late".to_owned();
        thread.handle(ThreadCommand::AddSubjects { run_id, subjects, turns: turns.clone() }, 0);
        assert!(!thread.memory.subjects.contains_key("ann"));
        thread.erase(&turns, 0);
        assert!(thread.saved_at_ms.is_some() && !thread.is_within(&turns));
    }

    #[test]
    fn members_take_turns_and_a_repeated_command_changes_nothing() {
        for (story, expected) in [
            ("a+ b+ c+ a- b-", "a= a? a? b=a c=b"),
            ("a+ a+ b+ b+ a- a-", "a= a= a? a? b=a"),
            ("a+ b+ c+ b- a-", "a= a? a? c=a"),
            ("a+ b+ b! a! a! c+ a!", "a= a? b! a? c!"),
            ("a+ a- x b+", "a= b="),
            ("a+ a- b+ x b+", "a= b=a b=a"),
        ] {
            assert_eq!(notices(story), expected, "{story}");
        }
    }
}
