//! Asks the brokers to describe topics. librdkafka has the request, and rdkafka does not wrap it.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::time::Duration;

use anyhow::Result;
use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;

use crate::native::{AdminRequest, Owned};

/// What the brokers say of a topic to this login.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Description {
    Present {
        id: String,
        may_read: bool,
        may_write: bool,
    },
    Missing,
    /// The brokers do not even say whether it exists, for this reason.
    Hidden(RDKafkaErrorCode),
}

impl Description {
    /// Says why this login cannot read the topic, if it cannot.
    pub fn read_problem(&self, topic: &str) -> Option<String> {
        match self {
            Self::Present { may_read: true, .. } => None,
            Self::Present { .. } => {
                Some(format!("this login may not read topic {topic}; allow it"))
            }
            Self::Missing => Some(format!("topic {topic} does not exist")),
            Self::Hidden(cause) => Some(format!("topic {topic} cannot be described: {cause}")),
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
    let described = descriptions(client, names, false, timeout)?.into_iter();
    let ids = described.filter_map(|(name, description)| match description {
        Description::Present { id, .. } => Some((name, id)),
        _ => None,
    });
    Ok(ids.collect())
}

/// Describes topics that others own, with what this login may do to them.
pub(crate) fn describe<'a>(
    client: &Client<impl ClientContext>,
    names: impl IntoIterator<Item = &'a String>,
    timeout: Duration,
) -> Result<BTreeMap<String, Description>> {
    descriptions(client, names, true, timeout)
}

fn descriptions<'a>(
    client: &Client<impl ClientContext>,
    names: impl IntoIterator<Item = &'a String>,
    with_rights: bool,
    timeout: Duration,
) -> Result<BTreeMap<String, Description>> {
    let names = names.into_iter().map(|name| CString::new(name.as_str()));
    let names: Vec<_> = names.collect::<Result<_, _>>()?;
    let mut described = BTreeMap::new();
    if names.is_empty() {
        return Ok(described);
    }
    let answer = request(client, &names, with_rights, timeout)?;
    // SAFETY: the event is a successful answer to this request. It owns the descriptions and their
    // texts, which are copied before it is freed.
    unsafe {
        let result = native::rd_kafka_event_DescribeTopics_result(answer.0);
        let mut count = 0;
        let topics = native::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        for topic in (0..count).map(|index| *topics.add(index)).filter(|it| !it.is_null()) {
            let name = CStr::from_ptr(native::rd_kafka_TopicDescription_name(topic));
            described.insert(name.to_string_lossy().into_owned(), read(topic));
        }
    }
    Ok(described)
}

/// # Safety
///
/// The description must be alive.
unsafe fn read(topic: *const native::rd_kafka_TopicDescription_t) -> Description {
    use native::rd_kafka_AclOperation_t::{
        RD_KAFKA_ACL_OPERATION_READ, RD_KAFKA_ACL_OPERATION_WRITE,
    };
    // SAFETY: all these pointers belong to the description.
    unsafe {
        let error = native::rd_kafka_TopicDescription_error(topic);
        if !error.is_null() {
            return match native::rd_kafka_error_code(error).into() {
                RDKafkaErrorCode::UnknownTopicOrPartition => Description::Missing,
                cause => Description::Hidden(cause),
            };
        }
        let id = native::rd_kafka_TopicDescription_topic_id(topic);
        let high = native::rd_kafka_Uuid_most_significant_bits(id);
        let low = native::rd_kafka_Uuid_least_significant_bits(id);
        let mut count = 0;
        let rights = native::rd_kafka_TopicDescription_authorized_operations(topic, &raw mut count);
        // Brokers that list no rights at all, not even the one to describe, have not said.
        let may = |wanted| count == 0 || (0..count).any(|index| *rights.add(index) == wanted);
        Description::Present {
            id: format!("{high:016x}{low:016x}"),
            may_read: may(RD_KAFKA_ACL_OPERATION_READ),
            may_write: may(RD_KAFKA_ACL_OPERATION_WRITE),
        }
    }
}

fn request(
    client: &Client<impl ClientContext>,
    names: &[CString],
    with_rights: bool,
    timeout: Duration,
) -> Result<Owned<native::rd_kafka_event_t>, KafkaError> {
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let client = client.native_ptr();
    // SAFETY: the client and the names outlive the call, and librdkafka copies the arguments.
    unsafe {
        let topics = Owned(
            native::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len()),
            native::rd_kafka_TopicCollection_destroy,
        );
        let operation = native::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let request = AdminRequest::new(client, operation, timeout);
        drop(Owned(
            native::rd_kafka_AdminOptions_set_include_authorized_operations(
                request.options.0,
                with_rights.into(),
            ),
            native::rd_kafka_error_destroy,
        ));
        native::rd_kafka_DescribeTopics(client, topics.0, request.options.0, request.queue.0);
        request.answer(timeout)
    }
}
