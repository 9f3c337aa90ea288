//! Asks the brokers for the ids of topics. librdkafka has the request, and rdkafka does not wrap it.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::time::Duration;

use anyhow::Result;
use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::error::KafkaError;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

/// A pointer from librdkafka, with the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: this is the pointer's only owner.
            unsafe { self.1(self.0) }
        }
    }
}

/// Returns the topics' ids by name. A topic that does not exist, or that this login may not see, is
/// left out.
pub(crate) fn topic_ids<'a>(
    client: &Client<impl ClientContext>,
    names: impl IntoIterator<Item = &'a String>,
    timeout: Duration,
) -> Result<BTreeMap<String, String>> {
    let names = names.into_iter().map(|name| CString::new(name.as_str()));
    let names: Vec<_> = names.collect::<Result<_, _>>()?;
    let answer = request(client, &names, timeout)?;
    let mut ids = BTreeMap::new();
    // SAFETY: the event is a successful answer to this request. It owns the descriptions and their
    // texts, which are copied before it is freed.
    unsafe {
        let result = native::rd_kafka_event_DescribeTopics_result(answer.0);
        let mut count = 0;
        let topics = native::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        for index in 0..count {
            let topic = *topics.add(index);
            if topic.is_null() || !native::rd_kafka_TopicDescription_error(topic).is_null() {
                continue;
            }
            let name = CStr::from_ptr(native::rd_kafka_TopicDescription_name(topic));
            let id = native::rd_kafka_TopicDescription_topic_id(topic);
            let high = native::rd_kafka_Uuid_most_significant_bits(id);
            let low = native::rd_kafka_Uuid_least_significant_bits(id);
            ids.insert(name.to_string_lossy().into_owned(), format!("{high:016x}{low:016x}"));
        }
    }
    Ok(ids)
}

fn request(
    client: &Client<impl ClientContext>,
    names: &[CString],
    timeout: Duration,
) -> Result<Owned<native::rd_kafka_event_t>, KafkaError> {
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let mut error_text: [c_char; 128] = [0; 128];
    let timeout_ms = timeout.as_millis() as i32;
    let client = client.native_ptr();
    // SAFETY: the client and the names outlive the call. librdkafka copies the names and the
    // options, and keeps its own reference to the queue for an answer that comes late.
    unsafe {
        let topics = Owned(
            native::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len()),
            native::rd_kafka_TopicCollection_destroy,
        );
        let operation = native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let options = Owned(
            native::rd_kafka_AdminOptions_new(client, operation),
            native::rd_kafka_AdminOptions_destroy,
        );
        native::rd_kafka_AdminOptions_set_request_timeout(
            options.0,
            timeout_ms,
            error_text.as_mut_ptr(),
            error_text.len(),
        );
        let queue = Owned(native::rd_kafka_queue_new(client), native::rd_kafka_queue_destroy);
        native::rd_kafka_DescribeTopics(client, topics.0, options.0, queue.0);
        let answer =
            Owned(native::rd_kafka_queue_poll(queue.0, timeout_ms), native::rd_kafka_event_destroy);
        if answer.0.is_null() {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut));
        }
        match native::rd_kafka_event_error(answer.0) {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(answer),
            error => Err(KafkaError::AdminOp(error.into())),
        }
    }
}
