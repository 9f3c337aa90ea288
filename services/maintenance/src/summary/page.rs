//! A summary as one page of HTML that needs no other file, to print or to send.

use belay_protocol::text::one_line;
use belay_triage::Language;
use htmlescape::encode_minimal as escape;

use super::tables::{fit_title, headings, span};
use super::weibull::Weibull;
use super::{Row, Summary};

const NAME_CHARS: usize = 32;
const STYLE: &str = "@page{size:A4;margin:12mm}@media screen{html{padding:8mm}}\
    body{max-width:186mm;margin:auto;font:8.5pt/1.3 system-ui,sans-serif;color:#1a2227;background:#fff}\
    h1{font-size:14pt;margin:0 0 2mm}h2{font-size:10pt;margin:3mm 0 1mm}\
    dl{display:flex;flex-wrap:wrap;gap:1mm 7mm;margin:0}dt,th{color:#58656d}dd{margin:0;font-weight:600}\
    section{display:grid;grid-template-columns:3fr 2fr;gap:5mm}section dl{flex-direction:column}\
    table{width:100%;border-collapse:collapse}td{border-top:1px solid #dfe3e6}\
    th,td{padding:.3mm 1mm;text-align:right}th:first-child,td:first-child{text-align:left}\
    ul{margin:3mm 0 0;padding-left:4mm}text{font-size:10px;fill:#58656d}line{stroke:#dfe3e6}\
    circle{fill:#1a2227}polygon{fill:#17666f;opacity:.18}polyline{fill:none;stroke:#17666f;stroke-width:1.5}";
/// The left, right, top and bottom of the plot's area.
const AREA: [f64; 4] = [36.0, 410.0, 8.0, 190.0];
const SHARES: [f64; 6] = [0.01, 0.05, 0.2, 0.5, 0.9, 0.99];

/// Writes the page.
pub fn render(summary: &Summary, language: Language) -> String {
    let title = escape(&summary.title(language));
    let fit = summary.weibull.as_ref().map(|weibull| {
        let content = plot(weibull, language) + &facts(&weibull.facts(language));
        format!("<h2>{}</h2><section>{content}</section>", fit_title(language))
    });
    let tables = summary.rankings(language);
    let tables = tables.map(|(title, heading, rows)| table(&title, heading, rows, language));
    let notes = summary.notes.iter().map(|note| tagged("li", &note.text(language)));
    let tag = language.pick("en", "zh");
    format!(
        "<!doctype html>\n<html lang=\"{tag}\"><meta charset=\"utf-8\"><title>{title}</title>\
         <style>{STYLE}</style><h1>{title}</h1>{}{}{}<ul>{}</ul></html>",
        facts(&summary.facts(language)),
        fit.unwrap_or_default(),
        String::from_iter(tables),
        String::from_iter(notes),
    )
}

fn tagged(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", escape(text))
}

fn facts(facts: &[(&str, String)]) -> String {
    let fact = |(name, value): &(&str, String)| {
        format!("<div>{}{}</div>", tagged("dt", name), tagged("dd", value))
    };
    format!("<dl>{}</dl>", String::from_iter(facts.iter().map(fact)))
}

fn table(title: &str, heading: &str, rows: &[Row], language: Language) -> String {
    let header = String::from_iter(
        [heading].into_iter().chain(headings(language)).map(|it| tagged("th", it)),
    );
    let rows = rows.iter().map(|Row { name, figures }| {
        let cells = [one_line(name, NAME_CHARS)].into_iter().chain(figures.cells(language));
        format!("<tr>{}</tr>", String::from_iter(cells.map(|cell| tagged("td", &cell))))
    });
    format!("{}<table><tr>{header}</tr>{}</table>", tagged("h2", title), String::from_iter(rows))
}

/// Draws on Weibull paper, whose axes make the fitted distribution a straight line.
fn plot(weibull: &Weibull, language: Language) -> String {
    let [left, right, top, bottom] = AREA;
    let days = weibull.points.iter().map(|(hours, _)| (hours / 24.0).log10());
    let first = days.clone().fold(f64::MAX, f64::min).floor();
    let last = days.fold(f64::MIN, f64::max).ceil().max(first + 1.0);
    let x = |hours: f64| left + (right - left) * ((hours / 24.0).log10() - first) / (last - first);
    let height = |share: f64| (-(1.0 - share).ln()).ln();
    let y = |share: f64| {
        bottom - (bottom - top) * (height(share) - height(0.005)) / (height(0.998) - height(0.005))
    };
    let at = |hours: f64, share: f64| format!("{:.1},{:.1} ", x(hours), y(share));

    let mut grid = String::new();
    for share in SHARES {
        let y = y(share);
        grid += &format!(
            "<line x1='{left}' x2='{right}' y1='{y:.1}' y2='{y:.1}'/>\
             <text x='{}' y='{:.1}' text-anchor='end'>{:.0}%</text>",
            left - 4.0,
            y + 3.0,
            share * 100.0
        );
    }
    for hours in (first as i32..=last as i32).map(|power| 24.0 * 10f64.powi(power)) {
        let x = x(hours);
        grid += &format!(
            "<line x1='{x:.1}' x2='{x:.1}' y1='{top}' y2='{bottom}'/>\
             <text x='{x:.1}' y='{}' text-anchor='middle'>{}</text>",
            bottom + 13.0,
            span(hours, language)
        );
    }
    let line = weibull.line.iter();
    let fitted = String::from_iter(line.clone().map(|(share, hours)| at(hours.value, *share)));
    let lower = line.clone().map(|(share, hours)| at(hours.lower, *share));
    let bounds = String::from_iter(lower.chain(line.rev().map(|(share, it)| at(it.upper, *share))));
    let points = weibull.points.iter().map(|(hours, share)| {
        format!("<circle cx='{:.1}' cy='{:.1}' r='1.8'/>", x(*hours), y(*share))
    });
    let label = language.pick("Weibull plot", "威布尔概率图");
    let caption = language
        .pick("Share failed, by the time since the last failure", "累积失效比例与距上次故障的时间");
    // The inner element cuts off what lies outside the axes.
    let (width, depth) = (right - left, bottom - top);
    format!(
        "<svg viewBox='0 0 440 222' role='img' aria-label='{label}'>{grid}\
         <svg x='{left}' y='{top}' width='{width}' height='{depth}' viewBox='{left} {top} {width} {depth}'>\
         <polygon points='{bounds}'/><polyline points='{fitted}'/>{}</svg>\
         <text x='223' y='218' text-anchor='middle'>{caption}</text></svg>",
        String::from_iter(points)
    )
}
