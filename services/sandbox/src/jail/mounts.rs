//! Decides which of the host's files a command sees. Each is read-only, and at its own path.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// What programs in /usr need of /etc. None of it is a place for secrets.
const SETTINGS: [&str; 21] = [
    "alternatives",
    "ca-certificates/extracted",
    "crypto-policies",
    "debian_version",
    "fonts",
    "ld.so.cache",
    "localtime",
    "magic",
    "maven/logging",
    "maven/m2.conf",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "protocols",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
    "terminfo",
];
/// Folders of /etc whose names end with a version.
const VERSIONED_SETTINGS: [&str; 2] = ["java", "python3"];
const PRIVATE: [&str; 4] = ["/home", "/root", "/usr/etc", "/usr/local/etc"];
/// The jail has its own version of these folders, and of everything in them.
const REPLACED: [&str; 3] = ["/dev", "/proc", "/sandbox"];
/// The jail has its own version of these too, but a folder within one may be mounted.
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Visibility {
    Shown,
    /// An empty folder is mounted over the path.
    Hidden,
}

#[derive(Default, Serialize, Deserialize)]
pub struct MountTable {
    /// The mounts, by paths that have no symbolic link in them.
    pub mounts: BTreeMap<PathBuf, Visibility>,
    /// The links on the way to what is shown, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
}

impl MountTable {
    pub fn with_system_paths() -> Self {
        let is_versioned = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            VERSIONED_SETTINGS.iter().any(|start| name.to_string_lossy().starts_with(start))
        };
        let versioned = fs::read_dir("/etc").into_iter().flatten().flatten().filter(is_versioned);
        let settings = SETTINGS.iter().map(|name| Path::new("/etc").join(name));
        let mut mount_table = Self::default();
        for path in
            SYSTEM.iter().map(PathBuf::from).chain(settings).chain(versioned.map(|it| it.path()))
        {
            // A host may lack any of these paths.
            let _ = mount_table.show(&path);
        }
        mount_table
    }

    /// Makes a path visible, and returns it with its symbolic links resolved.
    pub fn show(&mut self, path: &Path) -> io::Result<PathBuf> {
        let mut real = PathBuf::new();
        let mut ahead = std::path::absolute(path)?;
        let mut links = Vec::new();
        while let Some(part) = ahead.components().next() {
            let rest: PathBuf = ahead.components().skip(1).collect();
            match part {
                Component::ParentDir => drop(real.pop()),
                Component::CurDir => {}
                part => real.push(part),
            }
            ahead = if fs::symlink_metadata(&real)?.is_symlink() {
                let target = fs::read_link(&real)?;
                links.push((real.clone(), target.clone()));
                real.pop();
                target.join(rest)
            } else {
                rest
            };
            if links.len() > MAX_LINKS {
                return Err(nix::Error::ELOOP.into());
            }
        }
        let is_replaced = REPLACED.iter().any(|own| real.starts_with(own))
            || TEMPORARY.iter().chain(&["/etc"]).any(|own| Path::new(own).starts_with(&real));
        if is_replaced {
            return Err(io::Error::other("the sandbox has its own; name something within it"));
        }
        self.links.extend(links);
        self.mounts.insert(real.clone(), Visibility::Shown);
        Ok(real)
    }

    pub fn shows(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|up| self.mounts.get(up));
        nearest == Some(&Visibility::Shown)
    }

    /// Hides a folder, apart from the paths within it that were shown by name. It fails if the
    /// folder itself was. Call it after every [`Self::show`].
    pub fn hide(&mut self, folder: &Path) -> Result<(), PathBuf> {
        let Ok(real) = folder.canonicalize() else { return Ok(()) };
        if self.mounts.get(&real) == Some(&Visibility::Shown) {
            return Err(real);
        }
        if real.is_dir() && self.shows(&real) {
            self.mounts.insert(real, Visibility::Hidden);
        }
        Ok(())
    }

    /// Drops each mount that changes nothing. Call it last.
    pub fn simplify(&mut self) {
        for (path, visibility) in std::mem::take(&mut self.mounts) {
            if self.shows(&path) != (visibility == Visibility::Shown) {
                self.mounts.insert(path, visibility);
            }
        }
    }

    pub fn hide_private_folders(&mut self) -> Result<(), PathBuf> {
        let home = std::env::var_os("HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        // A service's account may have /bin or /usr/sbin for its home.
        let is_system = |home: &PathBuf| {
            let name = home.strip_prefix("/usr").or(home.strip_prefix("/")).unwrap_or(home);
            name == Path::new("") || SYSTEM.iter().any(|system| Path::new(&system[1..]) == name)
        };
        let mut folders = PRIVATE.iter().map(PathBuf::from).chain(home.filter(|it| !is_system(it)));
        folders.try_for_each(|folder| self.hide(&folder))
    }
}
