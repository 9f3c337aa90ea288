//! Reads flat JSON, and Telegraf's.

use std::collections::HashSet;

use serde_json::Value;

use super::json_value::{Object, check_list_length};
use super::{Decoding, Outcome, Sample, each, kepware, number, text};

const DEVICE_KEYS: [&str; 7] =
    ["device_id", "deviceId", "device", "asset_id", "assetId", "asset", "equipment"];
const TIME_KEYS: [&str; 5] = ["timestamp", "time", "ts", "datetime", "@timestamp"];
const SIGNAL_KEYS: [&str; 10] = [
    "signal",
    "metric",
    "sensor",
    "tag",
    "tagname",
    "tag_name",
    "name",
    "sensor_id",
    "sensorId",
    "channel",
];
const UNIT_KEYS: [&str; 4] = ["unit", "units", "uom", "engUnit"];
/// These fields hold numbers that are not measurements.
const OTHER_KEYS: [&str; 4] = ["id", "seq", "sequence", "version"];
const GOOD_WORDS: [&str; 6] = ["good", "ok", "gut", "好", "良好", "正常"];
/// OPC DA's quality codes are good if their two top bits are set.
const GOOD_QUALITY: std::ops::RangeInclusive<f64> = 192.0..=255.0;

/// What an object passes on to those inside it.
#[derive(Clone, Default)]
struct Context {
    device: Option<String>,
    path: Option<String>,
    at_us: Option<i64>,
    is_bad: bool,
    /// Whether the object is one of a list, in which its id tells it from the others.
    is_identified_by_id: bool,
}

fn find<'a>(object: &'a Object, keys: &[&str]) -> Option<&'a Value> {
    let named = |key: &&str| object.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
    keys.iter().find_map(named).map(|(_, value)| value)
}

/// Whether the list's items are different things at one time. In a list over time, an id only
/// numbers a message.
fn is_identified_by_id(list: &[Value]) -> bool {
    let times = list.iter().filter_map(|item| find(item.as_object()?, &TIME_KEYS));
    times.collect::<HashSet<_>>().len() < list.len()
}

fn join(path: Option<&str>, name: &str) -> String {
    path.map_or_else(|| name.to_owned(), |path| format!("{path}/{name}"))
}

/// Whether a quality field, in any of its usual forms, marks its reading as not good.
pub(crate) fn is_bad_quality(quality: &Value) -> bool {
    match (quality, number(quality)) {
        (Value::Bool(is_good), _) => !is_good,
        (Value::String(word), _) if word.eq_ignore_ascii_case("true") => false,
        (_, Some(code)) => !GOOD_QUALITY.contains(&code),
        (Value::String(word), _) => {
            // A Chinese keyboard types full-width letters.
            let narrow = |letter: char| match letter {
                '！'..='～' => char::from_u32(letter as u32 - 0xfee0).unwrap_or(letter),
                _ => letter,
            };
            let word = word.trim().chars().map(narrow).collect::<String>().to_lowercase();
            !GOOD_WORDS.iter().any(|good| word.starts_with(good))
        }
        _ => false,
    }
}

