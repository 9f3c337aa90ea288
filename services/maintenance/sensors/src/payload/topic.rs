//! What a message's topic, or a Kafka record's key, says about its device and signal.

use serde::Deserialize;

/// An MQTT topic filter, in which `{device}` and `{signal}` each stand for one level.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(String);

/// Where a message came from, and the names that this gives its readings.
#[derive(Clone, Copy, Default)]
pub(crate) struct TopicInfo<'a> {
    pub path: &'a str,
    /// The device and the signal are set by a pattern, and take precedence over the payload.
    pub device: Option<&'a str>,
    pub signal: Option<&'a str>,
    /// The Kafka record's key, which is the device if nothing else names one.
    pub key: Option<&'a str>,
}

const ONE_LEVEL: [&str; 3] = ["+", "{device}", "{signal}"];

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let levels = written.strip_suffix("/#").unwrap_or(&written).split('/');
        let is_valid =
            |level: &str| ONE_LEVEL.contains(&level) || !level.contains(['+', '#', '{', '}']);
        if written == "#" || (!written.is_empty() && levels.into_iter().all(is_valid)) {
            return Ok(Self(written));
        }
        Err(format!(
            "`{written}` is not a topic filter; make +, {{device}} and {{signal}} whole levels, and # the last"
        ))
    }
}

impl Pattern {
    pub fn filter(&self) -> String {
        self.0.replace("{device}", "+").replace("{signal}", "+")
    }

    pub fn locate<'a>(&self, topic: &'a str) -> Option<TopicInfo<'a>> {
        let mut topic_info = TopicInfo { path: topic, ..TopicInfo::default() };
        let mut levels = topic.split('/');
        let shared = self.0.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
        for wanted in shared.map_or(&*self.0, |(_group, filter)| filter).split('/') {
            match (wanted, levels.next()) {
                ("#", _) => return Some(topic_info),
                ("{device}", Some(level)) => topic_info.device = Some(level),
                ("{signal}", Some(level)) => topic_info.signal = Some(level),
                (_, Some(level)) if wanted == "+" || wanted == level => {}
                _ => return None,
            }
        }
        levels.next().is_none().then_some(topic_info)
    }
}

impl<'a> TopicInfo<'a> {
    /// A key is a device, or the MQTT topic that a bridge took the record from.
    pub fn of_key(key: &'a str) -> Self {
        let device = Some(key).filter(|key| !key.is_empty() && !key.contains('/'));
        Self { path: key, key: device, ..Self::default() }
    }

    /// Unless a pattern says otherwise, a bare value's path ends in `DEVICE/SIGNAL`.
    pub fn of_bare_value(&self) -> (Option<&'a str>, &'a str) {
        let mut levels = self.path.rsplit('/').filter(|level| !level.is_empty());
        let last = levels.next();
        let before = levels.next();
        let signal = self.signal.or(last.filter(|_| before.is_some() && last != self.device));
        (self.device.or(before).or(self.key), signal.unwrap_or("value"))
    }
}
