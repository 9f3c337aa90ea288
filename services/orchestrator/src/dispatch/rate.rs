//! Rate limits. Partitions take turns at a limit, and the one whose turn it is spaces its own calls.
//!
//! Invariant: a turn is granted only once the one before has been returned, with the time of its
//! last call. So no delay, crash or repeated command can bring calls closer together.

use belay_core::Delivery;
use belay_core::order::{OrderCommand, RateCommand, Turn, TurnRequest};
use belay_protocol::{Json, Millis};
use belay_store::{Row, StoreError, WriteBuffer};
use serde::{Deserialize, Serialize};

/// How long a partition goes on after its first call. Each handover takes two commits.
const TURN_US: i64 = 400_000;
/// Where calls are closer together than batches are, a batch may make up for this much time.
const CATCH_UP_US: i64 = 50_000;
const ASK_AGAIN_AFTER_MS: Millis = 10_000;
/// The keys of the partitions' own rows begin with this, and end with the limit's name.
pub(super) const USE_ROWS: &str = "turn/";

/// The limit's side, which is a row in the partition of the limit's id.
#[derive(Default, Serialize, Deserialize)]
struct Limiter {
    turn: Turn,
    /// The address of the partition whose turn it is.
    holder: Option<String>,
    waiting: Vec<TurnRequest>,
}

/// A partition's side of one limit.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RateUse {
    turn: Turn,
    is_held: bool,
    #[serde(skip)]
    pub is_changed: bool,
    #[serde(skip)]
    first_call_us: Option<i64>,
    /// When a turn was last asked for, and with what priority.
    #[serde(skip)]
    asked: Option<(Millis, u32)>,
}

fn limiter_id(name: &str) -> String {
    format!("rate/{name}")
}

/// Gives the row of a limit at which no partition has a turn or waits for one.
pub(crate) fn idle_limiter(name: &str, last_call_us: i64) -> Row {
    let limiter = Limiter { turn: Turn { number: 0, last_call_us }, ..Limiter::default() };
    Row { key: limiter_id(name), value: Some(Json::of(&limiter).text().to_owned()) }
}

fn message(to: String, name: &str, command: RateCommand) -> Delivery {
    Delivery { to, command: OrderCommand::Rate { name: name.to_owned(), command }.into() }
}

/// Addresses a command to the limit of this name.
pub(super) fn to_limiter(name: &str, command: RateCommand) -> Delivery {
    message(limiter_id(name), name, command)
}

/// Obeys a request or a return, and gives the grant that follows from it.
pub(super) fn arbitrate(
    name: &str,
    command: RateCommand,
    buffer: &mut WriteBuffer,
) -> Result<Option<Delivery>, StoreError> {
    let mut limiter: Limiter = buffer.row(&limiter_id(name))?.unwrap_or_default();
    let mut is_news = false;
    match command {
        RateCommand::Request(request) => {
            is_news = request.is_repeat;
            match limiter.waiting.iter_mut().find(|it| it.partition == request.partition) {
                Some(earlier) => *earlier = request,
                None => limiter.waiting.push(request),
            }
        }
        RateCommand::Return(turn) if turn.number == limiter.turn.number => {
            limiter.turn = turn;
            limiter.holder = None;
        }
        RateCommand::Return(_) | RateCommand::Grant(_) => return Ok(None),
    }
    let first = (0..limiter.waiting.len()).min_by_key(|index| limiter.waiting[*index].priority);
    if let Some(first) = first.filter(|_| limiter.holder.is_none()) {
        limiter.holder = Some(limiter.waiting.remove(first).address);
        limiter.turn.number += 1;
        is_news = true;
    }
    buffer.put_row(&limiter_id(name), &limiter);
    let grant = RateCommand::Grant(limiter.turn);
    Ok(limiter.holder.filter(|_| is_news).map(|holder| message(holder, name, grant)))
}

impl RateUse {
    /// Whether it is this partition's turn.
    pub fn is_held(&self) -> bool {
        self.is_held
    }

    /// Returns when the next call may start.
    pub fn due_ms(&self, interval_us: i64) -> Millis {
        self.turn.last_call_us.saturating_add(interval_us + 999) / 1000
    }

    /// A clock that has gone back, or is behind another node's, must not stop the calls for long.
    pub fn note_time(&mut self, now_ms: Millis) {
        self.turn.last_call_us = self.turn.last_call_us.min(now_ms * 1000);
    }

    pub fn note_call(&mut self, interval_us: i64, now_ms: Millis) {
        let earliest_us = now_ms * 1000 - (CATCH_UP_US - interval_us).max(0);
        self.turn.last_call_us = (self.turn.last_call_us + interval_us).max(earliest_us);
        self.first_call_us.get_or_insert(now_ms * 1000);
        self.is_changed = true;
    }

    /// Takes a turn. One that is over is returned again, since the first return may be lost.
    pub fn on_grant(&mut self, turn: Turn, now_ms: Millis) -> Option<RateCommand> {
        if turn.number > self.turn.number {
            *self = Self { turn, is_held: true, is_changed: true, ..Self::default() };
            self.note_time(now_ms);
        }
        (turn.number == self.turn.number && !self.is_held).then_some(RateCommand::Return(self.turn))
    }

    /// Ends the turn if its time is up, or if no call waits. `interval_us` is `None` then.
    pub fn end_turn(&mut self, interval_us: Option<i64>, now_ms: Millis) -> Option<RateCommand> {
        let goes_on = interval_us.is_some_and(|interval_us| {
            let next_us = self.due_ms(interval_us).max(now_ms) * 1000;
            self.first_call_us.is_none_or(|first_us| (0..TURN_US).contains(&(next_us - first_us)))
        });
        if !self.is_held || goes_on {
            return None;
        }
        self.is_held = false;
        self.is_changed = true;
        Some(RateCommand::Return(self.turn))
    }

    /// Asks for a turn, unless one is held or was asked for lately with as much urgency.
    pub fn ask(&mut self, request: TurnRequest, now_ms: Millis) -> Option<RateCommand> {
        let is_repeat =
            self.asked.is_some_and(|(at_ms, _)| (now_ms - at_ms).abs() >= ASK_AGAIN_AFTER_MS);
        let is_more_urgent = self.asked.is_none_or(|(_, priority)| request.priority < priority);
        if self.is_held || !(is_repeat || is_more_urgent) {
            return None;
        }
        self.asked = Some((now_ms, request.priority));
        Some(RateCommand::Request(TurnRequest { is_repeat, ..request }))
    }
}
