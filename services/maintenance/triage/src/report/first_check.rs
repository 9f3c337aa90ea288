//! What to look at first, by the failure mode and the item that the ticket names.

use super::ReportInput;
use crate::coding::CodeTables;
use crate::text::{VAGUE, rows};

const CHECKS: &str = include_str!("../../data/first_checks.tsv");
const ANY: &str = "*";

pub(super) fn first_check(input: &ReportInput, tables: &CodeTables) -> &'static str {
    let draft = &input.draft;
    let situation = match draft.is_failure {
        _ if !input.ticket.hazards.is_empty() => "hazard",
        _ if !draft.is_understood() => "unclear",
        true => VAGUE,
        false if input.is_abnormal() => "readings",
        false => "none",
    };
    let coded = draft.iso14224.failure_mode.as_ref().map(|mode| mode.code.as_str());
    let mode = draft.symptom.as_deref().or(coded).filter(|_| situation == VAGUE);
    let entry = mode.and_then(|mode| tables.resolve("mode", mode));
    let is_mode = |key: &str| mode == Some(key) || entry.is_some_and(|it| it.stands_for(key));
    let find = |fits: &dyn Fn(&str) -> bool, item: &str| {
        rows(CHECKS)
            .find(|row| row[0].split(' ').any(fits) && row[1].split(' ').any(|it| it == item))
    };
    let mut items = draft.items.iter().map(String::as_str).chain([ANY]);
    let row = items.find_map(|item| find(&is_mode, item));
    let row = row.or_else(|| find(&|key| key == situation, ANY));
    row.map_or("", |row| input.ticket.language.pick(row[2], row[3]))
}
