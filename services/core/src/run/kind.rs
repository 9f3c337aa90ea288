//! How each kind of step begins, and begins again.

use super::*;
use crate::Work;

impl StepKind {
    pub(super) fn opened(work: &Work, seq: i64, at_ms: Millis) -> Self {
        match work {
            Work::Call { agent, input } => Self::Call(CallStep::new(agent, input)),
            Work::Undo { agent, input, of, of_agent } => Self::Call(CallStep {
                undoes: Some((*of, of_agent.clone())),
                ..CallStep::new(agent, input)
            }),
            Work::Inner { asked } => Self::Call(CallStep::of_inner_step(asked, seq, at_ms)),
            Work::Child { workflow, input } => {
                Self::Flow(Flow::new(workflow.clone(), input.clone()))
            }
            Work::Group { items } => {
                Self::Group(GroupStep { items: items.clone(), ..GroupStep::default() })
            }
            Work::Sleep { due_ms } => Self::Sleep { due_ms: *due_ms },
            Work::Wait { signal, prompt, due_ms } => {
                Self::Wait { signal: signal.clone(), prompt: prompt.clone(), due_ms: *due_ms }
            }
            Work::Blocked { error } => Self::Blocked { error: error.clone() },
            Work::Agent { input } => Self::Agent(Box::new(Conversation::new(input, seq, at_ms))),
        }
    }

    pub(super) fn reset(&mut self, deadline: Option<Millis>) {
        match self {
            Self::Call(call) => {
                // Another agent would not know of the side effects of this one's inner steps.
                let agent = if call.has_inner_effect() { &call.agent } else { &call.first_agent };
                call.switch_agent(agent.clone());
                call.forget_last_failure();
                call.is_reset = true;
                call.worker_crashes = 0;
            }
            Self::Flow(flow) => *flow = Flow::new(flow.workflow.clone(), flow.input.clone()),
            Self::Group(group) => {
                *group = GroupStep { items: group.items.clone(), ..GroupStep::default() }
            }
            Self::Wait { due_ms, .. } => *due_ms = deadline,
            Self::Agent(agent) => agent.resume(),
            Self::Sleep { .. } | Self::Blocked { .. } => {}
        }
    }
}

impl CallStep {
    pub(super) fn switch_agent(&mut self, agent: String) {
        // One agent's progress means nothing to another.
        if agent != self.agent {
            self.checkpoint = Json::null();
            if let Some(record) = &mut self.inner {
                record.finished.clear();
                record.retried.clear();
            }
        }
        self.agent = agent;
        self.progress = CallProgress::Ready;
        self.retries = 0;
    }
}
