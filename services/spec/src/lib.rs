//! Workflows, contracts and expressions, as users write them and as they are compiled into plans.

mod catalog;
pub mod chat;
pub mod expr;
mod files;
mod name;
pub mod plan;
pub mod schema;
pub mod suggest;
pub mod trigger;
pub mod units;

pub use catalog::{Catalog, MissingRunner, NeedsKafka, UnknownWorkflow};
pub use expr::render_text;
pub use files::*;
pub use name::{InvalidName, InvalidTopic, check_name, check_topic};
pub use plan::Plan;
pub use schema::Schema;
