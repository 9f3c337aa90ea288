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
const MAX_ALLOCATION_BYTES: usize = 5 * belay_protocol::MAX_VALUE_BYTES;

const VALID: &str = "the schemas that ship with Belay are valid";

pub static EVENTS: LazyLock<Codec<Event>> = LazyLock::new(|| {
    let mut codec = Codec::new(include_str!("../../../../schemas/event.avsc"));
    let format_1 = parse(include_str!("../../../../schemas/event-1.avsc"));
    codec.readers.push((header_of(format_1), reader_of(format_1)));
    codec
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
    checker: GenericDatumWriter<'static>,
    /// By header. A record is read by the schema that wrote it, and gets defaults for newer fields.
    readers: Vec<(Vec<u8>, GenericDatumReader<'static>)>,
    record: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Codec<T> {
    pub fn new(schema: &'static str) -> Self {
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
        let schema = parse(schema);
        Self {
            header: header_of(schema),
            checker: GenericDatumWriter::builder(schema).build().expect(VALID),
            readers: vec![(header_of(schema), reader_of(schema))],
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
        self.readers.iter().any(|(header, _)| bytes.starts_with(header))
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<T, DecodeError> {
        let (mut datum, reader) = (self.readers.iter())
            .find_map(|(header, reader)| Some((bytes.strip_prefix(&header[..])?, reader)))
            .ok_or(DecodeError::UnknownSchema)?;
        reader.read_deser(&mut datum).map_err(|error| DecodeError::Damaged(error.to_string()))
    }
}

fn parse(schema: &str) -> &'static Schema {
    Box::leak(Box::new(Schema::parse_str(schema).expect(VALID)))
}

fn header_of(schema: &Schema) -> Vec<u8> {
    RabinFingerprintHeader::from_schema(schema).build_header()
}

fn reader_of(schema: &'static Schema) -> GenericDatumReader<'static> {
    GenericDatumReader::builder(schema).build().expect(VALID)
}
