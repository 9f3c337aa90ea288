//! One agent process: its pipes, its log, and its exit.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use belay_protocol::{Attempt, Code, StepError};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::config::StartDeadlines;
use crate::protocol::{self, AgentMessage};

const MAX_LOG_LINE_BYTES: usize = 2000;
const REMEMBERED_LOG_LINES: usize = 8;
/// The wait for the log is bounded, so that an agent that never stops printing is still answered.
const MAX_YIELDS_FOR_THE_LOG: usize = 64;
/// How long pipes are read after the shim has gone, in case a stray process holds them open.
const PIPE_GRACE: Duration = Duration::from_secs(1);

/// What a process's owner is told of it.
pub(crate) enum ProcessEvent {
    Message(AgentMessage),
    /// The agent has printed a line of its log, which is not masked yet.
    Printed(String),
    /// These calls were not written, since their start deadlines had passed.
    Unsent(Vec<Attempt>),
    /// The process has ended, with all that it started. Nothing follows.
    Exited {
        cause: StepError,
        log_tail: Vec<String>,
    },
    /// The worker of a remote process wants no more calls for it.
    Leaving,
    /// A remote process was ended by its worker, or its lease has expired. Nothing follows.
    Disconnected,
}

/// Lines for the agent, and the attempts that they start.
#[derive(Default)]
pub(crate) struct Calls {
    pub lines: Vec<u8>,
    pub attempts: Vec<Attempt>,
}

pub(crate) struct Process {
    stdin: Option<mpsc::UnboundedSender<Calls>>,
    end: CancellationToken,
}

/// What a process needs of its owner: its number, its limits, and where its events go.
#[derive(Clone)]
pub(crate) struct ProcessContext {
    pub serial: u64,
    pub max_value_bytes: usize,
    pub start_deadlines: Option<StartDeadlines>,
    pub events: mpsc::Sender<(u64, ProcessEvent)>,
}

impl ProcessContext {
    /// Tells the process's owner of an event.
    pub async fn report(&self, event: ProcessEvent) {
        let _ = self.events.send((self.serial, event)).await;
    }
}

impl Process {
    /// Makes a handle, with the calls that are written to it and the token that killing it cancels.
    pub fn with_channels() -> (Self, mpsc::UnboundedReceiver<Calls>, CancellationToken) {
        // The pool bounds this queue: it never has more calls out than the agent's concurrency.
        let (stdin, calls) = mpsc::unbounded_channel();
        let end = CancellationToken::new();
        (Self { stdin: Some(stdin), end: end.clone() }, calls, end)
    }

    /// A process that cannot be started is reported as having exited, like any other.
    pub fn start(mut command: Command, context: ProcessContext) -> Self {
        let (process, calls, end) = Self::with_channels();
        tokio::spawn(async move {
            let (cause, log_tail) = match command.spawn() {
                Ok(child) => watch(child, calls, end, &context).await,
                Err(error) => (
                    Code::Crashed.error(format!("the agent could not be started: {error}")),
                    vec![],
                ),
            };
            let _ = context
                .events
                .send((context.serial, ProcessEvent::Exited { cause, log_tail }))
                .await;
        });
        process
    }

    /// Queues calls for the agent's standard input.
    pub fn write(&self, calls: Calls) {
        // If the process has exited, that event is on its way.
        let _ = self.stdin.as_ref().map(|stdin| stdin.send(calls));
    }

    /// Asks the agent to exit.
    pub fn close(&mut self) {
        self.stdin = None;
    }

