//! What `check` finds, and what it must let through.

use belay_authoring::check::SourceFile;
use serde_json::{Value, json};

use crate::{contract, project, workflow};

fn contracts() -> Vec<SourceFile> {
    let level = json!({"type": "object", "required": ["level"], "properties": {
        "level": {"type": "integer", "maximum": 9}, "unit": {"type": "string", "default": "C"},
        "parts": {"type": "array", "items": {"type": "object", "properties": {"sku": {"type": "string"}}}},
    }});
    vec![
        contract("gauge", json!({"input_schema": level, "output_schema": level})),
        contract("open", json!({})),
        contract("pay", json!({"effect": "irreversible"})),
    ]
}

fn mistakes(states: &str) -> Vec<String> {
    let states = states
        .replace("GAUGE", "on_enter: {call: gauge, input: {level: 1}}")
        .replace("NEXT", "transitions: [{target: z}]");
    let states = if states.contains("name: z") {
        states
    } else {
        format!("{states}\n- {{name: z, end: succeeded}}")
    };
    let child = workflow(
        "child",
        "",
        "- {name: a, on_enter: {call: pay}, end: succeeded, output: {receipt: 1}}",
    );
    let found =
        project(contracts(), vec![workflow("w", "", &states), child]).err().unwrap_or_default();
    found
        .iter()
        .map(|mistake| format!("{}: {} / {}", mistake.line, mistake.cause, mistake.fix))
        .collect()
}

