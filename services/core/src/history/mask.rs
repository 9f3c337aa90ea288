//! Masks users' values in events, and leaves Belay's own names and numbers as they are.
//!
//! Invariant: every pattern names all of its fields and variants, so that a new one does not compile
//! until someone has decided whether it can hold a secret.

use belay_protocol::inner::InnerStep;
use belay_protocol::text::MASK;
use belay_protocol::{Json, ModelUsage, StepError};

use crate::event::{AgentInput, Hashes, PendingOutcome, RequestDetails, Reusable};
use crate::run::IrreversibleStep;
use crate::{Encoded, Event, Fact, Secrets, Work};

/// Something that may hold users' values. Apply it through [`super::History::masked`].
pub(super) trait Mask {
    fn mask(&mut self, secrets: &Secrets);
}

impl Mask for String {
    fn mask(&mut self, secrets: &Secrets) {
        secrets.mask_string(self);
    }
}

impl Mask for Json {
    fn mask(&mut self, secrets: &Secrets) {
        *self = secrets.mask_json(self.clone());
    }
}

/// The whole structure counts as a user's value, since even its keys may come from users.
impl<T> Mask for Encoded<T> {
    fn mask(&mut self, secrets: &Secrets) {
        self.json.mask(secrets);
    }
}

impl<T: Mask> Mask for Option<T> {
    fn mask(&mut self, secrets: &Secrets) {
        self.iter_mut().for_each(|value| value.mask(secrets));
    }
}

impl<T: Mask> Mask for Vec<T> {
    fn mask(&mut self, secrets: &Secrets) {
        self.iter_mut().for_each(|item| item.mask(secrets));
    }
}

impl Mask for StepError {
    fn mask(&mut self, secrets: &Secrets) {
        let Self { code: _, name: _, message } = self;
        message.mask(secrets);
    }
}

/// Hides a hash of users' values, against which a short secret could be guessed.
fn hide_hash(hash: &mut String) {
    MASK.clone_into(hash);
}

impl Mask for Event {
    fn mask(&mut self, secrets: &Secrets) {
        let Self { run_id: _, seq: _, at_ms: _, fact } = self;
        fact.mask(secrets);
    }
}

impl Mask for Fact {
    fn mask(&mut self, secrets: &Secrets) {
        match self {
            Self::RunStarted {
                workflow: _,
                definition: _,
                input,
                digest,
                source,
                token: _,
                arrival: _,
            } => {
                input.mask(secrets);
                source.mask(secrets);
                hide_hash(digest);
            }
            Self::StateEntered { step: _, state: _, error } => error.mask(secrets),
            Self::StepOpened { step: _, parent: _, branch: _, optional: _, work } => {
                work.mask(secrets);
            }
            Self::AttemptStarted { step: _, attempt: _, effect: _, compensator } => {
                compensator.mask(secrets);
            }
            Self::AttemptLeased { step: _, worker, claim: _ } => worker.mask(secrets),
            Self::CheckpointSaved { step: _, state } => state.mask(secrets),
            Self::CallChanged { step: _, input } => input.mask(secrets),
            Self::AttemptFailed { step: _, error, output } => {
                error.mask(secrets);
                output.mask(secrets);
            }
            Self::AttemptLost { step: _, reason, alone: _, how: _ } => reason.mask(secrets),
            Self::StepSucceeded { step: _, output, stale: _, reuse_key, code_hash: _ } => {
                output.mask(secrets);
                reuse_key.iter_mut().for_each(hide_hash);
            }
            Self::StepFailed { step: _, error } | Self::CallDoubted { step: _, error } => {
                error.mask(secrets);
            }
            Self::UnwindStarted { step: _, then } => then.mask(secrets),
            Self::RequestOpened { request: _, step: _, details } => details.mask(secrets),
            Self::RequestAnswered { request: _, answer: _, by, reason }
            | Self::CancelRequested { by, reason } => {
                by.mask(secrets);
                reason.mask(secrets);
            }
            Self::SignalReceived { name: _, value, by }
            | Self::InputAmended { input: value, by } => {
                value.mask(secrets);
                by.mask(secrets);
            }
            Self::RunRewound { to_seq: _, position, signals, reusable } => {
                position.mask(secrets);
                signals.mask(secrets);
                reusable.mask(secrets);
            }
            Self::EffectCarried { step: _, from: _, address, effect: _ }
            | Self::ClockRead { step: _, address, time_ms: _ } => hide_hash(address),
            Self::RunEnded { status: _, output, error } => {
                output.mask(secrets);
                error.mask(secrets);
            }
            Self::TokensSpent { step: _, spend } => spend.mask(secrets),
            Self::WorkspaceChanged { step: _, changes } => changes.mask(secrets),
            Self::CallObserved { step: _, index: _, text, failed: _, cut: _, digest } => {
                secrets.mask_field("text", text);
                hide_hash(digest);
            }
            Self::TurnEnded { step: _, signature, note } => {
                note.mask(secrets);
                hide_hash(signature);
            }
            Self::TurnsSummarised { step: _, lines, lines_dropped: _ }
            | Self::AttemptLogged { step: _, lines }
            | Self::SecretsNoted { values: lines } => lines.mask(secrets),
            Self::ThreadJoined { step: _, value, is_copy: _ } => value.mask(secrets),
            Self::AttachmentsObserved { step: _, index: _, attachments } => {
                attachments.mask(secrets)
            }
            Self::KeyRequested { key } => hide_hash(key),
            Self::SubjectAdded { hash, since_ms: _ } => hide_hash(hash),
            Self::LabelSet { name: _, value } => value.mask(secrets),
            Self::PlanRevised { step: _, plan } => plan.mask(secrets),
            Self::RunForked { source, from, by, signals, irreversible, redo: _ } => {
                source.mask(secrets);
                from.mask(secrets);
                by.mask(secrets);
                signals.mask(secrets);
                let mut steps = irreversible.decode().unwrap_or_default();
                steps.mask(secrets);
                *irreversible = Encoded::new(&steps);
            }
            Self::Inherited { address, value, has_effect: _, code_hash: _ } => {
                value.mask(secrets);
                hide_hash(address);
            }
            Self::CommandKeyed { key, digest } => {
                key.mask(secrets);
                hide_hash(digest);
            }
            Self::SecretsTraced { holders, coincidences } => {
                *holders = Hashes::Masked;
                *coincidences = Hashes::Masked;
            }
            Self::RetryScheduled { step: _, due_ms: _ }
            | Self::FallbackTaken { step: _, agent: _ }
            | Self::GroupAsked { request: _, turn: _, group: _, due_ms: _ }
            | Self::RequestExpired { request: _ }
            | Self::StopRequested { step: _ }
            | Self::PrioritySet { priority: _ }
            | Self::KeyGranted {}
            | Self::RunQueued { hold: _ }
            | Self::CallQueued { step: _, agent: _, hold: _ }
            | Self::ThreadBlocked { step: _ }
            | Self::CallSuspended { step: _ }
            | Self::InnerStepResumed { step: _ }
            | Self::StepStopped { step: _ }
            | Self::StepReset { step: _, due_ms: _ }
            | Self::UnwindFinished { step: _ }
            | Self::SignalTaken { step: _, index: _ }
            | Self::WindowNarrowed { step: _, bytes: _ }
            | Self::DeadlinePassed { step: _ }
            | Self::AllowanceRenewed { step: _ }
            | Self::TraceJoined { traceparent: _ }
            | Self::SignalClosed { name: _ }
            | Self::RunRestored {}
            | Self::ReportArrivedLate { step: _ }
            | Self::WorkerLost { step: _, had_started: _ } => {}
        }
    }
}

