//! What a ticket says that a sensor could bear out.

use serde::{Deserialize, Serialize};

use crate::text::{Stance, Text};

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
    /// In either direction.
    Abnormal,
    Normal,
}

const MARKS: [(Quantity, &[&str]); 6] = [
    (Quantity::Temperature, &["temp", "therm", "温"]),
    (Quantity::Vibration, &["vib", "accel", "振", "震"]),
    (Quantity::Pressure, &["pressure", "压力", "油压"]),
    (Quantity::Flow, &["flow", "流量"]),
    (Quantity::Current, &["current", "amps", "电流"]),
    (Quantity::Level, &["level", "液位", "油位", "水位"]),
];

impl Quantity {
    /// The quantity that a signal's name, or a phrase, speaks of.
    pub fn named_in(words: &str) -> Option<Self> {
        let words = words.to_lowercase();
        MARKS.iter().find(|(_, marks)| marks.iter().any(|mark| words.contains(mark))).map(|it| it.0)
    }
}

pub(super) fn claims(text: &Text) -> Vec<Claim> {
    let claims = text.symptoms.iter().filter_map(|hit| {
        let named = || Quantity::named_in(&text.quote(&hit.span));
        let (quantity, amount) = match hit.code {
            "OHE" => (Quantity::Temperature, Amount::High),
            "VIB" => (Quantity::Vibration, Amount::High),
            "LOO" | "LBP" | "NOO" => (named()?, Amount::Low),
            "HIO" => (named()?, Amount::High),
            "PDE" => (named()?, Amount::Abnormal),
            _ => return None,
        };
        match hit.stance {
            Stance::Stated => Some(Claim { quantity, is: amount }),
            Stance::Denied => Some(Claim { quantity, is: Amount::Normal }),
            Stance::Sought => None,
        }
    });
    claims.fold(Vec::new(), |mut distinct, claim| {
        distinct.extend((!distinct.contains(&claim)).then_some(claim));
        distinct
    })
}
