//! `belay verify`

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use belay_node::{DataFolder, project};
use belay_protocol::text::{count, printable};
use belay_store::{Audit, Store, StoreError};

use crate::client::Remote;
use crate::global::Global;
use crate::output;

pub async fn verify(global: &Global, salvage: bool) -> Result<ExitCode> {
    let audit = audit(global, salvage).await?;
    if global.json {
        output::print_json(&audit)?;
    } else {
        for found in &audit.problems {
            let subject = found.run_id.as_deref().unwrap_or("the store");
            output::print(printable(&format!("{subject}: {}", found.problem)))?;
        }
        let [runs, events, problems] =
            [(audit.runs, "run"), (audit.events, "event"), (audit.problem_count, "problem")]
                .map(|(number, noun)| count(number as usize, noun));
        output::print(format!("{runs} rebuilt from {events}: {problems}"))?;
    }
    Ok(if audit.problem_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn audit(global: &Global, salvage: bool) -> Result<Audit> {
    let must_own = "--salvage is for an embedded store that nothing is using; stop Belay first";
    if let Some(url) = &global.server {
        ensure!(!salvage, must_own);
        return Remote::at(url)?.verify().await;
    }
    let settings = project::settings(&global.node)?;
    let place = DataFolder::locate(&global.node);
    let is_embedded = global.node.brokers(&settings).is_none();
    ensure!(
        !is_embedded || place.exists(),
        "there is no data folder {}; check --project and --data",
        place.display()
    );
    let folder = DataFolder::open(&global.node)?;
    let Some(_lock) = folder.try_lock()? else {
        ensure!(!salvage, must_own);
        return Remote::to_same_log(global, folder).await?.verify().await;
    };
    let store_options = belay_node::store_options(&settings.storage, &global.node.project)?;
    let mut cluster = global.node.cluster(&settings)?;
    cluster.iter_mut().for_each(|cluster| cluster.keys = store_options.keys.clone());
    let path = folder.store(cluster.as_ref());
    if salvage {
        ensure!(
            is_embedded,
            "on Kafka nothing needs salvaging: delete {}, and it is built again",
            path.display()
        );
        keep_latest_writes(&path)?;
        Store::salvage(&path, &store_options)?.note_restore(belay_orchestrator::now_ms())?;
    }
    tokio::task::block_in_place(|| match Store::open_if_any(&path, &store_options) {
        Err(damage @ StoreError::Damaged(_)) => {
            let mut audit = Audit::default();
            audit.add_problem(None, damage);
            Ok(audit)
        }
        store => belay_node::verify(folder.path(), cluster.as_ref(), store?.as_ref()),
    })
}

/// Copies RocksDB's write-ahead log aside, since salvaging drops the part that follows the damage.
fn keep_latest_writes(store: &Path) -> Result<()> {
    let kept = store.with_file_name(format!("before-salvage-{}", belay_orchestrator::now_ms()));
    std::fs::create_dir(&kept)?;
    for file in
        store.read_dir().with_context(|| format!("there is no store in {}", store.display()))?
    {
        let file = file?;
        if file.path().extension().is_some_and(|kind| kind == "log") {
            std::fs::copy(file.path(), kept.join(file.file_name()))?;
        }
    }
    output::note(format_args!("The latest writes, as they were, are kept in {}", kept.display()));
    Ok(())
}
