//! Imported readings: nothing is merged, moved or dropped, and health is remembered.

use serde_json::{Value, json};

use crate::rig::{Project, Reply, each};
use crate::sensors::{TICKET_AT, ask, plant, signals};

on_both_logs!(
    two_values_for_one_time_are_a_conflict_until_one_replaces_the_other,
    a_signal_is_one_under_every_spelling_of_its_unit_and_two_in_two_units
);

fn import(p: &Project, table: &str, device: &str, flags: &[&str]) -> Reply {
    p.write("in.csv", table);
    p.belay(&[&["maintenance", "import-sensors", "in.csv", "--device", device], flags].concat())
}

fn found<const N: usize>(p: &Project, device: &str, fields: [&str; N]) -> Value {
    let line = ask(p, device, Some(TICKET_AT));
    let signals = line["output"]["signals"].as_array().unwrap();
    json!(Vec::from(fields.map(|field| each(signals, &format!("/{field}")))))
}

#[test]
fn an_export_with_a_row_for_each_reading_keeps_signals_and_devices_apart() {
    let p = &Project::new();
    plant(p, "");
    let table = "Time,Asset,Tag,Value,Quality\n2026-01-01 01:00,P1,temp,60,Good\n\
        2026-01-01 01:00,P1,flow,7,Good\n2026-01-01 01:01,P1,temp,0,Bad\n2026-01-01 01:02,P2,temp,99,Good\n";
    let reply = import(p, table, "P1", &[]);
    assert!(reply.code == 1 && reply.err.contains("in.csv:5: rejected: the row is of device `P2`"));
    assert!(reply.err.contains("in.csv:4: the quality is not Good"));
    assert_eq!(
        found(p, "P1", ["name", "last", "bad_count"]),
        json!([["flow", "temp"], [7.0, 60.0], [0, 1]])
    );
}

#[test]
fn each_layout_gives_its_signals_their_own_names_and_units() {
    let p = &Project::new();
    plant(p, "");
    let cases = [
        (
            "TagName,Value,Units\n@,a,1,bar\n@,b,2,",
            0,
            json!([["a", "b"], [1.0, 2.0], ["bar", null]]),
        ),
        ("tag,value\n@,007,1\n@,8,2", 0, json!([["007", "8"], [1.0, 2.0], [null, null]])),
        ("sensor,t [K]\n@,de,1\n@,nde,2", 0, json!([["de/t", "nde/t"], [1.0, 2.0], ["K", "K"]])),
        ("gateway,v\n@,192.168.100.101,2.150", 0, json!([["v"], [2.15], [null]])),
        (
            "order,v\n@,4.100.200,2.150",
            0,
            json!([["order", "v"], [4_100_200.0, 2.15], [null, null]]),
        ),
        ("equipment,v\n@,0005,1\n@,6,2", 1, json!([["v"], [1.0], [null]])),
        ("Messstelle,value\n@,a,1\n@,b,2", 1, json!([["value"], [1.0], [null]])),
        ("temp (°C),温度（℃）\n@,1,2", 0, json!([["temp", "温度"], [1.0, 2.0], ["°C", "°C"]])),
        (
            "vib (DE),vib (NDE)\n@,1,2",
            0,
            json!([["vib (DE)", "vib (NDE)"], [1.0, 2.0], [null, null]]),
        ),
        (
            "vib (DE),vib (NDE),n,x\nUTC,mm/s,[mm/s],-,furlong\n@,1,2,3,4",
            0,
            json!([
                ["n", "vib (DE)", "vib (NDE)", "x"],
                [3.0, 1.0, 2.0, 4.0],
                [null, "mm/s", "mm/s", "furlong"]
            ]),
        ),
        ("v [g],v [mm/s]\n@,1,2", 0, json!([["v [g]", "v [mm/s]"], [1.0, 2.0], ["g", "mm/s"]])),
        ("t,t [K]\n@,1,2", 0, json!([["t", "t [K]"], [1.0, 2.0], [null, "K"]])),
        (
            "current (A),current (B)\n@,1,2",
            0,
            json!([["current (A)", "current (B)"], [1.0, 2.0], [null, null]]),
        ),
        ("v [K]\n,-\n@,1", 0, json!([["v"], [1.0], ["K"]])),
        ("v\nnight,Bad\n@,1", 1, json!([["v"], [1.0], [null]])),
    ];
    for (device, (table, code, expected)) in cases.into_iter().enumerate() {
        let table = format!("time,{}\n", table.replace('@', "2026-01-01 01:00"));
        let reply = import(p, &table, &device.to_string(), &[]);
        assert_eq!(reply.code, code, "{table}{}", reply.err);
        assert_eq!(found(p, &format!("00{device}"), ["name", "last", "unit"]), expected, "{table}");
    }
}

