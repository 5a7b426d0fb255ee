//! Reads strings and hashes for the audit. Each is measured before it is read.

use std::sync::atomic::Ordering::Relaxed;

use redis::FromRedisValue;

use super::node::{Node, parsed};
use super::{Redis, Request};
use crate::cache::health::Patience;
use crate::cache::inspect::{MAX_BYTES, MAX_VALUE, Stored};
use crate::cache::{Error, RefusalKind};
use crate::model::keys::Name;

/// A hash with more fields is not read whole.
const MAX_FIELDS: usize = 1000;

/// What a name holds, with its size in bytes.
#[derive(Clone, Copy)]
enum Measure {
    String(usize),
    Hash(usize),
    Unreadable,
}

impl Redis {
    /// The names have their prefix.
    pub(in crate::cache) async fn read(
        &self,
        names: &[Name],
    ) -> Result<Option<Vec<Stored>>, Error> {
        self.stop_touching().await?;
        let measures = self.measure(names).await?;
        let (mut requests, mut bytes) = (Vec::new(), 0);
        for (name, measure) in names.iter().zip(&measures) {
            let (request, size) = match (*measure, &name.field) {
                (Measure::String(size @ 1..=MAX_VALUE), None) => {
                    (self.request("GET", &name.key), size)
                }
                (Measure::String(size @ 1..=MAX_VALUE), Some(field)) => {
                    (self.of_field("HGET", &name.key, field), size)
                }
                (Measure::Hash(size @ ..=MAX_VALUE), _) => {
                    (self.request("HGETALL", &name.key), size)
                }
                _ => continue,
            };
            bytes += size;
            requests.push(request);
        }
        if bytes > MAX_BYTES {
            return Ok(None);
        }
        let mut replies = self.ask_each::<redis::Value>(&requests).await?.into_iter();
        let stored = |measure: &Measure| match *measure {
            Measure::String(0) => Some(Stored::Absent),
            Measure::String(..=MAX_VALUE) => Some(
                parsed::<Option<_>>(replies.next()??).ok()?.map_or(Stored::Absent, Stored::Bytes),
            ),
            Measure::Hash(..=MAX_VALUE) => {
                let mut fields: Vec<(Vec<u8>, Vec<u8>)> = parsed(replies.next()??).ok()?;
                fields.sort();
                Some(if fields.is_empty() { Stored::Absent } else { Stored::Hash(fields) })
            }
            _ => None,
        };
        Ok(Some(measures.iter().map(stored).map(|it| it.unwrap_or(Stored::Unreadable)).collect()))
    }

    async fn measure(&self, names: &[Name]) -> Result<Vec<Measure>, Error> {
        let lengths = names.iter().map(|name| match &name.field {
            None => self.request("STRLEN", &name.key),
            Some(field) => self.of_field("HSTRLEN", &name.key, field),
        });
        let lengths = self.ask_each(&Vec::from_iter(lengths)).await?;
        let mut measures = Vec::from_iter(
            lengths.iter().map(|it| it.map_or(Measure::Unreadable, Measure::String)),
        );

        let ask_of = |command, places: &[usize]| {
            Vec::from_iter(places.iter().map(|&it| self.request(command, &names[it].key)))
        };
        let others = Vec::from_iter(
            (0..names.len()).filter(|&it| lengths[it].is_none() && names[it].field.is_none()),
        );
        let counts = self.ask_each::<usize>(&ask_of("HLEN", &others)).await?;
        let small = others
            .into_iter()
            .zip(counts)
            .filter(|(_, count)| count.is_some_and(|it| it <= MAX_FIELDS));
        let hashes = Vec::from_iter(small.map(|(place, _)| place));
        let fields = self.ask_each::<Vec<Vec<u8>>>(&ask_of("HKEYS", &hashes)).await?;
        let all = hashes
            .iter()
            .zip(&fields)
            .flat_map(|(&place, fields)| fields.iter().flatten().map(move |it| (place, it)));
        let all = Vec::from_iter(all);
        let requests =
            all.iter().map(|(place, field)| self.of_field("HSTRLEN", &names[*place].key, field));
        for ((place, field), length) in
            all.iter().zip(self.ask_each::<usize>(&Vec::from_iter(requests)).await?)
        {
            let before = if let Measure::Hash(bytes) = measures[*place] { bytes } else { 0 };
            measures[*place] = Measure::Hash(before + field.len() + length.unwrap_or(MAX_VALUE));
        }
        Ok(measures)
    }

    pub(in crate::cache) async fn has(&self, key: &[u8]) -> Result<Option<bool>, Error> {
        Ok(self.ask_each(&[self.request("EXISTS", key)]).await?.remove(0))
    }

    pub(in crate::cache) async fn fields(
        &self,
        key: &[u8],
        cursor: u64,
    ) -> Result<(u64, Vec<Vec<u8>>), Error> {
        let scan = self.scan_fields(key, cursor);
        let page = self.ask_each::<(u64, Vec<Vec<u8>>)>(&[scan]).await?.remove(0);
        let (cursor, pairs) = page.unwrap_or_default();
        Ok((cursor, pairs.into_iter().step_by(2).collect()))
    }

    /// Otherwise a sweep would make every key look recently used, and eviction would choose blindly.
    async fn stop_touching(&self) -> Result<(), Error> {
        for master in self.masters().await? {
            if !self.always_touches.load(Relaxed) {
                let answer = master.ask::<()>(redis::cmd("CLIENT").arg("NO-TOUCH").arg("ON")).await;
                self.always_touches.store(matches!(answer, Err(Error::Refused(..))), Relaxed);
            }
        }
        Ok(())
    }

    fn of_field(&self, command: &str, key: &[u8], field: &[u8]) -> Request {
        let mut request = self.request(command, key);
        request.command.arg(field);
        request
    }

    /// A key of the wrong type, or one that the account may not read, gives `None`.
    async fn ask_each<T: FromRedisValue>(
        &self,
        requests: &[Request],
    ) -> Result<Vec<Option<T>>, Error> {
        let answers = self.run(requests, Patience::Unfailing).await.into_iter();
        let each = answers.map(|answer| match answer {
            Err(error)
                if error.is(RefusalKind::WrongType) || error.is(RefusalKind::KeyForbidden) =>
            {
                Ok(None)
            }
            answer => parsed(answer?.0).map(Some),
        });
        each.collect()
    }
}

impl Node {
    /// The next cursor, and some keys.
    pub(in crate::cache) async fn list(
        &self,
        cursor: u64,
        count: usize,
    ) -> Result<(u64, Vec<Vec<u8>>), Error> {
        self.ask(redis::cmd("SCAN").arg(cursor).arg("COUNT").arg(count)).await
    }
}
