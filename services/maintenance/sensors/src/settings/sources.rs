//! The tables `[sensors.mqtt.NAME]`, `[sensors.kafka.NAME]` and `[sensors.http.NAME]`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Url;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::payload::Pattern;

const LOGIN_IN_ADDRESS: &str = "a login must not be in the address; set `username` and `password`";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MqttSource {
    pub url: Address,
    #[serde(deserialize_with = "some_topics")]
    pub topics: Vec<Pattern>,
    #[serde(default)]
    pub protocol: Protocol,
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// It is off by default, since a rebirth request is the only thing that Belay would send to the
    /// plant.
    #[serde(default)]
    pub request_rebirth: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(crate) enum Protocol {
    #[default]
    #[serde(rename = "5")]
    V5,
    #[serde(rename = "3.1.1")]
    V311,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KafkaSource {
    pub topic: String,
    /// If it is None, the log's brokers and login are used.
    pub brokers: Option<String>,
    tls: Option<Value>,
    sasl: Option<Value>,
    properties: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpSource {
    #[serde(deserialize_with = "web_address")]
    pub url: Url,
    #[serde(default = "usual_interval", deserialize_with = "super::duration")]
    pub every: Duration,
    /// These two stand for `{device}` and `{signal}` in a topic.
    pub device: Option<String>,
    pub signal: Option<String>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    pub ca_file: Option<PathBuf>,
}

fn usual_interval() -> Duration {
    Duration::from_secs(10)
}

fn web_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Url, D::Error> {
    let url = Url::parse(&String::deserialize(deserializer)?).ok();
    match url.filter(|url| ["http", "https"].contains(&url.scheme())) {
        None => {
            Err(D::Error::custom("write the address as http://HOST/PATH, or https://HOST/PATH"))
        }
        Some(url) if url.authority().contains('@') => Err(D::Error::custom(LOGIN_IN_ADDRESS)),
        Some(url) => Ok(url),
    }
}

impl KafkaSource {
    /// Returns its settings in the form of `[kafka]` in `belay.toml`. They are empty if it shares
    /// the log's.
    pub fn connection(&self) -> Map<String, Value> {
        let brokers = self.brokers.clone().map(Value::from);
        let keys = ["brokers", "tls", "sasl", "properties"].into_iter();
        keys.zip([&brokers, &self.tls, &self.sasl, &self.properties])
            .filter_map(|(key, value)| Some((key.to_owned(), value.clone()?)))
            .collect()
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(url: String) -> Result<Self, Self::Error> {
        const FORM: &str = "write the address as mqtt://HOST:1883, or mqtts://HOST:8883 for TLS";
        if url.contains('@') {
            return Err(LOGIN_IN_ADDRESS);
        }
        let (scheme, place) = url.trim_end_matches('/').split_once("://").unwrap_or(("mqtt", &url));
        let (is_tls, usual_port) = match scheme {
            "mqtt" | "tcp" => (false, 1883),
            "mqtts" | "ssl" | "tls" => (true, 8883),
            _ => return Err(FORM),
        };
        let (host, port) = match place.rsplit_once(':').filter(|_| !place.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|_| FORM)?),
            None => (place, usual_port),
        };
        let is_valid = !host.is_empty() && !host.contains(['/', ' ']);
        is_valid.then(|| Self { host: host.to_owned(), port, is_tls }).ok_or(FORM)
    }
}

/// Where a secret is to be read from.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) enum Secret {
    Env(String),
    File(PathBuf),
}

/// It is parsed from any value, since serde's message for a wrong type would quote the secret.
impl TryFrom<Value> for Secret {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match (value["env"].as_str(), value["file"].as_str()) {
            (Some(name), None) => Ok(Self::Env(name.into())),
            (None, Some(path)) => Ok(Self::File(path.into())),
            _ => Err(
                r#"a secret must not be in the project; write { env = "VARIABLE" } or { file = "PATH" }"#,
            ),
        }
    }
}

impl Secret {
    pub fn reveal(&self, project: &Path) -> Result<String> {
        match self {
            Self::Env(name) => std::env::var(name).ok().with_context(|| {
                format!("its password comes from {name}, which is not set; set it")
            }),
            Self::File(file) => {
                let text = std::fs::read_to_string(project.join(file)).with_context(|| {
                    format!("its password comes from {}, which cannot be read", file.display())
                })?;
                Ok(text
                    .trim_start_matches('\u{feff}')
                    .lines()
                    .next()
                    .unwrap_or("")
                    .trim_end()
                    .to_owned())
            }
        }
    }
}

fn some_topics<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Pattern>, D::Error> {
    Some(Vec::deserialize(deserializer)?).filter(|all| !all.is_empty()).ok_or_else(|| {
        D::Error::custom(r#"name at least one topic, such as "plant/{device}/{signal}""#)
    })
}
