//! Brokers that want TLS or a login, and the messages when that goes wrong.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use crate::listener::Listener;
use crate::rig::{Project, until};
use crate::runs::counting;

const PASSWORD: &str = "belay-secret";

/// On the listener that the variable names, with its CA's files under `keys/`.
pub fn project(listener: &str, settings: &str) -> Project {
    let p = Project::on_listener(listener);
    std::os::unix::fs::symlink(std::env::var("KAFKA_KEYS").unwrap(), p.path("keys")).unwrap();
    p.write("password.txt", format!("\u{feff}{PASSWORD} \r\n \r\n"));
    p.kafka_settings(settings);
    counting(&p);
    p
}

pub fn login(mechanism: &str, password: &str) -> String {
    format!(
        "tls.ca_file = 'keys/ca.pem'\nsasl = {{ mechanism = '{mechanism}', username = 'belay', password = {password} }}"
    )
}

#[test]
fn a_run_ends_over_mutual_tls_and_with_each_kind_of_login() {
    let certificate = "tls = { ca_file = 'keys/ca.pem', certificate_file = 'keys/client.pem', key_file = 'keys/client.key' }";
    let passed_through = "[kafka.properties]\nsecurity.protocol = 'sasl_ssl'\n'ssl.ca.location' = 'keys/ca.pem'\n\
        sasl.mechanism = 'SCRAM-SHA-256'\nsasl.username = 'belay'\nsasl.password.env = 'BROKER_PASSWORD'\nlinger.ms = 1\n\
        socket.timeout.ms = 120000";
    for (listener, settings) in [
        ("KAFKA_TLS", certificate.to_owned()),
        ("KAFKA_SASL", login("PLAIN", "{ env = 'BROKER_PASSWORD' }")),
        ("KAFKA_SASL", login("SCRAM-SHA-512", "{ file = 'password.txt' }")),
        ("KAFKA_SASL", passed_through.to_owned()),
    ] {
        let p = project(listener, &settings);
        assert_eq!(p.run([json!({"id": 1})]).one()["output"]["n"], 3, "{settings}");
        p.stop();
    }
}

/// An OAuth server whose tokens last four seconds.
fn token_endpoint(scope: &'static str) -> Listener {
    Listener::answering(move |_, _| {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let parts =
            [json!({"alg": "none"}), json!({"sub": "belay", "scope": scope, "exp": now + 5})];
        let [head, claims] = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let reply = json!({"access_token": format!("{head}.{claims}."), "expires_in": 4});
        ("200 OK".to_owned(), reply.to_string())
    })
}

#[test]
fn oauth_tokens_are_fetched_and_renewed_and_a_refusal_is_explained() {
    let with_tokens = |endpoint: &Listener| {
        let login = format!(
            "tls.ca_file = 'keys/ca.pem'\n[kafka.sasl]\nmechanism = 'OAUTHBEARER'\ntoken_url = '{}'\n\
             client_id = 'belay'\nclient_secret.env = 'BROKER_PASSWORD'\nextensions.logicalCluster = 'lkc-1'",
            endpoint.url
        );
        project("KAFKA_SASL", &login)
    };
    let endpoint = token_endpoint("kafka");
    let p = with_tokens(&endpoint);
    p.serve();
    until(|| endpoint.heard().len() >= 4);
    assert_eq!(p.run([json!({"id": 1})]).one()["output"]["n"], 3);
    p.stop();
    let login = BASE64_STANDARD.encode(format!("belay:{PASSWORD}")).to_lowercase();
    assert!(endpoint.heard()[0].0.contains(&format!("authorization: basic {login}")));

    let refusing = Listener::new(&[("401 Unauthorized", r#"{"error": "invalid_client"}"#)]);
    for (endpoint, expected) in [(refusing, "401"), (token_endpoint("other"), "refused the login")]
    {
        let reply = with_tokens(&endpoint).plain(&["serve"]);
        reply.assert_refused(expected);
        assert!(!reply.err.contains(PASSWORD), "{reply:?}");
    }
}

#[test]
fn a_refusal_names_its_cause_and_never_the_secret() {
    for (settings, expected) in [
        (login("PLAIN", "{ env = 'PLANT_SECRET' }"), "refused the login"),
        (login("SCRAM-SHA-256", "{ env = 'PLANT_SECRET' }"), "refused the login"),
        (login("PLAIN", "{ env = 'UNSET' }"), "UNSET, which is not set"),
        (login("PLAIN", "{ file = 'absent' }"), "absent, which cannot be read"),
        (login("PLAIN", "'hidden'"), "belay.toml:5: a secret must not be in the project"),
        ("tls.ca_file = 'keys/other-ca.pem'".to_owned(), "TLS with Kafka"),
        ("tls.ca_file = 'absent.pem'".to_owned(), "`ca_file` under [kafka.tls]"),
        ("properties.'sasl.password' = 'hidden'".to_owned(), "is a secret"),
        ("properties.acks = 1".to_owned(), "whose guarantees rest on it"),
        (
            "properties.'no.such' = { env = 'PLANT_SECRET' }".to_owned(),
            "librdkafka refuses `no.such`",
        ),
        (String::new(), "If that port needs TLS or a login"),
    ] {
        let reply = project("KAFKA_SASL", &settings).plain(&["serve"]);
        reply.assert_refused(expected);
        assert!(!reply.err.contains("hidden"), "{reply:?}");
    }
}
