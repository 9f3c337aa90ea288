//! The launcher and init.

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
use super::raw::{self, Alone};
use super::{Plan, Step, advice, confine, network, root};
use crate::path::TOP;

/// Runs a launcher. It returns in init too, and in a command that could not be started.
pub fn enter() -> io::Result<()> {
    let channel = Channel::from_stdin()?;
    let cause = match launch(&channel) {
        Ok(Some(init)) => {
            // So that the tool notices if init dies.
            drop(channel);
            return outlive(init);
        }
        Ok(None) => return Ok(()),
        Err(cause) => cause,
    };
    let is_the_kernels = matches!(
        cause.kind(),
        ErrorKind::PermissionDenied | ErrorKind::Unsupported | ErrorKind::StorageFull
    );
    let cause = cause.to_string();
    let cause = if is_the_kernels { advice::on_refusal(&cause) } else { cause };
    channel.send(&Report::Refused(cause), &[])
}

fn endings() -> SigSet {
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGCHLD])
}

/// Gives init's id in the launcher, and None in init once the tool has gone.
fn launch(channel: &Channel) -> io::Result<Option<Pid>> {
    // If the machine runs out of memory between two samples, the command is what should go.
    fs::write("/proc/self/oom_score_adj", "1000").step("offering it to the OOM killer")?;
    let namespaces = CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    let alone = Alone::by_unsharing(namespaces)
        .map_err(|cause| io::Error::new(ErrorKind::Unsupported, cause.desc()))
        .step("making namespaces")?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    channel.send(&Report::Unshared, &[])?;
    let ((plan, is_nobody), _) = channel.receive::<(Plan, bool)>()?;

    endings().thread_block()?;
    let init = alone.fork().step("starting its first process")?;
    if init.is_none() {
        be_init(channel, &plan, is_nobody, alone)?;
    }
    Ok(init)
}

/// Ends init when the tool asks. Init cannot be reaped until all its namespace's processes are.
fn outlive(init: Pid) -> io::Result<()> {
    endings().wait()?;
    kill(init, Signal::SIGKILL)?;
    Ok(waitpid(init, None).map(drop)?)
}

fn be_init(channel: &Channel, plan: &Plan, is_nobody: bool, alone: Alone) -> io::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    SigSet::empty().thread_set_mask()?;
    // A signal to one's own process group would cross the namespace.
    setsid()?;
    sethostname("sandbox").step("naming its host")?;
    let listeners = network::open(&plan.doors).step("setting up its network")?;
    root::build(plan)?;
    // This closes init's memory and descriptors to a command of the same user.
    prctl::set_dumpable(false)?;

    {
        let folders = [File::open(TOP)?, File::open("/proc")?];
        let listeners = listeners;
        let handed = folders.iter().map(AsFd::as_fd).chain(listeners.iter().map(AsFd::as_fd));
        channel.send(&Report::Built, &handed.collect::<Vec<_>>())?;
    }
    channel.receive::<()>()?;

    let Some(command) = alone.fork().step("starting the command")? else {
        return confine::run(plan, is_nobody, alone).map(|never: Infallible| match never {});
    };
    let status = loop {
        match raw::wait_for_any_child() {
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
