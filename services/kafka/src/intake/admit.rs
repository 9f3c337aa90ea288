//! Turns one input record into a start or a rejection.

use std::panic::{AssertUnwindSafe, catch_unwind};

use belay_core::{Command, RunLine, Start};
use belay_orchestrator::Envelope;
use belay_protocol::{Code, Json, JsonSize, MAX_VALUE_BYTES, StepError, TraceParent};
use belay_spec::Plan;
use belay_telemetry::{IntakeSpan, Span, SpanKind};
use rdkafka::Message;
use rdkafka::message::Headers;

use crate::group;
use crate::rejection::{MAX_ORIGINAL_BYTES, rejection};
use crate::wire::MAX_INPUT_RECORD_BYTES;

pub(super) enum Admission {
    Start(Box<Envelope>),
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
}

impl Admitted {
    pub fn rejected(source: String, error: StepError, original: &[u8]) -> Self {
        let record = rejection(&RunLine::rejected(None, &source, error), original);
        Self {
            admission: Admission::Rejection { source, record },
            depends_on_offset: true,
            span: None,
        }
    }
}

pub(super) fn admit(plan: &Plan, generation: u32, record: &impl Message) -> Admitted {
    let source = group::location(record);
    let bytes = record.payload().unwrap_or_default();
    let began = IntakeSpan::now();
    let mut depends_on_offset = false;
    let admitted = read(bytes).and_then(|(text, input)| {
        // A recreated topic reuses offsets, and its inputs must become different runs.
        let origin = |_: &str| {
            depends_on_offset = true;
            if generation == 0 { source.clone() } else { format!("{source} of {generation}") }
        };
        let run_id = Start::admit(plan.workflow(), &input, None, MAX_VALUE_BYTES, origin)?;
        Ok((run_id, text, input))
    });
    let intake_span = IntakeSpan {
        workflow: plan.workflow(),
        source: &source,
        kind: SpanKind::Consumer,
        remote_parent: trace_of(record),
    };
    let (trace, span) =
        intake_span.trace(began, admitted.as_ref().map(|(run_id, ..)| run_id.as_str()));
    match admitted {
        Ok((run_id, text, input)) => {
            let is_worth_keeping = text.len() <= MAX_ORIGINAL_BYTES && text != input.text();
            let original = is_worth_keeping.then(|| text.to_owned());
            let start = Start { trace, ..Start::new(plan.hash().to_owned(), input, source) };
            let envelope = Envelope { original, ..Envelope::new(run_id, Command::Start(start)) };
            Admitted {
                admission: Admission::Start(Box::new(envelope.by_way_of_key(plan))),
                depends_on_offset,
                span,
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
    }
}

fn read(bytes: &[u8]) -> Result<(&str, Json), StepError> {
    let invalid = |cause: String| {
        Code::InvalidInput.error(format!("{cause}; send one JSON object, in UTF-8"))
    };
    if bytes.len() > MAX_INPUT_RECORD_BYTES || JsonSize::exceeds(bytes, MAX_VALUE_BYTES) {
        return Err(too_large(&format!("the record is {} bytes", bytes.len())));
    }
    let text = str::from_utf8(bytes).map_err(|_| invalid("the record is not text".to_owned()))?;
    let parsed = Json::parse(text.trim_start_matches('\u{feff}').as_bytes());
    Ok((text, parsed.map_err(|cause| invalid(format!("the record is not JSON: {cause}")))?))
}

pub(super) fn too_large(finding: &str) -> StepError {
    Code::TooLarge.error(format!(
        "{finding}, and an input may be {MAX_VALUE_BYTES} bytes of JSON; \
         pass a path or a URL in place of the content"
    ))
}

fn trace_of(record: &impl Message) -> Option<TraceParent> {
    let headers = record.headers()?;
    // rdkafka panics at a header name that is not UTF-8, and no record may stop the intake.
    let read = |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok().flatten();
    let all = (0..headers.count()).filter_map(read);
    let last = all.rev().find(|header| header.key.eq_ignore_ascii_case("traceparent"))?;
    TraceParent::parse(last.value?)
}
