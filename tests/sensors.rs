//! Live readings, from real Mosquitto and real Kafka to `sensor_reader`.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP, SIGTERM};
use serde_json::{Value, json};

use crate::brokers::{Broker, free_port, shell};
use crate::listener::Listener;
use crate::rig::{Project, each, repository, until};

on_both_logs!(
    every_form_is_recorded_beside_serve,
    no_reading_is_lost_when_either_side_restarts,
    a_rejected_message_is_kept_and_read_again,
    a_source_is_polled_over_http
);

/// 2026-01-01 00:00, and two hours later.
const START_S: u64 = 1_767_225_600;
pub const TICKET_AT: &str = "2026-01-01T02:00:00Z";

/// Workflow `w` only calls `sensor_reader`.
pub fn plant(p: &Project, settings: &str) {
    for name in ["contracts/sensor_reader.yaml", "contracts/sensor_reader_mqtt.yaml"] {
        p.write(name, std::fs::read(repository().join(name)).unwrap());
    }
    p.chain(&[json!({"call": "sensor_reader", "input": "${input}"})]);
    p.write("maintenance.toml", settings);
}

fn mqtt_source(broker: &Broker) -> String {
    let topics = r#"["plant/#", "ua/{device}", "spBv1.0/#"]"#;
    format!("[sensors.mqtt.gateway]\nurl = 'mqtt://{}'\ntopics = {topics}\n", broker.address())
}

/// A run's line. Without a time, the window ends now.
pub fn ask(p: &Project, device: &str, at: Option<&str>) -> Value {
    static ASKED: AtomicU32 = AtomicU32::new(0);
    let id = ASKED.fetch_add(1, Ordering::Relaxed);
    p.run([json!({"id": id, "device_id": device, "reported_at": at})]).one()
}

pub fn signals(p: &Project, device: &str, at: Option<&str>, field: &str) -> Value {
    let line = ask(p, device, at);
    each(line["output"]["signals"].as_array().unwrap_or(&vec![]), &format!("/{field}"))
}

fn status(p: &Project) -> Value {
    p.plain(&["maintenance", "sources", "--json"]).lines().remove(0)
}

fn until_recording(p: &Project) {
    until(|| status(p)["problem"].is_null());
}

/// One reading a second for P1, as lines of JSON.
fn stream(seconds: Range<u64>) -> String {
    let line =
        |n| format!("{}\n", json!({"device_id": "P1", "ts": START_S + n, "temp": 60 + n % 3}));
    seconds.map(line).collect()
}

