//! The `[kafka]` table of `belay.toml`.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use belay_spec::suggest::InvalidSetting;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MIN_SNAPSHOT_EVERY: u32 = 10;
/// The shortest session timeout. A worker relies on having this long before its tasks are
/// reassigned.
const MIN_SESSION_MS: u64 = 6000;
/// The properties that users may not set, including their aliases in librdkafka. Belay's guarantees
/// depend on its own values for these.
const RESERVED: [&str; 21] = [
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "isolation.level",
    "message.max.bytes",
    "message.timeout.ms",
    "metadata.broker.list",
    "partition.assignment.strategy",
    "partitioner",
    "request.required.acks",
    "transactional.id",
];
/// The endings of the librdkafka properties whose values are secrets.
pub const SECRET_ENDINGS: [&str; 6] =
    ["password", "passphrase", "secret", "key.pem", "oauthbearer.config", "jaas.config"];
const SECRET_FORMS: &str = r#"write { env = "VARIABLE" } or { file = "PATH" }"#;

/// How Belay connects to Kafka, and how it lays out its topics.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct KafkaSettings {
    /// The brokers, as HOST:PORT with commas between. It makes Kafka the log; --kafka overrides it.
    pub brokers: Option<String>,
    /// The prefix of every topic; --namespace overrides it.
    pub namespace: String,
    /// The number of partitions of runs, which limits the orchestrators. The first start fixes it.
    pub partitions: NonZeroU16,
    /// The number of partitions of each new task topic, which limits an agent's workers.
    pub task_partitions: NonZeroU16,
    /// The replicas of each new topic. By default 3, or the number of brokers if that is less.
    pub replication_factor: Option<NonZeroU16>,
    /// The minimum number of records in a partition's log between two snapshots.
    pub snapshot_every: u32,
    /// This table turns TLS on, even if it is empty.
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
    /// Further librdkafka properties, which apply to every client.
    pub properties: BTreeMap<String, Value>,
}

/// The certificates and the key for TLS, as PEM files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate authorities to trust. By default these are the system's.
    pub ca_file: Option<String>,
    pub certificate_file: Option<String>,
    pub key_file: Option<String>,
    pub key_password: Option<Secret>,
}

/// The login to the brokers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sasl {
    pub mechanism: Mechanism,
    /// The user's name, or for OAUTHBEARER the client's id.
    #[serde(alias = "client_id")]
    pub username: String,
    /// The user's password, or for OAUTHBEARER the client's secret.
    #[serde(alias = "client_secret")]
    pub password: Secret,
    /// The address that gives tokens for OAUTHBEARER.
    pub token_url: Option<String>,
    /// The scope that tokens are asked for.
    pub scope: Option<String>,
    /// SASL extensions that go with each token, such as Confluent Cloud's `logicalCluster`.
    #[serde(default)]
    pub extensions: BTreeMap<String, String>,
}

/// The SASL mechanism of the login.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mechanism {
    #[serde(rename = "PLAIN", alias = "plain")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256", alias = "scram-sha-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512", alias = "scram-sha-512")]
    ScramSha512,
    #[serde(rename = "OAUTHBEARER", alias = "oauthbearer")]
    OAuthBearer,
}

/// Where a secret is to be read from. It is never written in the project.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Secret {
    Env(String),
    File(String),
}

/// The value of one librdkafka property.
pub enum Setting {
    Plain(String),
    Secret(Secret),
}

impl Default for KafkaSettings {
    fn default() -> Self {
        Self {
            brokers: None,
            namespace: "belay".to_owned(),
            partitions: NonZeroU16::MIN.saturating_add(3),
            task_partitions: NonZeroU16::MIN.saturating_add(7),
            replication_factor: None,
            snapshot_every: 100_000,
            tls: None,
            sasl: None,
            properties: BTreeMap::new(),
        }
    }
}

impl KafkaSettings {
    /// Lists the librdkafka properties by their dotted names, whether or not those were quoted in
    /// TOML.
    pub fn properties(&self) -> Vec<(String, Setting)> {
        self.properties.iter().flat_map(|(name, value)| flatten(name.clone(), value)).collect()
    }

