//! `case_recorder`: an engineer's correction becomes a labelled case, and an accepted report a
//! case without labels.

use belay_protocol::agent::Failure;
use belay_records::time;
use belay_sensors::failures;
use belay_sensors::plant_file;
use serde::Serialize;
use serde_json::Value;

use super::entry::Signature;
use super::{Accepted, Case, Entry, Labels, Log};
use crate::coding::{self, CodeTables, FIELDS};
use crate::plant::PlantSettings;
use crate::text::without_markup;
use crate::ticket::{as_text, device_in};

const INVALID_CORRECTION: u16 = 120;

/// The input of `case_recorder`.
#[derive(serde::Deserialize)]
pub(crate) struct Request {
    correction: Value,
    /// A correction whose ticket has no id is cited by this.
    run_id: String,
}

/// The output of `case_recorder`.
#[derive(Serialize)]
pub(crate) struct Recorded {
    case_id: String,
    labels: Labels,
}

pub(crate) fn record(
    request: Request,
    log: &Log,
    plant: &PlantSettings,
    tables: &CodeTables,
) -> Result<Recorded, Failure> {
    let case = case(request, plant, tables)
        .map_err(|message| Failure::new(INVALID_CORRECTION, message))?;
    let recorded = Recorded { case_id: case.id.clone(), labels: case.labels.clone() };
    log.append(&[Entry::Correction(case)]).map(|()| recorded).map_err(failures::data_unreadable)
}

fn case(
    Request { correction, run_id }: Request,
    plant: &PlantSettings,
    tables: &CodeTables,
) -> Result<Case, String> {
    let case = subject(&correction, &run_id, plant)?;
    let labels = labels(&correction, tables)?;
    let accepted = correction["accepted"].as_object().map(|_| &correction["accepted"]);
    let accepted = accepted.map(|report| Accepted {
        is_failure: report["is_failure"].as_bool(),
        failure_mode: as_text(&report["iso14224"]["failure_mode"]["code"]),
        duplicate_of: as_text(&report["duplicate_of"]),
    });
    if labels.is_empty() && accepted.is_none() {
        let advice = "give site_code, is_failure or a code such as failure_mode";
        return Err(format!("it corrects nothing; {advice}"));
    }
    let at_ms = jiff::Timestamp::now().as_millisecond();
    let signature = Some(Signature { by: as_text(&correction["by"]), at_ms, run_id });
    Ok(Case { action: as_text(&correction["action"]), labels, accepted, signature, ..case })
}

/// Returns the case that a correction is about, without what it changes.
pub(crate) fn subject(
    correction: &Value,
    run_id: &str,
    plant: &PlantSettings,
) -> Result<Case, String> {
    let cell = |name: &str| as_text(&correction[name]);
    let moment = cell("reported_at").map(|written| {
        time::parse(&written, &plant.calendar())
            .map_err(|unclear| unclear.explain(&written, plant_file::NAME))
    });
    let id = cell("ticket_id").or(cell("id"));
    let text = without_markup(&cell("text").unwrap_or_default());
    let case = Case {
        has_own_id: id.is_some(),
        id: id.unwrap_or_else(|| run_id.to_owned()),
        device_id: cell("device_id").or_else(|| device_in(&text, plant).ok()),
        text,
        ..Case::default()
    };
    let case = case.dated(moment.transpose()?, plant);
    Ok(Case { key: case.key_of(0), ..case })
}

pub(crate) fn labels(correction: &Value, tables: &CodeTables) -> Result<Labels, String> {
    let mut labels = Labels { site_code: as_text(&correction["site_code"]), ..Labels::default() };
    for (field, list) in FIELDS {
        let Some(written) = as_text(&correction[field]) else { continue };
        let entry = tables.named(list, &written).ok_or_else(|| {
            format!("`{written}` is no {field}; choose one of {}", choices(tables.list(list)))
        })?;
        labels.codes.insert(field.to_owned(), entry.code.clone());
    }
    for field in correction["clear"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        if field != "site_code" && FIELDS.iter().all(|(known, _)| *known != field) {
            return Err(format!("`{field}` cannot be cleared; name site_code or an ISO field"));
        }
        if as_text(&correction[field]).is_some() {
            return Err(format!("it both gives and clears {field}; remove one of them"));
        }
        labels.cleared.insert(field.to_owned());
    }
    let entry = |field: &str, list| tables.resolve(list, labels.codes.get(field)?);
    let class = entry("equipment_class", "class");
    let mode = entry("failure_mode", "mode");
    labels.is_failure = correction["is_failure"].as_bool().or(mode.map(|_| true));
    if mode.is_some() && labels.is_failure == Some(false) {
        return Err("it has a failure_mode but is_failure is false; remove one of them".into());
    }
    check_suits(class, mode, tables).map(|()| labels)
}

/// Fails if a class cannot fail in that mode, and lists the modes that it can.
pub(crate) fn check_suits(
    class: Option<&coding::Entry>,
    mode: Option<&coding::Entry>,
    tables: &CodeTables,
) -> Result<(), String> {
    match class.zip(mode) {
        Some((class, mode)) if !tables.suits(class, mode) => {
            let suiting = choices(tables.list("mode").filter(|mode| tables.suits(class, mode)));
            Err(format!(
                "{} does not suit class {}; choose one of {suiting}",
                mode.code, class.code
            ))
        }
        _ => Ok(()),
    }
}

fn choices<'a>(entries: impl Iterator<Item = &'a coding::Entry>) -> String {
    Vec::from_iter(entries.map(|entry| format!("{} ({})", entry.code, entry.name))).join(", ")
}
