//! The limits that a role puts on tools.

use super::*;

#[test]
fn a_role_limits_the_tools_and_their_arguments() {
    let roles = "roles: {operator: {x: {rpm: {maximum: 1500}}, pay: false}, engineer: {}}";
    let project = project(&format!("tools: [x, pay], role: '${{input.role}}', {roles}"));
    let mut rig = Rig::new(&project);
    assert_eq!(
        json!(rig.prompt().tools.iter().map(|tool| &tool.name).collect::<Vec<_>>()),
        json!(["x", "recall"])
    );
    rig.call(&[
        ("x", json!({"rpm": 1501})),
        ("x", json!({"rpm": "9000"})),
        ("pay", json!({})),
        ("x", json!({"rpm": 1500})),
    ]);
    assert_eq!(rig.finish("x", json!("set")).input.value(), &json!({"rpm": 1500}));
    assert!(rig.told().contains("`operator`, may not make this call: at /rpm"), "{}", rig.told());
    for role in [json!("admin"), json!(["engineer"])] {
        rig.send(Command::Amend { patch: json!({"role": role}).into(), by: "p".into() });
        assert_eq!((rig.waits_with(), rig.tasks.len()), (Some(910), 0));
    }
}

#[test]
fn a_role_holds_inside_workflows_and_other_agents() {
    let roles = "roles: {clerk: {x: {rpm: {maximum: 1500}}}}";
    let project = project_with(
        &format!("tools: [supervisor, helper], {roles}"),
        "{call: x, input: '${input}'}",
    );
    let mut rig = Rig::new(&project);
    rig.call(&[("supervisor", json!({"rpm": 9000})), ("supervisor", json!({"rpm": 10}))]);
    assert_eq!(rig.finish("x", json!({})).input.value(), &json!({"rpm": 10}));
    assert!(rig.told().contains("`clerk`, may not make this call: at /rpm"), "{}", rig.told());
    rig.call(&[("helper", json!({"q": "Faster"}))]);
    rig.call(&[("x", json!({"rpm": 9000}))]);
    assert!(rig.told().contains("`clerk`, may not make this call"), "{}", rig.told());
}

#[test]
fn a_pattern_holds_for_where_a_path_leads() {
    for (limit, allowed, refused) in [
        (
            "{pattern: '^docs/'}",
            "docs/a/../b",
            ["docs/../key", "docs/%2e%2e/key", "docs/a\\..\\..\\key"],
        ),
        (
            "{not: {pattern: '^keys/'}}",
            "./docs/b",
            ["./keys/a", "docs/../keys/a", "docs/.././keys//a"],
        ),
    ] {
        let project = project(&format!("tools: [x], roles: {{reader: {{x: {{path: {limit}}}}}}}"));
        let mut rig = Rig::new(&project);
        let paths = refused.into_iter().chain([allowed]);
        rig.call(&paths.map(|path| ("x", json!({"path": path}))).collect::<Vec<_>>());
        assert_eq!(rig.finish("x", json!("read")).input.value()["path"], allowed);
        assert_eq!(rig.told().matches("where its path leads").count(), 3, "{}", rig.told());
    }
}
