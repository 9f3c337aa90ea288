//! One step in full, and a run at one of its events, for people.

use belay_protocol::text::one_line;
use serde_json::Value;

use super::diff::place;
use super::local_time;
use super::runs::paragraph;

const TIME: &str = "%Y-%m-%d %H:%M:%S%.3f";
/// A longer value is spread over lines.
const LINE_WIDTH: usize = 100;
/// `--json` has the rest.
const MAX_VALUE_LINES: usize = 60;
const MAX_LINE_WIDTH: usize = 2000;

type Facts = Vec<(&'static str, String)>;

pub fn at(run: &Value) -> String {
    let event = &run["event"];
    let mut facts = vec![
        ("Run", words(&run["run_id"])),
        (
            "After",
            format!(
                "event {}, {}, at {}",
                event["seq"],
                words(&event["type"]),
                time(&event["at_ms"])
            ),
        ),
        ("Status", words(&run["status"])),
        ("State", words(&run["state"])),
    ];
    facts.extend(error(&run["error"]).map(|text| ("Error", text)));
    facts.extend(value(&run["output"]).map(|text| ("Output", text)));
    facts.extend(context(&run["context"]));
    let step = Some(&run["step"]).filter(|step| !step.is_null()).map(visit);
    [paragraph(&facts)].into_iter().chain(step).collect::<Vec<_>>().join("\n\n")
}

/// With the steps inside it, each further in.
pub fn visit(step: &Value) -> String {
    let inside = items(&step["inside"])
        .iter()
        .map(|inner| format!("  {}", visit(inner).replace('\n', "\n  ")));
    let all: Vec<_> = [paragraph(&facts(step))].into_iter().chain(inside).collect();
    all.join("\n\n").lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

fn facts(step: &Value) -> Facts {
    let visit = step["visit"].as_u64().unwrap_or(1) as u32;
    let remarks = ["stale", "reused", "superseded"].into_iter().filter(|flag| step[flag] == true);
    let status: Vec<_> = step["status"].as_str().into_iter().chain(remarks).collect();
    let action = match (step["agent"].as_str(), step["contract_version"].as_str()) {
        (Some(agent), Some(version)) => format!(" {agent}, version {version}"),
        (agent, _) => agent.map_or(String::new(), |agent| format!(" {agent}")),
    };
    let mut facts = vec![
        ("State", place(&words(&step["state"]), visit, step["branch"].as_str())),
        ("Status", status.join(", ")),
        (
            "Started",
            format!("{}, at event {}{}", time(&step["started_at_ms"]), step["seq"], took(step)),
        ),
    ];
    if let Some(key) = step["execution_id"].as_str() {
        facts.extend([("Action", words(&step["kind"]) + &action), ("Id", key.to_owned())]);
    }
    facts.extend(context(&step["context"]));
    facts.extend(value(&step["input"]).map(|text| ("Input", text)));
    facts.extend(items(&step["attempts"]).iter().map(|it| ("Attempt", attempt(it))));
    facts.extend(items(&step["requests"]).iter().map(|it| ("Asked", request(it))));
    facts.extend(error(&step["error"]).map(|text| ("Error", text)));
    facts.extend(value(&step["output"]).map(|text| ("Output", text)));
    facts.extend(step["next"].as_str().map(|next| ("Next", next.to_owned())));
    facts
}

fn context(context: &Value) -> Option<(&'static str, String)> {
    let results = context["steps"].as_object().into_iter().flatten();
    let named = [("input".to_owned(), &context["input"]), ("error".to_owned(), &context["error"])]
        .into_iter()
        .chain(results.map(|(state, result)| (format!("steps.{state}"), result)));
    let lines = named.filter_map(|(name, it)| Some(format!("{name} = {}", value(it)?)));
    lines.reduce(|all, line| all + "\n" + &line).map(|text| ("Context", text))
}

fn attempt(attempt: &Value) -> String {
    let agent = words(&attempt["agent"]);
    let outcome = attempt["outcome"].as_str().unwrap_or("in flight");
    let worker =
        attempt["worker"].as_str().map_or(String::new(), |worker| format!(", on {worker}"));
    let mut lines =
        vec![format!("{} of {agent}: {outcome}{}{worker}", attempt["attempt"], took(attempt))];
    lines.extend(error(&attempt["error"]).or(attempt["lost_because"].as_str().map(str::to_owned)));
    lines.extend(value(&attempt["raw_output"]).map(|text| format!("it gave {text}")));
    lines.extend(value(&attempt["checkpoint"]).map(|text| format!("it saved {text}")));
    lines.extend(items(&attempt["log"]).iter().map(|line| format!("| {}", words(line))));
    lines.join("\n")
}

fn request(asked: &Value) -> String {
    let answer =
        asked["answer"].as_str().map(|answer| format!(": {answer}, by {}", words(&asked["by"])));
    let reason = asked["reason"].as_str().map(|reason| format!(" ({reason})"));
    [Some(words(&asked["kind"])), answer, reason].into_iter().flatten().collect()
}

fn error(error: &Value) -> Option<String> {
    Some(format!("{} {}: {}", error.get("code")?, words(&error["name"]), words(&error["message"])))
}

fn value(value: &Value) -> Option<String> {
    let compact = Some(value).filter(|value| !value.is_null())?.to_string();
    if compact.len() <= LINE_WIDTH {
        return Some(compact);
    }
    let spread = format!("{value:#}");
    let shown = spread.lines().take(MAX_VALUE_LINES).map(|line| one_line(line, MAX_LINE_WIDTH));
    let left = spread.lines().count().checked_sub(MAX_VALUE_LINES).filter(|left| *left > 0);
    let rest = left.map(|left| format!("… and {left} more lines, which --json has"));
    Some(shown.chain(rest).collect::<Vec<_>>().join("\n"))
}

fn took(timed: &Value) -> String {
    let span = timed["ended_at_ms"].as_i64().zip(timed["started_at_ms"].as_i64());
    span.map_or(String::new(), |(end, start)| format!(", took {} ms", end - start))
}

fn time(at_ms: &Value) -> String {
    local_time(at_ms.as_i64().unwrap_or(0), TIME)
}

fn words(text: &Value) -> String {
    text.as_str().unwrap_or("").to_owned()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
