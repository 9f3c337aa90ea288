//! `belay init`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, DirEntry, include_dir};

use crate::cli::Template;
use crate::output::{self, shell_word};

// The repository's own root is the maintenance template.
static CONTRACTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../contracts");
static WORKFLOWS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../workflows");
static SAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../samples");
static CODING: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../templates/coding");
static MINIMAL: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../templates/minimal");
const PLANT: &str = include_str!("../../../../maintenance.toml");
const SETTINGS: &str = include_str!("../../../../belay.toml");
const SAMPLE_COMMANDS: &str = "belay maintenance import-history samples/history.csv
  belay maintenance import-sensors samples/sensors/B0117E40.csv --device B0117E40
  belay run maintenance samples/tickets.csv --print report";
const LEFTOVERS: [&str; 2] = [".belay", "__pycache__"];

pub type Files = Vec<(PathBuf, Vec<u8>)>;

pub fn init(folder: &Path, template: Template, json: bool) -> Result<ExitCode> {
    let (mut files, first_command) = match template {
        Template::Maintenance => {
            let folders =
                [(&CONTRACTS, "contracts"), (&WORKFLOWS, "workflows"), (&SAMPLES, "samples")];
            let mut files: Files =
                folders.into_iter().flat_map(|(dir, name)| files_of(dir, name)).collect();
            files.push(("maintenance.toml".into(), PLANT.into()));
            (files, SAMPLE_COMMANDS)
        }
        Template::Coding => (
            files_of(&CODING, ""),
            "belay test\n\nThen name your model in belay.toml, and your repository in task.json:\n\n  belay run code_task task.json",
        ),
        Template::Minimal => (files_of(&MINIMAL, ""), "belay run hello inputs.jsonl"),
    };
    if files.iter().all(|(path, _)| path != "belay.toml") {
        files.push(("belay.toml".into(), SETTINGS.into()));
    }
    for (name, schema) in belay_core::spec::json_schemas() {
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

pub fn write(folder: &Path, files: &Files) -> Result<()> {
    files.iter().try_for_each(|(path, content)| {
        let path = folder.join(path);
        let written = std::fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| std::fs::write(&path, content));
        written.with_context(|| format!("{} cannot be written", path.display()))
    })
}

fn files_of(dir: &Dir, under: &str) -> Files {
    let entries = dir.entries().iter().flat_map(|entry| match entry {
        // What was left by running a template in the checkout, before Belay was built.
        DirEntry::Dir(inner) if LEFTOVERS.iter().any(|it| inner.path().ends_with(it)) => Vec::new(),
        DirEntry::Dir(inner) => files_of(inner, under),
        DirEntry::File(file) => {
            vec![(Path::new(under).join(file.path()), file.contents().to_vec())]
        }
    });
    entries.collect()
}
