//! The log's records in Avro's single-object encoding: a marker, the schema's fingerprint, the datum.

mod writer;

use std::marker::PhantomData;
use std::sync::LazyLock;

use apache_avro::Schema;
use apache_avro::headers::{HeaderBuilder, RabinFingerprintHeader};
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Event;

/// A damaged length must not be able to ask for more memory than any real record needs.
const MAX_ALLOCATION_BYTES: usize = 5 * crate::MAX_VALUE_BYTES;

/// Of earlier event schemas that lack only kinds at the end, and so are read by today's as they are.
const EARLIER_EVENT_HEADERS: &[&[u8]] = &[b"\xc3\x01\x8c\x1a\x38\x04\xc2\x54\x80\x18"];

pub static EVENTS: LazyLock<Codec<Event>> = LazyLock::new(|| Codec {
    earlier_headers: EARLIER_EVENT_HEADERS,
    ..Codec::new(include_str!("../../../../schemas/event.avsc"))
});

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(
        "the record has a schema that this Belay does not know; a newer one may have written it"
    )]
    UnknownSchema,
    #[error("the record is damaged: {0}")]
    Damaged(String),
}

/// Made once for each schema, and kept in a static.
pub struct Codec<T> {
    header: Vec<u8>,
    earlier_headers: &'static [&'static [u8]],
    checker: GenericDatumWriter<'static>,
    reader: GenericDatumReader<'static>,
    record: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Codec<T> {
    pub fn new(schema: &'static str) -> Self {
        const VALID: &str = "the schemas that ship with Belay are valid";
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
        let schema = &*Box::leak(Box::new(Schema::parse_str(schema).expect(VALID)));
        Self {
            header: RabinFingerprintHeader::from_schema(schema).build_header(),
            earlier_headers: &[],
            checker: GenericDatumWriter::builder(schema).build().expect(VALID),
            reader: GenericDatumReader::builder(schema).build().expect(VALID),
            record: PhantomData,
        }
    }

    pub fn encode(&self, record: &T) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.encode_into(record, &mut bytes);
        bytes
    }

    pub fn encode_into(&self, record: &T, bytes: &mut Vec<u8>) {
        const MIRRORED: &str = "each type mirrors its schema";
        bytes.extend(&self.header);
        let start = bytes.len();
        record.serialize(writer::Writer(bytes)).expect(MIRRORED);
        if cfg!(debug_assertions) {
            let mut by_the_schema = Vec::new();
            self.checker.write_ser(&mut by_the_schema, record).expect(MIRRORED);
            assert!(bytes[start..] == by_the_schema, "{MIRRORED}");
        }
    }

    pub fn recognises(&self, bytes: &[u8]) -> bool {
        self.datum(bytes).is_some()
    }

    fn datum<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let earlier = || self.earlier_headers.iter().find_map(|it| bytes.strip_prefix(*it));
        bytes.strip_prefix(&self.header[..]).or_else(earlier)
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<T, DecodeError> {
        let mut datum = self.datum(bytes).ok_or(DecodeError::UnknownSchema)?;
        self.reader.read_deser(&mut datum).map_err(|error| DecodeError::Damaged(error.to_string()))
    }
}
