//! `draft_checker`: checks a language model's draft against the code tables and the evidence.
//!
//! One fault discards the whole draft, since a model that invents one thing cannot be trusted on
//! the rest. The ticket then keeps the draft that it had.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CodeTables, CodedBy, Codes, Draft, FIELDS, ReviewFlag};

/// An uncalibrated confidence is capped at this when the model and the lexicon differ.
const DISPUTED: f64 = 0.5;
const MAX_PROSE_CHARS: usize = 400;

/// Matches links and words. Those with a digit may be an order, a part or a reading, and so must be
/// in the evidence.
static FACT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?:[a-z]+://|www\.)\S+|[a-z0-9]+(?:[-_./][a-z0-9]+)*";
    Regex::new(pattern).expect("the pattern is valid")
});

/// What a language model wrote for the report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Prose {
    pub summary: String,
    pub first_check: String,
    /// The ids of the cases and passages that it relies on.
    pub cites: Vec<String>,
}

#[derive(Deserialize)]
struct Proposal {
    is_failure: bool,
    iso14224: BTreeMap<String, Option<Choice>>,
    #[serde(flatten)]
    prose: Prose,
}

#[derive(Deserialize)]
struct Choice {
    code: String,
    /// The ticket's own words that support it.
    quote: String,
}

/// The input of `draft_checker`.
#[derive(Deserialize)]
pub(crate) struct Review {
    #[serde(deserialize_with = "crate::text::rich_text")]
    text: String,
    device_id: Option<String>,
    draft: Draft,
    /// What `knowledge_search` and `sensor_reader` gave, as the model saw it.
    cases: Value,
    sensors: Value,
    proposal: Value,
}

pub(super) fn choices(tables: &CodeTables) -> Value {
    let names = |list| tables.list(list).map(|it| (&it.code, it.name.as_str())).collect::<Value>();
    FIELDS.into_iter().map(|(field, list)| (field, names(list))).collect()
}

/// Returns the model's draft if it passes every check, or else the first draft with the reason.
pub(crate) fn check(review: Review, tables: &CodeTables) -> Draft {
    let accepted = Proposal::deserialize(&review.proposal)
        .map_err(|_| "the model gave none that could be read".to_owned())
        .and_then(|proposal| {
            let codes = codes(&proposal, &review.text, tables)?;
            check_prose(&proposal.prose, &review).map(|()| (codes, proposal))
        });
    let mut draft = Draft { choices: None, ..review.draft };
    match accepted {
        Err(cause) => draft.model_refused = Some(cause),
        Ok((codes, proposal)) => {
            let had = draft.iso14224.failure_mode.as_ref().filter(|mode| mode.code != "UNK");
            let is_disputed = proposal.is_failure != draft.is_failure
                || had.is_some_and(|had| Some(had) != codes.failure_mode.as_ref());
            // A model can find a fault in words that the lexicon lacks, but cannot make them routine.
            draft
                .doubts
                .retain(|doubt| *doubt != ReviewFlag::NotUnderstood || !proposal.is_failure);
            draft.symptom = codes.failure_mode.as_ref().map(|mode| mode.code.clone());
            if is_disputed {
                draft.doubts.push(ReviewFlag::ModelDisagrees);
            }
            if is_disputed && draft.site_code.is_none() {
                draft.confidence = draft.confidence.min(DISPUTED);
            }
            let quotes = proposal.iso14224.get("failure_mode").into_iter().flatten();
            draft.evidence = quotes.map(|choice| choice.quote.clone()).collect();
            draft.is_failure = proposal.is_failure;
            draft.iso14224 = codes;
            draft.coded_by = CodedBy::Model;
            draft.prose = Some(proposal.prose);
        }
    }
    draft
}

fn codes(proposal: &Proposal, ticket: &str, tables: &CodeTables) -> Result<Codes, String> {
    let loosely = |text: &str| text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
    let ticket = loosely(ticket);
    let mut codes = Codes::default();
    let mut entries = BTreeMap::new();
    for ((field, list), code) in FIELDS.into_iter().zip(codes.each()) {
        let Some(Some(choice)) = proposal.iso14224.get(field) else { continue };
        let entry = tables.list(list).find(|entry| entry.code == choice.code);
        let entry = entry.ok_or(format!("its {field} is not in the code tables"))?;
        if !choice.quote.contains(char::is_alphanumeric)
            || !ticket.contains(&loosely(&choice.quote))
        {
            return Err(format!("what it quotes for its {field} is not in the ticket"));
        }
        *code = Some(entry.into());
        entries.insert(list, entry);
    }
    let names_a_failure =
        ["mode", "mechanism", "cause", "detection"].map(|it| entries.contains_key(it));
    match (entries.get("class"), entries.get("mode")) {
        _ if !proposal.is_failure && names_a_failure.contains(&true) => {
            Err("it gives failure codes to what it says is no failure".into())
        }
        (Some(class), Some(mode)) if !tables.suits(class, mode) => {
            Err("its failure_mode does not suit its equipment_class".into())
        }
        _ => Ok(codes),
    }
}

fn check_prose(prose: &Prose, review: &Review) -> Result<(), String> {
    let results = ["cases", "manuals"].map(|kind| review.cases[kind].as_array());
    let results: Vec<_> = results.into_iter().flatten().flatten().collect();
    if !prose.cites.iter().all(|id| results.iter().any(|result| result["id"] == id.as_str())) {
        return Err("it cites a case or a manual that it was not given".into());
    }
    let written = [&prose.summary, &prose.first_check];
    if written.iter().any(|text| text.trim().is_empty() || text.chars().count() > MAX_PROSE_CHARS) {
        return Err(format!(
            "its summary and first check must each have 1 to {MAX_PROSE_CHARS} characters"
        ));
    }
    let readings = review.sensors.to_string();
    let told = ["id", "date", "device_id", "text", "action"];
    let told = results.iter().flat_map(|result| told.map(|field| result[field].as_str())).flatten();
    let given = [review.text.as_str(), &readings].into_iter().chain(review.device_id.as_deref());
    let known: HashSet<_> = given.chain(told).flat_map(facts).collect();
    match written.into_iter().flat_map(|text| facts(text)).all(|fact| known.contains(&fact)) {
        true => Ok(()),
        false => Err("it gives a number, an id or a link that is not in the evidence".into()),
    }
}

fn facts(text: &str) -> Vec<String> {
    let text = text.to_lowercase();
    let pieces = FACT.find_iter(&text).map(|piece| piece.as_str());
    let is_link = |piece: &str| piece.contains("://") || piece.starts_with("www.");
    let facts =
        pieces.filter(|piece| is_link(piece) || piece.contains(|c: char| c.is_ascii_digit()));
    // `85.0` in the readings is `85` in a sentence.
    facts
        .map(|fact| fact.parse().map_or(fact.to_owned(), |number: f64| number.to_string()))
        .collect()
}
