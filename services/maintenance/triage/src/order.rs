//! An order's type and priority, which each maintenance system spells in its own way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Whether work repairs a fault or is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OrderType {
    Corrective,
    Preventive,
}

/// How urgent the person who raised a ticket said that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Priority {
    Emergency,
    High,
    Normal,
    Low,
}

/// A plant's own spellings of each value. If it gives any, they replace all the usual ones.
pub(crate) type Spellings<T> = BTreeMap<T, Vec<String>>;

const ORDER_TYPES: [(OrderType, &str); 2] = [
    (
        OrderType::Corrective,
        "PM01,M2,CM,EM,BD,corrective,breakdown,emergency,reactive,unplanned,故障维修,故障,抢修,纠正性维修",
    ),
    (
        OrderType::Preventive,
        "PM02,PM03,PM,PPM,preventive,preventative,planned,scheduled,预防性维修,预防性维护,计划检修,保养",
    ),
];
const PRIORITIES: [(Priority, &str); 4] = [
    (
        Priority::Emergency,
        "1,P1,very high,highest,emergency,immediate,critical,urgent,紧急,特急,非常高",
    ),
    (Priority::High, "2,P2,high,高"),
    (Priority::Normal, "3,P3,medium,normal,中,一般,普通"),
    (Priority::Low, "4,5,P4,P5,low,very low,lowest,低"),
];

impl OrderType {
    pub fn read(written: &str, own: &Spellings<Self>) -> Option<Self> {
        read(written, own, &ORDER_TYPES)
    }
}

impl Priority {
    pub fn read(written: &str, own: &Spellings<Self>) -> Option<Self> {
        read(written, own, &PRIORITIES)
    }
}

/// Exports often put the description after the code, as in `1-Very high`, so the code is tried too.
fn read<T: Copy>(written: &str, own: &Spellings<T>, usual: &[(T, &str)]) -> Option<T> {
    let mut spellings = Vec::new();
    for (value, names) in own {
        spellings.extend(names.iter().map(|name| (name.as_str(), *value)));
    }
    for (value, names) in usual.iter().filter(|_| own.is_empty()) {
        spellings.extend(names.split(',').map(|name| (name, *value)));
    }
    let find = |written: &str| spellings.iter().find(|it| it.0.eq_ignore_ascii_case(written));
    let code = written.split(|c: char| !c.is_alphanumeric()).next();
    find(written).or_else(|| find(code?)).map(|(_, value)| *value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plants_own_spellings_replace_the_usual_ones() {
        let usual = Spellings::new();
        let own = Spellings::from([(Priority::Emergency, vec!["5".to_owned()])]);
        for (written, spellings, expected) in [
            ("1-Very high", &usual, Some(Priority::Emergency)),
            ("VERY LOW", &usual, Some(Priority::Low)),
            ("10", &usual, None),
            ("5", &own, Some(Priority::Emergency)),
            ("1", &own, None),
        ] {
            assert_eq!(Priority::read(written, spellings), expected, "{written}");
        }
    }
}
