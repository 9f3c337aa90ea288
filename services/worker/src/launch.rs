//! How the processes of one agent are started.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Instant;

use belay_bridges::{Bridge, Models};
use belay_protocol::{Attempt, Json};
use belay_sandbox::Sandbox;
use belay_spec::chat::MODEL_AGENT;
use belay_spec::{Contract, Model, Resources, Runner, model_chain};
use tokio::process::Command;

use crate::{Encryption, keeper, umask};

/// The variables that every agent gets.
pub const ALWAYS_PASSED: [&str; 4] = ["PATH", "HOME", "LANG", "TMPDIR"];
/// Not read from the environment: a contract that lists it gets Belay's data folder.
pub const DATA_VARIABLE: &str = "BELAY_DATA";
/// Nor is this: a contract that lists it gets [`Site::kafka_variables`].
pub const KAFKA_VARIABLE: &str = "BELAY_KAFKA";
/// Well under the largest value, since every call of a tool carries all of it.
const MAX_WORKSPACE_BYTES: usize = 16 << 20;
/// This very binary, even if its file has been replaced since it started.
const BELAY: &str = "/proc/self/exe";

/// What is the same for every agent of a worker.
#[derive(Clone)]
pub struct Site {
    pub project: PathBuf,
    pub data: PathBuf,
    /// What an agent needs to reach the log's brokers. Empty with the embedded log.
    pub kafka_variables: Vec<(String, OsString)>,
    /// Unique to this process, so that a claim is granted to one worker only.
    pub worker_id: String,
    pub max_value_bytes: usize,
    /// Whether pools are started before their first call.
    pub keep_warm: bool,
    /// Where other workers could be given the same task.
    pub permits: Option<Permits>,
    pub encryption: Encryption,
}

/// Says until when an attempt is surely this worker's to start.
#[derive(Clone)]
pub struct Permits(pub Arc<StartBy>);

type StartBy = dyn Fn(&Attempt) -> Option<Instant> + Send + Sync;

impl Permits {
    /// The clock is read last, so that as little as possible lies between this and the start.
    pub(crate) fn allow<'a>(&self, attempts: impl IntoIterator<Item = &'a Attempt>) -> bool {
        let earliest = attempts.into_iter().map(&*self.0).min();
        earliest.is_none_or(|start_by| start_by.is_some_and(|by| Instant::now() < by))
    }
}

/// The parts of belay.toml that Belay's own agents are started with.
pub struct AgentSettings {
    pub models: BTreeMap<String, Model>,
    pub sandbox: Sandbox,
}

impl Site {
    /// With the embedded log, and no process started before it is called.
    pub fn new(project: &Path, data: &Path, worker_id: String) -> io::Result<Self> {
        Ok(Self {
            project: std::path::absolute(project)?,
            data: data.to_owned(),
            kafka_variables: Vec::new(),
            worker_id,
            max_value_bytes: belay_protocol::MAX_VALUE_BYTES,
            keep_warm: false,
            permits: None,
            encryption: Encryption::default(),
        })
    }

    pub(crate) fn may_start(&self, attempt: &Attempt) -> bool {
        self.permits.as_ref().is_none_or(|permits| permits.allow([attempt]))
    }

    fn tool_config(&self, tool: String, settings: &AgentSettings) -> Json {
        Json::of(&belay_sandbox::ToolConfig {
            tool,
            settings: settings.sandbox.clone(),
            data: self.data.clone(),
            project: self.project.clone(),
            max_workspace_bytes: MAX_WORKSPACE_BYTES,
            is_data_encrypted: !self.encryption.keys.is_empty(),
        })
    }
}

/// The parts of a contract that are always today's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Launch {
    pub runner: Runner,
    resources: Resources,
    bridge: Option<Bridge>,
    /// The program and its arguments.
    words: Vec<String>,
    /// Belay's own tools start in a moment, so they wait until they are called.
    pub is_worth_warming: bool,
}

