//! Finds where the changes since some time begin, since the protocol cannot seek by time.
//!
//! The files' creation times give the file, and its transactions' own times give the offset.

use std::collections::VecDeque;
use std::time::Duration;

use super::created;
use super::event::{Content, Event};
use crate::base::time::Time;
use crate::model::position::{FilePosition, History, Position};
use crate::net::endpoint::Endpoint;
use crate::source::client::dump::{Dump, DumpStart, random_server_id};
use crate::source::client::{Connection, Error, Server, Skew};

/// Covers the error in the measured skew, and commits that are logged slightly out of order.
const MARGIN: Duration = Duration::from_millis(250);

/// The part of the log that holds a recent period.
#[derive(Clone)]
pub struct Stretch {
    pub start: Position,
    /// When the period began, on the source's clock.
    pub since: Time,
    /// How far back the log goes, if that is less than the period.
    pub only_back_to: Option<Duration>,
    /// The end of each file from the start's on, as they were when it was found.
    files: Vec<FilePosition>,
}

impl Stretch {
    pub async fn of_last(period: Duration, endpoint: &Endpoint) -> Result<Self, Error> {
        Self::find(|_| period, endpoint).await
    }

    /// `time` is on the source's clock.
    pub async fn since(time: Time, endpoint: &Endpoint) -> Result<Self, Error> {
        Self::find(|now| now.since(time), endpoint).await
    }

    /// `period` is given the present time on the source's clock.
    async fn find(period: impl Fn(Time) -> Duration, endpoint: &Endpoint) -> Result<Self, Error> {
        let (now, skew) = (Time::now(), Skew::default());
        let mut connection = Connection::open(endpoint).await?;
        let server = Server::describe(&mut connection).await?;
        skew.measure(&mut connection).await?;
        let now_there = skew.offset().to_source(now);
        let period = period(now_there);
        let end = server.log_end(&mut connection).await?;
        let mut files = server.log_files(&mut connection).await?;
        let sessions = connection.row("SHOW GLOBAL STATUS LIKE 'Max_used_connections'").await?;
        connection.close().await;
        // A file that was removed by hand is still listed, with no size.
        files.drain(..files.iter().rposition(|file| file.offset == 0).map_or(0, |gone| gone + 1));
        files.retain(|file| file.file != end.file && end.reached(file));
        files.push(end.clone());

        let age = |theirs: Time| now.since(skew.local(theirs));
        let is_old = |theirs: Time| age(theirs).saturating_sub(MARGIN) > period;
        // Halving spares a connection for each of what may be thousands of files.
        let (mut first, mut too_new) = (0, files.len());
        while too_new - first > 1 {
            let middle = first.midpoint(too_new);
            let made = created(endpoint, &server, &files[middle].file).await?;
            *(if is_old(end_of(made)) { &mut first } else { &mut too_new }) = middle;
        }
        files.drain(..first);
        let file_created = created(endpoint, &server, &files[0].file).await?;
        let reach = age(Time(0) + Duration::from_secs(file_created.into()));
        let at = skip(endpoint, &server, &files[0].file, &end, sessions.parse(1)?, is_old).await?;
        let (history, server) = (History::after(None), server.id);
        Ok(Self {
            start: Position { history, server, at, file_created, gtids: None },
            since: now_there - period,
            only_back_to: (reach < period).then_some(reach),
            files,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.files.last().map_or(0, |end| self.bytes_before(end))
    }

    pub fn bytes_before(&self, place: &FilePosition) -> u64 {
        let passed = |end: &FilePosition| match place.reached(end) {
            true => end.offset,
            false if place.file == end.file => place.offset,
            false => 0,
        };
        self.files.iter().map(passed).sum::<u64>().saturating_sub(self.start.at.offset)
    }
}

/// A time in whole seconds is taken as late as it can be, so that nothing in the period is missed.
fn end_of(second: u32) -> Time {
    Time(0) + Duration::from_secs(u64::from(second) + 1)
}

/// The start of the first transaction in `file` that is not old. Failing that, the place before the
/// file's last event, or the end of the log.
///
/// Some servers log only when a transaction's last statement began. So one that looks old may have
/// committed later, but each of the server's `sessions` can have had only one such.
async fn skip(
    endpoint: &Endpoint,
    server: &Server,
    file: &str,
    end: &FilePosition,
    sessions: usize,
    is_old: impl Fn(Time) -> bool,
) -> Result<FilePosition, Error> {
    let mut at = FilePosition::new(file, 4);
    let mut dump =
        Dump::open(endpoint, server.dialect, random_server_id(), DumpStart::At(&at)).await?;
    let (mut checksums, mut maybe_late, mut is_begun) = (false, VecDeque::new(), false);
    while !at.reached(end) {
        let event = Event::verify(dump.next().await?, checksums).map_err(|_| {
            Error::Unreachable(format!("the event at {at} is damaged: its checksum is wrong"))
        })?;
        match event.content() {
            Ok(Content::Format { checksums: has }) => checksums = has,
            Ok(Content::Rotate(next)) if next.file != at.file => break,
            Ok(Content::Heartbeat { .. }) => break,
            Ok(Content::Start(start))
                if !is_old(start.committed.unwrap_or(end_of(event.timestamp))) =>
            {
                break;
            }
            Ok(Content::Start(start)) if start.committed.is_none() => {
                maybe_late.push_back(at.clone());
                maybe_late.drain(..maybe_late.len().saturating_sub(sessions));
                is_begun = start.begins;
            }
            Ok(Content::Query(query)) if *query.text == *b"BEGIN" => is_begun = true,
            // DDL does tell when it ended. It must not be repeated for nothing, since it may purge.
            Ok(Content::Query(query))
                if !is_begun && is_old(end_of(event.timestamp.saturating_add(query.seconds))) =>
            {
                maybe_late.clear();
            }
            _ => {}
        }
        if !event.is_artificial() {
            at.advance(event.end, event.size);
        }
    }
    Ok(maybe_late.pop_front().unwrap_or(at))
}
