//! All the pools of a worker: one for each agent, or for all the tools of one MCP server.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ahash::HashMap;
use belay_protocol::{Control, Directive, Report, Task};
use belay_spec::Contract;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use crate::config::{AgentSettings, WorkerConfig};
use crate::launch::LaunchSpec;
use crate::pool::{Pool, PoolInput, PoolStatus};
use crate::remote::{Connection, Registry, RemoteError};

type NewPool = dyn Fn(String, mpsc::UnboundedReceiver<PoolInput>) -> JoinHandle<()> + Send + Sync;

/// A worker's entry point, which routes each task to its agent's pool.
pub struct Pools {
    config: Arc<WorkerConfig>,
    new_pool: Box<NewPool>,
    /// It is None after shutdown.
    routes: Mutex<Option<Routes>>,
    /// It outlasts the routes, since remote processes finish their calls during a shutdown.
    remote: Mutex<Registry>,
    tasks: TaskTracker,
    runtime: Handle,
}

#[derive(Default)]
struct Routes {
    /// Each pool is named after the first agent that it serves. Sending never blocks, so that a
    /// slow agent holds up nobody; each pool moves its tasks on to a bounded backlog at once.
    senders: HashMap<String, mpsc::UnboundedSender<PoolInput>>,
    /// The pools that have served each agent, ending with its current one. An MCP tool moves when
    /// the project changes, and its earlier pool may still hold a call.
    pools_of: HashMap<String, Vec<String>>,
}

impl Pools {
    /// Call this inside the runtime. The pools can then be used from any thread.
    pub fn new<R: From<Report> + Send + 'static>(
        config: WorkerConfig,
        reports: mpsc::Sender<R>,
    ) -> Self {
        let config = Arc::new(config);
        let runtime = Handle::current();
        let shared = config.clone();
        let new_pool = Box::new(move |name, inputs| {
            runtime.spawn(Pool::serve(name, shared.clone(), inputs, reports.clone()))
        });
        Self {
            config,
            new_pool,
            routes: Mutex::new(Some(Routes::default())),
            remote: Mutex::default(),
            tasks: TaskTracker::new(),
            runtime: Handle::current(),
        }
    }

    /// Serves these agents from now on. A process whose `run` changed finishes its calls first.
    pub fn configure<'a>(
        &self,
        contracts: impl IntoIterator<Item = &'a Contract>,
        settings: &AgentSettings,
    ) {
        let mut routes = self.routes();
        let Some(routes) = routes.as_mut() else { return };
        let mut launches: HashMap<String, Option<LaunchSpec>> = HashMap::default();
        let mut remote = std::collections::HashMap::new();
        for contract in contracts {
            self.config.spacing.configure(contract);
            if let Some(runner) = contract.remote_runner() {
                remote.insert(contract.name.clone(), runner.concurrency.get().into());
            }
            let launch = LaunchSpec::of(contract, settings, &self.config);
            let same_server = launches.iter_mut().find_map(|(name, earlier)| {
                earlier.as_mut()?.merge(launch.as_ref()?).then(|| name.clone())
            });
            let name = same_server.unwrap_or_else(|| contract.name.clone());
            launches.entry(name.clone()).or_insert(launch);
            let pools = routes.pools_of.entry(contract.name.clone()).or_default();
            pools.retain(|earlier| *earlier != name);
            pools.push(name);
        }
        self.remote().concurrency = remote;
        // The pool of an agent that is no longer in the project fails the tasks that it gets.
        for name in routes.senders.keys() {
            launches.entry(name.clone()).or_insert(None);
        }
        for (name, launch) in launches {
            self.send_to(routes, &name, PoolInput::Configure(launch.map(Box::new)));
        }
    }

    /// Queues a task. Its reports go to the channel that [`Pools::new`] was given.
    pub fn send(&self, task: Task) {
        if let Some(routes) = self.routes().as_mut() {
            let name = routes.pool_of(&task.attempt.agent).to_owned();
            self.send_to(routes, &name, PoolInput::Task(task));
        }
    }

    /// Passes on an order of the orchestrator's. Every worker gets every order, also for agents
    /// that it does not serve.
    pub fn tell(&self, control: Control) {
        let routes = self.routes();
        let Some(routes) = routes.as_ref() else { return };
        let names: Vec<_> = match control.directive {
            Directive::RunWaits | Directive::RunEnded => routes.senders.keys().collect(),
            _ => routes.pools_of.get(&control.attempt.agent).into_iter().flatten().collect(),
        };
        for name in names {
            let _ = routes.senders[name].send(PoolInput::Control(control.clone()));
        }
    }

    /// Describes an agent's pool, or returns None if the agent is not served here.
    pub async fn status(&self, agent: &str) -> Option<PoolStatus> {
        let (sender, status) = oneshot::channel();
        self.routes().as_ref().and_then(|routes| {
            routes.senders.get(routes.pool_of(agent))?.send(PoolInput::Inspect(sender)).ok()
        })?;
        status.await.ok()
    }

    /// Takes a remote process into its agent's pool, where [`Pools::connection`] finds it by `id`.
    pub async fn connect(
        &self,
        agent: &str,
        id: String,
        owner: Option<String>,
    ) -> Result<(), RemoteError> {
        self.remote().admit(agent)?;
        let (sender, opened) = oneshot::channel();
        self.routes()
            .as_mut()
            .map(|routes| self.send_to(routes, agent, PoolInput::Connect(owner, sender)))
            .ok_or(RemoteError::Stopping)?;
        let connection = opened.await.map_err(|_| RemoteError::Stopping)?;
        let connection = connection.ok_or_else(|| RemoteError::NotRemote(agent.to_owned()))?;
        self.remote().insert(id, &connection);
        Ok(())
    }

    /// Finds a remote process that has not been reported as gone.
    pub fn connection(&self, id: &str) -> Option<Arc<Connection>> {
        self.remote().get(id)
    }

    /// How many calls an agent's remote processes can hold now, or None if it is not remote.
    pub fn remote_slots(&self, agent: &str) -> Option<usize> {
        self.remote().slots(agent)
    }

    /// Starts no more calls, gives those in flight a moment, and returns once every process is gone.
    pub async fn shut_down(&self) {
        self.routes().take();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn send_to(&self, routes: &mut Routes, name: &str, input: PoolInput) {
        if !routes.senders.contains_key(name) {
            let (sender, inputs) = mpsc::unbounded_channel();
            let pool = (self.new_pool)(name.to_owned(), inputs);
            // Without its pool an agent's runs would hang; after a restart they go on.
            let abort_on_panic = async {
                if pool.await.is_err_and(|end| end.is_panic()) {
                    std::process::abort()
                }
            };
            self.tasks.spawn_on(abort_on_panic, &self.runtime);
            routes.senders.insert(name.to_owned(), sender);
        }
        let _ = routes.senders[name].send(input);
    }

    fn remote(&self) -> MutexGuard<'_, Registry> {
        self.remote.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn routes(&self) -> MutexGuard<'_, Option<Routes>> {
        self.routes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Routes {
    fn pool_of<'a>(&'a self, agent: &'a str) -> &'a str {
        self.pools_of.get(agent).and_then(|pools| pools.last()).map_or(agent, String::as_str)
    }
}
