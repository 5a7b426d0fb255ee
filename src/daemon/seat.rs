//! A leader's place for one source: it gets hold of the checkpoint, and runs a sweeper from there.
//!
//! What keeps a named source from starting is that source's problem alone, and is tried again.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tracing::{Instrument, error, info};

use super::checkpoints::Checkpoints;
use super::instance::{Instance, Source};
use super::sweeper::{self, Ask, Orders};
use super::{Error, errands};
use crate::base::throttle::Throttle;
use crate::config::{Config, Deployment};
use crate::engine::{Commons, Mode, Tasks};
use crate::schedule::Checkpoint;
use crate::state;

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(2);

pub struct Seat {
    pub config: Arc<Config>,
    state: watch::Receiver<State>,
}

enum State {
    /// With the reason, if there is more to say than that it is starting.
    Waiting(Option<String>),
    Sweeping(mpsc::UnboundedSender<Ask>),
}

/// The seat's own task.
pub struct Keeper {
    deployment: Arc<Deployment>,
    source: Source,
    mode: Mode,
    commons: Commons,
    state: watch::Sender<State>,
    stop: watch::Receiver<bool>,
}

pub fn new(
    instance: &Instance,
    source: &Source,
    commons: Commons,
    stop: watch::Receiver<bool>,
) -> (Seat, Keeper) {
    let (state, seen) = watch::channel(State::Waiting(None));
    let (deployment, mode) = (instance.deployment.clone(), instance.mode);
    (
        Seat { config: source.config.clone(), state: seen },
        Keeper { deployment, source: source.clone(), mode, commons, state, stop },
    )
}

pub async fn stopped(stop: &mut watch::Receiver<bool>) {
    drop(stop.wait_for(|is_stopping| *is_stopping).await);
}

impl Seat {
    /// It is lost if no sweeper runs.
    pub fn tell(&self, message: Ask) {
        if let State::Sweeping(sweeper) = &*self.state.borrow() {
            sweeper.send(message).ok();
        }
    }

    /// The question is put at once. The answer is `None` if no sweeper runs.
    pub fn ask<T, Q: FnOnce(oneshot::Sender<T>) -> Ask>(
        &self,
        question: Q,
    ) -> impl Future<Output = Option<T>> + use<T, Q> {
        let (reply, answer) = oneshot::channel();
        self.tell(question(reply));
        async { answer.await.ok() }
    }

    /// Why no sweeper runs.
    pub fn hindrance(&self) -> Option<String> {
        if let State::Waiting(why) = &*self.state.borrow() { why.clone() } else { None }
    }
}

impl Keeper {
    /// `held` is the checkpoint of `[source]`, which comes with the leadership and ends with it.
    pub async fn run(self, held: Option<Checkpoints>) -> Result<(), Error> {
        match held {
            Some(checkpoints) => self.sweep(checkpoints).await,
            None => self.keep_sweeping().instrument(self.source.span.clone()).await,
        }
    }

    async fn keep_sweeping(&self) -> Result<(), Error> {
        let (mut stop, mut complaints) = (self.stop.clone(), Throttle::default());
        loop {
            let claimed = tokio::select! {
                claimed = self.claim() => claimed,
                () = stopped(&mut stop) => return Ok(()),
            };
            let Err(error) = async { self.sweep(claimed?).await }.await else { return Ok(()) };
            if *stop.borrow() {
                // Whoever has the row now has no need of a last save.
                return if error.is_deposed() { Ok(()) } else { Err(error) };
            } else if matches!(error, Error::Stopped(_)) {
                return Err(error);
            }
            if complaints.allows(()) {
                error!("this source is not being followed, and the others go on: {error}");
            }
            self.wait_for(error.to_string());
            tokio::select! {
                () = tokio::time::sleep(TRY_AGAIN_AFTER) => {}
                () = stopped(&mut stop) => return Ok(()),
            }
        }
    }

    fn wait_for(&self, why: String) {
        self.state.send_replace(State::Waiting(Some(why)));
    }

    /// The row has a lease of its own, so that a source can move from one group to another.
    async fn claim(&self) -> Result<Checkpoints, Error> {
        let Some(row) = &self.source.row else {
            return Checkpoints::open(&self.source.config.state, self.mode).await;
        };
        let mut row = row.lock().await;
        let mut holder = row.holder.subscribe();
        holder.mark_changed();
        let mut taking = std::pin::pin!(row.take(|| false));
        loop {
            tokio::select! {
                taken = &mut taking => return taken,
                Ok(()) = holder.changed() => if let Some(address) = holder.borrow().clone() {
                    self.wait_for(format!("the instance with the store at {address} still follows it"));
                },
            }
        }
    }

    /// It ends well only when it is told to stop.
    async fn sweep(&self, mut checkpoints: Checkpoints) -> Result<(), Error> {
        let (mut stop, config) = (self.stop.clone(), &self.source.config);
        let own = checkpoints.saved().cloned();
        let start = tokio::select! {
            found = self.find_start(own) => found,
            deposed = checkpoints.hold(drop) => return Err(deposed),
            () = stopped(&mut stop) => return checkpoints.finish(None).await,
        };
        let start = match start {
            Ok(start) => start,
            Err(error) => {
                checkpoints.finish(None).await.ok();
                return Err(error);
            }
        };

        let ((ask, asks), (order, errands)) = (mpsc::unbounded_channel(), mpsc::channel(1));
        let mut desk = Tasks::<()>::default();
        if self.mode == Mode::Real {
            let serve = errands::serve(config.clone(), order).instrument(self.source.span.clone());
            desk.keep("the errands' desk", serve);
        }
        self.state.send_replace(State::Sweeping(ask));
        let (source, commons) = (self.source.clone(), self.commons.clone());
        let orders = Orders { asks, errands, stop };
        let ending = tokio::select! {
            ending = sweeper::run(source, self.mode, commons, (checkpoints, start), orders) => ending?,
            Err(stopped) = desk.next() => return Err(stopped.into()),
        };
        drop(desk);
        match ending.result {
            Err(error) if error.is_deposed() => Err(error),
            result => result.and(ending.checkpoints.finish(ending.last).await),
        }
    }

    /// It waits for a server that is away, since a fresh start could skip changes.
    async fn find_start(&self, own: Option<Checkpoint>) -> Result<Option<Checkpoint>, Error> {
        loop {
            match self.deployment.start_of(&self.source.config, own.clone()).await {
                Ok(None) => return Ok(None),
                Ok(Some((place, checkpoint))) => {
                    place.inspect(|place| info!(%place, "the source goes on from a checkpoint of another name"));
                    return Ok(Some(checkpoint));
                }
                Err(state::Error::Source(cause) | state::Error::Table { cause, .. })
                    if !cause.needs_operator() =>
                {
                    self.wait_for(format!("its checkpoint is being looked for: {cause}"));
                }
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(TRY_AGAIN_AFTER).await;
        }
    }
}
