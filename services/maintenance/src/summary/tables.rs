//! A summary as words and tables, for a terminal, a page and a spreadsheet.

use belay_cli::output::{self, csv::Dialect};
use belay_protocol::text::{one_line, printable};
use serde_json::{Value, json};

use super::figures::Figures;
use super::trend::Direction;
use super::weibull::{Estimate, Pattern, Weibull};
use super::{Ranking, Row, Summary};

const NAME_CHARS: usize = 40;
const UNKNOWN: &str = "–";
/// The headings of a row's cells, after that of its name.
pub const HEADINGS: [&str; 7] = ["Orders", "Failures", "Cost", "Downtime", "MTBF", "MTTR", "Trend"];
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

/// Words a time in the unit that suits it.
pub fn span(hours: f64) -> String {
    match hours {
        ..48.0 => format!("{} h", rounded(hours)),
        _ => format!("{} days", rounded(hours / 24.0)),
    }
}

fn with_bounds(estimate: Estimate, word: impl Fn(f64) -> String) -> String {
    format!("{} ({} to {})", word(estimate.value), word(estimate.lower), word(estimate.upper))
}

impl Direction {
    fn name(self) -> &'static str {
        match self {
            Self::Worsening => "worsening",
            Self::Improving => "improving",
            Self::NoTrend => "no trend",
        }
    }
}

impl Figures {
    /// Returns the cells under [`HEADINGS`].
    pub fn cells(&self) -> [String; 7] {
        [
            Some(self.orders.to_string()),
            Some(self.failures.to_string()),
            self.cost.map(|cost| format!("{cost:.0}")),
            self.downtime_hours.map(span),
            self.mtbf_hours.map(span),
            self.mttr_hours.map(span),
            self.trend.map(|trend| trend.direction.name().to_owned()),
        ]
        .map(|cell| cell.unwrap_or_else(|| UNKNOWN.to_owned()))
    }
}

impl Weibull {
    /// Returns the name and the value of each of its figures.
    pub fn facts(&self) -> [(&'static str, String); 5] {
        let pattern = match self.pattern {
            Pattern::Early => "the risk is highest soon after a repair",
            Pattern::Random => "the risk is not shown to change with age",
            Pattern::WearOut => "the risk grows with age",
        };
        [
            ("Shape", with_bounds(self.shape, |shape| rounded(shape).to_string())),
            ("Scale", with_bounds(self.scale_hours, span)),
            ("B10 life", with_bounds(self.b10_hours, span)),
            ("Data", format!("{} failed, {} suspended", self.failures, self.suspensions)),
            ("Meaning", pattern.to_owned()),
        ]
    }
}

impl Summary {
    /// Says what was chosen, and for which days.
    pub fn title(&self) -> String {
        let chosen = [self.asset.as_deref().or(Some("All assets")), self.item.as_deref()];
        let chosen = Vec::from_iter(chosen.into_iter().flatten()).join(", ");
        let days = self.from.as_ref().zip(self.to.as_ref());
        chosen + &days.map(|(from, to)| format!(", {from} to {to}")).unwrap_or_default()
    }

    /// Returns the name and the value of each of the totals.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let mut facts = Vec::from_iter(HEADINGS.into_iter().zip(self.total.cells()));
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
    pub(super) fn rankings(&self) -> impl Iterator<Item = (String, &'static str, &[Row])> {
        let measure = match self.rank {
            Ranking::Failures => "failures",
            Ranking::Cost => "cost",
            Ranking::Downtime => "downtime",
        };
        let assets = ("assets", "Asset", &self.assets, self.asset_count);
        let items = ("items", "Item", &self.items, self.item_count);
        let tables = self.asset.is_none().then_some(assets).into_iter().chain([items]);
        tables.filter(|it| !it.2.is_empty()).map(move |(kind, heading, rows, count)| {
            (format!("Worst {kind} by {measure}, {} of {count}", rows.len()), heading, &rows[..])
        })
    }

    /// Writes it for a terminal.
    pub fn text(&self) -> String {
        let list = |facts: &[(&str, String)]| {
            Vec::from_iter(facts.iter().map(|(name, value)| format!("  {name:10}{value}")))
                .join("\n")
        };
        let mut blocks = vec![format!("{}\n{}", self.title(), list(&self.facts()))];
        let fit = self.weibull.as_ref().map(|weibull| list(&weibull.facts()));
        blocks.extend(fit.map(|fit| format!("Weibull fit, with 95% bounds\n{fit}")));
        for (title, heading, rows) in self.rankings() {
            let mut table = output::table(&[&[heading], &HEADINGS[..]].concat());
            for Row { name, figures } in rows {
                table.add_row([one_line(name, NAME_CHARS)].into_iter().chain(figures.cells()));
            }
            blocks.push(format!("{title}\n{}", table.trim_fmt()));
        }
        let notes = Vec::from_iter(self.notes.iter().map(ToString::to_string));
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
