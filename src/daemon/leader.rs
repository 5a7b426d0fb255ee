//! What a process does while it leads: it keeps a seat for each source, and does once what is no one
//! source's business.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::checkpoints::Checkpoints;
use super::instance::Instance;
use super::monitor::{self, Findings};
use super::seat::{self, Seat};
use super::sweeper::{Ask, Heed};
use super::{Error, auditing};
use crate::audit::Board;
use crate::audit::watch::Post;
use crate::config::Config;
use crate::engine::{Commons, Mode, Stopped, Tasks};
use crate::health::Verdict;
use crate::model::ids::CacheId;
use crate::store::Store;

pub struct Leader {
    /// Any source's, for the caches and the audit.
    pub(super) config: Arc<Config>,
    pub(super) mode: Mode,
    pub store: Store,
    pub(super) seats: Vec<Seat>,
    /// Until when no other instance can lead, where no source's row says so.
    pub(super) leads_until: watch::Receiver<Option<Instant>>,
    /// What the repeated tests of the caches and of the other groups have found.
    pub(super) findings: [watch::Receiver<Findings>; 2],
    /// What the audit has found, by cache.
    pub(super) boards: Vec<Arc<Mutex<Board>>>,
    /// What keeps the seats, and then what keeps the leadership. They stop in that order.
    work: [Stoppable; 2],
    tasks: Tasks<std::convert::Infallible>,
}

/// Tasks that end only with a failure, or when they are told to.
#[derive(Default)]
struct Stoppable {
    tasks: JoinSet<Result<(), Error>>,
    is_stopping: watch::Sender<bool>,
}

impl Leader {
    /// `held` is the leadership. With `[source]`, it is also that source's checkpoint.
    pub fn start(instance: &Instance, held: Checkpoints) -> Self {
        let (Instance { deployment, sources, .. }, mode) = (instance, instance.mode);
        let config = deployment.any().clone();
        let commons = Commons::new(sources.len(), &config.caches, deployment.store.memory);
        instance.filters.borrow().tell(&commons.store);

        let [mut seats_work, mut lease_work] = <[Stoppable; 2]>::default();
        let (renewed, leads_until) = watch::channel(None);
        let mut checkpoints = None;
        if deployment.has_named_sources() {
            let stop = lease_work.is_stopping.subscribe();
            lease_work.tasks.spawn(keep_leadership(held, commons.store.clone(), renewed, stop));
        } else {
            checkpoints = Some(held);
        }
        let seats = sources.iter().enumerate().map(|(index, source)| {
            let stop = seats_work.is_stopping.subscribe();
            let (seat, keeper) = seat::new(instance, source, commons.for_source(index), stop);
            seats_work.tasks.spawn(keeper.run(checkpoints.take()));
            seat
        });
        let seats = seats.collect();

        let (mut tasks, (found, cache_findings)) = (Tasks::default(), watch::channel(None));
        let boards = Vec::from_iter(config.caches.iter().map(|_| Arc::default()));
        if mode == Mode::Real {
            // The first source sends the last deletes that follow a repair.
            let voiders = commons.voiders();
            let posts = CacheId::each(&*commons.caches).map(|(cache, commons)| Post {
                config: config.clone(),
                cache,
                sources: instance.audited.clone(),
                board: Arc::clone(&boards[cache]),
                watchlist: commons.watchlist.clone(),
                voider: voiders[cache].clone(),
            });
            tasks.keep("the audit", auditing::start(posts.collect(), config.audit));
            tasks.keep("the caches' check", monitor::caches(config.clone(), found));
        }
        let (found, group_findings) = watch::channel(None);
        if let Some(table) = deployment.state.table.clone().filter(|_| deployment.group.is_some()) {
            tasks
                .keep("the groups' check", monitor::other_groups(deployment.clone(), table, found));
        }
        let findings = [cache_findings, group_findings];
        let (store, work) = (commons.store, [seats_work, lease_work]);
        Self { config, mode, store, seats, leads_until, findings, boards, work, tasks }
    }

    /// No source's changes could be skipped by a restart, and one has been read. It answers only if
    /// every sweeper's loop is turning.
    pub async fn is_ready(&self) -> bool {
        let all = join_all(self.seats.iter().map(|seat| seat.ask(Ask::Readiness))).await;
        all.iter().all(|it| it.is_some_and(|it| it.is_saved))
            && all.iter().flatten().any(|it| it.has_connected)
    }

    pub fn heed(&self, verdict: &Verdict) {
        for seat in &self.seats {
            seat.tell(Ask::Heed(Heed::of(verdict, seat.config.name.as_ref())));
        }
    }

    /// Waits for what ends the leadership. It is safe to cancel.
    pub async fn failure(&mut self) -> Error {
        let [seats, lease] = &mut self.work;
        tokio::select! {
            Some(Err(error)) = seats.next() => error,
            Some(Err(error)) = lease.next() => error,
            Err(stopped) = self.tasks.next() => stopped.into(),
        }
    }

    /// Saves each source's checkpoint, and hands the leadership back.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.tasks);
        let mut result = Ok(());
        for mut work in self.work {
            work.is_stopping.send_replace(true);
            while let Some(ending) = work.next().await {
                result = result.and(ending);
            }
        }
        result
    }
}

impl Stoppable {
    async fn next(&mut self) -> Option<Result<(), Error>> {
        let ending = self.tasks.join_next().await?;
        Some(ending.unwrap_or_else(|panic| Err(Stopped(panic.to_string()).into())))
    }
}

async fn keep_leadership(
    mut held: Checkpoints,
    store: Store,
    renewed: watch::Sender<Option<Instant>>,
    mut stop: watch::Receiver<bool>,
) -> Result<(), Error> {
    let renewed = |until| {
        store.set_sure_until(until);
        renewed.send_replace(Some(until));
    };
    tokio::select! {
        deposed = held.hold(renewed) => return Err(deposed),
        () = seat::stopped(&mut stop) => {}
    }
    held.finish(None).await
}
