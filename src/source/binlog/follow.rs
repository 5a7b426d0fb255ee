//! Keeps a stream going: connects, reads until something fails, and connects again.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tracing::{error, info, warn};

use super::StreamEvent;
use super::event::{Content, Event};
use super::failover::{self, Parting};
use super::migrations::Role;
use super::reader::{Heard, Interruption, Progress, Reader};
use super::recent::Recent;
use super::resume::{Resumption, resume};
use super::survey::Survey;
use super::trail::Trail;
use super::watchdog::{self, Watchdog};
use super::xa::Prepared;
use crate::base::time::{Time, backoff};
use crate::model::bookmark::{Bookmark, Notes};
use crate::model::gtid::GtidSet;
use crate::model::position::{History, Position};
use crate::model::reason::Reason;
use crate::model::table_name::TableName;
use crate::model::witness::{Look, Missed, Witness};
use crate::rules::Rules;
use crate::source::SourceSettings;
use crate::source::catalogue::Catalogue;
use crate::source::client::conduct::conduct_of;
use crate::source::client::dump::{Dump, random_server_id};
use crate::source::client::watch::Sighting;
use crate::source::client::{Error, Skew};

/// A place that fails this often in a row is damaged in the log itself, not on the way.
const ATTEMPTS_AT_ONE_PLACE: u32 = 4;

#[derive(Clone)]
pub struct StreamInputs {
    pub config: SourceSettings,
    /// A change makes a live stream connect again.
    pub rules: watch::Receiver<Rules>,
    /// For a replay: the rules that those have replaced since the changes that it reads.
    pub earlier_rules: Rules,
    /// Only a live stream adds to it.
    pub trail: Arc<Mutex<Trail>>,
    /// It is slower, and lets each action say which statement it is for.
    pub keeps_events_apart: bool,
    /// The table of binsweep's own checkpoint.
    pub state_table: Option<TableName>,
    pub skew: Skew,
    pub sightings: watch::Receiver<Option<Sighting>>,
    /// `limits.memory`, and whether owed work is under it.
    pub memory: usize,
    pub has_room: watch::Receiver<bool>,
}

pub enum StreamStart {
    /// With no checkpoint: the end of the log.
    Present,
    /// `also_read` are later transactions that were acted on, but not settled. `rules` were in force.
    Checkpoint { bookmark: Arc<Bookmark>, also_read: GtidSet, witness: Witness, rules: Rules },
    /// From a position, or from one that is not known, up to the end of the log and no further.
    /// The notes are what is known of the tables at that position.
    Replay(Option<Position>, Arc<Notes>),
}

pub struct Follower {
    source: StreamInputs,
    server_id: u32,
    is_replay: bool,
    progress: Progress,
    /// The checkpoint's, until its time has been put on this process's clock.
    inherited: Option<Arc<Bookmark>>,
    witness: Witness,
    /// The rules that were in force when the changes that are yet to be read were made. The
    /// application may have cached those rows under their keys, so they too meet those changes.
    earlier_rules: Rules,
    parting: Parting,
    /// Where the log ended when a connection last began with a purge, which covers any failover before.
    purged_for: GtidSet,
    output: mpsc::Sender<StreamEvent>,
    /// Failures in a row, and those among them in which the log could not be read.
    failures: u32,
    unreadable: u32,
}

impl Follower {
    pub fn new(
        source: StreamInputs,
        start: StreamStart,
        output: mpsc::Sender<StreamEvent>,
    ) -> Self {
        let is_replay = matches!(start, StreamStart::Replay(..));
        let (mut witness, mut earlier_rules, mut inherited) = Default::default();
        let progress = match start {
            StreamStart::Present => Progress::default(),
            StreamStart::Replay(position, notes) => {
                earlier_rules = source.earlier_rules.clone();
                Progress { position, notes, ..Progress::default() }
            }
            StreamStart::Checkpoint { bookmark, also_read, witness: saved, rules } => {
                (witness, earlier_rules, inherited) = (saved, rules, Some(bookmark.clone()));
                progress_at(&bookmark, also_read)
            }
        };
        let server_id =
            source.config.server_id.filter(|_| !is_replay).unwrap_or_else(random_server_id);
        let (parting, purged_for, failures, unreadable) = Default::default();
        Self {
            source,
            server_id,
            is_replay,
            progress,
            inherited,
            witness,
            earlier_rules,
            parting,
            purged_for,
            output,
            failures,
            unreadable,
        }
    }

