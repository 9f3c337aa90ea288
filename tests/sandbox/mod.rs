//! The built-in tools, driven over the agent protocol as a worker drives them.

/// Makes each function a test as whoever runs the tests, and another as a user who is not root.
macro_rules! as_both_users {
    ($($name:ident),* $(,)?) => {
        mod as_is {
            $(#[test] fn $name() { super::$name(&mut crate::sandbox::Bench::new()) })*
        }
        mod not_as_root {
            $(#[test] fn $name() { super::$name(&mut crate::sandbox::Bench::not_as_root()) })*
        }
    };
}

mod commands;
mod files;
mod git;
mod isolation;
mod limits;

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use belay_protocol::workspace::Workspace;
use belay_spec::Schema;
use serde_json::{Value, from_value, json, to_value};

use crate::rig::repository;

const ORDINARY_USER: u32 = 54321;

pub struct Bench {
    folder: tempfile::TempDir,
    /// Whom to become, if anybody.
    user: Option<u32>,
    /// What each tool's command is put after.
    wrapper: Vec<String>,
    variables: Vec<(&'static str, String)>,
    settings: Value,
    max_workspace_bytes: usize,
    key: String,
    workspace: Workspace,
    tools: HashMap<String, Tool>,
}

struct Tool {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Drop for Tool {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl Tool {
    fn send(&mut self, line: &Value) {
        self.process.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn reply(&mut self) -> Value {
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the tool has stopped")
    }
}

impl Bench {
    fn new() -> Self {
        let bench = Self {
            folder: tempfile::tempdir().unwrap(),
            user: None,
            wrapper: Vec::new(),
            variables: Vec::new(),
            settings: json!({}),
            max_workspace_bytes: 900_000,
            key: "key-1".to_owned(),
            workspace: Workspace::default(),
            tools: HashMap::new(),
        };
        // Open to all, so that it is the sandbox that keeps a command out, and not a file's mode.
        for name in ["", "project", "data", "home"] {
            fs::create_dir_all(bench.path(name)).unwrap();
            bench.open_to_all(name);
        }
        bench
    }

    fn not_as_root() -> Self {
        let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
        Self { user: is_root.then_some(ORDINARY_USER), ..Self::new() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self.open_to_all(name);
        self.path(name).display().to_string()
    }

    fn open_to_all(&self, name: &str) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o777)).unwrap();
    }

    fn set(&mut self, settings: Value) {
        self.settings = settings;
        self.tools.clear();
    }

    fn hold(&mut self, files: Value) {
        self.workspace = from_value(json!({"files": files})).unwrap();
    }

    fn files(&self) -> Value {
        to_value(&self.workspace.files).unwrap()
    }

    /// The program, as the bench's user.
    fn command(&self, program: &str) -> Command {
        let become_user =
            self.user.map(|id| format!("setpriv --reuid {id} --regid {id} --clear-groups"));
        // The binary and its library may be in root's home, which open descriptors get around.
        // They also stand for whatever Belay may inherit, which must not reach a command.
        let script = format!(
            r#"exec 3<"$1" 4<"$2"; shift 2; exec {} "$@""#,
            become_user.unwrap_or_default()
        );
        let mut command = Command::new("/bin/sh");
        let libraries = option_env!("ROCKSDB_LIB_DIR").unwrap_or("/usr/lib");
        command.args(["-c", &script, "sh", libraries, env!("CARGO_BIN_EXE_belay")]);
        command.args(&self.wrapper).arg(program).current_dir(self.path("project"));
        command.env("LD_LIBRARY_PATH", "/proc/self/fd/3").env("HOME", self.path("home"));
        command.env("PATH", "/usr/bin:/bin").env("PLANT_SECRET", "hidden");
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Sends a call, and leaves its reply to be read.
    fn begin(&mut self, name: &str, input: Value) -> &mut Tool {
        if !self.tools.contains_key(name) {
            let config = json!({
                "tool": name, "settings": self.settings, "data": self.path("data"),
                "project": self.path("project"), "max_workspace_bytes": self.max_workspace_bytes,
            });
            let mut command = self.command("/proc/self/fd/4");
            command.args([belay_sandbox::ARGUMENT, &config.to_string()]);
            let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let replies = BufReader::new(process.stdout.take().unwrap());
            let mut tool = Tool { process, replies };
            assert_eq!(tool.reply()["type"], "ready");
            self.tools.insert(name.to_owned(), tool);
        }
        let key = &self.key;
        let workspace = &self.workspace;
        let tool = self.tools.get_mut(name).unwrap();
        tool.send(
            &json!({"type": "call", "id": 7, "key": key, "input": input, "workspace": workspace}),
        );
        tool
    }

    /// Holds both sides to the tool's contract. An error is its name, then its message.
    fn call(&mut self, name: &str, input: Value) -> Result<Value, String> {
        let contract = contract(name);
        let check = |side: &str, value: &Value| {
            Schema::compile(&contract[side]).unwrap().validate(&value.clone().into())
        };
        check("input_schema", &input).unwrap();
        let reply = self.begin(name, input.clone()).reply();
        assert_eq!(reply["id"], 7);
        if reply["type"] == "result" {
            check("output_schema", &reply["output"]).unwrap();
            if let Some(changes) = reply.get("workspace") {
                self.workspace.apply(&from_value(changes.clone()).unwrap());
            }
            return Ok(reply["output"].clone());
        }
        let mut declared = contract["error_codes"].as_array().unwrap().iter();
        let code =
            declared.find(|it| it["code"] == reply["code"]).unwrap_or_else(|| panic!("{reply}"));
        Err(format!("{} {}", text(&code["name"]), text(&reply["message"])))
    }

    #[track_caller]
    fn ok(&mut self, name: &str, input: Value) -> Value {
        self.call(name, input).unwrap()
    }

    #[track_caller]
    fn fails(&mut self, name: &str, input: Value, words: &str) {
        let outcome = self.call(name, input.clone());
        assert!(outcome.as_ref().is_err_and(|it| it.contains(words)), "{input} gave {outcome:?}");
    }

    #[track_caller]
    fn shell(&mut self, command: &str) -> Value {
        self.ok("execute_shell", json!({"command": command}))
    }

    #[track_caller]
    fn python(&mut self, code: &str) -> Value {
        self.ok("execute_python_code", json!({"code": code}))
    }
}

fn contract(name: &str) -> Value {
    let path = repository().join(format!("services/authoring/src/builtin/{name}.yaml"));
    serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// What a command printed, given that it succeeded.
#[track_caller]
fn printed(ending: Value) -> String {
    assert!(ending["exit_code"] == 0 && ending["limit"].is_null(), "{ending:#}");
    text(&ending["stdout"]).trim_end().to_owned()
}

#[test]
fn each_tool_has_a_contract_that_describes_its_arguments() {
    for name in belay_sandbox::TOOLS {
        let contract = contract(name);
        assert!(contract["name"] == name && contract["run"]["builtin"] == name, "{name}");
        let mut arguments = contract["input_schema"]["properties"].as_object().unwrap().values();
        assert!(arguments.all(|argument| argument["description"].is_string()), "{name}");
    }
}
