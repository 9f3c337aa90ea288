use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::catalog;

const ARRIVED_S: i64 = 1_700_000_000;

/// Each reading as `DEVICE/SIGNAL SECONDS VALUE`, sorted, and then any fault.
fn read(decoder: &mut Decoder, topic: &str, payload: &[u8], is_retained: bool) -> String {
    let patterns = ["named/{device}/x/{signal}", "ua/{device}", "#"];
    let locate = |pattern: &&str| Pattern::try_from(pattern.to_string()).unwrap().locate(topic);
    let topic_info = patterns.iter().find_map(locate).unwrap();
    let mut batch = Batch::default();
    let arrived_us = (!is_retained).then_some(ARRIVED_S * SECOND_US);
    let outcome = decoder.decode(&Message { topic_info, payload, arrived_us }, &mut batch);
    let mut lines = Vec::new();
    for ((_, device, signal), readings) in batch.signals {
        let line =
            |it: &Reading| format!("{device}/{signal} {} {}", it.at_us as f64 / 1e6, it.value);
        lines.extend(readings.iter().map(line));
    }
    lines.sort();
    lines.extend(outcome.err().map(|cause| format!("! {cause}")));
    lines.join("; ").replace(&ARRIVED_S.to_string(), "now")
}

fn decoder(settings: &Settings, origin: Origin) -> Decoder<'_> {
    Decoder::new(settings, origin, Births::default(), Catalog::default())
}

/// Each message is read by itself.
fn check(settings: &str, cases: &[(&str, &[u8], &str)]) {
    cases.chunks(1).for_each(|case| check_in_turn(settings, case));
}

fn check_in_turn(settings: &str, cases: &[(&str, &[u8], &str)]) {
    let settings = Settings::parse(settings, std::path::Path::new("")).unwrap();
    let mut decoder = decoder(&settings, Origin::Mqtt);
    for (topic, payload, expected) in cases {
        let found = read(&mut decoder, topic, payload, false);
        let is_right =
            found == *expected || (expected.contains('!') && found.starts_with(expected));
        assert!(is_right, "{topic} {}\n gave {found}\n not {expected}", payload.escape_ascii());
    }
}

#[test]
fn plain_values() {
    check(
        "",
        &[
            ("plant/P1/temp", b"85.3", "P1/temp now 85.3"),
            ("一厂/泵1/温度", b" -4e1\r\n\0", "泵1/温度 now -40"),
            ("named/P1/x/temp", b"ON", "P1/temp now 1"),
            ("plant/P1/temp", b"nan", "P1/temp now NaN"),
            ("plant/P1/temp", b"", ""),
            ("plant/P1/temp", b"85,3", "! `85,3` is not a number"),
            ("plant/P1/temp", b"\xff\xfe", "! it is neither UTF-8"),
            ("temp", b"1", "! it names no device"),
        ],
    );
}

