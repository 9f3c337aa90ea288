//! `belay eval`: real runs of a file of cases, and what they came to.

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use belay_authoring::testing::first_difference;
use belay_core::{RunLine, Status};
use belay_node::NewRun;
use belay_orchestrator::{Until, now_ms};
use belay_protocol::Usage;
use belay_protocol::text::one_line;
use belay_spec::Schema;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::args::Eval;
use crate::client::Client;
use crate::output;

/// A case as the file has it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseEntry {
    name: Option<String>,
    input: Value,
    #[serde(default)]
    expect: Expectation,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Expectation {
    status: Option<Status>,
    /// The fields that the output must have. Those that are left out may have any value.
    #[serde(default, deserialize_with = "even_null")]
    output: Option<Value>,
    /// A JSON Schema that the output must satisfy.
    schema: Option<Value>,
}

/// Reads `null` as an expected value, and not as a missing one.
fn even_null<'de, D: serde::Deserializer<'de>>(written: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(written).map(Some)
}

struct Case {
    name: String,
    source: String,
    input: Value,
    expect: Expectation,
    schema: Option<Schema>,
}

/// How one run of a case went.
#[derive(Serialize)]
struct EvalResult {
    case: String,
    run_id: Option<String>,
    passed: bool,
    cause: Option<String>,
    seconds: f64,
    usage: Usage,
}

pub async fn eval(client: &Client, options: &Eval, json: bool) -> Result<ExitCode> {
    // All cases are read first, so that a mistake in the last costs no tokens.
    let cases = read(options)?;
    client.workflow(&options.workflow).await?;
    let began_ms = now_ms();
    let mut finished = Vec::new();
    let rounds = (0..options.repeat).flat_map(|_| &cases).enumerate();
    let mut results = stream::iter(rounds)
        .map(async |(number, case)| {
            // Each run gets a new id, since a known one would give back an earlier result.
            let id = Some(format!("eval-{began_ms}-{}", number + 1));
            let new = NewRun { id, ..NewRun::new(case.input.clone().into(), &case.source) };
            let began = Instant::now();
            let line = client.start(&options.workflow, &new, Until::AtRest).await?;
            anyhow::Ok(case.evaluate(&line, began.elapsed().as_secs_f64()))
        })
        .buffered(options.concurrency.into());
    while let Some(result) = results.try_next().await? {
        if json { output::print_json(&result) } else { output::print(result.row()) }?;
        finished.push(result);
    }

    let runs = finished.len();
    let passed = finished.iter().filter(|result| result.passed).count();
    let rate = passed as f64 / runs as f64;
    let usage = finished.iter().map(|t| t.usage).sum::<Usage>();
    let [steps, tokens, cost] =
        [f64::from(usage.steps), usage.tokens as f64, usage.cost].map(|sum| sum / runs as f64);
    if json {
        let mean = json!({"steps": steps, "tokens": tokens, "cost": cost});
        let all = json!({"runs": runs, "passed": passed, "success_rate": rate, "mean": mean, "usage": usage});
        output::print_json(&json!({"summary": all}))?;
    } else {
        output::print(format_args!(
            "\n{passed} of {runs} passed ({:.0}%). Each run took on average {steps:.1} steps and \
             {tokens:.0} tokens, and cost {cost:.4}. In all: {usage}.",
            rate * 100.0
        ))?;
    }
    Ok(if rate >= options.min_success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn read(options: &Eval) -> Result<Vec<Case>> {
    let file = options.file.display();
    let records = belay_records::open(&options.file, &Default::default());
    let cases = records.with_context(|| format!("{file} cannot be read"))?.map(|record| {
        let record = record.with_context(|| format!("{file} cannot be read"))?;
        let source = format!("{file}:{}", record.line);
        let value = record.value.map_err(|error| error.to_string());
        let case = value.and_then(|value| Case::read(value, &source));
        case.map_err(|cause| {
            anyhow!("{source}: {cause}; write a case as {{\"input\": {{…}}, \"expect\": {{\"output\": …}}}}")
        })
    });
    let cases = cases.collect::<Result<Vec<_>>>()?;
    ensure!(!cases.is_empty(), "{file} has no cases; write one JSON object on each line");
    Ok(cases)
}

impl Case {
    fn read(value: Value, source: &str) -> Result<Self, String> {
        let CaseEntry { name, input, expect } =
            serde_json::from_value(value).map_err(|e| e.to_string())?;
        let schema = expect.schema.as_ref().map(Schema::compile).transpose();
        let schema = schema.map_err(|cause| format!("`schema` is not valid: {cause}"))?;
        Ok(Self {
            name: name.unwrap_or(source.to_owned()),
            source: source.to_owned(),
            input,
            expect,
            schema,
        })
    }

    fn evaluate(&self, line: &RunLine, seconds: f64) -> EvalResult {
        let output = line.output.value();
        let cause = if line.status == self.expect.status.unwrap_or(Status::Succeeded) {
            let wanted = self.expect.output.as_ref();
            (wanted.and_then(|wanted| first_difference("output", wanted, Some(output))))
                .or_else(|| Some(self.schema.as_ref()?.validate(&line.output).err()?.to_string()))
        } else {
            Some(format!("{}: {}", line.status.name(), output::runs::detail(line)))
        };
        let case = self.name.clone();
        let run_id = line.run_id.clone();
        let usage = line.usage.unwrap_or_default();
        EvalResult { case, run_id, passed: cause.is_none(), cause, seconds, usage }
    }
}

impl EvalResult {
    fn row(&self) -> String {
        let verdict = if self.passed { "pass" } else { "FAIL" };
        let row = format!(
            "{verdict}  {:<32}  {}, {:.1} s",
            one_line(&self.case, 64),
            self.usage,
            self.seconds
        );
        let why = self.cause.as_ref().map(|cause| {
            format!(
                "\n      {}: {}",
                self.run_id.as_deref().unwrap_or("no run"),
                one_line(cause, 300)
            )
        });
        row + &why.unwrap_or_default()
    }
}
