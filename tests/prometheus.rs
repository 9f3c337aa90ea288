//! The alerts and the dashboard in `infra/`, against a real Prometheus that scrapes a node.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::brokers::{free_port, shell};
use crate::rig::{Project, repository, until};

on_both_logs!(every_query_runs_and_names_only_metrics_that_a_new_node_has);

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// The text under this key, at any depth.
fn all_of(key: &str, value: &Value) -> Vec<String> {
    let inside: Vec<_> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => return Vec::new(),
    };
    let own = value.get(key).and_then(Value::as_str).map(str::to_owned);
    own.into_iter().chain(inside.into_iter().flat_map(|it| all_of(key, it))).collect()
}

fn in_file(key: &str, path: &str) -> Vec<String> {
    let found = all_of(key, &serde_saphyr::from_str(&read(path)).unwrap());
    assert!(!found.is_empty(), "{path} has no `{key}`");
    found
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("belay_")).collect()
}

#[track_caller]
fn promtool(arguments: &str, input: Option<fs::File>) {
    let mut command = Command::new("promtool");
    command.args(arguments.split(' ')).current_dir(repository().join("infra"));
    input.map(|file| command.stdin(file));
    let output = command.output().expect("promtool is missing; run `infra/setup test`");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

#[test]
fn each_alert_is_tested_both_ways_and_has_its_advice() {
    promtool("check config prometheus/prometheus.yml", None);
    promtool("check config --syntax-only docker/prometheus.yml", None);
    promtool("test rules prometheus/alerts.test.yml", None);
    let cases = in_file("name", "infra/prometheus/alerts.test.yml");
    let advice = read("docs/operations.md");
    for alert in in_file("alert", "infra/prometheus/alerts.yml") {
        assert!(["fires", "is quiet"].iter().all(|it| cases.contains(&format!("{alert} {it}"))));
        assert!(advice.contains(&format!("| `{alert}`")), "docs/operations.md lacks {alert}");
    }
}

fn every_query_runs_and_names_only_metrics_that_a_new_node_has(p: &Project) {
    p.agent("a", "echo", serde_json::json!({}));
    p.chain(&[serde_json::json!({"call": "a"})]);
    let node = p.node(&[]);
    let port = free_port();
    let settings = (read("infra/prometheus/prometheus.yml").replace("15s", "1s"))
        .replace("'127.0.0.1:7700', '127.0.0.1:7701'", &format!("'{}'", node.address()));
    assert!(!settings.contains(":7700"));
    p.write("prometheus.yml", settings);
    p.write("alerts.yml", read("infra/prometheus/alerts.yml"));
    let _prometheus = shell(
        p,
        &format!(
            "exec prometheus --config.file=prometheus.yml --storage.tsdb.path=series \
             --web.listen-address=127.0.0.1:{port}"
        ),
    );
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let ask = |query: &str| {
        let request = client.get(format!("http://127.0.0.1:{port}/api/v1/query"));
        let reply = async { request.query(&[("query", query)]).send().await?.json().await };
        runtime.block_on(reply).unwrap_or(Value::Null)
    };
    let has_series = |query: &str| !ask(query)["data"]["result"][0].is_null();
    until(|| has_series("belay_runs_live and on() belay_consumer_lag"));

    let queries = [
        in_file("expr", "infra/prometheus/alerts.yml"),
        in_file("expr", "infra/grafana/dashboards/belay.json"),
        in_file("query", "infra/kubernetes/by-backlog/scaling.yaml"),
    ];
    for query in queries.concat() {
        let query = (query.replace("$job", "belay").replace("$__rate_interval", "1m"))
            .replace("$__range", "1h");
        assert_eq!(ask(&query)["status"], "success", "{query}: {}", ask(&query));
        for metric in metrics_in(&query) {
            // One slow scrape marks every series as stale, which a range ignores.
            let ever = format!("last_over_time({metric}[1h])");
            assert!(has_series(&ever), "the node has no {metric}");
        }
    }

    // It also refuses a metric without help.
    let page = node.http("GET /metrics", "", "").1;
    p.write("page", &page);
    promtool("check metrics", fs::File::open(p.path("page")).ok());
    let types = page.lines().filter(|line| line.starts_with("# TYPE")).collect::<Vec<_>>();
    assert_eq!(metrics_in(&types.join("\n")), metrics_in(&read("docs/monitoring.md")));
}
