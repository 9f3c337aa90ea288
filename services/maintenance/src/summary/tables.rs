//! A summary as words and tables, for a terminal, a page and a spreadsheet.

use belay_cli::output::{self, csv::Dialect};
use belay_protocol::text::{one_line, printable};
use belay_triage::Language;
use serde_json::{Value, json};

use super::figures::Figures;
use super::trend::Direction;
use super::weibull::{Estimate, Pattern, Weibull};
use super::{Ranking, Row, Summary};

const NAME_CHARS: usize = 40;
const UNKNOWN: &str = "–";
#[rustfmt::skip]
const COLUMNS: [&str; 21] = [
    "kind", "name", "from", "to", "orders", "failures", "cost", "downtime_hours", "mtbf_hours",
    "mttr_hours", "trend", "laplace", "p_value", "shape", "shape_lower", "shape_upper",
    "scale_hours", "scale_lower", "scale_upper", "fitted_failures", "suspensions",
];

/// Rounds to three significant digits.
fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

/// Returns the headings of a row's cells, after that of its name.
pub fn headings(language: Language) -> [&'static str; 7] {
    language.pick(
        ["Orders", "Failures", "Cost", "Downtime", "MTBF", "MTTR", "Trend"],
        ["工单数", "故障次数", "费用", "停机时间", "MTBF", "MTTR", "趋势"],
    )
}

/// Returns the heading of the Weibull fit.
pub fn fit_title(language: Language) -> &'static str {
    language.pick("Weibull fit, with 95% bounds", "威布尔拟合及 95% 置信区间")
}

/// Words a time in the unit that suits it.
pub fn span(hours: f64, language: Language) -> String {
    match hours {
        ..48.0 => format!("{} {}", rounded(hours), language.pick("h", "小时")),
        _ => format!("{} {}", rounded(hours / 24.0), language.pick("days", "天")),
    }
}

fn range(from: &str, to: &str, language: Language) -> String {
    format!("{from} {} {to}", language.pick("to", "至"))
}

impl Direction {
    fn name(self, language: Language) -> &'static str {
        match self {
            Self::Worsening => language.pick("worsening", "恶化"),
            Self::Improving => language.pick("improving", "改善"),
            Self::NoTrend => language.pick("no trend", "无趋势"),
        }
    }
}

impl Figures {
    /// Returns the cells under [`headings`].
    pub fn cells(&self, language: Language) -> [String; 7] {
        let span = |hours| span(hours, language);
        [
            Some(self.orders.to_string()),
            Some(self.failures.to_string()),
            self.cost.map(|cost| format!("{cost:.0}")),
            self.downtime_hours.map(span),
            self.mtbf_hours.map(span),
            self.mttr_hours.map(span),
            self.trend.map(|trend| trend.direction.name(language).to_owned()),
        ]
        .map(|cell| cell.unwrap_or_else(|| UNKNOWN.to_owned()))
    }
}

impl Weibull {
    /// Returns the name and the value of each of its figures.
    pub fn facts(&self, language: Language) -> [(&'static str, String); 5] {
        let (english, chinese) = match self.pattern {
            Pattern::Early => ("the risk is highest soon after a repair", "修理后不久风险最高"),
            Pattern::Random => {
                ("the risk is not shown to change with age", "没有证据表明风险随使用时间变化")
            }
            Pattern::WearOut => ("the risk grows with age", "风险随使用时间增大"),
        };
        let with_bounds = |estimate: Estimate, word: &dyn Fn(f64) -> String| {
            let bounds = range(&word(estimate.lower), &word(estimate.upper), language);
            format!("{} ({bounds})", word(estimate.value))
        };
        let span = &|hours| span(hours, language);
        let Self { failures, suspensions, .. } = self;
        let data = language.pick(
            format!("{failures} failed, {suspensions} suspended"),
            format!("{failures} 个失效，{suspensions} 个截尾"),
        );
        [
            (
                language.pick("Shape", "形状参数"),
                with_bounds(self.shape, &|it| rounded(it).to_string()),
            ),
            (language.pick("Scale", "尺度参数"), with_bounds(self.scale_hours, span)),
            (language.pick("B10 life", "B10 寿命"), with_bounds(self.b10_hours, span)),
            (language.pick("Data", "数据"), data),
            (language.pick("Meaning", "含义"), language.pick(english, chinese).to_owned()),
        ]
    }
}

impl Summary {
    /// Says what was chosen, and for which days.
    pub fn title(&self, language: Language) -> String {
        let asset = self.asset.as_deref().unwrap_or(language.pick("All assets", "全部设备"));
        let days = self.from.as_ref().zip(self.to.as_ref());
        let days = days.map(|(from, to)| range(from, to, language));
        let parts = [Some(asset), self.item.as_deref(), days.as_deref()];
        Vec::from_iter(parts.into_iter().flatten()).join(language.pick(", ", "，"))
    }