impl Mask for Work {
    fn mask(&mut self, secrets: &Secrets) {
        match self {
            Self::Call { agent: _, input }
            | Self::Child { workflow: _, input }
            | Self::Group { items: input } => input.mask(secrets),
            Self::Undo { agent: _, input, of: _, of_agent } => {
                input.mask(secrets);
                of_agent.mask(secrets);
            }
            Self::Inner { asked: InnerStep { id, name: _, input, local: _, traceparent } } => {
                hide_hash(id);
                input.mask(secrets);
                traceparent.mask(secrets);
            }
            Self::Sleep { due_ms: _ } => {}
            Self::Wait { signal: _, prompt, due_ms: _ } => {
                prompt.iter_mut().for_each(|text| secrets.mask_field("prompt", text));
            }
            Self::Blocked { error } => error.mask(secrets),
            Self::Agent { input } => input.mask(secrets),
        }
    }
}

impl Mask for AgentInput {
    fn mask(&mut self, secrets: &Secrets) {
        let Self { goal, instructions, role, allowance: _, thread, attachments } = self;
        secrets.mask_field("goal", goal);
        instructions.iter_mut().for_each(|text| secrets.mask_field("instructions", text));
        role.iter_mut().for_each(|text| secrets.mask_field("role", text));
        thread.iter_mut().for_each(|text| secrets.mask_field("thread", text));
        attachments.mask(secrets);
    }
}

impl Mask for PendingOutcome {
    fn mask(&mut self, secrets: &Secrets) {
        let Self { status: _, output, error, spared: _, undo_from: _ } = self;
        output.mask(secrets);
        error.mask(secrets);
    }
}

impl Mask for RequestDetails {
    fn mask(&mut self, secrets: &Secrets) {
        let Self { kind: _, error, suggested_action, stuck: _ } = self;
        error.mask(secrets);
        suggested_action.mask(secrets);
    }
}

impl Mask for Reusable {
    fn mask(&mut self, _: &Secrets) {
        let Self { address, seq: _, has_effect: _ } = self;
        hide_hash(address);
    }
}

impl Mask for IrreversibleStep {
    fn mask(&mut self, _: &Secrets) {
        let Self { place, agent: _, address, call } = self;
        // The place of an inner step has a hash of its input.
        hide_hash(place);
        hide_hash(address);
        call.iter_mut().for_each(hide_hash);
    }
}

impl Mask for ModelUsage {
    fn mask(&mut self, secrets: &Secrets) {
        let Self { model, input_tokens: _, output_tokens: _, cost: _ } = self;
        secrets.mask_field("model", model);
    }
}
