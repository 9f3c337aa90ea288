//! Real brokers that belong to one test, which may stop them and start them again.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;

use crate::rig::{Process, Project, repository, until};

/// Below the ports that the kernel hands out, so that none is taken while its broker is stopped.
pub fn free_port() -> u16 {
    use std::sync::atomic::{AtomicU16, Ordering};
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 21_000 + (std::process::id() % 100) as u16 * 100;
    let ports = std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Ordering::Relaxed));
    ports.into_iter().find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct Broker<'a> {
    project: &'a Project,
    pub port: u16,
    command: Vec<String>,
    process: Option<Process>,
}

impl<'a> Broker<'a> {
    /// `more` follows a plain listener that needs no login.
    pub fn mosquitto(project: &'a Project, more: &str) -> Self {
        let port = free_port();
        let folder = project.path("").display().to_string();
        let settings = format!(
            "user root\nper_listener_settings true\npersistence true\npersistence_location {folder}\n\
             max_queued_messages 0\nlistener {port} 127.0.0.1\nallow_anonymous true\n{more}"
        );
        project.write("mosquitto.conf", settings);
        let command = ["sh", "-c", "PATH=$PATH:/usr/sbin exec mosquitto -c mosquitto.conf"];
        Self::started(project, port, command.map(str::to_owned).into())
    }

    pub fn kafka(project: &'a Project) -> Self {
        let port = free_port();
        let tools = repository().join("infra/kafka");
        let template = std::fs::read_to_string(tools.join("server.properties")).unwrap();
        let settings = (template.replace("@PORT@", &port.to_string()))
            .replace("@CONTROLLER@", &free_port().to_string())
            .replace("@DATA@", &project.path("broker").display().to_string());
        project.write("server.properties", settings);
        let jars = Command::new(tools.join("broker")).arg("jars").output().unwrap().stdout;
        let jars = format!("{}/*", String::from_utf8(jars).unwrap().trim());
        let java = |words: &str| {
            let flags = "-Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Djava.io.tmpdir=.";
            let words = flags.split(' ').chain(words.split(' '));
            ["java", "-cp", &jars].into_iter().chain(words).map(str::to_owned).collect::<Vec<_>>()
        };
        let format =
            java("kafka.tools.StorageTool format -c server.properties -t 0123456789abcdefghijkw");
        assert_eq!(spawn(project, &format).wait(), Some(0));
        Self::started(project, port, java("kafka.Kafka server.properties"))
    }

    fn started(project: &'a Project, port: u16, command: Vec<String>) -> Self {
        let mut broker = Self { project, port, command, process: None };
        broker.start();
        broker
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn start(&mut self) {
        self.process = Some(spawn(self.project, &self.command));
        until(|| TcpStream::connect(self.address()).is_ok());
    }

    pub fn stop(&mut self, signal: Signal) {
        let mut process = self.process.take().unwrap();
        process.signal(signal);
        process.wait();
    }

    /// On Mosquitto, at QoS 1. It returns once the broker has the message.
    pub fn publish(&self, topic: &str, payload: impl AsRef<[u8]>, flags: &str) {
        self.project.write("payload", payload);
        self.mosquitto_pub(topic, &format!("-f payload {flags}"));
    }

    /// A message for each line.
    pub fn publish_lines(&self, topic: &str, lines: &str) {
        self.project.write("payload", lines);
        self.mosquitto_pub(topic, "-l <payload");
    }

    fn mosquitto_pub(&self, topic: &str, flags: &str) {
        let script =
            format!("exec mosquitto_pub -h 127.0.0.1 -p {} -q 1 -t '{topic}' {flags}", self.port);
        assert_eq!(shell(self.project, &script).wait(), Some(0));
    }
}

pub fn shell(project: &Project, script: &str) -> Process {
    spawn(project, &["sh", "-c", script].map(str::to_owned))
}

fn spawn(project: &Project, words: &[String]) -> Process {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).current_dir(project.path(""));
    project.spawn(command)
}
