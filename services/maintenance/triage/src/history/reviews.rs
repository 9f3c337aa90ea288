//! What people have made of a report: who accepted it, and what they changed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::History;
use crate::coding::{Codes, FIELDS};
use crate::knowledge::{Case, Labels, correction};
use crate::report::Revision;
use crate::ticket::as_text;

const MAX_SITE_CODES: usize = 500;
const MAX_CODE_CHARS: usize = 200;
/// A ticket that reports no failure has none of these.
const FAILURE_FIELDS: [&str; 4] = ["failure_mode", "mechanism", "cause", "detection_method"];

/// The fields of a report that a person can correct.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Coding {
    /// It is null if the ticket was not understood.
    pub is_failure: Option<bool>,
    /// The six ISO 14224 fields.
    pub iso14224: Codes,
    /// The code in the plant's own catalogue.
    pub site_code: Option<String>,
}

/// One time that a person accepted or corrected a report.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Review {
    /// Who it was, if the correction says.
    pub by: Option<String>,
    /// When it was recorded.
    pub at_ms: Option<i64>,
    /// The run of `correct` that recorded it, and wrote it back.
    pub run_id: Option<String>,
    /// Each field that was changed, with its new code, or null if it was cleared.
    pub changes: Map<String, Value>,
    /// What was done about the ticket.
    pub action: Option<String>,
}

/// What the history knows of a ticket.
#[derive(Default)]
pub struct Standing<'a> {
    /// Its reviews, oldest first.
    pub reviews: &'a [Review],
    /// Whether an import says that its work is done.
    pub is_closed: bool,
    /// What was done, by its latest review or its import.
    pub action: Option<&'a str>,
}

/// The codes that a person can choose among.
#[derive(Serialize, JsonSchema)]
pub struct CodeLists {
    /// The list of each ISO 14224 field.
    iso14224: BTreeMap<&'static str, Vec<ListedCode>>,
    /// The site codes in the history, the commonest first.
    site_codes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct ListedCode {
    code: String,
    name: String,
    chinese_name: String,
    /// The failure modes that suit an equipment class. Other codes have none.
    modes: Vec<String>,
}

impl Review {
    pub(super) fn of(case: &Case) -> Self {
        let signature = case.signature.as_ref();
        Self {
            by: signature.and_then(|it| it.by.clone()),
            at_ms: signature.map(|it| it.at_ms),
            run_id: signature.map(|it| it.run_id.clone()),
            changes: changes_in(&case.labels),
            action: case.action.clone(),
        }
    }
}

fn changes_in(labels: &Labels) -> Map<String, Value> {
    let mut changes = Map::new();
    // A failure mode says by itself that there was a failure.
    let is_failure = labels.is_failure.filter(|_| !labels.codes.contains_key("failure_mode"));
    changes.extend(is_failure.map(|it| ("is_failure".to_owned(), it.into())));
    changes.extend(labels.codes.iter().map(|(field, code)| (field.clone(), code.as_str().into())));
    changes.extend(labels.site_code.as_deref().map(|it| ("site_code".to_owned(), it.into())));
    changes.extend(labels.cleared.iter().map(|field| (field.clone(), Value::Null)));
    changes
}

impl Coding {
    /// Returns each field's code, by the name that a correction gives it.
    pub fn by_field(&self) -> Map<String, Value> {
        let codes = self.iso14224.clone().each().map(|it| it.take().map(|it| it.code));
        let mut fields = Map::from_iter([("is_failure".to_owned(), self.is_failure.into())]);
        fields.extend(FIELDS.iter().zip(codes).map(|(it, code)| (it.0.to_owned(), code.into())));
        fields.insert("site_code".to_owned(), self.site_code.clone().into());
        fields
    }
}

impl History {
    /// Returns the key of the case that a correction with these fields is about.
    pub fn case_key(&self, subject: &Value) -> Result<String, String> {
        correction::subject(subject, "", &self.plant).map(|case| case.key)
    }

    /// Looks up the reviews and the import of a ticket's case.
    pub fn standing(&self, key: &str) -> Standing<'_> {
        let Some(versions) = self.cases.get(key) else { return Standing::default() };
        let imported = versions.imported.as_ref();
        Standing {
            reviews: &versions.reviews,
            is_closed: imported.is_some_and(|it| it.action.is_some() || it.repair.is_some()),
            action: versions.corrected.iter().chain(imported).find_map(|it| it.action.as_deref()),
        }
    }

    /// Returns a report's coding with all its corrections.
    pub fn corrected(&self, key: &str, drafted: &Coding) -> Coding {
        match self.cases.get(key).and_then(|versions| versions.corrected.as_ref()) {
            Some(case) => self.apply(&case.labels, drafted.clone()),
            None => drafted.clone(),
        }
    }

