//! The commands, the agents and the service that record sensor readings.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use belay_cli::runtime::stop_signal;
use belay_cli::{Global, Input, output};
use belay_encryption::Keys;
use belay_kafka::Cluster;
use belay_kafka::settings::KafkaSettings;
use belay_node::project::{self, Project};
use belay_node::{DataFolder, Node, NodeConfig, Roles, keys_for_agent_data};
use belay_protocol::text::count;
use belay_sensors::{AGENTS, Destination, Ingest, Rejection, SensorContext, Settings, Status};

const NO_SOURCES: &str = "there is no source; add [sensors.mqtt.NAME], [sensors.kafka.NAME] or [sensors.http.NAME] to maintenance.toml";

/// Gathers the settings, folder and brokers of the readings. `keys` is called only once the options
/// are known to be sound.
fn context(
    global: &Global,
    keys: impl FnOnce(&NodeConfig) -> Result<Keys>,
) -> Result<SensorContext> {
    ensure!(
        global.server.is_none(),
        "readings do not go by --server; give --kafka, or the server's --data"
    );
    context_of(&global.node, keys)
}

/// Gathers the same for a running node, which has already tried its keys.
pub fn context_in(node: &Node) -> Result<SensorContext> {
    context_of(&node.config, |_| node.project().settings.storage.keys())
}

fn context_of(
    config: &NodeConfig,
    keys: impl FnOnce(&NodeConfig) -> Result<Keys>,
) -> Result<SensorContext> {
    let settings = Settings::load(&config.project)?;
    let folder = DataFolder::open(config)?;
    Ok(SensorContext::new(settings, folder.path(), keys(config)?, config.feeds()?, |table| {
        let settings: KafkaSettings = serde_json::from_value(table)?;
        let brokers =
            settings.brokers.clone().context("it has a login, but no `brokers`; add them")?;
        Ok(Arc::new(Cluster::new(brokers, settings, String::new(), &config.project)?))
    }))
}

/// Carries out `import-sensors`.
pub fn import(global: &Global, input: &Input, device: &str, replaces: bool) -> Result<ExitCode> {
    let warn = &mut |warning: String| output::note(warning);
    let context = &context(global, keys_for_agent_data)?;
    let destination = Destination { context, device: device.trim(), replaces };
    let tally = belay_sensors::import(&input.file, input.options(), destination, warn)?;
    if global.json {
        output::print_json(&tally)?;
    } else {
        let rows = count(tally.imported as usize, "row");
        let conflicts =
            (tally.conflicts > 0).then(|| format!(", with {}", count(tally.conflicts, "conflict")));
        let conflicts = conflicts.unwrap_or_default();
        output::print(format_args!("Imported {rows}{conflicts}, rejected {}.", tally.rejected))?;
    }
    let is_whole = tally.rejected == 0 && tally.conflicts == 0;
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Carries out `ingest`, until a signal stops it.
pub async fn ingest(global: &Global) -> Result<ExitCode> {
    let context = context(global, keys_for_agent_data)?;
    let asked_to_stop = stop_signal()?;
    ensure!(context.needs_ingest(), NO_SOURCES);
    let ingest = Ingest::start(context)?;
    asked_to_stop.await;
    drop(ingest);
    belay_kafka::clients_closed().await;
    Ok(ExitCode::SUCCESS)
}

/// Starts to record the sources beside `belay serve`, if its worker serves an agent that reads
/// them.
pub fn ingest_beside(global: &Global, roles: &Roles, project: &Project) -> Result<Option<Ingest>> {
    let served = project.catalog.contracts.values().filter(|it| roles.serves(&it.name));
    let mut builtins = served.filter_map(|contract| contract.run.as_ref()?.builtin.as_deref());
    if !builtins.any(|name| AGENTS.contains(&name)) {
        return Ok(None);
    }
    // Recording begins before the node has tried its keys.
    let has_key = project.settings.storage.key_env.is_some();
    let keys = |config: &NodeConfig| {
        if has_key { keys_for_agent_data(config) } else { Ok(Keys::default()) }
    };
    Some(context(global, keys)?).filter(SensorContext::needs_ingest).map(Ingest::start).transpose()
}

/// Carries out `sources`.
pub fn sources(global: &Global) -> Result<ExitCode> {
    let storage = project::settings(&global.node)?.storage;
    let statuses = belay_sensors::statuses(&context(global, |_| storage.keys())?)?;
    ensure!(!statuses.is_empty(), NO_SOURCES);
    for status in &statuses {
        if global.json { output::print_json(status) } else { output::print(describe(status)) }?;
    }
    let is_well = statuses.iter().all(|status| status.problem.is_none());
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Carries out `rejected`.
pub fn rejected(global: &Global, retry: bool) -> Result<ExitCode> {
    let storage = project::settings(&global.node)?.storage;
    let rejections = if retry {
        let (read, left) = belay_sensors::reread(&context(global, keys_for_agent_data)?)?;
        output::note(format!("Read {} again; {} left.", count(read, "message"), left.len()));
        left
    } else {
        belay_sensors::rejections(&context(global, |_| storage.keys())?)?
    };
    for rejection @ Rejection { source, number, topic, cause, .. } in &rejections {
        if global.json {
            output::print_json(rejection)?;
        } else {
            let line = format!("{source} #{number} `{topic}`: {cause}");
            output::print(line.replace(char::is_control, " "))?;
        }
    }
    Ok(if retry && !rejections.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn describe(status: &Status) -> String {
    let Status { source, messages, readings, rejected, .. } = status;
    let readings = count(*readings as usize, "reading");
    let messages = count(*messages as usize, "message");
    let lines = [
        Some(format!("{source}: {}", status.problem.as_deref().unwrap_or("recording"))),
        status
            .heard_at
            .map(|at| format!("{readings} in {messages}, {rejected} rejected; last heard {at:.0}")),
        status.last_rejection.as_ref().map(|rejection| format!("last rejected {rejection}")),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n  ")
}

/// Serves one of the sensor agents on standard input and output.
pub fn serve_agent(global: &Global, name: &str) -> Result<()> {
    belay_sensors::serve(name, context(global, keys_for_agent_data)?)
}
