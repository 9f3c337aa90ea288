//! `belay doctor`. It reaches only what the project's files and the command's options name.

mod agents;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use belay_node::project::{self, Project};
use belay_node::{DataFolder, direct_call};
use belay_protocol::text::{count, printable};
use futures_util::{StreamExt, stream};
use serde::Serialize;

use crate::global::Global;
use crate::output;

const AGENTS_AT_ONCE: usize = 4;

#[derive(Serialize)]
struct CheckResult {
    check: String,
    status: Status,
    /// What was found, which for a problem is its cause.
    message: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Problem,
}

impl CheckResult {
    fn ok(check: &str, message: impl Into<String>) -> Self {
        Self { check: check.to_owned(), status: Status::Ok, message: message.into(), fix: None }
    }

    fn problem(check: &str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Problem, fix: Some(fix.into()), ..Self::ok(check, cause) }
    }

    /// Makes a result of an outcome. Belay's own errors end with their fix, after a semicolon.
    fn of(check: &str, outcome: Result<String>, usual_fix: &str) -> Self {
        match outcome.map_err(|error| format!("{error:#}")) {
            Ok(message) => Self::ok(check, message),
            Err(error) => {
                let (cause, fix) = error.rsplit_once("; ").unwrap_or((&error, usual_fix));
                Self::problem(check, cause, fix)
            }
        }
    }
}

struct Report {
    json: bool,
    problems: usize,
}

impl Report {
    fn add(&mut self, result: CheckResult) -> Result<()> {
        self.problems += usize::from(result.status == Status::Problem);
        if self.json {
            return output::print_json(&result);
        }
        let CheckResult { check, status, message, fix } = result;
        let label = match status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Problem => "PROBLEM",
        };
        let fix = fix.map_or(String::new(), |fix| format!("\nfix: {fix}"));
        let text = printable(&format!("{check}: {message}{fix}"));
        output::print(format_args!("{label:<9}{}", text.replace('\n', "\n         ")))
    }
}

pub async fn doctor(global: &Global) -> Result<ExitCode> {
    ensure!(
        global.server.is_none(),
        "this examines the machine that it is on; run it without --server"
    );
    let mut report = Report { json: global.json, problems: 0 };
    examine(global, &mut report).await?;
    match (global.json, report.problems) {
        (true, _) => {}
        (false, 0) => output::print("\nNo problems.")?,
        (false, problems) => output::print(format_args!("\n{}.", count(problems, "problem")))?,
    }
    Ok(if report.problems > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn examine(global: &Global, report: &mut Report) -> Result<()> {
    let project = match project::check(&project::read(&global.node)?, &global.node) {
        Ok(project) => {
            report.add(CheckResult::ok("project", "no mistakes in its files"))?;
            project
        }
        Err(mistakes) => {
            for it in mistakes.0 {
                let cause = format!("{}:{}: {}", it.file, it.line, it.cause);
                report.add(CheckResult::problem("project", cause, it.fix))?;
            }
            // What belay.toml names can still be examined.
            let Ok((_, settings)) = project::settings_only(&global.node) else { return Ok(()) };
            settings
        }
    };
    let settings = &project.settings;
    report.add(CheckResult::of("storage", storage(global, &project), "correct --data"))?;
    let fix = "correct --kafka, or [kafka] in belay.toml";
    report.add(CheckResult::of("broker", broker(global, &project).await, fix))?;
    // Whatever keeps this from working has just been reported.
    let Ok(worker) = direct_call::worker_config(&global.node, settings) else { return Ok(()) };

    for name in settings.models.keys() {
        report.add(agents::model(name, global, &worker).await?)?;
    }
    for result in agents::sandbox(&project, global, &worker).await? {
        report.add(result)?;
    }
    let is_on_kafka = global.node.brokers(settings).is_some();
    let mut results = stream::iter(project.catalog.contracts.values())
        .map(|contract| agents::agent(contract, &project, &worker, is_on_kafka))
        .buffered(AGENTS_AT_ONCE);
    while let Some(result) = results.next().await {
        result.into_iter().try_for_each(|result| report.add(result))?;
    }
    Ok(())
}

fn storage(global: &Global, project: &Project) -> Result<String> {
    belay_node::store_options(&project.settings.storage, &global.node.project)?;
    let folder = DataFolder::open(&global.node)?;
    let path = folder.path().display();
    tempfile::tempfile_in(folder.path())
        .map_err(|cause| anyhow::anyhow!("{path} cannot be written: {cause}; check its owner"))?;
    Ok(format!("{path} can be written"))
}

async fn broker(global: &Global, project: &Project) -> Result<String> {
    let Some(cluster) = global.node.cluster(&project.settings)? else {
        return Ok("none is needed, as the log is embedded".to_owned());
    };
    let (brokers, missing) = cluster.inspect_topics(&project.catalog).await?;
    let topics = match missing {
        0 => "the topics are as they must be".to_owned(),
        _ => format!("`belay serve` will create {}", count(missing, "topic")),
    };
    Ok(format!("{} at {}; {topics}", count(brokers, "broker"), cluster.brokers))
}
