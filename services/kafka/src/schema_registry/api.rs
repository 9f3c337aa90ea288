//! Fetches schemas from the registry's REST API.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use openssl::pkey::PKey;
use reqwest::blocking::Client;
use reqwest::{Identity, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::avro::AvroSchema;
use super::{SchemaError, SchemaRegistrySettings};
use crate::properties::read_secret;
use crate::settings::Tls;
use crate::web::{self, Endpoint};

const MAX_REFERENCES: usize = 256;

/// How a schema is asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum SchemaKey {
    Id(u32),
    Guid(String),
    LatestOf(String),
}

/// A schema that the registry has.
pub(super) enum Schema {
    /// The id is known only for a subject's schema.
    Avro { id: Option<u32>, schema: Box<AvroSchema> },
    /// A record with a JSON Schema is plain JSON after its prefix.
    Json,
}

#[derive(Deserialize)]
struct Reply {
    id: Option<u32>,
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

pub(super) struct Api {
    endpoint: Endpoint,
    login: Option<(String, String)>,
}

impl Api {
    /// Reads the secrets and the certificates. Paths are relative to `project`.
    pub fn new(settings: &SchemaRegistrySettings, project: &Path) -> Result<Self> {
        let password = settings.password.as_ref().map(|it| read_secret("password", it, project));
        let tls = settings.tls.as_ref();
        let authorities = tls.and_then(|tls| tls.ca_file.as_ref()).map(|file| {
            web::read_authorities(&project.join(file))
                .with_context(|| format!("`ca_file` names {file}"))
        });
        let endpoint = Endpoint {
            url: web::parse_url(&settings.url)?,
            authorities: authorities.transpose()?,
            identity: tls.map(|tls| read_identity(tls, project)).transpose()?.flatten(),
        };
        Ok(Self { endpoint, login: settings.username.clone().zip(password.transpose()?) })
    }

    pub fn fetch(&self, key: &SchemaKey) -> Result<Schema, SchemaError> {
        let client = self.endpoint.client().map_err(unavailable)?;
        let reply = match key {
            SchemaKey::Id(id) => self.get(&client, &["schemas", "ids", &id.to_string()], key)?,
            SchemaKey::Guid(guid) => self.get(&client, &["schemas", "guids", guid], key)?,
            SchemaKey::LatestOf(subject) => {
                self.get(&client, &["subjects", subject, "versions", "latest"], key)?
            }
        };
        match reply.kind.as_deref().unwrap_or("AVRO") {
            "AVRO" => {}
            "JSON" => return Ok(Schema::Json),
            other => {
                let cause =
                    format!("{key} is of the type {other:.20}, and Belay reads Avro and JSON");
                return Err(SchemaError::Unusable(cause));
            }
        }
        let mut referenced = Vec::new();
        self.fetch_references(&client, &reply, &mut HashSet::new(), &mut referenced)?;
        let schema = AvroSchema::parse(&reply.schema, &referenced)
            .map_err(|cause| SchemaError::Unusable(format!("{key} is not valid Avro: {cause}")))?;
        Ok(Schema::Avro { id: reply.id, schema: Box::new(schema) })
    }

    /// Collects the schemas that a schema refers to, each after those that it refers to itself.
    fn fetch_references(
        &self,
        client: &Client,
        of: &Reply,
        seen: &mut HashSet<Reference>,
        texts: &mut Vec<String>,
    ) -> Result<(), SchemaError> {
        for reference @ Reference { subject, version } in of.references.iter().flatten() {
            if seen.len() > MAX_REFERENCES {
                let cause = format!("the schema refers to over {MAX_REFERENCES} others");
                return Err(SchemaError::Unusable(cause));
            }
            if seen.insert(reference.clone()) {
                let path = ["subjects", subject, "versions", &version.to_string()];
                let reply = self.get(client, &path, &format!("version {version} of {subject}"))?;
                self.fetch_references(client, &reply, seen, texts)?;
                // Two subjects may hold the same type.
                if !texts.contains(&reply.schema) {
                    texts.push(reply.schema);
                }
            }
        }
        Ok(())
    }

    fn get(
        &self,
        client: &Client,
        path: &[&str],
        what: &dyn fmt::Display,
    ) -> Result<Reply, SchemaError> {
        let mut url = self.endpoint.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        // Records outlive the version that their schema refers to.
        if matches!(path, ["subjects", .., version] if *version != "latest") {
            url.query_pairs_mut().append_pair("deleted", "true");
        }
        let request = client
            .get(url)
            .header("accept", "application/vnd.schemaregistry.v1+json, application/json");
        let request =
            self.login.iter().fold(request, |it, (name, secret)| it.basic_auth(name, Some(secret)));
        let (status, body) = web::exchange(request).map_err(unavailable)?;
        // A proxy's 404, or the registry's own for a wrong path, says nothing about the schema.
        let is_about_the_schema = || {
            serde_json::from_slice(&body)
                .is_ok_and(|it: Value| it.is_object() && it["error_code"] != 404)
        };
        match status {
            StatusCode::OK => serde_json::from_slice(&body)
                .map_err(|_| unavailable("its answer is not a schema; check `url`")),
            StatusCode::NOT_FOUND | StatusCode::UNPROCESSABLE_ENTITY if is_about_the_schema() => {
                Err(SchemaError::Unusable(format!("the schema registry does not have {what}")))
            }
            _ => Err(unavailable(format!("it answered {status}"))),
        }
    }
}

fn unavailable(cause: impl fmt::Display) -> SchemaError {
    SchemaError::Unavailable(format!("the schema registry cannot be used: {cause:#}"))
}

/// The HTTP client takes a key only in PKCS #8 and unencrypted, so other forms are converted.
fn read_identity(tls: &Tls, project: &Path) -> Result<Option<Identity>> {
    let (Some(certificate), Some(key)) = (&tls.certificate_file, &tls.key_file) else {
        return Ok(None);
    };
    let read =
        |file| std::fs::read(project.join(file)).with_context(|| format!("{file} cannot be read"));
    let password = tls.key_password.as_ref().map(|it| read_secret("key_password", it, project));
    let password = password.transpose()?.unwrap_or_default();
    let parsed = PKey::private_key_from_pem_passphrase(&read(key)?, password.as_bytes())
        .with_context(|| format!("{key} is not a key in PEM, or `key_password` is wrong"))?;
    Ok(Some(Identity::from_pkcs8_pem(&read(certificate)?, &parsed.private_key_to_pem_pkcs8()?)?))
}

impl fmt::Display for SchemaKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "schema {id}"),
            Self::Guid(guid) => write!(f, "schema {guid}"),
            Self::LatestOf(subject) => write!(f, "the schema of subject {subject}"),
        }
    }
}
