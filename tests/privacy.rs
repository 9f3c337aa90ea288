//! Other users of the machine, and readers of its logs, see no run and no contract's secret.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::listener::Listener;
use crate::mcp;
use crate::model::Model;
use crate::rig::{Project, assert_succeeds, each};

const SECRET: &str = "k3pt-to-itself";

/// Runs a command under the usual umask, whichever the tests have.
fn as_usual(p: &Project, arguments: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("umask 022; \"$0\" {arguments}"), env!("CARGO_BIN_EXE_belay")]);
    shell.current_dir(p.path(""));
    assert_succeeds(shell);
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// What in the folder, at any depth, has a permission for other users.
fn open_to_others(folder: &Path) -> Vec<PathBuf> {
    let paths: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{folder:?}");
    let deeper = paths.iter().filter(|path| path.is_dir()).flat_map(|path| open_to_others(path));
    paths.iter().filter(|path| mode(path) & 0o077 != 0).cloned().chain(deeper).collect()
}

fn echoing() -> Project {
    let p = Project::new();
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"call": "a"})]);
    p.inputs([json!({"id": 1})]);
    p
}

#[test]
fn runs_are_private_in_the_data_folder_a_backup_and_the_archive() {
    let p = echoing();
    fs::create_dir(p.path("shelf")).unwrap();
    as_usual(&p, "run w in.jsonl");
    as_usual(&p, "backup monday");
    p.storage_settings("archive = 'shelf'\narchive_after = '0s'");
    as_usual(&p, "archive");
    assert_eq!([mode(&p.path(".belay")), mode(&p.path("monday"))], [0o700; 2]);
    for folder in [".belay", "monday", "shelf"] {
        assert_eq!(open_to_others(&p.path(folder)), Vec::<PathBuf>::new());
    }
    assert_eq!(mode(&p.path("calls.jsonl")), 0o644, "an agent keeps the user's umask");
    assert_eq!(fs::read_to_string(p.path(".belay/.gitignore")).unwrap(), "*\n");

    // Version 0.1 left them so.
    let folders = [p.path(".belay"), p.path("shelf/runs-1")];
    folders.iter().for_each(|folder| set_mode(folder, 0o755));
    as_usual(&p, "show w:1");
    assert_eq!(folders.map(|folder| mode(&folder)), [0o700; 2]);
}

#[test]
fn in_a_folder_that_all_users_share_only_belays_own_entries_are_closed() {
    let p = echoing();
    p.write("shared/theirs", "");
    fs::create_dir(p.path("shared/embedded")).unwrap();
    for (name, mode) in [("shared", 0o1777), ("shared/theirs", 0o644), ("shared/embedded", 0o755)] {
        set_mode(&p.path(name), mode);
    }
    as_usual(&p, "run w in.jsonl --data shared");
    assert_eq!(mode(&p.path("shared")), 0o1777);
    assert_eq!(open_to_others(&p.path("shared")), [p.path("shared/theirs")]);
}

/// Those of the processes that work in the project's folder.
fn command_lines(p: &Project) -> String {
    let folder = p.path("").canonicalize().unwrap();
    let processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    let ours = processes.filter(|it| fs::read_link(it.join("cwd")).is_ok_and(|cwd| cwd == folder));
    ours.filter_map(|it| fs::read_to_string(it.join("cmdline")).ok()).collect()
}

