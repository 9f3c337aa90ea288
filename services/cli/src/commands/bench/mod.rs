//! `belay bench`: what this disk, or these brokers, give with every check and sync on.
//!
//! It works in a folder and a namespace of its own, and removes both.

pub mod chain;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use belay_node::{DataFolder, NewRun, Node, NodeConfig, Purpose, Role, Roles, Service, project};
use belay_orchestrator::Until;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::args::Bench;
use crate::global::Global;
use crate::output;

const WARM_UP_RUNS: usize = 500;
const TIMED_ALONE: usize = 200;

#[derive(Serialize)]
struct Figures {
    log: &'static str,
    runs: usize,
    concurrency: u16,
    runs_per_s: f64,
    p50_ms: f64,
    p99_ms: f64,
    /// The time of one run's disk syncs with nothing else. Only the embedded log has it.
    floor_ms: Option<f64>,
}

pub async fn bench(global: &Global, bench: &Bench) -> Result<ExitCode> {
    ensure!(global.server.is_none(), "`bench` starts a node of its own, so it takes no --server");
    let settings = project::read_settings(&global.node.project)?;
    let sources = chain::sources(&std::env::current_exe()?, settings, bench.concurrency);
    let mut project = project::check(&sources, &global.node)?;
    project.settings.alerts.clear();

    // The scratch folder is beside the real data, since that is the disk to measure.
    let scratch = tempfile::Builder::new()
        .prefix("bench-")
        .tempdir_in(DataFolder::open(&global.node)?.path())?;
    let namespace = global.node.namespace.as_ref().unwrap_or(&project.settings.kafka.namespace);
    let namespace = Some(format!("{namespace}-bench-{}", belay_orchestrator::now_ms()));
    let config =
        &NodeConfig { data: Some(scratch.path().to_owned()), namespace, ..global.node.clone() };
    let cluster = config.cluster(&project.settings)?;
    let folder = DataFolder::open(config)?;
    let floor_ms = cluster.is_none().then(|| bare_syncs_ms(scratch.path())).transpose()?;

    let roles = Roles { roles: vec![Role::Orchestrator, Role::Worker], agents: Vec::new() };
    let asked_to_stop = crate::runtime::stop_signal()?;
    let service =
        Service::start(config, &folder, (sources, project), Purpose::Serve, Some(&roles)).await?;
    let figures = tokio::select! {
        figures = measure(&service, bench, floor_ms) => figures.map(Some),
        failure = service.supervisor().failure() => Err(failure),
        () = asked_to_stop => Ok(None),
    };
    service.stop().await;
    if let Some(cluster) = cluster {
        cluster.delete_namespace().await?;
    }
    let Some(figures) = figures? else { return Ok(crate::runtime::INTERRUPTED.into()) };
    if global.json { output::print_json(&figures) } else { output::print(describe(&figures)) }?;
    Ok(ExitCode::SUCCESS)
}

async fn measure(service: &Service, bench: &Bench, floor_ms: Option<f64>) -> Result<Figures> {
    let node = service.node.as_ref().context("the node did not start")?;
    let mut first = 0;
    let mut load = async |runs: usize, concurrency: u16| {
        first += runs;
        let timed = stream::iter(first - runs..first).map(|number| timed_run(node, number));
        timed.buffer_unordered(concurrency.into()).try_collect::<Vec<_>>().await
    };
    load(WARM_UP_RUNS.min(bench.runs), bench.concurrency).await?;
    let mut alone = load(TIMED_ALONE.min(bench.runs), 1).await?;
    let began = Instant::now();
    load(bench.runs, bench.concurrency).await?;
    Ok(Figures {
        log: if floor_ms.is_some() { "embedded" } else { "kafka" },
        runs: bench.runs,
        concurrency: bench.concurrency,
        runs_per_s: (bench.runs as f64 / began.elapsed().as_secs_f64()).round(),
        p50_ms: percentile(&mut alone, 50),
        p99_ms: percentile(&mut alone, 99),
        floor_ms,
    })
}

/// Makes one run, checks its output, and returns how many milliseconds it took.
async fn timed_run(node: &Arc<Node>, number: usize) -> Result<f64> {
    let mut input = chain::input(number);
    let new = NewRun::new(input.clone().into(), "bench");
    let began = Instant::now();
    let line = node.start(chain::WORKFLOW, new, Until::AtRest).await?;
    let took = began.elapsed();
    input["doc"]["count"] = chain::STEPS.into();
    ensure!(
        *line.output.value() == input["doc"],
        "a run went wrong: {}",
        serde_json::to_string(&line)?
    );
    Ok(took.as_secs_f64() * 1000.0)
}

/// Times the disk syncs of a run, which commits once for its start and once for each step.
fn bare_syncs_ms(folder: &Path) -> Result<f64> {
    let mut file = tempfile::tempfile_in(folder)?;
    let mut one_run = |_| {
        let began = Instant::now();
        (0..=chain::STEPS)
            .try_for_each(|_| file.write_all(&[0; 900]).and_then(|()| file.sync_data()))?;
        Ok(began.elapsed().as_secs_f64() * 1000.0)
    };
    Ok(percentile(&mut (0..TIMED_ALONE).map(&mut one_run).collect::<Result<Vec<_>>>()?, 50))
}

fn percentile(times: &mut [f64], percent: usize) -> f64 {
    times.sort_by(f64::total_cmp);
    (times[(times.len() * percent).div_ceil(100) - 1] * 100.0).round() / 100.0
}

fn describe(figures: &Figures) -> String {
    let Figures { log, runs, concurrency, runs_per_s, p50_ms, p99_ms, floor_ms } = figures;
    let floor = floor_ms.map(|ms| format!("\n  {ms} ms for its six syncs alone, on this disk"));
    format!(
        "Five durable steps in a row, on the {log} log:\n  \
         {runs_per_s} runs a second, over {runs} runs with {concurrency} at a time\n  \
         {p50_ms} ms for a run by itself at the median, and {p99_ms} ms at the 99th percentile{}",
        floor.unwrap_or_default()
    )
}
