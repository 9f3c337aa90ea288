//! All the pools of a worker, one for each agent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use belay_protocol::{Control, Report, Task};
use belay_spec::Contract;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use crate::Site;
use crate::launch::{AgentSettings, Launch};
use crate::pool::{Input, Pool, PoolStatus};

type Senders = HashMap<String, mpsc::UnboundedSender<Input>>;

type NewPool = dyn Fn(String, mpsc::UnboundedReceiver<Input>) -> JoinHandle<()> + Send + Sync;

pub struct Pools {
    site: Arc<Site>,
    new_pool: Box<NewPool>,
    /// Sending never blocks, so that a slow agent holds up nobody; each pool moves its tasks on
    /// to a bounded backlog at once. None after shutdown.
    senders: Mutex<Option<Senders>>,
    tasks: TaskTracker,
    runtime: Handle,
}

impl Pools {
    /// Make it inside the runtime. It can then be used from any thread.
    pub fn new<R: From<Report> + Send + 'static>(site: Site, reports: mpsc::Sender<R>) -> Self {
        let site = Arc::new(site);
        let runtime = Handle::current();
        let shared = site.clone();
        let new_pool = Box::new(move |agent, inputs| {
            runtime.spawn(Pool::serve(agent, shared.clone(), inputs, reports.clone()))
        });
        Self {
            site,
            new_pool,
            senders: Mutex::new(Some(Senders::new())),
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
        let mut launches: HashMap<_, _> =
            self.senders().iter().flatten().map(|(agent, _)| (agent.clone(), None)).collect();
        launches.extend(
            contracts.into_iter().map(|contract| {
                (contract.name.clone(), Launch::of(contract, settings, &self.site))
            }),
        );
        for (agent, launch) in launches {
            self.give(&agent, Input::Configure(launch.map(Box::new)));
        }
    }

    pub fn send(&self, task: Task) {
        self.give(&task.attempt.agent.clone(), Input::Task(task));
    }

    pub fn tell(&self, control: Control) {
        // Every worker hears every control, also for agents that it does not serve.
        if let Some(pool) =
            self.senders().as_ref().and_then(|pools| pools.get(&control.attempt.agent))
        {
            let _ = pool.send(Input::Control(control));
        }
    }

    /// None for an agent that is not served here.
    pub async fn status(&self, agent: &str) -> Option<PoolStatus> {
        let (asker, answer) = oneshot::channel();
        self.senders().as_ref()?.get(agent)?.send(Input::Inspect(asker)).ok()?;
        answer.await.ok()
    }

    /// Starts no more calls, gives those in flight a moment, and returns once every process is gone.
    pub async fn shut_down(&self) {
        self.senders().take();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn give(&self, agent: &str, input: Input) {
        let mut senders = self.senders();
        let Some(senders) = senders.as_mut() else { return };
        if !senders.contains_key(agent) {
            let (sender, inputs) = mpsc::unbounded_channel();
            let pool = (self.new_pool)(agent.to_owned(), inputs);
            // Without its pool an agent's runs would hang; after a restart they go on.
            let watch = async {
                pool.await.unwrap_or_else(|end| {
                    if end.is_panic() {
                        std::process::abort()
                    }
                })
            };
            self.tasks.spawn_on(watch, &self.runtime);
            senders.insert(agent.to_owned(), sender);
        }
        let _ = senders[agent].send(input);
    }

    fn senders(&self) -> MutexGuard<'_, Option<Senders>> {
        self.senders.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
