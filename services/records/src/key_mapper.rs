//! Maps the keys of each JSON record to fields, as `columns` maps the columns of a table.

use std::collections::HashMap;

use serde_json::{Map, Value};

use crate::columns::{join, normalize_name};
use crate::dates::{self, DateError, DateOrder};
use crate::{Field, Kind, Options};

pub(crate) struct KeyMapper {
    map: Vec<(String, String)>,
    /// The expected fields, with their aliases normalised.
    fields: Vec<Field>,
    date_order: Option<DateOrder>,
}

impl KeyMapper {
    pub fn new(options: &Options) -> Self {
        let mut fields = options.fields.clone();
        let names = fields.iter_mut().flat_map(|field| field.columns.iter_mut().flatten());
        names.for_each(|name| *name = normalize_name(name));
        Self { map: options.map.clone(), fields, date_order: options.date_order }
    }

    pub fn map_keys(&self, mut record: Value) -> Value {
        let Some(object) = record.as_object_mut() else { return record };
        self.apply_map(object);
        for field in &self.fields {
            let is_mapped = self.map.iter().any(|(name, _)| *name == field.name);
            if !is_mapped && !field.columns.is_empty() && !object.contains_key(&field.name) {
                let keys = keys_by_normalized_name(object);
                let own = [vec![normalize_name(&field.name)]];
                let found = own.iter().chain(&field.columns).find_map(|parts| {
                    let parts: Option<Vec<_>> = parts.iter().map(|part| keys.get(part)).collect();
                    self.take(object, field.kind, &parts?)
                });
                object.extend(found.map(|value| (field.name.clone(), value)));
            }
            if let (Kind::Date, Some(_), Some(Value::String(text))) =
                (field.kind, self.date_order, object.get_mut(&field.name))
                && let Ok(parsed) = dates::read(text, self.date_order)
            {
                *text = parsed.to_string();
            }
        }
        record
    }

    fn apply_map(&self, object: &mut Map<String, Value>) {
        if self.map.is_empty() {
            return;
        }
        let keys = keys_by_normalized_name(object);
        let before = object.clone();
        let key = |name: &str| {
            before.get_key_value(name).map(|(key, _)| key).or(keys.get(&normalize_name(name)))
        };
        let mut moved = Vec::new();
        for (field, column) in &self.map {
            if let Some(key) = key(column) {
                object.shift_remove(key);
                moved.push((field.clone(), before[key].clone()));
            } else if column.is_empty() {
                object.shift_remove(field);
            } else if let Some(parts) = column.split('+').map(key).collect::<Option<Vec<_>>>() {
                let kind = self.fields.iter().find(|known| known.name == *field).map(|f| f.kind);
                let value = self.take(&mut before.clone(), kind.unwrap_or_default(), &parts);
                moved.extend(value.map(|value| (field.clone(), value)));
            }
        }
        object.extend(moved);
    }

    /// Returns the joined value of these keys, if it is not empty. A single key is removed.
    fn take(&self, object: &mut Map<String, Value>, kind: Kind, keys: &[&String]) -> Option<Value> {
        let text = |key: &&String| match object.get(*key) {
            Some(Value::String(text)) => text.clone(),
            Some(plain @ (Value::Number(_) | Value::Bool(_))) => plain.to_string(),
            Some(nested @ (Value::Array(_) | Value::Object(_))) if kind == Kind::Json => {
                nested.to_string()
            }
            _ => String::new(),
        };
        let texts: Vec<_> = keys.iter().map(text).collect();
        let joined = join(kind, &texts.iter().map(String::as_str).collect::<Vec<_>>());
        let is_placeholder =
            kind == Kind::Date && dates::read(&joined, None) == Err(DateError::Placeholder);
        match keys {
            _ if joined.trim().is_empty() || is_placeholder => None,
            [only] => object.shift_remove(*only),
            _ => Some(joined.into()),
        }
    }
}

fn keys_by_normalized_name(object: &Map<String, Value>) -> HashMap<String, String> {
    object.keys().rev().map(|key| (normalize_name(key), key.clone())).collect()
}
