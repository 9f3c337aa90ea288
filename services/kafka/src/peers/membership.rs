//! Who is up, by the statuses that this process has read.
//!
//! A member sends its next beat only once it has read its last one back, and counts the others'
//! silence in its own beats. So an outage of the brokers makes nobody seem dead, and a member that
//! can send but not receive does.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use belay_orchestrator::now_ms;
use belay_orchestrator::placement::{Member, MemberKind};
use serde::{Deserialize, Serialize};

const BEAT_EVERY: Duration = Duration::from_millis(400);
/// A member is gone after this many beats. A lease of 6 s follows, and both must fit in 10 s.
const SILENT_BEATS: u64 = 6;
const FORGET_AFTER_BEATS: u64 = 1000;
/// A beat that has not come back by then is sent again, and the view counts as out of date.
const ECHO_TIMEOUT: Duration = Duration::from_secs(2);

/// One record of the topic's first partition.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Status {
    pub member: Member,
    /// The partition on which the member reads the records that have its id as their key.
    pub inbox: i32,
    pub has_left: bool,
    beat: u64,
    /// Orders the member's statuses, since it also sends one for each change between beats.
    number: u64,
}

struct Heard {
    status: Status,
    /// This process's own beat when the member last had a new one, and when it last sent anything.
    alive_at: u64,
    sent_at: u64,
}

pub(super) struct Membership {
    /// What this process says of itself next.
    pub own: Member,
    heard: BTreeMap<String, Heard>,
    statuses_sent: u64,
    /// Another thread's status may follow the goodbye, and must not take it back.
    has_left: bool,
    /// The beat that was sent last, with when it was first and last sent.
    beat: Option<(u64, Instant, Instant)>,
    /// The beat that came back last, with when it was first sent.
    echo: Option<(u64, Instant)>,
}

impl Membership {
    pub fn new(id: String, kind: MemberKind) -> Self {
        let own = Member {
            id,
            kind,
            started_at_ms: now_ms(),
            is_leaving: false,
            holdings: BTreeMap::new(),
            layout: None,
        };
        Self {
            own,
            heard: BTreeMap::new(),
            statuses_sent: 0,
            has_left: false,
            beat: None,
            echo: None,
        }
    }

    /// Whether a beat is to be sent now. It then counts as sent.
    pub fn take_beat(&mut self, now: Instant) -> bool {
        self.beat = Some(match self.beat {
            None => (1, now, now),
            Some((beat, first, _)) if beat == self.beats() && now - first >= BEAT_EVERY => {
                (beat + 1, now, now)
            }
            Some((beat, first, last)) if now - last >= ECHO_TIMEOUT => (beat, first, now),
            Some(_) => return false,
        });
        true
    }

    pub fn status(&mut self, inbox: i32, has_left: bool) -> Status {
        self.statuses_sent += 1;
        self.has_left |= has_left;
        let has_left = self.has_left;
        let beat = self.beat.map_or(0, |(beat, ..)| beat);
        Status { member: self.own.clone(), inbox, has_left, beat, number: self.statuses_sent }
    }

    pub fn hear(&mut self, status: Status, now: Instant) {
        let id = status.member.id.clone();
        let awaited = self.beat.filter(|(beat, ..)| *beat == status.beat && *beat > self.beats());
        if let Some((beat, sent_at, _)) = awaited.filter(|_| id == self.own.id) {
            let before = self.beats();
            // After an outage, the others may need a moment more to reconnect.
            if now - sent_at >= ECHO_TIMEOUT {
                let live = self.heard.values_mut().filter(|it| it.is_live(before));
                live.for_each(|heard| heard.alive_at = beat);
            }
            self.echo = Some((beat, sent_at));
            self.heard.retain(|_, heard| beat - heard.sent_at < FORGET_AFTER_BEATS);
        }
        let beats = self.beats();
        let alive_at = match self.heard.get(&id) {
            Some(earlier) if earlier.status.number >= status.number => return,
            Some(earlier) if earlier.status.beat == status.beat => earlier.alive_at,
            _ => beats,
        };
        self.heard.insert(id, Heard { status, alive_at, sent_at: beats });
    }

    /// Whether this process has read everything that was sent until a moment ago.
    pub fn is_current(&self, now: Instant) -> bool {
        self.deaf_for(now).is_some_and(|time| time < ECHO_TIMEOUT)
    }

    /// How old the view may be, or `None` if there is none yet.
    pub fn deaf_for(&self, now: Instant) -> Option<Duration> {
        self.echo.map(|(_, sent_at)| now.saturating_duration_since(sent_at))
    }

    /// The members that are up, this process among them, each as it was last heard.
    pub fn live(&self) -> impl Iterator<Item = &Member> {
        let live = self.heard.values().filter(|heard| heard.is_live(self.beats()));
        live.map(|heard| &heard.status.member)
    }

    /// The inbox of a member that is up.
    pub fn inbox_of(&self, id: &str) -> Option<i32> {
        self.heard.get(id).filter(|heard| heard.is_live(self.beats())).map(|it| it.status.inbox)
    }

    fn beats(&self) -> u64 {
        self.echo.map_or(0, |(beat, _)| beat)
    }
}

impl Heard {
    fn is_live(&self, beats: u64) -> bool {
        !self.status.has_left && beats - self.alive_at < SILENT_BEATS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays 400 ms for each letter, and says how many members the first of two then takes to be up.
    /// At `.` all is well, at `o` the brokers are out, at `m` the other is mute and at `d` it is deaf.
    fn members_up_after(story: &str) -> usize {
        let mut members = ["a", "b"].map(|id| Membership::new(id.into(), MemberKind::Api));
        let mut now = Instant::now();
        for letter in story.chars() {
            now += BEAT_EVERY;
            for sender in 0..2 {
                let is_lost = letter == 'o' || (letter, sender) == ('m', 1);
                if members[sender].take_beat(now) && !is_lost {
                    let status = members[sender].status(0, false);
                    let hearing = if letter == 'd' { 1 } else { 2 };
                    members[..hearing].iter_mut().for_each(|it| it.hear(status.clone(), now));
                }
            }
        }
        members[0].live().count()
    }

    #[test]
    fn a_status_after_the_goodbye_does_not_bring_a_member_back() {
        let [mut leaving, mut other] =
            ["a", "b"].map(|id| Membership::new(id.into(), MemberKind::Api));
        let counts = [false, true, false].map(|has_left| {
            other.hear(leaving.status(0, has_left), Instant::now());
            other.live().count()
        });
        assert_eq!(counts, [1, 0, 0]);
    }

    #[test]
    fn a_member_is_gone_when_it_cannot_send_or_receive_but_not_in_an_outage() {
        for (story, expected) in [
            ("..mmmm", 2),
            ("..mmmmmm", 1),
            ("..dddddddddddddddddddd", 1),
            ("..dddddddddd......", 2),
            ("..oooooooooooooooooooommmm", 2),
        ] {
            assert_eq!(members_up_after(story), expected, "{story}");
        }
    }
}
