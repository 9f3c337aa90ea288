//! The small process that stands between Belay and each agent.
//!
//! It adopts whatever the agent leaves behind, holds the whole tree to its limits, and ends it
//! when the agent exits, when Belay asks, or when Belay dies. None of that needs root or cgroups.

mod limits;
mod tree;

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use belay_protocol::Code;
use belay_spec::units::Size;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getppid};
use serde::{Deserialize, Serialize};

use limits::{Limits, TICK_MS};
use tree::Tree;

/// The first argument that makes the belay binary a keeper.
pub const ARGUMENT: &str = "__keep";

/// The second argument, as JSON. The agent's command follows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Brief {
    pub parent: i32,
    pub memory: Option<Size>,
    pub cpu: Option<f64>,
    /// For the agent, in place of the one that the keeper inherits.
    pub umask: Option<u32>,
}

/// Runs a keeper, given the arguments after [`ARGUMENT`]. Call it before any thread is started.
pub fn main(mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let brief = arguments.next().and_then(|brief| serde_json::from_str(brief.to_str()?).ok());
    let (Some(brief), Some(program)) = (brief, arguments.next()) else { return ExitCode::from(2) };
    if let Brief { umask: Some(original), .. } = brief {
        crate::umask::restore(original);
    }
    let mut agent = Command::new(&program);
    agent.args(arguments);

    let mut tree = Tree::default();
    let (code, cause) = keep(&brief, agent, &mut tree).unwrap_or_else(|error| {
        (Code::Crashed, format!("`{}` could not be run: {error}", program.display()))
    });
    tree.end();
    // On a line of its own, after anything that the agent left unfinished.
    let last_word =
        serde_json::json!({"type": "belay.exited", "code": code as i64, "message": cause});
    let _ = writeln!(std::io::stdout(), "\n{last_word}");
    ExitCode::SUCCESS
}

/// The kernel sends it when the thread that started the keeper ends, though Belay may live on.
const ORPHANED: Signal = Signal::SIGUSR1;

/// Returns why the agent is to end.
fn keep(brief: &Brief, mut agent: Command, tree: &mut Tree) -> std::io::Result<(Code, String)> {
    let signals = SigSet::from_iter([
        Signal::SIGCHLD,
        Signal::SIGTERM,
        Signal::SIGINT,
        Signal::SIGHUP,
        ORPHANED,
    ]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    // A name of its own, so that `pkill -9 belay` leaves it to clean up.
    prctl::set_name(c"agent-keeper")?;
    prctl::set_child_subreaper(true)?;
    prctl::set_pdeathsig(ORPHANED)?;
    let stopped = (Code::Crashed, "the agent was stopped".to_owned());
    if getppid().as_raw() != brief.parent {
        return Ok(stopped);
    }

    // SAFETY: the closure makes two system calls and allocates nothing.
    #[allow(unsafe_code)]
    unsafe {
        agent.pre_exec(|| {
            SigSet::empty().thread_set_mask()?;
            Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
        });
    }
    let agent = Pid::from_raw(agent.spawn()?.id() as i32);

    let mut limits = Limits::new(brief);
    let patience = limits.as_ref().map_or(PollTimeout::NONE, |_| TICK_MS.into());
    loop {
        let _ = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], patience);
        let signal = signals.read_signal()?;
        if let Some(cause) = reap(agent) {
            return Ok((Code::Crashed, cause));
        }
        let is_only_news = |number| [Signal::SIGCHLD as u32, ORPHANED as u32].contains(&number);
        if signal.is_some_and(|signal| {
            !is_only_news(signal.ssi_signo) || getppid().as_raw() != brief.parent
        }) {
            return Ok(stopped);
        }
        if let Some(Err(cause)) = limits.as_mut().map(|limits| limits.enforce(tree)) {
            return Ok((Code::OutOfMemory, cause));
        }
    }
}

/// Reaps the children that have exited, and says how the agent did if it is one of them.
fn reap(agent: Pid) -> Option<String> {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Exited(pid, status)) if pid == agent => {
                return Some(format!("the agent exited with status {status}"));
            }
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == agent => {
                return Some(format!("the agent was ended by {signal}"));
            }
            Ok(WaitStatus::StillAlive) => return None,
            Ok(_) => {}
            Err(nix::errno::Errno::ECHILD) => return Some("the agent exited".to_owned()),
            Err(_) => {}
        }
    }
}
