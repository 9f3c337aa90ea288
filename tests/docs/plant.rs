//! The pages whose examples use the maintenance workflow.

use rust_xlsxwriter::Workbook;
use serde_json::json;

use super::in_template;
use super::page::Page;
use crate::brokers::Broker;
use crate::collector::Collector;
use crate::knowledge::pdf;
use crate::rig::{Project, repository};

/// The samples, under the names that the pages give to a reader's own files.
fn bring_files(page: &mut Page, p: &Project) {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    let history = std::fs::read_to_string(repository().join("samples/history.csv")).unwrap();
    let history = history.replace("site_code", "Damage");
    let mut rows = csv::ReaderBuilder::new().has_headers(false).from_reader(history.as_bytes());
    for (number, row) in (0..).zip(rows.records()) {
        sheet.write_row(number, 0, &row.unwrap()).unwrap();
    }
    p.write("orders.xlsx", workbook.save_to_buffer().unwrap());
    page.write("pump-manual.pdf", &pdf(["Safety first.", "If the pump vibrates, align it."]));
    page.write("log.csv", "Remarks,Date\nPump is leaking,03/04/2026\n");
    page.shell("mv ~/orders.xlsx . && cp samples/tickets.csv .", &[0]);
    page.shell("cp samples/sensors/B0117E40.csv last-week.csv", &[0]);
}

#[test]
fn the_readme() {
    let p = Project::new();
    let mut page = Page::open("README.md", &p);
    let agent = page.take("python");
    page.shell("belay init --template minimal ten && cd ten && belay new agent support", &[0]);
    page.write("agents/support.py", &agent);
    let call = r#"belay check --fix && belay call support '{"order": "A7", "amount": 3}' --yes"#;
    assert!(page.shell(&format!("{call} && cd .."), &[0]).contains("refunded 3 for A7"));
    page.leave("make demo", "it builds Belay and runs these tests");
    page.run("Isolated the panel");
}

#[test]
fn installing() {
    let p = Project::new();
    let mut page = Page::open("docs/installing.md", &p);
    page.leave("infra/setup", "it compiles RocksDB");
    page.leave("make dist", "it compiles RocksDB, and checks its own archive");
    page.run("");
    page.shell(". ~/.local/share/bash-completion/completions/belay && complete -p belay", &[0]);
}

/// A person types more slowly than `serve` connects, and a script has to wait for it.
fn use_gateway(page: &mut Page, broker: &Broker) {
    page.replace("gateway:1883", &broker.address());
    let sources = "belay maintenance sources";
    page.replace(sources, &format!("until {sources}; do sleep 0.2; done"));
}

#[test]
fn maintenance() {
    let p = Project::new();
    let broker = Broker::mosquitto(&p, "");
    let mut page = Page::open("docs/maintenance.md", &p);
    use_gateway(&mut page, &broker);
    page.run("Wrote");
    bring_files(&mut page, &p);
    page.check_as("maintenance.toml", "");
    page.run("gateway");
    page.run("Imported 2 passages");
    page.run("WO-101");
    page.run("Isolated the panel");
    page.run("succeeded");
}

#[test]
fn workbench() {
    let p = Project::new();
    let mut page = in_template("docs/workbench.md", "maintenance", &p);
    page.run("Imported 68 cases");
    page.run("corrected");
    page.shell("grep 'Tightened the union' for-the-cmms.csv", &[0]);
    page.run("the risk grows with age");
    page.check_as("maintenance.toml", "");
    page.run("");
}

#[test]
fn files() {
    let p = Project::new();
    let mut page = in_template("docs/files.md", "maintenance", &p);
    bring_files(&mut page, &p);
    page.run("> Pump is leaking");
    page.shell("grep WO-101 results.csv", &[0]);
    let workflow = "name: w\nversion: 1\ninitial_state: s\nstates: [{name: s, end: succeeded}]\n";
    page.check_as("workflows/w.yaml", workflow);
}

#[test]
fn sensors() {
    let p = Project::new();
    let broker = Broker::mosquitto(&p, "");
    let mut page = in_template("docs/sensors.md", "maintenance", &p);
    bring_files(&mut page, &p);
    use_gateway(&mut page, &broker);
    page.check_as("maintenance.toml", "");
    page.run("gateway");
    page.check_as("maintenance.toml", "");
}

#[test]
fn knowledge() {
    let p = Project::new();
    let mut page = in_template("docs/knowledge.md", "maintenance", &p);
    page.leave("embedding_model", "it downloads 480 MB; `maintenance_models` has a smaller one");
    let codes = page.take("csv");
    page.write("codes.csv", &codes);
    page.write("maintenance.toml", "code_tables = 'codes.csv'");
    page.write("t.json", &json!({"text": "Product caked on the dryer"}).to_string());
    page.shell("belay run maintenance t.json --json | grep Caking", &[0]);
}

