//! Reads one connection's events, and keeps track of the transaction that they are in.

mod batches;
mod rows;
mod statements;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tracing::{error, warn};

use super::StreamEvent;
use super::event::{Content, Damaged, Event, Payload, TransactionStart};
use super::follow::StreamInputs;
use super::gather::Gather;
use super::input::Malformed;
use super::patrol::Patrol;
use super::recent::Recent;
use super::resume::Resumption;
use super::schema::Schema;
use super::survey::Survey;
use super::tracker::Tracker;
use super::trail::Trail;
use super::xa::Prepared;
use crate::base::time::Time;
use crate::model::bookmark::{Bookmark, Notes};
use crate::model::gtid::{Gtid, GtidSet};
use crate::model::occasion::Occasion;
use crate::model::position::{FilePosition, Position, RequiredPosition};
use crate::model::reason::Reason;
use crate::model::witness::{Missed, Witness};
use crate::source::client::{Error, Skew};

pub enum Interruption {
    Server(Error),
    Damaged,
    /// The rules have changed.
    Reloaded,
    /// Something has changed that is decided as a stream starts, such as the source's conduct.
    Changed,
    /// Nothing listens any more.
    Closed,
}

#[derive(PartialEq)]
pub enum Heard {
    Event,
    Heartbeat,
}

/// What outlives a connection.
#[derive(Default)]
pub struct Progress {
    pub position: Option<Position>,
    pub notes: Arc<Notes>,
    pub prepared: Prepared,
    pub recent: Recent,
    /// Transactions after `position` that may have been acted on.
    pub also_read: GtidSet,
    /// Every change committed before this has been read.
    pub current: Time,
}

pub struct Reader {
    schema: Schema,
    /// A replay has none.
    patrol: Option<Patrol>,
    trail: Option<Arc<Mutex<Trail>>>,
    /// Each event gets a batch of its own.
    keeps_events_apart: bool,
    prepared: Prepared,
    recent: Recent,
    /// A place before all that is not yet sent.
    sent: Arc<Bookmark>,
    skew: Skew,
    memory: usize,
    output: mpsc::Sender<StreamEvent>,
    has_room: watch::Receiver<bool>,

    tracker: Tracker,
    /// `None` when reading by GTID. The server then skips events, and so a file's end tells nothing.
    witness: Option<Witness>,
    checksums: bool,
    also_read: GtidSet,
    transaction: Transaction,
    /// Where the log ended when this connection began, and that time.
    end: RequiredPosition,
    end_asked: Time,
    new_history: bool,
    caught_up: bool,
    current: Time,

    gathered: Gather,
    /// What `gathered` needs, and when its oldest change was committed.
    owed: Option<(RequiredPosition, Time)>,
    just_caught_up: bool,
    has_news: bool,
    /// The survey's revision when its findings were last sent, and that time.
    reported: (u64, Time),
}

#[derive(Default)]
struct Transaction {
    open: bool,
    gtid: Option<Gtid>,
    committed: Option<Time>,
    /// Its latest statement.
    occasion: Option<Occasion>,
    /// After `BEGIN`, a statement does not end it.
    begun: bool,
    has_no_effect: bool,
    /// What an XA transaction has asked for, which waits for its commit.
    held: Option<Gather>,
    /// Whether `Reader::owed` covers it yet.
    owed: bool,
}

impl Reader {
    pub fn new(
        source: &StreamInputs,
        survey: Survey,
        mut progress: Progress,
        resumption: &Resumption,
        witness: &Witness,
        output: mpsc::Sender<StreamEvent>,
    ) -> Self {
        let (position, end) = (resumption.position.clone(), &resumption.end);
        let new_history = progress.position.is_some_and(|last| last.history != position.history);
        if new_history {
            // Places in the old log mean nothing here, and the doubtful rows all came before this end.
            Arc::make_mut(&mut progress.notes)
                .doubts
                .values_mut()
                .for_each(|until| *until = end.at.clone());
        }
        if resumption.purge.is_some() {
            // Their ends may be in what was lost. If one does come, it purges.
            (progress.prepared, progress.also_read, progress.recent) = Default::default();
            Arc::make_mut(&mut progress.notes).definitions = Arc::default();
        }
        let start = Bookmark {
            position: position.clone().into(),
            notes: progress.notes.clone(),
            settled_xa: progress.prepared.earlier(),
            as_of: progress.current,
            offset: source.skew.offset(),
        };
        Self {
            schema: Schema::new(survey, progress.notes, source.state_table.clone()),
            patrol: None,
            trail: None,
            keeps_events_apart: source.keeps_events_apart,
            sent: progress.prepared.hold().cloned().unwrap_or(start.into()),
            prepared: progress.prepared,
            recent: progress.recent,
            skew: source.skew.clone(),
            memory: source.memory,
            output,
            has_room: source.has_room.clone(),
            tracker: Tracker::new(position),
            witness: (!resumption.by_gtid).then(|| witness.clone()),
            checksums: false,
            also_read: progress.also_read,
            transaction: Transaction::default(),
            end: end.required(),
            end_asked: resumption.asked,
            new_history,
            caught_up: false,
            current: progress.current,
            gathered: Gather::default(),
            owed: None,
            just_caught_up: false,
            has_news: true,
            reported: Default::default(),
        }
    }