    /// Ends when nothing listens any more, or when a replay is done.
    pub async fn run(mut self) {
        let mut last_complaint = String::new();
        loop {
            let Err(interruption) = self.follow().await else { return };
            let complaint = match &interruption {
                Interruption::Closed => return,
                Interruption::Reloaded => {
                    self.rewind_to_prepared();
                    continue;
                }
                Interruption::Changed => continue,
                Interruption::Damaged => {
                    "an event is damaged: its checksum or length is wrong".into()
                }
                Interruption::Server(error) if error.is_duplicate_id() => {
                    format!(
                        "another reader has server id {}; give each its own source.server_id: {error}",
                        self.server_id
                    )
                }
                Interruption::Server(error) => error.to_string(),
            };
            self.failures += 1;
            self.unreadable += u32::from(match &interruption {
                Interruption::Server(error) => error.is_log_unreadable(),
                _ => true,
            });
            if complaint != last_complaint || self.failures == 1 {
                warn!(source = %self.source.config.endpoint, "cannot read the binlog, and will keep trying: {complaint}");
                last_complaint.clone_from(&complaint);
            }
            if self.output.send(StreamEvent::Disconnected(complaint)).await.is_err() {
                return;
            }
            tokio::time::sleep(backoff(self.failures)).await;
        }
    }

    async fn follow(&mut self) -> Result<(), Interruption> {
        let mut reloads = self.source.rules.clone();
        let (StreamInputs { config, skew, .. }, rules) =
            (&self.source, reloads.borrow_and_update().clone());
        let mut catalogue = Catalogue::open(&config.endpoint).await?;
        let server = catalogue.server.clone();
        if server.variable("log_bin") == "OFF" && self.progress.position.is_some() {
            self.witness.log_was_off = true;
            self.tell(StreamEvent::Witnessed(self.witness.clone())).await?;
        }
        skew.measure(catalogue.connection().await?).await?;
        if let Some(bookmark) = self.inherited.take() {
            self.progress.current = bookmark.as_of_by(skew.offset());
        }
        let last = self.progress.position.as_ref();
        let lost = self.unreadable >= ATTEMPTS_AT_ONE_PLACE || (self.is_replay && last.is_none());
        let mut resumption = resume(
            &mut catalogue,
            &config.endpoint,
            last.filter(|_| !lost),
            &self.progress.also_read,
            History::after(last.map(|last| last.history)),
        )
        .await?;
        resumption.purge = resumption.purge.or(lost.then_some(Reason::Gap));
        if let Some(last) = last.filter(|last| last.server != server.id)
            && resumption.purge.is_none()
            && !self.is_replay
            && failover::may_have_lost(last, self.parting, &mut catalogue, &config.replicas).await?
        {
            resumption.purge = Some(Reason::Failover);
        }
        let (looked, conduct) =
            (Time::now(), conduct_of(&server, catalogue.connection().await?).await?);
        let unread = resumption.take_unlogged(&mut catalogue, &conduct, &self.witness).await?;
        if let (Some(last), Some(read), Some(end)) =
            (last, &resumption.position.gtids, &resumption.end.gtids)
            && resumption.purge.is_none()
            && !self.is_replay
        {
            let mut read = read.clone();
            read.extend(&self.purged_for);
            let (unread, replicas) = ((&read, end), &config.replicas);
            if failover::may_have_lost_between(last, unread, self.parting, &mut catalogue, replicas)
                .await?
            {
                resumption.purge = Some(Reason::Failover);
            }
        }
        let former = rules.dropped_from(&self.earlier_rules);
        let mut survey = Survey::take(catalogue, config, &rules.and(&former)).await?;
        survey.catalogue.hang_up().await;
        survey.former = former;
        self.earlier_rules = survey.rules.clone();

        let mut dump =
            Dump::open(&config.endpoint, server.dialect, self.server_id, resumption.start())
                .await?;
        let first = Event::verify(dump.next().await?, false)?;
        // Some servers leave the id out of the events that they make up.
        let other_server =
            first.server_id() != 0 && first.server_id().to_string() != server.variable("server_id");
        if other_server || !matches!(first.content(), Ok(Content::Rotate(_))) {
            return Err(Error::Unreachable("the address now leads to another server".into()).into());
        }

        let missed = self.witness.see(Look {
            conduct: &conduct,
            end: &resumption.end,
            // What came before a first start is no miss, and a replay repeats only what was logged.
            has_unread_gtids: unread.map(|unread| unread && last.is_some() && !self.is_replay),
            unlogged_schemas: survey.unlogged_schemas(),
        });
        self.announce(&resumption, &missed);
        let (start, purged) = (resumption.position.clone(), resumption.purge.is_some());
        let progress = std::mem::take(&mut self.progress);
        let mut reader = Reader::new(
            &self.source,
            survey,
            progress,
            &resumption,
            &self.witness,
            self.output.clone(),
        );
        reader.start(resumption.purge, missed).await?;
        if purged {
            self.purged_for = resumption.end.gtids.clone().unwrap_or_default();
        }
        // The source must be followed even while reading is paused, since only the new one can open the gate.
        let moved = watchdog::source_moved(self.source.sightings.clone(), &resumption.end);
        let changed = watchdog::conduct_changed(self.source.sightings.clone(), &conduct, looked);
        let is_live = !self.is_replay;
        if is_live {
            reader.go_live(self.source.trail.clone());
        }
        let result = tokio::select! {
            biased;
            result = self.read(&mut reader, &mut dump) => result,
            error = moved => Err(error.into()),
            Ok(()) = reloads.changed(), if is_live => Err(Interruption::Reloaded),
            () = changed, if is_live => Err(Interruption::Changed),
        };
        let at = Time::now();
        // Keys from the part of a transaction that was read are still right, and will come again.
        let result = reader.send_batch().await.and(result);
        self.progress = reader.into_progress();
        self.parting = Parting { at, current: self.progress.current };
        // A new source can accept GTIDs at first, and only later find that it cannot go on from them.
        let was_moved = start.file_created == 0;
        if was_moved
            && matches!(&result, Err(Interruption::Server(error)) if error.is_log_unreadable())
        {
            self.unreadable = ATTEMPTS_AT_ONE_PLACE;
        } else if purged
            || self
                .progress
                .position
                .as_ref()
                .is_some_and(|now| now.gtids != start.gtids || (now.at != start.at && !was_moved))
        {
            self.unreadable = 0;
        }
        result
    }

