//! Matches columns to fields: by `--map` first, then by a field's own name, then by its aliases.

use crate::cells::to_half_width;
use crate::dates::{self, DateError, ParsedDate};
use crate::{Field, Kind, Options};

/// One field of the records, and the columns that it can come from.
pub(crate) struct Column {
    pub field: String,
    pub kind: Kind,
    /// The sources in order of preference. The columns of one source are joined.
    pub sources: Vec<Vec<usize>>,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// The caller asked for the field.
    Expected,
    Other,
    /// The column has no header, so a record has it only if its cell is not empty.
    Unnamed,
}

/// Makes names equal whatever their letter case, spaces, `_`, `-` and `.`.
pub(crate) fn normalize_name(name: &str) -> String {
    to_half_width(name).to_lowercase().replace(|c: char| c.is_whitespace() || "_-.".contains(c), "")
}

/// Returns every column name that the options mention, normalised.
pub(crate) fn known_names(options: &Options) -> Vec<String> {
    let mapped = options.map.iter().flat_map(|(_, column)| column.split('+').chain([&**column]));
    let expected = options
        .fields
        .iter()
        .flat_map(|field| field.columns.iter().flatten().chain([&field.name]).map(String::as_str));
    mapped.chain(expected).map(normalize_name).collect()
}

struct Header<'a> {
    names: &'a [&'a str],
    normalized: Vec<String>,
}

impl Header<'_> {
    fn listed(&self) -> String {
        self.names.iter().filter(|name| !name.is_empty()).copied().collect::<Vec<_>>().join(", ")
    }

    /// Returns the column's name with its position, which tells apart columns of the same name.
    fn numbered(&self, index: usize) -> String {
        let name = Some(self.names[index]).filter(|name| !name.is_empty());
        format!("{}_{}", name.unwrap_or("column"), index + 1)
    }

    fn all_named(&self, wanted: &str) -> Vec<usize> {
        let loose = normalize_name(wanted);
        let tests: [&dyn Fn(&usize) -> bool; 3] = [
            &|index| self.names[*index] == wanted,
            &|index| self.normalized[*index] == loose && !loose.is_empty(),
            &|index| self.numbered(*index) == wanted,
        ];
        let found = tests.iter().map(|test| (0..self.names.len()).filter(test).collect::<Vec<_>>());
        found.into_iter().find(|found| !found.is_empty()).unwrap_or_default()
    }

    fn choices(&self, field: &str, among: &[usize]) -> String {
        let choice = |index: &usize| format!("--map '{field}={}'", self.numbered(*index));
        among.iter().map(choice).collect::<Vec<_>>().join(" or ")
    }

    fn only(&self, field: &str, wanted: &str) -> Result<Option<usize>, String> {
        match &self.all_named(wanted)[..] {
            [] => Ok(None),
            [only] => Ok(Some(*only)),
            several => Err(format!(
                "more than one column is named `{wanted}`; choose with {}",
                self.choices(field, several)
            )),
        }
    }

    fn mapped(&self, field: &str, column: &str) -> Result<Vec<usize>, String> {
        let is_one = !self.all_named(column).is_empty();
        let find = |part: &str| {
            self.only(field, part.trim())?.ok_or_else(|| {
                format!("--map names a column `{part}`, and the header has only: {}", self.listed())
            })
        };
        column.split(|c| c == '+' && !is_one).map(find).collect()
    }

    /// SAP names several columns `Description`, so an alias takes the leftmost column that matches.
    fn by_aliases(&self, field: &Field, taken: &[usize], options: &Options) -> Vec<Vec<usize>> {
        let free = |name: &String| {
            self.all_named(name).into_iter().filter(|index| !taken.contains(index)).collect()
        };
        let mut sources: Vec<Vec<usize>> = Vec::new();
        for parts in &field.columns {
            let found: Vec<Vec<usize>> = parts.iter().map(free).collect();
            let source: Option<Vec<_>> = found.iter().map(|all| all.first().copied()).collect();
            let Some(source) = source.filter(|new| !new.is_empty()) else { continue };
            let is_covered = |known: &Vec<usize>| {
                *known == source || (field.kind == Kind::Date && known[..1] == source)
            };
            if sources.iter().any(is_covered) {
                continue;
            }
            if let Some([first, others @ ..]) =
                found.iter().find(|all| all.len() > 1).map(|all| &all[..])
            {
                options.notes.emit(format!(
                    "more than one column is named `{}`, and the leftmost is read; for another, give {}",
                    self.names[*first],
                    self.choices(&field.name, others)
                ));
            }
            sources.push(source);
        }
        sources
    }

    fn describe(&self, column: &Column) -> String {
        let source = |parts: &Vec<usize>| {
            parts.iter().map(|index| self.names[*index]).collect::<Vec<_>>().join(" + ")
        };
        let sources: Vec<_> = column.sources.iter().map(source).collect();
        format!("{} is {}", column.field, sources.join(", or else "))
    }
}

