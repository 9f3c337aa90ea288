//! The sandbox that one command runs in.
//!
//! ```text
//! tool -> launcher -> init -> command
//! ```
//!
//! The launcher makes new user, mount, PID, network, IPC and UTS namespaces. Init, their first
//! process, builds a root that holds only what the [`Plan`] shows. The command has no privilege,
//! and a filter on its system calls. The tool stays outside, where the command cannot reach it,
//! and enforces its limits. When init dies, the kernel ends every process and frees every file.
//!
//! Invariant: a command starts only after every step of this has succeeded.

mod capture;
mod channel;
mod confine;
mod diagnose;
mod launcher;
mod mounts;
mod network;
mod plan;
mod python;
mod relay;
mod root;
mod seccomp;
mod supervise;
mod syscalls;
mod usage;

use std::fs;
use std::io::{self, PipeReader};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Gid, Pid, Uid, fchown, getegid, geteuid};

use channel::{Channel, Report};
pub use launcher::enter;
pub use plan::{Plan, Program};
pub use supervise::{Exit, Limit};

use crate::error::{Code, Result, ToolError};

/// The argument after the crate's own that makes the belay binary a launcher.
pub const ENTER: &str = "enter";
/// The command's user and group id inside the sandbox. Outside, it runs as Belay's own user. If
/// that is root, whom neither file modes nor the process limit restrict, it runs as `nobody`
/// instead.
const SANDBOX_UID: u32 = 65534;

/// A sandbox that is ready to run its command. Dropping it ends every process in it.
pub struct Jail {
    launcher: Launcher,
    channel: Channel,
    outputs: [PipeReader; 2],
    proc: OwnedFd,
    /// A listener for each of the plan's port forwards.
    listeners: Vec<TcpListener>,
    /// The workspace's root folder, which stays readable after the command has ended.
    pub workspace: OwnedFd,
    /// The owner that files must have, if the command does not run as Belay's own user.
    pub owner: Option<(Uid, Gid)>,
}

struct Launcher(Child);

impl Jail {
    pub fn build(plan: &Plan) -> Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let (out, out_end) = io::pipe()?;
        let (err, err_end) = io::pipe()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("sandbox").args([crate::ARGUMENT, ENTER]).env_clear().current_dir("/");
        // This binary may need the library path to start. The command does not inherit it.
        command.envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        let launcher = Launcher(command.stdin(theirs).stdout(out_end).stderr(err_end).spawn()?);
        // `command` holds the pipes' other ends, which must close when the jail's processes end.
        drop(command);

        receive_report(&channel)?;
        let is_nobody = map_users(launcher.0.id()).map_err(|cause| {
            unavailable(diagnose::with_fix(&format!("mapping its user: {cause}")))
        })?;
        let owner = is_nobody.then_some((SANDBOX_UID.into(), SANDBOX_UID.into()));
        if let Some((user, group)) = owner {
            // The command must own the pipes in order to open /dev/stdout.
            [&out, &err].into_iter().try_for_each(|pipe| fchown(pipe, Some(user), Some(group)))?;
        }
        channel.send(&(plan, is_nobody), &[])?;

        let mut descriptors = receive_report(&channel)?.1.into_iter();
        let (workspace, proc) =
            descriptors.next().zip(descriptors.next()).ok_or(nix::Error::EBADF)?;
        let listeners = descriptors.map(TcpListener::from).collect();
        Ok(Self { launcher, channel, outputs: [out, err], proc, listeners, workspace, owner })
    }
}

impl Launcher {
    /// Returns once no process of the jail is left.
    fn end(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
            let _ = self.0.wait();
        }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.end();
    }
}

fn receive_report(channel: &Channel) -> Result<(Report, Vec<OwnedFd>)> {
    match channel.receive() {
        Ok((Report::Refused(cause), _)) => Err(unavailable(cause)),
        Ok(report) => Ok(report),
        Err(cause) => Err(io::Error::other(format!("the sandbox ended early: {cause}")).into()),
    }
}

/// Writes the id maps. Returns whether the command runs as `nobody` and not as Belay's own user.
fn map_users(launcher: u32) -> io::Result<bool> {
    let write = |file: &str, text: &str| fs::write(format!("/proc/{launcher}/{file}"), text);
    // The root of a container may have no other user id. If it has, all ids are mapped, so
    // that init can reach a toolchain in any user's home.
    if geteuid().is_root()
        && let (Some(users), Some(groups)) = (same_ids("uid_map")?, same_ids("gid_map")?)
        && write("uid_map", &users).is_ok()
    {
        return write("gid_map", &groups).map(|()| true);
    }
    write("setgroups", "deny")?;
    write("uid_map", &format!("{SANDBOX_UID} {} 1\n", geteuid()))?;
    write("gid_map", &format!("{SANDBOX_UID} {} 1\n", getegid()))?;
    Ok(false)
}

/// Returns an identity map of all this process's ids, if [`SANDBOX_UID`] is among them.
fn same_ids(file: &str) -> io::Result<Option<String>> {
    let mut map = String::new();
    let mut has_sandbox_uid = false;
    for line in fs::read_to_string(format!("/proc/self/{file}"))?.lines() {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        if let [first, _outside, count] = numbers[..] {
            map += &format!("{first} {first} {count}\n");
            has_sandbox_uid |= (first..first + count).contains(&SANDBOX_UID.into());
        }
    }
    Ok(has_sandbox_uid.then_some(map))
}

pub fn unavailable(cause: impl std::fmt::Display) -> ToolError {
    Code::SandboxUnavailable
        .because(format!("nothing was run, as the sandbox cannot be set up: {cause}"))
}

/// Adds to an error the step of the setup that it came from.
trait StepContext<T> {
    fn step(self, doing: impl std::fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> StepContext<T> for std::result::Result<T, E> {
    fn step(self, doing: impl std::fmt::Display) -> io::Result<T> {
        self.map_err(E::into).map_err(|it| io::Error::new(it.kind(), format!("{doing}: {it}")))
    }
}