    /// Lists the environment variables that the secrets are read from.
    pub fn secret_variables(&self) -> Vec<String> {
        let properties = self.properties().into_iter().filter_map(|(_, setting)| match setting {
            Setting::Secret(secret) => Some(secret),
            Setting::Plain(_) => None,
        });
        let secrets = (self.tls.iter().filter_map(|tls| tls.key_password.clone()))
            .chain(self.sasl.iter().map(|sasl| sasl.password.clone()))
            .chain(properties);
        secrets
            .filter_map(|secret| if let Secret::Env(name) = secret { Some(name) } else { None })
            .collect()
    }

    /// Finds the settings that are invalid or unsafe.
    pub fn errors(&self) -> Vec<InvalidSetting> {
        let mut errors = Vec::new();
        let mut report = |key: &str, cause: &str, fix| {
            errors.push(InvalidSetting {
                key: key.to_owned(),
                cause: format!("`{key}` {cause}"),
                fix,
            });
        };
        if self.snapshot_every < MIN_SNAPSHOT_EVERY {
            report("snapshot_every", "is too small", "make it 10 or more");
        }
        if let Some(sasl) = &self.sasl {
            let is_oauth = sasl.mechanism == Mechanism::OAuthBearer;
            let has_options = sasl.scope.is_some() || !sasl.extensions.is_empty();
            match sasl.token_url.as_deref().map(crate::web::parse_url) {
                None if is_oauth => report("mechanism", "is OAUTHBEARER", "add `token_url`"),
                Some(Err(cause)) => report("token_url", &cause.to_string(), "correct it"),
                url if !is_oauth && (url.is_some() || has_options) => {
                    let fix = "remove `token_url`, `scope` and `extensions`, or use OAUTHBEARER";
                    report("mechanism", "uses no tokens", fix);
                }
                _ => {}
            }
        }
        if self.tls.as_ref().is_some_and(Tls::has_half_a_certificate) {
            report(
                "kafka.tls",
                "has half of a client certificate",
                "give both `certificate_file` and `key_file`",
            );
        }
        for (name, setting) in self.properties() {
            let plain = if let Setting::Plain(value) = &setting { Some(value) } else { None };
            if RESERVED.contains(&name.strip_prefix("topic.").unwrap_or(&name)) {
                report(&name, "is set by Belay, whose guarantees rest on it", "remove it");
            } else if plain.is_some() && SECRET_ENDINGS.iter().any(|end| name.ends_with(end)) {
                report(&name, "is a secret, which must not be in the project", SECRET_FORMS);
            } else if name == "session.timeout.ms"
                && plain.and_then(|ms| ms.parse().ok()) < Some(MIN_SESSION_MS)
            {
                report(&name, "is too short for workers to be safe", "make it 6000 or more");
            }
        }
        errors
    }
}

fn flatten(name: String, value: &Value) -> Vec<(String, Setting)> {
    let setting = match (Secret::of(value), value) {
        (Some(secret), _) => Setting::Secret(secret),
        (_, Value::Object(inner)) => {
            return inner
                .iter()
                .flat_map(|(part, value)| flatten(format!("{name}.{part}"), value))
                .collect();
        }
        (_, Value::String(text)) => Setting::Plain(text.clone()),
        (_, other) => Setting::Plain(other.to_string()),
    };
    vec![(name, setting)]
}

impl Tls {
    pub(crate) fn has_half_a_certificate(&self) -> bool {
        self.certificate_file.is_some() != self.key_file.is_some()
    }
}

impl Mechanism {
    /// Returns librdkafka's name for the mechanism.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

impl Secret {
    fn of(value: &Value) -> Option<Self> {
        let (kind, source) = value.as_object().filter(|table| table.len() == 1)?.iter().next()?;
        match (kind.as_str(), source.as_str()?.to_owned()) {
            ("env", name) => Some(Self::Env(name)),
            ("file", path) => Some(Self::File(path)),
            _ => None,
        }
    }
}

/// This is written by hand because serde's message for a wrong type would quote the secret.
impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of(&Value::deserialize(deserializer)?).ok_or_else(|| {
            serde::de::Error::custom(format!("a secret must not be in the project; {SECRET_FORMS}"))
        })
    }
}
