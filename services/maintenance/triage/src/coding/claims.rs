//! Finds the statements in a ticket that a sensor could confirm or contradict.

use serde::{Deserialize, Serialize};

use crate::text::{AnalyzedText, Assertion};

/// A physical quantity that both tickets and signals speak of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Quantity {
    Temperature,
    Vibration,
    Pressure,
    Flow,
    Current,
    Level,
}

/// A ticket's statement about a quantity, such as that a temperature is high.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub quantity: Quantity,
    pub is: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Amount {
    High,
    Low,
    /// The quantity is wrong, but the ticket does not say in which direction.
    Abnormal,
    Normal,
}

const KEYWORDS: [(Quantity, &[&str]); 6] = [
    (Quantity::Temperature, &["temp", "therm", "温"]),
    (Quantity::Vibration, &["vib", "accel", "振", "震"]),
    (Quantity::Pressure, &["pressure", "压力", "油压"]),
    (Quantity::Flow, &["flow", "流量"]),
    (Quantity::Current, &["current", "amps", "电流"]),
    (Quantity::Level, &["level", "液位", "油位", "水位"]),
];

impl Quantity {
    /// Returns the quantity that a signal's name, or a phrase, refers to.
    pub fn named_in(words: &str) -> Option<Self> {
        let words = words.to_lowercase();
        KEYWORDS
            .iter()
            .find(|(_, keywords)| keywords.iter().any(|keyword| words.contains(keyword)))
            .map(|it| it.0)
    }
}

/// Returns the Chinese word for what a signal measures, if its name says.
pub fn chinese_quantity(signal: &str) -> Option<&'static str> {
    Some(match Quantity::named_in(signal)? {
        Quantity::Temperature => "温度",
        Quantity::Vibration => "振动",
        Quantity::Pressure => "压力",
        Quantity::Flow => "流量",
        Quantity::Current => "电流",
        Quantity::Level => "液位",
    })
}

pub(super) fn claims(text: &AnalyzedText) -> Vec<Claim> {
    let claims = text.symptoms.iter().filter_map(|mention| {
        let named = || Quantity::named_in(&text.quote(&mention.span));
        let (quantity, amount) = match mention.code {
            "OHE" => (Quantity::Temperature, Amount::High),
            "VIB" => (Quantity::Vibration, Amount::High),
            "LOO" | "LBP" | "NOO" => (named()?, Amount::Low),
            "HIO" => (named()?, Amount::High),
            "PDE" => (named()?, Amount::Abnormal),
            _ => return None,
        };
        match mention.assertion {
            Assertion::Affirmed => Some(Claim { quantity, is: amount }),
            Assertion::Negated => Some(Claim { quantity, is: Amount::Normal }),
            Assertion::Hypothetical => None,
        }
    });
    claims.fold(Vec::new(), |mut distinct, claim| {
        distinct.extend((!distinct.contains(&claim)).then_some(claim));
        distinct
    })
}