fn every_form_is_recorded_beside_serve(p: &Project) {
    let broker = Broker::mosquitto(p, "");
    plant(
        p,
        &format!(
            "{}request_rebirth = true\n[limits]\n'温度' = {{ max = 85 }}",
            mqtt_source(&broker)
        ),
    );
    broker.publish("plant/泵1/old", "1", "--retain");
    p.serve();
    until_recording(p);

    broker.publish_lines("plant/泵1/温度", "86\n87.5\nhot\n88\n");
    broker.publish("plant/json", r#"{"device_id": "泵1", "flat": 1}"#, "");
    broker.publish(
        "plant/t",
        r#"{"metrics": [{"name": "m", "tags": {"asset": "泵1"}, "fields": {"telegraf": 2}}]}"#,
        "",
    );
    broker.publish(
        "ua/泵1",
        r#"{"Messages": [{"Payload": {"opc": {"Value": 3, "Status": 2147483648}}}]}"#,
        "",
    );
    broker.publish("plant/huge", "9".repeat(5 << 20), "");
    // Metric `cold` has alias 1 and type Int32. Its data has only the alias, and -87.
    broker.publish("spBv1.0/g/DBIRTH/n/泵1", b"\x12\x0c\x0a\x04cold\x10\x01\x20\x03\x50\x05", "");
    until(|| status(p)["messages"] == 10);
    assert_eq!((&status(p)["readings"], &status(p)["rejected"]), (&json!(7), &json!(2)));

    p.stop();
    let data = b"\x12\x08\x10\x01\x50\xa9\xff\xff\xff\x0f";
    broker.publish("spBv1.0/g/DDATA/n/泵1", data, "");
    p.serve();
    until(|| status(p)["readings"] == 8);
    for (field, expected) in [
        ("name", json!(["cold", "flat", "opc", "telegraf", "温度"])),
        ("last", json!([-87.0, 1.0, null, 2.0, 88.0])),
        ("quality", json!(["sparse", "sparse", "bad", "sparse", "good"])),
        ("abnormal", json!([null, null, null, null, true])),
    ] {
        assert_eq!(signals(p, "泵1", None, field), expected);
    }

    let listen = format!("exec mosquitto_sub -h 127.0.0.1 -p {} -t spBv1.0/g/NCMD/+", broker.port);
    let node = shell(p, &format!("{listen} -F %x"));
    let rebirth: String =
        "Node Control/Rebirth".bytes().map(|byte| format!("{byte:02x}")).collect();
    // A node is asked once a minute, and the listener may not be ready for the first.
    let mut unborn = 0..;
    until(|| {
        broker.publish(&format!("spBv1.0/g/NDATA/{}", unborn.next().unwrap()), data, "");
        node.log().contains(&rebirth)
    });
}

fn no_reading_is_lost_when_either_side_restarts(p: &Project) {
    let mut broker = Broker::mosquitto(p, "");
    let protocol = if p.is_on_kafka() { "5" } else { "3.1.1" };
    plant(p, &format!("{}protocol = '{protocol}'", mqtt_source(&broker)));
    let start_ingest = || p.spawn(p.command(&["maintenance", "ingest"]));
    let ingest = start_ingest();
    until_recording(p);

    // It is killed with messages that it has been sent and cannot commit: on Kafka because it is
    // frozen, and otherwise because another writer has the store.
    broker.publish_lines("plant/a", &stream(0..2000));
    let hold = "import sqlite3, time; db = sqlite3.connect('.belay/maintenance/sensors-1/readings.db', 100); \
                db.execute('BEGIN IMMEDIATE'); print('held', flush=True); time.sleep(200)";
    let writer = shell(p, &format!("exec python3 -c \"{hold}\""));
    until(|| writer.log().contains("held"));
    if p.is_on_kafka() {
        ingest.signal(SIGSTOP);
    }
    broker.publish_lines("plant/a", &stream(2000..3000));
    drop((ingest, writer));
    broker.publish_lines("plant/a", &stream(4000..7000));
    let ingest = start_ingest();
    until(|| status(p)["messages"].as_u64() > Some(2000));
    broker.stop(SIGTERM);
    broker.start();
    broker.publish_lines("plant/a", &stream(2990..4000));
    until(|| signals(p, "P1", Some(TICKET_AT), "count") == json!([7000]));
    drop(ingest);
}

#[test]
fn a_worker_that_joins_later_has_the_imports_and_what_was_live() {
    let p = &Project::on_listener("KAFKA_SASL");
    let keys = std::env::var("KAFKA_KEYS").unwrap();
    p.kafka_settings(&format!(
        "tls = {{ ca_file = '{keys}/ca.pem' }}\n\
         sasl = {{ mechanism = 'PLAIN', username = 'belay', password = {{ env = 'BROKER_PASSWORD' }} }}"
    ));
    let broker = Broker::mosquitto(p, "");
    plant(p, &mqtt_source(&broker));
    let rows: String =
        (1..=100).map(|n| format!("{},{}\n", START_S - 4 * 3600 - n, 40 + n % 3)).collect();
    p.write("past.csv", format!("time,temp\n{rows}"));
    let import =
        ["maintenance", "import-sensors", "past.csv", "--device", "P1", "--data", "laptop"];
    assert_eq!(p.plain(&import).code, 0);

    // Both stand for the source, and values with no time would count twice if both recorded it.
    let workers = [".belay", "second"].map(|data| p.node(&["--roles", "worker", "--data", data]));
    until_recording(p);
    broker.publish_lines("plant/P2/temp", "1\n2\n3\n");
    broker.publish_lines("plant/a", &stream(7000..7200));
    until(|| status(p)["readings"] == 203);
    let metrics = workers.each_ref().map(|worker| worker.http("GET /metrics", "", "").1);
    assert!(metrics.concat().contains(r#"belay_sensor_readings_total{source="mqtt.gateway"} 203"#));
    for mut worker in workers {
        worker.signal(SIGTERM);
        assert_eq!(worker.wait(), Some(0));
    }

    std::fs::remove_dir_all(p.path(".belay")).unwrap();
    let signal = &ask(p, "P1", Some(TICKET_AT))["output"]["signals"][0];
    assert_eq!(
        (&signal["count"], &signal["usual"], &signal["abnormal"]),
        (&json!(200), &json!(41.0), &json!(true))
    );
    assert_eq!(signals(p, "P2", None, "count"), json!([3]));
}

#[test]
fn kafka_is_preferred_and_mqtt_answers_while_it_is_down() {
    let p = &Project::new();
    let cluster = &Project::new();
    let mut kafka = Broker::kafka(p);
    let mqtt = Broker::mosquitto(p, "");
    let address = kafka.address();
    let gateway = mqtt_source(&mqtt);
    // The cluster's log is on the same broker, and its `.in` topic serves as the plant's.
    plant(cluster, &gateway);
    cluster.write(
        "belay.toml",
        format!("[kafka]\nbrokers = '{address}'\npartitions = 3\ntask_partitions = 1"),
    );
    drop(cluster.node(&["--roles", "api"]));
    let _ingest = cluster.spawn(cluster.command(&["maintenance", "ingest"]));
    let stream_source =
        format!("[sensors.kafka.stream]\ntopic = 'belay.w.in'\nbrokers = '{address}'");
    let produce = |seconds, flags: &str| {
        p.write("records", stream(seconds));
        let kcat = format!(
            "exec kcat -b {address} -P -t belay.w.in -X sticky.partitioning.linger.ms=0 {flags} <records"
        );
        assert_eq!(shell(p, &kcat).wait(), Some(0));
    };
    let answer =
        || ["source", "count"].map(|field| signals(p, "P1", Some(TICKET_AT), field)[0].clone());

    // With nothing running, the reader copies the topic itself, past a transaction's markers.
    plant(p, &stream_source);
    produce(6000..6100, "-X transactional.id=plant");
    assert_eq!(answer(), [json!("kafka"), json!(100)]);

    plant(p, &format!("{gateway}{stream_source}"));
    p.serve();
    until_recording(p);
    until_recording(cluster);
    mqtt.publish_lines("plant/a", &stream(7000..7050));
    produce(0..6000, "");
    kafka.stop(SIGKILL);
    mqtt.publish_lines("plant/a", &stream(7050..7070));
    until(|| answer() == [json!("mqtt"), json!(70)]);
    assert_eq!(ask(p, "P9", None)["waiting"][0]["error_code"], 101);

    kafka.start();
    produce(6100..7200, "");
    until(|| answer() == [json!("kafka"), json!(7200)]);
    until(|| status(cluster)["readings"].as_u64() >= Some(70));
    std::fs::remove_file(cluster.path("belay.toml")).unwrap();
    assert_eq!(signals(cluster, "P1", Some(TICKET_AT), "count"), json!([70]));
}

#[test]
fn a_secured_broker_takes_only_the_right_certificates_and_password() {
    let p = &Project::new();
    let keys = std::env::var("KAFKA_KEYS").unwrap();
    let port = free_port();
    assert_eq!(shell(p, "mosquitto_passwd -c -b passwords belay belay-secret").wait(), Some(0));
    let broker = Broker::mosquitto(
        p,
        &format!(
            "listener {port} 127.0.0.1\ncafile {keys}/ca.pem\ncertfile {keys}/server.pem\n\
         keyfile {keys}/server.key\nrequire_certificate true\npassword_file passwords\n"
        ),
    );
    let settings = format!(
        "devices = ['P1']\n[sensors.mqtt.gateway]\nurl = 'mqtts://127.0.0.1:{port}'\ntopics = ['plant/#']\n\
         ca_file = '{keys}/ca.pem'\ncertificate_file = '{keys}/client.pem'\nkey_file = '{keys}/client.key'\n\
         username = 'belay'\npassword = {{ env = 'BROKER_PASSWORD' }}\n[sensors]\nretention = '90d'"
    );
    plant(p, &settings.replace("BROKER_PASSWORD", "UNSET"));
    p.plain(&["maintenance", "ingest"]).assert_refused("UNSET, which is not set");

    for (right, wrong, cause) in [
        ("BROKER_PASSWORD", "PLANT_SECRET", "NotAuthorized"),
        ("/ca.pem", "/other-ca.pem", "certificate verify failed"),
    ] {
        plant(p, &settings.replace(right, wrong));
        let _ingest = p.spawn(p.command(&["maintenance", "ingest"]));
        until(|| status(p)["problem"].to_string().contains(cause));
    }
    assert_eq!(ask(p, "P1", None)["waiting"][0]["error_code"], 101);
    assert_eq!(ask(p, "P9", None)["waiting"][0]["error_code"], 102);

    p.write("secret", "belay-secret\r\n");
    p.write("maintenance.toml", settings.replace("env = 'BROKER_PASSWORD'", "file = 'secret'"));
    p.serve();
    until_recording(p);
    broker.publish("plant/P1/temp", "5", "");
    until(|| signals(p, "P1", None, "last") == json!([5.0]));

    p.stop();
    p.write("maintenance.toml", settings.replace("90d", "1s"));
    p.serve();
    until(|| ask(p, "P1", None)["output"]["signals"] == json!([]));
}

fn a_rejected_message_is_kept_and_read_again(p: &Project) {
    let broker = Broker::mosquitto(p, "");
    plant(p, &mqtt_source(&broker));
    p.serve();
    until_recording(p);
    broker.publish_lines("plant/a", &stream(0..3).replace("device_id", "machine"));
    broker.publish("plant/P1/temp", "hot", "");
    until(|| status(p)["rejected"] == 4);
    let rejected =
        |more: &[&str]| p.plain(&[&["maintenance", "rejected", "--json"], more].concat());
    assert_eq!(each(&rejected(&[]).lines(), "/number"), json!([1, 2, 3, 4]));

    p.stop();
    plant(p, &format!("[sensors]\ndevice_key = 'machine'\n{}", mqtt_source(&broker)));
    let retried = rejected(&["--retry"]);
    assert_eq!((retried.code, &retried.one()["payload_base64"]), (1, &json!("aG90")));
    assert_eq!(signals(p, "P1", Some(TICKET_AT), "count"), json!([3]));
    assert_eq!(each(&rejected(&[]).lines(), "/topic"), json!(["plant/P1/temp"]));
}

fn a_source_is_polled_over_http(p: &Project) {
    let server = Listener::new(&[
        ("302 Found\r\nLocation: /elsewhere", ""),
        ("200 OK", r#"{"temp": {"value": 60, "unit": "degC"}}"#),
    ]);
    p.write("token", "secret-token\n");
    let source = format!("[sensors.http.meter]\nurl = '{}?key=k3y'\nevery = '1h'", server.url);
    let settings = format!("{source}\ndevice = 'P1'\ntoken = {{ file = 'token' }}");
    plant(p, &settings);
    let mut ingest = p.spawn(p.command(&["maintenance", "ingest"]));
    until(|| status(p)["problem"].to_string().contains("it answers 302"));
    assert!(!status(p).to_string().contains("k3y"));
    ingest.signal(SIGTERM);
    assert_eq!(ingest.wait(), Some(0));

    plant(p, &settings.replace("1h", "1s"));
    p.serve();
    until(|| status(p)["readings"].as_u64() >= Some(2));
    let found = ["source", "unit", "last"].map(|field| signals(p, "P1", None, field));
    assert_eq!(found, [json!(["http"]), json!(["°C"]), json!([60.0])]);
    for (head, _) in server.heard() {
        assert!(head.starts_with("GET /hook?key=k3y") && head.contains("bearer secret-token"));
    }
}

#[test]
fn a_name_that_two_sparkplug_devices_have_is_not_guessed() {
    let p = &Project::new();
    let broker = Broker::mosquitto(p, "");
    plant(p, &mqtt_source(&broker));
    p.serve();
    until_recording(p);
    for (node, value) in [("A", 4), ("B", 9)] {
        let birth = [&b"\x12\x07\x0a\x01t\x20\x03\x50"[..], &[value]].concat();
        broker.publish(&format!("spBv1.0/g/DBIRTH/{node}/Pump"), birth, "");
    }
    until(|| status(p)["readings"] == 2);
    let output = &ask(p, "Pump", None)["output"];
    assert_eq!(output["ambiguous_devices"], json!(["g/A/Pump", "g/B/Pump"]));
    assert_eq!(output["signals"], json!([]));
    let lasts = ["g/A/Pump", "g/B/Pump"].map(|device| signals(p, device, None, "last"));
    assert_eq!(lasts, [json!([4.0]), json!([9.0])]);
}
