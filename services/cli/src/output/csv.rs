//! Results as CSV, for a spreadsheet or another system's import.
//!
//! Invariant: no text becomes a formula. As OWASP advises, text is quoted, and gets a `'` in front
//! if a spreadsheet could start a formula with it.

use anyhow::{Result, ensure};
use belay_core::RunLine;
use belay_node::WorkflowView;
use belay_protocol::Json;
use belay_protocol::text::printable;
use clap::ValueEnum;
use serde_json::Value;

const ABOUT_THE_RUN: [&str; 4] = ["source", "run_id", "status", "message"];
const FORMULA_STARTS: &str = "=+-@＝＋－＠";
/// Excel holds 32,767 UTF-16 units in a cell, and spills the rest into cells that nothing guards.
const MAX_CELL_UNITS: usize = 32_000;
/// Without this mark, Excel reads UTF-8 as the system's own encoding.
const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Dialect {
    #[default]
    Comma,
    /// With decimal commas, as Excel expects in much of Europe
    Semicolon,
}

/// Writes a row for each run, under a header.
pub struct Csv {
    dialect: Dialect,
    columns: Vec<Column>,
    has_started: bool,
    has_seen_output: bool,
}

struct Column {
    heading: String,
    /// The cell shows the first of these paths that has a value. Each starts with `input`, `output`
    /// or one of [`ABOUT_THE_RUN`].
    paths: Vec<Vec<String>>,
    /// Whether the user named this column, and no run has had it yet.
    may_be_misspelt: bool,
}

impl Csv {
    /// Takes the chosen columns, or else the workflow's own, or else the fields of its output.
    pub fn new(dialect: Dialect, chosen: &[String], workflow: &WorkflowView) -> Result<Self> {
        let listed = if chosen.is_empty() { &workflow.csv_columns } else { chosen };
        let mut columns = Vec::new();
        for written in listed {
            let (heading, paths) = written.split_once('=').unwrap_or((written, written));
            ensure!(
                !paths.trim().is_empty(),
                "the column `{written}` has no path; write HEADING=PATH"
            );
            let heading = heading.trim().to_owned();
            let paths = paths.split('|').map(path).collect();
            columns.push(Column { heading, paths, may_be_misspelt: !chosen.is_empty() });
        }
        if columns.is_empty() {
            columns = usual_columns(&workflow.output_fields);
        }
        Ok(Self { dialect, columns, has_started: false, has_seen_output: false })
    }

    /// Writes a row without its line feed. The first row comes with the header, so a refused file
    /// prints none.
    pub fn row(&mut self, line: &RunLine, source: &str, input: Option<&Json>) -> String {
        let waits = line.waiting.iter().map(belay_node::requests::cause);
        let message: Vec<_> = line.error.iter().map(ToString::to_string).chain(waits).collect();
        let about: [Value; 4] = [
            source.into(),
            line.run_id.clone().into(),
            line.status.name().into(),
            message.join("; ").into(),
        ];
        let output = line.output.value();
        let dialect = self.dialect;
        self.has_seen_output |= !output.is_null();
        let follow = |path: &Vec<String>| {
            let root = match ABOUT_THE_RUN.iter().position(|name| *name == path[0]) {
                Some(index) => &about[index],
                None if path[0] == "input" => input?.value(),
                None => Some(output).filter(|output| !output.is_null())?,
            };
            find(root, &path[1..])
        };
        let cells = self.columns.iter_mut().map(|column| {
            let found: Vec<_> = column.paths.iter().filter_map(follow).collect();
            column.may_be_misspelt &= found.is_empty();
            dialect.cell(found.iter().find(|value| !value.is_null()).unwrap_or_default())
        });
        let row = dialect.line(cells);
        match std::mem::replace(&mut self.has_started, true) {
            true => row,
            false => format!("{}\n{row}", self.header()),
        }
    }

    /// Warns of columns that no run had, and prints the header if there was no row.
    pub fn finish(&self) -> Result<()> {
        for column in self.columns.iter().filter(|c| c.may_be_misspelt && self.has_seen_output) {
            let path = column.paths[0].join(".");
            super::note(format_args!("No run has `{path}`, so its column is empty."));
        }
        if self.has_started { Ok(()) } else { super::print(self.header()) }
    }

    fn header(&self) -> String {
        let headings = self.columns.iter().map(|column| quoted(&column.heading));
        format!("{BYTE_ORDER_MARK}{}", self.dialect.line(headings))
    }
}

/// Splits a column's path. A bare name is a field of the output.
fn path(written: &str) -> Vec<String> {
    let mut steps: Vec<_> = written.trim().split('.').map(str::to_owned).collect();
    if !["input", "output"].iter().chain(&ABOUT_THE_RUN).any(|root| *root == steps[0]) {
        steps.insert(0, "output".to_owned());
    }
    steps
}

fn usual_columns(output_fields: &[String]) -> Vec<Column> {
    let column = |heading: &str, path: &[&str]| Column {
        heading: heading.to_owned(),
        paths: vec![path.iter().map(|step| (*step).to_owned()).collect()],
        may_be_misspelt: false,
    };
    let fields = output_fields.iter().map(|name| match ABOUT_THE_RUN.contains(&&**name) {
        true => column(&format!("output.{name}"), &["output", name]),
        false => column(name, &["output", name]),
    });
    let whole = output_fields.is_empty().then(|| column("output", &["output"]));
    ABOUT_THE_RUN.iter().map(|name| column(name, &[name])).chain(fields).chain(whole).collect()
}

