//! Gathers what changes ask for, with what the gate needs for them, and sends it on in batches.

use std::sync::Arc;
use std::time::Duration;

use super::{Interruption, Reader, Transaction};
use crate::base::time::Time;
use crate::model::bookmark::Bookmark;
use crate::model::gtid::GtidSet;
use crate::model::occasion::Occasion;
use crate::model::position::RequiredPosition;
use crate::model::reason::Reason;
use crate::model::work::{Batch, Work};
use crate::rules::Rule;
use crate::source::binlog::StreamEvent;
use crate::source::binlog::gather::Gather;
use crate::source::binlog::schema::Affected;
use crate::source::client::Error;

const REPORT_EVERY: Duration = Duration::from_secs(1);

impl Reader {
    /// Where the open transaction's work goes.
    pub(super) fn gather(&mut self) -> &mut Gather {
        if self.transaction.held.is_none() && !self.transaction.owed {
            self.owe();
        }
        self.transaction.held.as_mut().unwrap_or(&mut self.gathered)
    }

    /// The open transaction commits what was held.
    pub(super) fn release(&mut self, held: Gather) {
        let committed = self.transaction.committed.unwrap_or_else(Time::now);
        self.gather().append(held, committed);
    }

    fn owe(&mut self) {
        let (position, transaction) = (&self.tracker.position, &mut self.transaction);
        let (required, _) = self.owed.get_or_insert_with(|| {
            let (at, gtids) = (self.tracker.cursor.clone(), Some(GtidSet::default()));
            let now = Time::now();
            (
                RequiredPosition {
                    history: position.history,
                    server: position.server.clone(),
                    at,
                    gtids,
                },
                transaction.committed.unwrap_or(now).min(now),
            )
        });
        required.at.move_to(&self.tracker.cursor);
        match (&mut required.gtids, &transaction.gtid) {
            (Some(gtids), Some(gtid)) => gtids.insert(gtid),
            _ => required.gtids = None,
        }
        transaction.owed = true;
    }

    pub(super) fn unknown(&mut self, rule: &Arc<Rule>, reason: Reason) {
        let (purge, occasion) =
            (self.schema.purge(rule, reason), self.transaction.occasion.clone());
        self.gather().add_unknown(rule, (reason, occasion.as_ref()), purge);
    }

    pub(super) fn affect(&mut self, mut affected: Affected) {
        // A rule is purged once, so its widest purge must come first.
        affected.sort_by_key(|(rule, reason)| (rule.name.clone(), reason.spares_some()));
        affected.dedup_by(|a, b| Arc::ptr_eq(&a.0, &b.0));
        affected.iter().for_each(|(rule, reason)| self.unknown(rule, *reason));
    }

    /// For a cause that is in no transaction. The purge waits until the replicas have all that is
    /// in `required`.
    pub(super) fn purge_as_of(&mut self, required: RequiredPosition, affected: Affected) {
        if !affected.is_empty() {
            self.owed.get_or_insert_with(|| (required.clone(), Time::now())).0.extend(&required);
            self.transaction = Transaction { owed: true, ..Transaction::default() };
            self.affect(affected);
            (self.transaction.owed, self.gathered.has_unlogged_cause) = (false, true);
        }
    }

    /// What follows is for this statement of the open transaction.
    pub(super) fn occasion(&mut self, statement: &'static str, tables: Arc<str>) -> Occasion {
        let committed = self.transaction.committed.unwrap_or_else(Time::now);
        self.transaction.occasion.insert(Occasion { statement, tables, committed }).clone()
    }

    pub(super) async fn distrust(&mut self, reason: Reason) -> Result<(), Error> {
        let affected = self.schema.distrust(reason, &self.tracker.cursor).await?;
        self.affect(affected);
        Ok(())
    }

    pub(super) fn bookmark(&self) -> Bookmark {
        let (position, notes) = (self.tracker.position.clone().into(), self.schema.notes.clone());
        Bookmark {
            position,
            notes,
            settled_xa: self.prepared.earlier(),
            as_of: self.current,
            offset: self.skew.offset(),
        }
    }

    /// Sends what there is, and then pauses for as long as memory is full.
    pub async fn flush(&mut self) -> Result<(), Interruption> {
        self.look_at_catalogue().await?;
        self.report_survey().await?;
        self.recent.expire(self.current, Time::now());
        if self.send_batch().await? {
            // The stages share a thread, and the deletes should go out before more is read.
            tokio::task::yield_now().await;
            self.has_room.wait_for(|&has_room| has_room).await.map_err(|_| Interruption::Closed)?;
        }
        Ok(())
    }

    async fn look_at_catalogue(&mut self) -> Result<(), Error> {
        let is_caught_up = self.is_caught_up();
        let patrol = self.patrol.as_mut().filter(|_| is_caught_up);
        let changed = patrol.map(|patrol| patrol.poll(&self.schema.survey)).unwrap_or_default();
        if !changed.is_empty() {
            self.schema.read(&changed, &self.tracker.cursor).await?;
            self.move_position();
        }
        Ok(())
    }

    /// Inspecting every rule takes time, so a run of DDL is reported on once in a while.
    async fn report_survey(&mut self) -> Result<(), Interruption> {
        while let Some(warning) = self.schema.reaches.warnings.pop() {
            self.output
                .send(StreamEvent::Warned(warning))
                .await
                .map_err(|_| Interruption::Closed)?;
        }
        let (survey, (revision, at)) = (&self.schema.survey, self.reported);
        if survey.revision != revision && Time::now().since(at) >= REPORT_EVERY {
            let surveyed = StreamEvent::Surveyed(survey.findings_after(&self.schema.notes));
            self.output.send(surveyed).await.map_err(|_| Interruption::Closed)?;
            self.reported = (survey.revision, Time::now());
        }
        Ok(())
    }

    /// Sends what has been gathered, or just the position if that has moved. Cancelling it loses
    /// nothing.
    pub async fn send_batch(&mut self) -> Result<bool, Interruption> {
        if self.gathered.is_empty() && !self.has_news {
            return Ok(false);
        }
        let place = self.output.clone().reserve_owned().await.map_err(|_| Interruption::Closed)?;
        let gathered = std::mem::take(&mut self.gathered);
        let work =
            self.owed.take().filter(|_| !gathered.is_empty()).map(|(required, committed)| {
                let mut work = Work::new(required, committed);
                gathered.fill(&mut work, |rule| self.schema.purge(rule, Reason::Lookup));
                work
            });
        let survey = &self.schema.survey;
        for lookups in work.iter().flat_map(|work| &work.lookups) {
            let mut own = survey.watches.iter().filter(|it| it.rule.saved == lookups.rule.saved);
            if let Some(watch) = own.find(|watch| watch.needs_recent(survey)) {
                self.recent.add(&watch.rule, &lookups.images, &self.sent, self.memory / 4);
            }
        }
        let reached = Arc::new(self.bookmark());
        self.sent = self.prepared.hold().unwrap_or(&reached).clone();
        let batch = Batch {
            work,
            bookmark: self.recent.hold().unwrap_or(&self.sent).clone(),
            reached,
            held_bytes: self.prepared.bytes(),
            caught_up: std::mem::take(&mut self.just_caught_up)
                .then(|| self.tracker.position.required()),
        };
        (self.has_news, self.transaction.owed) = (false, false);
        place.send(StreamEvent::Batch(Box::new(batch)));
        Ok(true)
    }
}
