use std::collections::HashMap;

use serde_json::json;

use super::*;
use crate::knowledge::{Case, Labels};

fn vocabulary(settings: &str, files: &[(&str, &str)]) -> Result<Vocabulary> {
    let folder = tempfile::tempdir()?;
    for (name, content) in files.iter().chain(&[("maintenance.toml", settings)]) {
        std::fs::write(folder.path().join(name), content)?;
    }
    Vocabulary::load(&PlantSettings::load(folder.path())?)
}

fn draft(text: &str, vocabulary: &Vocabulary, learned: &LearnedModels) -> Draft {
    super::draft(&Request { text: text.into(), ..Request::default() }, None, vocabulary, learned)
}

/// Gives the verdict, and then that many codes in the report's order.
fn summary(mut draft: Draft, codes: usize) -> String {
    let verdict = if draft.is_failure { "failure" } else { "other" };
    let verdict = if draft.is_understood() { verdict } else { "unclear" };
    let each = draft.iso14224.each().map(|code| code.as_ref().map_or("-", |it| it.code.as_str()));
    format!("{verdict} {}", each[..codes].join(" "))
}

fn check(vocabulary: &Vocabulary, learned: &LearnedModels, cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|(text, expected)| {
        let got = summary(draft(text, vocabulary, learned), expected.split(' ').count() - 1);
        (got != *expected).then(|| format!("{text}: {got}, not {expected}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

fn by_the_lexicon(cases: &[(&str, &str)]) {
    check(&vocabulary("", &[]).unwrap(), &LearnedModels::default(), cases);
}

#[test]
fn the_words_decide_the_class_and_a_mode_that_suits_it() {
    by_the_lexicon(&[
        ("Pump vibrating badly", "failure PU VIB"),
        ("L/H engine oil leak", "failure CE ELU"),
        ("engine fuel leak", "failure CE ELF"),
        ("fuel pump leaking", "failure PU ELP"),
        ("valve leaks", "failure VA ELP"),
        ("valve will not fully close", "failure VA FTC"),
        ("pump won't open", "failure PU OTH"),
        ("tank is noisy", "failure TA OTH"),
        ("compressor WON'T START", "failure CO FTS"),
        ("Pump shaking after motor change", "failure PU VIB"),
        ("kiln fan motor temperature is high", "failure EM OHE"),
        ("pump bearing temperature too high", "failure PU OHE"),
        ("motor temp is far too high", "failure EM OHE"),
        ("pump pressure too high", "failure PU PDE"),
        ("pump flow is too low", "failure PU LOO"),
        ("pump temperature too low", "failure PU PDE"),
        ("pump pressure gauge reading high", "failure PU AIR"),
        ("level transmitter u/s", "failure IP FTF"),
        ("sampler not dispensing", "failure - UNK"),
        ("smoke coming out of the motor", "failure EM OHE"),
        ("sparks under the hood", "failure - UNK"),
        ("设备 ABC12345 温度传感器读数异常，连续 3 小时高于 85°C", "failure - AIR"),
        ("给水泵轴承温度偏高", "failure PU OHE"),
        ("阀门无法关闭", "failure VA FTC"),
        ("", "unclear - -"),
    ]);
}

#[test]
fn mode_mechanism_and_cause_are_kept_apart() {
    by_the_lexicon(&[
        ("corroded pipe leaking steam, wrong material", "failure PI ELP 2.2 1.2"),
        ("pump vibration, coupling misaligned", "failure PU VIB 1.3 -"),
        ("motor tripped on earth fault", "failure EM UST 4.5 -"),
        ("pump noisy", "failure PU NOI - - - -"),
        ("replace cracked pipe found on rounds", "failure PI STD 2.5 - 3 1"),
        ("管道腐蚀导致泄漏", "failure PI ELP 2.2 -"),
    ]);
}

#[test]
fn what_is_denied_looked_for_or_routine_is_no_failure() {
    by_the_lexicon(&[
        ("1000 hr service", "other - - - - - 7"),
        ("pump due for 500hr service, needs oil change", "other PU -"),
        ("no leaks found", "other - - -"),
        ("checked pump, no sign of oil leaks or vibration", "other PU -"),
        ("no leaks, cracks or corrosion", "other - -"),
        ("no abnormal bearing noise", "other - -"),
        ("pump is not leaking", "other PU -"),
        ("vibration is normal", "other - -"),
        ("vibration checked OK", "other - -"),
        ("振动无异常", "other - -"),
        ("leaks: none", "other - -"),
        ("inspect chassis for cracks and leaks", "other - -"),
        ("replace belt if worn", "other - -"),
        ("monthly vibration survey", "other - -"),
        ("no action required", "other - -"),
        ("c/o hot water pump", "other PU -"),
        ("巡检未发现泄漏", "other - -"),
        ("电机运行正常，无异响和振动", "other EM -"),
        ("检查是否漏油", "other - -"),
        ("No. 2 fan noisy", "failure BL NOI"),
        ("no 2 fan noisy", "failure BL NOI"),
        ("no leaks, but the motor is overheating", "failure EM OHE"),
        ("no leaks, motor overheating", "failure EM OHE"),
        ("no flow and noisy", "failure - NOO"),
        ("not leaking but worn", "failure - STD"),
        ("500 hr service found oil leak", "failure - ELU"),
        ("电机轴承异响，无泄漏", "failure EM NOI"),
        ("振动不正常", "failure - VIB"),
    ]);
}

#[test]
fn typos_and_cut_words_are_corrected_and_real_words_are_not() {
    by_the_lexicon(&[
        ("pmup bearing overheatnig", "failure - OHE"),
        ("comprssor vibratoin", "failure CO VIB"),
        ("chute crackedworn", "failure - STD"),
        ("North thickener underflow pump is overhe", "failure PU OHE"),
        ("pump is overhe", "unclear PU -"),
        ("paint tripper, shaker and rock breaker", "other - -"),
        ("fit plug to stick block", "other - -"),
    ]);
}

#[test]
fn what_has_no_evidence_or_another_language_is_not_understood() {
    by_the_lexicon(&[
        ("the usual one by the gate", "unclear - -"),
        ("Inspection du moteur, fuite d'huile sur le palier", "unclear - -"),
        ("Test der Pumpe nicht bestanden", "unclear - -"),
        ("Насос течёт, нужен service", "unclear - -"),
        ("ポンプの点検で異常", "unclear - -"),
        ("Tritronics Modbus fault", "failure - UNK"),
        ("café fridge leaking", "failure - ELU"),
    ]);
}

#[test]
fn chinese_is_read_as_fitters_speak_it() {
    by_the_lexicon(&[
        ("电机烫手", "failure EM OHE"),
        ("风机抖得厉害", "failure BL VIB"),
        ("水泵不上水", "failure PU LOO"),
        ("柴油机打不着", "failure CE FTS"),
        ("阀门关不死", "failure VA LCP"),
        ("地脚螺栓松了", "failure - SER"),
        ("更换减震垫", "other - -"),
        ("振动筛打黄油", "other - -"),
    ]);
}

#[test]
fn the_order_the_long_text_and_the_register_settle_what_the_words_leave_open() {
    let vocabulary = vocabulary("", &[]).unwrap();
    for (request, expected) in [
        (json!({"text": "replace tooth"}), "other - -"),
        (json!({"text": "replace tooth", "order_type": "corrective"}), "failure - UNK"),
        (json!({"text": "fit new belt", "order_type": "corrective"}), "failure - UNK"),
        (json!({"text": "500 hr service", "order_type": "corrective"}), "other - -"),
        (json!({"text": "Pumppu käy kuumana", "order_type": "preventive"}), "unclear - -"),
        (json!({"text": "pump leaking", "order_type": "preventive"}), "failure PU ELP"),
        (json!({"text": "check pump", "long_text": "<p>It is <b>noisy</b></p>"}), "failure PU NOI"),
        (json!({"text": "pump hot", "long_text": "Had a leak last year"}), "failure PU OHE"),
        (json!({"text": "noisy", "equipment_class": "PU"}), "failure PU NOI"),
        (json!({"text": "motor noisy", "equipment_class": "PU"}), "failure EM NOI"),
    ] {
        let read = serde_json::from_value(request.clone()).unwrap();
        let draft = super::draft(&read, None, &vocabulary, &LearnedModels::default());
        assert_eq!(summary(draft, 2), expected, "{request}");
    }
}

#[test]
fn a_plant_adds_abbreviations_and_replaces_tables() {
    let settings = "abbreviations = 'a.csv'\ncode_tables = 'c.csv'";
    let short =
        ("a.csv", "Abbreviation;Meaning\nCWP;cooling water pump\nn.f.g.;not working\nk/o;seized\n");
    let codes = "list,code,name,like,phrases\nmode,L1,Leak,ELP ELU,\nmode,D1,Dead,BRD,\nmode,C1,Caking,,\"caked,结块\"\n";
    check(
        &vocabulary(settings, &[short, ("c.csv", codes)]).unwrap(),
        &LearnedModels::default(),
        &[
            ("CWP weeping", "failure PU L1"),
            ("cwp K/O", "failure PU D1 1.6"),
            ("cwp n.f.g.", "failure PU D1"),
            ("pump caked", "failure PU C1"),
            ("无结块", "other - -"),
            ("pump noisy", "failure PU -"),
        ],
    );
    let wrong = vocabulary(settings, &[short, ("c.csv", "list,code,name\nmode,A,B\nmood,A,B\n")]);
    assert!(format!("{:#}", wrong.err().unwrap()).starts_with("c.csv:3: `mood` is no list"));
}

#[test]
fn history_teaches_site_codes_and_modes_but_never_undoes_a_denial() {
    let vocabulary = vocabulary("", &[]).unwrap();
    let kinds =
        [("doing a dance", "Vibration"), ("high vibration", "Vibration"), ("oil leak", "WET")];
    let items = ["pump", "fan", "mill", "screen", "feeder", "crusher", "dryer", "mixer"];
    let cases = items.iter().flat_map(|item| {
        kinds.map(|(fault, code)| Case {
            key: format!("{item} {fault}"),
            text: format!("{item} {fault}"),
            labels: Labels { site_code: Some(code.into()), ..Labels::default() },
            ..Case::default()
        })
    });
    let learned = LearnedModels::from(
        cases.collect::<Vec<_>>().iter().collect(),
        &HashMap::new(),
        &vocabulary,
    );
    check(&vocabulary, &LearnedModels::default(), &[("motor doing a dance", "unclear EM -")]);
    check(
        &vocabulary,
        &learned,
        &[("motor doing a dance", "failure EM VIB"), ("no vibration", "other - -")],
    );

    let [affirmed, denied] =
        ["motor shaking", "no vibration"].map(|it| draft(it, &vocabulary, &learned));
    assert_eq!(affirmed.site_code.as_deref(), Some("Vibration"));
    assert!(denied.confidence < 0.5, "{denied:?}");
}

#[test]
fn enough_coded_cases_overrule_the_lexicon_and_a_few_do_not() {
    let vocabulary = vocabulary("", &[]).unwrap();
    let kinds =
        [("belt squealing", "SLP", "Belt"), ("oil leak", "ELU", "Oil"), ("bent", "STD", "Frame")];
    let case = |n: usize| {
        let (fault, mode, code) = kinds[n % 3];
        let site_code = Some(if n == 0 { code.to_uppercase() } else { code.to_owned() });
        let codes = [("failure_mode".to_owned(), mode.to_owned())].into();
        let labels = Labels { site_code, codes, ..Labels::default() };
        Case { key: n.to_string(), text: format!("unit {n} {fault}"), labels, ..Case::default() }
    };
    let cases: Vec<_> = (0..60).map(case).collect();
    for (count, expected) in [(12, "failure - NOI"), (60, "failure - SLP")] {
        let learned =
            LearnedModels::from(cases[..count].iter().collect(), &HashMap::new(), &vocabulary);
        check(
            &vocabulary,
            &learned,
            &[("drive belt squealing", expected), ("fan noisy", "failure BL NOI")],
        );
        assert_eq!(draft("belt", &vocabulary, &learned).site_code.as_deref(), Some("Belt"));
    }
}

#[test]
fn every_code_of_the_lexicon_is_in_the_tables() {
    let tables = CodeTables::with(Vec::new());
    for row in crate::text::rows(include_str!("../../data/lexicon.tsv")) {
        let is_a_code = FIELDS.iter().any(|(_, list)| *list == row[0])
            && !["-", "LEAK", "NEED"].contains(&row[1]);
        assert!(!is_a_code || tables.resolve(row[0], row[1]).is_some(), "{} {}", row[0], row[1]);
    }
}
