//! `belay init`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use belay_protocol::text::shell_word;

use crate::output;
use crate::template::{Files, Template};

const SETTINGS: &str = include_str!("../../../../belay.toml");

pub fn init(folder: &Path, template: &Template, json: bool) -> Result<ExitCode> {
    let mut files = (template.files)();
    let first_command = template.first_commands;
    if files.iter().all(|(path, _)| path != "belay.toml") {
        files.push(("belay.toml".into(), SETTINGS.into()));
    }
    for (name, schema) in belay_node::settings::json_schemas() {
        files.push((Path::new("schemas").join(name), format!("{:#}\n", schema.as_value()).into()));
    }
    if !folder.join(".gitignore").exists() {
        files.push((".gitignore".into(), ".belay/\n".into()));
    }

    let is_in_the_way = |(path, content): &&(PathBuf, Vec<u8>)| {
        std::fs::read(folder.join(path)).is_ok_and(|old| old != *content)
    };
    let in_the_way: Vec<_> =
        files.iter().filter(is_in_the_way).map(|(path, _)| path.display().to_string()).collect();
    ensure!(
        in_the_way.is_empty(),
        "nothing was written, as it would replace {}; choose an empty folder",
        in_the_way.join(", ")
    );
    write(folder, &files)?;

    let name = folder.display().to_string();
    if json {
        output::print_json(&serde_json::json!({"project": name, "files": files.len()}))?;
    } else {
        let enter =
            if name == "." { String::new() } else { format!("  cd {}\n", shell_word(&name)) };
        output::print(format_args!(
            "Wrote {} files. Try:\n\n{enter}  {first_command}",
            files.len()
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes files under a folder, and creates the folders that they need.
pub fn write(folder: &Path, files: &Files) -> Result<()> {
    files.iter().try_for_each(|(path, content)| {
        let path = folder.join(path);
        let written = std::fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| std::fs::write(&path, content));
        written.with_context(|| format!("{} cannot be written", path.display()))
    })
}
