//! Places in a binlog. A file position means something only on its own server.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::gtid::GtidSet;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FilePosition {
    pub file: Arc<str>,
    pub offset: u64,
}

impl FilePosition {
    pub fn new(file: &str, offset: u64) -> Self {
        Self { file: file.into(), offset }
    }

    /// Whether this is at or past `other`. Names do not sort as text: 1000000 follows 999999.
    pub fn reached(&self, other: &Self) -> bool {
        if self.file == other.file {
            return self.offset >= other.offset;
        }
        match (split(&self.file), split(&other.file)) {
            (Some(ours), Some(theirs)) => ours.0 == theirs.0 && ours.1 > theirs.1,
            _ => false,
        }
    }

    /// Cheaper than a clone where the file is the same, as it is for nearly every transaction.
    pub fn move_to(&mut self, other: &Self) {
        if !Arc::ptr_eq(&self.file, &other.file) {
            self.file = other.file.clone();
        }
        self.offset = other.offset;
    }

    /// Moves to the end of an event, whose header holds that offset modulo 4 GiB, or holds 0.
    pub fn advance(&mut self, header_offset: u32, event_size: usize) {
        let step = header_offset.wrapping_sub(self.offset as u32);
        if header_offset == 0 {
            self.offset = self.offset.saturating_add(event_size as u64);
        } else if u64::from(header_offset) >= self.offset || step < 1 << 31 {
            self.offset = self.offset.saturating_add(step.into());
        }
    }
}

/// A file's stem and number.
pub fn split(file: &str) -> Option<(&str, u64)> {
    let (stem, number) = file.rsplit_once('.')?;
    Some((stem, number.parse().ok()?))
}

impl fmt::Display for FilePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

/// One unbroken binlog. A new history begins whenever the log stops being the one that was being
/// read: after a failover, a reset or a gap.
#[derive(Clone, Copy, Debug, Default, Eq, Serialize)]
#[serde(into = "u32")]
pub struct History {
    /// It is drawn at random, and alone tells this history from any other.
    pub id: u32,
    /// How many histories this deployment had seen before it.
    pub number: u32,
}

impl History {
    /// The history that follows `last`, or else the first.
    pub fn after(last: Option<Self>) -> Self {
        Self { id: fastrand::u32(..), number: last.map_or(0, |last| last.number.saturating_add(1)) }
    }
}

impl PartialEq for History {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl From<History> for u32 {
    fn from(history: History) -> Self {
        history.id
    }
}

/// A place between two transactions, from which reading can go on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Position {
    pub history: History,
    /// MySQL's `server_uuid` or MariaDB's `server_id`.
    pub server: Arc<str>,
    #[serde(flatten)]
    pub at: FilePosition,
    /// After a reset the same name is another file, and only this tells them apart.
    pub file_created: u32,
    /// Every transaction up to here, if they have GTIDs.
    pub gtids: Option<GtidSet>,
}

impl Position {
    /// Whether it is a replica's account of what it has, which names no server and no file.
    pub fn is_only_gtids(&self) -> bool {
        self.server.is_empty()
    }

    /// False if it is later than `other`, and also if the two cannot be compared.
    pub fn is_at_or_before(&self, other: &Self) -> bool {
        if self.history != other.history {
            self.history.number < other.history.number
        } else if self.at.file.is_empty() || other.at.file.is_empty() {
            // A stream that has gone on by GTIDs has no file until its first event.
            self.gtids
                .as_ref()
                .zip(other.gtids.as_ref())
                .is_some_and(|(own, others)| others.contains(own))
        } else {
            other.at.reached(&self.at)
        }
    }

    /// What a server must have applied to be up to date with this place.
    pub fn required(&self) -> RequiredPosition {
        RequiredPosition {
            history: self.history,
            server: self.server.clone(),
            at: self.at.clone(),
            gtids: self
                .gtids
                .as_ref()
                .map(|gtids| gtids.newest(RequiredPosition::MAX_RANGES as u64)),
        }
    }
}

/// What a server must have applied before some work passes the gate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequiredPosition {
    pub history: History,
    pub server: Arc<str>,
    /// A place inside the newest transaction, or at its end.
    pub at: FilePosition,
    /// The transactions' own GTIDs, if all have one. A replica may never have the whole set.
    pub gtids: Option<GtidSet>,
}

impl RequiredPosition {
    /// Replicas commit this many transactions out of order only in theory.
    const MAX_RANGES: usize = 1024;

    /// Roughly the memory that this fills.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.gtids.as_ref().map_or(0, GtidSet::bytes)
    }

    /// Adds what later work needs.
    pub fn extend(&mut self, later: &Self) {
        if self.history != later.history {
            return self.clone_from(later);
        }
        if later.at.reached(&self.at) {
            self.at = later.at.clone();
        }
        self.gtids = self.gtids.take().zip(later.gtids.as_ref()).map(|(mut gtids, more)| {
            gtids.extend(more);
            gtids.keep_last(Self::MAX_RANGES);
            gtids
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_ordered_by_number() {
        let (earlier, later) =
            (FilePosition::new("log.999999", 900), FilePosition::new("log.1000000", 4));
        assert!(later.reached(&earlier) && !earlier.reached(&later));
        assert!(!FilePosition::new("other.1000001", 4).reached(&earlier));
    }

    #[test]
    fn offsets_go_on_past_4_gib_and_through_events_that_have_none() {
        let mut position = FilePosition::new("log.000001", (1 << 32) - 100);
        position.advance(50, 150);
        assert_eq!(position.offset, (1 << 32) + 50);
        position.advance(0, 30);
        assert_eq!(position.offset, (1 << 32) + 80);
    }

    #[test]
    fn an_event_from_the_head_of_the_file_does_not_move_the_offset_back() {
        let mut position = FilePosition::new("log.000001", 5000);
        position.advance(126, 122);
        assert_eq!(position.offset, 5000);
    }

    #[test]
    fn an_absurd_offset_does_not_wrap_to_the_start_of_the_file() {
        for header_offset in [0, 50] {
            let mut position = FilePosition::new("log.000001", u64::MAX - 1);
            position.advance(header_offset, 30);
            assert_eq!(position.offset, u64::MAX);
        }
    }
}
