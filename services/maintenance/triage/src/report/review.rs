//! Why an engineer should look at a report.

use belay_sensors::{Side, Signal};
use serde::Serialize;

use super::ReportInput;
use crate::coding::{Amount, Claim, Quantity, ReviewFlag};
use crate::language::Language;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Reason {
    LowConfidence,
    SensorsContradict,
    UnclearTime,
    DuplicatesUnchecked,
    #[serde(untagged)]
    Draft(ReviewFlag),
}

pub(super) fn reasons(input: &ReportInput, review_below: f64) -> Vec<Reason> {
    let own = [
        (Reason::LowConfidence, input.draft.confidence < review_below),
        (Reason::SensorsContradict, input.sensors_contradict()),
        (Reason::UnclearTime, input.ticket.has_unclear_time()),
        (Reason::DuplicatesUnchecked, input.duplicates_unchecked),
    ];
    let own = own.into_iter().filter_map(|(reason, holds)| holds.then_some(reason));
    own.chain(input.draft.doubts.iter().copied().map(Reason::Draft)).collect()
}

impl ReportInput {
    /// Whether the signals rule out a fault that the ticket reports, or show one that it does not
    /// report.
    pub(super) fn sensors_contradict(&self) -> bool {
        let signals = self.sensors.as_ref().map_or(&[][..], |sensors| &sensors.signals);
        (self.is_abnormal() && !self.draft.is_failure && self.draft.is_understood())
            || self.draft.claims.iter().any(|claim| is_refuted(*claim, signals))
    }
}

/// A reported fault is refuted only if every signal of its quantity is firm evidence against it.
fn is_refuted(claim: Claim, signals: &[Signal]) -> bool {
    let mut telling =
        signals.iter().filter(|it| Quantity::named_in(&it.name) == Some(claim.quantity));
    let sides: &[Side] = match claim.is {
        Amount::High => &[Side::High],
        Amount::Low => &[Side::Low],
        Amount::Abnormal => &[Side::High, Side::Low],
        Amount::Normal => return telling.any(|signal| signal.abnormal == Some(true)),
    };
    let refutes = |signal: &Signal| sides.iter().all(|side| signal.rules_out.contains(side));
    telling.map(refutes).min() == Some(true)
}

impl Reason {
    pub fn describe(self, language: Language) -> &'static str {
        let (english, chinese) = match self {
            Self::LowConfidence => ("the confidence is low", "置信度低"),
            Self::SensorsContradict => {
                ("the sensors and the ticket differ", "传感器数据与工单不一致")
            }
            Self::UnclearTime => ("the ticket's time is unclear", "工单时间不明"),
            Self::DuplicatesUnchecked => {
                ("it could not be checked for duplicates", "未能检查重复报修")
            }
            Self::Draft(ReviewFlag::NotUnderstood) => {
                ("the ticket was not understood", "未能理解工单内容")
            }
            Self::Draft(ReviewFlag::HistoryUnreadable) => {
                ("the history could not be read", "历史案例无法读取")
            }
            Self::Draft(ReviewFlag::HistoryDisagrees) => (
                "the plant codes such tickets otherwise than they read",
                "历史编码与工单字面不一致",
            ),
            Self::Draft(ReviewFlag::ModelDisagrees) => {
                ("the language model changed the coding", "语言模型改动了编码")
            }
        };
        language.pick(english, chinese)
    }
}