/// Matches a header to the fields. An error means that no row of the table could be used.
pub(crate) fn choose(names: &[&str], options: &Options) -> Result<Vec<Column>, String> {
    let header =
        Header { names, normalized: names.iter().map(|name| normalize_name(name)).collect() };
    let expected = |field: &str, sources| {
        let kind = options.fields.iter().find(|known| known.name == field).map(|known| known.kind);
        let kind = kind.unwrap_or_default();
        Column { field: field.to_owned(), kind, sources, role: Role::Expected }
    };
    let mut columns = Vec::new();
    for (field, column) in options.map.iter().filter(|(_, column)| !column.is_empty()) {
        columns.push(expected(field, vec![header.mapped(field, column)?]));
    }
    let is_mapped = |name: &str| options.map.iter().any(|(field, _)| field == name);
    let mut unmatched = Vec::new();
    for field in options.fields.iter().filter(|field| !is_mapped(&field.name)) {
        match header.only(&field.name, &field.name)? {
            Some(index) => columns.push(expected(&field.name, vec![vec![index]])),
            None => unmatched.push(field),
        }
    }

    let taken: Vec<_> = columns.iter().flat_map(|column| column.sources.concat()).collect();
    let matched_by_name = columns.len();
    for field @ Field { name, .. } in unmatched {
        match header.by_aliases(field, &taken, options) {
            sources if !sources.is_empty() => columns.push(expected(name, sources)),
            _ if field.is_required => {
                return Err(format!(
                    "there is no column `{name}`; choose one with --map {name}=COLUMN from: {}",
                    header.listed()
                ));
            }
            _ => {}
        }
    }
    let chosen: Vec<_> = columns[matched_by_name..].iter().map(|c| header.describe(c)).collect();
    if !chosen.is_empty() {
        options.notes.emit(chosen.join("; "));
    }

    // The parts of a key stay, since the system that they came from needs them back apart.
    let consumed: Vec<_> = (columns.iter())
        .flat_map(|column| match &column.sources[0][..] {
            _ if column.kind == Kind::Date => column.sources.concat(),
            [only] => vec![*only],
            _ => vec![],
        })
        .collect();
    for (index, name) in names.iter().enumerate().filter(|(index, _)| !consumed.contains(index)) {
        let is_free = !is_mapped(name) && columns.iter().all(|column| column.field != *name);
        let role = if name.is_empty() { Role::Unnamed } else { Role::Other };
        let field = if role == Role::Other && is_free {
            (*name).to_owned()
        } else {
            header.numbered(index)
        };
        columns.push(Column {
            field,
            kind: options.other_columns,
            sources: vec![vec![index]],
            role,
        });
    }
    columns.sort_by_key(|column| column.sources[0][0]);
    Ok(columns)
}

/// Joins the cells of one source. The result is empty if they give no value.
pub(crate) fn join(kind: Kind, parts: &[&str]) -> String {
    let filled: Vec<_> = parts.iter().map(|part| part.trim()).filter(|p| !p.is_empty()).collect();
    match (kind, parts) {
        (_, [only]) => (*only).to_owned(),
        (Kind::Key, _) if filled.len() < parts.len() => String::new(),
        (Kind::Key, _) => filled.join("/"),
        (Kind::Date, [day, time]) => match (dates::read(day, None), dates::time_of_day(time)) {
            (Ok(day), Some((time, offset))) => {
                ParsedDate { time: Some(time), offset, ..day }.to_string()
            }
            (Err(DateError::Ambiguous), Some((time, _))) if time != Default::default() => {
                format!("{day} {time}")
            }
            _ => (*day).to_owned(),
        },
        _ => filled.join(" "),
    }
}
