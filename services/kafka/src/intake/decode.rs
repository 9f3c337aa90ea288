//! Reads a record's value, key and headers as JSON.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use belay_protocol::{Code, Json, JsonSize, MAX_VALUE_BYTES, StepError};
use rdkafka::Message;
use serde_json::{Map, Value};

use crate::schema_registry::{self, SchemaError};
use crate::wire::MAX_INPUT_RECORD_BYTES;
use crate::{SchemaRegistry, headers};

/// The record cannot be dealt with yet, and must be read again later.
pub(super) struct NotYet;

/// A part of a record, or the reason that it cannot be used.
type Decoded<T> = Result<Result<T, StepError>, NotYet>;

/// Returns the value's bytes, which for a record in the registry's wire format are made into JSON.
pub(super) fn value_bytes<'a>(
    record: &'a impl Message,
    registry: Option<&SchemaRegistry>,
) -> Decoded<Cow<'a, [u8]>> {
    let bytes = record.payload().unwrap_or_default();
    let decoded = from_wire_format(record, bytes, "value", registry)?;
    Ok(decoded.map(|json| json.map_or(bytes.into(), Cow::from)))
}

/// Returns the key as text, unless it is a JSON object or in the registry's wire format.
pub(super) fn key(record: &impl Message, registry: Option<&SchemaRegistry>) -> Decoded<Json> {
    let Some(bytes) = record.key() else { return Ok(Ok(Json::null())) };
    Ok(from_wire_format(record, bytes, "key", registry)?.and_then(|decoded| match decoded {
        Some(json) => parse(&json).map(|(_, key)| key),
        None => {
            let object = parse(bytes).ok().map(|(_, key)| key).filter(Json::is_object);
            Ok(object.unwrap_or_else(|| as_text(bytes).into()))
        }
    }))
}

/// Returns the headers by name. Of those with one name, the last counts.
pub(super) fn headers(record: &impl Message) -> Json {
    let all =
        headers::all(record).map(|it| (it.key.to_owned(), it.value.map_or(Value::Null, as_text)));
    Json::of(&all.collect::<Map<_, _>>())
}

fn as_text(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| BASE64_STANDARD.encode(bytes).into(), Value::from)
}

fn from_wire_format(
    record: &impl Message,
    bytes: &[u8],
    part: &str,
    registry: Option<&SchemaRegistry>,
) -> Decoded<Option<Vec<u8>>> {
    let header = headers::last(record, &format!("__{part}_schema_id"));
    match schema_registry::decode(registry, bytes, header) {
        Ok(decoded) => Ok(Ok(decoded)),
        Err(SchemaError::Unusable(cause)) => Ok(Err(
            Code::InvalidInput.error(format!("the record's {part} cannot be read: {cause}"))
        )),
        Err(SchemaError::Unavailable(_)) => Err(NotYet),
    }
}

/// Parses JSON, and returns it with its text.
pub(super) fn parse(bytes: &[u8]) -> Result<(&str, Json), StepError> {
    let invalid = |cause: String| {
        Code::InvalidInput.error(format!("{cause}; send one JSON object, in UTF-8"))
    };
    if bytes.len() > MAX_INPUT_RECORD_BYTES || JsonSize::exceeds(bytes, MAX_VALUE_BYTES) {
        return Err(too_large(&format!("the record is {} bytes", bytes.len())));
    }
    let text = str::from_utf8(bytes).map_err(|_| invalid("the record is not text".to_owned()))?;
    let parsed = Json::parse(text.trim_start_matches('\u{feff}').as_bytes());
    Ok((text, parsed.map_err(|cause| invalid(format!("the record is not JSON: {cause}")))?))
}

pub(super) fn too_large(finding: &str) -> StepError {
    Code::TooLarge.error(format!(
        "{finding}, and an input may be {MAX_VALUE_BYTES} bytes of JSON; \
         pass a path or a URL in place of the content"
    ))
}
