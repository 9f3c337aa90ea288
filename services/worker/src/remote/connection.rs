//! One remote process, as its worker's requests show it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use belay_protocol::Code;
use belay_protocol::text::one_line;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::RemoteError;
use super::input::Input;
use crate::process::{Lines, Process, ProcessContext, ProcessEvent, remember_log_line};
use crate::protocol::{self, AgentMessage};

/// A connection ends after this long without a request for input.
pub const LEASE: Duration = Duration::from_secs(6);
/// A request for input is answered after this long, with nothing if need be.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// A worker puts this before each line of its process's standard error.
const LOG_PREFIX: &[u8] = b"2>";
const PIPE_BYTES: usize = 64 << 10;
const MAX_CAUSE_CHARS: usize = 200;

/// The server's end of one remote process.
pub struct Connection {
    agent: String,
    /// The name of the token that opened it, if the server has tokens.
    pub owner: Option<String>,
    context: ProcessContext,
    input: Mutex<Input>,
    output: Mutex<Output>,
    renewed: Notify,
    is_ready: AtomicBool,
    is_draining: AtomicBool,
    /// It is cancelled once the process must end, or has ended.
    end: CancellationToken,
    /// It is cancelled once the process is known to hold no call any more.
    gone: CancellationToken,
    crash: OnceLock<String>,
}

struct Output {
    pipe: DuplexStream,
    /// How many bytes have been taken.
    offset: u64,
}

impl Connection {
    /// Makes a connection, and the process that stands for it in a pool.
    pub(crate) fn open(
        agent: String,
        owner: Option<String>,
        context: ProcessContext,
    ) -> (Arc<Self>, Process) {
        let (process, calls, end) = Process::with_channels();
        let (pipe, printed) = tokio::io::duplex(PIPE_BYTES);
        let connection = Arc::new(Self {
            agent,
            owner,
            context,
            input: Mutex::new(Input::new(calls)),
            output: Mutex::new(Output { pipe, offset: 0 }),
            renewed: Notify::new(),
            is_ready: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
            end,
            gone: CancellationToken::new(),
            crash: OnceLock::new(),
        });
        tokio::spawn(connection.clone().watch(printed));
        (connection, process)
    }

    /// Renews the lease, and returns the process's input from `offset` on. That is empty if none
    /// comes soon.
    pub async fn read(&self, offset: u64) -> Result<Vec<u8>, RemoteError> {
        let next_piece = async {
            self.renewed.notify_one();
            let mut input = self.input.lock().await;
            input.acknowledge(offset)?;
            let piece = timeout(MAX_WAIT, input.next_piece(&self.context)).await;
            piece.unwrap_or(Some(Vec::new())).ok_or(RemoteError::Ended)
        };
        tokio::select! {
            biased;
            () = self.end.cancelled() => Err(RemoteError::Ended),
            piece = next_piece => piece,
        }
    }

    /// Takes the process's output from `offset` on. Bytes that have come before are skipped.
    pub async fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), RemoteError> {
        let mut output = self.output.lock().await;
        loop {
            let taken = output.offset.checked_sub(offset);
            let taken = taken.ok_or(RemoteError::WrongOffset(output.offset))? as usize;
            let Some(rest) = bytes.get(taken..).filter(|rest| !rest.is_empty()) else {
                return Ok(());
            };
            let count = output.pipe.write(rest).await.map_err(|_| RemoteError::Ended)?;
            output.offset += count as u64;
        }
    }

    /// Gives the process no more calls, and ends the connection after its last.
    pub async fn drain(&self) {
        if !self.is_draining.load(Ordering::Relaxed) {
            self.context.report(ProcessEvent::Leaving).await;
            self.is_draining.store(true, Ordering::Relaxed);
        }
    }

    /// Notes that the process is gone. `crash` says how it ended, unless its worker ended it.
    pub fn exit(&self, crash: Option<&str>) {
        if let Some(crash) = crash {
            self.crash.get_or_init(|| one_line(crash, MAX_CAUSE_CHARS));
        }
        self.gone.cancel();
    }

    pub(super) fn takes_calls_of(&self, agent: &str) -> bool {
        self.agent == agent
            && self.is_ready.load(Ordering::Relaxed)
            && !self.is_draining.load(Ordering::Relaxed)
            && !self.end.is_cancelled()
    }

    async fn watch(self: Arc<Self>, printed: DuplexStream) {
        let until_gone = async {
            let lease = async { while timeout(LEASE, self.renewed.notified()).await.is_ok() {} };
            self.gone.run_until_cancelled(lease).await;
            self.end.cancel();
            let _ = self.output.lock().await.pipe.shutdown().await;
        };
        let (log_tail, ()) = tokio::join!(self.read_output(printed), until_gone);
        let unsent = self.input.lock().await.close();
        self.context.report(ProcessEvent::Unsent(unsent)).await;
        let end = match self.crash.get() {
            Some(crash) => {
                let cause = Code::Crashed.error(format!("the remote agent {crash}"));
                ProcessEvent::Exited { cause, log_tail }
            }
            None => ProcessEvent::Disconnected,
        };
        self.context.report(end).await;
    }

    /// Passes each line to the pool, and returns the last lines of the log.
    async fn read_output(&self, printed: DuplexStream) -> Vec<String> {
        let max_value_bytes = self.context.max_value_bytes;
        let mut lines = Lines::new(printed, max_value_bytes * 4).only_whole();
        let mut log = VecDeque::new();
        while let Some((line, is_cut)) = lines.next().await {
            if let Some(line) = line.strip_prefix(LOG_PREFIX) {
                remember_log_line(&self.context, line, is_cut, &mut log).await;
                continue;
            }
            match protocol::read(line, is_cut, max_value_bytes) {
                AgentMessage::Log => remember_log_line(&self.context, line, is_cut, &mut log).await,
                message => {
                    let is_ready = matches!(message, AgentMessage::Ready(_));
                    self.context.report(ProcessEvent::Message(message)).await;
                    self.is_ready.fetch_or(is_ready, Ordering::Relaxed);
                }
            }
        }
        log.into()
    }
}