    /// Returns a whole report with its corrections and who made them, if anybody has reviewed it.
    pub fn revised_report(&self, key: &str, report: &Value) -> Option<Value> {
        let reviews = Some(self.standing(key).reviews).filter(|it| !it.is_empty())?;
        let drafted = &Coding::deserialize(report).ok()?;
        let corrected = &self.corrected(key, drafted);
        let tables = &self.vocabulary.tables;
        Some(
            Revision { drafted, corrected, reviews, tables, calendar: self.calendar() }
                .apply(report),
        )
    }

    /// Looks up the reviews and the import of the ticket that has this id of its own.
    pub fn standing_of_id(&self, id: &str) -> Standing<'_> {
        self.standing(&Case { id: id.to_owned(), has_own_id: true, ..Case::default() }.key_of(0))
    }

    /// Checks the changes that a person asks for, in which null clears a field. Returns the coding
    /// that results, and the fields of a correction that has only what differs from `present`.
    pub fn revise(
        &self,
        present: &Coding,
        changes: &Map<String, Value>,
    ) -> Result<(Coding, Map<String, Value>), String> {
        let tables = &self.vocabulary.tables;
        let before = present.by_field();
        let mut fields = Map::new();
        let mut cleared = Vec::new();
        for (field, value) in changes {
            let Some(old) = before.get(field) else {
                let known = Vec::from_iter(before.keys().map(String::as_str)).join(", ");
                return Err(format!("a report has no field `{field}`; choose among {known}"));
            };
            let new = self.code_of(field, value)?;
            if new.is_null() && !old.is_null() {
                cleared.push(field.as_str());
            } else if new != *old {
                fields.insert(field.clone(), new);
            }
        }
        if !cleared.is_empty() {
            fields.insert("clear".to_owned(), cleared.into());
        }
        let labels = correction::labels(&fields.clone().into(), tables)?;
        let entry = |field: &str, list| {
            let old = before[field].as_str().filter(|_| !labels.cleared.contains(field));
            tables.resolve(list, labels.codes.get(field).map(String::as_str).or(old)?)
        };
        let revised = self.apply(&labels, present.clone());
        if revised.is_failure != Some(false) {
            let class = entry("equipment_class", "class");
            correction::check_suits(class, entry("failure_mode", "mode"), tables)?;
        } else if let Some(field) = FAILURE_FIELDS.iter().find(|it| fields.contains_key(**it)) {
            return Err(format!("only a failure has a {field}; set is_failure to true as well"));
        }
        Ok((revised, fields))
    }

    /// Lists the codes that a correction may give.
    pub fn code_lists(&self) -> CodeLists {
        let tables = &self.vocabulary.tables;
        let listed = |list| {
            let codes = tables.list(list).map(|entry| {
                let modes = tables.list("mode");
                let modes = modes.filter(|mode| list == "class" && tables.suits(entry, mode));
                ListedCode {
                    code: entry.code.clone(),
                    name: entry.name.clone(),
                    chinese_name: entry.chinese_name.clone(),
                    modes: modes.map(|mode| mode.code.clone()).collect(),
                }
            });
            codes.collect()
        };
        let mut site_codes = Vec::from_iter(&self.site_codes);
        site_codes.sort_by_key(|(_, count)| Reverse(**count));
        CodeLists {
            iso14224: FIELDS.into_iter().map(|(field, list)| (field, listed(list))).collect(),
            site_codes: site_codes.iter().take(MAX_SITE_CODES).map(|it| it.0.clone()).collect(),
        }
    }

    /// Puts a value in the form that a report has. An unknown code is left for the correction's own
    /// check to refuse.
    fn code_of(&self, field: &str, value: &Value) -> Result<Value, String> {
        if field == "is_failure" {
            let answer = value.as_bool().or_else(|| value.as_str()?.parse().ok());
            return answer
                .map(Value::from)
                .ok_or_else(|| "is_failure must be true or false".into());
        }
        let written = as_text(value);
        let is_blank = value.is_null() || value.is_string();
        if written.as_ref().map_or(!is_blank, |it| it.chars().count() > MAX_CODE_CHARS) {
            return Err(format!("{field} must be null, or up to {MAX_CODE_CHARS} characters"));
        }
        let list = FIELDS.into_iter().find(|(name, _)| *name == field).map(|(_, list)| list);
        let entry = list.zip(written.as_ref());
        let entry = entry.and_then(|(list, written)| self.vocabulary.tables.named(list, written));
        Ok(entry.map(|entry| entry.code.clone()).or(written).into())
    }

    fn apply(&self, labels: &Labels, mut coding: Coding) -> Coding {
        coding.iso14224.correct(labels, &self.vocabulary.tables);
        coding.is_failure = labels.is_failure.or(coding.is_failure);
        if coding.is_failure == Some(false) {
            coding.iso14224.clear_failure();
        }
        Coding { site_code: labels.site_code_over(coding.site_code), ..coding }
    }
}
