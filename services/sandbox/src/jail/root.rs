//! Builds the jail's file system, and makes it the root.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use nix::libc::{self, MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, umask};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{chdir, pivot_root};

use super::mounts::{MountTable, Visibility};
use super::plan::HOME;
use super::{Plan, SANDBOX_UID, StepContext, syscalls};
use crate::path::WORKSPACE_ROOT;

/// Where the new root is assembled. Any folder that every host has would do.
const NEW_ROOT: &str = "/dev";
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
const WRITABLE: [&str; 5] = [WORKSPACE_ROOT, HOME, "/tmp", "/var/tmp", "/dev/shm"];
/// These files describe the host, and may hold its secrets.
const MASKED: [&str; 2] = ["/proc/cmdline", "/proc/keys"];
const READ_ONLY: u64 = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID;
const NONE: Option<&str> = None;

pub fn build(plan: &Plan) -> io::Result<()> {
    umask(Mode::from_bits_truncate(0o022));
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)
        .step("parting its mounts")?;
    // The devices are opened first, since the new root is about to be mounted over them.
    let devices =
        DEVICES.iter().map(|it| open_path(Path::new(it))).collect::<io::Result<Vec<_>>>()?;
    mount_new("tmpfs", Path::new("/"), MsFlags::MS_NODEV, "mode=755")?;

    add_disk(plan.settings.disk.bytes)?;
    for (path, device) in DEVICES.iter().zip(&devices) {
        bind_mount(device, Path::new(path), READ_ONLY)?;
    }
    mount_new("devpts", Path::new("/dev/pts"), MsFlags::MS_NOEXEC, "ptmxmode=666,mode=620,max=64")?;
    for (path, target) in DEVICE_LINKS {
        symlink(target, in_new_root(path))?;
    }
    let inert = MsFlags::MS_RDONLY | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount_new("proc", Path::new("/proc"), inert | access_times("/proc")?, "")?;
    for path in MASKED.into_iter().filter(|path| in_new_root(path).exists()) {
        bind_mount(&devices[0], Path::new(path), READ_ONLY)?;
    }
    for (path, text) in &plan.files {
        make_parents(&in_new_root(path))?;
        let mut file =
            File::options().write(true).create_new(true).mode(0o755).open(in_new_root(path))?;
        file.write_all(text.as_bytes())?;
    }
    add_mounts(&plan.mount_table)?;

    chdir(NEW_ROOT)?;
    pivot_root(".", ".").step("changing its root")?;
    umount2(".", MntFlags::MNT_DETACH).step("letting go of the machine's root")?;
    chdir("/")?;
    syscalls::restrict_mount(Path::new("/"), READ_ONLY, false).step("making its root read-only")
}

/// Puts every writable folder on one file system, so that one limit covers them all.
fn add_disk(bytes: u64) -> io::Result<()> {
    // An empty file takes none of the size, yet about 1 kB of the kernel's memory.
    let options = format!("mode=755,size={bytes},nr_inodes={}", (bytes / 4096).max(1024));
    mount_new("tmpfs", Path::new("/disk"), MsFlags::MS_NODEV, &options)?;
    for (number, path) in WRITABLE.into_iter().enumerate() {
        let folder = in_new_root(format!("/disk/{number}"));
        fs::create_dir(&folder)?;
        chown(&folder, Some(SANDBOX_UID), Some(SANDBOX_UID))?;
        bind_mount(&open_path(&folder)?, Path::new(path), MOUNT_ATTR_NOSUID)?;
    }
    umount2(&in_new_root("/disk"), MntFlags::MNT_DETACH)?;
    fs::remove_dir(in_new_root("/disk"))
}

/// Returns a mount's access-time flags, since the kernel refuses a new /proc with other ones.
fn access_times(of: &str) -> io::Result<MsFlags> {
    let old = statvfs(of)?.flags();
    let mut new = MsFlags::empty();
    new.set(MsFlags::MS_NOATIME, old.contains(FsFlags::ST_NOATIME));
    new.set(MsFlags::MS_NODIRATIME, old.contains(FsFlags::ST_NODIRATIME));
    new.set(MsFlags::MS_STRICTATIME, !old.intersects(FsFlags::ST_NOATIME | FsFlags::ST_RELATIME));
    Ok(new)
}

fn add_mounts(mount_table: &MountTable) -> io::Result<()> {
    // A folder comes before what is in it.
    for (path, visibility) in &mount_table.mounts {
        match visibility {
            Visibility::Shown => bind_mount(&open_path(path)?, path, READ_ONLY | MOUNT_ATTR_NODEV)?,
            Visibility::Hidden => mount_new("tmpfs", path, MsFlags::MS_NODEV, "mode=755")?,
        }
    }
    for (path, target) in
        mount_table.links.iter().filter(|it| in_new_root(it.0).symlink_metadata().is_err())
    {
        make_parents(&in_new_root(path))
            .and_then(|()| symlink(target, in_new_root(path)))
            .step(path.display())?;
    }
    for (path, _) in
        mount_table.mounts.iter().filter(|(_, visibility)| **visibility == Visibility::Hidden)
    {
        syscalls::restrict_mount(&in_new_root(path), READ_ONLY, false).step(path.display())?;
    }
    Ok(())
}

fn in_new_root(path: impl AsRef<Path>) -> PathBuf {
    Path::new(NEW_ROOT).join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

fn make_parents(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn open_path(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH).open(path).step(path.display())
}

fn mount_new(kind: &str, at: &Path, flags: MsFlags, options: &str) -> io::Result<()> {
    fs::create_dir_all(in_new_root(at))?;
    mount(Some(kind), &in_new_root(at), Some(kind), flags | MsFlags::MS_NOSUID, Some(options))
        .step(format_args!("mounting {}", at.display()))
}

fn bind_mount(source: &File, at: &Path, restrictions: u64) -> io::Result<()> {
    let target = in_new_root(at);
    let shown = || {
        if source.metadata()?.is_dir() {
            fs::create_dir_all(&target)?;
        } else if !target.exists() {
            make_parents(&target)?;
            File::create_new(&target)?;
        }
        let source = format!("/proc/self/fd/{}", source.as_raw_fd());
        mount(Some(&*source), &target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
        syscalls::restrict_mount(&target, restrictions, true)
    };
    shown().step(format_args!("showing {}", at.display()))
}
