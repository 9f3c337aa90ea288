//! Kepware's IoT Gateway, which sends a list of tags as `{"id": …, "v": …, "q": …, "t": …}`.
//!
//! Its REST server answers in the same form, with `s` for success and `r` for the reason.

use serde_json::Value;

use super::json::Object;
use super::{Decoding, Outcome, Sample, number, says_bad};

const KEYS: [&str; 6] = ["id", "v", "q", "t", "s", "r"];

/// A meter may send volts and temperature as `v` and `t`, so it takes an id or a flag as well.
pub(super) fn is_tag(object: &Object) -> bool {
    let has = |key: &str, is_of_type: fn(&Value) -> bool| object.get(key).is_some_and(is_of_type);
    object.keys().all(|key| KEYS.contains(&key.as_str()))
        && (has("q", Value::is_boolean)
            || has("s", Value::is_boolean)
            || (has("v", |_| true) && has("t", |time| number(time).is_none_or(|it| it >= 1e8))))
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
        let is_bad = tag.get("q").or(tag.get("s")).is_some_and(says_bad);
        let value = match tag.get("v") {
            _ if is_bad => f64::NAN,
            None | Some(Value::Null) => f64::NAN,
            Some(value) => match number(value) {
                Some(value) => value,
                None => return Ok(false),
            },
        };
        // A tag that has never been read has a time of zero.
        let time = tag.get("t").filter(|time| !(is_bad && number(time) == Some(0.0)));
        let at_us = self.time(time)?.or(sent_us);
        let id = tag.get("id").and_then(super::text);
        let signal = id.as_deref().or(path);
        let mut sample = Sample { device, signal, at_us, value, ..Sample::default() };
        sample.is_on_change = id.is_some();
        // An id is CHANNEL.DEVICE.TAG, and names the device if nothing else does.
        if device.or(self.message.place.device).is_none()
            && let Some((channel, rest)) = id.as_deref().and_then(|id| id.split_once('.'))
            && let Some((device, signal)) = rest.split_once('.')
        {
            let device = self.catalog.claim_device(self.batch, channel, device);
            return self
                .add(Sample { device: Some(&device), signal: Some(signal), ..sample })
                .map(|()| true);
        }
        self.add(sample).map(|()| true)
    }
}
