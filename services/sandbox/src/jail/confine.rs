//! Drops the privileges of a child of init, sets its limits, and executes the command in it.

use std::convert::Infallible;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{setgid, setgroups, setuid};

use super::syscalls::{self, SingleThreaded};
use super::{Plan, SANDBOX_UID, StepContext, seccomp};
use crate::path::WORKSPACE_ROOT;

/// The launcher and init, which count against the process limit when they are the same user.
const OWN_PROCESSES: u64 = 2;
/// A low priority keeps busy processes from starving Belay or the tool that samples them.
const NICENESS: i32 = 10;

pub fn run(
    plan: &Plan,
    is_nobody: bool,
    single_threaded: SingleThreaded,
) -> io::Result<Infallible> {
    // Otherwise the process has the sandbox's id already, and loses its capabilities at `exec`.
    if is_nobody {
        let dropped = setgroups(&[]).and_then(|()| setgid(SANDBOX_UID.into()));
        dropped.and_then(|()| setuid(SANDBOX_UID.into())).step("giving up root")?;
    }
    prove_that_processes_are_limited(single_threaded)?;
    let own = if is_nobody { 0 } else { OWN_PROCESSES };
    for (resource, limit) in [
        (Resource::RLIMIT_NPROC, u64::from(plan.settings.processes.get()) + own),
        (Resource::RLIMIT_FSIZE, plan.settings.file_size.bytes),
        // Unlike 0, a limit of 1 also stops dumps to an outside handler, such as systemd's.
        (Resource::RLIMIT_CORE, 1),
        (Resource::RLIMIT_MSGQUEUE, 0),
        (Resource::RLIMIT_RTPRIO, 0),
        (Resource::RLIMIT_NICE, 0),
    ] {
        let limit = limit.min(getrlimit(resource)?.1);
        setrlimit(resource, limit, limit).step("setting its limits")?;
    }
    syscalls::nice(NICENESS);
    syscalls::close_others_on_exec().step("closing Belay's files")?;
    seccomp::apply().step("filtering its system calls")?;

    let (program, arguments) = plan.command.split_first().ok_or(Errno::EINVAL)?;
    let mut command = Command::new(program);
    let cause =
        command.args(arguments).env_clear().envs(&plan.env).current_dir(WORKSPACE_ROOT).exec();
    Err(io::Error::other(format!(
        "{program} cannot be started in it ({cause}); make it readable by all users, \
         and list what it needs in `read_only` under [sandbox]"
    )))
}

/// The kernel exempts the host's root under any id mapping, and only a trial fork reveals that.
fn prove_that_processes_are_limited(single_threaded: SingleThreaded) -> io::Result<()> {
    let (_, ceiling) = getrlimit(Resource::RLIMIT_NPROC)?;
    setrlimit(Resource::RLIMIT_NPROC, 0, ceiling)?;
    match single_threaded.fork() {
        Err(Errno::EAGAIN) => Ok(()),
        Ok(None) => std::process::exit(0),
        _ => Err(io::Error::other(
            "Belay is root but cannot become another user, so processes could not be limited; \
             run it as an ordinary user",
        )),
    }
}
