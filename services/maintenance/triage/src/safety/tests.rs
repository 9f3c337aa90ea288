use super::*;
use crate::plant::PlantSettings;
use crate::text::rows;

fn check(cases: &[(&str, bool)]) {
    let vocabulary = Vocabulary::load(&PlantSettings::default()).unwrap();
    let wrong =
        cases.iter().filter(|(text, stops)| hazards(&[text], &vocabulary).is_empty() == *stops);
    assert_eq!(Vec::from_iter(wrong.map(|(text, _)| *text)), [""; 0]);
}

#[test]
fn the_model_scores_as_it_did_in_training() {
    let probes = Vec::from_iter(rows(include_str!("../../data/safety_probes.tsv")));
    assert!(!probes.is_empty());
    for probe in probes {
        let score = model::score(&terms::words(probe[0]));
        assert!((score - probe[1].parse::<f32>().unwrap()).abs() < 0.01, "{probe:?}: {score}");
    }
}

#[test]
fn hazards_are_told_from_work_on_safety_equipment() {
    check(&[
        ("smoke and sparks from the panel", true),
        ("fire in engine bay, used the fire extinguisher", true),
        ("电机冒烟", true),
        ("fire extinguisher service", false),
        ("fire suppression discharged - no fire", false),
        ("engine blowing smoke", false),
        ("recharge fire surpresion", false),
        ("burning smell at the motor", true),
        ("未见冒烟", false),
        ("check for gas leaks", false),
        ("restock first aid kit", false),
        ("no guard, sparks from the belt", true),
        ("员工手被夹伤", true),
        ("电弧焊机送丝不顺", false),
        ("需要泵的爆炸图", false),
        ("催化剂中毒，转化率下降", false),
        ("电弧焊机漏电，焊工触电", true),
        ("硫化氢探头报警，有人中毒", true),
        ("gearbox on fire pump stopped", true),
        ("", false),
    ]);
}

#[test]
fn the_model_stops_what_no_phrase_names_however_long_the_text() {
    let routine = "changed the oil and the filters and greased the bearings ".repeat(20);
    let hazard = "then the apprentice slipped off the platform and dislocated his shoulder";
    check(&[
        (hazard, true),
        (&routine, false),
        (&format!("{routine}{hazard} {routine}"), true),
        ("有人从平台上掉下来了", true),
    ]);
}