#[test]
fn the_hour_that_repeats_in_autumn_keeps_both_passes() {
    let p = &Project::new();
    plant(p, "timezone = 'Europe/Berlin'");
    let times = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"];
    let rows =
        |tag| times.iter().zip(1..).map(move |(time, n)| format!("2025-10-26 {time},{tag},{n}\n"));
    let table = format!("time,tag,value\n{}", String::from_iter(rows("a").chain(rows("b"))));
    assert_eq!(import(p, &table, "P1", &[]).code, 0);
    assert_eq!(signals(p, "P1", Some("2025-10-26T00:45:00Z"), "last"), json!([3.0, 3.0]));
    assert_eq!(signals(p, "P1", Some("2025-10-26T02:00:00Z"), "count"), json!([6, 6]));
}

fn two_values_for_one_time_are_a_conflict_until_one_replaces_the_other(p: &Project) {
    plant(p, "");
    let reply = import(p, "time,v\n2026-01-01 01:00,1\n2026-01-01 01:00,2\n", "P1", &[]);
    assert_eq!((reply.code, &reply.one()["conflicts"]), (1, &json!(1)));
    assert!(reply.err.contains("conflict: `v` is both 1 and 2 at 2026-01-01T01:00:00"));
    let fields = ["count", "conflict_count", "max", "quality"];
    assert_eq!(found(p, "P1", fields), json!([[2], [1], [2.0], ["conflicting"]]));

    assert_eq!(import(p, "time,v\n2026-01-01 01:00,3\n", "P1", &["--replace"]).code, 0);
    assert_eq!(found(p, "P1", fields), json!([[1], [0], [3.0], ["sparse"]]));
}

fn a_signal_is_one_under_every_spelling_of_its_unit_and_two_in_two_units(p: &Project) {
    let limits = "temp = { max = 85 }\n'P1/p (bar)' = { min = 1 }\n'P1/tmep' = { max = 9 }\n\
        flow = { min = 1 }\nflwo = { min = 1 }";
    plant(p, &format!("[limits]\n{limits}"));
    import(p, "time,flow\n2026-01-01 01:00,5\n", "P2", &[]);
    // The first of these is stored just as the first release stored it.
    for table in [
        "time,temp [°C],p (bar)\n2026-01-01 01:00,90,3\n2026-01-01 01:01,91,3\n",
        "time,temp (degC)\n2026-01-01 01:01,91\n2026-01-01 01:02,92\n",
        "time,temp,p\n,℃,bar\n2026-01-01 01:03,93,4\n",
        "time,temp\n2026-01-01 01:04,94\n",
    ] {
        let reply = import(p, table, "P1", &[]);
        let warns =
            reply.err.contains("`P1/tmep` in maintenance.toml matches no signal; P1 has: p, temp");
        assert!(reply.code == 0 && (warns || p.is_on_kafka()), "{reply:?}");
    }
    let output = |field: &str| ask(p, "P1", Some(TICKET_AT))["output"][field].take();
    let limits = json!([{"min": 1.0, "max": null}, {"min": null, "max": 85.0}]);
    assert_eq!(
        found(p, "P1", ["name", "unit", "count", "limits"]),
        json!([["p", "temp"], ["bar", "°C"], [3, 5], limits])
    );
    assert_eq!(
        [output("abnormal"), output("unused_limits")],
        [json!(true), json!(["P1/tmep", "flwo"])]
    );

    import(p, "time,tag,value,unit\n2026-01-01 01:05,t,20,C\n", "P3", &[]);
    import(p, "time,tag,value,unit\n2026-01-01 01:06,t,68,F\n", "P3", &[]);
    assert_eq!(found(p, "P3", ["name", "last"]), json!([["t [°C]", "t [°F]"], [20.0, 68.0]]));
}

#[test]
fn a_fault_of_weeks_is_abnormal_unless_its_level_is_pinned_as_healthy() {
    let p = &Project::new();
    let row = |step: i64| {
        let level = if step < -30 * 48 { 2.5 } else { 6.0 };
        format!("{},{}\n", 1_767_232_800 + 1800 * step, level + (step % 3) as f64 / 10.0)
    };
    plant(p, "");
    import(
        p,
        &format!("time,vibration\n{}", String::from_iter((-60 * 48..=0).map(row))),
        "F-7",
        &[],
    );
    assert_eq!(ask(p, "f-7", Some(TICKET_AT))["output"]["abnormal"], true);
    let by_alias = json!({"device_id": "2004", "aliases": ["X", "F-7"], "reported_at": TICKET_AT});
    assert_eq!(p.run([by_alias]).one()["output"]["abnormal"], true);
    for (month, is_abnormal) in [(11, true), (12, false)] {
        let period = format!("{{ from = 2025-{month}-10, to = '2025-{month}-12' }}");
        plant(p, &format!("[sensors.healthy]\nf-7 = {period}"));
        assert_eq!(ask(p, "F-7", Some(TICKET_AT))["output"]["abnormal"], is_abnormal);
    }
}
