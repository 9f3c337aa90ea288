//! The process's umask: Belay's own files are private, and the user's programs keep the user's.

use std::sync::OnceLock;

use nix::sys::stat::{Mode, umask};

static ORIGINAL: OnceLock<Mode> = OnceLock::new();

/// Makes every file and folder that this process creates from now on usable only by its owner.
pub fn make_new_files_private() {
    ORIGINAL.get_or_init(|| umask(Mode::S_IRWXG | Mode::S_IRWXO));
}

/// The umask that Belay was started with, if that has been replaced.
pub(crate) fn original() -> Option<u32> {
    ORIGINAL.get().map(Mode::bits)
}

/// Gives this process the umask that Belay was started with.
pub(crate) fn restore(original: u32) {
    umask(Mode::from_bits_truncate(original));
}
