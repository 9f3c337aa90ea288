//! Asks the keepers of partitions, and turns to another when one goes away.

use std::collections::{BTreeMap, HashMap};
use std::pin::Pin;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use belay_orchestrator::cluster_store::{Gathered, Keepers, Question, Scope, require_all};
use belay_orchestrator::placement::{Duty, MemberKind, Placement};
use belay_orchestrator::random;
use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Peers;
use super::message::{Address, Ask, Message, Request};
use crate::{POLL, lock};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);
/// A keeper that is up has this long to answer. Another's archive may take a good part of it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// A process that has heard nothing for this long does not wait for answers.
const DEAF_TIMEOUT: Duration = Duration::from_secs(10);

/// The offset of each partition and the answer, or `None` if the keeper has declined.
type Answer = Option<(Vec<i64>, Vec<u8>)>;

/// The questions that wait for an answer, by id.
#[derive(Default)]
pub(super) struct Asked(Mutex<HashMap<u64, oneshot::Sender<Answer>>>);

/// Withdraws a question when it is dropped.
struct Withdrawal<'a>(&'a Asked, u64);

/// Who answers for a partition.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Own,
    Keeper(String),
    /// This process's own copy is on its way, or it does not know the keepers yet.
    Wait,
    Nobody,
}

impl Asked {
    pub fn deliver(&self, id: u64, answer: Answer) {
        if let Some(asker) = lock(&self.0).remove(&id) {
            let _ = asker.send(answer);
        }
    }
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}

impl Keepers for Peers {
    fn partitions(&self) -> u16 {
        self.cluster.partitions()
    }

    fn is_local(&self, partition: u16) -> bool {
        self.copy(partition).is_read_at(self.seen(partition), || self.own_offset(partition))
    }

    fn ask<'a>(
        &'a self,
        partitions: Vec<u16>,
        question: &'a Question,
    ) -> Pin<Box<dyn Future<Output = Gathered<Vec<u8>>> + Send + 'a>> {
        Box::pin(self.gather(partitions, Request::Read(question.clone())))
    }

    fn runtime(&self) -> &Handle {
        &self.runtime
    }
}

impl Peers {
    /// Has a keeper of each partition delete the records that no run needs any more.
    /// It returns what [`crate::partition::trim`] does.
    pub async fn trim(&self, has_policy: bool) -> Result<Vec<(String, i64)>> {
        let request = Request::Trim { has_policy };
        let gathered = self.gather((0..self.partitions()).collect(), request).await;
        require_all(&gathered.missing)?;
        let mut in_the_way = Vec::new();
        for answer in gathered.answers {
            let outcome: Result<Vec<_>, String> = serde_json::from_slice(&answer)?;
            in_the_way.extend(outcome.map_err(|cause| anyhow!(cause))?);
        }
        Ok(in_the_way)
    }

    pub(super) async fn gather(&self, mut left: Vec<u16>, request: Request) -> Gathered<Vec<u8>> {
        let mut gathered = Gathered { answers: Vec::new(), missing: Vec::new() };
        let mut give_up_at = Instant::now() + ANSWER_TIMEOUT;
        loop {
            let mut routes = self.routes(std::mem::take(&mut left));
            gathered.missing.extend(routes.remove(&Route::Nobody).unwrap_or_default());
            let request = &request;
            let asked = routes.into_iter().map(|(route, partitions)| async move {
                let scope = Scope::new(partitions, self.partitions());
                let answer = match route {
                    Route::Own => self.serve(&scope, &self.seen_in(&scope), request).await,
                    Route::Keeper(node) => self.ask_one(node, &scope, request, give_up_at).await,
                    Route::Wait | Route::Nobody => None,
                };
                (scope, answer)
            });
            for (scope, answer) in join_all(asked).await {
                match answer {
                    Some((offsets, bytes)) => {
                        let offsets = scope.partitions().iter().zip(offsets);
                        offsets.for_each(|(partition, offset)| self.note_seen(*partition, offset));
                        gathered.answers.push(bytes);
                    }
                    None => left.extend(scope.partitions()),
                }
            }
            if self.routes(left.clone()).contains_key(&Route::Wait) {
                give_up_at = Instant::now() + ANSWER_TIMEOUT;
            }
            // A copy that is on its way never comes once its thread has failed.
            if left.is_empty() || Instant::now() > give_up_at || self.supervisor.has_failed() {
                gathered.missing.extend(left);
                return gathered;
            }
            tokio::time::sleep(POLL / 2).await;
        }
    }

    fn routes(&self, partitions: Vec<u16>) -> BTreeMap<Route, Vec<u16>> {
        let mut routes = BTreeMap::<_, Vec<_>>::new();
        let membership = lock(&self.membership);
        let placement = Placement::of(membership.live());
        let is_deaf = membership.deaf_for(Instant::now()).is_some_and(|time| time > DEAF_TIMEOUT);
        let is_command = membership.own.kind == MemberKind::Command;
        for partition in partitions {
            let copy = self.copy(partition);
            // A command may be yet to hear who is up, or to begin the copy that it needs.
            let is_copy_due = || placement.duty(&membership.own, partition) == Duty::Follow;
            let is_undecided = !is_deaf && (!self.ready.is_cancelled() || is_copy_due());
            let route = match placement.keeper_to_ask(&self.cluster.node_id, partition) {
                _ if self.is_local(partition) => Route::Own,
                Some((keeper, _)) if !is_deaf => Route::Keeper(keeper.id.clone()),
                _ if copy.is_read() => Route::Own,
                None if is_command && (copy.is_running() || is_undecided) => Route::Wait,
                _ => Route::Nobody,
            };
            routes.entry(route).or_default().push(partition);
        }
        routes
    }

    fn seen_in(&self, scope: &Scope) -> Vec<i64> {
        scope.partitions().iter().map(|partition| self.seen(*partition)).collect()
    }

    /// Waits for one keeper's answer, for as long as that keeper is up.
    async fn ask_one(
        &self,
        node: String,
        scope: &Scope,
        request: &Request,
        give_up_at: Instant,
    ) -> Answer {
        let id = random();
        let (asker, mut answer) = oneshot::channel();
        lock(&self.asked.0).insert(id, asker);
        let _withdrawal = Withdrawal(&self.asked, id);
        let at_least = self.seen_in(scope);
        let ask = Ask {
            id,
            from: self.address(),
            scope: scope.clone(),
            at_least,
            request: request.clone(),
        };
        let message = Message::Ask(ask);
        let mut pause = ASK_AGAIN_AFTER;
        let mut ask_at = Instant::now();
        while Instant::now() < give_up_at {
            let inbox = {
                let membership = lock(&self.membership);
                membership.deaf_for(Instant::now()).filter(|time| *time <= DEAF_TIMEOUT)?;
                membership.inbox_of(&node)?
            };
            if Instant::now() >= ask_at {
                self.send(&Address { node: node.clone(), inbox }, &message, &[]).await;
                ask_at = Instant::now() + pause;
                pause *= 2;
            }
            if let Ok(answer) = tokio::time::timeout(POLL, &mut answer).await {
                return answer.ok().flatten();
            }
        }
        None
    }
}