#[test]
fn a_retained_value_counts_only_with_its_own_time() {
    let settings = Settings::default();
    let decoder = &mut decoder(&settings, Origin::Mqtt);
    assert_eq!(read(decoder, "a/P1/temp", b"85.3", true), "");
    assert_eq!(
        read(decoder, "a/P1/temp", br#"{"value":1,"ts":1590984000}"#, true),
        "P1/temp 1590984000 1"
    );
}

#[test]
fn flat_json() {
    for time in [
        "1590984000",
        "1590984000000",
        "1590984000000000",
        "1590984000000000000",
        "1.590984e9",
        r#""1590984000""#,
        r#""2020-06-01T04:00:00Z""#,
        r#""2020-06-01 12:00:00""#,
    ] {
        let payload = format!(r#"{{"device_id":"P1","timestamp":{time},"temp":48.8,"unit":"C"}}"#);
        check(
            "timezone = 'Asia/Shanghai'",
            &[("t", payload.as_bytes(), "P1/temp 1590984000 48.8")],
        );
    }
    check(
        "[sensors]\ndevice_key = 'machine'",
        &[
            (
                "t",
                br#"{"machine":7,"seq":3,"de":{"vib":"2.5"},"on":true}"#,
                "7/de/vib now 2.5; 7/on now 1",
            ),
            (
                "t",
                br#"{"device":"P1","signal":"temp","value":3,"quality":"Bad"}"#,
                "P1/temp now NaN",
            ),
            ("t", br#"{"device":"P1","temp":{"value":3,"quality":192}}"#, "P1/temp now 3"),
            ("t", br#"{"device":"P1","data":[{"name":"a","value":null}]}"#, "P1/a now NaN"),
            ("ua/P2", br#"{"device":"gateway","temp":1}"#, "P2/temp now 1"),
            (
                "t",
                br#"[{"temp":1},{"device":"P1","temp":2}]"#,
                "P1/temp now 2; ! it names no device",
            ),
            ("plant/P1/telemetry", br#"{"temp":1}"#, "! it names no device"),
            (
                "t",
                br#"{"device":"P1","ts":"1970-01-01T00:00:09Z","temp":1}"#,
                "! its time is before 2000",
            ),
            ("t", br#"{"device":"P1","ts":45000,"temp":1}"#, "! its time is before 2000"),
            (
                "t",
                br#"{"device":"P1","ts":"03/04/2026 10:00","temp":1}"#,
                "! `03/04/2026 10:00` may be",
            ),
            ("t", br#"{"device":"P1","state":"running"}"#, "! it holds no number"),
            ("t", br#"{"device":"P1","#, "! it is not JSON"),
        ],
    );
}

#[test]
fn no_number_in_a_message_is_merged_or_dropped() {
    let waveform = format!(r#"{{"rms":2,"wave":{:?}}}"#, [1; 17]);
    check(
        "",
        &[
            (
                "ua/P1",
                br#"{"a":NaN,"b":1,"c":-Infinity,"d":nan,"e":1e999,"f\"NaN":2}"#,
                "P1/a now NaN; P1/b now 1; P1/c now NaN; P1/d now NaN; P1/e now NaN; P1/f\"NaN now 2",
            ),
            ("named/P1/x/de", br#"{"rms":1,"peak":2}"#, "P1/de/peak now 2; P1/de/rms now 1"),
            ("named/P1/x/temp", br#"{"temp":1}"#, "P1/temp now 1"),
            ("named/P1/x/temp", br#"{"v":1,"q":true,"t":1590984000000}"#, "P1/temp 1590984000 1"),
            (
                "named/P1/x/temp",
                br#"{"value":1,"battery":3}"#,
                "P1/temp now 1; P1/temp/battery now 3",
            ),
            ("a/P1/temp", br#"{"value":1,"battery":3}"#, "P1/temp now 1; P1/temp/battery now 3"),
            ("ua/P1", br#"{"v":230,"t":21}"#, "P1/t now 21; P1/v now 230"),
            (
                "ua/P1",
                br#"{"s":[{"id":"de","temp":1},{"id":"nde","temp":2}]}"#,
                "P1/s/de/temp now 1; P1/s/nde/temp now 2",
            ),
            ("ua/P1", br#"[{"id":7,"value":1},{"id":8,"value":2}]"#, "P1/7 now 1; P1/8 now 2"),
            (
                "ua/P1",
                br#"[{"id":7,"ts":1590984000,"a":1},{"id":8,"ts":1590984001,"a":2}]"#,
                "P1/a 1590984000 1; P1/a 1590984001 2",
            ),
            ("ua/P1", br#"{"phase":[4,5]}"#, "P1/phase/0 now 4; P1/phase/1 now 5"),
            ("ua/P1", waveform.as_bytes(), "P1/rms now 2; ! `wave` lists over 16"),
        ],
    );
}

#[test]
fn another_sender_or_unit_gets_a_name_of_its_own() {
    let telegraf = |end| {
        format!(r#"{{"name":"m","tags":{{"asset":"P2","end":"{end}"}},"fields":{{"temp":1}}}}"#)
    };
    check_in_turn(
        "",
        &[
            ("a/P1/temp", b"1", "P1/temp now 1"),
            ("b/P1/temp", b"2", "P1/b/P1/temp now 2"),
            ("a/P1/temp", br#"{"value":3,"unit":"C"}"#, "P1/temp now 3"),
            ("a/P1/temp", br#"{"value":4,"unit":"degC"}"#, "P1/temp now 4"),
            ("a/P1/temp", br#"{"value":5,"unit":"F"}"#, "P1/temp [°F] now 5"),
            ("t", telegraf("DE").as_bytes(), "P2/temp now 1"),
            ("t", telegraf("NDE").as_bytes(), "P2/m/NDE/temp now 1"),
            ("t", br#"{"device":"P3","sensor":"in","temp":1}"#, "P3/temp now 1"),
            ("t", br#"{"device":"P3","sensor":"out","temp":2}"#, "P3/out/temp now 2"),
        ],
    );
}

#[test]
fn queued_messages_of_the_repeated_hour_keep_their_order() {
    let at = |time| format!(r#"{{"time":"2025-10-26 {time}","a":1}}"#);
    check_in_turn(
        "timezone = 'Europe/Berlin'",
        &[
            ("ua/P1", at("02:00").as_bytes(), "P1/a 1761436800 1"),
            ("ua/P1", at("02:50").as_bytes(), "P1/a 1761439800 1"),
            ("ua/P1", at("02:00").as_bytes(), "P1/a 1761440400 1"),
            ("ua/P1", at("02:50").as_bytes(), "P1/a 1761443400 1"),
        ],
    );
}

#[test]
fn kepware() {
    let tags = br#"{"timestamp":1590984009000,"values":[
        {"id":"Mill.Fan.Temp","v":90,"q":true,"t":1590984000000},
        {"id":"Mill.Fan.Batch","v":"A7","q":true,"t":1590984000000},
        {"id":"Mill.Fan.Rpm","v":0,"q":false,"t":0},
        {"id":"Kiln.Fan.Temp","v":"20.5","q":true,"t":1590984001000}]}"#;
    let polled =
        br#"{"readResults":[{"id":"Mill.Fan.Temp","s":true,"r":"","v":9,"t":1590984000000}]}"#;
    check(
        "",
        &[
            (
                "ua/F7",
                tags,
                "F7/Kiln.Fan.Temp 1590984001 20.5; F7/Mill.Fan.Rpm 1590984009 NaN; F7/Mill.Fan.Temp 1590984000 90",
            ),
            (
                "t",
                tags,
                "Fan/Rpm 1590984009 NaN; Fan/Temp 1590984000 90; Kiln/Fan/Temp 1590984001 20.5",
            ),
            ("t", polled, "Fan/Temp 1590984000 9"),
            (
                "t",
                br#"{"values":[{"id":"Mill.Fan.Amps","v":"[1,2][3,4]","q":true,"t":1590984000000}]}"#,
                "Fan/Amps/0 1590984000 1; Fan/Amps/1 1590984000 2; Fan/Amps/2 1590984000 3; Fan/Amps/3 1590984000 4",
            ),
            (
                "t",
                br#"{"values":[{"id":"M.Fan.A","v":"1","q":"true","t":"1590984000000"},
                    {"id":"M.Fan.B","v":"1","q":"false","t":"1590984000000"}]}"#,
                "Fan/A 1590984000 1; Fan/B 1590984000 NaN",
            ),
        ],
    );
}

#[test]
fn telegraf() {
    let metric = r#"{"name":"pump","tags":{"asset":"P1","end":"DE"},"fields":{"temp":85.3,"note":"x"},"timestamp":1458229140}"#;
    let batched = format!(r#"{{"metrics":[{metric},{}]}}"#, metric.replace("temp", "value"));
    let graded = |quality| metric.replace(r#""note":"x""#, &format!(r#""Quality":"{quality}""#));
    check(
        "",
        &[
            ("t", metric.as_bytes(), "P1/temp 1458229140 85.3"),
            ("t", batched.as_bytes(), "P1/pump 1458229140 85.3; P1/temp 1458229140 85.3"),
            (
                "t",
                graded("The operation succeeded. StatusGood (0x0)").as_bytes(),
                "P1/temp 1458229140 85.3",
            ),
            ("t", graded("StatusBad (0x80000000)").as_bytes(), "P1/temp 1458229140 NaN"),
        ],
    );
    check(
        "[sensors]\nsignal_tags = ['name', 'end']",
        &[("t", metric.as_bytes(), "P1/pump/DE/temp 1458229140 85.3")],
    );
}

#[test]
fn opc_ua() {
    for (field, expected) in [
        (
            r#"{"Value":85.3,"SourceTimestamp":"2022-03-18T12:55:20.9313098Z"}"#,
            "1647608120.931309 85.3",
        ),
        (
            r#"{"Value":{"Type":8,"Body":"-5"},"ServerTimestamp":"2022-03-18T12:55:20Z"}"#,
            "1647608120 -5",
        ),
        (r#"{"UaType":11,"Value":2,"SourceTimestamp":"0001-01-01T00:00:00Z"}"#, "now 2"),
        (r#"{"Value":2,"Status":{"Code":9830400,"Symbol":"GoodLocalOverride"}}"#, "now 2"),
        (r#"{"Value":2,"Status":2147483648}"#, "now NaN"),
        (r#"{"Value":2,"StatusCode":{"Code":1073741824}}"#, "now NaN"),
        (r#"{"StatusCode":{"Symbol":"BadSensorFailure"}}"#, "now NaN"),
        (r#"{"Type":19,"Body":2156658688}"#, "now NaN"),
        ("7", "now 7"),
    ] {
        let payload = format!(r#"{{"Messages":[{{"Payload":{{"Temp":{field},"Name":"a"}}}}]}}"#);
        check("", &[("ua/P1", payload.as_bytes(), &format!("P1/Temp {expected}"))]);
    }
    check("", &[
        ("t", br#"{"DataSetWriterName":"P2","Status":2147483648,"Timestamp":"2022-03-18T12:55:20Z","Payload":{"a":1}}"#, "P2/a 1647608120 NaN"),
        ("t", br#"{"MessageType":"ua-metadata","DataSetWriterId":1,"MetaData":{}}"#, ""),
    ]);
}

/// Protobuf is written by hand here, so that the field numbers are checked too.
fn varint(number: u64) -> Vec<u8> {
    match number {
        0..128 => vec![number as u8],
        _ => [vec![number as u8 | 128], varint(number >> 7)].concat(),
    }
}

fn whole(field: u64, number: u64) -> Vec<u8> {
    [varint(field << 3), varint(number)].concat()
}

fn nested(field: u64, parts: &[Vec<u8>]) -> Vec<u8> {
    [varint(field << 3 | 2), varint(parts.concat().len() as u64), parts.concat()].concat()
}

fn metric(name: &str, more: &[Vec<u8>]) -> Vec<u8> {
    let name = if name.is_empty() { vec![] } else { nested(1, &[name.into()]) };
    nested(2, &[name, more.concat()])
}

#[test]
fn sparkplug() {
    let float = [&[12 << 3 | 5][..], &85.3f32.to_le_bytes()].concat();
    let birth = [
        whole(1, 1_600_000_000_000),
        metric("cold", &[whole(2, 1), whole(4, 3), whole(10, 5)]),
        metric("count", &[whole(2, 2), whole(4, 7), whole(10, 4_294_967_209)]),
        metric("Device Control/Reboot", &[whole(4, 11), whole(14, 0)]),
    ];
    let data = metric("", &[whole(2, 1), whole(3, 1_600_000_001_000), whole(10, 4_294_967_209)]);
    let stale =
        nested(9, &[nested(1, &["Quality".into()]), nested(2, &[whole(1, 3), whole(3, 500)])]);
    let motor = nested(18, &[metric("temp", &[whole(4, 9), float.clone()])]);
    let [birth_topic, topic] = ["spBv1.0/g/DBIRTH/n/P1", "spBv1.0/g/DDATA/n/P1"];
    check_in_turn(
        "",
        &[
            (topic, &data, "! it needs a birth"),
            (topic, &metric("temp", &[float]), "P1/temp now 85.3"),
            (birth_topic, &birth.concat(), "P1/cold 1600000000 5; P1/count 1600000000 4294967209"),
            (topic, &data, "P1/cold 1600000001 -87"),
            (topic, &metric("cold", &[whole(10, 4_294_967_209)]), "P1/cold now -87"),
            (topic, &metric("byte", &[whole(4, 1), whole(10, 169)]), "P1/byte now -87"),
            (topic, &metric("long", &[whole(4, 4), whole(11, -87i64 as u64)]), "P1/long now -87"),
            (topic, &metric("", &[whole(2, 1), whole(7, 1)]), "P1/cold now NaN"),
            (topic, &metric("", &[whole(2, 1), stale, whole(10, 1)]), "P1/cold now NaN"),
            (topic, &metric("motor", &[whole(4, 19), motor]), "P1/motor/temp now 85.3"),
            ("spBv1.0/g/DDATA/other/P1", &data, "! it needs a birth"),
            // A device's death has the time of the death, and a node's that of its connection.
            ("spBv1.0/g/DDEATH/n/P1", &birth[0], "P1/cold 1600000000 NaN; P1/count 1600000000 NaN"),
            (birth_topic, &birth.concat(), "P1/cold 1600000000 5; P1/count 1600000000 4294967209"),
            ("spBv1.0/g/NDEATH/n", &birth[0], "P1/cold now NaN; P1/count now NaN"),
            ("spBv1.0/g/NBIRTH/n", &metric("bdSeq", &[whole(4, 4), whole(11, 0)]), ""),
            (topic, &data, "! it needs a birth"),
            ("spBv1.0/STATE/scada", br#"{"online":true}"#, ""),
            (topic, b"85.3 degrees", "! it is not Sparkplug B"),
        ],
    );
}

fn declared(name: &str, alias: u64, value: u64) -> Vec<u8> {
    metric(name, &[whole(2, alias), whole(4, 7), whole(10, value)])
}

fn bd_seq(number: u64) -> Vec<u8> {
    metric("bdSeq", &[whole(4, 4), whole(11, number)])
}

#[test]
fn sparkplug_aliases_last_only_as_long_as_their_session() {
    let birth =
        [whole(3, 0), bd_seq(4), declared("temp", 1, 60), declared("rpm", 2, 1480)].concat();
    let data = |seq, value| [whole(3, seq), metric("", &[whole(2, 1), whole(10, value)])].concat();
    let [born, sent, died] =
        ["NBIRTH", "NDATA", "NDEATH"].map(|kind| format!("spBv1.0/g/{kind}/N"));
    check_in_turn(
        "",
        &[
            (&born, &birth, "N/rpm now 1480; N/temp now 60"),
            (&died, &bd_seq(3), ""),
            (&sent, &data(1, 1400), "N/temp now 1400"),
            (&sent, &data(2, 61), "N/temp now 61"),
            // Only data was lost in the first two gaps, and the third hides a birth.
            (&sent, &data(9, 62), "N/temp now 62"),
            (&sent, &data(255, 150), "N/temp now 150"),
            (&sent, &data(0, 62), "N/temp now 62"),
            (&sent, &data(5, 1481), "! it needs a birth"),
            (&sent, &data(6, 62), "! it needs a birth"),
            (&born, &birth, "N/rpm now 1480; N/temp now 60"),
            (&died, &bd_seq(4), "N/rpm now NaN; N/temp now NaN"),
            (&sent, &data(1, 61), "! it needs a birth"),
        ],
    );
}

#[test]
fn sparkplug_devices_of_one_name_stay_apart_and_keep_their_unit() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = crate::store::Store::open(folder.path(), &Default::default()).unwrap();
    let unit =
        nested(9, &[nested(1, &["engUnit".into()]), nested(2, &[nested(8, &["bar".into()])])]);
    let payload = &metric("p", &[whole(4, 7), unit, whole(10, 5)]);
    let settings = Settings::default();
    // Each is read by a decoder of its own, as after a restart.
    for topic in ["spBv1.0/g/DBIRTH/A/Pump", "spBv1.0/g/DBIRTH/B/Pump", "spBv1.0/g/DDATA/A/Pump"] {
        let catalog = Catalog::load(&store).unwrap();
        let message =
            Message { topic_info: TopicInfo::of_key(topic), payload, arrived_us: Some(1) };
        let mut batch = Batch::default();
        let mut decoder = Decoder::new(&settings, Origin::Mqtt, Births::default(), catalog);
        decoder.decode(&message, &mut batch).unwrap();
        store.commit(&batch).unwrap();
    }
    let devices_named = catalog::devices_named(&store, "Pump").unwrap();
    assert_eq!(format!("{devices_named:?}"), r#"[("g/A/Pump", "Pump"), ("g/B/Pump", "g/B/Pump")]"#);
    for (_, device) in devices_named {
        assert_eq!(catalog::details(&store, &device, "p").unwrap().unit.as_deref(), Some("bar"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_damaged_message_gives_only_believable_times(form in 0..3usize, damage in any::<[(u8, u8); 2]>()) {
        let (topic, mut payload) = [
            ("t", br#"{"device":"P1","ts":1590984000000,"a":{"value":1e3},"b":[{"c":2}]}"#.to_vec()),
            ("ua/P1", br#"{"Messages":[{"Payload":{"T":{"Value":8,"SourceTimestamp":"2022-03-18T12:55:20Z"}}}]}"#.to_vec()),
            ("spBv1.0/g/NBIRTH/n", metric("a", &[whole(3, 1_600_000_001_000), whole(4, 3), whole(10, 5)])),
        ][form].clone();
        for (index, byte) in damage {
            let index = usize::from(index) % payload.len();
            payload[index] = byte;
        }
        let settings = Settings::default();
        let mut batch = Batch::default();
        let message = Message { topic_info: TopicInfo::of_key(topic), payload: &payload, arrived_us: None };
        let _ = decoder(&settings, Origin::Kafka).decode(&message, &mut batch);
        prop_assert!(batch.signals.values().flatten().all(|it| PLAUSIBLE_US.contains(&it.at_us)));
    }
}
