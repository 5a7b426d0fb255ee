//! Waits for one row of the state table to be free, and takes it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, watch};
use tracing::{info, warn};

use super::Error;
use super::checkpoints::Checkpoints;
use crate::base::throttle::Throttle;
use crate::state::{self, Leadership, Row, StateFile, StateTable};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A leader saves about this often, so a standby that is not yet after the row misses little.
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// An unfit standby lets a fit one go first, and leads only if none does.
const UNFIT_WAIT: Duration = Duration::from_secs(2);

pub struct Contender {
    settings: StateTable,
    leadership: Arc<Mutex<Leadership>>,
    /// The row is a source's. Otherwise it only says which instance follows a group of sources.
    has_checkpoint: bool,
    /// A checkpoint file that has yet to be moved into the table.
    file: Option<StateFile>,
    /// A source has such a file, which only a leader can move.
    pub brings_a_file: bool,
    looks: Looks,
    has_looked: bool,
    /// The store's address of another instance that holds the row.
    pub holder: watch::Sender<Option<String>>,
}

/// What the looks at the row have shown so far.
#[derive(Default)]
struct Looks {
    last: Option<(Row, Instant)>,
    /// A failover can take the row back in time. The newest checkpoint then still tells which
    /// transactions were read, and so which were lost.
    newest: Option<Row>,
    has_failed: bool,
    /// After an outage, the holder has a whole term in which to renew.
    wait_until: Option<Instant>,
    /// Since when the leadership has been free.
    free_since: Option<Instant>,
}

impl Contender {
    /// `file` is where the row's checkpoint would be without a table, if the row has one.
    pub fn new(settings: StateTable, file: Option<&Path>) -> Result<Self, Error> {
        Ok(Self {
            has_checkpoint: file.is_some(),
            file: file.filter(|file| file.exists()).map(StateFile::lock).transpose()?,
            leadership: Arc::new(Mutex::new(Leadership::new(settings.clone()))),
            settings,
            brings_a_file: false,
            looks: Looks::default(),
            has_looked: false,
            holder: watch::Sender::default(),
        })
    }

    /// Remembers the newest checkpoint, and never takes the row. It never ends.
    pub async fn watch(&mut self) {
        loop {
            match self.leadership.lock().await.read().await {
                Ok(row) => row.iter().for_each(|row| drop(self.looks.add(row, self.settings.term))),
                Err(_) => self.looks.has_failed = true,
            }
            tokio::time::sleep(WATCH_EVERY).await;
        }
    }

    pub async fn take(&mut self, is_unfit: impl Fn() -> bool) -> Result<Checkpoints, Error> {
        let mut complaints = Throttle::default();
        loop {
            match self.try_once(is_unfit()).await {
                Ok(Some(checkpoints)) => return Ok(checkpoints),
                Ok(None) => {}
                Err(state::Error::Table { place, cause })
                    if self.has_looked || !cause.needs_operator() =>
                {
                    if complaints.allows(()) {
                        warn!("cannot use {place}, and will keep trying: {cause}");
                    }
                    self.looks.has_failed = true;
                    if self
                        .looks
                        .last
                        .as_ref()
                        .is_none_or(|(_, at)| at.elapsed() > self.settings.term)
                    {
                        self.holder.send_if_modified(|holder| holder.take().is_some());
                    }
                }
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    async fn try_once(&mut self, is_unfit: bool) -> Result<Option<Checkpoints>, state::Error> {
        let looks = &mut self.looks;
        let mut leadership = self.leadership.lock().await;
        let row = leadership.look().await?;
        let (newest, is_free) = looks.add(&row, self.settings.term);
        looks.free_since = is_free.then(|| looks.free_since.unwrap_or_else(Instant::now));
        let is_free =
            looks.free_since.is_some_and(|since| !is_unfit || since.elapsed() >= UNFIT_WAIT);
        self.holder.send_if_modified(|it| std::mem::replace(it, row.leader.clone()) != *it);

        // Only the file knows where its daemon stopped, so it does not wait its turn.
        let checkpoint = match &self.file {
            Some(file) => file.read_to_replace(leadership.decode(&row)?.as_ref())?,
            None if !self.has_checkpoint && (is_free || self.brings_a_file) => None,
            None if is_free => leadership.decode(&newest)?,
            None => {
                self.has_looked = true;
                return Ok(None);
            }
        };
        let Some(until) = leadership.take(&row, newest.epoch, checkpoint.as_ref()).await? else {
            return Ok(None);
        };
        if let Some(file) = self.file.take() {
            info!(
                "the checkpoint file is now in the table, and is kept as {}",
                file.retire()?.display()
            );
        }
        self.holder.send_replace(None);
        (self.looks, self.has_looked, self.brings_a_file) = (Looks::default(), true, false);
        Ok(Some(Checkpoints::in_table(
            self.leadership.clone(),
            self.settings.term,
            until,
            checkpoint,
        )))
    }
}

impl Looks {
    /// Returns the row with the newest checkpoint, and whether the leadership may be taken.
    fn add(&mut self, row: &Row, term: Duration) -> (Row, bool) {
        let last = self.last.replace((row.clone(), Instant::now())).map(|(last, _)| last);
        let has_moved = last.as_ref().is_some_and(|last| last.server != row.server);
        let is_written = !has_moved && last.is_some_and(|last| last.saves != row.saves);
        if std::mem::take(&mut self.has_failed) || has_moved {
            self.wait_until = Some(Instant::now() + term);
        }
        self.newest.take_if(|newest| is_written || row.saves >= newest.saves);
        let is_waiting = row.has_holder && self.wait_until.is_some_and(|end| Instant::now() < end);
        (
            self.newest.get_or_insert_with(|| row.clone()).clone(),
            row.leader.is_none() && !is_waiting,
        )
    }
}
