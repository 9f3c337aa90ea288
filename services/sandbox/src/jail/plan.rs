//! Works out a jail's mounts, files, command and environment before it is built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::mounts::MountTable;
use super::network::{self, PortForward};
use super::python::Python;
use super::{SANDBOX_UID, unavailable};
use crate::call::Call;
use crate::error::Result;
use crate::path::WORKSPACE_ROOT;
use crate::settings::Sandbox;

pub const HOME: &str = "/sandbox/home";
const OWN_PROGRAMS: &str = "/sandbox/bin";
const USUAL_PATH: [&str; 5] = ["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"];

pub enum Program {
    Shell(String),
    Python(String),
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub settings: Sandbox,
    pub(super) mount_table: MountTable,
    pub(super) forwards: Vec<PortForward>,
    /// The path and text of each read-only file that is made for the jail.
    pub(super) files: Vec<(String, String)>,
    pub(super) command: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
}

impl Plan {
    pub fn new(call: &Call, program: Program) -> Result<Self> {
        let settings = call.config.settings.clone();
        let python = Python::on_path(&call.config.project);
        let mount_table = mount_table(call, python.as_deref().ok())?;
        let mut env = environment(call, &mount_table, python.as_deref().ok());

        // The program goes in a file, since an argument may be only 128 kB long.
        let (interpreter, script, text) = match program {
            // Models write for bash, whatever they are told.
            Program::Shell(text) if Path::new("/bin/bash").exists() => {
                ("/bin/bash", "command", text)
            }
            Program::Shell(text) => ("/bin/sh", "command", text),
            Program::Python(text) => {
                let paths = env.entry("PYTHONPATH".to_owned());
                paths
                    .and_modify(|it| *it = format!("{WORKSPACE_ROOT}:{it}"))
                    .or_insert(WORKSPACE_ROOT.to_owned());
                (&*python.map_err(unavailable)?.executable, "<code>", text)
            }
        };
        let script = format!("/sandbox/call/{script}");
        let command = vec![interpreter.to_owned(), script.clone()];

        let (forwards, hosts) = network::forwards(&settings.network);
        let users = format!(
            "root:x:0:0::/:/bin/false\nsandbox:x:{SANDBOX_UID}:{SANDBOX_UID}::{HOME}:/bin/sh\n"
        );
        let files = [
            (&*script, text),
            ("/etc/hosts", hosts),
            ("/etc/passwd", users),
            ("/etc/group", format!("root:x:0:\nsandbox:x:{SANDBOX_UID}:\n")),
            ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n".to_owned()),
            (&format!("{OWN_PROGRAMS}/python"), "#!/bin/sh\nexec python3 \"$@\"\n".to_owned()),
        ];
        let files = files.map(|(path, text)| (path.to_owned(), text)).into();
        Ok(Self { settings, mount_table, forwards, files, command, env })
    }
}

fn mount_table(call: &Call, python: Option<&Python>) -> Result<MountTable> {
    let project = &call.config.project;
    let data = &call.config.data;
    let mut mount_table = MountTable::with_system_paths();
    for path in python.iter().flat_map(|python| python.required_paths()) {
        // An installation may lack any of these paths.
        let _ = mount_table.show(&path);
    }
    for path in &call.config.settings.read_only {
        let invalid =
            |cause| unavailable(format!("{path:?} in `read_only` under [sandbox]: {cause}"));
        let real =
            mount_table.show(&locate(path, project)).map_err(|cause| invalid(cause.to_string()))?;
        if data.canonicalize().is_ok_and(|data| real.starts_with(data)) {
            return Err(invalid("it is in the data folder; remove it".to_owned()));
        }
    }
    let repository = call.workspace.base.as_ref().map(|base| project.join(&base.repository));
    let hidden =
        [project, data].into_iter().chain(&repository).try_for_each(|it| mount_table.hide(it));
    hidden.and_then(|()| mount_table.hide_private_folders()).map_err(|folder| {
        unavailable(format!(
            "{} must stay hidden, yet it is the system's or in `read_only` under [sandbox]; \
             list only folders within it",
            folder.display()
        ))
    })?;
    mount_table.simplify();
    Ok(mount_table)
}

/// Resolves a path in `read_only`, which may start with `~/` or be relative to the project.
fn locate(path: &str, project: &Path) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::var_os("HOME")) {
        (Ok(rest), Some(home)) => Path::new(&home).join(rest),
        _ => project.join(path),
    }
}

fn environment(
    call: &Call,
    mount_table: &MountTable,
    python: Option<&Python>,
) -> BTreeMap<String, String> {
    let settings = &call.config.settings;
    let toolchains = settings.read_only.iter().map(|path| locate(path, &call.config.project));
    let toolchains = toolchains.map(|it| if it.ends_with("bin") { it } else { it.join("bin") });
    // The shell gets the same python3 as the Python tool. A system one is on the PATH anyway.
    let python = python.and_then(|python| Path::new(&python.executable).parent());
    let python = python.filter(|folder| !USUAL_PATH.iter().any(|it| Path::new(it) == *folder));
    let inherited_path = std::env::var_os("PATH").unwrap_or_default();
    let candidates = (toolchains.chain(python.map(Path::to_owned)))
        .chain(std::env::split_paths(&inherited_path))
        .chain(USUAL_PATH.map(PathBuf::from));
    let mut folders = Vec::new();
    for folder in candidates.filter_map(|folder| folder.canonicalize().ok()) {
        let name = folder.display().to_string();
        if mount_table.shows(&folder) && !folders.contains(&name) {
            folders.push(name);
        }
    }
    folders.push(OWN_PROGRAMS.to_owned());

    let usual = [
        ("PATH", &*folders.join(":")),
        ("HOME", HOME),
        ("TMPDIR", "/tmp"),
        ("USER", "sandbox"),
        ("LANG", "C.UTF-8"),
        ("TERM", "dumb"),
        // Unbuffered output is not lost when a limit kills the command.
        ("PYTHONUNBUFFERED", "1"),
        ("PYTHONDONTWRITEBYTECODE", "1"),
    ];
    let usual = usual.map(|(name, value)| (name.to_owned(), value.to_owned()));
    usual.into_iter().chain(settings.env.clone()).collect()
}
