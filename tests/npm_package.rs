//! The TypeScript package, as it is installed from its tarball.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{Project, assert_succeeds, each, repository};

on_both_logs!(an_agents_steps_are_recorded_and_its_schemas_are_checked);

const CONTRACT: &str = "name: support
version: 1
schemas_from_code: true
input_schema: {}
output_schema: {}
error_codes: [{code: 102, name: BROKEN}]
retry_backoff: 5ms
invokes: [a]
run: {command: [node, support.mjs], concurrency: 2}
";

fn shell(p: &Project, script: &str) {
    let mut bash = Command::new("bash");
    bash.args(["-ec", &format!("tools=$(\"$0/infra/node-tools\")\n{script}")]).arg(repository());
    bash.current_dir(p.path(""));
    assert_succeeds(bash);
}

/// Installs the package, and compiles a program against it, to `NAME.mjs`.
pub fn compile(p: &Project, name: &str, program: &str) {
    p.write(&format!("{name}.mts"), program);
    p.write("package.json", "{}");
    // A program that has no types of Node's can use the package too.
    p.write("bare.mts", "export * from 'belay-sdk';\nexport * from 'belay-sdk/remote';");
    let script = format!(
        r#"npm install --silent --offline --no-audit "$("$0/infra/dist/npm" dist)"
        test -f dist/belay-sdk-{version}.tgz
        node_modules/.bin/belay-worker --help
        ln -s "$tools/zod" node_modules/zod
        tsc=("$tools/.bin/tsc" --strict --target es2023 --module nodenext)
        "${{tsc[@]}}" --noEmit bare.mts
        "${{tsc[@]}}" --typeRoots "$tools/@types" --types node {name}.mts"#,
        version = env!("CARGO_PKG_VERSION")
    );
    shell(p, &script);
}

fn an_agents_steps_are_recorded_and_its_schemas_are_checked(p: &Project) {
    compile(p, "support", include_str!("packages/support.mts"));
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"call": "support", "input": {"order": "${input.order}"}})]);
    p.write("contracts/support.yaml", CONTRACT);
    let drifted = p.plain(&["check"]);
    assert!(drifted.code != 0 && format!("{drifted:?}").contains("drifted"), "{drifted:?}");
    let fixed = p.plain(&["check", "--fix"]);
    assert_eq!(fixed.code, 0, "{fixed:?}");
    assert!(fs::read_to_string(p.path("contracts/support.yaml")).unwrap().contains("amount"));

    let ledger = || {
        let text = fs::read_to_string(p.path("ledger.txt")).unwrap();
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        lines.sort();
        lines.join(", ")
    };
    let resolve =
        |run, answer: &[&str]| -> Value { p.belay(&[&["resolve", run], answer].concat()).one() };
    let line = p.run([json!({"id": 1, "order": "A7"})]).one();
    assert_eq!(line["waiting"][0]["kind"], "approval", "{line}");
    let before = "flaky 1, flaky 2, look pump, look seal, look seal";
    assert_eq!(ledger(), format!("{before}, reserve"));

    p.write("crash-in-refund", "");
    assert_eq!(resolve("w:1", &["--approve"])["waiting"][0]["error_name"], "IN_DOUBT");
    let line = resolve("w:1", &["--output", r#"{"paid": 4}"#]);
    assert_eq!(line["output"]["text"], "1970-01-01T00:00:00.000Z none left 7 4", "{line}");
    assert_eq!(ledger(), format!("{before}, refund A7 5, reserve"));
    assert_eq!(each(&p.calls(), "/input"), json!([{"n": 7}]));
    assert!(p.belay(&["events", "w:1"]).out.contains("attempt 1"));

    let line = p.run([json!({"id": 2, "order": "none"})]).one();
    assert_eq!(line["waiting"][0]["error_name"], "BROKEN", "{line}");
}

#[test]
fn a_new_typescript_agent_passes_the_compiler_and_works() {
    let p = Project::new();
    p.plain(&["init", "--template", "minimal"]);
    assert_eq!(p.plain(&["new", "agent", "count", "--language", "typescript"]).code, 0);
    // Node.js before 22.18 needs the types removed.
    shell(
        &p,
        r#""$tools/.bin/tsc" --project agents --noEmit false --outDir built --erasableSyntaxOnly
        cp built/count.mjs agents && sed -i s/count.mts/count.mjs/ contracts/count.yaml"#,
    );
    let line = p.belay(&["call", "count", r#"{"texts": ["pump leaks"]}"#]).one();
    assert_eq!(line["output"], json!({"words": 2}), "{line}");
}
