//! Carries the lines about inner steps between an agent and the orchestrator.

use std::time::Duration;

use belay_protocol::inner::{AttemptEnd, StepReply, StepReport, StepState};
use belay_protocol::{Attempt, Code, Outcome, Report, StepError};
use tokio::time::Instant;

use super::PooledProcess;
use crate::pool::agent_telemetry;
use crate::pool::inner_steps::{Due, InnerSteps};
use crate::protocol::{StepLine, StepMessage, TelemetryLine};

/// How long an agent has to stop a call that is abandoned, before its process is killed.
const ABANDON_TIMEOUT: Duration = Duration::from_secs(2);

impl PooledProcess {
    /// Takes a line about a step of the call `id`.
    pub fn on_step_line(&mut self, id: u64, line: StepLine) -> Option<Report> {
        let now = Instant::now();
        let call = self.calls.get_mut(&id).filter(|call| call.is_delivered)?;
        if let StepLine::Fail { step } = &line {
            let error = call.steps.as_ref().and_then(|steps| steps.error_of(step));
            let unknown = || Code::Unknown.error("the call names a step that has not failed");
            return self.on_answer(Some(id), Outcome::Fault(error.unwrap_or_else(unknown)), None);
        }
        if call.is_abandoned {
            return None;
        }
        let steps = call.steps.get_or_insert_with(|| Box::new(InnerSteps::new(&call.task, now)));
        let reports = match line {
            StepLine::Ask { mut asked, is_started } => {
                asked.traceparent = asked.local.is_none().then(|| call.task.traceparent.clone());
                match steps.ask(asked, is_started, now) {
                    Ok(reports) => reports,
                    Err(error) => return self.on_bad_step_line(Some(id), error),
                }
            }
            StepLine::End { step, outcome, usage, retry_after_ms } => {
                let running = steps.running(&step)?;
                let end = AttemptEnd { attempt: running.attempt, outcome, usage, retry_after_ms };
                agent_telemetry::export_step(&call.task, running, &end);
                steps.end(step, end, now).into_iter().collect()
            }
            StepLine::Cancel { step } => {
                let (error, reports) = steps.withdraw(&step, now)?;
                StepMessage::StepDone { id, step: &step, output: None, error: Some(&error) }
                    .write(&mut self.unwritten.lines);
                reports
            }
            StepLine::Fail { .. } => return None,
        };
        self.report_steps(id, reports, now)
    }

    /// Fails a call over a line that cannot be followed. The agent is still at work on the call.
    pub fn on_bad_step_line(&mut self, id: Option<u64>, error: StepError) -> Option<Report> {
        self.abort(self.addressed(id)?, Outcome::Fault(error))
    }

    /// Takes the orchestrator's word on a step, and passes it on if it is news for the agent.
    pub fn on_step_reply(&mut self, attempt: &Attempt, reply: StepReply) -> Option<Report> {
        let now = Instant::now();
        let StepReply { id: step, worker, state, secrets } = reply;
        let is_ours = worker.is_none_or(|holder| holder == self.config.worker_id);
        let (id, _) = self.find(attempt).filter(|(_, call)| is_ours && !call.is_abandoned)?;
        self.log.add_secrets(id, secrets);
        let call = self.calls.get_mut(&id)?;
        let steps = call.steps.as_mut()?;
        let may_start = self.config.may_start(attempt);
        let budget = if let StepState::Started { budget, .. } = state { budget } else { None };
        if let Some(open) = steps.hear(&step, state, may_start, now) {
            let traceparent = &agent_telemetry::begin_step(&call.task, open);
            let key = format!("{}-{step}", attempt.key);
            let step = &step;
            StepMessage::StepStart { id, step, key, attempt: open.attempt, traceparent, budget }
                .write(&mut self.unwritten.lines);
        }
        self.report_steps(id, Vec::new(), now)
    }

    /// Acts on the deadline of a call that has steps.
    pub(super) fn on_steps_due(&mut self, id: u64, now: Instant) -> Option<Report> {
        let call = self.calls.get_mut(&id)?;
        if call.is_abandoned {
            self.kill(super::ProcessState::Killed);
            return None;
        }
        match call.steps.as_mut()?.due(now) {
            Due::Report(reports) => self.report_steps(id, reports, now),
            Due::Timeout => self.time_out(id),
            Due::Abandon(outcome) => {
                call.outcome_on_exit = Some(outcome);
                call.is_abandoned = true;
                StepMessage::Abandon { id }.write(&mut self.unwritten.lines);
                self.set_deadline(id, now + ABANDON_TIMEOUT);
                None
            }
        }
    }

    /// Has each call with steps reported as given up in good order, once the process is gone. A
    /// step that was granted too late to start is then not in doubt.
    pub(super) fn suspend_calls_on_exit(&mut self) {
        for call in self.calls.values_mut().filter(|call| call.outcome_on_exit.is_none()) {
            call.outcome_on_exit = call.steps.as_ref().map(|steps| steps.suspension());
        }
    }

    /// Takes a log line, a measurement or a span of the agent's own.
    pub fn on_telemetry(&mut self, id: u64, line: TelemetryLine) {
        let call = self.calls.get(&id).filter(|call| call.is_delivered);
        match (line, call) {
            (TelemetryLine::Log { text }, call) => {
                for line in text.lines().map(agent_telemetry::bounded_line) {
                    self.log.append(line, call.map(|call| (id, &call.task)));
                }
            }
            (TelemetryLine::Metric { name, value, kind }, Some(call)) => {
                call.metrics.record_own(&call.task.attempt.agent, &name, kind, value)
            }
            (TelemetryLine::Span(span), Some(call)) => {
                let shows_values = !self.log.has_secrets();
                agent_telemetry::export_own(&call.task, span, shows_values)
            }
            (_, None) => {}
        }
    }

    /// Tells the agent the outcomes whose turn has come, sets the call's deadline anew, and makes a
    /// report if there is any news.
    fn report_steps(
        &mut self,
        id: u64,
        mut reports: Vec<StepReport>,
        now: Instant,
    ) -> Option<Report> {
        let steps = self.calls.get_mut(&id)?.steps.as_mut()?;
        while let Some((step, outcome)) = steps.next_outcome(now) {
            let (output, error) = match &outcome {
                StepState::Succeeded(output) => (Some(output), None),
                StepState::Failed(error) => (None, Some(error)),
                _ => (None, None),
            };
            StepMessage::StepDone { id, step: &step, output, error }
                .write(&mut self.unwritten.lines);
            reports.extend(steps.close(&step, error.cloned(), now));
        }
        let deadline = steps.deadline(now);
        self.set_deadline(id, deadline);
        let attempt = (!reports.is_empty()).then(|| self.calls[&id].task.attempt.clone())?;
        Some(Report::new(
            attempt,
            Outcome::Steps { worker: self.config.worker_id.clone(), reports },
        ))
    }

    /// A process that is being killed has no deadlines, and gets none.
    fn set_deadline(&mut self, id: u64, deadline: Instant) {
        if let Some(call) = self.calls.get_mut(&id)
            && self.deadlines.remove(&(call.deadline, id))
        {
            call.deadline = deadline;
            self.deadlines.insert((deadline, id));
        }
    }
}
