//! The `[schema_registry]` table of `belay.toml`.

use belay_spec::suggest::InvalidSetting;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::settings::{Secret, Tls};
use crate::web::parse_url;

/// A Schema Registry with Confluent's API, for records in its wire format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SchemaRegistrySettings {
    pub url: String,
    /// The name for basic authentication. On Confluent Cloud it is the API key.
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// The certificates for an address with https, if the system's authorities do not suffice.
    pub tls: Option<Tls>,
}

impl SchemaRegistrySettings {
    /// Finds the settings that are invalid or unsafe.
    pub fn errors(&self) -> Vec<InvalidSetting> {
        let mut errors = Vec::new();
        let mut report = |key: &str, cause: &str, fix| {
            let cause = format!("`{key}` under [schema_registry] {cause}");
            errors.push(InvalidSetting { key: key.to_owned(), cause, fix });
        };
        match parse_url(&self.url) {
            Err(cause) => {
                report(
                    "url",
                    &cause.to_string(),
                    "give the address alone, as https://registry.example",
                );
            }
            Ok(url) if url.scheme() == "http" && self.tls.is_some() => {
                report("tls", "has no effect on an address with http", "use https, or remove it");
            }
            Ok(_) => {}
        }
        if self.username.is_some() != self.password.is_some() {
            let key = if self.username.is_some() { "username" } else { "password" };
            report(key, "is half of a login", "give both `username` and `password`");
        }
        if self.tls.as_ref().is_some_and(Tls::has_half_a_certificate) {
            let fix = "give both `certificate_file` and `key_file`";
            report("tls", "has half of a client certificate", fix);
        }
        errors
    }
}