#[test]
fn each_mistake_is_found_once_with_its_line_and_fix() {
    for (states, line, words) in [
        ("- {name: a, on_enter: {call: guage}, NEXT}", 2, "did you mean `gauge`?"),
        ("- {name: a, GAUGE, NEXT, on_eror: []}", 2, "did you mean `on_error`?"),
        ("- {name: a, on_enter: {agent: {goal: g, model: fre}}, NEXT}", 2, "did you mean `free`?"),
        ("- {name: a, on_enter: {agent: {goal: g, tools: [reed_file]}}, NEXT}", 2, "`read_file`?"),
        ("- {name: a, on_enter: {agent: {goal: '${steps.b}'}}, NEXT}", 2, "`b`"),
        ("- {name: a, on_enter: {agent: {goal: g, thread: '${steps.b}'}}, NEXT}", 2, "`b`"),
        ("- {name: a, on_enter: {agent: {goal: g, thread: ''}}, NEXT}", 2, "thread is empty"),
        ("- {name: a, on_enter: {agent: {goal: g, thread: t, tools: [w]}}, NEXT}", 2, "for ever"),
        ("- {name: a, on_enter: {agent: {goal: g, attachments: [a.png]}}, NEXT}", 2, "give a URL"),
        ("- {name: a, on_enter: {agent: {goal: g, budget: {step: 3}}}, NEXT}", 2, "`steps`?"),
        ("- {name: a, on_enter: {agent: {goal: g, budget: {time: 5}}}, NEXT}", 2, "not a duration"),
        (
            "- {name: a, on_enter: {agent: {goal: g, model: free, budget: {cost: 1}}}, NEXT}",
            2,
            "no prices",
        ),
        (
            "- {name: a, on_enter: {agent: {goal: g, roles: {r: {pay: false}}}}, NEXT}",
            2,
            "not among the `tools`",
        ),
        (
            "- {name: a, on_enter: {agent: {goal: g, roles: {r: {}, s: {}}}}, NEXT}",
            2,
            "no role is chosen",
        ),
        (
            "- {name: a, on_enter: {agent: {goal: g, tools: [gauge], roles: {r: {gauge: {levl: {}}}}}}, NEXT}",
            2,
            "`level`?",
        ),
        (
            "- {name: a, on_enter: {agent: {goal: g}}, end: succeeded, output: '${result.anser}'}\n# name: z",
            2,
            "`answer`?",
        ),
        (
            "- {name: a, on_enter: {join: any, parallel: {p: {agent: {goal: g, tools: [child]}}}}, NEXT}",
            2,
            "`pay` is irreversible",
        ),
        ("- {name: a, NEXT}\n- {name: z, end: success}", 3, "`success` is not a choice"),
        ("- {name: a, NEXT}\n- {name: z, end: true}", 3, "failed, succeeded"),
        ("- {name: a, transitions: [{target: zz}]}", 2, "no state `zz`"),
        ("- {name: a, NEXT}\n- {name: b, NEXT}", 3, "`b` cannot be reached"),
        (
            "- {name: a, transitions: [{target: b, cond: visits > 1}, {target: z}]}\n- {name: b, transitions: [{target: b}]}",
            3,
            "never end",
        ),
        ("- {name: a, transitions: [{target: z, cond: '1 +'}]}", 2, "not valid CEL"),
        ("- {name: a, transitions: [{target: z, cond: '${true}'}]}", 2, "bare CEL"),
        (
            "- {name: a, transitions: [{target: z, cond: 'sise(input) > 1'}]}",
            2,
            "no function `sise`",
        ),
        ("- {name: a, transitions: [{target: z, cond: inptu.x}]}", 2, "did you mean `input`?"),
        ("- {name: a, transitions: [{target: z, cond: result.x}]}", 2, "`result` is known only"),
        (
            "- {name: a, GAUGE, transitions: [{target: z, cond: result.level}]}",
            2,
            "never true or false",
        ),
        (
            "- {name: a, GAUGE, transitions: [{target: z, cond: 'result.parts.all(p, p.skew == 1)'}]}",
            2,
            "`p` has no field `skew`",
        ),
        ("- {name: a, on_enter: {call: gauge}, NEXT}", 2, "required `level`"),
        ("- {name: a, on_enter: {call: gauge, input: {level: 1.5}}, NEXT}", 2, "must be integer"),
        ("- {name: a, on_enter: {call: gauge, input: {level: 10}}, NEXT}", 2, "maximum"),
        (
            "- {name: a, on_enter: {call: gauge, input: {level: 'n${visits}'}}, NEXT}",
            2,
            "of type string",
        ),
        (
            "- {name: a, on_enter: {call: open, input: '${item}'}, NEXT}",
            2,
            "only inside `for_each`",
        ),
        (
            "- {name: a, on_enter: {call: open, input: '${steps.a}'}, transitions: [{target: a, cond: visits < 2}, {target: z}]}",
            2,
            "may be missing",
        ),
        (
            "- {name: a, GAUGE, NEXT, on_error: [{target: z}]}\n- {name: z, end: failed, output: '${steps.a}'}",
            3,
            "has(steps.a)",
        ),
        (
            "- {name: a, GAUGE, NEXT, on_error: [{target: z}]}\n- {name: z, end: failed, output: '${error.code}'}",
            3,
            "may be null",
        ),
        (
            "- {name: a, GAUGE, NEXT, on_error: [{target: z, codes: [BROKN]}]}",
            2,
            "did you mean `BROKEN`?",
        ),
        (
            "- {name: a, on_enter: {parallel: {x: {call: open}}}, end: succeeded, output: '${result.y}'}\n#name: z",
            2,
            "no field `y`",
        ),
        (
            "- {name: a, on_enter: {workflow: child}, transitions: [{target: z, cond: result.recipt == 1}]}",
            2,
            "`receipt`?",
        ),
        (
            "- {name: a, on_enter: {join: any, parallel: {x: {workflow: child}}}, NEXT}",
            2,
            "`pay` is irreversible",
        ),
        (
            "- {name: a, on_enter: {join: best, parallel: {x: {call: open}}}, NEXT}",
            2,
            "arbitration_rules",
        ),
        (
            "- {name: a, on_enter: {for_each: input.list, do: {call: open}}, NEXT}",
            2,
            "give it a list",
        ),
        ("- {name: a, on_enter: {call: gauge, input: {level: 1, uint: F}}, NEXT}", 2, "`unit`?"),
        (
            "- {name: a, on_enter: {call: gauge, input: {level: '${visits}', Unit: F}}, NEXT}",
            2,
            "`unit`?",
        ),
        ("- {name: a, on_enter: {wait: go, schema: {items: {tpye: string}}}, NEXT}", 2, "`type`?"),
        (
            "- {name: a, GAUGE, transitions: [{target: z, cond: 'result.level == \"1\"'}]}",
            2,
            "integer and string are never equal",
        ),
        ("- {name: a, on_enter: {sleep: 5}, NEXT}", 2, "not a duration"),
        ("- {name: a, on_enter: {call: open, timeout: 5s}, NEXT}", 2, "no meaning beside `call`"),
        ("- {name: a, on_enter: {call: open, wait: go}, NEXT}", 2, "does several things"),
        (
            "- {name: a, transitions: [{target: z, cond: 'to_int(1) > 1'}]}",
            2,
            "no function `to_int`",
        ),
        (
            "- {name: a, transitions: [{target: z}, {target: b}]}\n- {name: b, NEXT}",
            3,
            "`b` cannot be reached",
        ),
        (
            "- {name: a, on_enter: {call: gauge, input: '${{\"unit\": \"F\"}}'}, NEXT}",
            2,
            "required `level`",
        ),
        (
            "- {name: a, on_enter: {call: gauge, input: {level: 1, parts: [{}, x]}}, NEXT}",
            2,
            "`parts.1` is of type string",
        ),
        (
            "- {name: a, GAUGE, transitions: [{target: z, cond: 'result.parts.filter(p, true)[0].skew == 1'}]}",
            2,
            "no field `skew`",
        ),
        ("- {name: a, NEXT}\n- {name: a, NEXT}", 3, "two states named `a`"),
        ("- name: a\n  name: b", 3, "not valid YAML"),
    ] {
        let found = mistakes(states);
        assert!(
            matches!(&found[..], [only] if only.starts_with(&format!("{line}: ")) && only.contains(words)),
            "{states}\n{found:#?}"
        );
    }
}