impl Decoding<'_> {
    pub(super) fn json(&mut self, value: &Value) -> Outcome {
        self.item(value, &Context::default())
    }

    fn item(&mut self, value: &Value, context: &Context) -> Outcome {
        let object = match value {
            Value::Array(all) => {
                let context =
                    Context { is_identified_by_id: is_identified_by_id(all), ..Context::default() };
                return each(all, |one| self.item(one, &context));
            }
            Value::Object(object) => object,
            _ => return Err("its list holds something that is not an object".into()),
        };
        if ["Messages", "Payload", "MessageType", "DataSetWriterId"]
            .iter()
            .any(|key| object.contains_key(*key))
        {
            return self.opc_ua(object);
        }
        match (&value["metrics"], &value["fields"]) {
            (Value::Array(all), _) if all.iter().all(|one| one["fields"].is_object()) => {
                each(all, |one| self.json(one))
            }
            (_, Value::Object(fields)) => self.telegraf(object, fields),
            _ if self.flat(object, context)? => Ok(()),
            _ => Err("it holds no number; subscribe to the topics of measurements only".into()),
        }
    }

    pub(super) fn device_in(&self, object: &Object) -> Option<String> {
        let chosen = self.settings.device_key.as_deref().and_then(|key| find(object, &[key]));
        chosen.or_else(|| find(object, &DEVICE_KEYS)).and_then(text)
    }

    fn telegraf(&mut self, metric: &Object, fields: &Object) -> Outcome {
        let no_tags = Object::new();
        let tags = metric.get("tags").and_then(Value::as_object).unwrap_or(&no_tags);
        let device = self.device_in(tags).or_else(|| self.device_in(metric));
        let at_us = self.time(metric.get("timestamp"))?;
        let tag = |key: &String| tags.get(key).or(metric.get(key)).and_then(text);
        let prefix: String =
            self.settings.signal_tags.iter().filter_map(tag).map(|it| it + "/").collect();
        // The OPC UA input puts its status among the fields, as text such as `OK (0x0)`.
        let is_bad = find(fields, &["quality"]).is_some_and(|quality| {
            is_bad_quality(quality) && !quality.as_str().is_some_and(|text| text.ends_with("(0x0)"))
        });
        let measurement = metric.get("name").and_then(Value::as_str);
        let unit = find(tags, &UNIT_KEYS).and_then(Value::as_str);
        // As in Telegraf itself, another measurement or other tags make another series.
        let mut others: Vec<_> = (tags.iter())
            .filter(|(key, _)| !self.is_key(key) && *key != "host")
            .filter_map(|(key, value)| Some((key, text(value)?)))
            .collect();
        others.sort();
        let others = others.iter().map(|(_, value)| value.as_str());
        let sender = measurement.into_iter().chain(others).collect::<Vec<_>>().join("/");
        let sender = Some(sender.as_str()).filter(|sender| !sender.is_empty());
        let sample = Sample { device: device.as_deref(), at_us, unit, sender, ..Sample::default() };
        let measured = fields.iter().filter(|(field, _)| !field.eq_ignore_ascii_case("quality"));
        each(
            measured.filter_map(|(field, value)| Some((field, number(value)?))),
            |(field, value)| {
                let name = measurement.filter(|_| field == "value").unwrap_or(field);
                let signal = format!("{prefix}{name}");
                let value = if is_bad { f64::NAN } else { value };
                self.add(Sample { signal: Some(&signal), value, ..sample })
            },
        )
    }

    /// Whether a field of that name says when, where or how well, and so measures nothing.
    fn is_key(&self, name: &str) -> bool {
        let chosen = self.settings.device_key.as_deref();
        let keys = DEVICE_KEYS.iter().chain(&TIME_KEYS).chain(&["quality"]).chain(&UNIT_KEYS);
        keys.chain(&chosen).any(|key| key.eq_ignore_ascii_case(name))
    }

    /// Reads an object, and returns whether it had any number. Its `value` is one reading, and any
    /// other numbers beside that are named after it.
    fn flat(&mut self, object: &Object, outer: &Context) -> Outcome<bool> {
        if kepware::is_tag(object) {
            let device = outer.device.as_deref();
            return self.kepware(object, device, outer.path.as_deref(), outer.at_us);
        }
        let id = find(object, &["id"]).and_then(text);
        let label = find(object, &SIGNAL_KEYS).and_then(text);
        let single =
            find(object, &["value"]).filter(|value| number(value).is_some() || value.is_null());
        let identity = label.clone().or(id.clone()).filter(|_| outer.is_identified_by_id);
        let own_device = self.device_in(object);
        let path = match (single, identity) {
            (Some(_), identity) => label.clone().or(identity).or(outer.path.clone()),
            (None, Some(identity)) if own_device.is_none() => {
                Some(join(outer.path.as_deref(), &identity))
            }
            (None, _) => outer.path.clone(),
        };
        let context = Context {
            device: own_device.or_else(|| outer.device.clone()),
            at_us: self.time(find(object, &TIME_KEYS))?.or(outer.at_us),
            is_bad: find(object, &["quality"]).map_or(outer.is_bad, is_bad_quality),
            is_identified_by_id: false,
            path,
        };
        let graded = |value: f64| if context.is_bad { f64::NAN } else { value };
        let sample =
            Sample { device: context.device.as_deref(), at_us: context.at_us, ..Sample::default() };
        let mut outcome = Ok(());
        if let Some(value) = single {
            outcome = self.add(Sample {
                signal: context.path.as_deref(),
                value: graded(number(value).unwrap_or(f64::NAN)),
                unit: find(object, &UNIT_KEYS).and_then(Value::as_str),
                sender: outer.path.as_deref().filter(|_| label.is_some()),
                ..sample
            });
        }
        let (bare_device, bare_signal) = self.message.topic_info.of_bare_value();
        let is_bare = single.is_some() && context.path.is_none();
        let sample = Sample {
            device: sample.device.or(bare_device.filter(|_| is_bare)),
            sender: label.as_deref().filter(|_| single.is_none()),
            ..sample
        };
        let is_unnamed = is_bare && self.message.topic_info.signal.is_none();
        let path = context.path.as_deref().or(is_unnamed.then_some(bare_signal));
        let is_measured = |(key, value): &(&String, &Value)| {
            let is_among = |keys: &[&str]| keys.iter().any(|it| it.eq_ignore_ascii_case(key));
            let is_label = is_among(&SIGNAL_KEYS) && (single.is_some() || value.is_string());
            let is_single = single.is_some() && is_among(&["value"]);
            !(self.is_key(key) || is_among(&OTHER_KEYS) || is_label || is_single)
        };
        let measured: Vec<_> = object.iter().filter(is_measured).collect();
        let mut has_number = single.is_some();
        let others = each(measured, |(key, value)| {
            let path = join(path, key);
            let parts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let is_identified_by_id = value.is_array() && is_identified_by_id(parts);
            each(parts.iter().enumerate(), |(index, part)| {
                if let Some(part) = part.as_object() {
                    let path = Some(path.clone());
                    let inner = Context { path, is_identified_by_id, ..context.clone() };
                    return self.flat(part, &inner).map(|found| has_number |= found);
                }
                let Some(number) = number(part) else { return Ok(()) };
                check_list_length(&path, parts.len())?;
                has_number = true;
                let listed = value.is_array().then(|| format!("{path}/{index}"));
                let signal = listed.as_deref().or(Some(&path));
                self.add(Sample { signal, value: graded(number), ..sample })
            })
        });
        outcome.and(others).map(|()| has_number)
    }
}