/// Follows a path, or returns None if it leads nowhere. What lies under a null, or past a list's
/// end, is null.
fn find(value: &Value, path: &[String]) -> Option<Value> {
    let Some((step, rest)) = path.split_first() else { return Some(value.clone()) };
    match value {
        Value::Null => Some(Value::Null),
        Value::Array(items) if step == "*" => items.iter().map(|item| find(item, rest)).collect(),
        Value::Array(items) => {
            find(items.get(step.parse::<usize>().ok()?).unwrap_or_default(), rest)
        }
        // A column's name, such as `Functional Loc.`, may have dots of its own.
        Value::Object(fields) => (1..=path.len())
            .find_map(|taken| find(fields.get(&path[..taken].join("."))?, &path[taken..])),
        _ => None,
    }
}

impl Dialect {
    /// Writes a whole table, without its last line feed.
    pub fn table(self, headings: &[&str], rows: impl Iterator<Item = Vec<Value>>) -> String {
        let header = self.line(headings.iter().map(|heading| quoted(heading)));
        let rows = rows.map(|row| self.line(row.iter().map(|value| self.cell(value))));
        Vec::from_iter([format!("{BYTE_ORDER_MARK}{header}")].into_iter().chain(rows)).join("\n")
    }

    fn line(self, cells: impl Iterator<Item = String>) -> String {
        let line = cells.collect::<Vec<_>>().join(if self == Self::Comma { "," } else { ";" });
        // Readers skip an empty line.
        if line.is_empty() { "\"\"\r".to_owned() } else { line + "\r" }
    }

    fn cell(self, value: &Value) -> String {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match value {
            Value::Null => String::new(),
            Value::Number(_) if self == Self::Semicolon => value.to_string().replace('.', ","),
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            Value::Array(items)
                if !items.iter().any(|item| item.is_array() || item.is_object()) =>
            {
                let items = items.iter().filter(|item| !item.is_null());
                quoted(&items.map(plain).collect::<Vec<_>>().join("; "))
            }
            _ => quoted(&plain(value)),
        }
    }
}

fn quoted(text: &str) -> String {
    let mut text = printable(&text.replace("\r\n", "\n").replace('\r', "\n"));
    let mut units = 0;
    if let Some((end, _)) = text.char_indices().find(|(_, c)| {
        units += c.len_utf16();
        units > MAX_CELL_UNITS
    }) {
        text.replace_range(end.., "…");
    }
    let is_risky = text.starts_with(['\t', '\n'])
        || text.trim_start().starts_with(|c| FORMULA_STARTS.contains(c));
    let guard = if is_risky && !is_negative_number(&text) { "'" } else { "" };
    if text.is_empty() { text } else { format!("\"{guard}{}\"", text.replace('"', "\"\"")) }
}

/// Whether a text is only a negative number, which needs no guard. A table's numbers are often read
/// as text.
fn is_negative_number(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.strip_prefix('-').is_some_and(|rest| rest.splitn(2, ['.', ',']).all(is_digits))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_never_starts_a_formula_and_numbers_stay_numbers() {
        for (value, expected) in [
            (json!("=1+2\";=1+2"), "\"'=1+2\"\";=1+2\""),
            (json!("+49 30 1234"), "\"'+49 30 1234\""),
            (json!("-2+3"), "\"'-2+3\""),
            (json!("- seal"), "\"'- seal\""),
            (json!("@SUM(A1)"), "\"'@SUM(A1)\""),
            (json!("＝1"), "\"'＝1\""),
            (json!("  =1"), "\"'  =1\""),
            (json!("\tx"), "\"'\tx\""),
            (json!("\r=1"), "\"'\n=1\""),
            (json!("\0=1"), "\"\u{fffd}=1\""),
            (json!(["=1", null, 2]), "\"'=1; 2\""),
            (json!([-1, -2]), "\"'-1; -2\""),
            (json!(-12.5), "-12.5"),
            (json!("-12.5"), "\"-12.5\""),
            (json!("泵, a=b\nc"), "\"泵, a=b\nc\""),
        ] {
            assert_eq!(Dialect::Comma.cell(&value), expected);
        }
        assert_eq!(Dialect::Semicolon.cell(&json!(-12.5)), "-12,5");
        let long = quoted(&"😀".repeat(20_000));
        assert!(long.encode_utf16().count() < 32_767 && long.ends_with("😀…\""));
    }

    #[test]
    fn paths_reach_into_lists_and_names_with_dots() {
        let value = json!({"cases": [{"id": "A"}, {"id": "B"}], "mode": null, "Loc.": 1});
        for (path, expected) in [
            ("cases.*.id", Some(json!(["A", "B"]))),
            ("cases.1.id", Some(json!("B"))),
            ("cases.2.id", Some(json!(null))),
            ("mode.code", Some(json!(null))),
            ("Loc.", Some(json!(1))),
            ("cases.0.di", None),
        ] {
            let steps: Vec<_> = path.split('.').map(str::to_owned).collect();
            assert_eq!(find(&value, &steps), expected, "{path}");
        }
    }
}
