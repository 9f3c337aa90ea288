//! Writes a workspace into an empty folder.

use std::collections::HashSet;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use belay_protocol::workspace::Entry;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{Gid, Uid, fchownat, symlinkat};

use super::{Digests, open};
use crate::error::Result;
use crate::tree::{Node, Tree};
use crate::{path, text_file};

pub fn restore<'a>(
    tree: &'a Tree,
    top: &OwnedFd,
    owner: Option<(Uid, Gid)>,
) -> Result<Digests<'a>> {
    let (user, group) = owner.unzip();
    let chown = |path: &str| match owner {
        Some(_) => fchownat(top, path, user, group, AtFlags::AT_SYMLINK_NOFOLLOW),
        None => Ok(()),
    };
    let mut folders = HashSet::new();
    let mut digests = Digests::new();
    let now = SystemTime::now();
    for (path, node) in tree.below("") {
        let above = path::ancestors(path).chain(node.is_folder().then_some(path));
        for folder in above.filter(|folder| folders.insert(*folder)) {
            mkdirat(top, folder, Mode::from_bits_truncate(0o755))?;
            chown(folder)?;
        }
        if let Node::Entry(Entry::Link(target)) = node {
            symlinkat(target.as_str(), top, path)?;
        } else if let Some((_, executable)) = node.as_file() {
            let file =
                open(top, path, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, Mode::S_IRUSR)?;
            let mut sink = Sink { file, hasher: blake3::Hasher::new(), start: Vec::new() };
            tree.copy(node, &mut sink)?;
            digests.insert(path, sink.hasher.finalize());
            sink.file.set_permissions(Permissions::from_mode(if executable {
                0o755
            } else {
                0o644
            }))?;
            // A workspace keeps no times. Binaries are made older than sources, so make rebuilds them.
            let age = Duration::from_secs(if text_file::is_binary(&sink.start) { 4 } else { 2 });
            sink.file.set_modified(now - age)?;
        }
        chown(path)?;
    }
    Ok(digests)
}

struct Sink {
    file: File,
    hasher: blake3::Hasher,
    start: Vec<u8>,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = &bytes[..self.file.write(bytes)?];
        self.hasher.update(written);
        let wanted = text_file::SNIFF_BYTES - self.start.len();
        self.start.extend_from_slice(&written[..wanted.min(written.len())]);
        Ok(written.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
