//! Classifies a ticket by the lexicon alone.

use super::claims::claims;
use super::tables::{CodeTables, Entry};
use super::{CodedBy, Codes, Draft, ReviewFlag, Severity};
use crate::order::OrderType;
use crate::text::{AnalyzedText, Assertion, Mention, NEED, Readability, SOME_LEAK, VAGUE};

/// These classes hold the process medium, so a leak that names no medium is a leak of that.
const PROCESS_CLASSES: [&str; 8] = ["PU", "VA", "PI", "HE", "HB", "VE", "TA", "CO"];
const INSTRUMENTS: [&str; 3] = ["IP", "CL", "FG"];
/// These modes describe a machine's condition and not its behaviour, so any other mode takes
/// precedence.
const CONDITIONS: [&str; 2] = ["STD", "SER"];
/// Leakage and vibration are mechanisms only when nothing that lies behind them is named.
const SHALLOW_MECHANISMS: [&str; 2] = ["1.1", "1.2"];
const ROUTINE_ACTIVITIES: [&str; 4] = ["3", "7", "8", "9"];
pub(crate) const REPLACE: &str = "1";
const REPAIR: &str = "2";

/// What the verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Basis {
    OneSymptom,
    MixedSymptoms,
    /// Something is wrong, but the words do not say what.
    Vague,
    Denial,
    RoutineWork,
    /// The ticket asks for a repair and names no fault, though there may well have been one.
    Repair,
    OtherWork,
    /// Only the order's type says that the work is planned.
    PreventiveOrder,
    Nothing,
}

impl Basis {
    /// The values are fixed, since without labelled history there is nothing to calibrate on.
    fn confidence(self) -> f64 {
        match self {
            Self::Denial | Self::RoutineWork => 0.9,
            Self::OneSymptom | Self::OtherWork => 0.8,
            Self::MixedSymptoms | Self::PreventiveOrder => 0.6,
            Self::Repair => 0.5,
            Self::Vague => 0.4,
            Self::Nothing => 0.0,
        }
    }
}

/// The lexicon's classification of a ticket.
pub(crate) struct Verdict<'a> {
    pub basis: Basis,
    /// The failure mode in the lexicon's codes, before it is made to suit the class.
    pub mode: Option<&'a str>,
    evidence: Vec<String>,
}

pub(crate) fn classify<'a>(text: &AnalyzedText<'a>) -> Verdict<'a> {
    classify_order(text, None)
}

/// The order's type decides only what the words leave open.
pub(super) fn classify_order<'a>(
    text: &AnalyzedText<'a>,
    order_type: Option<OrderType>,
) -> Verdict<'a> {
    let verdict = classify_words(text);
    let (basis, mode) = match (text.readability(), verdict.basis, order_type) {
        (Readability::Unreadable, ..) => (Basis::Nothing, None),
        _ if verdict.mode.is_some() => return verdict,
        (_, Basis::Repair | Basis::OtherWork | Basis::Nothing, Some(OrderType::Corrective)) => {
            (Basis::Vague, Some(VAGUE))
        }
        (_, Basis::RoutineWork, Some(OrderType::Corrective)) if renews_a_part(text) => {
            (Basis::Vague, Some(VAGUE))
        }
        (Readability::Partly, ..) => (Basis::Nothing, None),
        (_, Basis::Repair | Basis::OtherWork, Some(OrderType::Preventive)) => {
            (Basis::RoutineWork, None)
        }
        (_, Basis::Nothing, Some(OrderType::Preventive)) => (Basis::PreventiveOrder, None),
        _ => return verdict,
    };
    Verdict { basis, mode, evidence: Vec::new() }
}

/// On a corrective order, `fit new belt` is a replacement and no modification.
fn renews_a_part(text: &AnalyzedText) -> bool {
    let renews =
        |work: &Mention| [REPLACE, REPAIR].contains(&work.code) || text.quote(&work.span) == "fit";
    text.affirmed("routine").is_empty() && text.affirmed("activity").iter().any(renews)
}

fn classify_words<'a>(text: &AnalyzedText<'a>) -> Verdict<'a> {
    let (affirmed, denied): (Vec<_>, Vec<_>) =
        text.symptoms.iter().partition(|mention| mention.assertion == Assertion::Affirmed);
    let activities = text.affirmed("activity");
    let is_routine = !text.affirmed("routine").is_empty()
        || activities.first().is_some_and(|work| ROUTINE_ACTIVITIES.contains(&work.code));
    let rank = |mention: &Mention| match mention.code {
        NEED => 3,
        VAGUE => 2,
        code => usize::from(CONDITIONS.contains(&code)),
    };
    let best = affirmed.iter().map(|mention| rank(mention)).min();
    let strongest: Vec<_> = affirmed.iter().filter(|mention| Some(rank(mention)) == best).collect();

    let (basis, mode) = match (best, strongest.first()) {
        (Some(0 | 1), Some(first)) => {
            let is_mixed = strongest.iter().any(|mention| mention.code != first.code);
            (if is_mixed { Basis::MixedSymptoms } else { Basis::OneSymptom }, Some(first.code))
        }
        (Some(2), _) => (Basis::Vague, Some(VAGUE)),
        _ if !text.malfunctions.is_empty() => (Basis::Vague, Some(VAGUE)),
        (Some(_), _) if !is_routine => (Basis::Vague, Some(VAGUE)),
        _ if !denied.is_empty() => (Basis::Denial, None),
        _ if is_routine => (Basis::RoutineWork, None),
        _ if activities.iter().any(|work| work.code == REPAIR) => (Basis::Repair, None),
        _ if !activities.is_empty() => (Basis::OtherWork, None),
        _ => (Basis::Nothing, None),
    };
    let spans = affirmed
        .iter()
        .map(|mention| &mention.span)
        .chain(&text.malfunctions)
        .filter(|_| mode.is_some());
    let mode = mode.map(|mode| if mode == SOME_LEAK { kind_of_leak(text) } else { mode });
    Verdict { basis, mode, evidence: spans.take(10).map(|span| text.quote(span)).collect() }
}

