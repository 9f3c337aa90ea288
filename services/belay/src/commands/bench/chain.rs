//! The work that is measured: five steps in a row, each raising a counter in a 200-byte document.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use belay_core::check::{SourceFile, Sources};
use serde_json::{Value, json};

pub const AGENT: &str = "bench_step";
pub const WORKFLOW: &str = "chain5";
pub const STEPS: usize = 5;

pub fn sources(belay: &Path, settings: Option<SourceFile>, concurrency: u16) -> Sources {
    let document = json!({"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]});
    let contract = json!({
        "name": AGENT, "version": "1.0.0", "input_schema": document, "output_schema": document,
        "run": {"command": [belay, "agent", AGENT], "pool": 1, "concurrency": concurrency},
    });
    let passed_to = |step| match step {
        0 => "${input.doc}".to_owned(),
        _ => format!("${{steps.s{}}}", step - 1),
    };
    let call = |step| {
        json!({
            "name": format!("s{step}"), "on_enter": {"call": AGENT, "input": passed_to(step)},
            "transitions": [{"target": format!("s{}", step + 1)}],
        })
    };
    let end = json!({"name": format!("s{STEPS}"), "end": "succeeded", "output": passed_to(STEPS)});
    let states: Vec<_> = (0..STEPS).map(call).chain([end]).collect();
    let workflow = json!({"name": WORKFLOW, "version": 1, "initial_state": "s0", "states": states});
    let file = |path, content: Value| vec![SourceFile { path, text: content.to_string() }];
    Sources {
        agent_settings: None,
        settings,
        contracts: file(format!("contracts/{AGENT}.yaml"), contract),
        workflows: file(format!("workflows/{WORKFLOW}.yaml"), workflow),
    }
}

/// Ids and text are hashes, so that neither key order nor compression flatters the store.
pub fn input(number: usize) -> Value {
    let noise = |part: &str| blake3::hash(format!("{part}{number}").as_bytes()).to_hex();
    let text = format!("{}{}", noise("a"), &noise("b")[..56]);
    let doc =
        json!({"count": 0, "user": noise("user")[..16], "tags": ["alpha", "beta"], "text": text});
    json!({"id": noise("id")[..32], "doc": doc})
}

/// The sub-agent, on standard input and output.
pub fn serve() -> Result<()> {
    let mut calls = BufReader::with_capacity(64 << 10, std::io::stdin());
    let mut answers = BufWriter::with_capacity(64 << 10, std::io::stdout());
    let mut line = String::new();
    writeln!(answers, "{}", json!({"type": "ready"}))?;
    loop {
        if calls.buffer().is_empty() {
            answers.flush()?;
        }
        line.clear();
        if calls.read_line(&mut line)? == 0 {
            return Ok(());
        }
        let mut call: Value = serde_json::from_str(&line)?;
        let mut output = call["input"].take();
        output["count"] = output["count"].as_i64().map(|count| count + 1).into();
        writeln!(answers, "{}", json!({"type": "result", "id": call["id"], "output": output}))?;
    }
}
