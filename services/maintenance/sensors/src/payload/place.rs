//! What a message's topic, or a Kafka record's key, says about its device and signal.

use serde::Deserialize;

/// An MQTT topic filter, in which `{device}` and `{signal}` each stand for one level.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(String);

#[derive(Clone, Copy, Default)]
pub(crate) struct Place<'a> {
    pub path: &'a str,
    /// These two are set by a pattern, and count before anything in the payload.
    pub device: Option<&'a str>,
    pub signal: Option<&'a str>,
    /// The device, if nothing else names one.
    pub key: Option<&'a str>,
}

const ONE_LEVEL: [&str; 3] = ["+", "{device}", "{signal}"];

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let levels = written.strip_suffix("/#").unwrap_or(&written).split('/');
        let is_sound =
            |level: &str| ONE_LEVEL.contains(&level) || !level.contains(['+', '#', '{', '}']);
        if written == "#" || (!written.is_empty() && levels.into_iter().all(is_sound)) {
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

    pub fn locate<'a>(&self, topic: &'a str) -> Option<Place<'a>> {
        let mut place = Place { path: topic, ..Place::default() };
        let mut levels = topic.split('/');
        let shared = self.0.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
        for wanted in shared.map_or(&*self.0, |(_group, filter)| filter).split('/') {
            match (wanted, levels.next()) {
                ("#", _) => return Some(place),
                ("{device}", Some(level)) => place.device = Some(level),
                ("{signal}", Some(level)) => place.signal = Some(level),
                (_, Some(level)) if wanted == "+" || wanted == level => {}
                _ => return None,
            }
        }
        levels.next().is_none().then_some(place)
    }
}

impl<'a> Place<'a> {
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
