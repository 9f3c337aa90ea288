//! Decodes one source's messages, and keeps its status.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::rejected;
use super::status::Status;
use crate::batch::{Batch, Origin};
use crate::catalog::Catalog;
use crate::context::SensorContext;
use crate::payload::{Births, Decoder, Message};
use crate::store::Store;

const WARN_EVERY: Duration = Duration::from_secs(10);

pub(super) struct SourceDecoder<'a> {
    pub decoder: Decoder<'a>,
    pub status: Status,
    warned_at: Option<Instant>,
    counters: [metrics::Counter; 3],
}

impl<'a> SourceDecoder<'a> {
    pub fn resume(
        context: &'a SensorContext,
        store: &Store,
        origin: Origin,
        name: &str,
    ) -> Result<Self> {
        let status = Status::load(store, origin, name)?;
        let births = Births::load(store, &status.source)?;
        let decoder = Decoder::new(&context.settings, origin, births, Catalog::load(store)?);
        let counters = ["messages", "readings", "rejected"].map(|what| {
            metrics::counter!(format!("belay_sensor_{what}_total"), "source" => status.source.clone())
        });
        Ok(Self { decoder, status, warned_at: None, counters })
    }

    pub fn take(&mut self, message: &Message, batch: &mut Batch) {
        let before = batch.count;
        let outcome = self.decoder.decode(message, batch);
        let added = [1, (batch.count - before) as u64, outcome.is_err().into()];
        let Status { messages, readings, rejected, .. } = &mut self.status;
        for ((total, counter), added) in
            [messages, readings, rejected].into_iter().zip(&self.counters).zip(added)
        {
            *total += added;
            counter.increment(added);
        }
        if let Err(cause) = outcome {
            rejected::keep(&self.status, message, &cause, batch);
            let rejection = format!("`{:.200}`: {cause}", message.topic_info.path)
                .replace(char::is_control, " ");
            if self.warned_at.is_none_or(|at| at.elapsed() > WARN_EVERY) {
                let Status { source, rejected, .. } = &self.status;
                tracing::warn!(source, rejected, "a message was rejected: {rejection}");
                self.warned_at = Some(Instant::now());
            }
            self.status.last_rejection = Some(rejection);
        }
    }
}
