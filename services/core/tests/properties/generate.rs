//! Random workflows. They read other states at random, so `check` refuses some.

use belay_spec::Catalog;
use serde_json::{Value, json};

use super::Random;
use crate::{contract, workflow};

pub fn project(random: &mut Random) -> Option<Catalog> {
    let reversible =
        |more: Value| json!({"effect": "reversible", "compensate": "undo", "fallback": more});
    let in_turn = json!([{"group": "a", "within": "2s"}, {"group": "b", "within": "1h"}]);
    let contracts = vec![
        contract("read", json!({"fallback": ["ask"], "max_retries": 1, "stale_ok": "1d"})),
        contract("ask", json!({"approval": {"ask": in_turn}, "output_schema": {"type": "object"}})),
        contract("rank", json!({"arbitration_rules": [{"name": "score", "type": "integer"}]})),
        contract("lock", reversible(json!(["lock2"]))),
        contract("lock2", reversible(json!([]))),
        contract("edit", json!({"workspace": true, "sensitive": ["/read", "/query"]})),
        contract("judge", json!({"uses_model": true, "max_retries": 1})),
        contract("desk", json!({})),
        contract("undo", json!({})),
        contract("pay", json!({"effect": "irreversible", "output_schema": {"type": "object"}})),
    ];
    let workflows = [("w", 5, true), ("child", 2, false)].map(|(name, most, may_nest)| {
        let names = &["a", "b", "c", "d", "e", "f"][..1 + random.below(most)];
        let mut states: Vec<_> = (0..names.len())
            .map(|index| Writer { random, names, index, may_nest }.state())
            .collect();
        states.extend(["succeeded", "failed"].map(|end| json!({"name": end, "end": end})));
        // An end that nothing leads to would be refused, and that is not what is being tested.
        let text = json!(states).to_string();
        states.retain(|state| {
            state.get("end").is_none() || text.contains(&format!("\"target\":{}", state["name"]))
        });
        let keys = "max_steps: 30\nlabels: {x: '${input.x}'}\nkey: k\npriority: '${input.x + 1}'\n\
            subject: '${input.y}'";
        let keys = if may_nest { keys } else { "max_steps: 30" };
        workflow(name, keys, &format!("  {}", json!(states)))
    });
    crate::project(contracts, workflows.into()).ok()
}

struct Writer<'a> {
    random: &'a mut Random,
    names: &'a [&'a str],
    index: usize,
    may_nest: bool,
}

impl Writer<'_> {
    fn state(&mut self) -> Value {
        let anywhere = [self.names, &["failed", "succeeded"]].concat();
        let next = self.names.get(self.index + 1).unwrap_or(&"succeeded");
        let mut transitions = vec![json!({"target": next})];
        if self.random.one_in(2) {
            let cond = self.random.pick(&[
                "visits < 2",
                "visits < 2 && input.x == 1",
                "visits < 2 && now.getSeconds() == 0",
            ]);
            transitions.insert(0, json!({"target": self.random.pick(&anywhere), "cond": cond}));
        }
        let codes = self.random.pick(&[json!([]), json!([]), json!([906, 903])]);
        let on_error = self
            .random
            .one_in(2)
            .then(|| json!({"target": self.random.pick(&anywhere), "codes": codes}));
        let action = self.action(2, false);
        json!({"name": self.names[self.index], "on_enter": action, "transitions": transitions, "on_error": Vec::from_iter(on_error)})
    }

    fn action(&mut self, levels: u32, may_lose: bool) -> Value {
        match self.random.below(if levels == 0 { 9 } else { 14 }) {
            0 => json!({"sleep": "1m"}),
            1 => json!({"wait": "go", "timeout": self.random.pick(&[Some("1h"), None])}),
            2 if self.may_nest => json!({"workflow": "child", "input": "${input}"}),
            3 if !may_lose => json!({"call": "pay", "input": self.input()}),
            4 if levels > 0 && self.random.one_in(3) => self.agents_of_one_thread(may_lose),
            4 => self.agent(may_lose),
            9 | 10 => self.parallel("all", levels, may_lose),
            11 => self.parallel("any", levels, true),
            12 => {
                json!({"join": "best", "parallel": {"p": {"call": "rank"}, "q": {"call": "rank", "input": self.input()}}})
            }
            13 => {
                json!({"for_each": self.random.pick(&["${[1, 2, input.y]}", "${input.y == 1 ? [1, 2] : [1, 2, 3]}"]), "max_parallel": 2, "do": self.branch(levels, may_lose)})
            }
            _ => {
                json!({"call": self.random.pick(&["read", "ask", "lock", "lock", "judge", "desk"]), "input": self.input()})
            }
        }
    }

    fn agent(&mut self, may_lose: bool) -> Value {
        let more = [self.may_nest.then_some("child"), (!may_lose).then_some("pay")];
        let tools: Vec<_> = ["read", "ask", "lock", "edit", "judge"]
            .into_iter()
            .chain(more.into_iter().flatten())
            .collect();
        json!({"agent": {
            "goal": self.random.pick(&["Do ${input.x}", "Do it"]), "tools": tools, "steer": "go",
            "thread": self.random.pick(&[Some("t"), None]),
            "mode": self.random.pick(&["act", "act", "plan"]),
            "budget": {"steps": self.random.pick(&[3, 4, 6]), "tokens": self.random.pick(&[Some(300), Some(900), None]), "time": self.random.pick(&[Some("2s"), None])},
        }})
    }

    /// One of them is blocked whenever the other waits for a person.
    fn agents_of_one_thread(&mut self, may_lose: bool) -> Value {
        let mut agent = self.agent(may_lose);
        agent["agent"]["thread"] = "t".into();
        json!({"parallel": {"p": agent, "q": agent}})
    }

    fn parallel(&mut self, join: &str, levels: u32, may_lose: bool) -> Value {
        json!({"join": join, "parallel": {"p": self.branch(levels, may_lose), "q": self.branch(levels, may_lose)}})
    }

    fn branch(&mut self, levels: u32, may_lose: bool) -> Value {
        let mut action = self.action(levels - 1, may_lose);
        action["optional"] = self.random.one_in(4).into();
        action
    }

    /// Results are only tested for presence or null, so that inputs cannot grow without end.
    fn input(&mut self) -> Value {
        let any = self.random.pick(self.names);
        let earlier = self.random.pick(&self.names[..self.index.max(1)]);
        let read = match self.random.below(6) {
            0 if self.index > 0 => format!("${{steps.{earlier} == null}}"),
            1 => format!("${{has(steps.{any}) ? steps.{any} == null : false}}"),
            2 => "${now}".to_owned(),
            _ => String::new(),
        };
        json!({"x": self.random.pick(&["${input.x}", "fixed"]), "y": self.random.pick(&["${input.y}", "1", "1"]), "read": read})
    }
}
