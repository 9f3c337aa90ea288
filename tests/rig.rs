//! A throwaway project, and the binary at work on it.

use std::cell::RefCell;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

/// Makes each function a test on the embedded log, and another on Kafka.
macro_rules! on_both_logs {
    ($($name:ident),* $(,)?) => {
        mod embedded {
            $(#[test] fn $name() { super::$name(&crate::rig::Project::new()) })*
        }
        mod kafka {
            $(#[test] fn $name() { super::$name(&crate::rig::Project::on_kafka()) })*
        }
    };
}

/// Only so that a broken test ends. Nothing here is timed.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The encryption key that the binary finds in the variable `OLD_KEY`.
pub fn old_key() -> String {
    "0a".repeat(32)
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let began = Instant::now();
        if condition() {
            return;
        }
        assert!(Instant::now() < deadline, "the condition never came to hold");
        // A condition that starts a process would otherwise take a core from what it waits for.
        let pause = 2 * began.elapsed();
        std::thread::sleep(pause.clamp(Duration::from_millis(25), Duration::from_millis(400)));
    }
}

/// With the packages of `infra/python-tools`.
pub fn python() -> Command {
    let mut python =
        Command::new(std::env::var("BELAY_PYTHON").expect("run the tests with `make test`"));
    python.arg("-B");
    python
}

#[track_caller]
pub fn assert_succeeds(mut command: Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

pub fn is_alive(pid: &Value) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn json_lines(text: &str) -> Vec<Value> {
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// One field of each value, given as a JSON pointer.
pub fn each(values: &[Value], pointer: &str) -> Value {
    values.iter().map(|value| value.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[derive(Debug)]
pub struct Reply {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Reply {
    pub fn lines(&self) -> Vec<Value> {
        json_lines(&self.out)
    }

    #[track_caller]
    pub fn one(&self) -> Value {
        assert_eq!(self.lines().len(), 1, "{self:?}");
        self.lines().remove(0)
    }

    #[track_caller]
    pub fn assert_refused(&self, words: &str) {
        assert!(self.code == 2 && self.err.contains(words), "expected `{words}` in {self:?}");
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
        // On a busy machine, a process's other threads run on until one has taken the signal.
        if signal == Signal::SIGSTOP {
            until(|| self.is_frozen());
        }
    }

    fn is_frozen(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let mut stats = threads.filter_map(|it| fs::read_to_string(it.path().join("stat")).ok());
        stats.all(|stat| stat.contains(") T "))
    }

    pub fn wait(&mut self) -> Option<i32> {
        until(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    /// The most memory that it has held.
    pub fn peak_bytes(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kilobytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next();
        kilobytes.unwrap().parse::<usize>().unwrap() << 10
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Where it serves, once it does.
    pub fn address(&self) -> String {
        let find =
            || Some(self.log().split_once(r#""address":""#)?.1.split_once('"')?.0.to_owned());
        until(|| {
            assert!(is_alive(&self.child.id().into()), "it has stopped: {}", self.log());
            find().is_some()
        });
        find().unwrap()
    }

    pub fn http(&self, request: &str, headers: &str, body: &str) -> (u16, String) {
        let mut stream =
            TcpStream::connect(self.address().replace("0.0.0.0", "127.0.0.1")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(
            stream,
            "{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        }
    }
}

pub struct Project {
    server: RefCell<Option<Process>>,
    folder: tempfile::TempDir,
    /// The brokers, and a namespace of this test's own.
    kafka: Option<(String, String)>,
}

/// Every command lists the broker's topics, so those of past tests would slow all later ones.
impl Drop for Project {
    fn drop(&mut self) {
        self.server.take();
        if self.is_on_kafka() && !std::thread::panicking() {
            self.delete_all_topics();
        }
    }
}

impl Project {
    pub fn new() -> Self {
        Self { server: RefCell::new(None), folder: tempfile::tempdir().unwrap(), kafka: None }
    }

    pub fn on_kafka() -> Self {
        Self::on_listener("KAFKA")
    }

    /// The variable holds the address of one of the test broker's listeners.
    pub fn on_listener(variable: &str) -> Self {
        let brokers =
            std::env::var(variable).expect("there is no broker; run the tests with `make test`");
        let mut project = Self::new();
        let namespace =
            project.folder.path().file_name().unwrap().to_string_lossy().replace('.', "");
        project.kafka_settings("");
        project.kafka = Some((brokers, namespace));
        project
    }

    pub fn kafka_settings(&self, more: &str) {
        self.write("belay.toml", format!("[kafka]\npartitions = 2\ntask_partitions = 2\n{more}"));
    }

    /// Stops the server, since it reads them only at its start.
    pub fn storage_settings(&self, settings: &str) {
        self.stop();
        self.kafka_settings(&format!("snapshot_every = 10\n[storage]\n{settings}"));
    }

    /// The content of each file under a folder.
    pub fn files_in(&self, folder: &str) -> Vec<Vec<u8>> {
        let paths = fs::read_dir(self.path(folder)).unwrap().map(|file| file.unwrap().path());
        paths
            .flat_map(|path| match path.is_dir() {
                true => self.files_in(path.to_str().unwrap()),
                false => Vec::from_iter(fs::read(path).ok()),
            })
            .collect()
    }

    pub fn is_on_kafka(&self) -> bool {
        self.kafka.is_some()
    }

    pub fn namespace(&self) -> &str {
        &self.kafka.as_ref().unwrap().1
    }

    pub fn kafka_store(&self, data: &str) -> PathBuf {
        self.path(&format!("{data}/kafka-{}", self.namespace()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// A contract served by `agent.py`. `more` is merged into it.
    pub fn agent(&self, name: &str, habit: &str, more: Value) {
        let mut contract = json!({
            "name": name, "version": 1, "input_schema": {}, "output_schema": {}, "retry_backoff": "5ms",
            "error_codes": [
                {"code": 101, "name": "BUSY", "transient": true},
                {"code": 102, "name": "BROKEN", "suggested_action": "Mend it"},
            ],
            "run": {"command": ["python3", repository().join("tests/agent.py"), name, habit]},
        });
        json_patch::merge(&mut contract, &more);
        self.write(&format!("contracts/{name}.yaml"), format!("{contract:#}"));
    }

    /// Workflow `w`: the actions in a row, as states `s0`, `s1`…, ending with the last result.
    pub fn chain(&self, actions: &[Value]) {
        let state = |(n, action)| json!({"name": format!("s{n}"), "on_enter": action, "transitions": [{"target": format!("s{}", n + 1)}]});
        let count = actions.len();
        let end = json!({"name": format!("s{count}"), "end": "succeeded", "output": format!("${{steps.s{}}}", count - 1)});
        let states: Vec<_> = actions.iter().enumerate().map(state).chain([end]).collect();
        self.write(
            "workflows/w.yaml",
            format!(
                "{:#}",
                json!({"name": "w", "version": 1, "initial_state": "s0", "states": states})
            ),
        );
    }

    /// Adds keys to workflow `w`.
    pub fn workflow_keys(&self, more: Value) {
        let text = fs::read_to_string(self.path("workflows/w.yaml")).unwrap();
        let mut workflow = serde_json::from_str(&text).unwrap();
        json_patch::merge(&mut workflow, &more);
        self.write("workflows/w.yaml", format!("{workflow:#}"));
    }

    pub fn inputs(&self, records: impl IntoIterator<Item = Value>) {
        self.write(
            "in.jsonl",
            records.into_iter().map(|record| format!("{record}\n")).collect::<String>(),
        );
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_belay"));
        command.current_dir(self.folder.path()).args(arguments).stdin(Stdio::null());
        command.env("USER", "tester").env("PLANT_SECRET", "hidden").env("PLANT_URL", "shown");
        command.env("OLD_KEY", old_key()).env("BOTH_KEYS", "0b".repeat(32) + "," + &old_key());
        command.env("BROKER_PASSWORD", "belay-secret");
        if let Some((brokers, namespace)) = &self.kafka {
            command.args(["--kafka", brokers, "--namespace", namespace]);
        }
        command
    }

    /// Runs a command as a person would see it, and starts no server for it.
    pub fn plain(&self, arguments: &[&str]) -> Reply {
        let [mut out, mut err] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let child = self
            .command(arguments)
            .stdout(out.reopen().unwrap())
            .stderr(err.reopen().unwrap())
            .spawn();
        let code = Process { child: child.unwrap(), log: err.path().to_owned() }.wait().unwrap();
        let [out, err] = [&mut out, &mut err].map(|file| std::io::read_to_string(file).unwrap());
        if code == 2 {
            eprintln!("--- {arguments:?}: {err}");
        }
        Reply { code, out, err }
    }

    /// Runs a command with `--json`. On Kafka only `serve` executes runs, so one is started first.
    pub fn belay(&self, arguments: &[&str]) -> Reply {
        if self.kafka.is_some() {
            self.serve();
        }
        self.plain(&[arguments, &["--json"]].concat())
    }

    pub fn run(&self, records: impl IntoIterator<Item = Value>) -> Reply {
        self.inputs(records);
        self.belay(&["run", "w", "in.jsonl"])
    }

    /// Leaves the runs going in a server.
    pub fn submit(&self, records: impl IntoIterator<Item = Value>) {
        self.serve();
        self.inputs(records);
        assert_eq!(self.belay(&["submit", "w", "in.jsonl"]).code, 0);
    }

    pub fn spawn(&self, mut command: Command) -> Process {
        let (file, log) =
            tempfile::NamedTempFile::new_in(self.folder.path()).unwrap().keep().unwrap();
        Process {
            child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(),
            log,
        }
    }

    pub fn node(&self, arguments: &[&str]) -> Process {
        let node =
            self.spawn(self.command(&[&["serve", "--listen", "127.0.0.1:0"], arguments].concat()));
        node.address();
        node
    }

    pub fn serve(&self) {
        self.server.borrow_mut().get_or_insert_with(|| self.node(&[]));
    }

    pub fn crash(&self) {
        drop(self.server.take().expect("a server is running"));
    }

    /// Stops the server in order, if there is one.
    pub fn stop(&self) {
        if let Some(mut server) = self.server.take() {
            server.signal(Signal::SIGTERM);
            assert_eq!(server.wait(), Some(0));
        }
    }

    pub fn release(&self) {
        self.write("released", "");
    }

    pub fn calls(&self) -> Vec<Value> {
        json_lines(&fs::read_to_string(self.path("calls.jsonl")).unwrap_or_default())
    }

    pub fn until_event(&self, run: &str, kind: &str) {
        until(|| self.belay(&["events", run]).lines().iter().any(|event| event["type"] == kind));
    }

    pub fn topic(&self, name: &str) -> String {
        format!("{}.{name}", self.namespace())
    }
}