#[test]
fn serving() {
    let p = Project::new();
    let mut page = in_template("docs/serving.md", "maintenance", &p);
    page.shell("belay serve &", &[]);
    page.replace("127.0.0.1:7700", &page.server().address());
    page.run(r#""status":"succeeded""#);
    let (status, body) = page.server().http("GET /v1/runs?waits-for=person", "", "");
    assert!(status == 400 && body.contains("`waits_for`"), "{body}");

    page.replace("booking:1", "maintenance:smoke");
    let ticket = r#"{"id": "smoke", "text": "Smoke and sparks from the panel"}"#;
    page.server().ask("POST /v1/workflows/maintenance/runs?wait=true", ticket);
    page.run(r#""status":"cancelled""#);
    assert_eq!(page.json()["status"], "cancelled");
    page.run("ends_as");
}

#[test]
fn security() {
    let p = Project::new();
    let mut page = in_template("docs/security.md", "maintenance", &p);
    let secret = "a-secret-of-a-viewer";
    let tokens = page.take("toml").replacen('…', secret, 1).replace('…', "and-that-of-an-operator");
    page.write("tokens.toml", &tokens);
    page.shell("export BELAY_TOKENS_FILE=tokens.toml", &[0]);
    page.shell("belay serve --data guarded &", &[]);
    let login = format!("Host: localhost\r\nAuthorization: Bearer {secret}\r\n");
    assert!(page.server().http("GET /v1/caller", &login, "").1.contains("control room"));

    page.check_as("belay.toml", "");
    page.shell("export BELAY_CLIENT_SECRET=s BELAY_COOKIE_KEY=$(openssl rand -hex 32)", &[0]);
    let own_ca = "-newkey ed25519 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem";
    page.shell(&format!("openssl req -x509 {own_ca}"), &[0]);
    page.run("");
    let port = page.server().address().replace("127.0.0.1", "localhost");
    let runs =
        format!("BELAY_CA_FILE=cert.pem BELAY_TOKEN={secret} belay runs --server https://{port}");
    page.shell(&runs, &[0]);
}

#[test]
fn monitoring() {
    let p = Project::new();
    let collector = Collector::new();
    let mut page = in_template("docs/monitoring.md", "maintenance", &p);
    page.replace("http://127.0.0.1:4318", &collector.url);
    page.run("maintenance:T-2");
    assert!(collector.has_heard("agent ticket_parser"));
}

#[test]
fn kafka() {
    let p = Project::on_kafka();
    let mut page = in_template("docs/kafka.md", "maintenance", &p);
    page.replace("127.0.0.1:19092", &std::env::var("KAFKA").unwrap());
    page.replace("--roles", &format!("--namespace {} --roles", p.namespace()));
    page.replace("belay.maintenance", &p.topic("maintenance"));
    page.run(r#""run_id":"maintenance:T1""#);
    page.check_as("belay.toml", "");
    page.check_as("belay.toml", "");

    let task = page.json();
    serde_json::from_value::<belay_protocol::Task>(task.clone()).unwrap();
    page.replace("{…}", &task["attempt"].to_string());
    page.replace("OUTCOME", r#"{"result": {"output": 1}}"#);
    serde_json::from_value::<belay_core::Command>(page.json()["run"]["command"].take()).unwrap();
}

#[test]
fn storage() {
    let p = Project::new();
    let mut page = in_template("docs/storage.md", "maintenance", &p);
    page.replace("/mnt/backups", "~");
    page.replace("s3://plant-history/belay", "archive");
    page.shell("mkdir archive", &[0]);
    page.check_as("belay.toml", "");
    page.run("");
    page.shell("belay run maintenance samples/tickets.csv", &[3]);
    page.run("");
    page.shell("belay show maintenance:T-6 | grep waiting", &[0]);
}

/// Docker and Kubernetes are not started, but what the page gives them must fit their files.
#[test]
fn operations() {
    let p = Project::new();
    let read = |file: &str| std::fs::read_to_string(repository().join(file)).unwrap();
    let mut page = Page::open("docs/operations.md", &p);
    page.leave("make cluster", "it builds a release");

    let commands = page.take("sh");
    let (make_secrets, start) = commands.split_once("docker compose").unwrap();
    page.shell(&format!("mkdir -p infra/docker\n{make_secrets}"), &[0]);
    assert_eq!(page.shell("stat -c %a .env", &[0]).trim(), "600");
    let secrets = page.shell("grep -E '=[0-9a-f]{32}$' .env", &[0]);
    let compose = read("infra/docker/compose.yaml");
    let required = compose.split("${").filter_map(|rest| Some(rest.split_once(":?")?.0));
    let required = Vec::from_iter(required.filter(|name| !name.contains('\n')));
    assert!(!required.is_empty());
    for name in required {
        assert!(secrets.contains(&format!("{name}=")), "the page does not set {name}");
    }
    let scaled = start.split_once("--scale ").unwrap().1.split_once('=').unwrap().0;
    assert!(compose.contains(&format!("\n  {scaled}:\n")), "there is no service {scaled}");

    let user = page.take("dockerfile").lines().last().unwrap().to_owned();
    assert!(user.starts_with("USER") && read("infra/docker/Dockerfile").contains(&user), "{user}");

    let commands = page.take("sh");
    let after = |words: &str| commands.split_once(words).unwrap().1.split_whitespace().next();
    let secret = after("secret generic ").unwrap();
    for file in ["orchestrators.yaml", "workers.yaml"] {
        let manifest = read(&format!("{}/{file}", after("apply -k ").unwrap()));
        assert!(manifest.contains(secret), "{file} does not mount {secret}");
    }
}

#[test]
fn performance() {
    let p = Project::new();
    let mut page = in_template("docs/performance.md", "maintenance", &p);
    page.write("excavators.csv", "BscStartDate,Asset,OriginalShorttext\n2004-07-01,A,OIL LEAK\n");
    page.run(r#""status":"succeeded""#);
}
