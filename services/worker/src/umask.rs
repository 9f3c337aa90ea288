//! The process's umask: Belay's own files are private, and the user's programs keep the user's.

use std::sync::OnceLock;

use nix::sys::stat::{Mode, umask};

static ORIGINAL: OnceLock<Mode> = OnceLock::new();

/// From now on, only its owner can use a file or a folder that this process makes.
pub fn make_new_files_private() {
    ORIGINAL.get_or_init(|| umask(Mode::S_IRWXG | Mode::S_IRWXO));
}

/// The umask that Belay was started with, if that has been replaced.
pub(crate) fn original() -> Option<u32> {
    ORIGINAL.get().map(Mode::bits)
}

pub(crate) fn restore(original: u32) {
    umask(Mode::from_bits_truncate(original));
}
