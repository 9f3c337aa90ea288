//! Converts between Avro and the JSON that expressions work on.
//!
//! apache-avro reads and writes the bytes. Its own conversion to JSON is not used, because it turns
//! a decimal into a list of bytes and a date into a count of days.

mod from_json;
#[cfg(test)]
mod tests;
mod to_json;

use anyhow::{Result, anyhow, ensure};
use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::Value;

/// A schema, with those that it refers to.
pub(super) struct AvroSchema {
    root: Schema,
    referenced: Vec<Schema>,
}

impl AvroSchema {
    /// Each of the referenced schemas must come after those that it refers to.
    pub fn parse(root: &str, referenced: &[String]) -> Result<Self> {
        let (root, referenced) = Schema::parse_str_with_list(root, referenced)?;
        let schema = Self { root, referenced };
        schema.resolved()?;
        Ok(schema)
    }

    pub fn decode(&self, mut bytes: &[u8]) -> Result<Value> {
        let resolved = self.resolved()?;
        let names = resolved.get_names().clone();
        let reader =
            GenericDatumReader::builder(&self.root).resolved_writer_schemata(resolved).build()?;
        // The library's messages can quote the record, which may hold secrets.
        let value = reader.read_value(&mut bytes);
        let value =
            value.map_err(|_| anyhow!("it is cut short, damaged, or nested over 32 deep"))?;
        ensure!(bytes.is_empty(), "{} bytes are left over", bytes.len());
        to_json::convert(value, &self.root, &names)
    }

    pub fn encode(&self, value: &Value) -> Result<Vec<u8>> {
        let resolved = self.resolved()?;
        let value = from_json::convert(value, &self.root, resolved.get_names())?;
        let writer = GenericDatumWriter::builder(&self.root)
            .resolved_schemata(resolved)
            .validate(false)
            .build()?;
        Ok(writer.write_value_to_vec(value)?)
    }

    fn resolved(&self) -> Result<ResolvedSchema<'_>> {
        Ok(ResolvedSchema::new_with_schemata(self.referenced.iter().chain([&self.root]).collect())?)
    }
}

/// Returns the type that a name stands for, or any other schema as it is.
fn definition<'a>(schema: &'a Schema, names: &NamesRef<'a>) -> &'a Schema {
    match schema {
        Schema::Ref { name } => names.get(name).copied().unwrap_or(schema),
        _ => schema,
    }
}
