//! Keeps the place in the log. No I/O.
//!
//! The position moves only between transactions, so a reconnect reads a broken one from its start.

use super::event::Event;
use crate::model::gtid::{Gtid, GtidSet};
use crate::model::position::{FilePosition, Position};

pub struct Tracker {
    pub position: Position,
    /// The end of the last event, which may be inside a transaction.
    pub cursor: FilePosition,
    /// When the cursor's file was made, once its first event has told.
    file_created: Option<u32>,
    /// The GTIDs before this file, while it is not yet known that its transactions have any.
    earlier_gtids: Option<GtidSet>,
    /// The file ends with a clean shutdown.
    has_stopped: bool,
}

impl Tracker {
    pub fn new(position: Position) -> Self {
        let (file_created, earlier_gtids, has_stopped) = Default::default();
        Self { cursor: position.at.clone(), file_created, earlier_gtids, has_stopped, position }
    }

    pub fn rotate(&mut self, to: FilePosition) {
        (self.cursor, self.file_created, self.has_stopped) = (to, None, false);
    }

    /// The cursor stays before the event, so that no later connection can miss it.
    pub fn stop(&mut self) {
        self.has_stopped = true;
    }

    /// Whether this `rotate` event shows a crash. A file that ends well ends with a rotation of its
    /// own or a shutdown. After any other, the server makes the event up.
    pub fn is_cut_off_by(&self, rotate: &Event<'_>, to: &FilePosition) -> bool {
        let is_inside = self.file_created.is_some() && !self.has_stopped;
        is_inside && rotate.is_artificial() && to.file != self.cursor.file
    }

    /// A file's first event is also sent when reading starts further in, and then has no end.
    pub fn begin_file(&mut self, format: &Event<'_>) {
        self.file_created = Some(format.timestamp);
        self.skip_to(format);
    }

    pub fn pass(&mut self, event: &Event<'_>) {
        if !event.is_artificial() {
            self.cursor.advance(event.end, event.size);
        }
    }

    /// For an event that tells a place without being there itself.
    pub fn skip_to(&mut self, event: &Event<'_>) {
        if event.end != 0 {
            self.cursor.advance(event.end, event.size);
        }
    }

    pub fn hear_of_earlier(&mut self, earlier: GtidSet) {
        match &mut self.position.gtids {
            Some(gtids) => gtids.extend(&earlier),
            None => self.earlier_gtids = Some(earlier),
        }
    }

    /// After a transaction without a GTID, no set of them describes the position.
    pub fn commit(&mut self, gtid: Option<&Gtid>) {
        if let Some(earlier) = self.earlier_gtids.take() {
            self.position.gtids.get_or_insert(earlier);
        }
        match (&mut self.position.gtids, gtid) {
            (Some(gtids), Some(gtid)) => gtids.insert(gtid),
            _ => self.position.gtids = None,
        }
    }

    /// Brings the position up to the cursor, between transactions. False if it may not go there.
    pub fn settle(&mut self) -> bool {
        // By GTID the server starts at the head of the file, which may be behind us.
        let is_ahead = self.cursor.reached(&self.position.at) || self.position.file_created == 0;
        let Some(created) = self.file_created.filter(|_| is_ahead) else { return false };
        self.position.at.move_to(&self.cursor);
        self.position.file_created = created;
        true
    }
}
