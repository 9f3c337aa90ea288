//! The healthy periods that people pin in the console.
//!
//! A pin is metadata of the store. In a cluster it travels with the imports, which are kept for ever.

use std::ops::Range;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Origin};
use crate::context::SensorContext;
use crate::device::canonical;
use crate::store::Store;

const PREFIX: &str = "healthy/";

/// A period in which somebody knows that a device was healthy.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pin {
    pub time_us: Range<i64>,
    pub by: String,
}

fn key(device: &str) -> String {
    format!("{PREFIX}{}", canonical(device))
}

pub(crate) fn find(store: &Store, device: &str) -> Result<Option<Pin>> {
    Ok(store.metadata(&key(device))?.flatten())
}

/// Lists each pin under every name of its device.
pub(crate) fn all(store: &Store) -> Result<Vec<(String, Pin)>> {
    let all = store.metadata_under::<Option<Pin>>(PREFIX)?;
    Ok(all.into_iter().filter_map(|(device, pin)| Some((device, pin?))).collect())
}

/// Sets or removes the pin of the device that has these names.
pub(crate) fn set(context: &SensorContext, names: &[String], pin: Option<Pin>) -> Result<()> {
    let mut batch = Batch::default();
    names.iter().for_each(|name| batch.set_metadata(key(name), &pin));
    context.sink(Origin::File)?.commit(&batch).map(drop)
}
