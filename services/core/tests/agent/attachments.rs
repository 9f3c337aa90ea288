//! Images and PDFs in goals and in results.

use super::*;

fn attached(rig: &Rig) -> Vec<usize> {
    rig.prompt().messages.iter().map(|message| message.attachments().len()).collect()
}

#[test]
fn a_file_takes_little_of_the_window_and_goes_with_its_turn() {
    let project = project("tools: [x], attachments: ['https://plant.example/pump.png']");
    let mut rig = Rig::new(&project);
    let photo = json!({"media_type": "image/png", "data": "aGk9".repeat(50_000)});
    for turn in 0..6 {
        let call = json!({"name": "x", "arguments": {"turn": turn}});
        rig.reply(json!({"calls": [call], "prompt_tokens_max": 8000}));
        rig.finish("x", json!({"attachments": [photo]}));
        assert!(rig.told().contains("image/png is attached") && rig.told().len() < 200);
        assert!(attached(&rig).starts_with(&[1]) && attached(&rig).ends_with(&[1]));
        assert!(attached(&rig).iter().sum::<usize>() <= 4);
    }
    assert_replays(&rig, &project);
}

#[test]
fn a_file_that_the_server_has_no_room_for_is_left_out() {
    let project = project("tools: [x]");
    let mut rig = Rig::new(&project);
    rig.call(&[("x", json!({}))]);
    rig.finish("x", json!({"attachments": ["data:application/pdf;base64,aGk9"]}));
    rig.reply(json!({"end": "overflow"}));
    assert!(attached(&rig) == [0, 0, 0] && rig.told().ends_with("for lack of room.]"));
}

#[test]
fn a_computed_attachment_that_is_none_goes_to_a_person() {
    let project = project("attachments: ['${input.role}']");
    assert_eq!(Rig::new(&project).waits_with(), Some(910));
}
