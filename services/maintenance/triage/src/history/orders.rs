//! Each case as a work order: whether it was a failure, of what, when, and at what cost.

use jiff::civil::Date;

use super::{History, Versions};
use crate::coding::{Basis, Code, REPLACE, classify};
use crate::knowledge::{Case, DAY_SECONDS};
use crate::order::OrderType;
use crate::text::{Item, VAGUE};

/// An imported case or a reviewed ticket. Its times are in seconds since 1970.
#[derive(Clone, Debug, Default)]
pub struct WorkOrder {
    /// Its own id, or else its file and line.
    pub id: String,
    /// The device's id in the register, or as the order has it.
    pub asset: Option<String>,
    /// The key that all the names of that device share.
    pub asset_key: Option<String>,
    /// When it was reported, which is the start of the day if it has only a date.
    pub started_at: Option<i64>,
    /// Whether it has only a date.
    pub is_whole_day: bool,
    /// The time from its report to its end.
    pub repair_seconds: Option<i64>,
    /// Whether that time is known only in whole days.
    pub has_rough_repair: bool,
    /// It is negative for a credit.
    pub cost: Option<f64>,
    /// Whether it counts as a failure.
    pub kind: WorkKind,
    /// The mode that people gave it, or else the one that its words show.
    pub failure_mode: Option<Code>,
    /// What its words name.
    pub item: Option<Item>,
    /// What was reported.
    pub text: String,
    /// What was done.
    pub action: Option<String>,
}

/// What an order counts as.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum WorkKind {
    /// The asset failed.
    Failure,
    /// The item was replaced before it failed.
    Replacement,
    /// It is other planned work, or it reports a failure that another order has.
    Other,
    /// Neither its type nor its words say.
    #[default]
    Unclear,
}

impl History {
    /// Lists the orders of one asset, or all of them, oldest first.
    pub fn orders(&self, asset_key: Option<&str>) -> Vec<&WorkOrder> {
        let is_chosen = |versions: &&Versions| {
            let mut cases = versions.corrected.iter().chain(&versions.imported);
            let device = cases.find_map(|case| case.device_id.as_deref());
            asset_key.is_none_or(|key| device.is_some_and(|id| self.asset_key(id) == key))
        };
        let chosen = self.cases.values().filter(is_chosen);
        let mut orders =
            Vec::from_iter(chosen.map(|it| it.order.get_or_init(|| self.order(it.merged()))));
        orders.sort_by_key(|order| (order.started_at, &order.id));
        orders
    }

    /// Returns the time of the latest order that is not later than `now`.
    pub fn recorded_until(&self, now: i64) -> Option<i64> {
        let cases = self.cases.values().flat_map(|it| it.corrected.iter().chain(&it.imported));
        cases.filter_map(|case| Some(self.start_of(case)?.0)).filter(|at| *at <= now).max()
    }

    /// Reads the name of an item as it would be read in an order.
    pub fn item(&self, name: &str) -> Option<Item> {
        self.vocabulary.read(name).main_item()
    }

    /// Returns when a case was reported, and whether it has only a date.
    fn start_of(&self, case: &Case) -> Option<(i64, bool)> {
        let known_at = case.known_at?;
        let day = case.date.as_ref()?.parse::<Date>().ok()?;
        let midnight = self.plant.timezone.to_timestamp(day.into()).ok()?.as_second();
        let is_whole_day = known_at == midnight + DAY_SECONDS - 1;
        Some((if is_whole_day { midnight } else { known_at }, is_whole_day))
    }

    /// What a person said counts first, then the order's type, and last its words.
    fn order(&self, case: Case) -> WorkOrder {
        let text = self.vocabulary.read(&case.text);
        let verdict = classify(&text);
        let accepted = case.accepted.clone().unwrap_or_default();
        let given_mode = case.labels.codes.get("failure_mode").or(accepted.failure_mode.as_ref());
        let order_type = case.order_type.as_ref();
        let order_type = order_type.and_then(|it| OrderType::read(it, &self.plant.order_types));
        let by_words = match verdict.basis {
            _ if given_mode.is_some() || verdict.mode.is_some() => Some(true),
            Basis::Nothing | Basis::Repair => None,
            _ => Some(false),
        };
        let by_type = order_type.map(|it| it == OrderType::Corrective);
        let replaces = || text.affirmed("activity").iter().any(|work| work.code == REPLACE);
        let kind = match case.labels.is_failure.or(accepted.is_failure).or(by_type).or(by_words) {
            _ if accepted.duplicate_of.is_some() => WorkKind::Other,
            Some(true) => WorkKind::Failure,
            Some(false) if replaces() => WorkKind::Replacement,
            Some(false) => WorkKind::Other,
            None => WorkKind::Unclear,
        };
        let has_mode = kind == WorkKind::Failure && !case.labels.cleared.contains("failure_mode");
        let mode = given_mode.map(String::as_str).or(verdict.mode);
        let mode = mode.filter(|mode| has_mode && *mode != VAGUE);
        let start = self.start_of(&case);
        WorkOrder {
            asset: case.device_id.as_deref().map(|id| self.asset(id).id),
            asset_key: case.device_id.as_deref().map(|id| self.asset_key(id)),
            started_at: start.map(|(at, _)| at),
            is_whole_day: start.is_some_and(|(_, is_whole_day)| is_whole_day),
            repair_seconds: case.repair.map(|repair| repair.seconds),
            has_rough_repair: case.repair.is_some_and(|repair| repair.is_in_whole_days),
            cost: case.cost,
            kind,
            failure_mode: mode
                .and_then(|it| self.vocabulary.tables.resolve("mode", it))
                .map(Into::into),
            item: text.main_item(),
            id: case.id,
            text: case.text,
            action: case.action,
        }
    }
}
