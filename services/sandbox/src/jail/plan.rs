//! All that a jail is to hold, worked out before it is built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::network::{self, Door};
use super::python::Python;
use super::view::View;
use super::{GUEST, unavailable};
use crate::agent::Call;
use crate::error::Result;
use crate::path::TOP;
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
    pub(super) view: View,
    pub(super) doors: Vec<Door>,
    /// Read-only files of the jail's own, with their text.
    pub(super) files: Vec<(String, String)>,
    pub(super) command: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
}

impl Plan {
    pub fn new(call: &Call, program: Program) -> Result<Self> {
        let settings = call.config.settings.clone();
        let python = Python::on_path(&call.config.project);
        let view = view(call, python.as_deref().ok())?;
        let mut env = environment(call, &view, python.as_deref().ok());

        // In a file, since an argument may be only 128 kB long.
        let (interpreter, script, text) = match program {
            // Models write for bash, whatever they are told.
            Program::Shell(text) if Path::new("/bin/bash").exists() => {
                ("/bin/bash", "command", text)
            }
            Program::Shell(text) => ("/bin/sh", "command", text),
            Program::Python(text) => {
                let paths = env.entry("PYTHONPATH".to_owned());
                paths.and_modify(|it| *it = format!("{TOP}:{it}")).or_insert(TOP.to_owned());
                (&*python.map_err(unavailable)?.executable, "<code>", text)
            }
        };
        let script = format!("/sandbox/call/{script}");
        let command = vec![interpreter.to_owned(), script.clone()];

        let (doors, hosts) = network::doors(&settings.network);
        let users =
            format!("root:x:0:0::/:/bin/false\nsandbox:x:{GUEST}:{GUEST}::{HOME}:/bin/sh\n");
        let files = [
            (&*script, text),
            ("/etc/hosts", hosts),
            ("/etc/passwd", users),
            ("/etc/group", format!("root:x:0:\nsandbox:x:{GUEST}:\n")),
            ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n".to_owned()),
            (&format!("{OWN_PROGRAMS}/python"), "#!/bin/sh\nexec python3 \"$@\"\n".to_owned()),
        ];
        let files = files.map(|(path, text)| (path.to_owned(), text)).into();
        Ok(Self { settings, view, doors, files, command, env })
    }
}

fn view(call: &Call, python: Option<&Python>) -> Result<View> {
    let project = &call.config.project;
    let data = &call.config.data;
    let mut view = View::of_the_system();
    for path in python.iter().flat_map(|python| python.needs()) {
        // No installation has them all.
        let _ = view.show(&path);
    }
    for path in &call.config.settings.read_only {
        let fault =
            |cause| unavailable(format!("{path:?} in `read_only` under [sandbox]: {cause}"));
        let real = view.show(&locate(path, project)).map_err(|cause| fault(cause.to_string()))?;
        if data.canonicalize().is_ok_and(|data| real.starts_with(data)) {
            return Err(fault("it is in the data folder; remove it".to_owned()));
        }
    }
    let repository = call.workspace.base.as_ref().map(|base| project.join(&base.repository));
    let hidden = [project, data].into_iter().chain(&repository).try_for_each(|it| view.hide(it));
    hidden.and_then(|()| view.hide_private_folders()).map_err(|folder| {
        unavailable(format!(
            "{} must stay hidden, yet it is the system's or in `read_only` under [sandbox]; \
             list only folders within it",
            folder.display()
        ))
    })?;
    view.simplify();
    Ok(view)
}

/// A path of `read_only`, which may start with `~/`, or be from the project's folder.
fn locate(path: &str, project: &Path) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), std::env::var_os("HOME")) {
        (Ok(rest), Some(home)) => Path::new(&home).join(rest),
        _ => project.join(path),
    }
}

fn environment(call: &Call, view: &View, python: Option<&Python>) -> BTreeMap<String, String> {
    let settings = &call.config.settings;
    let toolchains = settings.read_only.iter().map(|path| locate(path, &call.config.project));
    let toolchains = toolchains.map(|it| if it.ends_with("bin") { it } else { it.join("bin") });
    // The shell's python3 is then the other tool's. One of the system's is on Belay's PATH anyway.
    let python = python.and_then(|python| Path::new(&python.executable).parent());
    let python = python.filter(|folder| !USUAL_PATH.iter().any(|it| Path::new(it) == *folder));
    let belays = std::env::var_os("PATH").unwrap_or_default();
    let candidates = (toolchains.chain(python.map(Path::to_owned)))
        .chain(std::env::split_paths(&belays))
        .chain(USUAL_PATH.map(PathBuf::from));
    let mut folders = Vec::new();
    for folder in candidates.filter_map(|folder| folder.canonicalize().ok()) {
        let name = folder.display().to_string();
        if view.shows(&folder) && !folders.contains(&name) {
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
        // So that what was printed before a limit struck is not lost.
        ("PYTHONUNBUFFERED", "1"),
        ("PYTHONDONTWRITEBYTECODE", "1"),
    ];
    let usual = usual.map(|(name, value)| (name.to_owned(), value.to_owned()));
    usual.into_iter().chain(settings.env.clone()).collect()
}
