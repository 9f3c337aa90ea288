//! The page at `/metrics`. What is true of the whole log is measured when the page is asked for, so
//! it is right from the first scrape on, and a node that nobody scrapes does none of that work.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use belay_telemetry::catalogue::{self, Kind, Metric};
use metrics::gauge;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::sync::Mutex;

use crate::node::Node;
use crate::project::Project;
use crate::status::NodeStatus;

/// This is within the 10 s that Prometheus waits. An update that takes longer goes on, for the next
/// scrape.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);
const KAFKA_TIMEOUT: Duration = Duration::from_millis(1500);

/// The process's recorder of metrics, which writes the page for Prometheus.
#[derive(Clone)]
pub struct Metrics {
    handle: PrometheusHandle,
    of_store: Arc<Mutex<()>>,
    of_lag: Arc<Mutex<()>>,
    of_applications: Arc<[Metric]>,
    project_version: Arc<Mutex<Option<String>>>,
}

impl Metrics {
    /// Installs the recorder. Call it before anything that records metrics is started.
    pub fn start(project: &Project, of_applications: Vec<Metric>) -> Result<Self> {
        let mut builder = PrometheusBuilder::new();
        for (name, kind, _) in catalogue::metrics(&of_applications) {
            if let Kind::Histogram(buckets) = kind {
                builder = builder.set_buckets_for_metric(Matcher::Full(name.into()), buckets)?;
            }
        }
        let handle = builder.install_recorder()?;
        catalogue::describe(&of_applications);
        project.register_metric_labels();
        gauge!("belay_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1.0);
        let kept = handle.clone();
        // Samples pile up until this is done, even if nothing scrapes them.
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(5)).await;
                kept.run_upkeep();
            }
        });
        Ok(Self {
            handle,
            of_store: Arc::default(),
            of_lag: Arc::default(),
            of_applications: of_applications.into(),
            project_version: Arc::default(),
        })
    }

    /// Writes the page. A process that is only a worker has no node, and reports only on itself.
    pub async fn render(&self, status: &NodeStatus) -> String {
        gauge!("belay_ready").set(f64::from(status.problem().is_none()));
        self.update_project_gauges(status).await;
        if let Some(node) = &status.node {
            node.update_partition_gauges();
            tokio::join!(
                update_gauges(node, &self.of_store, STORE_TIMEOUT, Node::update_store_gauges),
                update_gauges(node, &self.of_lag, KAFKA_TIMEOUT, Node::update_lag_gauges),
            );
        }
        let mut page = self.handle.render();
        catalogue::complete(&mut page, &self.of_applications);
        page
    }

    async fn update_project_gauges(&self, status: &NodeStatus) {
        let version = status.own().project_version;
        let mut shown = self.project_version.lock().await;
        if let Some(earlier) = shown.replace(version.clone()).filter(|earlier| *earlier != version)
        {
            gauge!("belay_project_info", "version" => earlier).set(0.0);
        }
        gauge!("belay_project_info", "version" => version).set(1.0);
        let all: BTreeSet<_> = status.nodes().into_iter().map(|it| it.project_version).collect();
        gauge!("belay_project_versions").set(all.len() as f64);
    }
}

/// Updates some gauges. The lock lets only one such update run at a time, however many scrape.
async fn update_gauges(
    node: &Arc<Node>,
    lock: &Arc<Mutex<()>>,
    timeout: Duration,
    work: fn(&Node) -> Result<()>,
) {
    let node = node.clone();
    let lock = lock.clone();
    let updating = async move {
        let lock = lock.lock_owned().await;
        tokio::task::spawn_blocking(move || {
            if let Err(cause) = work(&node) {
                tracing::warn!("some metrics are out of date: {cause:#}");
            }
            drop(lock);
        })
        .await
    };
    let _ = tokio::time::timeout(timeout, updating).await;
}
