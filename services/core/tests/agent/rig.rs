//! A project with one agent, and a run of it whose model, tools and people a test plays.

use belay_authoring::testing::InMemoryRun;
use belay_core::history::History;
use belay_core::{Answer, Command, Effect};
use belay_protocol::{Outcome, Report, Task};
use belay_spec::Catalog;
use belay_spec::chat::{MODEL_AGENT, Message, Prompt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{contract, workflow};

const HELPER: &str = "- {name: a, on_enter: {agent: {goal: '${input.q}', tools: [x]}}, end: succeeded, output: '${result.answer}'}";

const EDITOR: &str = "
- {name: a, on_enter: {call: lock}, transitions: [{target: b}]}
- {name: b, on_enter: {call: edit}, end: succeeded}";

/// Workflow `w` has one agent with these `keys`, and then waits for the signal `end`.
pub fn project(keys: &str) -> Catalog {
    project_with(keys, "{call: x}")
}

/// Its tool `supervisor` is a workflow of one action.
pub fn project_with(keys: &str, action: &str) -> Catalog {
    let supervisor = format!("- {{name: a, on_enter: {action}, end: succeeded}}");
    let contracts = vec![
        contract("x", json!({"max_retries": 0})),
        contract("ask", json!({"approval": "required"})),
        contract("lock", json!({"effect": "reversible", "compensate": "undo"})),
        contract("undo", json!({})),
        contract("pay", json!({"effect": "irreversible"})),
        contract("judge", json!({"uses_model": true})),
        contract("edit", json!({"workspace": true})),
    ];
    let states = format!(
        "- {{name: a, on_enter: {{agent: {{goal: 'Mend ${{input.n}}', {keys}}}}}, transitions: [{{target: z}}]}}
- {{name: z, on_enter: {{wait: end}}, end: succeeded, output: '${{steps.a}}'}}"
    );
    let workflows = vec![
        workflow("w", "", &states),
        workflow("helper", "", HELPER),
        workflow("editor", "", EDITOR),
        workflow("supervisor", "", &supervisor),
    ];
    crate::project(contracts, workflows).unwrap_or_else(|mistakes| panic!("{mistakes:#?}"))
}

/// A run of `w`, with the tasks that it has in flight.
pub struct Rig<'a> {
    pub in_memory: InMemoryRun<'a>,
    pub tasks: Vec<Task>,
}

impl<'a> Rig<'a> {
    pub fn new(project: &'a Catalog) -> Self {
        let input = json!({"id": 1, "n": 1, "role": "operator"}).into();
        let (in_memory, effects) = InMemoryRun::start(&project.plans["w"], input).unwrap();
        Self::of(in_memory, effects)
    }

    pub fn of(in_memory: InMemoryRun<'a>, effects: Vec<Effect>) -> Self {
        let mut rig = Self { in_memory, tasks: vec![] };
        rig.take(effects);
        rig
    }

    pub fn take(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Send(task) => self.tasks.push(task),
                Effect::Tell(told) if told.directive == belay_protocol::Directive::Stop => {
                    self.tasks.retain(|task| task.attempt != told.attempt)
                }
                _ => {}
            }
        }
    }

    pub fn send(&mut self, command: Command) {
        let effects = self.in_memory.send(command).unwrap();
        self.take(effects);
    }

    pub fn in_flight(&self) -> Vec<&str> {
        self.tasks.iter().map(|task| task.attempt.agent.as_str()).collect()
    }

    #[track_caller]
    pub fn report(&mut self, agent: &str, outcome: Outcome, metadata: Value) -> Task {
        let task =
            self.tasks.remove(self.in_flight().iter().position(|a| *a == agent).expect(agent));
        let attempt = task.attempt.clone();
        let metadata = serde_json::from_value(metadata).unwrap();
        self.send(Command::Report(Report { attempt, outcome, metadata }));
        task
    }

    #[track_caller]
    pub fn finish(&mut self, agent: &str, output: Value) -> Task {
        self.report(agent, Outcome::Result { output: output.into() }, Value::Null)
    }

    /// Each reply takes 100 tokens, and costs 0.25.
    #[track_caller]
    pub fn reply(&mut self, reply: Value) {
        let usage =
            json!({"usage": {"model": "m", "input_tokens": 90, "output_tokens": 10, "cost": 0.25}});
        self.report(MODEL_AGENT, Outcome::Result { output: reply.into() }, usage);
    }

    #[track_caller]
    pub fn call(&mut self, calls: &[(&str, Value)]) {
        let calls =
            calls.iter().map(|(name, arguments)| json!({"name": name, "arguments": arguments}));
        self.reply(json!({"calls": Value::from_iter(calls)}));
    }

    #[track_caller]
    pub fn prompt(&self) -> Prompt {
        let task = self.tasks.iter().find(|task| task.attempt.agent == MODEL_AGENT);
        Prompt::deserialize(task.expect("the model is being asked").input.value()).unwrap()
    }

    /// Joins all that the model has been told since it last spoke.
    #[track_caller]
    pub fn told(&self) -> String {
        let messages = self.prompt().messages.into_iter().rev();
        let texts = messages.map_while(|message| match message {
            Message::User { text, .. } | Message::Tool { text, .. } => Some(text),
            Message::Assistant(_) => None,
        });
        texts.reduce(|later, earlier| earlier + " | " + &later).unwrap()
    }

    pub fn resolve(&mut self, answer: Answer) {
        self.send(Command::Resolve {
            request: None,
            answer,
            by: "p".into(),
            reason: None,
            groups: None,
        });
    }

    pub fn signal(&mut self, name: &str, value: Value) {
        self.send(Command::Signal { name: name.into(), value: value.into(), by: "p".into() });
    }

    pub fn pass(&mut self, seconds: i64) {
        self.in_memory.advance_to(self.in_memory.now_ms() + seconds * 1000);
        self.send(Command::Wake);
    }

    pub fn waits_with(&self) -> Option<i64> {
        self.in_memory.run().line().waiting.first()?.error_code
    }

    pub fn result(mut self) -> Value {
        self.signal("end", json!({}));
        self.in_memory.run().line().output.value().clone()
    }
}

#[track_caller]
pub fn assert_replays(rig: &Rig, project: &Catalog) {
    let plan = Some(&*project.plans["w"]);
    let difference = History::new(rig.in_memory.history(), plan).replay(plan);
    assert!(difference.is_none(), "{difference:?}");
}
