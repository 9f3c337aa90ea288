//! How a long conversation stays inside the context window.

use super::*;

#[test]
fn two_hundred_turns_stay_in_the_window_keep_the_goal_and_grow_the_log_evenly() {
    let project = project("tools: [x], budget: {steps: 300}");
    let mut rig = Rig::new(&project);
    let mut logged = vec![];
    rig.signal("steer", json!("Mind the guard"));
    for turn in 1..=200 {
        let call = json!({"name": "x", "arguments": {"turn": turn}});
        rig.reply(json!({"calls": [call], "prompt_tokens_max": 4000}));
        rig.finish("x", json!(format!("{0} secret-{turn}-é {0}", "测".repeat(3000))));
        let prompt = json!(rig.prompt()).to_string();
        assert!(
            prompt.len() <= 12_000
                && prompt.contains("Mend 1")
                && prompt.contains("Mind the guard")
        );
        assert!(!prompt.contains("secret-") && prompt.contains(&format!("call=\\\"{turn}.1\\\"")));
        logged.push((turn % 50 == 0).then(|| json!(rig.in_memory.history()).to_string().len()));
    }
    let [first, second, _, last] = logged.into_iter().flatten().collect::<Vec<_>>()[..] else {
        panic!()
    };
    assert!(last - second < (second - first) * 21 / 10, "{first} {second} {last}");
    assert!(rig.in_memory.run().snapshot().len() < 20_000);
    assert!(json!(rig.prompt()).to_string().contains("Turn 190: call 190.1 x("));

    rig.call(&[("recall", json!({"query": "SECRET-3-"}))]);
    assert!(rig.told().starts_with("In \"3.1\" at offset") && rig.told().contains("secret-3-é"));
    rig.call(&[("recall", json!({"call": "7.1", "offset": 8999}))]);
    assert!(rig.told().starts_with("测 secret-7-é") && rig.told().contains("goes on at offset"));
}

#[test]
fn a_prompt_that_overflows_is_shortened_until_nothing_is_left_to_cut() {
    let project = project("tools: [x]");
    let mut rig = Rig::new(&project);
    for turn in 0..6 {
        rig.call(&[("x", json!({}))]);
        rig.finish("x", json!(turn.to_string().repeat(3000)));
    }
    let mut sizes = vec![];
    while rig.waits_with().is_none() {
        sizes.push(json!(rig.prompt()).to_string().len());
        assert!(rig.told().starts_with("555"), "it has yet to see this");
        rig.reply(json!({"end": "overflow"}));
    }
    assert!(sizes[1] < sizes[0] * 3 / 5 && sizes.is_sorted_by(|a, b| a >= b), "{sizes:?}");
    assert_eq!(rig.waits_with(), Some(913));
}

#[test]
fn a_turn_that_is_too_long_by_itself_is_cut_to_the_window() {
    let project = project("tools: [x]");
    let mut rig = Rig::new(&project);
    let calls = vec![json!({"name": "x", "arguments": {"text": "a".repeat(60_000)}}); 12];
    rig.reply(json!({"calls": calls, "prompt_tokens_max": 3000}));
    for _ in 0..12 {
        assert_eq!(rig.finish("x", json!("b".repeat(5000))).input.text().len(), 60_011);
    }
    assert!(json!(rig.prompt()).to_string().len() <= 9000 && rig.told().contains("call=\"1.12\""));
}

#[test]
fn a_plan_that_is_revised_after_a_summary_leaves_the_first_message_alone() {
    let project = project("tools: [x], mode: plan");
    let mut rig = Rig::new(&project);
    let reply = |name: &str, arguments: Value| {
        let calls = json!([{"name": name, "arguments": arguments}]);
        json!({"calls": calls, "prompt_tokens_max": 4000, "reasoning": {"source": "m"}})
    };
    let plan = |goal: &str| reply("plan", json!({"subgoals": [{"goal": goal}]}));
    rig.reply(plan("Find the leak"));
    while !json!(rig.prompt()).to_string().contains("Your plan:") {
        rig.reply(reply("x", json!({"after": rig.prompt().messages.len()})));
        rig.finish("x", json!("a".repeat(1500)));
    }
    let before = rig.prompt().messages;
    rig.reply(plan("Mend the leak"));
    assert!(rig.prompt().messages.starts_with(&before));
}