#[test]
fn sound_workflows_pass() {
    let sometimes = "- {name: a, transitions: [{target: b, cond: input.x}, {target: c}]}\n- {name: b, GAUGE, transitions: [{target: c}]}\n";
    for rest in [
        "- {name: c, NEXT}\n- {name: z, end: failed, output: ['${has(steps.b) == true ? steps.b : 0}', '${null != error ? error.code : 0}', '${input.l.map(error, error.a)}']}",
        "- {name: c, GAUGE, transitions: [{target: z, cond: 'result.parts.map(p, true, {\"n\": p.sku})[0].n == \"\"'}]}",
        "- {name: c, NEXT}\n- {name: z, end: succeeded, output: '${has(steps.b) ? steps.b.level : 0}'}",
        "- {name: c, transitions: [{target: z, cond: 'steps.b.level > 1 && has(steps.b)'}, {target: z}]}",
        "- {name: c, transitions: [{target: z, cond: '!has(steps.b) || steps.b.level > 1'}, {target: z, cond: steps.b.level < 0}]}",
        "- {name: c, transitions: [{target: d, cond: \"'b' in steps\"}, {target: z}]}\n- {name: d, on_enter: {call: gauge, input: '${steps.b}'}, NEXT}",
        "- {name: c, GAUGE, transitions: [{target: z, cond: 'has(result.extra) && result.extra.deep'}]}",
        "- {name: c, on_enter: {call: open}, transitions: [{target: z, cond: 'result.any.thing[0].startsWith(\"x\")'}]}",
        "- {name: c, on_enter: {call: gauge, input: {level: '${visits * 1.0}', more: 1}}, NEXT}",
        "- {name: c, on_enter: {call: gauge, input: {level: 1, levels: [], unit2: K}}, NEXT}",
        "- {name: c, GAUGE, transitions: [{target: z, cond: 'result.level != 1.5 && result.unit != null'}]}",
        "- {name: c, on_enter: {wait: go, schema: {example: 1, properties: {item: {default: {typ: 1}}}}}, NEXT}",
        "- {name: c, GAUGE, NEXT, on_error: [{target: z, codes: [903, BUSY]}]}\n- {name: z, end: failed, output: '${error != null ? error.name : math.abs(-1)}'}",
        "- {name: c, on_enter: {for_each: [1, 2], do: {call: gauge, input: {level: '${item}'}}}, transitions: [{target: z, cond: 'result[0].level > 1'}]}",
        "- {name: c, on_enter: {parallel: {x: {call: open, optional: true}}}, transitions: [{target: z, cond: 'has(errors.x) || stale.x || type(input) == map'}]}",
        "- {name: c, on_enter: {call: open, input: {id: 00000000, answer: no}}, transitions: [{target: z, cond: true}]}",
    ] {
        assert_eq!(mistakes(&format!("{sometimes}{rest}")), [""; 0], "{rest}");
    }
}

