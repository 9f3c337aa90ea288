//! `report_writer`: one report from what the other agents found. It adds no fact of its own.

mod escape;
mod first_check;
mod history;
mod markdown;
mod review;
mod revised;
mod urgency;

use belay_sensors::Sensors;
use serde::{Deserialize, Serialize};

use crate::coding::{Code, CodeTables, CodedBy, Codes, Draft};
use crate::knowledge::search::{Excerpt, SearchResults, SimilarCase};
use crate::language::Language;
use crate::plant::PlantSettings;
use crate::register::Asset;
use crate::ticket::{Gap, ParsedTicket};
use first_check::first_check;
use review::Reason;
pub(crate) use revised::Revision;
use urgency::{Ranking, Urgency};

const MAX_REPEATS: usize = 3;

/// The input of `report_writer`: the ticket, and what each agent found.
#[derive(Deserialize)]
pub(crate) struct ReportInput {
    #[serde(deserialize_with = "crate::text::rich_text")]
    text: String,
    ticket: ParsedTicket,
    draft: Draft,
    /// This and `cases` are None if their branch failed.
    sensors: Option<Sensors>,
    cases: Option<SearchResults>,
    /// What a person did about a safety matter.
    action_taken: Option<String>,
    duplicate_of: Option<String>,
    #[serde(default)]
    duplicates_unchecked: bool,
    /// The value of `is_failure` for a ticket that was not understood. It is false unless the
    /// contract asks for null.
    #[serde(default = "no")]
    if_not_understood: Option<bool>,
}

fn no() -> Option<bool> {
    Some(false)
}

/// The output of the maintenance workflow.
#[derive(Serialize)]
pub(crate) struct Report {
    /// The ticket's words, without markup.
    text: String,
    device_id: Option<String>,
    asset: Option<Asset>,
    reported_at: Option<String>,
    is_whole_day: bool,
    gaps: Vec<Gap>,
    unknown_priority: Option<String>,
    /// The steps that failed, so that the report lacks their part: `sensors` and `cases`.
    unavailable: Vec<&'static str>,
    hazards: Vec<String>,
    action_taken: Option<String>,
    is_failure: Option<bool>,
    iso14224: Codes,
    site_code: Option<String>,
    confidence: f64,
    needs_review: bool,
    review_reasons: Vec<Reason>,
    coded_by: CodedBy,
    /// What a language model wrote, if its draft was used.
    model_summary: Option<String>,
    /// Why its draft was not used.
    model_refused: Option<String>,
    sensors: Sensors,
    similar_cases: Vec<SimilarCase>,
    /// The ids of earlier failures of the same kind, of the same item on the same device.
    repeat_of: Vec<String>,
    duplicate_of: Option<String>,
    manuals: Vec<Excerpt>,
    /// It is None if there was nothing to search, or the search failed.
    search: Option<&'static str>,
    recommendation: Recommendation,
    report: String,
}

#[derive(Serialize)]
struct Recommendation {
    item: Option<String>,
    first_check: String,
    urgency: Urgency,
    urgency_score: i32,
    why: String,
}

impl Language {
    fn name(self, list: &str, code: &Code, tables: &CodeTables) -> String {
        let chinese = tables.resolve(list, &code.code).map(|entry| &entry.chinese_name);
        self.pick(None, chinese.filter(|name| !name.is_empty())).unwrap_or(&code.name).clone()
    }
}

pub(crate) fn write(mut input: ReportInput, plant: &PlantSettings, tables: &CodeTables) -> Report {
    // Readings from any other time say nothing about the ticket.
    if input.ticket.has_unclear_time() {
        input.sensors = Some(Sensors::default());
    }
    let review_reasons = review::reasons(&input, plant.review_below);
    let recommendation = input.recommend(tables);
    let report = markdown::render(&input, &recommendation, &review_reasons, tables);
    let repeat_of = input.repeats().iter().map(|case| case.id.clone()).collect();
    let ReportInput { ticket, draft, sensors, cases, duplicate_of, if_not_understood, .. } = input;
    let failed = [("sensors", sensors.is_none()), ("cases", cases.is_none())];
    let found = cases.unwrap_or_default();
    let search = found.lexical_because.map_or("hybrid", |_| "lexical");
    Report {
        text: input.text,
        is_whole_day: ticket.is_whole_day,
        gaps: ticket.gaps,
        unknown_priority: ticket.unknown_priority,
        unavailable: failed.into_iter().filter_map(|(step, has)| has.then_some(step)).collect(),
        hazards: ticket.hazards,
        action_taken: input.action_taken,
        device_id: ticket.device_id,
        reported_at: ticket.reported_at,
        asset: ticket.asset,
        is_failure: if draft.is_understood() { Some(draft.is_failure) } else { if_not_understood },
        iso14224: draft.iso14224,
        site_code: draft.site_code,
        confidence: draft.confidence,
        needs_review: !review_reasons.is_empty(),
        review_reasons,
        coded_by: draft.coded_by,
        model_summary: draft.prose.map(|prose| prose.summary),
        model_refused: draft.model_refused,
        sensors: sensors.unwrap_or_default(),
        search: (found.history_size + found.passage_count > 0).then_some(search),
        similar_cases: found.cases,
        repeat_of,
        duplicate_of,
        manuals: found.manuals,
        recommendation,
        report,
    }
}

impl ReportInput {
    fn is_abnormal(&self) -> bool {
        self.sensors.as_ref().is_some_and(|sensors| sensors.abnormal == Some(true))
    }

    /// Picks the repeats by the draft's mode, which may come from a correction that the search
    /// cannot know of.
    fn repeats(&self) -> Vec<&SimilarCase> {
        let is_known = self.draft.is_failure && !self.ticket.has_unclear_time();
        let Some(found) = self.cases.as_ref().filter(|_| is_known) else { return Vec::new() };
        let coded = self.draft.iso14224.failure_mode.as_ref().map(|mode| &mode.code);
        let modes = [self.draft.symptom.as_ref(), coded];
        let cases = if found.same_item.is_empty() { &found.repeats } else { &found.same_item };
        let repeats = cases.iter().filter(|case| {
            case.failure_mode.as_ref().is_none_or(|mode| modes.contains(&Some(mode)))
                && self.duplicate_of.as_ref() != Some(&case.id)
        });
        repeats.take(MAX_REPEATS).collect()
    }

    fn recommend(&self, tables: &CodeTables) -> Recommendation {
        let class = self.draft.iso14224.equipment_class.as_ref();
        let class = class.map(|it| self.ticket.language.name("class", it, tables));
        let is_open = self.draft.is_understood() && self.ticket.hazards.is_empty();
        let by_model =
            self.draft.prose.as_ref().filter(|_| is_open).map(|it| it.first_check.as_str());
        let Ranking { urgency, score, why } = urgency::rank(self, tables);
        Recommendation {
            item: [self.ticket.device_id.clone(), class]
                .into_iter()
                .flatten()
                .reduce(|id, class| format!("{id} ({class})")),
            first_check: by_model.unwrap_or_else(|| first_check(self, tables)).to_owned(),
            urgency,
            urgency_score: score,
            why,
        }
    }
}
