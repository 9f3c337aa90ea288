//! The queue of the runs that want one key.
//!
//! It is a list of rows that point to their neighbours, so a command reads and writes only a few of
//! them, however long the queue is.
//!
//! Invariant: only the head of the queue is granted the key, and it stays the head until it leaves.

use belay_core::order::{KeyCommand, KeyNotice, KeyQueue};
use belay_core::{Command, Delivery};
use belay_store::{StoreError, WriteBuffer};
use serde::{Deserialize, Serialize};

type Result<T> = std::result::Result<T, StoreError>;

#[derive(Default, Serialize, Deserialize)]
struct Member {
    previous: Option<String>,
    next: Option<String>,
    /// Whether the run itself has asked. Until then it may not exist, and a grant could cross the
    /// command with which it leaves.
    has_joined: bool,
}

struct Queue<'a> {
    buffer: &'a mut WriteBuffer,
    key: &'a str,
}

/// Obeys a command about one run, and gives the notice that follows from it.
pub(super) fn handle(
    buffer: &mut WriteBuffer,
    key: &str,
    run_id: &str,
    command: &KeyCommand,
) -> Result<Option<Delivery>> {
    let mut queue = Queue { buffer, key };
    let notice = match *command {
        KeyCommand::Arrive(_) => {
            let holder = queue.add(run_id, false)?;
            (holder == run_id).then_some((holder, KeyNotice::Expected))
        }
        KeyCommand::Join { is_deferred } => match queue.add(run_id, true)? {
            holder if holder == run_id => Some((holder, KeyNotice::Granted { is_deferred })),
            // The holder has to answer, so a lost command holds nobody up for good.
            holder => (!is_deferred).then_some((holder, KeyNotice::Expected)),
        },
        KeyCommand::Leave => queue.remove(run_id)?,
    };
    Ok(notice.map(|(to, notice)| Delivery {
        to,
        command: Command::FromKey { key: key.to_owned(), notice },
    }))
}

impl Queue<'_> {
    /// Gives a run the last place unless it has one, and returns the head of the queue.
    fn add(&mut self, run_id: &str, has_joined: bool) -> Result<String> {
        let ends: Option<KeyQueue> = self.buffer.row(self.key)?;
        let holder = ends.as_ref().map_or(run_id, |ends| &ends.holder).to_owned();
        match self.member(run_id)? {
            Some(member) if member.has_joined || !has_joined => {}
            Some(member) => self.put(run_id, &Member { has_joined, ..member }),
            None => {
                let previous = ends.map(|ends| ends.last);
                if let Some(previous) = &previous {
                    self.change(previous, |member| member.next = Some(run_id.to_owned()))?;
                }
                self.put(run_id, &Member { previous, next: None, has_joined });
                self.buffer.put_row(
                    self.key,
                    &KeyQueue { holder: holder.clone(), last: run_id.to_owned() },
                );
            }
        }
        Ok(holder)
    }

    /// Takes a run out. If it was the head, this returns its successor and what to tell that.
    fn remove(&mut self, run_id: &str) -> Result<Option<(String, KeyNotice)>> {
        let found = self.member(run_id)?.zip(self.buffer.row::<KeyQueue>(self.key)?);
        let Some((Member { previous, next, .. }, ends)) = found else { return Ok(None) };
        self.buffer.delete_row(&self.row_of(run_id));
        let holder = if previous.is_some() { Some(ends.holder) } else { next.clone() };
        let last = if next.is_some() { Some(ends.last) } else { previous.clone() };
        match holder.zip(last) {
            Some((holder, last)) => self.buffer.put_row(self.key, &KeyQueue { holder, last }),
            None => self.buffer.delete_row(self.key),
        }
        if let Some(previous) = &previous {
            self.change(previous, |member| member.next.clone_from(&next))?;
        }
        let Some(next) = next else { return Ok(None) };
        let has_joined =
            self.change(&next, |member| member.previous.clone_from(&previous))?.has_joined;
        let notice = if has_joined {
            KeyNotice::Granted { is_deferred: false }
        } else {
            KeyNotice::Expected
        };
        Ok(previous.is_none().then_some((next, notice)))
    }

    fn change(&mut self, run_id: &str, change: impl FnOnce(&mut Member)) -> Result<Member> {
        let mut member = self.member(run_id)?.unwrap_or_default();
        change(&mut member);
        self.put(run_id, &member);
        Ok(member)
    }

    fn member(&self, run_id: &str) -> Result<Option<Member>> {
        self.buffer.row(&self.row_of(run_id))
    }

    fn put(&mut self, run_id: &str, member: &Member) {
        self.buffer.put_row(&self.row_of(run_id), member);
    }

    fn row_of(&self, run_id: &str) -> String {
        format!("member/{}/{run_id}", self.key)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use belay_core::Start;
    use belay_protocol::Json;
    use belay_store::Store;

    use super::*;

    /// Plays a story in which `a>` arrives, `a+` joins and `a-` leaves. It gives the notices, with
    /// a grant as `a=`, and then how many rows are left.
    fn notices(story: &str) -> String {
        let mut buffer = WriteBuffer::new(Arc::new(Store::in_memory().unwrap()), 0);
        let mut told = Vec::new();
        for word in story.split(' ') {
            let command = match &word[1..] {
                ">" => KeyCommand::Arrive(Start::new(String::new(), Json::null(), String::new())),
                "+" => KeyCommand::Join { is_deferred: false },
                _ => KeyCommand::Leave,
            };
            told.extend(handle(&mut buffer, "k", &word[..1], &command).unwrap().map(|it| {
                let asks =
                    matches!(it.command, Command::FromKey { notice: KeyNotice::Expected, .. });
                it.to + if asks { "?" } else { "=" }
            }));
        }
        format!(
            "{} {}",
            told.join(" "),
            buffer.changed_rows().filter(|it| it.value.is_some()).count()
        )
    }

    #[test]
    fn runs_get_the_key_in_their_order_of_arrival_and_leave_no_row_behind() {
        for (story, expected) in [
            ("a+ b+ c+ a- b- c-", "a= a? a? b= c= 0"),
            ("a+ a+ b+ b+ a- a-", "a= a= a? a? b= 2"),
            ("a+ b+ c+ b- a-", "a= a? a? c= 2"),
            ("a+ b+ b- c+ a- c-", "a= a? a? c= 0"),
            ("a> b> b+ a+ a-", "a? a? a= b= 2"),
            ("a> b> c> c+ a- b-", "a? a? b? c= 2"),
        ] {
            assert_eq!(notices(story), expected, "{story}");
        }
    }
}
