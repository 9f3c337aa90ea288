//! What a ticket's own words say, by the lexicon alone.

use super::claims::claims;
use super::tables::{Entry, Tables};
use super::{Basis, Codes, Doubt, Draft, Extent};
use crate::order::OrderType;
use crate::text::{Hit, NEED, Readability, SOME_LEAK, Stance, Text, VAGUE};

/// Equipment that holds the process medium, so that a leak of nothing named is a leak of that.
const PROCESS_CLASSES: [&str; 8] = ["PU", "VA", "PI", "HE", "HB", "VE", "TA", "CO"];
const INSTRUMENTS: [&str; 3] = ["IP", "CL", "FG"];
/// A mode is what the machine does wrong. These tell its state, so any other mode comes first.
const CONDITIONS: [&str; 2] = ["STD", "SER"];
/// Leakage and vibration are mechanisms only when nothing that lies behind them is named.
const SHALLOW_MECHANISMS: [&str; 2] = ["1.1", "1.2"];
const ROUTINE_ACTIVITIES: [&str; 4] = ["3", "7", "8", "9"];
const REPLACE: &str = "1";
const REPAIR: &str = "2";

/// What the verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grounds {
    OneSymptom,
    MixedSymptoms,
    /// Something is wrong, but the words do not say what.
    Vague,
    Denial,
    RoutineWork,
    /// A repair with no fault named: there may well have been one.
    Repair,
    OtherWork,
    /// Only the order's type says that the work is planned.
    PreventiveOrder,
    Nothing,
}

impl Grounds {
    /// Fixed, since without labelled history there is nothing to calibrate on.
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

pub(crate) struct Verdict<'a> {
    pub grounds: Grounds,
    /// In the lexicon's codes, whatever the class.
    pub mode: Option<&'a str>,
    evidence: Vec<String>,
}

pub(crate) fn judge<'a>(text: &Text<'a>) -> Verdict<'a> {
    judge_order(text, None)
}

/// The order's type decides only what the words leave open.
pub(super) fn judge_order<'a>(text: &Text<'a>, order_type: Option<OrderType>) -> Verdict<'a> {
    let verdict = judge_words(text);
    let (grounds, mode) = match (text.readability(), verdict.grounds, order_type) {
        (Readability::Unreadable, ..) => (Grounds::Nothing, None),
        _ if verdict.mode.is_some() => return verdict,
        (
            _,
            Grounds::Repair | Grounds::OtherWork | Grounds::Nothing,
            Some(OrderType::Corrective),
        ) => (Grounds::Vague, Some(VAGUE)),
        (_, Grounds::RoutineWork, Some(OrderType::Corrective)) if renews_a_part(text) => {
            (Grounds::Vague, Some(VAGUE))
        }
        (Readability::Partly, ..) => (Grounds::Nothing, None),
        (_, Grounds::Repair | Grounds::OtherWork, Some(OrderType::Preventive)) => {
            (Grounds::RoutineWork, None)
        }
        (_, Grounds::Nothing, Some(OrderType::Preventive)) => (Grounds::PreventiveOrder, None),
        _ => return verdict,
    };
    Verdict { grounds, mode, evidence: Vec::new() }
}

/// On a corrective order, `fit new belt` is a replacement and no modification.
fn renews_a_part(text: &Text) -> bool {
    let renews =
        |work: &Hit| [REPLACE, REPAIR].contains(&work.code) || text.quote(&work.span) == "fit";
    text.stated("routine").is_empty() && text.stated("activity").iter().any(renews)
}

