//! `case_recorder`: an engineer's correction becomes a labelled case.

use belay_protocol::agent::Failure;
use belay_records::time;
use belay_sensors::failures;
use belay_sensors::plant_file;
use serde::Serialize;
use serde_json::Value;

use super::{Case, Entry, Labels, Log};
use crate::coding::{CodeTables, FIELDS};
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
    let cell = |name: &str| as_text(&correction[name]);
    let moment = cell("reported_at").map(|written| {
        time::parse(&written, &plant.calendar())
            .map_err(|unclear| unclear.explain(&written, plant_file::NAME))
    });
    let id = cell("ticket_id").or(cell("id"));
    let text = without_markup(&cell("text").unwrap_or_default());
    let case = Case {
        has_own_id: id.is_some(),
        id: id.unwrap_or(run_id),
        device_id: cell("device_id").or_else(|| device_in(&text, plant).ok()),
        text,
        action: cell("action"),
        labels: labels(&correction, tables)?,
        ..Case::default()
    };
    let case = case.dated(moment.transpose()?, plant);
    Ok(Case { key: case.key_of(0), ..case })
}

fn labels(correction: &Value, tables: &CodeTables) -> Result<Labels, String> {
    let mut labels = Labels { site_code: as_text(&correction["site_code"]), ..Labels::default() };
    for (field, list) in FIELDS {
        let Some(written) = as_text(&correction[field]) else { continue };
        let entry = tables.named(list, &written).ok_or_else(|| {
            let codes: Vec<_> = tables.list(list).map(|entry| entry.code.as_str()).collect();
            format!("`{written}` is no {field}; choose one of {}", codes.join(", "))
        })?;
        labels.codes.insert(field.to_owned(), entry.code.clone());
    }
    let entry = |field: &str, list| tables.resolve(list, labels.codes.get(field)?);
    let class = entry("equipment_class", "class");
    let mode = entry("failure_mode", "mode");
    labels.is_failure = correction["is_failure"].as_bool().or(mode.map(|_| true));
    match (class, mode) {
        (_, Some(_)) if labels.is_failure == Some(false) => {
            Err("it has a failure_mode but is_failure is false; remove one of them".into())
        }
        (Some(class), Some(mode)) if !tables.suits(class, mode) => {
            let suiting = tables.list("mode").filter(|mode| tables.suits(class, mode));
            let codes: Vec<_> = suiting.map(|mode| mode.code.as_str()).collect();
            Err(format!(
                "{} does not suit class {}; choose one of {}",
                mode.code,
                class.code,
                codes.join(", ")
            ))
        }
        _ if labels.is_empty() => {
            Err("it corrects nothing; give site_code, is_failure or a code such as failure_mode"
                .into())
        }
        _ => Ok(labels),
    }
}