    /// Kills the agent and all that it started.
    pub fn kill(&self) {
        self.end.cancel();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn watch(
    mut child: Child,
    calls: mpsc::UnboundedReceiver<Calls>,
    end: CancellationToken,
    context: &ProcessContext,
) -> (StepError, Vec<String>) {
    let pipes = (child.id(), child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(shim), Some(stdin), Some(stdout), Some(stderr)) = pipes else {
        return (Code::Crashed.error("the agent's pipes could not be opened"), vec![]);
    };
    let shim = Pid::from_raw(shim as i32);
    let writer = tokio::spawn(write_calls(stdin, calls, context.clone()));
    let mut cause = Code::Crashed.error("the agent was killed");
    let mut log = VecDeque::new();
    let log_pipe = stderr.as_fd().try_clone_to_owned().ok();
    let read_all = async {
        tokio::join!(
            read_messages(stdout, log_pipe, context, &mut cause),
            read_log(stderr, context, &mut log)
        )
    };
    let is_gone = CancellationToken::new();
    let wait_for_exit = async {
        if end.run_until_cancelled(child.wait()).await.is_none() {
            // It may have been paused along with its group.
            let _ = [Signal::SIGTERM, Signal::SIGCONT].map(|signal| kill(shim, signal));
            let _ = child.wait().await;
        }
        // Only a shim that was itself killed leaves anything behind.
        if !child.wait().await.is_ok_and(|status| status.success()) {
            let _ = killpg(shim, Signal::SIGKILL);
        }
        is_gone.cancel();
    };
    let give_up = async {
        is_gone.cancelled().await;
        tokio::time::sleep(PIPE_GRACE).await;
    };
    tokio::join!(wait_for_exit, async {
        tokio::select! { _ = read_all => {}, () = give_up => {} }
    });
    writer.abort();
    (cause, log.into())
}

async fn write_calls(
    mut stdin: ChildStdin,
    mut calls: mpsc::UnboundedReceiver<Calls>,
    context: ProcessContext,
) {
    while let Some(Calls { lines, attempts }) = calls.recv().await {
        // The pool has checked already, but the worker may have been frozen since.
        if context.start_deadlines.as_ref().is_some_and(|deadlines| !deadlines.allow(&attempts)) {
            let _ = context.events.send((context.serial, ProcessEvent::Unsent(attempts))).await;
        } else if stdin.write_all(&lines).await.is_err() {
            return;
        }
    }
}

async fn read_messages(
    stdout: impl AsyncRead + Unpin,
    log_pipe: Option<OwnedFd>,
    context: &ProcessContext,
    cause: &mut StepError,
) {
    // Python escapes each non-ASCII character, which takes up to three times its bytes.
    let max_line_bytes = context.max_value_bytes * 4;
    let mut lines = Lines::new(stdout, max_line_bytes);
    let mut may_lead_the_log = false;
    loop {
        may_lead_the_log |= memchr::memchr(b'\n', lines.reader.buffer()).is_none();
        let Some((line, is_cut)) = lines.next().await else { return };
        let message = protocol::read(line, is_cut, context.max_value_bytes);
        if let Some(pipe) = &log_pipe
            && !message.is_within_a_call()
            && std::mem::take(&mut may_lead_the_log)
        {
            let_the_log_catch_up(pipe).await;
        }
        match message {
            AgentMessage::Exited(error) => *cause = error,
            AgentMessage::Log => drop(log_line(context, line, is_cut).await),
            message => {
                drop(context.events.send((context.serial, ProcessEvent::Message(message))).await)
            }
        }
    }
}

/// What an agent printed before it answered belongs to that call, though it takes another pipe.
async fn let_the_log_catch_up(pipe: &OwnedFd) {
    for _ in 0..MAX_YIELDS_FOR_THE_LOG {
        let mut polled = [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)];
        let events = poll(&mut polled, PollTimeout::ZERO).ok().and(polled[0].revents());
        if !events.is_some_and(|events| events.contains(PollFlags::POLLIN)) {
            return;
        }
        tokio::task::yield_now().await;
    }
}

async fn read_log(
    stderr: impl AsyncRead + Unpin,
    context: &ProcessContext,
    last: &mut VecDeque<String>,
) {
    let mut lines = Lines::new(stderr, MAX_LOG_LINE_BYTES);
    while let Some((line, is_cut)) = lines.next().await {
        remember_log_line(context, line, is_cut, last).await;
    }
}

/// Passes on a line of the log, and keeps it among the `last` ones.
pub(crate) async fn remember_log_line(
    context: &ProcessContext,
    line: &[u8],
    is_cut: bool,
    last: &mut VecDeque<String>,
) {
    last.extend(log_line(context, line, is_cut).await);
    if last.len() > REMEMBERED_LOG_LINES {
        last.pop_front();
    }
}

async fn log_line(context: &ProcessContext, line: &[u8], is_cut: bool) -> Option<String> {
    let start = String::from_utf8_lossy(&line[..line.len().min(MAX_LOG_LINE_BYTES)]);
    let start = Some(start.trim_end()).filter(|start| !start.is_empty())?;
    let line = match is_cut || line.len() > MAX_LOG_LINE_BYTES {
        true => format!("{}…", start.trim_end_matches(char::REPLACEMENT_CHARACTER)),
        false => start.to_owned(),
    };
    let _ = context.events.send((context.serial, ProcessEvent::Printed(line.clone()))).await;
    Some(line)
}

/// Reads lines of any length in bounded memory: a long one is cut, and its rest is skipped.
pub(crate) struct Lines<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    max_bytes: usize,
    needs_newline: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(pipe: R, max_bytes: usize) -> Self {
        let reader = BufReader::with_capacity(64 << 10, pipe);
        Self { reader, line: Vec::new(), max_bytes, needs_newline: false }
    }

    /// Drops a last line that has no end, since a connection can break off in the middle of one.
    pub fn only_whole(self) -> Self {
        Self { needs_newline: true, ..self }
    }

    /// Returns the next line, and whether it was cut.
    pub async fn next(&mut self) -> Option<(&[u8], bool)> {
        self.line.clear();
        self.line.shrink_to(64 << 10);
        let mut is_cut = false;
        loop {
            let buffer = self.reader.fill_buf().await.ok()?;
            if buffer.is_empty() {
                let is_a_line = !self.line.is_empty() && !self.needs_newline;
                return is_a_line.then_some((&self.line, is_cut));
            }
            let newline = memchr::memchr(b'\n', buffer);
            let length = newline.unwrap_or(buffer.len());
            let kept = length.min(self.max_bytes - self.line.len());
            is_cut |= kept < length;
            self.line.extend_from_slice(&buffer[..kept]);
            self.reader.consume(length + usize::from(newline.is_some()));
            if newline.is_some() {
                return Some((&self.line, is_cut));
            }
        }
    }
}
