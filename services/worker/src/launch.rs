//! How the processes of one pool are started.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::process::Stdio;

use belay_bridges::{Bridge, Models};
use belay_protocol::Json;
use belay_spec::chat::MODEL_AGENT;
use belay_spec::{Contract, McpRunner, Resources, Runner, model_chain};
use tokio::process::Command;

use crate::config::{AgentSettings, WorkerConfig};
use crate::{shim, umask};

/// The variables that every agent gets.
pub const ALWAYS_PASSED: [&str; 4] = ["PATH", "HOME", "LANG", "TMPDIR"];
/// A contract that lists this variable gets Belay's data folder in it, whatever the environment has.
pub const DATA_VARIABLE: &str = "BELAY_DATA";
/// A contract that lists this variable gets [`WorkerConfig::kafka_variables`].
pub const KAFKA_VARIABLE: &str = "BELAY_KAFKA";
/// A workspace stays well under the largest value, since every call of a tool carries all of it.
const MAX_WORKSPACE_BYTES: usize = 16 << 20;
/// This path names the running binary, even if its file has been replaced since it started.
const BELAY: &str = "/proc/self/exe";

/// How to start an agent. It always comes from the current project, also for a run that keeps older
/// contracts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LaunchSpec {
    pub runner: Runner,
    resources: Resources,
    bridge: Option<Bridge>,
    /// The program and its arguments.
    arguments: Vec<String>,
    /// Belay's own tools start in a moment, so they wait until they are called.
    pub is_worth_warming: bool,
}

impl LaunchSpec {
    /// Returns None for a contract that has no `run`.
    pub fn of(
        contract: &Contract,
        settings: &AgentSettings,
        config: &WorkerConfig,
    ) -> Option<Self> {
        let runner = contract.run.clone()?;
        let bridge = bridge(contract, &runner, settings, config);
        let tool = runner.builtin.clone().filter(|name| belay_sandbox::TOOLS.contains(&&**name));
        let is_worth_warming = tool.is_none() && !bridge.as_ref().is_some_and(Bridge::drops_calls);
        let own = |first: &str, second: &str| [BELAY, first, second].map(str::to_owned).into();
        let arguments = match (&bridge, tool, &runner.builtin) {
            (Some(_), ..) => vec![BELAY.to_owned(), belay_bridges::ARGUMENT.to_owned()],
            (_, Some(tool), _) => {
                own(belay_sandbox::ARGUMENT, sandbox_config(tool, settings, config).text())
            }
            (.., Some(name)) => own("agent", name),
            _ => runner.command.iter().flatten().map(|word| word.0.clone()).collect(),
        };
        let resources = contract.resources.clone();
        Some(Self { runner, resources, bridge, arguments, is_worth_warming })
    }

    /// Takes on another agent if both are tools of the same MCP server, so that they can share its
    /// sessions. Returns whether it did.
    pub fn merge(&mut self, other: &Self) -> bool {
        let (
            Some(Bridge::Mcp { server, tools }),
            Some(Bridge::Mcp { server: theirs, tools: more }),
        ) = (&mut self.bridge, &other.bridge)
        else {
            return false;
        };
        let variables = |runner: &Runner| BTreeSet::from_iter(runner.env.clone());
        if server != theirs || variables(&self.runner) != variables(&other.runner) {
            return false;
        }
        tools.extend(more.clone());
        self.runner.pool = self.runner.pool.max(other.runner.pool);
        self.runner.concurrency = self.runner.concurrency.max(other.runner.concurrency);
        let limits = self.runner.mcp.as_mut().zip(other.runner.mcp.as_ref());
        limits.into_iter().for_each(|(ours, theirs)| {
            ours.max_sessions = ours.max_sessions.max(theirs.max_sessions)
        });
        self.resources.memory = self.resources.memory.or(other.resources.memory);
        self.resources.cpu = self.resources.cpu.or(other.resources.cpu);
        true
    }

    /// Whether the agent can abandon one call and go on with the others.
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

    /// The command of a shim that runs the agent.
    pub fn command(&self, config: &WorkerConfig) -> Command {
        let Resources { memory, cpu } = self.resources.clone();
        let parent = std::process::id() as i32;
        let mut command = Command::new(BELAY);
        command.arg0("agent-shim").arg(shim::ARGUMENT);
        let umask = umask::original().filter(|_| self.writes_for_the_user());
        command.arg(Json::of(&shim::ShimConfig { parent, memory, cpu, umask }).text());
        command.args(&self.arguments).current_dir(&config.project).env_clear();

        let secrets = self.bridge.iter().flat_map(Bridge::variables);
        let listed = self.runner.env.iter().map(String::as_str).chain(secrets);
        for name in ALWAYS_PASSED.into_iter().chain(listed) {
            if name == KAFKA_VARIABLE {
                command.envs(config.kafka_variables.iter().cloned());
                continue;
            }
            let data = (name == DATA_VARIABLE).then(|| OsString::from(&config.data));
            command.envs(data.or_else(|| std::env::var_os(name)).map(|value| (name, value)));
        }
        if let Some(bridge) = &self.bridge {
            command.env(belay_bridges::SETTINGS_VARIABLE, Json::of(bridge).text());
        }
        config.encryption.apply(&mut command, &self.runner, self.drops_calls());
        // With a process group of its own, the agent is spared Ctrl-C, and Belay can stop it in order.
        command.process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

fn sandbox_config(tool: String, settings: &AgentSettings, config: &WorkerConfig) -> Json {
    Json::of(&belay_sandbox::ToolConfig {
        tool,
        settings: settings.sandbox.clone(),
        data: config.data.clone(),
        project: config.project.clone(),
        max_workspace_bytes: MAX_WORKSPACE_BYTES,
        is_data_encrypted: !config.encryption.keys.is_empty(),
    })
}

fn bridge(
    contract: &Contract,
    runner: &Runner,
    settings: &AgentSettings,
    config: &WorkerConfig,
) -> Option<Bridge> {
    let models = |by_name| Models { by_name, folder: config.data.join("models") };
    Some(match runner.clone() {
        Runner { http: Some(service), .. } => {
            let declared_codes = contract.error_codes.iter().map(|error| error.code).collect();
            Bridge::Http { service: Box::new(service), declared_codes }
        }
        Runner { llm: Some(llm), .. } => {
            // It is told only of these models, so that it is given no other model's key.
            let chain = model_chain(&settings.models, &llm.model).into_iter();
            let models =
                models(chain.map(|(name, model)| (name.to_owned(), model.clone())).collect());
            Bridge::Llm { models, llm, output_schema: contract.output_schema.clone() }
        }
        Runner { mcp: Some(server), .. } => {
            let tool = server.tool.clone().unwrap_or(contract.name.clone());
            let tools = BTreeMap::from([(contract.name.clone(), tool)]);
            Bridge::Mcp { server: McpRunner { tool: None, max_sessions: None, ..server }, tools }
        }
        _ if contract.name == MODEL_AGENT => Bridge::Turns(models(settings.models.clone())),
        _ => return None,
    })
}
