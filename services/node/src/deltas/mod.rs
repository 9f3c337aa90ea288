//! Carries deltas from workers to the readers on this node.

mod hub;
mod kafka;

pub(crate) use hub::{DeltaHub, Subscription};
pub(crate) use kafka::KafkaDeltas;
