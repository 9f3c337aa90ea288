//! A file's records as new runs, read on a thread of their own.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use belay_core::RunLine;
use belay_node::{NewRun, RowId, WorkflowView};
use belay_protocol::{Code, Json, TraceParent};
use belay_records::{Error, Field, Kind, Options, Record, RecordError};
use belay_spec::Schema;
use serde_json::Value;
use tokio::sync::mpsc;

use crate::args::Input;

const READ_AHEAD: usize = 256;

/// The records of a file. One that cannot be read comes as its rejection, and an error ends the
/// file.
pub type Inputs = mpsc::Receiver<Result<Result<ParsedRecord, Box<RunLine>>>>;

/// A record that can be sent as a new run.
pub struct ParsedRecord {
    pub new: NewRun,
    /// The whole record, with the columns that the run's input leaves out.
    pub record: Json,
    /// The input's `id`, as text.
    pub own_id: Option<String>,
}

/// Starts to read a file for a workflow.
pub fn read(input: &Input, workflow: &WorkflowView) -> Result<Inputs> {
    let options = Options { fields: fields(workflow)?, ..input.options() };
    let path = input.file.clone();
    let (sender, inputs) = mpsc::channel(READ_AHEAD);
    let shown = input.shown();
    let kept = kept_fields(workflow, &options);
    let sensitive = workflow.sensitive.clone();
    let mut occurrences = Occurrences::default();
    std::thread::spawn(move || {
        let records = belay_records::open(&path, &options)
            .unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        for record in records {
            let next = match record {
                Ok(record) => {
                    Ok(occurrences.admit(masked(record, &sensitive), &shown, kept.as_deref()))
                }
                Err(Error::BadHeader { line, cause }) => Err(anyhow!("{shown}:{line}: {cause}")),
                Err(Error::Io(_)) if shown.starts_with('{') && !path.exists() => Err(anyhow!(
                    "this takes a file; for one input, write: echo 'JSON' | belay run WORKFLOW -"
                )),
                Err(Error::Io(cause)) => Err(cause).context(format!("{shown} cannot be read")),
            };
            if next.is_err() | sender.blocking_send(next).is_err() {
                return;
            }
        }
    });
    Ok(inputs)
}

/// Lists the fields that an input keeps, or returns None if it keeps every column. An export in
/// which only the other columns have changed then gives the same runs again.
fn kept_fields(workflow: &WorkflowView, options: &Options) -> Option<Vec<String>> {
    let keeps_all = workflow.input_schema.as_ref()?.get("x-other-columns")? != false;
    let expected = options.fields.iter().map(|field| field.name.clone());
    (!keeps_all).then(|| expected.chain(options.map.iter().map(|(name, _)| name.clone())).collect())
}

/// Masks the cause of a sensitive cell's error, since it quotes the cell.
fn masked(mut record: Record, sensitive: &[String]) -> Record {
    if let Err(RecordError::InvalidCell { field, cause }) = &mut record.value {
        let marks_it =
            |pointer: &String| pointer.split('/').nth(1).is_none_or(|it| it == field || it == "*");
        if sensitive.iter().any(marks_it) {
            *cause = "the value is not of the field's type; correct it".to_owned();
        }
    }
    record
}

/// How often each record without an id has come so far, by a hash of it. Equal rows are each a run.
#[derive(Default)]
struct Occurrences(HashMap<u64, usize>);

impl Occurrences {
    fn count(&mut self, digest: &str) -> usize {
        let mut hasher = DefaultHasher::new();
        digest.hash(&mut hasher);
        *self.0.entry(hasher.finish()).and_modify(|count| *count += 1).or_insert(1)
    }

    fn admit(
        &mut self,
        record: Record,
        shown: &str,
        kept: Option<&[String]>,
    ) -> Result<ParsedRecord, Box<RunLine>> {
        let source = format!("{shown}:{}", record.line);
        let rejected =
            |cause| Box::new(RunLine::rejected(None, &source, Code::InvalidInput.error(cause)));
        let mut value = record.value.map_err(|error| rejected(error.to_string()))?;
        // Only the text goes on, since the trees of all the runs under way take far more memory.
        let record = Json::of(&value);
        let input = match (&mut value, kept) {
            (Value::Object(fields), Some(kept)) => {
                fields.retain(|name, _| kept.contains(name));
                Json::of(fields)
            }
            _ => record.clone(),
        };
        let own_id = value.get("id").filter(|id| !id.is_null());
        let own_id = own_id.map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned));
        let id =
            own_id.is_none().then(|| RowId::new(&input, |digest| self.count(digest)).to_string());
        Ok(ParsedRecord {
            new: NewRun { input, source, key: None, id, trace: inherited_trace() },
            record,
            own_id,
        })
    }
}

/// What a workflow expects of a file.
pub fn fields(workflow: &WorkflowView) -> Result<Vec<Field>> {
    let schema = workflow.input_schema.as_ref().map(Schema::compile).transpose()?;
    let required = schema.as_ref().map(Schema::required).unwrap_or_default();
    let described = schema.iter().flat_map(Schema::properties);
    let named = required
        .iter()
        .copied()
        .chain(workflow.input_fields.iter().map(String::as_str))
        .chain(["id"]);
    let mut fields: Vec<Field> = Vec::new();
    for (name, facets) in described.chain(named.map(|name| (name, Vec::new()))) {
        let kind = match kind(&facets) {
            // An empty id is no id.
            Kind::Text | Kind::NonEmptyText if name == "id" => Kind::Key,
            kind => kind,
        };
        if fields.iter().all(|field| field.name != name) {
            let columns = Schema::columns(&facets)?;
            fields.push(Field { columns, ..Field::new(name, kind, required.contains(&name)) });
        }
    }
    Ok(fields)
}

/// Chooses how a cell is read from its field's schemas. A cell stays text wherever text is allowed.
fn kind(facets: &[&Value]) -> Kind {
    let keyword = |name: &str| facets.iter().find_map(|facet| facet.get(name));
    let alternatives =
        ["anyOf", "oneOf"].into_iter().filter_map(|name| keyword(name)?.as_array()).flatten();
    let types: Vec<_> =
        (keyword("type").into_iter().chain(alternatives.filter_map(|schema| schema.get("type"))))
            .flat_map(|named| named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice))
            .collect();
    let allows = |name: &str| types.iter().any(|named| *named == name);
    let is_choice_of_numbers = keyword("enum")
        .and_then(Value::as_array)
        .is_some_and(|all| all.iter().all(Value::is_number));
    let is_plain = ["default", "enum", "format", "minLength", "pattern"]
        .iter()
        .all(|name| keyword(name).is_none());
    let is_date = keyword("x-date") == Some(&Value::Bool(true))
        || keyword("format").is_some_and(|format| format == "date" || format == "date-time");
    match () {
        () if is_date => Kind::Date,
        () if is_choice_of_numbers => Kind::Number,
        () if types.is_empty() || allows("string") => {
            if is_plain {
                Kind::Text
            } else {
                Kind::NonEmptyText
            }
        }
        () if allows("number") || allows("integer") => Kind::Number,
        () if allows("boolean") => Kind::Boolean,
        () => Kind::Json,
    }
}

/// The trace that this command is a part of, such as a CI job's.
fn inherited_trace() -> Option<TraceParent> {
    static TRACE: LazyLock<Option<TraceParent>> =
        LazyLock::new(|| TraceParent::parse(std::env::var("TRACEPARENT").ok()?.as_bytes()));
    *TRACE
}
