//! A scripted language model behind an OpenAI-compatible server.

use serde_json::{Value, json};

use crate::listener::Listener;
use crate::rig::Project;

/// A model's server, which keeps the requests that it gets.
pub struct Model(pub Listener);

impl Model {
    /// Each entry is one reply, and the last repeats. See [`respond`].
    pub fn new(script: Value) -> Self {
        Self::answering(move |turn, _| {
            script.get(turn).or(script.as_array().unwrap().last()).unwrap().clone()
        })
    }

    /// The function `entry` gets the request's number and body.
    pub fn answering(entry: impl Fn(usize, &Value) -> Value + Send + Sync + 'static) -> Self {
        Self(Listener::answering(move |turn, request| respond(turn, entry(turn, request))))
    }

    /// Adds it to the project's belay.toml, with `more` settings.
    pub fn serve(self, p: &Project, name: &str, more: &str) -> Self {
        let before = std::fs::read_to_string(p.path("belay.toml")).unwrap_or_default();
        let provider = if more.contains("provider") { "" } else { "provider = 'openai'" };
        let table = format!(
            "[models.{name}]\n{provider}\nmodel = 'm'\nbase_url = '{}'\n{more}",
            self.0.url
        );
        p.write("belay.toml", format!("{before}\n{table}\n"));
        self
    }

    pub fn requests(&self) -> Vec<Value> {
        self.0.heard().into_iter().map(|(_, body)| body).collect()
    }

    /// Gives the last message of the request with this number.
    pub fn told(&self, turn: usize) -> String {
        let request = &self.requests()[turn];
        request["messages"].as_array().unwrap().last().unwrap()["content"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

/// Text is an answer, and a list of `[tool, arguments]` is calls; either takes 1,000 tokens in and
/// 100 out. `{"status", "body"}` goes out as it is.
fn respond(turn: usize, entry: Value) -> (String, String) {
    let message = match &entry {
        Value::Object(raw) => {
            return (raw["status"].as_str().unwrap().to_owned(), raw["body"].to_string());
        }
        Value::Array(calls) => {
            let calls = calls.iter().enumerate().map(|(index, call)| {
                let function = json!({"name": call[0], "arguments": call[1].to_string()});
                json!({"id": format!("c{turn}_{index}"), "type": "function", "function": function})
            });
            json!({"role": "assistant", "content": null, "tool_calls": Value::from_iter(calls)})
        }
        text => json!({"role": "assistant", "content": text}),
    };
    let choice = json!({"message": message, "finish_reason": if entry.is_array() { "tool_calls" } else { "stop" }});
    let body =
        json!({"choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}});
    ("200 OK".to_owned(), body.to_string())
}

/// Makes an `agent` action with these tools.
pub fn agent(tools: &[&str]) -> Value {
    json!({"agent": {"goal": "Mend ${input.id}", "tools": tools}})
}
