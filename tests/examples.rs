//! The workflows that ship with Belay, and the tools for writing one.

use std::process::Command;

use crate::rig::{Project, repository};

#[test]
fn the_shipped_cases_pass_and_take_every_transition() {
    for folder in
        [".", "templates/minimal", "templates/coding", "examples/booking", "examples/support"]
    {
        let reply = Project::new().plain(&[
            "test",
            "--cover-all",
            "--project",
            repository().join(folder).to_str().unwrap(),
        ]);
        assert!(
            reply.code == 0 && reply.out.contains("0 failed; 0 transitions not taken"),
            "{reply:?}"
        );
    }
}

#[test]
fn a_failing_case_is_reported_with_its_line() {
    let p = Project::new();
    p.plain(&["init", "--template", "minimal"]);
    p.write(
        "workflows/hello.test.yaml",
        "workflow: hello\ncases:\n  - {name: wrong, input: {}, expect: {status: succeeded}}",
    );
    let reply = p.plain(&["test"]);
    assert_eq!(reply.code, 1);
    for words in
        ["hello.test.yaml:3", "\"name\" is a required property", "not taken  hello: greet -> done"]
    {
        assert!(reply.out.contains(words), "{reply:?}");
    }
}

#[test]
fn names_and_conditions_stay_text_in_every_kind_of_graph() {
    let p = Project::new();
    p.write(
        "workflows/w.yaml",
        r#"
name: w
version: 1
initial_state: <a> "b" \
states:
  - name: <a> "b" \
    on_enter: {wait: go}
    transitions: [{target: '<a> "b" \', cond: 'visits < 2 && "x" != ""'}, {target: end}]
    on_error: [{target: end}]
  - {name: end, end: succeeded}
"#,
    );
    let graph = |format| p.plain(&["graph", "w", "--format", format]).out;
    p.write("w.dot", graph("dot"));
    let drawn = Command::new("dot").arg("-Tsvg").arg(p.path("w.dot")).output().unwrap();
    for svg in [String::from_utf8(drawn.stdout).unwrap(), graph("svg")] {
        assert!(
            svg.contains(r"&lt;a&gt; &quot;b&quot; \<") && svg.contains("visits &lt; 2 &amp;&amp;"),
            "{svg}"
        );
    }
    let mermaid = graph("mermaid");
    assert!(
        mermaid.contains("s0(\"#60;a#62; #34;b#34; #92;<br>wait for go\")")
            && mermaid.contains("s0 -.->|\"error\"| s1")
    );
}