#[test]
fn no_address_or_header_is_on_a_command_line() {
    let p = Project::new();
    let service = Listener::new(&[("200 OK", "{}")]);
    let server = mcp::server(json!({}), |_| json!({"content": []}).to_string());
    let mut model = Model::new(json!(["{}"]));
    model.0.url += &format!("/{SECRET}");
    model.serve(&p, "default", "");
    let http =
        json!({"url": format!("{}?sig={SECRET}", service.url), "headers": {"X-Key": SECRET}});
    let mcp = json!({"url": format!("{}/{SECRET}", server.url)});
    let runners = [("http", http), ("mcp", mcp), ("llm", json!({"prompt": "Go"}))];
    for (kind, runner) in &runners {
        p.agent(kind, "", json!({"run": {"command": null, *kind: runner}}));
    }
    p.chain(&runners.map(|(kind, _)| json!({"call": kind})));
    p.serve();
    assert_eq!(p.run([json!({"id": 1})]).one()["status"], "succeeded");
    let lines = command_lines(&p);
    assert!(lines.contains("__bridge") && !lines.contains(SECRET), "{lines}");
}

#[test]
fn no_address_or_header_is_in_an_error_or_a_log() {
    let p = Project::new();
    let quoting = Listener::new(&[("404 No", "no /hook?sig=k3pt-to-itself for the key hidden")]);
    let closed = crate::listener::closed_port();
    let down = format!("http://{}/{SECRET}", closed.local_addr().unwrap());
    let headers = json!({"X-Key": "PLANT_SECRET"});
    let refused = json!({"url": format!("{}?sig={SECRET}", quoting.url), "headers_env": headers});
    let mut branches = json!({});
    for kind in ["http", "mcp"] {
        for (fault, runner) in [("refused", &refused), ("down", &json!({"url": down}))] {
            let name = format!("{kind}_{fault}");
            p.agent(&name, "", json!({"run": {"command": null, kind: runner}, "max_retries": 0}));
            branches[&name] = json!({"call": name});
        }
    }
    p.chain(&[json!({"parallel": branches})]);
    let run = p.run([json!({"id": 1})]);
    assert_eq!(run.one()["status"], "waiting");
    let import = p.plain(&["mcp", "import", "--url", &down]);
    import.assert_refused("did not open a session");
    for reply in [run, import, p.belay(&["events", "w:1"]), p.plain(&["doctor"])] {
        let said = reply.out + &reply.err;
        assert!(!said.contains(SECRET) && !said.contains("hidden"), "{said}");
    }
}

#[test]
fn check_refuses_what_would_be_sent_as_it_stands_and_quotes_no_secret() {
    let p = Project::new();
    let url = format!("https://cmms.example/{SECRET}");
    let http = |key: &str, value: Value| json!({"http": {"url": url, key: value}});
    let check = |mut run: Value| {
        run["command"] = run["command"].take();
        p.agent("a", "", json!({"run": run}));
        p.chain(&[json!({"call": "a"})]);
        p.belay(&["check"])
    };
    for (run, words) in [
        (http("url", json!(format!("https://a/${{input.id/{SECRET}"))), "no closing"),
        (http("headers", json!({"X-Key": format!("{SECRET} ${{KEY}}")})), "no variable"),
        (json!({"mcp": {"url": format!("{url}?key=${{KEY}}")}}), "as it stands"),
        (json!({"mcp": {"url": url, "tool": "${input.tool}"}}), "as it stands"),
        (json!({"mcp": {"command": ["server", "--site=${input.site}"]}}), "as it stands"),
        (json!({"command": ["agent", "${input.site}"]}), "as it stands"),
        (http("url", json!(format!("cmms.example/{SECRET}"))), "not a web address"),
        (http("headers", json!(format!("Bearer {SECRET}"))), "found string"),
        (http("headers_env", json!({"X-Key": format!("Bearer {SECRET}")})), "not a name"),
        (json!({"command": ["agent"], "env": [format!("KEY={SECRET}")]}), "not a name"),
    ] {
        let reply = check(run);
        let said = format!("{}{}", reply.out, reply.err);
        assert!(reply.code == 2 && said.contains(words) && !said.contains(SECRET), "{said}");
        assert_eq!(each(&reply.lines(), "/file"), json!(["contracts/a.yaml"]));
    }
    assert_eq!(check(json!({"command": ["sh", "-c", "exec ${HOME}/agent"]})).code, 0);
}
