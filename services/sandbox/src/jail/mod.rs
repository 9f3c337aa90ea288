//! The sandbox that one command runs in.
//!
//! ```text
//! tool -> launcher -> init -> command
//! ```
//!
//! The launcher makes new user, mount, PID, network, IPC and UTS namespaces. Init, their first
//! process, builds a root that holds only what the [`Plan`] shows. The command has no privilege,
//! and a filter on its system calls. The tool stays outside, where the command cannot reach it,
//! and holds it to its limits. When init dies, the kernel ends every process and frees every file.
//!
//! Invariant: a command starts only after every step of this has succeeded.

mod advice;
mod capture;
mod channel;
mod confine;
mod filter;
mod inside;
mod network;
mod plan;
mod python;
mod raw;
mod relay;
mod root;
mod usage;
mod view;
mod watch;

use std::fs;
use std::io::{self, PipeReader};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Gid, Pid, Uid, fchown, getegid, geteuid};

use channel::{Channel, Report};
pub use inside::enter;
pub use plan::{Plan, Program};
pub use watch::{Ending, Limit};

use crate::error::{Code, Result, ToolError};

/// The argument after the crate's own that makes the belay binary a launcher.
pub const ENTER: &str = "enter";
/// The command's user and group, as it sees them. Outside it is Belay's own user, unless that is
/// root, whom neither file modes nor the process limit would hold: then it is nobody there too.
const GUEST: u32 = 65534;

/// Ready to run its command. Dropping it ends every process in it.
pub struct Jail {
    launcher: Launcher,
    channel: Channel,
    outputs: [PipeReader; 2],
    proc: OwnedFd,
    /// One for each door of the plan.
    listeners: Vec<TcpListener>,
    /// The top folder. It stays readable after the command has ended.
    pub workspace: OwnedFd,
    /// Whom files must be given to, if the command is not Belay's own user.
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
        // This binary may need it to start. The command does not get it.
        command.envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        let launcher = Launcher(command.stdin(theirs).stdout(out_end).stderr(err_end).spawn()?);
        // It holds the other ends, which must close when the launcher's processes do.
        drop(command);

        hear(&channel)?;
        let is_nobody = map_users(launcher.0.id()).map_err(|cause| {
            unavailable(advice::on_refusal(&format!("mapping its user: {cause}")))
        })?;
        let owner = is_nobody.then_some((GUEST.into(), GUEST.into()));
        if let Some((user, group)) = owner {
            // Or the command could not open /dev/stdout.
            [&out, &err].into_iter().try_for_each(|pipe| fchown(pipe, Some(user), Some(group)))?;
        }
        channel.send(&(plan, is_nobody), &[])?;

        let mut handed = hear(&channel)?.1.into_iter();
        let (workspace, proc) = handed.next().zip(handed.next()).ok_or(nix::Error::EBADF)?;
        let listeners = handed.map(TcpListener::from).collect();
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

fn hear(channel: &Channel) -> Result<(Report, Vec<OwnedFd>)> {
    match channel.receive() {
        Ok((Report::Refused(cause), _)) => Err(unavailable(cause)),
        Ok(heard) => Ok(heard),
        Err(cause) => Err(io::Error::other(format!("the sandbox ended early: {cause}")).into()),
    }
}

/// Says whether the guest is nobody, and not Belay's own user.
fn map_users(launcher: u32) -> io::Result<bool> {
    let write = |file: &str, text: &str| fs::write(format!("/proc/{launcher}/{file}"), text);
    // The root of a container may have no other user to give. Where it has, all are mapped, so
    // that init can reach a toolchain in any user's home.
    if geteuid().is_root()
        && let (Some(users), Some(groups)) = (same_ids("uid_map")?, same_ids("gid_map")?)
        && write("uid_map", &users).is_ok()
    {
        return write("gid_map", &groups).map(|()| true);
    }
    write("setgroups", "deny")?;
    write("uid_map", &format!("{GUEST} {} 1\n", geteuid()))?;
    write("gid_map", &format!("{GUEST} {} 1\n", getegid()))?;
    Ok(false)
}

/// A map of each id that this process knows to itself, if the guest's is among them.
fn same_ids(file: &str) -> io::Result<Option<String>> {
    let mut map = String::new();
    let mut has_guest = false;
    for line in fs::read_to_string(format!("/proc/self/{file}"))?.lines() {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        if let [first, _outside, count] = numbers[..] {
            map += &format!("{first} {first} {count}\n");
            has_guest |= (first..first + count).contains(&GUEST.into());
        }
    }
    Ok(has_guest.then_some(map))
}

pub fn unavailable(cause: impl std::fmt::Display) -> ToolError {
    Code::SandboxUnavailable
        .because(format!("nothing was run, as the sandbox cannot be set up: {cause}"))
}

/// Says which step of setting up an error came from.
trait Step<T> {
    fn step(self, doing: impl std::fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for std::result::Result<T, E> {
    fn step(self, doing: impl std::fmt::Display) -> io::Result<T> {
        self.map_err(E::into).map_err(|it| io::Error::new(it.kind(), format!("{doing}: {it}")))
    }
}
