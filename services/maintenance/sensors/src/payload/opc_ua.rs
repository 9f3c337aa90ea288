//! Reads the JSON of OPC UA PubSub (OPC 10000-14, 7.2.5), in the encodings of 1.04 and 1.05.

use serde_json::Value;

use super::json_value::Object;
use super::{Decoding, Outcome, Sample, each, number};

/// In a status code, the top bit means bad and the next means uncertain.
const NOT_GOOD: u32 = 0xC000_0000;
/// `DateTime.MinValue` stands for no time. Some servers write its Windows form.
const NO_TIME: [&str; 2] = ["0001-", "1601-"];

/// A status that is good is usually left out.
fn is_bad(holder: &Object) -> bool {
    let Some(status) = holder.get("Status").or(holder.get("StatusCode")) else { return false };
    // Some publishers write the 32 bits as a signed number.
    match status.get("Code").unwrap_or(status).as_i64() {
        Some(code) => code as u32 & NOT_GOOD != 0,
        None => (status.get("Symbol").unwrap_or(status).as_str())
            .is_some_and(|it| !it.starts_with("Good")),
    }
}

fn stamp<'a>(holder: &'a Object, key: &str) -> Option<&'a Value> {
    let is_unset = |text: &str| NO_TIME.iter().any(|start| text.starts_with(start));
    holder.get(key).filter(|time| !time.as_str().is_some_and(is_unset))
}

/// A field is a bare value, or a Variant, or a DataValue that holds either.
fn innermost(field: &Value) -> &Value {
    field.get("Value").or(field.get("Body")).map_or(field, innermost)
}

impl Decoding<'_> {
    /// Takes a NetworkMessage, or a DataSetMessage sent without one.
    pub(super) fn opc_ua(&mut self, message: &Object) -> Outcome {
        match message.get("Messages") {
            Some(Value::Array(all)) => {
                each(all.iter().filter_map(Value::as_object), |one| self.data_set(one, message))
            }
            Some(Value::Object(one)) => self.data_set(one, message),
            _ => self.data_set(message, message),
        }
    }

    fn data_set(&mut self, data_set: &Object, envelope: &Object) -> Outcome {
        // Keep-alives and metadata messages have no payload.
        let Some(Value::Object(fields)) = data_set.get("Payload") else { return Ok(()) };
        let writer = data_set.get("DataSetWriterName").and_then(Value::as_str).map(str::to_owned);
        let device = self.device_in(data_set).or_else(|| self.device_in(envelope)).or(writer);
        let writer_id = data_set.get("DataSetWriterId").and_then(super::text);
        let bare = Object::new();
        each(fields, |(signal, field)| {
            let details = field.as_object().unwrap_or(&bare);
            // A Variant that is bad is replaced by its status code, which is type 19.
            let is_status = ["Type", "UaType"].iter().any(|key| field[key] == 19);
            let value = match number(innermost(field)) {
                _ if is_status || is_bad(details) => f64::NAN,
                Some(_) if is_bad(data_set) => f64::NAN,
                Some(value) => value,
                None => return Ok(()),
            };
            let time = stamp(details, "SourceTimestamp")
                .or(stamp(details, "ServerTimestamp"))
                .or(stamp(data_set, "Timestamp"));
            let at_us = self.time(time)?;
            let named =
                Sample { device: device.as_deref(), signal: Some(signal), ..Sample::default() };
            self.add(Sample { at_us, value, sender: writer_id.as_deref(), ..named })
        })
    }
}
