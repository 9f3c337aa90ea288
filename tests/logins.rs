//! Logins with a real OpenID provider, roles for some workflows, tokens that change, and TLS.

use std::process::Command;

use serde_json::{Value, json};

use crate::access::{OPERATOR, VIEWER, bearer, entry, guarded};
use crate::http::project;
use crate::model::{Model, agent};
use crate::rig::{Process, Project, assert_succeeds, each, json_lines, python, repository, until};
use crate::runs::pass_on;

on_both_logs!(a_person_signs_in_through_a_load_balancer_approves_and_signs_out_everywhere);

const ROLES: &str = "
[[oidc.roles]]
group = 'plant-ops'
role = 'operator'
workflows = ['w']
[[oidc.roles]]
group = 'plant-staff'
role = 'viewer'
[oidc.approval_groups]
managers = ['finance-leads']
";

/// The process of `logins/provider.mjs`.
struct Provider {
    process: Process,
    /// The address of its load balancer, and the console's secret.
    announced: Value,
}

impl Provider {
    /// Starts it, and names it in the project's settings.
    fn start(p: &Project) -> Self {
        p.write("provider.mjs", include_str!("logins/provider.mjs"));
        let mut bash = Command::new("bash");
        let script =
            "ln -s \"$(\"$0/infra/node-tools\" oidc)\" node_modules; exec node provider.mjs";
        bash.current_dir(p.path("")).args(["-ec", script]).arg(repository());
        let process = p.spawn(bash);
        let issuer = process.address();
        let line = process.log().lines().find(|it| it.starts_with('{')).unwrap().to_owned();
        let announced: Value = serde_json::from_str(&line).unwrap();
        p.kafka_settings(&format!(
            "[oidc]\nissuer = 'http://{issuer}'\naudience = 'urn:belay'\n[oidc.console]\nurl = {}\n\
             client_id = 'console'\nclient_secret_env = 'CLIENT_SECRET'\ncookie_key_env = 'OLD_KEY'{ROLES}",
            announced["console"]
        ));
        Self { process, announced }
    }

    fn node(&self, p: &Project, flags: &[&str]) -> Process {
        let mut command = p.command(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat());
        command.env("CLIENT_SECRET", self.announced["secret"].as_str().unwrap());
        p.spawn(command)
    }

    fn control(&self, name: &str, argument: Value) -> String {
        self.process.http(&format!("POST /test/{name}"), "", &argument.to_string()).1
    }

    fn token_of(&self, client: &str) -> String {
        bearer(&self.control("issue", json!({"client": client})))
    }
}

