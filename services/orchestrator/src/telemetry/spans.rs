//! Makes a span for each decision, and one for the whole run when it ends.
//!
//! All of them are children of the span that the run joined. The run's own span is not their
//! parent, since it is missing while the run waits, which is when people look at the trace.

use std::time::{Duration, SystemTime};

use belay_core::{AgentSummary, Command, Decision, Effect, Event, Fact, Run, Status};
use belay_protocol::TraceParent;
use belay_spec::Plan;
use belay_telemetry::{Span, SpanKind, is_exporting, labels, samples};

const COMPONENT: &str = "orchestrator";

/// The name of a decision's span, and the time when the decision began.
pub(crate) struct SpanStart(&'static str, SystemTime);

impl SpanStart {
    /// Starts timing a command, or returns `None` unless spans are exported.
    pub fn of(command: &Command) -> Option<Self> {
        let name = || match command.without_key() {
            Command::Start(_) => "start",
            Command::Report(_) => "report",
            Command::Resolve { .. } | Command::ResolveEach { .. } => "resolve",
            Command::Signal { .. } => "signal",
            Command::Cancel { .. } => "cancel",
            Command::Amend { .. } => "amend",
            Command::Wake | Command::Keyed { .. } => "wake",
            Command::AbandonAttempts => "recover",
            Command::Move(_) | Command::Carry { .. } => "move",
            Command::Erasure(_) => "erase",
            Command::Supersede { .. } => "supersede",
            Command::Release { .. } => "release",
            Command::Order(_) | Command::FromKey { .. } => "key",
            Command::Schedule(_) => "schedule",
            Command::Thread(_) | Command::FromThread { .. } => "thread",
        };
        is_exporting().then(|| Self(name(), SystemTime::now()))
    }
}

pub(super) fn of(
    SpanStart(name, began): SpanStart,
    plan: &Plan,
    run: &Run,
    decision: &mut Decision,
) -> Vec<Span> {
    let is_first = decision.events.first().is_some_and(|event| event.seq == 1);
    // A run that joined no trace uses its first decision as the root span.
    let root = run.span_at(1);
    let anchor = run.trace.unwrap_or(root).span_id;
    let own = if is_first { root } else { TraceParent { span_id: Span::new_id(), ..root } };
    let is_sampled = run.trace.map_or_else(|| samples(root.trace_id, None), |it| it.is_sampled);
    for effect in &mut decision.effects {
        match effect {
            Effect::Send(task) if is_sampled => {
                task.parent_span = task.parent_span.or(Some(own.span_id))
            }
            Effect::Send(task) => {
                let place = TraceParent::parse(task.traceparent.as_bytes()).unwrap_or(own);
                task.traceparent = TraceParent { is_sampled, ..place }.into();
            }
            _ => {}
        }
    }
    // A heartbeat or a claim would make a span with nothing in it or under it.
    let is_lease = |event: &Event| matches!(event.fact, Fact::AttemptLeased { .. });
    if !is_sampled || decision.events.iter().all(is_lease) {
        return Vec::new();
    }

    let about_the_run = |span: Span| {
        span.with("belay.run_id", run.id.clone())
            .with("belay.workflow", run.workflow.clone())
            .with("belay.state", run.state().to_owned())
            .with("belay.status", run.status().name())
    };
    let parent = Some(anchor).filter(|anchor| *anchor != own.span_id);
    let mut span = Span::new((COMPONENT, name), SpanKind::Internal, own, parent, began);
    for (event, details) in decision.events.iter().filter_map(|it| span_event(plan, &it.fact)) {
        span.add_event(event, details);
    }
    let whole = run.has_ended().then(|| {
        let began = SystemTime::UNIX_EPOCH + Duration::from_millis(run.started_at_ms as u64);
        let own = run.span_at(0);
        let span = Span::new(("run", &run.workflow), SpanKind::Internal, own, Some(anchor), began);
        match run.status() {
            Status::Failed => span.failed(run.errors().next().map(|error| error.code)),
            _ => span,
        }
    });
    let agents = decision.effects.iter().filter_map(|effect| match effect {
        Effect::AgentEnded(agent) => Some(of_agent(agent, anchor)),
        _ => None,
    });
    [span].into_iter().chain(agents).chain(whole).map(about_the_run).collect()
}

/// The spans of an agent's model calls and tools are children of this one.
fn of_agent(agent: &AgentSummary, anchor: u64) -> Span {
    let began = SystemTime::UNIX_EPOCH + Duration::from_millis(agent.began_ms as u64);
    let parent = Some(agent.parent_span.unwrap_or(anchor));
    let mut span =
        Span::new((COMPONENT, &agent.name), SpanKind::Internal, agent.span, parent, began)
            .gen_ai("invoke_agent", &agent.name)
            .with("gen_ai.agent.name", agent.name.clone())
            .with("gen_ai.usage.input_tokens", agent.usage.input_tokens)
            .with("gen_ai.usage.output_tokens", agent.usage.output_tokens);
    if let Some(thread_id) = &agent.thread_id {
        span = span.with("gen_ai.conversation.id", thread_id.clone());
    }
    if agent.error_code.is_some() { span.failed(agent.error_code) } else { span }
}

pub(super) fn of_rejection(joined: TraceParent, code: i64) -> Option<Span> {
    (is_exporting() && joined.is_sampled).then(|| {
        let own = TraceParent { span_id: Span::new_id(), ..joined };
        let now = SystemTime::now();
        Span::new((COMPONENT, "start"), SpanKind::Internal, own, Some(joined.span_id), now)
            .with("belay.status", Status::Rejected.name())
            .failed(Some(code))
    })
}

/// Turns a fact into a span event. It holds only names from the project, never a value or a
/// message.
fn span_event(plan: &Plan, fact: &Fact) -> Option<(&'static str, Vec<(&'static str, String)>)> {
    let code = |error: &belay_protocol::StepError| ("error.type", labels::code(plan, error.code));
    Some(match fact {
        Fact::StateEntered { state, .. } => ("StateEntered", vec![("belay.state", state.clone())]),
        Fact::AttemptFailed { error, .. } => ("AttemptFailed", vec![code(error)]),
        Fact::AttemptLost { .. } => ("AttemptLost", vec![]),
        Fact::RetryScheduled { .. } => ("RetryScheduled", vec![]),
        Fact::FallbackTaken { agent, .. } => {
            ("FallbackTaken", vec![("belay.agent", agent.clone())])
        }
        Fact::StepSucceeded { stale: true, .. } => ("StaleResultTaken", vec![]),
        Fact::StepFailed { error, .. } => ("StepFailed", vec![code(error)]),
        Fact::RequestOpened { details, .. } => {
            let kind = ("belay.request", details.kind.name().to_owned());
            ("RequestOpened", details.error.iter().map(code).chain([kind]).collect())
        }
        _ => return None,
    })
}
