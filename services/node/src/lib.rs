//! A running Belay: the engine, its log and its workers, started from a [`NodeConfig`].
//!
//! Commands and HTTP see one [`Node`], which is the same on the embedded log and on Kafka. What
//! differs between the two is behind the trait in `backend`.

mod alerts;
mod archive;
mod backend;
mod cluster;
mod config;
mod data_folder;
mod deltas;
pub mod direct_call;
mod encryption;
pub mod erasure;
mod error;
mod housekeeping;
mod node;
pub mod permissions;
pub mod project;
mod reply_cache;
pub mod requests;
mod scrape;
mod service;
pub mod settings;
mod status;
mod stream;
mod verify;
mod views;

pub use archive::store_options;
pub use belay_kafka::NodeInfo;
pub use config::{ApplicationConfig, NodeConfig, Purpose, Role, Roles, SettingsFile};
pub use data_folder::{DataFolder, EMBEDDED, Lock};
pub use encryption::keys_for_agent_data;
pub use error::Error;
pub use node::{
    BulkLine, BulkOptions, CommandResult, NewRedo, NewRun, Node, PauseResult, ProcessInfo, RedoJob,
    RedoResult, RedoStatus, RetentionReport, RowId, Selection, TriggerView,
};
pub use scrape::Metrics;
pub use service::Service;
pub use status::NodeStatus;
pub use stream::{RunStream, StreamItem, TextDelta, TextSource};
pub use verify::{repartition, verify};
pub use views::{
    AgentView, ExportOptions, ListOptions, MAX_PAGE, Pace, Page, Pagination, Plans, QueueDepth,
    RedoSelection, ReplayResult, RunPage, RunView, ScanPage, ThreadLine, ThreadOptions, ThreadView,
    Views, WorkflowView,
};
