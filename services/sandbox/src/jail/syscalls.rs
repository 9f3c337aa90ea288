//! The few system calls that have no safe wrapper.
#![allow(unsafe_code, reason = "nix offers these only as unsafe, or not at all")]

use std::ffi::CString;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{ForkResult, Pid};

/// The kernel's own limit for one message.
const MAX_DESCRIPTORS: usize = 253;

/// Proof that the process has only one thread. Nothing that holds it starts another.
#[derive(Clone, Copy)]
pub struct SingleThreaded(());

impl SingleThreaded {
    /// The kernel gives a new user namespace only to a process with one thread.
    pub fn by_unsharing(also: nix::sched::CloneFlags) -> nix::Result<Self> {
        nix::sched::unshare(also | nix::sched::CloneFlags::CLONE_NEWUSER).map(Self)
    }

    /// Returns the child's id in the parent, and `None` in the child.
    pub fn fork(self) -> nix::Result<Option<Pid>> {
        // SAFETY: with no other thread, no lock can be held that the child would wait for.
        Ok(match unsafe { nix::unistd::fork() }? {
            ForkResult::Parent { child } => Some(child),
            ForkResult::Child => None,
        })
    }
}

/// Waits for a child. Unlike nix's `wait`, this also reports one that a real-time signal ended.
pub fn wait_for_any_child() -> nix::Result<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer.
    let child = Errno::result(unsafe { libc::wait(&raw mut status) })?;
    Ok((Pid::from_raw(child), ExitStatus::from_raw(status)))
}

/// Adds `MOUNT_ATTR_` flags to a mount, and to all below it if `is_recursive`.
pub fn restrict_mount(path: &Path, flags: u64, is_recursive: bool) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let change = libc::mount_attr { attr_set: flags, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let reach = if is_recursive { libc::AT_RECURSIVE } else { 0 };
    let size = size_of_val(&change);
    // SAFETY: the kernel only reads the path and the struct, which both outlive the call.
    let result = unsafe {
        let here = libc::AT_FDCWD;
        let change = &raw const change;
        libc::syscall(libc::SYS_mount_setattr, here, path.as_ptr(), reach, change, size)
    };
    Ok(Errno::result(result).map(drop)?)
}

/// Lowers this process's priority.
pub fn nice(by: libc::c_int) {
    // SAFETY: it takes no pointer. It fails only for a rise in priority.
    unsafe { libc::nice(by) };
}

/// Whatever Belay inherited or a library left open must not reach the command.
pub fn close_others_on_exec() -> nix::Result<()> {
    // SAFETY: this only sets a flag, so every descriptor stays valid for its owner.
    let result =
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Errno::result(result).map(drop)
}

/// Reads one byte, and takes the descriptors that came with it.
pub fn receive_descriptors(socket: BorrowedFd) -> io::Result<Vec<OwnedFd>> {
    let mut byte = [0];
    let mut space = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
    let mut parts = [IoSliceMut::new(&mut byte)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut space), flags)?;
    let numbers = message.cmsgs()?.flat_map(|control| match control {
        ControlMessageOwned::ScmRights(numbers) => numbers,
        _ => Vec::new(),
    });
    // SAFETY: the kernel has just opened each for this process, and nothing else knows of it.
    Ok(numbers.map(|number| unsafe { OwnedFd::from_raw_fd(number) }).collect())
}
