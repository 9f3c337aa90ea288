//! `report_writer`: one report from what the other agents found. It adds no fact of its own.

mod history;
mod markdown;
mod review;

use belay_sensors::Sensors;
use serde::{Deserialize, Serialize};

use crate::coding::{Basis, Code, Codes, Draft, Entry, Tables};
use crate::knowledge::search::{Excerpt, Found, Similar};
use crate::plant::Plant;
use crate::text::rows;
use crate::ticket::{Language, Parsed};
use review::Reason;

/// The machine has stopped, or will soon be damaged.
const PRESSING_MODES: [&str; 8] = ["BRD", "UST", "FTS", "OHE", "LBP", "ELF", "STP", "LOA"];

#[derive(Deserialize)]
pub(crate) struct Findings {
    #[serde(deserialize_with = "crate::text::rich_text")]
    text: String,
    ticket: Parsed,
    draft: Draft,
    /// None where that branch failed.
    sensors: Option<Sensors>,
    cases: Option<Found>,
    /// What a person did about a safety matter.
    action_taken: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Report {
    device_id: Option<String>,
    reported_at: Option<String>,
    is_failure: bool,
    iso14224: Codes,
    site_code: Option<String>,
    confidence: f64,
    needs_review: bool,
    review_reasons: Vec<Reason>,
    coded_by: Basis,
    sensors: Sensors,
    similar_cases: Vec<Similar>,
    /// The ids of earlier failures of the same kind on the same device.
    repeat_of: Vec<String>,
    manuals: Vec<Excerpt>,
    /// None if there was nothing to search, or it could not be searched.
    search: Option<&'static str>,
    recommendation: Recommendation,
    report: String,
}

#[derive(Serialize)]
struct Recommendation {
    item: Option<String>,
    first_check: String,
    urgency: Urgency,
    why: &'static str,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Urgency {
    Immediate,
    High,
    Normal,
    Routine,
}

impl Language {
    fn pick<T>(self, english: T, chinese: T) -> T {
        if self == Self::Zh { chinese } else { english }
    }

    fn name(self, list: &str, code: &Code, tables: &Tables) -> String {
        let chinese = tables.resolve(list, &code.code).map(|entry| &entry.chinese_name);
        self.pick(None, chinese.filter(|name| !name.is_empty())).unwrap_or(&code.name).clone()
    }
}

pub(crate) fn write(findings: Findings, plant: &Plant, tables: &Tables) -> Report {
    let review_reasons = review::reasons(&findings, plant.review_below);
    let recommendation = findings.recommend(&review_reasons, tables);
    let report = markdown::render(&findings, &recommendation, &review_reasons, tables);
    let Findings { ticket, draft, sensors, cases, .. } = findings;
    let found = cases.unwrap_or_default();
    let search = found.lexical_because.map_or("hybrid", |_| "lexical");
    Report {
        device_id: ticket.device_id,
        reported_at: ticket.reported_at,
        is_failure: draft.is_failure,
        iso14224: draft.iso14224,
        site_code: draft.site_code,
        confidence: draft.confidence,
        needs_review: !review_reasons.is_empty(),
        review_reasons,
        coded_by: draft.coded_by,
        sensors: sensors.unwrap_or_default(),
        search: (found.history_size + found.passage_count > 0).then_some(search),
        similar_cases: found.cases,
        repeat_of: found.repeats.into_iter().filter(|_| draft.is_failure).map(|it| it.id).collect(),
        manuals: found.manuals,
        recommendation,
        report,
    }
}

impl Findings {
    fn is_abnormal(&self) -> bool {
        self.sensors.as_ref().is_some_and(|sensors| sensors.abnormal == Some(true))
    }

    fn repeats(&self) -> &[Similar] {
        self.cases.as_ref().filter(|_| self.draft.is_failure).map_or(&[], |found| &found.repeats)
    }

    fn recommend(&self, reasons: &[Reason], tables: &Tables) -> Recommendation {
        let (language, codes) = (self.ticket.language, &self.draft.iso14224);
        let mode = codes.failure_mode.as_ref().and_then(|mode| tables.resolve("mode", &mode.code));
        let (urgency, english, chinese) = match mode {
            _ if !self.ticket.hazards.is_empty() => {
                (Urgency::Immediate, "the ticket speaks of a hazard", "工单涉及安全隐患")
            }
            _ if self.is_abnormal() => {
                (Urgency::High, "the sensors show abnormal readings", "传感器数据异常")
            }
            _ if !self.repeats().is_empty() => (
                Urgency::High,
                "this device has failed in this way before",
                "该设备重复发生同类故障",
            ),
            _ if reasons.contains(&Reason::SensorsContradict) => (
                Urgency::Normal,
                "the sensors do not bear the ticket out",
                "传感器数据与工单描述不符",
            ),
            Some(mode) if mode.stands_for_any(&PRESSING_MODES) => (
                Urgency::High,
                "this kind of failure stops or damages a machine",
                "此类故障会导致停机或损坏设备",
            ),
            _ if self.draft.is_failure => {
                (Urgency::Normal, "a failure is reported", "工单报告了故障")
            }
            _ => (Urgency::Routine, "no failure is reported", "工单未报告故障"),
        };
        let class = codes.equipment_class.as_ref().map(|it| language.name("class", it, tables));
        let by_model = self.draft.prose.as_ref().map(|prose| prose.first_check.as_str());
        Recommendation {
            item: [self.ticket.device_id.clone(), class]
                .into_iter()
                .flatten()
                .reduce(|id, class| format!("{id} ({class})")),
            first_check: by_model.unwrap_or_else(|| self.first_check(mode)).to_owned(),
            urgency,
            why: language.pick(english, chinese),
        }
    }

    fn first_check(&self, mode: Option<&Entry>) -> &'static str {
        let situation = match (self.draft.is_failure, self.is_abnormal()) {
            _ if !self.ticket.hazards.is_empty() => "hazard",
            (true, _) => "UNK",
            (false, true) => "readings",
            (false, false) => "none",
        };
        let check = |fits: &dyn Fn(&str) -> bool| {
            let mut checks = rows(include_str!("../../data/first_checks.tsv"));
            checks.find(|row| row[0].split(' ').any(fits))
        };
        let by_mode =
            mode.filter(|_| situation == "UNK").and_then(|it| check(&|code| it.stands_for(code)));
        let row = by_mode.or_else(|| check(&|key| key == situation));
        row.map_or("", |row| self.ticket.language.pick(row[1], row[2]))
    }
}
