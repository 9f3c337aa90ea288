//! Helpers for the calls of librdkafka that rdkafka does not wrap.
#![allow(unsafe_code)]

use std::ffi::c_char;
use std::time::Duration;

use rdkafka::bindings as native;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::{RDKafka, RDKafkaErrorCode, RDKafkaRespErr};

/// A pointer from librdkafka, with the function that frees it.
pub(crate) struct Owned<T>(pub *mut T, pub unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: this is the pointer's only owner.
            unsafe { self.1(self.0) }
        }
    }
}

/// The options of one administrative request, and the queue on which its answer comes. librdkafka
/// keeps its own reference to the queue, for an answer that comes late.
pub(crate) struct AdminRequest {
    pub options: Owned<native::rd_kafka_AdminOptions_t>,
    pub queue: Owned<native::rd_kafka_queue_t>,
}

impl AdminRequest {
    /// # Safety
    ///
    /// The client must outlive the request and its answer.
    pub unsafe fn new(
        client: *mut RDKafka,
        operation: native::rd_kafka_admin_op_t,
        timeout: Duration,
    ) -> Self {
        let mut error_text: [c_char; 128] = [0; 128];
        let timeout_ms = timeout.as_millis() as i32;
        // SAFETY: the caller vouches for the client, and the text's length is given.
        unsafe {
            let options = native::rd_kafka_AdminOptions_new(client, operation);
            native::rd_kafka_AdminOptions_set_request_timeout(
                options,
                timeout_ms,
                error_text.as_mut_ptr(),
                error_text.len(),
            );
            Self {
                options: Owned(options, native::rd_kafka_AdminOptions_destroy),
                queue: Owned(native::rd_kafka_queue_new(client), native::rd_kafka_queue_destroy),
            }
        }
    }

    /// Waits for a successful answer.
    pub fn answer(self, timeout: Duration) -> KafkaResult<Owned<native::rd_kafka_event_t>> {
        // SAFETY: the queue is alive, and the event is looked at only if there is one.
        unsafe {
            let event = native::rd_kafka_queue_poll(self.queue.0, timeout.as_millis() as i32);
            let answer = Owned(event, native::rd_kafka_event_destroy);
            if answer.0.is_null() {
                return Err(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut));
            }
            match native::rd_kafka_event_error(answer.0) {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(answer),
                error => Err(KafkaError::AdminOp(error.into())),
            }
        }
    }
}
