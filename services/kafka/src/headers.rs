//! Reads the headers of records that anyone may have written.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message;
use rdkafka::message::{Header, Headers};

/// Lists a record's headers in order, without those whose name is not UTF-8.
pub(crate) fn all(record: &impl Message) -> impl Iterator<Item = Header<'_, &[u8]>> {
    record.headers().into_iter().flat_map(|headers| {
        // rdkafka panics at such a name, and no record may stop a node.
        let read = move |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?;
        (0..headers.count()).filter_map(read)
    })
}

/// Returns the value of the last header with this name.
pub(crate) fn last<'a>(record: &'a impl Message, name: &str) -> Option<&'a [u8]> {
    all(record).filter(|header| header.key.eq_ignore_ascii_case(name)).last()?.value
}
