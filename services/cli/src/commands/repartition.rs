//! `belay repartition`

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use belay_node::{DataFolder, project};
use serde_json::json;

use crate::global::Global;
use crate::output;

pub async fn repartition(global: &Global) -> Result<ExitCode> {
    ensure!(global.server.is_none(), "this works on the brokers while no node runs; use --kafka");
    let settings = project::settings(&global.node)?;
    let cluster = global.node.cluster(&settings)?;
    let mut cluster = cluster.context("only a log on Kafka has partitions; use --kafka")?;
    cluster.keys = belay_node::store_options(&settings.storage, &global.node.project)?.keys;
    let folder = DataFolder::open(&global.node)?;
    let _lock = folder.try_lock()?.context("the data folder is in use; stop every node first")?;
    let now = usize::from(cluster.settings.partitions.get());
    let before = belay_node::repartition(folder.path(), &cluster, &|step| output::note(step)).await;
    match before? {
        before if global.json => output::print_json(&json!({"before": before, "partitions": now}))?,
        before if before == now => output::print(format!("Partitions: {now}, as before."))?,
        before => output::print(format!(
            "Raised the partitions from {before} to {now}. Start the nodes with `partitions = {now}`."
        ))?,
    }
    Ok(ExitCode::SUCCESS)
}
