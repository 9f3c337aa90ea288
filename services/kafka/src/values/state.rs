//! What a process knows of the topic `values`.

use std::sync::{Mutex, OnceLock};

use super::memory::Memory;
use crate::standalone_consumer::Reader;

#[derive(Default)]
pub(crate) struct Values {
    pub(super) memory: Mutex<Memory>,
    pub(super) idle_readers: Mutex<Vec<Reader>>,
    pub(super) partitions: OnceLock<u16>,
}