impl Launch {
    pub fn of(contract: &Contract, settings: &AgentSettings, site: &Site) -> Option<Self> {
        let runner = contract.run.clone()?;
        let bridge = bridge(contract, &runner, settings, site);
        let tool = runner.builtin.clone().filter(|name| belay_sandbox::TOOLS.contains(&&**name));
        let is_worth_warming = tool.is_none() && !bridge.as_ref().is_some_and(Bridge::drops_calls);
        let own = |first: &str, second: &str| [BELAY, first, second].map(str::to_owned).into();
        let words = match (&bridge, tool, &runner.builtin) {
            (Some(_), ..) => vec![BELAY.to_owned(), belay_bridges::ARGUMENT.to_owned()],
            (_, Some(tool), _) => {
                own(belay_sandbox::ARGUMENT, site.tool_config(tool, settings).text())
            }
            (.., Some(name)) => own("agent", name),
            _ => runner.command.iter().flatten().map(|word| word.0.clone()).collect(),
        };
        let resources = contract.resources.clone();
        Some(Self { runner, resources, bridge, words, is_worth_warming })
    }

    pub fn drops_calls(&self) -> bool {
        self.bridge.as_ref().is_some_and(Bridge::drops_calls)
    }

    /// A user's program, an MCP server and git write files that other users may have to read.
    fn writes_for_the_user(&self) -> bool {
        let tool = self.runner.builtin.as_deref();
        self.runner.command.is_some()
            || self.runner.mcp.is_some()
            || tool.is_some_and(|name| belay_sandbox::TOOLS.contains(&name))
    }

    pub fn command(&self, site: &Site) -> Command {
        let Resources { memory, cpu } = self.resources.clone();
        let parent = std::process::id() as i32;
        let mut command = Command::new(BELAY);
        command.arg0("agent-keeper").arg(keeper::ARGUMENT);
        let umask = umask::original().filter(|_| self.writes_for_the_user());
        command.arg(Json::of(&keeper::Brief { parent, memory, cpu, umask }).text());
        command.args(&self.words).current_dir(&site.project).env_clear();

        let secrets = self.bridge.iter().flat_map(Bridge::variables);
        let listed = self.runner.env.iter().map(String::as_str).chain(secrets);
        for name in ALWAYS_PASSED.into_iter().chain(listed) {
            if name == KAFKA_VARIABLE {
                command.envs(site.kafka_variables.iter().cloned());
                continue;
            }
            let data = (name == DATA_VARIABLE).then(|| OsString::from(&site.data));
            command.envs(data.or_else(|| std::env::var_os(name)).map(|value| (name, value)));
        }
        if let Some(bridge) = &self.bridge {
            command.env(belay_bridges::SETTINGS_VARIABLE, Json::of(bridge).text());
        }
        site.encryption.apply(&mut command, &self.runner, self.drops_calls());
        // A group of its own, so that Ctrl-C reaches Belay alone, which then stops in order.
        command.process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

fn bridge(
    contract: &Contract,
    runner: &Runner,
    settings: &AgentSettings,
    site: &Site,
) -> Option<Bridge> {
    let models = |by_name| Models { by_name, folder: site.data.join("models") };
    Some(match runner.clone() {
        Runner { http: Some(service), .. } => {
            let declared_codes = contract.error_codes.iter().map(|error| error.code).collect();
            Bridge::Http { service, declared_codes }
        }
        Runner { llm: Some(llm), .. } => {
            // Only these, so that it is given no other model's key.
            let chain = model_chain(&settings.models, &llm.model).into_iter();
            let models =
                models(chain.map(|(name, model)| (name.to_owned(), model.clone())).collect());
            Bridge::Llm { models, llm, output_schema: contract.output_schema.clone() }
        }
        Runner { mcp: Some(server), .. } => {
            Bridge::Mcp { tool: server.tool.clone().unwrap_or(contract.name.clone()), server }
        }
        _ if contract.name == MODEL_AGENT => Bridge::Turns(models(settings.models.clone())),
        _ => return None,
    })
}
