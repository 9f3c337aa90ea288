//! Puts a workspace on a jail's disk, and finds what a command changed there.
//!
//! Invariant: both happen while no process of the command's is alive, and neither follows a link.

mod ignores;
mod restore;
mod scan;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::Mode;

pub use restore::restore;
pub use scan::{Scan, scan};

/// The hash of each file as it was restored. Modification times would not do, since a command can
/// set them.
pub type Digests<'a> = HashMap<&'a str, blake3::Hash>;

fn open(top: &OwnedFd, path: &str, flags: OFlag, mode: Mode) -> io::Result<File> {
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).mode(mode);
    let within = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS;
    Ok(openat2(top, if path.is_empty() { "." } else { path }, how.resolve(within))?.into())
}
