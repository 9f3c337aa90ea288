//! The log of one agent process: which call each line belongs to, and masking secrets in all of them.

use std::collections::{BTreeMap, VecDeque};

use belay_core::Secrets;
use belay_protocol::text::MASK;
use belay_protocol::{Json, Task, TraceId, TraceParent};

/// An attempt's log keeps at most this many lines and bytes, and drops its earliest lines first.
const KEPT_LINES: usize = 200;
const KEPT_BYTES: usize = 16 << 10;
/// An agent may print a secret after its call is over, so this many secrets of past calls are kept.
const RECENT_SECRETS: usize = 256;
const MAX_HELD_LINES: usize = 2000;

/// What one process has printed, and the secrets that it may print.
#[derive(Default)]
pub(super) struct AgentLog {
    agent: String,
    /// The lines of each call during which the agent has printed.
    logs: BTreeMap<u64, CallLog>,
    /// The secrets of each call in flight that has any.
    secrets: BTreeMap<u64, Vec<String>>,
    /// The secrets of calls that have ended.
    recent: VecDeque<String>,
    /// All those secrets, compiled when a line first needs masking.
    mask: Option<Secrets>,
    /// A call had too many secrets to list, so nothing that the process prints may be shown.
    suppress_output: bool,
    /// The `sensitive` pointers of each call whose output will have secrets.
    pointers: BTreeMap<u64, Vec<String>>,
    /// An agent may print such a secret before it answers, so lines are held back until then. Each
    /// is paired with the latest such call at the time that it was printed.
    held: VecDeque<(u64, Line)>,
}

struct Line {
    text: String,
    /// The run is known only for a line that belongs to a call.
    run_id: Option<String>,
    trace_id: Option<TraceId>,
}

#[derive(Default)]
struct CallLog {
    lines: VecDeque<String>,
    bytes: usize,
    dropped: usize,
}

impl AgentLog {
    pub fn new(agent: &str) -> Self {
        Self { agent: agent.to_owned(), ..Self::default() }
    }

    /// Notes the secrets of a call that the agent is about to get.
    pub fn begin(&mut self, call: u64, task: &Task) {
        let Some(sensitive) = &task.sensitive else { return };
        self.suppress_output |= sensitive.suppress_output;
        self.secrets.insert(call, sensitive.secrets.clone());
        self.mask = None;
        if !sensitive.pointers.is_empty() {
            self.pointers.insert(call, sensitive.pointers.clone());
        }
    }

    /// Notes secrets that a call is about to get with the outcome of an inner step.
    pub fn add_secrets(&mut self, call: u64, secrets: Vec<String>) {
        if !secrets.is_empty() {
            self.secrets.entry(call).or_default().extend(secrets);
            self.mask = None;
        }
    }

    /// Whether the process has been given any secret, or may make one.
    pub fn has_secrets(&self) -> bool {
        self.suppress_output || !self.secrets.is_empty() || !self.recent.is_empty()
    }

    /// Takes a line that the agent has printed, with the call that it belongs to, if that is known.
    pub fn append(&mut self, line: String, call: Option<(u64, &Task)>) {
        if let Some((call, _)) = call {
            self.logs.entry(call).or_default().push(line.clone());
        }
        let parent = call.and_then(|(_, task)| TraceParent::parse(task.traceparent.as_bytes()));
        let run_id = call.map(|(_, task)| task.attempt.run_id.clone());
        let line = Line { text: line, run_id, trace_id: parent.map(|parent| parent.trace_id) };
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

    /// Ends a call, and returns what the agent printed during it, masked.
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
        let Some(CallLog { lines, dropped, .. }) = self.logs.remove(&call) else {
            return Vec::new();
        };
        let gap = (dropped > 0).then(|| format!("[{dropped} earlier lines are left out]"));
        gap.into_iter().chain(lines.iter().map(|line| self.masked(line))).collect()
    }

    /// Masks every secret that this process has been given or has returned.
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

impl CallLog {
    fn push(&mut self, line: String) {
        self.bytes += line.len();
        self.lines.push_back(line);
        while self.lines.len() > KEPT_LINES || self.bytes > KEPT_BYTES {
            self.bytes -= self.lines.pop_front().map_or(0, |first| first.len());
            self.dropped += 1;
        }
    }
}
