//! Reads Kepware's IoT Gateway, which sends a list of tags as `{"id": …, "v": …, "q": …, "t": …}`.
//!
//! Its REST server answers in the same form, with `s` for success and `r` for the reason.

use serde_json::Value;

use super::json_value::{Object, check_list_length};
use super::{Decoding, Outcome, Sample, each, is_bad_quality, number, number_in};

const KEYS: [&str; 6] = ["id", "v", "q", "t", "s", "r"];

/// A meter may send volts and temperature as `v` and `t`, so a tag must have a quality flag or a
/// plausible time.
pub(super) fn is_tag(object: &Object) -> bool {
    let has = |key: &str, is_of_type: fn(&Value) -> bool| object.get(key).is_some_and(is_of_type);
    object.keys().all(|key| KEYS.contains(&key.as_str()))
        && (has("q", Value::is_boolean)
            || has("s", Value::is_boolean)
            || (has("v", |_| true) && has("t", |time| number(time).is_none_or(|it| it >= 1e8))))
}

/// Kepware writes an array as text, such as `[1,2]`, or `[1,2][3,4]` for one with two rows.
fn array_elements(value: &Value) -> Option<Vec<f64>> {
    let elements = value.as_str()?.strip_prefix('[')?.strip_suffix(']')?;
    elements.split("][").flat_map(|row| row.split(',')).map(number_in).collect()
}

impl Decoding<'_> {
    /// `device` and `sent_us` are those of the message around the tag. Returns whether the tag
    /// holds a reading.
    pub(super) fn kepware(
        &mut self,
        tag: &Object,
        device: Option<&str>,
        path: Option<&str>,
        sent_us: Option<i64>,
    ) -> Outcome<bool> {
        let is_bad = tag.get("q").or(tag.get("s")).is_some_and(is_bad_quality);
        let written = tag.get("v").unwrap_or(&Value::Null);
        let elements = array_elements(written);
        let value = if is_bad || written.is_null() { Some(f64::NAN) } else { number(written) };
        if value.is_none() && elements.is_none() {
            return Ok(false);
        }
        // A tag that has never been read has a time of zero.
        let time = tag.get("t").filter(|time| !(is_bad && number(time) == Some(0.0)));
        let at_us = self.time(time)?.or(sent_us);
        let id = tag.get("id").and_then(super::text);
        let mut signal = id.as_deref().or(path);
        let mut device = device.map(str::to_owned);
        // An id is CHANNEL.DEVICE.TAG, and names the device if nothing else does.
        if device.is_none()
            && self.message.topic_info.device.is_none()
            && let Some((channel, rest)) = id.as_deref().and_then(|id| id.split_once('.'))
            && let Some((device_name, tag_name)) = rest.split_once('.')
        {
            device = Some(self.catalog.claim_device(self.batch, channel, device_name));
            signal = Some(tag_name);
        }
        let sample = Sample {
            device: device.as_deref(),
            signal,
            at_us,
            value: value.unwrap_or(f64::NAN),
            is_on_change: id.is_some(),
            ..Sample::default()
        };
        let Some(elements) = elements else { return self.add(sample).map(|()| true) };
        let name = signal.unwrap_or("value");
        check_list_length(name, elements.len())?;
        each(elements.into_iter().enumerate(), |(index, element)| {
            let value = if is_bad { f64::NAN } else { element };
            self.add(Sample { signal: Some(&format!("{name}/{index}")), value, ..sample })
        })?;
        Ok(true)
    }
}