    /// The rows of XA transactions that wait for their commit must meet the new rules too.
    fn rewind_to_prepared(&mut self) {
        if let Some(bookmark) = self.progress.prepared.hold().cloned() {
            let read =
                self.progress.position.as_ref().and_then(|position| position.required().gtids);
            self.progress = progress_at(&bookmark, read.unwrap_or_default());
        }
    }

    async fn read(&mut self, reader: &mut Reader, dump: &mut Dump) -> Result<(), Interruption> {
        let mut watchdog = Watchdog::new(self.source.sightings.clone());
        reader.flush().await?;
        self.tell(StreamEvent::Witnessed(self.witness.clone())).await?;
        loop {
            if reader.read(dump.event()?).await? == Heard::Heartbeat {
                watchdog.check(reader.cursor())?;
            }
            if reader.is_caught_up() {
                self.failures = 0;
                dump.expect_heartbeats();
                if self.is_replay && !reader.has_doubts() {
                    return Ok(());
                } else if !self.is_replay && reader.survey().has_rules_to_retire() {
                    let survey = reader.survey();
                    let kept =
                        survey.rules.iter().filter(|it| survey.role(it) != Some(Role::Retiring));
                    self.earlier_rules = kept.cloned().collect();
                    return Err(Interruption::Changed);
                }
            }
            // Send on what there is as soon as the input goes idle.
            if !dump.advance().await? {
                reader.flush().await?;
                dump.next().await?;
            }
        }
    }

    async fn tell(&self, event: StreamEvent) -> Result<(), Interruption> {
        self.output.send(event).await.map_err(|_| Interruption::Closed)
    }

    fn announce(&self, resumption: &Resumption, missed: &Missed) {
        let (source, position) = (&self.source.config.endpoint, &resumption.position);
        if *missed != Missed::Nothing {
            error!(%source, "{}, and logs them again now", Reason::Unlogged.describe().1);
        }
        let place = match &position.gtids {
            Some(gtids) if resumption.by_gtid => format!("after the GTIDs \"{gtids}\""),
            _ => format!("at {}", position.at),
        };
        match (resumption.purge, &self.progress.position) {
            (Some(reason), _) => {
                error!(%source, "{}; every rule is affected, and reading goes on {place}", reason.describe().1)
            }
            (None, None) => {
                info!(%source, "there is no checkpoint, so reading starts at the source's current position, {place}")
            }
            (None, Some(_)) if self.is_replay => info!(%source, "replaying the binlog {place}"),
            (None, Some(last)) if last.server != position.server => {
                warn!(%source, "the source is another server; reading goes on {place}")
            }
            (None, Some(_)) => info!(%source, "reading the binlog {place}"),
        }
    }
}

fn progress_at(bookmark: &Bookmark, also_read: GtidSet) -> Progress {
    Progress {
        position: Some(Position::clone(&bookmark.position)),
        notes: bookmark.notes.clone(),
        prepared: Prepared::new(bookmark.settled_xa.clone()),
        recent: Recent::default(),
        also_read,
        current: bookmark.as_of,
    }
}
