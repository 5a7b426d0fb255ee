//! Scans for a purge. A cursor means nothing on another server, so each scan keeps to one.

use std::sync::Arc;

use futures_util::future::join_all;
use redis::Cmd;

use super::node::{Link, Node, parsed};
use super::{Redis, Request};
use crate::cache::health::{Patience, within};
use crate::cache::pace::Pace;
use crate::cache::{Error, RefusalKind};
use crate::model::pattern::Matcher;

const FIELDS_PER_STEP: usize = 256;

/// The masters at the start of a scan.
pub struct Layout {
    pub masters: Vec<Arc<Node>>,
    /// What each said of its own slots. `None` if that is not known, or if some were moving.
    slots: Vec<Option<String>>,
}

pub struct Scan {
    link: Link,
    /// `None` once it has ended.
    cursor: Option<u64>,
    options: (Vec<u8>, usize),
}

impl Redis {
    pub(in crate::cache) async fn layout(&self) -> Result<Layout, Error> {
        let masters = self.masters().await?;
        let asked: Vec<_> = masters.iter().map(|master| self.own_slots(master)).collect();
        Ok(Layout { slots: join_all(asked).await, masters })
    }

    async fn own_slots(&self, master: &Node) -> Option<String> {
        if !self.is_cluster() {
            return Some(master.address.clone());
        }
        let nodes: String = master.ask(redis::cmd("CLUSTER").arg("NODES")).await.ok()?;
        let line = nodes.lines().find(|line| line.contains("myself,master"))?;
        // From the epoch on. The times before it change by themselves.
        let slots = line.splitn(7, ' ').last().filter(|slots| !slots.contains('['))?;
        Some(format!("{} {slots}", master.address))
    }

    /// A key that moved from a master that was yet to be scanned to one that had been was missed.
    pub(in crate::cache) async fn require_same(&self, before: &Layout) -> Result<(), Error> {
        self.discover().await?;
        if !self.map().await?.slots.is_whole() {
            return Err(Error::refused("some slots have no master, so were not scanned"));
        }
        if before.slots.contains(&None) || self.layout().await?.slots != before.slots {
            let why = "keys may have moved between masters during the scan";
            return Err(Error::refused(format!("{why}, or CLUSTER NODES is refused")));
        }
        Ok(())
    }

    /// Asks for one step of a scan over a hash.
    pub(super) fn scan_fields(&self, key: &[u8], cursor: u64) -> Request {
        let mut scan = self.request("HSCAN", key);
        scan.command.arg(cursor).arg("COUNT").arg(FIELDS_PER_STEP);
        scan
    }

    /// Returns how many fields of a hash it removed.
    pub(in crate::cache) async fn remove_fields(
        &self,
        key: &[u8],
        fields: &Matcher,
        pace: &Pace,
    ) -> Result<u64, Error> {
        let (mut cursor, mut server, mut removed) = (0, None, 0);
        loop {
            let scan = self.scan_fields(key, cursor);
            let (page, from) = match self.run(&[scan], Patience::Unfailing).await.remove(0) {
                Err(error) if error.is(RefusalKind::WrongType) => return Ok(removed),
                answer => answer?,
            };
            require_server(&mut server, from)?;
            let pairs: Vec<Vec<u8>>;
            (cursor, pairs) = parsed::<(u64, _)>(page)?;
            pace.wait(pairs.len() / 2).await;
            let names: Vec<_> = pairs.iter().step_by(2).filter(|it| fields.matches(it)).collect();
            if !names.is_empty() {
                let mut remove = self.request("HDEL", key);
                remove.command.arg(names);
                removed +=
                    parsed::<u64>(self.run(&[remove], Patience::Unfailing).await.remove(0)?.0)?;
            }
            if cursor == 0 {
                return Ok(removed);
            }
        }
    }
}

/// For a cursor in one key, which can move with its slot.
pub fn require_server(first: &mut Option<Arc<Node>>, from: Arc<Node>) -> Result<(), Error> {
    match first.get_or_insert_with(|| from.clone()).address == from.address {
        true => Ok(()),
        false => Err(Error::refused("a key moved to another master while it was read")),
    }
}

impl Node {
    pub(in crate::cache) async fn scan(&self, glob: &[u8], count: usize) -> Result<Scan, Error> {
        Ok(Scan {
            link: within(self.connect()).await?,
            cursor: Some(0),
            options: (glob.into(), count),
        })
    }
}

impl Scan {
    /// Some keys, and how much is done with them, from 0 to 1.
    pub(in crate::cache) async fn next(&mut self) -> Result<Option<(Vec<Vec<u8>>, f64)>, Error> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let (mut scan, (glob, count)) = (Cmd::new(), &self.options);
        scan.arg("SCAN").arg(cursor).arg("MATCH").arg(glob).arg("COUNT").arg(count);
        let (cursor, keys): (u64, _) = self.link.ask(&scan).await?;
        self.cursor = (cursor != 0).then_some(cursor);
        // The cursor counts up in reversed bits.
        Ok(Some((keys, cursor.reverse_bits().wrapping_sub(1) as f64 / u64::MAX as f64)))
    }
}