    /// It fails only if nothing listens any more.
    pub async fn start(
        &mut self,
        purge: Option<Reason>,
        missed: Missed,
    ) -> Result<(), Interruption> {
        let (end, rules) = (self.end.clone(), self.schema.survey.rules.clone());
        let (new_history, offset) = (self.new_history, self.skew.offset());
        let connected = StreamEvent::Connected { end, new_history, rules, offset };
        self.output.send(connected).await.map_err(|_| Interruption::Closed)?;
        self.purge_as_of(
            self.end.clone(),
            match (purge, missed) {
                (Some(reason), _) => self.schema.everything(reason),
                (None, Missed::Anywhere) => self.schema.everything(Reason::Unlogged),
                (None, Missed::InSchemas(schemas)) => {
                    self.schema.in_schemas(&schemas, Reason::Unlogged)
                }
                (None, Missed::Nothing) => Vec::new(),
            },
        );
        Ok(())
    }

    pub fn into_progress(mut self) -> Progress {
        if let Some(gtid) = &self.transaction.gtid {
            self.also_read.insert(gtid);
        }
        Progress {
            position: Some(self.tracker.position),
            notes: self.schema.notes,
            prepared: self.prepared,
            recent: self.recent,
            also_read: self.also_read,
            current: self.current,
        }
    }

    /// Takes up what a replay has no use for.
    pub fn go_live(&mut self, trail: Arc<Mutex<Trail>>) {
        (self.patrol, self.trail) = (Some(Patrol::new()), Some(trail));
    }

    pub fn survey(&self) -> &Survey {
        &self.schema.survey
    }

    pub fn cursor(&self) -> &FilePosition {
        &self.tracker.cursor
    }

    pub fn is_caught_up(&self) -> bool {
        self.caught_up && !self.transaction.open
    }

    pub fn has_doubts(&self) -> bool {
        !self.schema.notes.doubts.is_empty()
    }

    pub async fn read(&mut self, bytes: &[u8]) -> Result<Heard, Interruption> {
        let event = Event::verify(bytes, self.checksums)?;
        let mut heard = Heard::Event;
        // The content is lent, since copying it from one future to the next is slow.
        let mut content = event.content();
        match &mut content {
            Ok(Content::Rotate(place)) => {
                let was_fragile = |it: &Witness| it.was_fragile_at(&self.tracker.cursor);
                if self.tracker.is_cut_off_by(&event, place)
                    && self.witness.as_ref().is_some_and(was_fragile)
                {
                    error!(at = %self.tracker.cursor, "{}", Reason::Crash.describe().1);
                    self.purge_as_of(self.end.clone(), self.schema.everything(Reason::Crash));
                    self.flush().await?;
                }
                self.tracker.rotate(place.clone());
            }
            Ok(Content::Stop) => self.tracker.stop(),
            Ok(Content::Format { checksums }) => {
                // A transaction that is still open was cut short by a crash, and rolled back.
                (self.checksums, self.transaction) = (*checksums, Transaction::default());
                self.tracker.begin_file(&event);
            }
            Ok(Content::Heartbeat { file }) => {
                heard = Heard::Heartbeat;
                if *file == self.tracker.cursor.file.as_bytes() && !self.transaction.open {
                    self.tracker.skip_to(&event);
                }
                // Before that, heartbeats also come while the server skips what we already have.
                if self.caught_up {
                    (self.current, self.has_news) = (Time::now(), true);
                }
            }
            Err(Malformed) if event.is_artificial() => return Err(Interruption::Damaged),
            Ok(Content::Payload(payload)) => {
                self.tracker.pass(&event);
                self.payload(payload).await?;
            }
            content => {
                self.tracker.pass(&event);
                self.act(content, event.timestamp).await?;
            }
        }
        if !self.transaction.open {
            self.move_position();
        }
        Ok(heard)
    }

