//! Takes requests from `binsweep purge` and `binsweep replay`, one at a time, and answers them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use crate::base::throttle::Throttle;
use crate::base::time::{Time, every};
use crate::config::Config;
use crate::engine::Tasks;
use crate::engine::errand::{Job, Order};
use crate::state::stored::errands::{Answers, End, Progress, Request, Requests};
use crate::state::{self, Sidecar};

const LOOK_EVERY: Duration = Duration::from_millis(300);
const ANSWER_EVERY: Duration = Duration::from_secs(1);
/// A command gives up within seconds on a request that has no answer, unless it was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

struct Desk {
    config: Arc<Config>,
    orders: mpsc::Sender<Order>,
    requests: Sidecar<Requests>,
    store: Sidecar<Answers>,
    /// What is in the store. An earlier leader's answers say which requests are over.
    answers: Option<Answers>,
    running: Option<Running>,
}

/// Dropping it ends the errand.
struct Running {
    id: u64,
    progress: watch::Receiver<Progress>,
    _preparation: Tasks<()>,
}

/// It never ends.
pub async fn serve(config: Arc<Config>, orders: mpsc::Sender<Order>) {
    let (requests, store) = (Sidecar::new(&config.state), Sidecar::new(&config.state));
    let mut desk = Desk { config, orders, requests, store, answers: None, running: None };
    let (mut rounds, mut complaints) = (every(LOOK_EVERY), Throttle::default());
    loop {
        rounds.tick().await;
        if let Err(error) = desk.look().await
            && complaints.allows(())
        {
            warn!("cannot take work from `binsweep purge` and `binsweep replay`: {error}");
        }
    }
}

impl Desk {
    async fn look(&mut self) -> Result<(), state::Error> {
        let Requests { requests } = self.requests.read().await?;
        let old = match &self.answers {
            Some(answers) => answers,
            None => self.answers.insert(self.store.read().await?),
        };
        self.running.take_if(|running| requests.iter().all(|request| request.id != running.id));
        let answer = |&Request { id, asked, is_done, .. }: &Request| match &self.running {
            Some(running) if running.id == id => (id, running.progress.borrow().clone()),
            _ => {
                let is_abandoned = !is_done && Time::now().since(asked) > ABANDONED_AFTER;
                let end = is_abandoned.then(|| End::Declined("the request is too old".into()));
                (
                    id,
                    old.answers
                        .get(&id)
                        .cloned()
                        .unwrap_or(Progress { end, ..Progress::default() }),
                )
            }
        };
        let mut new =
            Answers { written: old.written, answers: requests.iter().map(answer).collect() };
        // A command that waits goes before a note.
        let waiting = requests.iter().filter(|request| new.answers[&request.id].end.is_none());
        let (next, now) = (waiting.min_by_key(|request| request.is_done), Time::now());
        if new != *old || (next.is_some() && now.since(old.written) >= ANSWER_EVERY) {
            new.written = now;
            self.store.change(|stored| stored.clone_from(&new)).await?;
        }
        self.running.take_if(|running| next.is_none_or(|next| next.id != running.id));
        self.answers = Some(new);
        if let Some(request) = next.filter(|_| self.running.is_none()) {
            self.running = Some(self.start(request.clone()));
        }
        Ok(())
    }

    fn start(&self, request: Request) -> Running {
        let (config, orders, id) = (self.config.clone(), self.orders.clone(), request.id);
        let ((watchers, progress), mut preparation) =
            (watch::channel(Progress::default()), Tasks::default());
        preparation.spawn(async move {
            match prepare(&request, &config).await {
                Ok(job) => {
                    if !request.is_done {
                        let command = match (request.since, request.stale.is_empty()) {
                            (Some(_), _) => "replay",
                            (None, true) => "purge",
                            (None, false) => "audit --repair",
                        };
                        info!(command, "doing a command's work");
                    }
                    // If nothing listens, the leader is stopping.
                    orders.send(Order { job, is_done: request.is_done, watchers }).await.ok();
                }
                Err(failure) => {
                    watchers.send_modify(|progress: &mut Progress| progress.end = Some(failure))
                }
            }
            None
        });
        Running { id, progress, _preparation: preparation }
    }
}

/// Nobody waits for a note, and nobody would leave it again, so a note waits for the source.
async fn prepare(request: &Request, config: &Config) -> Result<Job, End> {
    loop {
        match Job::of(request, config).await {
            Err(End::Failed(_)) if request.is_done => tokio::time::sleep(ANSWER_EVERY).await,
            result => return result,
        }
    }
}
