//! Reads a project's folder.

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use belay_authoring::check::{self, Diagnostic, SourceFile, Sources};
use belay_authoring::testing::Suite;
use belay_core::redo::CodeHashes;
use belay_protocol::Json;
use belay_protocol::text::count;
use belay_spec::Catalog;
use belay_worker::AgentCode;

use crate::config::NodeConfig;
use crate::settings::{self, Settings};

const VERSION_DIGITS: usize = 12;
const MAX_FILE_BYTES: u64 = 4 << 20;
/// Test cases sit beside the workflows.
const TEST_ENDINGS: [&str; 2] = [".test.yaml", ".test.yml"];

/// The text of a project's files.
#[derive(Clone, Default, PartialEq)]
pub struct ProjectFiles {
    pub settings: Option<SourceFile>,
    pub definitions: Sources,
    /// The settings files of applications, as far as the project has them.
    pub application_settings: Vec<SourceFile>,
}

/// A project that has passed the check.
pub struct Project {
    pub settings: Settings,
    pub catalog: Catalog,
    application_settings: Vec<SourceFile>,
}

impl Project {
    /// A hash of what can change a run's result. Comments and layout in workflows, contracts and
    /// `belay.toml` do not count, and nor do `[kafka]`, `[schema_registry]` and `[oidc]`, where nodes
    /// may rightly differ.
    pub fn version(&self) -> String {
        let plans = self.catalog.plans.iter();
        let plans = plans.map(|(name, plan)| (plan.hash(), &self.catalog.workflows[name].triggers));
        let plans: Vec<_> = plans.collect();
        let settings = Settings {
            kafka: Default::default(),
            schema_registry: None,
            oidc: None,
            ..self.settings.clone()
        };
        let lines: Vec<_> =
            self.application_settings.iter().flat_map(|it| it.text.lines()).collect();
        let mut version = Json::of(&(plans, &self.catalog.contracts, settings, lines)).digest();
        version.truncate(VERSION_DIGITS);
        version
    }

    /// Hashes the code of each agent whose source files are in reach of the project's folder.
    pub fn code_hashes(&self, folder: &Path) -> CodeHashes {
        let hashes = self.catalog.contracts.iter().filter_map(|(name, contract)| {
            Some((name.clone(), AgentCode::of(name, contract.run.as_ref()?, folder).hash()?))
        });
        hashes.collect()
    }

    /// Gives each of the project's series a zero, so that Prometheus sees its first increase.
    pub(crate) fn register_metric_labels(&self) {
        let models: Vec<_> = self.settings.models.keys().map(String::as_str).collect();
        let channels: Vec<_> = self.settings.alerts.keys().map(String::as_str).collect();
        belay_telemetry::labels::init_series(&self.catalog, &models, &channels);
    }
}

/// All that the check has found wrong with a project.
#[derive(Debug, thiserror::Error)]
pub struct Mistakes(pub Vec<Diagnostic>);

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the project has {}", count(self.0.len(), "mistake"))?;
        self.0.iter().try_for_each(|mistake| write!(f, "\n\n{mistake}"))
    }
}

/// Reads and checks a project.
pub fn load(config: &NodeConfig) -> Result<Project> {
    Ok(check(&read(config)?, config)?)
}

/// Finds all the mistakes in a project's files, and compiles it if there are none.
pub fn check(files: &ProjectFiles, config: &NodeConfig) -> Result<Project, Mistakes> {
    let mut found = Vec::new();
    let settings = files.settings.as_ref().map(|file| settings::read(file, &mut found));
    let settings = settings.unwrap_or_default();
    check::hide_secrets(&mut found, files.settings.as_slice());
    let models = found.is_empty().then_some(&settings.models);
    let builtins: Vec<_> = config.applications.iter().flat_map(|it| &it.agents).copied().collect();
    let catalog = check::check(&files.definitions, models, &builtins);
    let catalog = catalog.map_err(|mistakes| found.extend(mistakes));
    if let (Some(file), Ok(catalog)) = (&files.settings, &catalog) {
        found.extend(settings::find_unknown_workflows(file, &settings, catalog));
    }
    found.sort();
    found.dedup();
    for kind in config.applications.iter().flat_map(|it| &it.settings_file) {
        let file = files.application_settings.iter().find(|file| file.path == kind.name);
        found.extend(file.into_iter().flat_map(|file| (kind.check)(file, &config.project)));
    }
    match catalog {
        Ok(catalog) if found.is_empty() => Ok(Project {
            settings,
            catalog,
            application_settings: files.application_settings.clone(),
        }),
        _ => Err(Mistakes(found)),
    }
}

/// Reads a project's files without checking them.
pub fn read(config: &NodeConfig) -> Result<ProjectFiles> {
    let folder = &config.project;
    ensure!(
        ["workflows", "contracts"].iter().any(|part| folder.join(part).is_dir()),
        "{} is not a project, as it has no workflows/ folder; make one with `belay init`, or give --project DIR",
        std::path::absolute(folder)?.display()
    );
    let settings = read_settings(folder)?;
    let definitions = Sources {
        contracts: read_yaml_files(folder, "contracts", |_| true)?,
        workflows: read_yaml_files(folder, "workflows", |name| !is_test(name))?,
    };
    let application_settings = (config.applications.iter().flat_map(|it| &it.settings_file))
        .filter_map(|kind| read_if_present(folder, kind.name).transpose())
        .collect::<Result<_>>()?;
    Ok(ProjectFiles { settings, definitions, application_settings })
}

fn is_test(name: &str) -> bool {
    TEST_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Runs the project's test cases.
pub fn run_tests(folder: &Path, project: &Project) -> Result<Suite> {
    Ok(Suite::run(&project.catalog, &read_yaml_files(folder, "workflows", is_test)?)
        .map_err(Mistakes)?)
}

/// Reads `belay.toml`, which a project may lack.
pub fn read_settings(folder: &Path) -> Result<Option<SourceFile>> {
    read_if_present(folder, "belay.toml")
}

fn read_if_present(folder: &Path, name: &str) -> Result<Option<SourceFile>> {
    folder.join(name).exists().then(|| read_file(folder, name.to_owned())).transpose()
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

/// Reads a text file of bounded size. Errors call the file `path`.
pub fn read_text(file: &Path, path: &str) -> Result<String> {
    let unreadable = || format!("{path} cannot be read");
    let size = file.metadata().with_context(unreadable)?.len();
    ensure!(
        size <= MAX_FILE_BYTES,
        "{path}:1: the file is {size} bytes, and the limit is {MAX_FILE_BYTES}; split it"
    );
    Ok(belay_records::unicode_text(&std::fs::read(file).with_context(unreadable)?, path)?)
}

/// Loads a project of `belay.toml` alone, which is all that reading runs needs.
pub fn settings_only(config: &NodeConfig) -> Result<(ProjectFiles, Project)> {
    let files =
        ProjectFiles { settings: read_settings(&config.project)?, ..ProjectFiles::default() };
    let project = check(&files, config)?;
    Ok((files, project))
}

/// Reads and checks `belay.toml`.
pub fn settings(config: &NodeConfig) -> Result<Settings> {
    Ok(settings_only(config)?.1.settings)
}
