//! What a reader must know before trusting a summary's figures.

use std::fmt::{self, Display, Formatter};

use belay_protocol::text::count;
use belay_triage::{WorkKind, WorkOrder};
use schemars::JsonSchema;
use serde::Serialize;

use super::figures::{self, Analysis};
use super::trend::{self, Direction};
use super::weibull;

const MAX_NAMED_ASSETS: usize = 5;
/// With fewer times between failures, a fit is called rough.
const ROUGH_BELOW: usize = 20;

/// A gap in the data, or a limit of the method.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schemars(rename = "SummaryNote")]
pub enum Note {
    NoOrders,
    TooFewForMtbf,
    TooFewForTrend,
    /// There are only so many times between failures.
    TooFewForWeibull {
        count: usize,
    },
    /// The times between failures are all alike.
    NoSpread,
    /// The fit rests on only so many times between failures.
    RoughWeibull {
        count: usize,
    },
    WeibullDespiteTrend,
    /// The fit pools so many assets.
    MixedAssets {
        count: usize,
    },
    MixedItems,
    NoCosts,
    /// So many orders have no cost.
    MissingCosts {
        count: usize,
    },
    TooFewRepairs,
    /// So many failures have no end.
    MissingRepairs {
        count: usize,
    },
    /// So many repairs are known only in whole days.
    RoughRepairs {
        count: usize,
    },
    /// So many orders lack an asset or a date.
    Unplaced {
        count: usize,
    },
    /// So many orders may or may not be failures.
    Unclear {
        count: usize,
    },
    /// These assets are taken to have left service at their last orders.
    Retired {
        assets: Vec<String>,
    },
}

impl Display for Note {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let orders = |number: &usize| count(*number, "order");
        f.write_str(&match self {
            Self::NoOrders => "There are no such orders. `belay maintenance import-history` adds them.".into(),
            Self::TooFewForMtbf => format!("Too little data for an MTBF: it needs {} failures after an asset's first order.", figures::MIN_FOR_A_MEAN),
            Self::TooFewForTrend => format!("Too little data to test for a trend: it needs {} failures within the period.", trend::MIN_FAILURES),
            Self::TooFewForWeibull { count } => format!("Too little data for a Weibull fit: it needs {} times between failures, and has {count}.", weibull::MIN_FAILURES),
            Self::NoSpread => "There is no Weibull fit, as the times between failures are all alike.".into(),
            Self::RoughWeibull { count } => format!("The Weibull fit rests on only {count} times between failures. Go by its bounds."),
            Self::WeibullDespiteTrend => "A Weibull fit assumes that there is no trend, and here there is one. Choose a shorter period.".into(),
            Self::MixedAssets { count } => format!("The Weibull fit pools {count} assets, which is sound only if they are alike."),
            Self::MixedItems => "The Weibull fit mixes all items. To set a replacement interval, choose one item.".into(),
            Self::NoCosts => "No order has a cost. Import a `cost` column.".into(),
            Self::MissingCosts { count } => format!("The cost leaves out {} without one.", orders(count)),
            Self::TooFewRepairs => format!("Too little data for an MTTR: it needs {} failures with an `ended_at`.", figures::MIN_FOR_A_MEAN),
            Self::MissingRepairs { count: number } => format!("Downtime and MTTR leave out {} without an `ended_at`.", count(*number, "failure")),
            Self::RoughRepairs { count } => format!("Downtime is in whole days for {} with dates and no times.", orders(count)),
            Self::Unplaced { count } => format!("MTBF, the trend and the fit leave out {} without an asset or a date.", orders(count)),
            Self::Unclear { count } => format!("Not counted as failures: {} whose type and words do not say.", orders(count)),
            Self::Retired { assets } => {
                let named = assets[..assets.len().min(MAX_NAMED_ASSETS)].join(", ");
                let more = if assets.len() > MAX_NAMED_ASSETS { " and others" } else { "" };
                format!("Taken as out of service since their last orders, after a long silence: {named}{more}.")
            }
        })
    }
}

/// Lists the notes that hold for these orders.
pub fn on(
    orders: &[&WorkOrder],
    analysis: &Analysis,
    has_fit: bool,
    is_one_item: bool,
) -> Vec<Note> {
    if orders.is_empty() {
        return vec![Note::NoOrders];
    }
    let total = &analysis.figures;
    let count = |test: &dyn Fn(&WorkOrder) -> bool| orders.iter().filter(|it| test(it)).count();
    let is_failure = |order: &WorkOrder| order.kind == WorkKind::Failure;
    let times = analysis.lives.iter().filter(|life| life.has_failed).count();
    let has_trend = total.trend.is_some_and(|trend| trend.direction != Direction::NoTrend);
    let assets = analysis.assets_with_lives;
    let uncosted = count(&|it| it.cost.is_none());
    let unended = total.failures - analysis.repairs;
    let rough = count(&|it| is_failure(it) && it.has_rough_repair);
    let unplaced = count(&|it| is_failure(it) && (it.asset.is_none() || it.started_at.is_none()));
    let unclear = count(&|it| it.kind == WorkKind::Unclear);
    let all = [
        (total.mtbf_hours.is_none(), Note::TooFewForMtbf),
        (total.mttr_hours.is_none(), Note::TooFewRepairs),
        (total.trend.is_none(), Note::TooFewForTrend),
        (times < weibull::MIN_FAILURES, Note::TooFewForWeibull { count: times }),
        (times >= weibull::MIN_FAILURES && !has_fit, Note::NoSpread),
        (has_fit && times < ROUGH_BELOW, Note::RoughWeibull { count: times }),
        (has_fit && has_trend, Note::WeibullDespiteTrend),
        (has_fit && assets > 1, Note::MixedAssets { count: assets }),
        (has_fit && !is_one_item, Note::MixedItems),
        (total.cost.is_none(), Note::NoCosts),
        (total.cost.is_some() && uncosted > 0, Note::MissingCosts { count: uncosted }),
        (analysis.repairs > 0 && unended > 0, Note::MissingRepairs { count: unended }),
        (rough > 0, Note::RoughRepairs { count: rough }),
        (unplaced > 0, Note::Unplaced { count: unplaced }),
        (unclear > 0, Note::Unclear { count: unclear }),
    ];
    all.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect()
}
