//! The work that is measured: five steps in a row, each raising a counter in a 200-byte document.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use belay_authoring::check::{SourceFile, Sources};
use belay_node::project::ProjectFiles;
use belay_protocol::agent::{Request, Requests};
use serde_json::{Value, json};

pub const AGENT: &str = "bench_step";
pub const WORKFLOW: &str = "chain5";
pub const STEPS: usize = 5;

/// Writes the project that is measured.
pub fn sources(belay: &Path, settings: Option<SourceFile>, concurrency: u16) -> ProjectFiles {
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
    let definitions = Sources {
        contracts: file(format!("contracts/{AGENT}.yaml"), contract),
        workflows: file(format!("workflows/{WORKFLOW}.yaml"), workflow),
    };
    ProjectFiles { settings, definitions, application_settings: Vec::new() }
}

/// Makes an input. Its ids and text are hashes, so that neither key order nor compression flatters
/// the store.
pub fn input(number: usize) -> Value {
    let noise = |part: &str| blake3::hash(format!("{part}{number}").as_bytes()).to_hex();
    let text = format!("{}{}", noise("a"), &noise("b")[..56]);
    let doc =
        json!({"count": 0, "user": noise("user")[..16], "tags": ["alpha", "beta"], "text": text});
    json!({"id": noise("id")[..32], "doc": doc})
}

/// Serves the agent on standard input and output.
pub fn serve() -> Result<()> {
    let mut requests = Requests::start()?;
    let mut answers = BufWriter::with_capacity(64 << 10, std::io::stdout());
    while let Some(Request::Call(mut call)) = requests.receive()? {
        let mut output = call.input.take();
        output["count"] = output["count"].as_i64().map(|count| count + 1).into();
        call.answer(&mut answers, Ok(output))?;
        if !requests.has_more() {
            answers.flush()?;
        }
    }
    Ok(())
}