    /// Returns the name and the value of each of the totals.
    pub fn facts(&self, language: Language) -> Vec<(&'static str, String)> {
        let mut facts =
            Vec::from_iter(headings(language).into_iter().zip(self.total.cells(language)));
        if let Some(((_, words), trend)) = facts.last_mut().zip(self.total.trend) {
            let chance = if trend.p_value < 0.001 {
                "< 0.001".into()
            } else {
                format!("= {:.3}", trend.p_value)
            };
            *words += &format!(" (Laplace {:.2}, p {chance})", trend.statistic);
        }
        facts
    }

    /// Returns the title, the heading of the names, and the rows of each table that has any.
    pub(super) fn rankings(
        &self,
        language: Language,
    ) -> impl Iterator<Item = (String, &'static str, &[Row])> {
        let measure = match self.rank {
            Ranking::Failures => language.pick("failures", "故障次数"),
            Ranking::Cost => language.pick("cost", "费用"),
            Ranking::Downtime => language.pick("downtime", "停机时间"),
        };
        let assets = ("assets", language.pick("Asset", "设备"), &self.assets, self.asset_count);
        let items = ("items", language.pick("Item", "部件"), &self.items, self.item_count);
        let tables = self.asset.is_none().then_some(assets).into_iter().chain([items]);
        tables.filter(|it| !it.2.is_empty()).map(move |(kind, heading, rows, count)| {
            let shown = rows.len();
            let title = language.pick(
                format!("Worst {kind} by {measure}, {shown} of {count}"),
                format!("{measure}最多的{heading}（{shown} / {count}）"),
            );
            (title, heading, &rows[..])
        })
    }

    /// Writes it for a terminal.
    pub fn text(&self, language: Language) -> String {
        let list = |facts: &[(&str, String)]| {
            let line = |(name, value): &(&str, String)| {
                language.pick(format!("  {name:10}{value}"), format!("  {name}：{value}"))
            };
            Vec::from_iter(facts.iter().map(line)).join("\n")
        };
        let mut blocks = vec![format!("{}\n{}", self.title(language), list(&self.facts(language)))];
        let fit = self.weibull.as_ref().map(|weibull| list(&weibull.facts(language)));
        blocks.extend(fit.map(|fit| format!("{}\n{fit}", fit_title(language))));
        for (title, heading, rows) in self.rankings(language) {
            let mut table = output::table(&[&[heading], &headings(language)[..]].concat());
            for Row { name, figures } in rows {
                table.add_row(
                    [one_line(name, NAME_CHARS)].into_iter().chain(figures.cells(language)),
                );
            }
            blocks.push(format!("{title}\n{}", table.trim_fmt()));
        }
        let notes = Vec::from_iter(self.notes.iter().map(|note| note.text(language)));
        blocks.extend((!notes.is_empty()).then(|| notes.join("\n")));
        printable(&blocks.join("\n\n"))
    }

    /// Writes a row for the total, which has the fit, and one for each asset and item.
    pub fn csv(&self, dialect: Dialect) -> String {
        let row = |kind: &str, name: &str, figures: &Figures, fit: Option<&Weibull>| {
            let exact = |value: Option<f64>| json!(value.map(|it| (it * 1e4).round() / 1e4));
            let mut cells = vec![json!(kind), json!(name), json!(self.from), json!(self.to)];
            cells.extend([json!(figures.orders), json!(figures.failures)]);
            let Figures { cost, downtime_hours, mtbf_hours, mttr_hours, trend, .. } = figures;
            cells.extend([*cost, *downtime_hours, *mtbf_hours, *mttr_hours].map(exact));
            cells.push(json!(trend.map(|it| it.direction)));
            cells.extend([trend.map(|it| it.statistic), trend.map(|it| it.p_value)].map(exact));
            if let Some(fit) = fit {
                for Estimate { value, lower, upper } in [fit.shape, fit.scale_hours] {
                    cells.extend([value, lower, upper].map(Some).map(exact));
                }
                cells.extend([json!(fit.failures), json!(fit.suspensions)]);
            }
            cells.resize(COLUMNS.len(), Value::Null);
            cells
        };
        let chosen = Vec::from_iter(self.asset.iter().chain(&self.item).map(String::as_str));
        let total = row("total", &chosen.join(", "), &self.total, self.weibull.as_ref());
        let assets = self.assets.iter().map(|it| row("asset", &it.name, &it.figures, None));
        let items = self.items.iter().map(|it| row("item", &it.name, &it.figures, None));
        dialect.table(&COLUMNS, [total].into_iter().chain(assets).chain(items))
    }
}
