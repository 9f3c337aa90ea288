//! Noting the values that `sensitive` marks, as they enter a run.

use belay_protocol::{Json, RedactionRules};
use belay_spec::Plan;
use serde_json::Value;

use super::Decider;
use crate::run::{CallStep, ROOT, StepKind};
use crate::secrets::Provenance;
use crate::{Answer, Command, Fact, Secrets, StepId, Work};

/// The most bytes of secrets that go with one task. Beyond this, its worker masks the whole log.
const MAX_TASK_SECRET_BYTES: usize = 64 << 10;

impl Secrets {
    /// Finds the secrets at every pointer of the plan, in a value that is not part of a run.
    pub(crate) fn marked_by(plan: &Plan, value: &Value) -> Self {
        Self::in_input(plan.sensitive(), value)
    }
}

/// Masks a rejected record so that it may be shown. A record that is not a JSON object is withheld
/// whole, since its secrets cannot be found.
pub fn mask_rejected(plan: &Plan, record: Vec<u8>) -> Vec<u8> {
    if plan.sensitive().is_empty() {
        return record;
    }
    let json = record.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&record);
    let Some(value) = serde_json::from_slice(json).ok().filter(Value::is_object) else {
        return belay_protocol::text::MASK.into();
    };
    match Secrets::marked_by(plan, &value) {
        secrets if secrets.is_empty() => record,
        secrets => secrets.mask_json(value.into()).text().into(),
    }
}

/// Returns the secrets in a command, which its refusal might quote.
pub(super) fn in_command(command: &Command, plan: &Plan) -> Secrets {
    match command.without_key() {
        _ if plan.sensitive().is_empty() => Secrets::default(),
        Command::Start(start) => Secrets::marked_by(plan, start.input.value()),
        Command::Resolve { answer: Answer::Output(value) | Answer::ApproveWith(value), .. }
        | Command::ResolveEach { answer: Answer::Output(value), .. }
        | Command::Signal { value, .. }
        | Command::Amend { patch: value, .. } => Secrets::marked_by(plan, value.value()),
        _ => Secrets::default(),
    }
}

impl Decider<'_> {
    /// Records the secrets that the run does not have yet.
    pub(super) fn note_secrets(&mut self, secrets: &Secrets) {
        let new = secrets.values().filter(|value| !self.run.secrets.contains(value));
        let values: Vec<_> = new.cloned().collect();
        if !values.is_empty() {
            self.record(Fact::SecretsNoted { values });
        }
        self.note_provenance(secrets.provenance().cloned().unwrap_or_default());
    }

    /// Records what the run does not know yet about where its short secrets have gone.
    pub(super) fn note_provenance(&mut self, found: Provenance) {
        let Some(known) = self.run.secrets.provenance() else { return };
        let holders: Vec<_> = found.holders.difference(&known.holders).cloned().collect();
        let is_new = |it: &String| !known.coincidences.contains(it) && !known.holders.contains(it);
        let coincidences: Vec<_> = found.coincidences.into_iter().filter(is_new).collect();
        if !(holders.is_empty() && coincidences.is_empty()) {
            self.record(Fact::SecretsTraced {
                holders: holders.into(),
                coincidences: coincidences.into(),
            });
        }
    }

    /// Records the secrets that a run starts with.
    pub(super) fn note_initial_secrets(&mut self, secrets: &Secrets) {
        self.note_secrets(secrets);
        if secrets.has_short_ones() {
            self.note_provenance(self.trace_held_data());
        }
    }

    pub(super) fn note_own_input(&mut self) {
        let flow = self.run.flow_of(ROOT).1;
        self.note_initial_secrets(&self.secrets_of_input(&flow.workflow, &flow.input));
    }

    /// Records the secrets that a fact brings, before the fact itself is recorded.
    pub(super) fn note_secrets_of(&mut self, fact: &Fact) {
        if self.plan.sensitive().is_empty() && self.run.secrets.is_empty() {
            return;
        }
        let secrets = self.secrets_of(fact);
        let is_new = secrets.has_short_ones_beyond(&self.run.secrets);
        self.note_secrets(&secrets);
        if self.run.secrets.has_short_ones() {
            self.trace_secrets(fact, is_new);
        }
    }

    fn secrets_of_input(&self, workflow: &str, input: &Json) -> Secrets {
        match &self.plan.workflows[workflow].sensitive_inputs {
            pointers if pointers.is_empty() => Secrets::default(),
            pointers => Secrets::at(pointers, input.value()),
        }
    }

    fn secrets_of(&self, fact: &Fact) -> Secrets {
        match fact {
            Fact::StepOpened {
                work: Work::Call { agent, input } | Work::Undo { agent, input, .. },
                ..
            } => Secrets::at(self.plan.pointers_of_call(agent), input.value()),
            Fact::StepOpened { parent, work: Work::Inner { asked }, .. } => match asked.local {
                Some(_) => self.secrets_of_step(*parent, &asked.input),
                None => Secrets::at(self.plan.pointers_of_call(&asked.name), asked.input.value()),
            },
            Fact::StepOpened { work: Work::Child { workflow, input }, .. } => {
                self.secrets_of_input(workflow, input)
            }
            Fact::StepSucceeded { step, output, .. }
            | Fact::AttemptFailed { step, output, .. }
            | Fact::CheckpointSaved { step, state: output }
            | Fact::CallChanged { step, input: output }
            | Fact::UnwindStarted { step, then: crate::event::PendingOutcome { output, .. } } => {
                self.secrets_of_step(*step, output)
            }
            Fact::InputAmended { input, .. } => self.secrets_of_input(&self.run.workflow, input),
            Fact::SignalReceived { value, .. } => {
                let pointers = self.plan.workflows.values().flat_map(|it| &it.sensitive);
                Secrets::at(pointers, value.value())
            }
            _ => Secrets::default(),
        }
    }

    fn secrets_of_step(&self, step: StepId, value: &Json) -> Secrets {
        match &self.run.steps[&step].kind {
            StepKind::Call(call) => {
                Secrets::at(self.plan.pointers_of_call(&call.first_agent), value.value())
            }
            StepKind::Flow(flow) => {
                Secrets::at(&self.plan.workflows[&flow.workflow].sensitive, value.value())
            }
            _ => Secrets::default(),
        }
    }

    /// Returns what a worker must keep out of its logs. It is told only of secrets that the task
    /// holds.
    pub(super) fn redaction_rules(
        &self,
        call: &CallStep,
        input: &Json,
        workspace: Option<&Json>,
    ) -> Option<Box<RedactionRules>> {
        if self.plan.sensitive().is_empty() && self.run.secrets.is_empty() {
            return None;
        }
        let error = call.previous_error.as_ref().map_or("", |error| &error.message);
        let texts = [input.text(), call.checkpoint.text(), error, workspace.map_or("", Json::text)];
        let secrets = self.run.secrets.among(&texts);
        let suppress_output =
            secrets.iter().map(String::len).sum::<usize>() > MAX_TASK_SECRET_BYTES;
        let redaction_rules = RedactionRules {
            secrets: if suppress_output { Vec::new() } else { secrets },
            pointers: self.plan.pointers_of_call(&call.first_agent).cloned().collect(),
            suppress_output,
        };
        (redaction_rules != RedactionRules::default()).then(|| Box::new(redaction_rules))
    }
}