    async fn payload(&mut self, payload: &mut Payload<'_>) -> Result<(), Interruption> {
        let mut bytes = Vec::new();
        while self.transaction.open {
            match payload.next(&mut bytes).and_then(|_| Event::parse(&bytes)) {
                Ok(event) => self.act(&event.content(), event.timestamp).await?,
                Err(Malformed) => {
                    self.distrust(Reason::Event).await?;
                    self.commit();
                }
            }
        }
        Ok(())
    }

    async fn act(
        &mut self,
        content: &Result<Content<'_>, Malformed>,
        timestamp: u32,
    ) -> Result<(), Interruption> {
        self.transaction.occasion = None;
        match content {
            Ok(Content::Start(start)) => self.begin(start, timestamp),
            Ok(Content::Query(query)) if *query.text == *b"BEGIN" => self.hear_begin(false),
            Ok(Content::Query(query)) => self.query(query).await?,
            Ok(Content::TableMap { id, description })
                if self.schema.knows_map(*id, description) => {}
            Ok(Content::TableMap { id, description }) => {
                if self.schema.map_table(*id, description, &self.tracker.cursor).await?.is_err() {
                    self.distrust(Reason::Event).await?;
                }
            }
            Ok(Content::Rows(rows)) if rows.is_empty() => {}
            Ok(Content::Rows(rows)) => match self.schema.plan(rows.table_id) {
                Some(plan) if plan.is_idle() => {}
                Some(plan) => self.rows(rows, &plan.clone()).await?,
                None => self.distrust(Reason::Event).await?,
            },
            Ok(Content::Commit) if self.transaction.held.is_none() => self.commit(),
            Ok(Content::Commit | Content::XaPrepare { commits: true, .. }) => {
                let mut held = self.transaction.held.take();
                while let Some(batch) = held.as_mut().and_then(Gather::take_batch) {
                    self.release(batch);
                    self.flush().await?;
                }
                self.transaction.held = held;
                self.commit()
            }
            Ok(Content::XaPrepare { xid, commits: false }) => {
                let work = self.transaction.held.take().unwrap_or_default();
                self.prepared.add(xid.clone(), work, self.bookmark());
                self.commit();
            }
            Ok(Content::PreviousGtids(earlier)) => self.tracker.hear_of_earlier(earlier.clone()),
            Ok(Content::Harmless) => {}
            // The last five are taken by `read`, and have no place inside a compressed transaction.
            Err(Malformed)
            | Ok(
                Content::Opaque
                | Content::Rotate(_)
                | Content::Stop
                | Content::Format { .. }
                | Content::Heartbeat { .. }
                | Content::Payload(_),
            ) => {
                warn!(at = %self.tracker.cursor, "an event is an incident, is of an unknown type, or cannot be read");
                self.distrust(Reason::Event).await?;
                if !self.transaction.begun {
                    self.commit();
                }
            }
        }
        Ok(())
    }

    fn begin(&mut self, start: &TransactionStart, timestamp: u32) {
        // A time in whole seconds is taken as late as it can be, so that it adds no lag of its own.
        let committed =
            start.committed.unwrap_or(Time(0) + Duration::from_secs(u64::from(timestamp) + 1));
        self.transaction = Transaction {
            open: true,
            gtid: start.gtid.clone(),
            committed: Some(self.skew.local(committed)),
            begun: start.begins,
            has_no_effect: start.has_no_effect,
            held: start.xa.then(Gather::default),
            ..Transaction::default()
        };
    }

    fn commit(&mut self) {
        if let Some(held) = self.transaction.held.take() {
            self.release(held);
        }
        let transaction = &self.transaction;
        self.current = self.current.max(transaction.committed.unwrap_or_default());
        if transaction.open {
            self.tracker.commit(transaction.gtid.as_ref());
        }
        self.transaction = Transaction::default();
    }

    fn move_position(&mut self) {
        let has_moved = self.tracker.position.at != self.tracker.cursor;
        if !self.tracker.settle() {
            return;
        }
        self.has_news |= has_moved;
        let (affected, here) = (self.schema.settle(&self.tracker.cursor), &self.tracker.position);
        if !affected.is_empty() {
            self.purge_as_of(here.required(), affected);
            self.schema.settle(&self.tracker.cursor);
        }
        if !self.caught_up && self.tracker.cursor.reached(&self.end.at) {
            (self.caught_up, self.just_caught_up, self.has_news) = (true, true, true);
            (self.also_read, self.current) = (GtidSet::default(), self.current.max(self.end_asked));
        }
    }
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Server(error)
    }
}

impl From<Damaged> for Interruption {
    fn from(_: Damaged) -> Self {
        Self::Damaged
    }
}
