//! Reads and writes the offsets of any consumer group through one client. A consumer can reach only
//! its own group's, so each group would otherwise need a client, with its threads and connections.
//!
//! librdkafka 2.16 has three faults in these requests, which this module keeps clear of:
//!
//! - It crashes on `NOT_COORDINATOR` in a client without a `group.id`. So the client has one.
//! - It frees a request twice that times out before its coordinator is found. So librdkafka is given
//!   its longest timeout, and the client is retired once the caller's own has passed.
//! - It never forgets a coordinator that has moved. So the client is retired then too.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::bindings as native;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::{RDKafka, RDKafkaErrorCode, RDKafkaRespErr};
use rdkafka::{Offset, TopicPartitionList};

use crate::Cluster;
use crate::metadata::{self, PartitionOffsets, TopicPartition};
use crate::native::{AdminRequest, Owned};
use crate::standalone_consumer::MetadataClient;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long a read waits at first, which doubles with each try. On a new cluster, librdkafka may stop
/// looking for the coordinator before there is one.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// A shared client, as it serves one consumer group. It never joins, so it causes no rebalance.
pub(crate) struct GroupClient {
    cluster: Cluster,
    /// This is for requests about topics. Each request about the group asks for a client anew.
    client: MetadataClient,
    name: CString,
    waits_for_transactions: bool,
}

/// A request that has been sent. Those for many groups can be on their way at once.
pub(crate) struct PendingOffsets<'a> {
    /// The request comes first, so that it is dropped before its client.
    sent: KafkaResult<(AdminRequest, MetadataClient)>,
    group: &'a GroupClient,
    /// The partitions that are being read, or `None` for a write.
    asked: Option<TopicPartitionList>,
    sent_at: Instant,
    wait: Duration,
    give_up_at: Instant,
}

impl Cluster {
    /// Returns a client that waits for the offsets that open transactions hold, and for which a
    /// partition ends at its first open transaction.
    pub(crate) fn group_client(&self, group: &str) -> Result<GroupClient> {
        let name = CString::new(self.name(group))?;
        Ok(GroupClient {
            cluster: self.clone(),
            client: self.committed_client()?,
            name,
            waits_for_transactions: true,
        })
    }

    /// Returns a client that open transactions do not delay.
    pub(crate) fn prompt_group_client(&self, group: &str) -> Result<GroupClient> {
        let name = CString::new(self.name(group))?;
        Ok(GroupClient {
            cluster: self.clone(),
            client: self.metadata_client()?,
            name,
            waits_for_transactions: false,
        })
    }
}

impl Deref for GroupClient {
    type Target = BaseConsumer;

    fn deref(&self) -> &BaseConsumer {
        &self.client
    }
}

impl GroupClient {
    /// Returns the offsets that the group has committed.
    pub fn committed_in<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a TopicPartition>,
        timeout: Duration,
    ) -> KafkaResult<PartitionOffsets> {
        metadata::ask(partitions, Offset::Invalid, |asked| self.committed_offsets(asked, timeout))
    }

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
        let operation = native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS;
        // SAFETY: `send` gives live pointers, and librdkafka copies the arguments.
        let mut pending = self.send(operation, timeout, |client, request| unsafe {
            let AdminRequest { options, queue } = request;
            let is_stable = self.waits_for_transactions.into();
            let error =
                native::rd_kafka_AdminOptions_set_require_stable_offsets(options.0, is_stable);
            drop(Owned(error, native::rd_kafka_error_destroy));
            let mut group = Owned(
                native::rd_kafka_ListConsumerGroupOffsets_new(self.name.as_ptr(), partitions.ptr()),
                native::rd_kafka_ListConsumerGroupOffsets_destroy,
            );
            native::rd_kafka_ListConsumerGroupOffsets(
                client,
                &raw mut group.0,
                1,
                options.0,
                queue.0,
            );
        });
        pending.asked = Some(partitions);
        pending.wait = timeout.min(FIRST_WAIT);
        pending
    }

    /// Sets the group's offsets. The brokers refuse that while the group has members.
    pub fn begin_write(
        &self,
        offsets: &TopicPartitionList,
        timeout: Duration,
    ) -> PendingOffsets<'_> {
        let operation = native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS;
        // SAFETY: `send` gives live pointers, and librdkafka copies the arguments.
        self.send(operation, timeout, |client, AdminRequest { options, queue }| unsafe {
            let mut group = Owned(
                native::rd_kafka_AlterConsumerGroupOffsets_new(self.name.as_ptr(), offsets.ptr()),
                native::rd_kafka_AlterConsumerGroupOffsets_destroy,
            );
            native::rd_kafka_AlterConsumerGroupOffsets(
                client,
                &raw mut group.0,
                1,
                options.0,
                queue.0,
            );
        })
    }

    fn send(
        &self,
        operation: native::rd_kafka_admin_op_t,
        timeout: Duration,
        call: impl FnOnce(*mut RDKafka, &AdminRequest),
    ) -> PendingOffsets<'_> {
        let client = self.cluster.metadata_client();
        let client = client.map_err(|cause| KafkaError::ClientCreation(format!("{cause:#}")));
        let sent = client.map(|client| {
            let native = client.client().native_ptr();
            // SAFETY: the client is kept with the request.
            let request = unsafe { AdminRequest::new(native, operation, LONGEST_TIMEOUT) };
            call(native, &request);
            (request, client)
        });
        let sent_at = Instant::now();
        let give_up_at = sent_at + timeout;
        PendingOffsets { sent, group: self, asked: None, sent_at, wait: timeout, give_up_at }
    }
}

impl PendingOffsets<'_> {
    /// Waits for the offsets. A read is repeated while a transaction or a new coordinator delays it.
    pub fn wait(mut self) -> KafkaResult<TopicPartitionList> {
        use RDKafkaErrorCode::{
            CoordinatorLoadInProgress, OperationTimedOut, UnstableOffsetCommit,
        };
        loop {
            let (request, client) = self.sent?;
            let answer = request.answer(self.wait.saturating_sub(self.sent_at.elapsed()));
            // SAFETY: the event is a successful answer to one of the two requests above.
            let outcome = answer.and_then(|it| unsafe { offsets_in(it.0, self.asked.is_some()) });
            let Err(KafkaError::AdminOp(cause)) = outcome else { return outcome };
            let is_delayed = matches!(cause, UnstableOffsetCommit | CoordinatorLoadInProgress);
            if is_about_coordinator(cause) {
                self.group.cluster.retire(&client);
            } else if !is_delayed {
                return outcome;
            }
            let time_left = self.give_up_at.saturating_duration_since(Instant::now());
            let Some(asked) = self.asked.filter(|_| time_left > ASK_AGAIN_AFTER) else {
                return outcome;
            };
            std::thread::sleep(ASK_AGAIN_AFTER);
            let wait = if cause == OperationTimedOut { 2 * self.wait } else { self.wait };
            self = self.group.begin_read(asked, time_left - ASK_AGAIN_AFTER);
            self.wait = wait.min(time_left);
        }
    }
}

fn is_about_coordinator(cause: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::{
        BrokerTransportFailure, CoordinatorNotAvailable, NotCoordinator, OperationTimedOut,
    };
    matches!(
        cause,
        CoordinatorNotAvailable | NotCoordinator | BrokerTransportFailure | OperationTimedOut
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
