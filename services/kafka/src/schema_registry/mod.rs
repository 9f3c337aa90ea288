//! Reads and writes records in the Schema Registry's wire format.
//!
//! Invariant: a registry that is away holds a caller up once, and briefly. Schemas are fetched on
//! threads of their own, and until one comes its callers are told to try again.

mod api;
mod avro;
mod settings;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use apache_avro::Uuid;
use serde_json::Value;

use crate::lock;
use api::{Api, Schema, SchemaKey};

pub use settings::SchemaRegistrySettings;

/// The first byte of a record whose schema's id follows in four bytes.
const MAGIC_FOR_ID: u8 = 0;
/// The first byte of a header whose schema's GUID follows in sixteen bytes.
const MAGIC_FOR_GUID: u8 = 1;
/// How long a caller waits for a fetch, from when that began.
const PATIENCE: Duration = Duration::from_secs(2);
const ERRORS_LAST: Duration = Duration::from_secs(1);
const LATEST_LASTS: Duration = Duration::from_secs(30);
/// A failure is no longer reported after this time, since nothing here needs the registry then.
const PROBLEMS_LAST: Duration = Duration::from_secs(120);
const MAX_FETCHES: usize = 8;

/// Why a record cannot be read or written.
#[derive(Clone, Debug)]
pub(crate) enum SchemaError {
    /// The fault is in the record or in its schema.
    Unusable(String),
    /// The registry has not answered, so the record must wait.
    Unavailable(String),
}

/// A shared client of the registry, with a cache of its schemas.
#[derive(Clone)]
pub struct SchemaRegistry(Arc<Shared>);

struct Shared {
    api: Api,
    state: Mutex<State>,
    fetched: Condvar,
}

#[derive(Default)]
struct State {
    answers: HashMap<SchemaKey, (Result<Arc<Schema>, SchemaError>, Instant)>,
    /// When each fetch in progress began.
    fetches: HashMap<SchemaKey, Instant>,
    /// Why and when the latest fetch failed, unless the registry has answered since.
    problem: Option<(String, Instant)>,
}

/// Returns a record's key or value as JSON text if it is in the wire format, and otherwise `None`.
/// `header` is the header in which newer serialisers name the schema.
pub(crate) fn decode(
    registry: Option<&SchemaRegistry>,
    bytes: &[u8],
    header: Option<&[u8]>,
) -> Result<Option<Vec<u8>>, SchemaError> {
    let guid = header.and_then(|it| Uuid::from_slice(it.strip_prefix(&[MAGIC_FOR_GUID])?).ok());
    let (key, payload) = match (guid, bytes.split_first_chunk::<5>()) {
        (Some(guid), _) => (SchemaKey::Guid(guid.to_string()), bytes),
        (None, Some(([MAGIC_FOR_ID, id @ ..], payload))) => {
            (SchemaKey::Id(u32::from_be_bytes(*id)), payload)
        }
        _ => return Ok(None),
    };
    let registry = registry.ok_or_else(|| {
        SchemaError::Unusable(format!("it names {key}; add [schema_registry] to belay.toml"))
    })?;
    match &*registry.schema(&key, Duration::MAX)? {
        Schema::Json => Ok(Some(payload.to_vec())),
        Schema::Avro { schema, .. } => match schema.decode(payload) {
            Ok(value) => Ok(Some(value.to_string().into_bytes())),
            Err(cause) => Err(SchemaError::Unusable(format!("it is not Avro of {key}: {cause}"))),
        },
    }
}

impl SchemaRegistry {
    /// Reads the login and the certificates, without connecting. Paths are relative to `project`.
    pub fn new(settings: &SchemaRegistrySettings, project: &Path) -> Result<Self> {
        let api = Api::new(settings, project).context("[schema_registry] cannot be used")?;
        Ok(Self(Arc::new(Shared { api, state: Mutex::default(), fetched: Condvar::new() })))
    }

    /// Says why records wait for the registry on this node, if they do.
    pub fn problem(&self) -> Option<String> {
        let (problem, at) = lock(&self.0.state).problem.clone()?;
        (at.elapsed() < PROBLEMS_LAST).then_some(problem)
    }

    /// Writes a value in Avro, with a subject's latest schema.
    pub(crate) fn encode(&self, subject: &str, value: &Value) -> Result<Vec<u8>, SchemaError> {
        let key = SchemaKey::LatestOf(subject.to_owned());
        let encode = |max_age| match &*self.schema(&key, max_age)? {
            Schema::Avro { id: Some(id), schema } => {
                let payload = schema.encode(value).map_err(|cause| {
                    SchemaError::Unusable(format!("the record does not fit {key}: {cause}"))
                })?;
                Ok([&[MAGIC_FOR_ID][..], &id.to_be_bytes(), &payload].concat())
            }
            _ => Err(SchemaError::Unusable(format!("{key} is not Avro"))),
        };
        // The value may be for a version that was registered a moment ago.
        encode(LATEST_LASTS).or_else(|_| encode(ERRORS_LAST))
    }

    /// Returns a schema. One that is older than `max_age` serves only while the registry is away.
    fn schema(&self, key: &SchemaKey, max_age: Duration) -> Result<Arc<Schema>, SchemaError> {
        let mut state = lock(&self.0.state);
        let is_fresh = |(answer, at): &&(Result<_, _>, Instant)| {
            at.elapsed() < if answer.is_ok() { max_age } else { ERRORS_LAST }
        };
        if let Some((answer, _)) = state.answers.get(key).filter(is_fresh) {
            return answer.clone();
        }
        if !state.fetches.contains_key(key) && state.fetches.len() < MAX_FETCHES {
            state.fetches.insert(key.clone(), Instant::now());
            let shared = self.0.clone();
            let key = key.clone();
            std::thread::spawn(move || shared.fetch(key));
        }
        let began = state.fetches.get(key).filter(|_| state.problem.is_none());
        let patience = began.map_or(Duration::ZERO, |at| PATIENCE.saturating_sub(at.elapsed()));
        let waited =
            self.0.fetched.wait_timeout_while(state, patience, |it| it.fetches.contains_key(key));
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let usable = state.answers.get(key).filter(|it| it.0.is_ok() || is_fresh(it));
        usable.map(|(answer, _)| answer.clone()).unwrap_or_else(|| {
            let problem = state.problem.as_ref().map(|(problem, _)| problem.as_str());
            let cause = problem.unwrap_or("the schema registry has not answered yet");
            Err(SchemaError::Unavailable(cause.to_owned()))
        })
    }
}

impl Shared {
    fn fetch(&self, key: SchemaKey) {
        let answer = self.api.fetch(&key).map(Arc::new);
        let mut state = lock(&self.state);
        let problem = match &answer {
            Err(SchemaError::Unavailable(problem)) => Some((problem.clone(), Instant::now())),
            _ => None,
        };
        match (&state.problem, &problem) {
            (None, Some((problem, _))) => tracing::error!("records wait, as {problem}"),
            (Some(_), None) => tracing::info!("the schema registry answers again"),
            _ => {}
        }
        state.answers.retain(|_, (answer, at)| answer.is_ok() || at.elapsed() < ERRORS_LAST);
        if problem.is_none() || !state.answers.contains_key(&key) {
            state.answers.insert(key.clone(), (answer, Instant::now()));
        }
        state.problem = problem;
        state.fetches.remove(&key);
        self.fetched.notify_all();
    }
}
