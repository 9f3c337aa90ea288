//! `execute_shell` and `execute_python_code`.

use nix::sys::statvfs::fstatvfs;
use serde::Deserialize;
use serde_json::json;

use crate::call::{Answer, Call};
use crate::disk::{self, Scan};
use crate::error::{Code, Result};
use crate::jail::{Exit, Jail, Limit, Plan, Program};
use crate::settings::Sandbox;
use crate::tree::Tree;

#[derive(Deserialize)]
pub struct Shell {
    command: String,
}

#[derive(Deserialize)]
pub struct Python {
    code: String,
}

pub fn shell(call: &Call, Shell { command }: Shell) -> Result<Answer> {
    execute(call, Program::Shell(command))
}

pub fn python(call: &Call, Python { code }: Python) -> Result<Answer> {
    execute(call, Program::Python(code))
}

fn execute(call: &Call, program: Program) -> Result<Answer> {
    let settings = &call.config.settings;
    let tree = Tree::of(&call.workspace, &call.config.project)?;
    let plan = Plan::new(call, program)?;
    let mut jail = Jail::build(&plan)?;
    let digests = disk::restore(&tree, &jail.workspace, jail.owner).map_err(|error| {
        if !fstatvfs(&jail.workspace).is_ok_and(|it| it.blocks_free() == 0 || it.files_free() == 0)
        {
            return error;
        }
        Code::OverLimit.because(format!(
            "nothing was run, as the workspace does not fit in {}; raise `disk` under [sandbox]",
            settings.disk
        ))
    })?;
    let Exit { exit_code, stdout, stderr, mut reached, unreached } = jail.run(&plan)?;
    let Scan { files, is_too_large, largest, ignored, unsupported } =
        disk::scan(&jail.workspace, &tree, &digests, call.config.max_workspace_bytes)?;

    if largest.as_ref().is_some_and(|(bytes, _)| *bytes == settings.file_size.bytes) {
        reached.insert(Limit::FileSize);
    }
    let mut notes: Vec<_> = reached.iter().filter_map(|limit| explain(*limit, settings)).collect();
    let changes =
        Some(files).filter(|_| !is_too_large).and_then(|files| call.changes_if_within_limit(files));
    if changes.is_none() {
        reached.insert(Limit::Workspace);
        let largest =
            largest.map(|(bytes, path)| format!(" The largest is {path}, of {bytes} bytes."));
        notes.push(format!(
            "None of its changes to files were kept, as {}.{} Put large files in /tmp, or list \
             them in .gitignore.",
            call.limit_message(),
            largest.unwrap_or_default()
        ));
    } else {
        notes.extend(ignored.into_sentence("Not kept, because of .gitignore"));
        notes.extend(unsupported.into_sentence("Not kept, as a workspace cannot hold them"));
    }
    notes.extend(unreached.into_sentence("Allowed, but not reached"));

    let note = (!notes.is_empty()).then(|| notes.join(" "));
    let output = json!({
        "exit_code": exit_code, "stdout": stdout, "stderr": stderr,
        "limit": reached.first(), "note": note,
    });
    Ok(Answer { output, changes: changes.unwrap_or_default() })
}

fn explain(limit: Limit, settings: &Sandbox) -> Option<String> {
    let Sandbox { memory, cpu_time, wall_time, processes, file_size, disk, output, .. } = settings;
    Some(match limit {
        Limit::Memory => format!("It was stopped for using over {memory} of memory."),
        Limit::CpuTime => format!("It was stopped after {cpu_time} of CPU time."),
        Limit::WallTime => format!("It timed out, and was stopped after {wall_time}."),
        Limit::Processes => format!("It reached the limit of {processes} processes and threads."),
        Limit::FileSize => format!("A file reached the size limit of {file_size}."),
        Limit::Disk => format!("It filled its disk of {disk}."),
        Limit::Output => format!("Its output was cut to {output} a stream."),
        Limit::Workspace => return None,
    })
}