/// Adds workflow `v`, which is like `w`.
fn copy_workflow(p: &Project) {
    let text = std::fs::read_to_string(p.path("workflows/w.yaml")).unwrap();
    p.write("workflows/v.yaml", text.replace(r#""name": "w""#, r#""name": "v""#));
}

/// Lists each route that needs a caller as `METHOD PATH`, with its parameters in braces.
fn routes(node: &Process, login: &str) -> Vec<String> {
    let document: Value =
        serde_json::from_str(&node.http("GET /openapi.json", login, "").1).unwrap();
    let paths = document["paths"].as_object().unwrap().iter();
    let operations =
        paths.flat_map(|(path, it)| it.as_object().unwrap().iter().map(move |it| (path, it)));
    let closed = operations.filter(|(_, (_, operation))| operation["security"] != json!([]));
    closed.map(|(path, (method, _))| format!("{} {path}", method.to_uppercase())).collect()
}

fn a_person_signs_in_through_a_load_balancer_approves_and_signs_out_everywhere(p: &Project) {
    p.agent("pay", "echo", json!({"approval": {"ask": [{"group": "managers"}]}}));
    p.chain(&[pass_on("pay")]);
    let provider = Provider::start(p);
    let mut nodes = vec![provider.node(p, &[])];
    nodes.extend(p.is_on_kafka().then(|| provider.node(p, &["--data", "other", "--roles", "api"])));
    p.write("nodes.txt", Vec::from_iter(nodes.iter().map(Process::address)).join(" "));
    until(|| nodes.iter().all(|node| node.http("GET /readyz", "", "").0 == 200));
    p.inputs([json!({"id": 1})]);
    assert_eq!(p.plain(&["run", "w", "in.jsonl"]).code, 3);

    let mut visit = python();
    visit.arg(repository().join("tests/console/logins.py"));
    visit
        .arg(format!("{}/", provider.announced["console"].as_str().unwrap()))
        .arg("sign_in_and_out");
    visit.env("PROVIDER", format!("http://{}/", provider.process.address()));
    assert_succeeds(visit);
    let mut events = p.plain(&["events", "w:1", "--json"]).lines();
    events.retain(|event| event["by"].is_string());
    assert_eq!(each(&events, "/by"), json!(["kim@plant"]));
}

#[test]
fn every_route_refuses_an_expired_foreign_forged_or_too_weak_access_token() {
    let p = Project::new();
    project(&p);
    let provider = Provider::start(&p);
    let node = provider.node(&p, &[]);
    let forged = [
        (json!({"exp": 1_700_000_000}), "has expired"),
        (json!({"exp": null}), "cannot be used"),
        (json!({"nbf": 4_000_000_000_u32}), "not valid yet"),
        (json!({"iss": "http://127.0.0.1:1"}), "another issuer"),
        (json!({"aud": "console"}), "not for the audience"),
        (json!({"cnf": {"jkt": "a key"}}), "bound to a key"),
        (json!({"signer": "stranger"}), "not signed by a key of the provider"),
        (json!({"signer": "shared"}), "shared secret"),
        (json!({"signer": "none"}), "not a signed JWT"),
    ];
    let mut unsound = forged.map(|(claims, why)| (provider.control("forge", claims), why)).to_vec();
    let for_another_api = json!({"client": "kim", "resource": "urn:payroll"});
    unsound.push((provider.control("issue", for_another_api), "not for the audience"));
    let [operator, viewer, outsider] = ["kim", "lee", "sam"].map(|it| provider.token_of(it));
    let sound = bearer(&provider.control("forge", json!({})));
    assert_eq!(node.http("GET /v1/runs", &sound, "").0, 200);

    for route in routes(&node, &viewer).into_iter().chain(["POST /mcp".to_owned()]) {
        let request = route.replace(['{', '}'], "");
        for (token, why) in &unsound {
            let (status, body) = node.http(&request, &bearer(token), "");
            assert!(status == 401 && body.contains(why), "{request}, {why}: {status} {body}");
        }
        assert_eq!(node.http(&request, "", "").0, 401, "{request}");
        assert_eq!(node.http(&request, &outsider, "").0, 403, "{request}");
        if request.starts_with("POST /v1") {
            assert_eq!(node.http(&request, &viewer, "").0, 403, "{request}");
        }
    }
    let caller =
        json!({"name": "kim", "role": "operator", "workflows": ["w"], "groups": ["managers"]});
    assert_eq!(node.http("GET /v1/caller", &operator, "").1, caller.to_string());
    node.http("POST /v1/workflows/w/runs?wait=true", &operator, r#"{"id": 1}"#);
    assert_eq!(p.belay(&["events", "w:1"]).lines()[0]["source"], "kim, from http");
}

#[test]
fn new_keys_are_taken_up_and_known_ones_outlast_an_outage_of_the_provider() {
    let p = Project::new();
    project(&p);
    let provider = Provider::start(&p);
    let mut token = provider.token_of("lee");
    provider.control("away", json!(true));
    let node = provider.node(&p, &[]);
    let status = |token: &str| node.http("GET /v1/runs", token, "").0;
    assert_eq!(status(&token), 503);
    provider.control("away", json!(false));
    assert_eq!(status(&token), 200);
    for algorithm in ["ES256", "PS384", "EdDSA"] {
        provider.control("rotate", json!(algorithm));
        let old = std::mem::replace(&mut token, provider.token_of("lee"));
        assert_eq!([status(&token), status(&old)], [200, 401], "{algorithm}");
    }
    provider.control("rotate", json!("ES384"));
    let of_an_unknown_key = provider.token_of("lee");
    provider.control("away", json!(true));
    assert_eq!([status(&of_an_unknown_key), status(&token)], [503, 200]);

    // A stream ends when its token does, and this one has little of the allowance for clocks left.
    provider.control("away", json!(false));
    let expiry = belay_orchestrator::now_ms() / 1000 - 20;
    let fading = bearer(&provider.control("forge", json!({"exp": expiry})));
    node.stream("/v1/stream", &fading).for_each(drop);
    until(|| status(&fading) == 401);
}

#[test]
fn a_token_for_one_workflow_learns_nothing_of_another_on_any_route() {
    let p = Project::new();
    let _model = Model::new(json!(["done"])).serve(&p, "default", "");
    project(&p);
    p.agent("hidden-agent", "fail:102", json!({"rate_limit": "100/s"}));
    let mut talk = agent(&[]);
    talk["agent"]["thread"] = json!("${input.thread}");
    p.chain(&[talk.clone(), pass_on("a"), pass_on("hidden-agent")]);
    p.workflow_keys(json!({"name": "hidden", "triggers": [{"name": "t", "cron": "0 2 29 2 *"}]}));
    std::fs::rename(p.path("workflows/w.yaml"), p.path("workflows/hidden.yaml")).unwrap();
    p.chain(&[talk, pass_on("a"), json!({"wait": "go"})]);
    let node = guarded(&p, &[]);
    let limited = "a-limited-operators-secret";
    let admin = "the-secret-of-an-admin";
    let all = bearer(OPERATOR);
    let one = bearer(limited);
    node.address();
    p.write(
        "tokens.toml",
        entry("all", "operator", OPERATOR)
            + &entry("root", "admin", admin)
            + &entry("one", "operator", limited)
            + "workflows = ['w']",
    );
    until(|| node.http("GET /v1/caller", &one, "").0 == 200);

    let mut changes = node.stream("/v1/stream", &one);
    for (workflow, id, thread) in
        [("hidden", 1, "hidden"), ("hidden", 2, "shared"), ("w", 1, "shared")]
    {
        let input = json!({"id": id, "thread": thread}).to_string();
        assert_eq!(
            node.http(&format!("POST /v1/workflows/{workflow}/runs?wait=true"), &all, &input).0,
            200
        );
    }
    assert!(changes.find(|line| line.contains("run_id")).unwrap().contains("w:1"));
    let attempts = [&all, &one].map(|token| {
        let agents: Value =
            serde_json::from_str(&node.http("GET /v1/agents", token, "").1).unwrap();
        agents[0]["recent"]["attempts"].clone()
    });
    assert_eq!(attempts, [3, 1]);
    assert_eq!(node.http("POST /v1/redo/jobs?agent=hidden-agent&dry_run=true", &all, "").0, 400);
    let job = node.http("POST /v1/redo/jobs?workflow=hidden&agent=hidden-agent", &all, "").1;
    let job = serde_json::from_str::<Value>(&job).unwrap()["id"].as_str().unwrap().to_owned();
    node.http("POST /v1/workflows/hidden/pause", &all, "");
    node.http("POST /v1/workflows/hidden/runs", &all, r#"{"id": 3}"#);

    let mut allowed = Vec::new();
    for route in routes(&node, &one).into_iter().filter(|it| !it.ends_with("/stream")) {
        let named = |workflow: &str| {
            let request =
                route.replace("{workflow}", workflow).replace("{run}", &format!("{workflow}:1"));
            let request =
                request.replace("{other}", "hidden:1").replace("{seq}", "2").replace("{job}", &job);
            request.replace(['{', '}'], "") + "?dry_run=true&status=waiting"
        };
        if named("w") != named("hidden") {
            assert_eq!(node.http(&named("hidden"), &one, "{}").0, 403, "{route}");
        }
        // These would end the run that the other routes are tried on.
        let request = if route.starts_with("POST /v1/runs/") {
            named("w").replace("w:1", "w:9")
        } else {
            named("w")
        };
        let (status, body) = node.http(&request, &one, "{}");
        assert!(!body.contains("hidden"), "{route}: {body}");
        allowed.extend((status == 200).then_some(route));
    }
    for route in ["GET /v1/runs", "GET /v1/queues", "POST /v1/cancel", "GET /v1/runs/{run}/story"] {
        assert!(allowed.contains(&route.to_owned()), "{route}");
    }
    let is_global = |it: &&String| {
        ["metrics", "maintenance", "agents/", "{job}", "verify"]
            .iter()
            .any(|word| it.contains(word))
    };
    assert_eq!(allowed.iter().find(is_global), None);
    for request in [
        "GET /v1/runs/hidden:1/stream",
        "GET /v1/export?run=hidden:1",
        "GET /v1/runs/w:1/threads/2",
        "GET /v1/other",
    ] {
        assert_eq!(node.http(request, &one, "").0, 403, "{request}");
    }
    let erase = |token: &str| node.http("POST /v1/erasures", token, r#"{"subject": "x"}"#).0;
    assert_eq!([erase(&all), erase(&bearer(admin))], [403, 200]);
    assert_eq!(node.http("POST /v1/cancel?yes=true", &one, "").0, 400);
    let mcp = "Host: localhost\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n";
    let list = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).to_string();
    let tools = [&all, &one].map(|token| node.http("POST /mcp", &format!("{mcp}{token}"), &list).1);
    assert_eq!(
        tools.map(|it| (it.contains("hidden"), it.contains("\"w\""))),
        [(true, true), (false, true)]
    );
    assert_eq!(node.http("POST /v1/cancel?yes=true&status=waiting", &one, "").0, 200);
    assert_eq!(
        each(&p.belay(&["runs", "--status", "waiting"]).lines(), "/run_id"),
        json!(["hidden:1", "hidden:2"])
    );
}

#[test]
fn a_changed_file_of_tokens_revokes_at_once_and_a_broken_one_lets_nobody_in() {
    let p = Project::new();
    project(&p);
    copy_workflow(&p);
    let node = guarded(&p, &[]);
    let status = |secret: &str| node.http("GET /v1/runs/v:1", &bearer(secret), "").0;
    let stream = node.stream("/v1/stream", &bearer(VIEWER));
    let newcomer = "the-secret-of-a-newcomer";
    let limited = entry("new", "viewer", newcomer) + "workflows = ['w']\n";
    p.write("tokens.toml", entry("night shift", "operator", OPERATOR) + &limited);
    stream.for_each(drop);
    assert_eq!([VIEWER, OPERATOR, newcomer].map(status), [401, 404, 403]);

    // It is cut off before the limit, and has lost the operator.
    p.write("tokens.toml", entry("new", "viewer", newcomer));
    until(|| node.log().contains("has lost its limit"));
    assert_eq!([OPERATOR, newcomer].map(status), [401, 403]);
    std::fs::remove_file(p.path("tokens.toml")).unwrap();
    until(|| status(newcomer) == 401);
    assert_eq!(node.http("GET /v1/runs", "", "").0, 401);
}

#[test]
fn check_finds_the_mistakes_in_the_settings_of_logins() {
    let p = Project::new();
    project(&p);
    let sound = format!(
        "[oidc]\nissuer = 'https://id.plant.example'\naudience = 'urn:belay'\n[oidc.console]\n\
         url = 'https://belay.plant.example'\nclient_id = 'console'\ncookie_key_env = 'NO_SUCH_KEY'{ROLES}"
    );
    for (written, wrong, words) in [
        ("https://id", "http://id", "belay.toml:2: `issuer` is not an address that is safe"),
        ("https://belay", "http://belay", "belay.toml:5: `url` is not"),
        ("urn:belay", "console", "ID tokens would open the API"),
        ("['w']", "['wx']", "there is no such workflow"),
        ("'operator'", "'admin'", "an admin cannot be limited"),
        ("'viewer'", "'worker'", "`worker`"),
        (ROLES, "", "nobody could log in"),
    ] {
        p.write("belay.toml", sound.replace(written, wrong));
        p.plain(&["check"]).assert_refused(words);
    }
    p.write("belay.toml", sound);
    assert_eq!(p.plain(&["check"]).code, 0);
    p.plain(&["serve", "--listen", "127.0.0.1:0"]).assert_refused("NO_SUCH_KEY is not set");
}

/// Makes a CA in `NAME.pem`, and has it sign `NAME-cert.pem`, whose key is in the traditional form.
fn certify(p: &Project, name: &str) {
    let script = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        openssl req -x509 $key -subj /CN=$0 -addext keyUsage=keyCertSign -keyout ca.key -out $0.pem
        openssl req -x509 $key -subj /CN=belay -CA $0.pem -CAkey ca.key -keyout new.key -out $0-cert.pem \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        openssl ec -in new.key -out $0-key.pem";
    let mut bash = Command::new("bash");
    bash.current_dir(p.path("")).args(["-ec", script, name]);
    assert_succeeds(bash);
}

#[test]
fn every_client_can_trust_a_private_ca_and_a_renewed_certificate_is_taken_up() {
    let p = Project::new();
    project(&p);
    p.run([json!({"id": 1})]);
    ["old", "new"].into_iter().for_each(|name| certify(&p, name));
    p.plain(&["serve", "--tls-cert", "old-cert.pem", "--tls-key", "new-key.pem"])
        .assert_refused("is not the key of");
    let provider = Provider::start(&p);
    let settings = std::fs::read_to_string(p.path("belay.toml")).unwrap();
    p.write("belay.toml", settings.replace("http://localhost", "https://localhost"));
    let node = provider.node(&p, &["--tls-cert", "old-cert.pem", "--tls-key", "old-key.pem"]);
    let url = format!("https://{}", node.address());
    let _silent_caller = std::net::TcpStream::connect(node.address()).unwrap();
    let token = provider.control("issue", json!({"client": "lee"}));
    let output = |mut command: Command, variable: &str, ca: &str| {
        command.current_dir(p.path("")).env("BELAY_TOKEN", &token).env(variable, ca);
        let output = command.output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let cli = |ca| output(p.command(&["runs", "--json", "--server", &url]), "BELAY_CA_FILE", ca);
    assert_eq!(json_lines(&cli("old.pem"))[0]["run_id"], "w:1");
    assert!(cli("new.pem").contains("for a private CA, set BELAY_CA_FILE"));

    let sdk = repository().join("sdk");
    for (ca, expected) in [("old.pem", "succeeded"), ("new.pem", "for a private CA")] {
        let mut client = python();
        client.env("PYTHONPATH", sdk.join("python"));
        client.args([
            "-c",
            &format!("import belay_sdk; print(belay_sdk.Client('{url}').run('w:1').show().status)"),
        ]);
        let printed = output(client, "BELAY_CA_FILE", ca);
        assert!(printed.contains(expected), "{printed}");
        let mut client = Command::new("node");
        let script = format!(
            "import {{ Client }} from '{}/typescript/src/client/index.js';
             console.log((await new Client('{url}').run('w:1').show()).status)",
            sdk.display()
        );
        client.args(["--input-type=module", "-e", &script]);
        let printed = output(client, "NODE_EXTRA_CA_CERTS", ca);
        assert!(printed.contains(expected), "{printed}");
    }
    let mut curl = Command::new("curl");
    curl.args(["-si", "--noproxy", "*", "--tlsv1.3", &format!("{url}/auth/login")]);
    let headers = output(curl, "CURL_CA_BUNDLE", "old.pem");
    assert!(
        headers.contains("set-cookie: __Host-belay-") && headers.contains("; Secure"),
        "{headers}"
    );

    // Between the two files, the old pair goes on serving.
    std::fs::copy(p.path("new-cert.pem"), p.path("old-cert.pem")).unwrap();
    until(|| node.log().contains("the TLS certificate stays as it was"));
    assert!(cli("old.pem").contains("w:1"));
    std::fs::copy(p.path("new-key.pem"), p.path("old-key.pem")).unwrap();
    until(|| cli("new.pem").contains("w:1"));
}
