//! The differences between two runs, for people.

use std::io::IsTerminal;

use belay_core::history::{Diff, Difference};
use belay_protocol::text::{count, one_line, printable};
use clap::builder::styling::{AnsiColor, Style};
use serde_json::Value;

const VALUE_WIDTH: usize = 300;
/// How much of a long text is shown before the first character that differs.
const LEAD_IN: usize = 40;
pub(super) const OLD: Style = AnsiColor::Red.on_default();
pub(super) const NEW: Style = AnsiColor::Green.on_default();
pub(super) const HEADING: Style = Style::new().bold();

/// Colours a text, if standard output is a terminal that wants colour.
pub(super) fn paint(style: Style, text: &str) -> String {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_wanted = std::io::stdout().is_terminal() || is_set("CLICOLOR_FORCE");
    if is_wanted && !is_set("NO_COLOR") {
        format!("{style}{text}{style:#}")
    } else {
        text.to_owned()
    }
}

/// Lists the differences between the runs `a` and `b`, under the steps that they are in.
pub fn list(a: &str, b: &str, diff: &Diff) -> String {
    let [a, b] = [a, b].map(printable);
    if diff.differences.is_empty() {
        return format!("{a} and {b} do not differ.");
    }
    let mut lines = vec![paint(OLD, &format!("- {a}")), paint(NEW, &format!("+ {b}"))];
    let mut last_heading = String::new();
    for Difference { state, visit, branch, path, a: was, b: now, .. } in &diff.differences {
        let heading = state.as_ref().map_or("the run".to_owned(), |state| {
            place(state, visit.unwrap_or(1), branch.as_deref())
        });
        if heading != last_heading {
            lines.push(format!("\n{}", paint(HEADING, &heading)));
            last_heading = heading;
        }
        lines.push(match (path.as_str(), was.is_null()) {
            ("", false) => paint(OLD, &format!("  - only in {a}: {}", step(was))),
            ("", true) => paint(NEW, &format!("  + only in {b}: {}", step(now))),
            _ => format!("  {}\n{}", one_line(path, VALUE_WIDTH), pair(was, now)),
        });
    }
    let more = if diff.truncated { "More than " } else { "" };
    lines.push(format!("\n{more}{}.", count(diff.differences.len(), "difference")));
    lines.join("\n")
}

/// Names a step by its state, visit and branch.
pub(super) fn place(state: &str, visit: u32, branch: Option<&str>) -> String {
    let visit = if visit > 1 { format!(" (visit {visit})") } else { String::new() };
    let branch = branch.map_or(String::new(), |branch| format!(" / {branch}"));
    one_line(&format!("{state}{visit}{branch}"), VALUE_WIDTH)
}

/// Shows an old and a new value. Two long ones are shown from just before where they part.
pub(super) fn pair(was: &Value, now: &Value) -> String {
    let [was, now] = [was, now].map(Value::to_string);
    let shared = was.chars().zip(now.chars()).take_while(|(a, b)| a == b).count();
    let skipped =
        if was.len().max(now.len()) > VALUE_WIDTH { shared.saturating_sub(LEAD_IN) } else { 0 };
    let side = |style, sign, text: &str| {
        let rest: String = text.chars().skip(skipped).take(VALUE_WIDTH + 1).collect();
        let gap = if skipped > 0 { "…" } else { "" };
        paint(style, &format!("    {sign} {gap}{}", one_line(&rest, VALUE_WIDTH)))
    };
    format!("{}\n{}", side(OLD, '-', &was), side(NEW, '+', &now))
}

fn step(gist: &Value) -> String {
    let words = ["kind", "agent", "status"].into_iter().filter_map(|name| gist[name].as_str());
    let output = Some(&gist["output"]).filter(|output| !output.is_null());
    let output = output.map_or(String::new(), |output| format!(" with {output}"));
    one_line(&(words.collect::<Vec<_>>().join(" ") + &output), VALUE_WIDTH)
}
