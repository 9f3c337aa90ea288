//! What a reader must know before trusting a summary's figures.

use belay_protocol::text::count;
use belay_triage::{Language, WorkKind, WorkOrder};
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

impl Note {
    /// Words it as a sentence.
    pub fn text(&self, language: Language) -> String {
        language.pick(self.english(), self.chinese())
    }

    fn english(&self) -> String {
        let orders = |number: &usize| count(*number, "order");
        match self {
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
        }
    }

    fn chinese(&self) -> String {
        match self {
            Self::NoOrders => {
                "没有符合条件的工单。可用 `belay maintenance import-history` 导入。".into()
            }
            Self::TooFewForMtbf => format!(
                "数据太少，无法计算 MTBF：设备的第一张工单之后至少要有 {} 次故障。",
                figures::MIN_FOR_A_MEAN
            ),
            Self::TooFewForTrend => {
                format!("数据太少，无法检验趋势：期间内至少要有 {} 次故障。", trend::MIN_FAILURES)
            }
            Self::TooFewForWeibull { count } => format!(
                "数据太少，无法做威布尔拟合：至少需要 {} 个故障间隔，现有 {count} 个。",
                weibull::MIN_FAILURES
            ),
            Self::NoSpread => "各故障间隔几乎相同，无法做威布尔拟合。".into(),
            Self::RoughWeibull { count } => {
                format!("威布尔拟合只依据 {count} 个故障间隔，请以置信区间为准。")
            }
            Self::WeibullDespiteTrend => {
                "威布尔拟合假定没有趋势，而这里存在趋势。请选择较短的期间。".into()
            }
            Self::MixedAssets { count } => {
                format!("威布尔拟合合并了 {count} 台设备，只有它们同类时才可靠。")
            }
            Self::MixedItems => "威布尔拟合混合了所有部件。要确定更换周期，请选择一个部件。".into(),
            Self::NoCosts => "工单都没有费用。请导入 `cost` 列。".into(),
            Self::MissingCosts { count } => format!("有 {count} 张工单没有费用，未计入。"),
            Self::TooFewRepairs => format!(
                "数据太少，无法计算 MTTR：至少要有 {} 次故障带有 `ended_at`。",
                figures::MIN_FOR_A_MEAN
            ),
            Self::MissingRepairs { count } => {
                format!("有 {count} 次故障没有 `ended_at`，未计入停机时间和 MTTR。")
            }
            Self::RoughRepairs { count } => {
                format!("有 {count} 张工单只有日期，其停机时间按整天计。")
            }
            Self::Unplaced { count } => {
                format!("有 {count} 张工单缺少设备或日期，未计入 MTBF、趋势和拟合。")
            }
            Self::Unclear { count } => {
                format!("有 {count} 张工单从类型和描述都无法判断，未计为故障。")
            }
            Self::Retired { assets } => {
                let named = assets[..assets.len().min(MAX_NAMED_ASSETS)].join("、");
                let more = if assets.len() > MAX_NAMED_ASSETS { " 等" } else { "" };
                format!("以下设备长期没有工单，视为自最后一张工单起已停用：{named}{more}。")
            }
        }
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
