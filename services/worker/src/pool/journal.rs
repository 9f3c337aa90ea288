//! What one process prints: which call each line belongs to, and keeping secrets out of all of them.

use std::collections::{BTreeMap, VecDeque};

use belay_core::Secrets;
use belay_protocol::text::MASK;
use belay_protocol::{Json, Task, TraceId, TraceParent};

/// Of one attempt. Past either, the earliest lines go.
const KEPT_LINES: usize = 200;
const KEPT_BYTES: usize = 16 << 10;
/// An agent may print a secret after its call is over, so this many are remembered beyond theirs.
const RECENT_SECRETS: usize = 256;
const MAX_HELD_LINES: usize = 2000;

#[derive(Default)]
pub(super) struct Journal {
    agent: String,
    /// By call, for those during which it has printed.
    logs: BTreeMap<u64, Log>,
    /// By call, for those in flight that have any.
    secrets: BTreeMap<u64, Vec<String>>,
    recent: VecDeque<String>,
    /// Both of those, once they are needed.
    mask: Option<Secrets>,
    suppress_output: bool,
    /// By call, for those whose output will have secrets, which the agent may print before it
    /// answers. So lines are held back until then, each with the latest such call of its time.
    pointers: BTreeMap<u64, Vec<String>>,
    held: VecDeque<(u64, Line)>,
}

struct Line {
    text: String,
    /// Known if it belongs to a call.
    run_id: Option<String>,
    trace_id: Option<TraceId>,
}

#[derive(Default)]
struct Log {
    lines: VecDeque<String>,
    bytes: usize,
    dropped: usize,
}

impl Journal {
    pub fn new(agent: &str) -> Self {
        Self { agent: agent.to_owned(), ..Self::default() }
    }

    pub fn begin(&mut self, call: u64, task: &Task) {
        let Some(sensitive) = &task.sensitive else { return };
        self.suppress_output |= sensitive.suppress_output;
        self.secrets.insert(call, sensitive.secrets.clone());
        self.mask = None;
        if !sensitive.pointers.is_empty() {
            self.pointers.insert(call, sensitive.pointers.clone());
        }
    }

    pub fn hear(&mut self, line: String, call: Option<(u64, &Task)>) {
        if let Some((call, _)) = call {
            self.logs.entry(call).or_default().push(line.clone());
        }
        let place = call.and_then(|(_, task)| TraceParent::parse(task.traceparent.as_bytes()));
        let run_id = call.map(|(_, task)| task.attempt.run_id.clone());
        let line = Line { text: line, run_id, trace_id: place.map(|place| place.trace_id) };
        match self.pointers.last_key_value() {
            None => self.publish(&line),
            Some((latest, _)) => {
                self.held.push_back((*latest, line));
                if self.held.len() > MAX_HELD_LINES {
                    self.held.pop_front();
                }
            }
        }
    }

    /// The call is over. Returns what the agent printed during it.
    pub fn end(&mut self, call: u64, output: Option<&Json>) -> Vec<String> {
        if let Some(secrets) = self.secrets.remove(&call) {
            let pointers = self.pointers.remove(&call).unwrap_or_default();
            let made = output.map(|output| Secrets::at(&pointers, output.value()));
            let new: Vec<_> =
                secrets.into_iter().chain(made.iter().flat_map(Secrets::values).cloned()).collect();
            let room = RECENT_SECRETS.max(new.len());
            self.recent.extend(new);
            self.mask = None;
            let oldest = self.pointers.keys().next().copied().unwrap_or(u64::MAX);
            let free = self.held.partition_point(|(latest, _)| *latest < oldest);
            for (_, line) in self.held.drain(..free).collect::<Vec<_>>() {
                self.publish(&line);
            }
            if self.held.is_empty() {
                self.recent.drain(..self.recent.len().saturating_sub(room));
            }
        }
        let Some(Log { lines, dropped, .. }) = self.logs.remove(&call) else { return Vec::new() };
        let gap = (dropped > 0).then(|| format!("[{dropped} earlier lines are left out]"));
        gap.into_iter().chain(lines.iter().map(|line| self.masked(line))).collect()
    }

    pub fn masked(&mut self, text: &str) -> String {
        if self.suppress_output {
            return MASK.to_owned();
        }
        let mask = self.mask.get_or_insert_with(|| {
            let mut mask = Secrets::default();
            mask.add(self.secrets.values().flatten().chain(&self.recent));
            mask
        });
        mask.mask_text(text).into_owned()
    }

    fn publish(&mut self, Line { text, run_id, trace_id }: &Line) {
        if tracing::enabled!(target: "agent", tracing::Level::INFO) {
            let line = self.masked(text);
            let trace_id = trace_id.map(tracing::field::display);
            tracing::info!(target: "agent", agent = self.agent, run_id, trace_id, line);
        }
    }
}

impl Log {
    fn push(&mut self, line: String) {
        self.bytes += line.len();
        self.lines.push_back(line);
        while self.lines.len() > KEPT_LINES || self.bytes > KEPT_BYTES {
            self.bytes -= self.lines.pop_front().map_or(0, |first| first.len());
            self.dropped += 1;
        }
    }
}
