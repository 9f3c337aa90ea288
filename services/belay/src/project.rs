//! Reads a project's folder.

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use belay_core::Plan;
use belay_core::check::{self, Diagnostic, Project, SourceFile, Sources, choose_among, explain};
use belay_core::rehearsal::Suite;
use belay_triage::Plant;
use belay_sensors::plant_file;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// Test cases sit beside the workflows.
const TEST_ENDINGS: [&str; 2] = [".test.yaml", ".test.yml"];

#[derive(Debug, thiserror::Error)]
pub struct Mistakes(pub Vec<Diagnostic>);

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the project has {}", crate::output::count(self.0.len(), "mistake"))?;
        self.0.iter().try_for_each(|mistake| write!(f, "\n\n{mistake}"))
    }
}

pub fn load(folder: &Path) -> Result<Project> {
    Ok(check(&read(folder)?)?)
}

pub fn check(sources: &Sources) -> Result<Project, Mistakes> {
    let builtins = [&belay_triage::AGENTS[..], &belay_sensors::AGENTS].concat();
    let of_the_plant: Vec<_> = sources.agent_settings.iter().flat_map(plant_mistakes).collect();
    match check::check(sources, &builtins) {
        Ok(project) if of_the_plant.is_empty() => Ok(project),
        checked => Err(Mistakes([checked.err().unwrap_or_default(), of_the_plant].concat())),
    }
}

fn plant_mistakes(file: &SourceFile) -> impl Iterator<Item = Diagnostic> {
    Plant::mistakes(&file.text).into_iter().map(|mistake| {
        let (cause, fix) = explain(&mistake.cause);
        // The line may hold a secret.
        Diagnostic {
            snippet: String::new(),
            ..Diagnostic::new(file, (mistake.line, 1), cause, fix)
        }
    })
}

pub fn read(folder: &Path) -> Result<Sources> {
    ensure!(
        ["workflows", "contracts"].iter().any(|part| folder.join(part).is_dir()),
        "{} is not a project, as it has no workflows/ folder; make one with `belay init`, or give --project DIR",
        std::path::absolute(folder)?.display()
    );
    Ok(Sources {
        settings: read_settings(folder)?,
        contracts: read_yaml_files(folder, "contracts", |_| true)?,
        workflows: read_yaml_files(folder, "workflows", |name| !is_test(name))?,
        agent_settings: Some(SourceFile {
            path: plant_file::NAME.into(),
            text: plant_file::read(folder)?,
        }),
    })
}

fn is_test(name: &str) -> bool {
    TEST_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Runs the project's test cases.
pub fn rehearse(folder: &Path, project: &Project) -> Result<Suite> {
    Ok(Suite::run(project, &read_yaml_files(folder, "workflows", is_test)?).map_err(Mistakes)?)
}

pub fn read_settings(folder: &Path) -> Result<Option<SourceFile>> {
    folder
        .join("belay.toml")
        .exists()
        .then(|| read_file(folder, "belay.toml".to_owned()))
        .transpose()
}

fn read_yaml_files(
    folder: &Path,
    part: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Vec<SourceFile>> {
    let entries = match std::fs::read_dir(folder.join(part)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("{part}/ cannot be read"))?,
    };
    let mut names: Vec<_> =
        entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    // Editors leave hidden copies beside a file that is open.
    names.retain(|name| {
        !name.starts_with('.')
            && (name.ends_with(".yaml") || name.ends_with(".yml"))
            && is_wanted(name)
    });
    names.sort();
    names.iter().map(|name| read_file(folder, format!("{part}/{name}"))).collect()
}

fn read_file(folder: &Path, path: String) -> Result<SourceFile> {
    Ok(SourceFile { text: read_text(&folder.join(&path), &path)?, path })
}

/// Messages call the file `path`.
pub fn read_text(file: &Path, path: &str) -> Result<String> {
    let unreadable = || format!("{path} cannot be read");
    let size = file.metadata().with_context(unreadable)?.len();
    ensure!(
        size <= MAX_FILE_BYTES,
        "{path}:1: the file is {size} bytes, and the limit is {MAX_FILE_BYTES}; split it"
    );
    Ok(belay_records::unicode_text(&std::fs::read(file).with_context(unreadable)?, path)?)
}

pub fn plan<'a>(project: &'a Project, workflow: &str) -> Result<&'a Plan, String> {
    let choices = || choose_among(workflow, project.plans.keys().map(String::as_str));
    let plan = project
        .plans
        .get(workflow)
        .ok_or_else(|| format!("there is no workflow `{workflow}`; {}", choices()))?;
    Ok(plan)
}

/// Embedded, no other consumer can serve an agent.
pub fn require_runners(project: &Project, plan: &Plan) -> Result<(), String> {
    match plan
        .contracts()
        .find(|pinned| project.contracts.get(&pinned.name).is_none_or(|today| today.run.is_none()))
    {
        Some(contract) => Err(format!(
            "workflow `{}` calls `{}`, whose contract has no `run`; add one, or use --kafka and serve its task topic",
            plan.workflow(),
            contract.name
        )),
        None => Ok(()),
    }
}

/// Only `belay.toml`, which is all that reading needs.
pub fn settings_only(folder: &Path) -> Result<(Sources, Project)> {
    let sources = Sources { settings: read_settings(folder)?, ..Sources::default() };
    Ok((sources.clone(), check(&sources)?))
}