#[test]
fn all_mistakes_come_at_once() {
    let found = mistakes(
        "- {name: a, colour: red, on_enter: {call: gauge, inptu: {}}, transitions: [{target: z, cond: result.levle > 1}]}\n- {name: b, size: 1, NEXT}",
    );
    assert_eq!(found.len(), 6, "{found:#?}");
}

#[test]
fn contracts_are_checked_alone_and_against_each_other() {
    let typed = |kind: &str| json!({"type": "object", "properties": {"level": {"type": kind}}});
    let cases: [(Value, &str); 15] = [
        (json!({"output_schema": {"requried": ["level"]}}), "did you mean `required`?"),
        (json!({"input_schema": {"type": "text"}}), "not a valid JSON Schema"),
        (json!({"input_schema": {"$ref": "http://127.0.0.1:1/schema"}}), "not a valid JSON Schema"),
        (json!({"timeout": 30}), "not a duration"),
        (json!({"run": {"command": ["x"], "pool": 0}}), "from 1 to 65535"),
        (json!({"run": {"builtin": "knwon"}}), "did you mean `known`?"),
        (json!({"error_codes": [{"code": 903, "name": "MINE"}]}), "Belay's own"),
        (json!({"effect": "reversible"}), "compensate"),
        (
            json!({"effect": "reversible", "compensate": "gauge"}),
            "cannot take {input, output, key}",
        ),
        (json!({"effect": "irreversible", "stale_ok": "1h"}), "repeatable"),
        (
            json!({"effect": "irreversible", "run": {"command": ["x"], "concurrency": 2}}),
            "raise `pool`",
        ),
        (json!({"fallback": ["pay"]}), "another `effect`"),
        (
            json!({"fallback": ["gauge"], "output_schema": typed("string")}),
            "in the output, `level` is of type integer",
        ),
        (
            json!({"fallback": ["gauge"], "input_schema": {"type": "object", "properties": {"x": {}}}}),
            "in the input, the required `level`",
        ),
        (
            json!({"output_schema": typed("number"), "arbitration_rules": [{"name": "lvel", "type": "float"}]}),
            "`level`?",
        ),
    ];
    for (more, words) in cases {
        let found =
            project([contracts(), vec![contract("x", more.clone())]].concat(), vec![]).unwrap_err();
        assert!(
            matches!(&found[..], [only] if only.file == "contracts/x.yaml" && only.to_string().contains(words)),
            "{more}\n{found:#?}"
        );
    }
}

#[test]
fn a_slip_in_a_workflows_sensitive_pointer_is_found() {
    let states = "- {name: a, end: succeeded, output: {cards: ['${input.card}']}}";
    let fix = |pointer: &str| {
        let workflow = workflow("w", &format!("sensitive: [{pointer}]"), states);
        project(vec![], vec![workflow]).err().map(|found| found[0].fix.clone())
    };
    assert_eq!(fix("/crad").as_deref(), Some("did you mean `card`?"));
    assert_eq!(["/card", "/cards/*", "/token"].map(fix), [None, None, None]);
}