fn judge_words<'a>(text: &Text<'a>) -> Verdict<'a> {
    let (stated, denied): (Vec<_>, Vec<_>) =
        text.symptoms.iter().partition(|hit| hit.stance == Stance::Stated);
    let activities = text.stated("activity");
    let is_routine = !text.stated("routine").is_empty()
        || activities.first().is_some_and(|work| ROUTINE_ACTIVITIES.contains(&work.code));
    let rank = |hit: &Hit| match hit.code {
        NEED => 3,
        VAGUE => 2,
        code => usize::from(CONDITIONS.contains(&code)),
    };
    let best = stated.iter().map(|hit| rank(hit)).min();
    let telling: Vec<_> = stated.iter().filter(|hit| Some(rank(hit)) == best).collect();

    let (grounds, mode) = match (best, telling.first()) {
        (Some(0 | 1), Some(first)) => {
            let is_mixed = telling.iter().any(|hit| hit.code != first.code);
            (if is_mixed { Grounds::MixedSymptoms } else { Grounds::OneSymptom }, Some(first.code))
        }
        (Some(2), _) => (Grounds::Vague, Some(VAGUE)),
        _ if !text.lacks.is_empty() => (Grounds::Vague, Some(VAGUE)),
        (Some(_), _) if !is_routine => (Grounds::Vague, Some(VAGUE)),
        _ if !denied.is_empty() => (Grounds::Denial, None),
        _ if is_routine => (Grounds::RoutineWork, None),
        _ if activities.iter().any(|work| work.code == REPAIR) => (Grounds::Repair, None),
        _ if !activities.is_empty() => (Grounds::OtherWork, None),
        _ => (Grounds::Nothing, None),
    };
    let spans = stated.iter().map(|hit| &hit.span).chain(&text.lacks).filter(|_| mode.is_some());
    let mode = mode.map(|mode| if mode == SOME_LEAK { kind_of_leak(text) } else { mode });
    Verdict { grounds, mode, evidence: spans.take(10).map(|span| text.quote(span)).collect() }
}

/// A named medium settles it. A general word such as `oil` gives way to `fuel` in `fuel oil`.
fn kind_of_leak<'a>(text: &Text<'a>) -> &'a str {
    let media = text.stated("medium");
    let named = media.iter().find(|medium| medium.code == "ELF").or(media.first());
    let holds_process = items(text).first().is_some_and(|item| PROCESS_CLASSES.contains(item));
    named.map_or(if holds_process { "ELP" } else { "ELU" }, |medium| medium.code)
}

/// The first thing named, and then what it is part of: the pump and the engine in `engine oil pump`.
fn items<'a>(text: &Text<'a>) -> Vec<&'a str> {
    let hits = text.stated("class");
    let mut items = Vec::new();
    for (at, hit) in hits.iter().enumerate() {
        let between = hits[..at].last().map_or(0..0, |last| last.span.end..hit.span.start);
        if !text.is_within_a_name(between) {
            break;
        }
        items.insert(0, hit.code);
    }
    items
}

/// What the text names, for the first check: an accessory, then parts, then the equipment.
fn named_items(text: &Text) -> Vec<String> {
    let hits = [text.stated("accessory"), text.stated("part")].concat();
    let named = hits.iter().map(|hit| hit.code).chain(items(text).first().copied());
    named.take(10).map(str::to_owned).collect()
}

fn extent(text: &Text) -> Option<Extent> {
    let hits = text.stated("extent");
    let is_major = hits.iter().any(|hit| hit.code == "major");
    (!hits.is_empty()).then_some(if is_major { Extent::Major } else { Extent::Minor })
}

/// Returns the class, and a mode that suits it.
pub(super) fn place<'t>(
    text: &Text,
    mode: Option<&str>,
    tables: &'t Tables,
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
    pub fn draft(&self, text: &Text, tables: &Tables) -> Draft {
        let (class, mode) = place(text, self.mode, tables);
        let is_failure = self.mode.is_some();
        let first = |list| {
            let mut hits = text.stated(list);
            hits.sort_by_key(|hit| list == "mechanism" && SHALLOW_MECHANISMS.contains(&hit.code));
            hits.iter().find_map(|hit| tables.resolve(list, hit.code)).map(Into::into)
        };
        let of_failure = |list| first(list).filter(|_| is_failure);
        let is_as_said = self.mode.is_none_or(|said| mode.is_some_and(|it| it.stands_for(said)));
        let most = if is_as_said { 1.0 } else { Grounds::MixedSymptoms.confidence() };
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
            confidence: self.grounds.confidence().min(most),
            coded_by: Basis::Lexicon,
            evidence: self.evidence.clone(),
            claims: claims(text),
            doubts: Vec::from_iter(
                (self.grounds == Grounds::Nothing).then_some(Doubt::NotUnderstood),
            ),
            symptom: self.mode.map(str::to_owned),
            extent: extent(text),
            items: named_items(text),
            ..Draft::default()
        }
    }
}
