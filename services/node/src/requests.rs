//! Puts a request for a person into words, the same for an alert and for the command line.

use belay_core::{Request, RequestKind};
use belay_protocol::text::{one_line, shell_word};
use jiff::Timestamp;

const INPUT_WIDTH: usize = 400;

/// Says in one line what a request waits for.
pub fn cause(request: &Request) -> String {
    let text = |part: &Option<String>| part.clone().unwrap_or_default();
    match request.kind {
        RequestKind::Approval => format!("approval to call {}", text(&request.failed_subagent)),
        RequestKind::Signal => {
            format!("signal {} {}", text(&request.signal), text(&request.prompt))
                .trim_end()
                .to_owned()
        }
        RequestKind::Escalation => {
            format!(
                "{} {}: {}",
                request.error_code.unwrap_or(0),
                text(&request.error_name),
                text(&request.message)
            )
        }
    }
}

/// Describes a request as labelled lines, the last of which is the command that answers it.
pub fn request_facts(
    run_id: &str,
    request: &Request,
    is_one_of_many: bool,
) -> Vec<(&'static str, String)> {
    let run = shell_word(run_id);
    let which =
        if is_one_of_many { format!(" --request {}", request.request_id) } else { String::new() };
    let command = match (request.kind, &request.signal) {
        (RequestKind::Signal, Some(signal)) => {
            format!("belay signal {run} {} JSON", shell_word(signal))
        }
        (RequestKind::Approval, _) => format!("belay resolve {run}{which} --approve | --reject"),
        _ => format!("belay resolve {run}{which} --retry | --output JSON | --fail"),
    };
    let place = [Some(&request.state), request.branch.as_ref(), request.failed_subagent.as_ref()];
    let input = Some(request.original_input.text()).filter(|input| *input != "null");
    let facts = [
        (
            "Waiting",
            Some(format!(
                "{} in {}",
                request.request_id,
                place.into_iter().flatten().cloned().collect::<Vec<_>>().join(" / ")
            )),
        ),
        ("For", Some(cause(request))),
        ("Asked", asked(request)),
        ("Input", input.map(|input| shown_input(request, input))),
        ("Advice", request.suggested_action.clone()),
        ("Answer", Some(command)),
    ];
    facts.into_iter().filter_map(|(label, text)| Some((label, text?))).collect()
}

/// Says who is asked, and until when.
fn asked(request: &Request) -> Option<String> {
    let due = request.due_at_ms.and_then(|due_ms| Timestamp::from_millisecond(due_ms).ok());
    let until = due.map(|due| format!("until {}", due.strftime("%Y-%m-%d %H:%M:%S UTC")));
    [request.group.clone(), until].into_iter().flatten().reduce(|who, until| who + ", " + &until)
}

/// Shortens a long input, except for an approval: nobody can approve what they see only the start
/// of.
fn shown_input(request: &Request, input: &str) -> String {
    let fields = request.original_input.value().as_object();
    match fields.filter(|_| request.kind == RequestKind::Approval && input.len() > INPUT_WIDTH) {
        Some(fields) => {
            let field = |(name, value): (&String, &serde_json::Value)| match value.as_str() {
                Some(text) => format!("{name}: {}", text.trim_end().replace('\n', "\n  ")),
                None => format!("{name}: {value}"),
            };
            fields.iter().map(field).collect::<Vec<_>>().join("\n")
        }
        None => one_line(input, INPUT_WIDTH),
    }
}
