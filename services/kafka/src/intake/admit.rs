//! Turns one input record into a start or a rejection.

use std::time::SystemTime;

use belay_core::{Command, RunLine, Start};
use belay_orchestrator::Envelope;
use belay_protocol::{MAX_VALUE_BYTES, StepError, TraceParent};
use belay_spec::Plan;
use belay_telemetry::{IntakeSpan, Span, SpanKind};
use rdkafka::Message;

use super::decode::{self, NotYet};
use crate::rejection::{MAX_ORIGINAL_BYTES, rejection};
use crate::{SchemaRegistry, group, headers};

pub(super) enum Admission {
    Command(Box<Envelope>),
    /// A trigger has no use for the record.
    Skipped,
    /// The input is rejected, and `record` goes to the `rejected` topic.
    Rejection {
        source: String,
        record: Vec<u8>,
    },
}

pub(super) struct Admitted {
    pub admission: Admission,
    /// Whether the result depends on the record's offset, and so on the topic's generation.
    pub depends_on_offset: bool,
    pub span: Option<Span>,
    /// The name of the trigger that made this of the record, if one did.
    pub trigger: Option<String>,
}

impl Admitted {
    pub fn new(admission: Admission) -> Self {
        Self { admission, depends_on_offset: true, span: None, trigger: None }
    }

    pub fn rejected(source: String, error: StepError, original: &[u8]) -> Self {
        let record = rejection(&RunLine::rejected(None, &source, error), original);
        Self::new(Admission::Rejection { source, record })
    }
}

pub(super) fn admit(
    plan: &Plan,
    generation: u32,
    record: &impl Message,
    registry: Option<&SchemaRegistry>,
) -> Result<Admitted, NotYet> {
    let source = group::location(record);
    let decoded = decode::value_bytes(record, registry)?;
    let bytes = decoded.as_deref().unwrap_or(record.payload().unwrap_or_default());
    let began = IntakeSpan::now();
    let mut depends_on_offset = false;
    let parsed = decoded.as_deref().map_err(StepError::clone).and_then(decode::parse);
    let admitted = parsed.and_then(|(text, input)| {
        // A recreated topic reuses offsets, and its inputs must become different runs.
        let origin = |_: &str| {
            depends_on_offset = true;
            if generation == 0 { source.clone() } else { format!("{source} of {generation}") }
        };
        let run_id = Start::admit(plan.workflow(), &input, None, MAX_VALUE_BYTES, origin)?;
        Ok((run_id, text, input))
    });
    let (trace, span) = trace(plan, record, began, admitted.as_ref().map(|(id, ..)| id.as_str()));
    Ok(match admitted {
        Ok((run_id, text, input)) => {
            let is_worth_keeping = text.len() <= MAX_ORIGINAL_BYTES && text != input.text();
            let original = is_worth_keeping.then(|| text.to_owned());
            let start = Start { trace, ..Start::new(plan.hash().to_owned(), input, source) };
            let envelope = Envelope { original, ..Envelope::new(run_id, Command::Start(start)) };
            Admitted {
                depends_on_offset,
                span,
                ..Admitted::new(Admission::Command(Box::new(envelope.by_way_of_key(plan))))
            }
        }
        Err(error) => {
            // Masking parses its input, so the input is cut first. One extra byte shows that it was
            // cut.
            let shown = belay_core::mask_rejected(
                plan,
                bytes[..bytes.len().min(MAX_ORIGINAL_BYTES + 1)].to_vec(),
            );
            Admitted { span, ..Admitted::rejected(source, error, &shown) }
        }
    })
}

/// Begins the span of a record's intake, and returns the trace that its run is to join.
pub(super) fn trace(
    plan: &Plan,
    record: &impl Message,
    began: Option<SystemTime>,
    outcome: Result<&str, &StepError>,
) -> (Option<TraceParent>, Option<Span>) {
    let intake_span = IntakeSpan {
        workflow: plan.workflow(),
        source: &group::location(record),
        kind: SpanKind::Consumer,
        remote_parent: headers::last(record, "traceparent").and_then(TraceParent::parse),
    };
    intake_span.trace(began, outcome)
}
