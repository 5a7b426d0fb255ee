//! Saves checkpoints beside a sweeper's loop, one at a time, and remembers the last that was saved.
//!
//! Each save renews the hold on its row. A leader of named sources keeps its leadership in the same way,
//! with a row or a file that it saves no checkpoint in.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tracing::error;

use super::Error;
use crate::base::throttle::Throttle;
use crate::base::time::every;
use crate::engine::{Mode, Stopped};
use crate::schedule::Checkpoint;
use crate::state::{self, Leadership, StateFile, StateSettings};

/// How long a stop waits for a table that does not answer.
const LAST_SAVE: Duration = Duration::from_secs(3);
const OFFER_EVERY: Duration = Duration::from_millis(100);

pub struct Checkpoints {
    /// The main thread's. All work on the state is done there, whichever thread asks.
    pub runtime: Handle,
    destination: Destination,
    saved: Option<Checkpoint>,
    /// Until when no other instance can have the leadership, if there is one.
    pub leads_until: Option<Instant>,
    saving: Option<JoinHandle<Result<Saved, state::Error>>>,
    /// The last save failed.
    pub has_failed: bool,
    complaints: Throttle<()>,
}

enum Destination {
    /// For a dry run.
    Nowhere,
    File(Arc<StateFile>),
    /// Each save renews the leadership, so there is one in each `period` whatever has changed.
    Table {
        leadership: Arc<Mutex<Leadership>>,
        period: Duration,
        next: Instant,
    },
}

type Saved = (Option<Checkpoint>, Option<Instant>);

impl Checkpoints {
    fn new(
        destination: Destination,
        saved: Option<Checkpoint>,
        leads_until: Option<Instant>,
    ) -> Self {
        let (runtime, complaints) = (Handle::current(), Throttle::default());
        Self {
            runtime,
            destination,
            saved,
            leads_until,
            saving: None,
            has_failed: false,
            complaints,
        }
    }

    pub async fn open(settings: &StateSettings, mode: Mode) -> Result<Self, Error> {
        let locked = Self::lock(settings, mode)?;
        Ok(Self { saved: state::read(settings).await?, ..locked })
    }

    /// It keeps other processes from the file, and does not read it.
    pub fn lock(settings: &StateSettings, mode: Mode) -> Result<Self, Error> {
        let destination = match mode {
            Mode::Real => Destination::File(StateFile::lock(&settings.file)?.into()),
            Mode::Dry { .. } | Mode::Shadow => Destination::Nowhere,
        };
        Ok(Self::new(destination, None, None))
    }

    pub fn in_table(
        leadership: Arc<Mutex<Leadership>>,
        length: Duration,
        until: Instant,
        saved: Option<Checkpoint>,
    ) -> Self {
        let period = length / 3;
        Self::new(
            Destination::Table { leadership, period, next: Instant::now() + period },
            saved,
            Some(until),
        )
    }

    pub fn saved(&self) -> Option<&Checkpoint> {
        self.saved.as_ref()
    }

    /// Starts a save if one is due and none is running.
    pub fn offer(&mut self, checkpoint: impl FnOnce() -> Option<Checkpoint>) {
        let is_early =
            matches!(self.destination, Destination::Table { next, .. } if Instant::now() < next);
        if self.saving.is_none() && (self.has_failed || !is_early) {
            self.start(checkpoint(), true);
        }
    }

    /// Readiness waits for the first save, so that one does not wait for its turn.
    pub fn offer_first(&mut self, checkpoint: impl FnOnce() -> Option<Checkpoint>) {
        if self.saved.is_none()
            && self.saving.is_none()
            && !self.has_failed
            && let Some(checkpoint) = checkpoint()
        {
            self.start(Some(checkpoint), true);
        }
    }

    fn start(&mut self, checkpoint: Option<Checkpoint>, keeps_leading: bool) {
        match (&mut self.destination, checkpoint) {
            (Destination::Table { leadership, period, next }, checkpoint) => {
                let leadership = leadership.clone();
                *next = Instant::now() + *period;
                self.saving = Some(self.runtime.spawn(async move {
                    let until =
                        leadership.lock().await.save(checkpoint.as_ref(), keeps_leading).await?;
                    Ok((checkpoint, Some(until)))
                }));
            }
            (Destination::File(file), Some(checkpoint))
                if self.saved.as_ref() != Some(&checkpoint) =>
            {
                let file = file.clone();
                let save = move || file.save(&checkpoint).map(|()| (Some(checkpoint), None));
                self.saving = Some(self.runtime.spawn_blocking(save));
            }
            (_, checkpoint) => self.saved = checkpoint,
        }
    }

    /// Whether the running save went well. With none running, this never ends. Safe to cancel.
    pub async fn saving(&mut self) -> Result<bool, Error> {
        let result = self.await_save().await;
        self.has_failed = result.is_err();
        match result {
            Err(deposed @ Error::State(state::Error::Deposed)) => return Err(deposed),
            Err(error) if self.complaints.allows(()) => {
                error!("deletes go on, but a restart would begin from an older position: {error}")
            }
            _ => {}
        }
        Ok(!self.has_failed)
    }

    /// Keeps the leadership while there is no checkpoint to save. It ends only when that is lost, and
    /// is safe to cancel.
    pub async fn hold(&mut self, renewed: impl Fn(Instant)) -> Error {
        let mut ticks = every(OFFER_EVERY);
        loop {
            self.leads_until.into_iter().for_each(&renewed);
            tokio::select! {
                _ = ticks.tick(), if self.leads_until.is_some() => self.offer(|| None),
                result = self.saving() => if let Err(deposed) = result { return deposed },
            }
        }
    }

    /// Also hands the leadership back.
    pub async fn finish(mut self, last: Option<Checkpoint>) -> Result<(), Error> {
        let limit = if self.leads_until.is_some() { LAST_SAVE } else { Duration::MAX };
        let save = async {
            if self.saving.is_some() {
                self.saving().await?;
            }
            self.start(last, false);
            if self.saving.is_some() { self.await_save().await } else { Ok(()) }
        };
        match tokio::time::timeout(limit, save).await {
            Ok(Err(Error::State(state::Error::Deposed))) => Ok(()),
            Ok(result) => result,
            Err(_) => Err(Stopped("the state table did not answer the last save".into()).into()),
        }
    }

    async fn await_save(&mut self) -> Result<(), Error> {
        let Some(saving) = &mut self.saving else { return std::future::pending().await };
        let result = saving.await;
        self.saving = None;
        let (saved, until) = result.map_err(|error| Stopped(error.to_string()))??;
        // A save of no checkpoint leaves the last one in its place.
        (self.saved, self.leads_until) = (saved.or(self.saved.take()), until);
        Ok(())
    }
}
