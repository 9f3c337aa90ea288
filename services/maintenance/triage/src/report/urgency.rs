//! How soon a ticket should be dealt with, as a score from 0 to 100 to sort the day's work by.

use belay_sensors::Finding;
use serde::Serialize;

use super::ReportInput;
use crate::coding::{CodeTables, Severity};
use crate::order::Priority;
use crate::register::Criticality;

/// In these modes the machine has stopped, or will soon be damaged.
const SEVERE_MODES: [&str; 9] = ["BRD", "UST", "FTS", "FRO", "OHE", "LBP", "ELF", "STP", "LOA"];
const MINOR_MODES: [&str; 1] = ["SER"];
const HAZARD: i32 = 100;
const HIGH: i32 = 60;
const NORMAL: i32 = 25;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Urgency {
    Immediate,
    High,
    Normal,
    Routine,
}

pub(super) struct Ranking {
    pub urgency: Urgency,
    pub score: i32,
    pub why: String,
}

/// Points, and the reason for them in English and in Chinese.
type Factor = (i32, &'static str, &'static str);

pub(super) fn rank(input: &ReportInput, tables: &CodeTables) -> Ranking {
    let language = input.ticket.language;
    if !input.ticket.hazards.is_empty() {
        let why = language.pick("the ticket speaks of a hazard", "工单涉及安全隐患").into();
        return Ranking { urgency: Urgency::Immediate, score: HAZARD, why };
    }
    let may_be_failure = input.draft.is_failure || !input.draft.is_understood();
    let mut factors = vec![severity(input, tables)];
    factors.extend(priority(input).into_iter().chain(sensors(input)));
    if may_be_failure {
        factors.extend([extent(input), criticality(input), repeat(input)].into_iter().flatten());
    }
    let floor = match input.ticket.priority {
        Some(Priority::Emergency) => HIGH,
        _ if input.is_past_a_limit() => HIGH,
        _ if may_be_failure => NORMAL,
        _ => 0,
    };
    let score = factors.iter().map(|factor| factor.0).sum::<i32>().clamp(floor, HAZARD - 1);
    let urgency = match score {
        HIGH.. => Urgency::High,
        NORMAL.. => Urgency::Normal,
        _ => Urgency::Routine,
    };
    let reasons = factors.iter().map(|(_, english, chinese)| language.pick(*english, *chinese));
    Ranking { urgency, score, why: Vec::from_iter(reasons).join(language.pick("; ", "；")) }
}

fn severity(ReportInput { draft, .. }: &ReportInput, tables: &CodeTables) -> Factor {
    let coded = draft.iso14224.failure_mode.as_ref().map(|mode| mode.code.as_str());
    let mode = draft.symptom.as_deref().or(coded).unwrap_or_default();
    let is_among = |modes: &[&str]| {
        modes.contains(&mode)
            || tables.resolve("mode", mode).is_some_and(|it| it.stands_for_any(modes))
    };
    match draft.is_failure {
        _ if !draft.is_understood() => (40, "the ticket was not understood", "未能理解工单内容"),
        false => (10, "no failure is reported", "工单未报告故障"),
        _ if draft.items.iter().any(|item| item == "accessory") => {
            (30, "an accessory has failed", "附属部件故障")
        }
        _ if is_among(&SEVERE_MODES) => {
            (60, "this kind of failure stops or damages a machine", "此类故障会导致停机或损坏设备")
        }
        _ if is_among(&MINOR_MODES) => (30, "a minor failure is reported", "工单报告了轻微故障"),
        _ => (40, "a failure is reported", "工单报告了故障"),
    }
}

fn extent(input: &ReportInput) -> Option<Factor> {
    input.draft.extent.map(|extent| match extent {
        Severity::Major => (20, "the words say that it is serious", "工单描述情况严重"),
        Severity::Minor => (-10, "the words say that it is slight", "工单描述情况轻微"),
    })
}

fn priority(input: &ReportInput) -> Option<Factor> {
    match input.ticket.priority? {
        Priority::Emergency => Some((35, "its priority is emergency", "工单优先级为紧急")),
        Priority::High => Some((20, "its priority is high", "工单优先级高")),
        Priority::Normal => None,
        Priority::Low => Some((-15, "its priority is low", "工单优先级低")),
    }
}

fn criticality(input: &ReportInput) -> Option<Factor> {
    match input.ticket.asset.as_ref()?.criticality? {
        Criticality::High => Some((20, "the asset is critical", "该设备为关键设备")),
        Criticality::Medium => None,
        Criticality::Low => Some((-15, "the asset's criticality is low", "该设备重要度低")),
    }
}

/// Readings that contradict a ticket take nothing off, since the fitter may still be right.
fn sensors(input: &ReportInput) -> Option<Factor> {
    match input.is_past_a_limit() {
        true => Some((30, "a reading is past its limit", "传感器读数超限")),
        false => input.is_abnormal().then_some((
            20,
            "the sensors show abnormal readings",
            "传感器数据异常",
        )),
    }
}

fn repeat(input: &ReportInput) -> Option<Factor> {
    let factor = (10, "this item has failed in this way before", "该部件重复发生同类故障");
    (!input.repeats().is_empty()).then_some(factor)
}

impl ReportInput {
    fn is_past_a_limit(&self) -> bool {
        let signals = self.sensors.iter().flat_map(|sensors| &sensors.signals);
        let mut all = signals.flat_map(|signal| &signal.findings);
        all.any(Finding::is_past_a_limit)
    }
}
