//! The launcher, which creates the namespaces, and init, their first process.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, sethostname, setsid};

use super::channel::{Channel, Report};
use super::syscalls::{self, SingleThreaded};
use super::{Plan, StepContext, confine, diagnose, network, root};
use crate::path::WORKSPACE_ROOT;

/// Runs a launcher. It returns in init too, and in a command that could not be started.
pub fn enter() -> io::Result<()> {
    let channel = Channel::from_stdin()?;
    let cause = match launch(&channel) {
        Ok(Some(init)) => {
            // Only init may hold the channel, so that the tool notices if init dies.
            drop(channel);
            return supervise_init(init);
        }
        Ok(None) => return Ok(()),
        Err(cause) => cause,
    };
    let is_kernel_refusal = matches!(
        cause.kind(),
        ErrorKind::PermissionDenied | ErrorKind::Unsupported | ErrorKind::StorageFull
    );
    let cause = cause.to_string();
    let cause = if is_kernel_refusal { diagnose::with_fix(&cause) } else { cause };
    channel.send(&Report::Refused(cause), &[])
}

fn exit_signals() -> SigSet {
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGCHLD])
}

/// Returns init's id in the launcher. In init, it returns `None` once the tool has gone.
fn launch(channel: &Channel) -> io::Result<Option<Pid>> {
    // If the host runs out of memory between two samples, the command should be killed first.
    fs::write("/proc/self/oom_score_adj", "1000").step("offering it to the OOM killer")?;
    let namespaces = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    let single_threaded = SingleThreaded::by_unsharing(namespaces)
        .map_err(|cause| io::Error::new(ErrorKind::Unsupported, cause.desc()))
        .step("making namespaces")?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    channel.send(&Report::Unshared, &[])?;
    let ((plan, is_nobody), _) = channel.receive::<(Plan, bool)>()?;

    exit_signals().thread_block()?;
    let init = single_threaded.fork().step("starting its first process")?;
    if init.is_none() {
        run_init(channel, &plan, is_nobody, single_threaded)?;
    }
    Ok(init)
}

/// Ends init when the tool asks. Init cannot be reaped until all its namespace's processes are.
fn supervise_init(init: Pid) -> io::Result<()> {
    exit_signals().wait()?;
    kill(init, Signal::SIGKILL)?;
    Ok(waitpid(init, None).map(drop)?)
}

fn run_init(
    channel: &Channel,
    plan: &Plan,
    is_nobody: bool,
    single_threaded: SingleThreaded,
) -> io::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    SigSet::empty().thread_set_mask()?;
    // A signal to one's own process group would cross the namespace.
    setsid()?;
    sethostname("sandbox").step("naming its host")?;
    let listeners = network::open(&plan.forwards).step("setting up its network")?;
    root::build(plan)?;
    // This closes init's memory and descriptors to a command of the same user.
    prctl::set_dumpable(false)?;

    {
        let folders = [File::open(WORKSPACE_ROOT)?, File::open("/proc")?];
        let listeners = listeners;
        let descriptors = folders.iter().map(AsFd::as_fd).chain(listeners.iter().map(AsFd::as_fd));
        channel.send(&Report::Built, &descriptors.collect::<Vec<_>>())?;
    }
    channel.receive::<()>()?;

    let Some(command) = single_threaded.fork().step("starting the command")? else {
        return confine::run(plan, is_nobody, single_threaded)
            .map(|never: Infallible| match never {});
    };
    let status = loop {
        match syscalls::wait_for_any_child() {
            Ok((child, status)) if child == command => break status,
            Ok(_) | Err(Errno::EINTR) => {}
            Err(cause) => return Err(cause.into()),
        }
    };
    let exit_code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let last_id = load.split_whitespace().last().and_then(|id| id.parse().ok());
    channel.send(&Report::Ended { exit_code, started: last_id.unwrap_or(0) }, &[])?;
    // The tool takes a last look at what is still running before it ends the jail.
    let _ = channel.receive::<()>();
    Ok(())
}
