//! Which of a run's side effects were not undone, by its events as `belay events` gives them.

use std::collections::{BTreeMap, HashMap, HashSet};

use belay_protocol::Code;
use serde_json::Value;

/// A step, and one of the agents that it tried.
type Call = (i64, String);

#[derive(Default)]
pub struct Effects {
    /// By step: the state that it is in, or that it has entered if it is a workflow.
    states: HashMap<i64, String>,
    agents: HashMap<i64, String>,
    effectful: HashSet<i64>,
    /// By the step that undoes it.
    undos: HashMap<i64, Call>,
    /// A fork's source answers for these addresses.
    inherited: HashSet<String>,
    /// With whether it is sure to have happened.
    standing: BTreeMap<Call, bool>,
}

impl Effects {
    pub fn see(&mut self, event: &Value) {
        let number = |value: &Value| value.as_i64().unwrap_or(0);
        let text = |value: &Value| value.as_str().unwrap_or("").to_owned();
        let step = number(&event["step"]);
        let call = (step, self.agents.get(&step).cloned().unwrap_or_default());
        match event["type"].as_str().unwrap_or("") {
            "StateEntered" => drop(self.states.insert(step, text(&event["state"]))),
            "StepOpened" => {
                let state = self.states.get(&number(&event["parent"])).cloned();
                self.states.insert(step, state.unwrap_or_default());
                self.agents.insert(step, text(&event["work"]["Call"]["agent"]));
                if let Some(undo) = event["work"].get("Undo") {
                    let undone = (number(&undo["of"]), text(&undo["of_agent"]));
                    self.standing.entry(undone.clone()).or_insert(false);
                    self.undos.insert(step, undone);
                }
            }
            "FallbackTaken" => drop(self.agents.insert(step, text(&event["agent"]))),
            "Inherited" => drop(self.inherited.insert(text(&event["address"]))),
            "EffectCarried" if !self.inherited.contains(&text(&event["address"])) => {
                let from = number(&event["from"]);
                self.standing.retain(|(step, _), _| *step != from);
                self.agents.insert(step, self.agents.get(&from).cloned().unwrap_or(call.1));
                self.effectful.insert(step);
            }
            "StepSucceeded" if self.undos.contains_key(&step) => {
                self.standing.remove(&self.undos[&step]);
            }
            _ if self.undos.contains_key(&step) => {}
            "AttemptStarted" if event["effect"] != "repeatable" => {
                self.effectful.insert(step);
            }
            "StepSucceeded" if self.effectful.contains(&step) => {
                self.standing.insert(call, true);
            }
            "AttemptFailed" if event["error"]["code"] == Code::InDoubt as i64 => {
                self.standing.insert(call, false);
            }
            "CallDoubted" => {
                self.effectful.insert(step);
                self.standing.insert(call, false);
            }
            "ReportArrivedLate" => drop(self.standing.remove(&call)),
            // A person has said that it did not happen.
            "StepReset" => drop(self.standing.remove(&call)),
            _ => {}
        }
    }

    /// A line for each, oldest first.
    pub fn standing(&self) -> Vec<String> {
        let lines = self.standing.iter().map(|((step, agent), is_sure)| {
            let state = self.states.get(step).map_or("", String::as_str);
            let doubt = if *is_sure { "" } else { ", which may or may not have happened" };
            format!("not undone: `{agent}` in {state}{doubt}")
        });
        lines.collect()
    }
}
