//! The shim: the small process that stands between Belay and each agent.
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
use tree::ProcessTree;

/// The first argument that makes the belay binary a shim.
pub const ARGUMENT: &str = "__shim";

/// The shim's second argument, as JSON. The agent's command follows it.
#[derive(Serialize, Deserialize)]
pub(crate) struct ShimConfig {
    /// The worker's process id. The agent is killed when that process is gone.
    pub parent: i32,
    pub memory: Option<Size>,
    pub cpu: Option<f64>,
    /// The agent gets this umask in place of the one that the shim inherits.
    pub umask: Option<u32>,
}

/// Runs a shim, given the arguments after [`ARGUMENT`]. Call it before any thread is started.
pub fn main(mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let config = arguments.next().and_then(|config| serde_json::from_str(config.to_str()?).ok());
    let (Some(config), Some(program)) = (config, arguments.next()) else {
        return ExitCode::from(2);
    };
    if let ShimConfig { umask: Some(original), .. } = config {
        crate::umask::restore(original);
    }
    let mut agent = Command::new(&program);
    agent.args(arguments);

    let mut tree = ProcessTree::default();
    let (code, cause) = supervise(&config, agent, &mut tree).unwrap_or_else(|error| {
        (Code::Crashed, format!("`{}` could not be run: {error}", program.display()))
    });
    tree.kill();
    // The report starts a new line, since the agent may have left one unfinished.
    let report = serde_json::json!({"type": "belay.exited", "code": code as i64, "message": cause});
    let _ = writeln!(std::io::stdout(), "\n{report}");
    ExitCode::SUCCESS
}

/// The kernel sends this signal when the thread that started the shim ends, though Belay may live on.
const ORPHANED: Signal = Signal::SIGUSR1;

/// Starts the agent, watches it, and returns why it is to end.
fn supervise(
    config: &ShimConfig,
    mut agent: Command,
    tree: &mut ProcessTree,
) -> std::io::Result<(Code, String)> {
    let signals = SigSet::from_iter([
        Signal::SIGCHLD,
        Signal::SIGTERM,
        Signal::SIGINT,
        Signal::SIGHUP,
        ORPHANED,
    ]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    // Under a name of its own, it survives `pkill -9 belay` and can clean up.
    prctl::set_name(c"agent-shim")?;
    prctl::set_child_subreaper(true)?;
    prctl::set_pdeathsig(ORPHANED)?;
    let stopped = (Code::Crashed, "the agent was stopped".to_owned());
    if getppid().as_raw() != config.parent {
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

    let mut limits = Limits::new(config);
    let timeout = limits.as_ref().map_or(PollTimeout::NONE, |_| TICK_MS.into());
    loop {
        let _ = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], timeout);
        let signal = signals.read_signal()?;
        if let Some(cause) = reap(agent) {
            return Ok((Code::Crashed, cause));
        }
        let is_harmless = |number| [Signal::SIGCHLD as u32, ORPHANED as u32].contains(&number);
        if signal.is_some_and(|signal| {
            !is_harmless(signal.ssi_signo) || getppid().as_raw() != config.parent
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
