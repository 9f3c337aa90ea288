//! `belay new agent`, the helpers that it writes, `belay call` and `belay completions`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{Project, each};

fn with_new_agent(name: &str, language: &str) -> Project {
    let p = Project::new();
    p.plain(&["init", "--template", "minimal"]);
    assert_eq!(p.plain(&["new", "agent", name, "--language", language]).code, 0);
    p
}

fn call(p: &Project, agent: &str, input: Value, more: &[&str]) -> Value {
    p.belay(&[&["call", agent, &input.to_string()], more].concat()).one()
}

fn counts_words(p: &Project) {
    // Longer than a pipe holds, and with a character that some readers take for a line's end.
    let texts = json!({"texts": ["泵 leaks", format!("fan \u{2028} {}", "é".repeat(50_000))]});
    let counted = call(p, "count", texts.clone(), &[]);
    assert_eq!(
        (&counted["output"], &counted["log"]),
        (&json!({"words": 4}), &json!(["read 2 texts"]))
    );
    assert_eq!(counted["checkpoints"], json!([{"done": 1, "words": 2}, {"done": 2, "words": 4}]));
    let resumed = call(p, "count", texts, &["--checkpoint", r#"{"done": 1, "words": 10}"#]);
    assert_eq!(resumed["output"], json!({"words": 12}));
    let error = json!({"code": 101, "name": "EMPTY_TEXT", "message": "text 2 has no words"});
    assert_eq!(call(p, "count", json!({"texts": ["a", " "]}), &[])["error"], error);
    p.chain(&[json!({"call": "count", "input": {"texts": ["a b c"]}})]);
    assert_eq!(p.run([json!({"id": 1})]).one()["output"], json!({"words": 3}));
}

#[test]
fn a_new_python_agent_works_at_once() {
    counts_words(&with_new_agent("count", "python"));
}

#[test]
fn a_new_javascript_agent_works_at_once() {
    counts_words(&with_new_agent("count", "javascript"));
}

#[test]
fn a_new_rust_agent_works_once_it_is_built() {
    let p = with_new_agent("count", "rust");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("new-agent");
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--quiet", "--offline", "--target-dir"]).arg(&target);
    let built = build.current_dir(p.path("agents/count")).output().unwrap();
    assert!(built.status.success() && built.stderr.is_empty(), "{built:?}");
    fs::create_dir(p.path("agents/count/target")).unwrap();
    std::os::unix::fs::symlink(target.join("debug"), p.path("agents/count/target/release"))
        .unwrap();
    counts_words(&p);
}

#[test]
fn a_newcomers_mistakes_in_an_agent_are_named() {
    let p = with_new_agent("a", "javascript");
    for (code, words) in [
        ("", "a helper's `serve`"),
        ("serve(() => { throw new Failure('none left'); });", "needs its code"),
        ("serve(() => { throw { reason: 'sold out' }; });", "sold out"),
        ("serve(() => { throw new Error('a', { cause: new Error('refused') }); });", "refused"),
        ("serve(() => ({ words: '😀'.slice(0, 1) }));", "half a character"),
    ] {
        p.write(
            "agents/a.mjs",
            format!("import {{ Failure, serve }} from './belay-sdk/index.js';\n{code}"),
        );
        let error = call(&p, "a", json!({"texts": []}), &[])["error"].take();
        assert!(error["message"].to_string().contains(words), "{code}: {error}");
    }
}

#[test]
fn the_helpers_keep_prints_out_of_answers_and_tell_of_a_crash() {
    let python = "from belay_agent import Failure, serve
def handle(request, call):
    if request['texts'] == ['']:
        raise Failure(101, 'no words')
    print('50%', end='')
    call.usage = {'model': 'm', 'input_tokens': 7}
    return {'words': len(request['texts'][0])}
serve(handle, threads=2)";
    let javascript = "import { Failure, serve } from './belay-sdk/index.js';
serve((request, call) => {
  if (request.texts[0] === '') throw new Failure(101, 'no words');
  process.stdout.write('50%');
  call.usage = { model: 'm', input_tokens: 7 };
  return { words: request.texts[0].length };
});";
    for (language, file, code, exception) in [
        ("python", "agents/a.py", python, "IndexError"),
        ("javascript", "agents/a.mjs", javascript, "TypeError"),
    ] {
        let p = with_new_agent("a", language);
        p.write(file, code);
        // Release 1 wrote this helper for Python.
        p.write("agents/belay_agent.py", include_str!("fixtures/belay_agent.py"));
        p.write("workflows/half-written.yaml", "name: w\nstates:");
        let error = call(&p, "a", json!({"texts": [""]}), &[])["error"].take();
        assert_eq!((&error["code"], &error["message"]), (&json!(101), &json!("no words")));
        let line = call(&p, "a", json!({"texts": ["ab"]}), &[]);
        assert_eq!(
            (&line["output"]["words"], &line["usage"]["input_tokens"]),
            (&json!(2), &json!(7))
        );
        let error = call(&p, "a", json!({"texts": []}), &[])["error"].take();
        assert!(
            error["code"] == 904 && error["message"].to_string().contains(exception),
            "{error}"
        );
        let told = p.plain(&["call", "a", r#"{"texts": []}"#]).err;
        assert_eq!(told.matches(exception).count(), 1, "{told}");
    }
}

#[test]
fn a_new_agent_replaces_no_file_and_hides_no_python_module() {
    let p = with_new_agent("json", "python");
    assert_eq!(call(&p, "json", json!({"texts": ["a"]}), &[])["status"], "succeeded");
    p.plain(&["new", "agent", "greeter"]).assert_refused("already an agent");
    p.plain(&["new", "agent", "../up"]).assert_refused("is not a name");
    p.write("agents/mine.py", "mine");
    p.plain(&["new", "agent", "mine"]).assert_refused("would replace agents/mine.py");
    let files = p.belay(&["new", "agent", "007"]).one()["files"].take();
    assert_eq!(files, json!(["contracts/007.yaml", "agents/007.py"]));
    assert_eq!(p.plain(&["check"]).code, 0);
}

#[test]
fn a_call_is_one_attempt_that_is_held_to_the_contract_and_masked() {
    let p = Project::new();
    let schema = json!({"properties": {"n": {"type": "integer", "default": 1}, "log": {}}});
    let more = json!({"input_schema": schema, "output_schema": schema, "sensitive": ["/log"], "fallback": ["b"]});
    p.agent("a", "echo", more);
    p.agent("b", "echo", json!({}));
    p.plain(&["call", "c"]).assert_refused("there is no agent `c`");
    p.plain(&["call", "a", "{n: 1}"]).assert_refused("not JSON");
    let refused = p.plain(&["call", "a", r#"{"n": "x"}"#]);
    assert!(
        refused.code == 1 && refused.err.contains("the input breaks the contract of `a`: at /n")
    );

    let broken = p.plain(&["call", "a", r#"{"do": "wrong-until:9", "log": "s3cr3t"}"#]);
    assert_eq!((broken.code, broken.out.as_str()), (1, ""));
    for words in ["log        *** 1", "not a number", "902 INVALID_OUTPUT", "at /n"] {
        assert!(broken.err.contains(words) && !broken.err.contains("s3cr3t"), "{broken:?}");
    }
    assert_eq!(each(&p.calls(), "/input/log"), json!(["s3cr3t"]));
    assert_eq!(
        call(&p, "a", json!({"log": "s3cr3t"}), &[])["output"],
        json!({"log": "***", "n": 1})
    );
}

#[test]
fn a_call_with_a_side_effect_needs_a_yes_and_has_a_key_of_its_own() {
    let p = Project::new();
    p.agent("pay", "echo", json!({"effect": "irreversible", "approval": "required"}));
    p.agent("hold", "echo", json!({"effect": "reversible", "compensate": "ask"}));
    p.agent("ask", "echo", json!({"approval": "required"}));
    ["pay", "hold", "ask"].iter().for_each(|it| p.plain(&["call", it]).assert_refused("add --yes"));
    assert!(p.calls().is_empty());
    for more in [&["--yes"][..], &["--yes"], &["--yes", "--id", "7"], &["--yes", "--id", "7"]] {
        assert_eq!(call(&p, "pay", json!({}), more)["status"], "succeeded");
    }
    let keys = each(&p.calls(), "/key");
    assert!(keys[0] != keys[1] && keys[1] != keys[2] && keys[2] == keys[3], "{keys}");
}

#[test]
fn bash_completes_a_command() {
    let p = Project::new();
    p.write("belay.bash", p.plain(&["completions", "bash"]).out);
    let ask = "source belay.bash; COMP_WORDS=(belay doc); COMP_CWORD=1; _belay belay doc belay; echo $COMPREPLY";
    let answer = Command::new("bash").args(["-c", ask]).current_dir(p.path("")).output().unwrap();
    assert_eq!(answer.stdout, b"doctor\n", "{answer:?}");
}