/// Returns a leak's mode, by the medium that is named. In `fuel oil`, `fuel` takes precedence over
/// `oil`.
fn kind_of_leak<'a>(text: &AnalyzedText<'a>) -> &'a str {
    let media = text.affirmed("medium");
    let named = media.iter().find(|medium| medium.code == "ELF").or(media.first());
    let holds_process = items(text).first().is_some_and(|item| PROCESS_CLASSES.contains(item));
    named.map_or(if holds_process { "ELP" } else { "ELU" }, |medium| medium.code)
}

/// Returns the first equipment that is named, and then what it is part of: the pump and the engine
/// in `engine oil pump`.
fn items<'a>(text: &AnalyzedText<'a>) -> Vec<&'a str> {
    let mentions = text.affirmed("class");
    let mut items = Vec::new();
    for (at, mention) in mentions.iter().enumerate() {
        let between = mentions[..at].last().map_or(0..0, |last| last.span.end..mention.span.start);
        if !text.is_within_a_name(between) {
            break;
        }
        items.insert(0, mention.code);
    }
    items
}

/// Returns what the text names, for the first check: an accessory, then parts, then the equipment.
fn named_items(text: &AnalyzedText) -> Vec<String> {
    let mentions = [text.affirmed("accessory"), text.affirmed("part")].concat();
    let named = mentions.iter().map(|mention| mention.code).chain(items(text).first().copied());
    named.take(10).map(str::to_owned).collect()
}

fn extent(text: &AnalyzedText) -> Option<Severity> {
    let mentions = text.affirmed("extent");
    let is_major = mentions.iter().any(|mention| mention.code == "major");
    (!mentions.is_empty()).then_some(if is_major { Severity::Major } else { Severity::Minor })
}

/// Returns the class, and a mode that suits it.
pub(super) fn class_and_mode<'t>(
    text: &AnalyzedText,
    mode: Option<&str>,
    tables: &'t CodeTables,
) -> (Option<&'t Entry>, Option<&'t Entry>) {
    let items: Vec<_> = items(text).iter().filter_map(|it| tables.resolve("class", it)).collect();
    let Some(mode) = mode else { return (items.first().copied(), None) };
    let as_said = tables.resolve("mode", mode);
    let suited = items.iter().find(|class| as_said.is_some_and(|mode| tables.suits(class, mode)));
    let class = match items.first() {
        // A wrong reading is a failure of the machine that the instrument serves, named or not.
        Some(item) if item.stands_for_any(&INSTRUMENTS) && mode == "AIR" => suited,
        first => first,
    };
    (class.copied(), tables.suiting(class.copied(), mode))
}

impl Verdict<'_> {
    pub fn draft(&self, text: &AnalyzedText, tables: &CodeTables) -> Draft {
        let (class, mode) = class_and_mode(text, self.mode, tables);
        let is_failure = self.mode.is_some();
        let first = |list| {
            let mut mentions = text.affirmed(list);
            mentions.sort_by_key(|mention| {
                list == "mechanism" && SHALLOW_MECHANISMS.contains(&mention.code)
            });
            mentions.iter().find_map(|mention| tables.resolve(list, mention.code)).map(Into::into)
        };
        let of_failure = |list| first(list).filter(|_| is_failure);
        let is_as_said = self.mode.is_none_or(|said| mode.is_some_and(|it| it.stands_for(said)));
        let most = if is_as_said { 1.0 } else { Basis::MixedSymptoms.confidence() };
        Draft {
            is_failure,
            iso14224: Codes {
                equipment_class: class.map(Into::into),
                failure_mode: mode.map(Into::into),
                mechanism: of_failure("mechanism"),
                cause: of_failure("cause"),
                detection_method: of_failure("detection"),
                activity: first("activity"),
            },
            confidence: self.basis.confidence().min(most),
            coded_by: CodedBy::Lexicon,
            evidence: self.evidence.clone(),
            claims: claims(text),
            doubts: Vec::from_iter(
                (self.basis == Basis::Nothing).then_some(ReviewFlag::NotUnderstood),
            ),
            symptom: self.mode.map(str::to_owned),
            extent: extent(text),
            items: named_items(text),
            ..Draft::default()
        }
    }
}
