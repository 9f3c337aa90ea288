//! Reads and writes the offsets of any consumer group through one client. A consumer can reach only
//! its own group's, so each group would otherwise need a client, with its threads and connections.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::bindings as native;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{Offset, TopicPartitionList};

use crate::Cluster;
use crate::cluster::MetadataClient;
use crate::native::{AdminRequest, Owned};

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// A shared client, as it serves one consumer group. It never joins, so it causes no rebalance.
pub(crate) struct GroupClient {
    client: MetadataClient,
    name: CString,
    waits_for_transactions: bool,
}

/// A request that has been sent. Those for many groups can be on their way at once.
pub(crate) struct PendingOffsets<'a> {
    request: AdminRequest,
    group: &'a GroupClient,
    /// The partitions that are being read, or `None` for a write.
    asked: Option<TopicPartitionList>,
    give_up_at: Instant,
}

impl Cluster {
    /// Returns a client that waits for the offsets that open transactions hold, and for which a
    /// partition ends at its first open transaction.
    pub(crate) fn group_client(&self, group: &str) -> Result<GroupClient> {
        let name = CString::new(self.name(group))?;
        Ok(GroupClient { client: self.committed_client()?, name, waits_for_transactions: true })
    }

    /// Returns a client that open transactions do not delay.
    pub(crate) fn prompt_group_client(&self, group: &str) -> Result<GroupClient> {
        let name = CString::new(self.name(group))?;
        Ok(GroupClient { client: self.metadata_client()?, name, waits_for_transactions: false })
    }
}

impl Deref for GroupClient {
    type Target = BaseConsumer;

    fn deref(&self) -> &BaseConsumer {
        &self.client
    }
}

impl GroupClient {
    /// Returns the group's offsets in these partitions, with their metadata.
    pub fn committed_offsets(
        &self,
        partitions: TopicPartitionList,
        timeout: Duration,
    ) -> KafkaResult<TopicPartitionList> {
        self.begin_read(partitions, timeout).wait()
    }

    /// Asks for the group's offsets in at least one partition.
    pub fn begin_read(
        &self,
        partitions: TopicPartitionList,
        timeout: Duration,
    ) -> PendingOffsets<'_> {
        let client = self.client().native_ptr();
        let operation = native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS;
        // SAFETY: the result borrows the client, and librdkafka copies the arguments.
        let request = unsafe {
            let request = AdminRequest::new(client, operation, timeout);
            let error = native::rd_kafka_AdminOptions_set_require_stable_offsets(
                request.options.0,
                self.waits_for_transactions.into(),
            );
            drop(Owned(error, native::rd_kafka_error_destroy));
            let mut group = Owned(
                native::rd_kafka_ListConsumerGroupOffsets_new(self.name.as_ptr(), partitions.ptr()),
                native::rd_kafka_ListConsumerGroupOffsets_destroy,
            );
            let AdminRequest { options, queue, .. } = &request;
            native::rd_kafka_ListConsumerGroupOffsets(
                client,
                &raw mut group.0,
                1,
                options.0,
                queue.0,
            );
            request
        };
        let give_up_at = Instant::now() + timeout;
        PendingOffsets { request, group: self, asked: Some(partitions), give_up_at }
    }

    /// Sets the group's offsets. The brokers refuse that while the group has members.
    pub fn begin_write(
        &self,
        offsets: &TopicPartitionList,
        timeout: Duration,
    ) -> PendingOffsets<'_> {
        let client = self.client().native_ptr();
        let operation = native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS;
        // SAFETY: the result borrows the client, and librdkafka copies the arguments.
        let request = unsafe {
            let request = AdminRequest::new(client, operation, timeout);
            let mut group = Owned(
                native::rd_kafka_AlterConsumerGroupOffsets_new(self.name.as_ptr(), offsets.ptr()),
                native::rd_kafka_AlterConsumerGroupOffsets_destroy,
            );
            let AdminRequest { options, queue, .. } = &request;
            native::rd_kafka_AlterConsumerGroupOffsets(
                client,
                &raw mut group.0,
                1,
                options.0,
                queue.0,
            );
            request
        };
        PendingOffsets { request, group: self, asked: None, give_up_at: Instant::now() }
    }
}

impl PendingOffsets<'_> {
    /// Waits for the offsets. A read is repeated while a transaction or a new coordinator delays it.
    pub fn wait(mut self) -> KafkaResult<TopicPartitionList> {
        loop {
            let outcome = self.request.answer().and_then(|answer| {
                // SAFETY: the event is a successful answer to one of the two requests above.
                unsafe { offsets_in(answer.0, self.asked.is_some()) }
            });
            let time_left = self.give_up_at.saturating_duration_since(Instant::now());
            let is_delayed = outcome.as_ref().is_err_and(is_temporary);
            let Some(asked) = self.asked.filter(|_| is_delayed && time_left > ASK_AGAIN_AFTER)
            else {
                return outcome;
            };
            std::thread::sleep(ASK_AGAIN_AFTER);
            self = self.group.begin_read(asked, time_left - ASK_AGAIN_AFTER);
        }
    }
}

fn is_temporary(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{
        BrokerTransportFailure, CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator,
        UnstableOffsetCommit,
    };
    matches!(
        error,
        KafkaError::AdminOp(
            UnstableOffsetCommit
                | CoordinatorLoadInProgress
                | CoordinatorNotAvailable
                | NotCoordinator
                | BrokerTransportFailure
        )
    )
}

/// Copies the offsets out of an answer, unless any partition has an error.
///
/// # Safety
///
/// The event must be a successful answer to a read, or if `is_read` is false, to a write.
unsafe fn offsets_in(
    event: *mut native::rd_kafka_event_t,
    is_read: bool,
) -> KafkaResult<TopicPartitionList> {
    let mut offsets = TopicPartitionList::new();
    let mut count = 0;
    // SAFETY: all these pointers belong to the event, and each array is read within its count.
    unsafe {
        let groups = if is_read {
            let result = native::rd_kafka_event_ListConsumerGroupOffsets_result(event);
            native::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &raw mut count)
        } else {
            let result = native::rd_kafka_event_AlterConsumerGroupOffsets_result(event);
            native::rd_kafka_AlterConsumerGroupOffsets_result_groups(result, &raw mut count)
        };
        let lists = (0..count).map(|at| native::rd_kafka_group_result_partitions(*groups.add(at)));
        for list in lists.filter_map(|list| list.as_ref()) {
            for found in (0..list.cnt as usize).map(|at| &*list.elems.add(at)) {
                if found.err != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                    return Err(KafkaError::AdminOp(found.err.into()));
                }
                let topic = CStr::from_ptr(found.topic).to_string_lossy();
                let mut copy = offsets.add_partition(&topic, found.partition);
                copy.set_offset(match found.offset {
                    ..0 => Offset::Invalid,
                    offset => Offset::Offset(offset),
                })?;
                if found.metadata_size > 0 {
                    let bytes =
                        std::slice::from_raw_parts(found.metadata.cast(), found.metadata_size);
                    copy.set_metadata(String::from_utf8_lossy(bytes));
                }
            }
        }
    }
    Ok(offsets)
}
