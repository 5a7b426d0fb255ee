//! Readers' claims on cache keys. A claim is *held* until its reader confirms it or it is voided.
//!
//! The reader of a void claim may still fill its key, and may die before it learns of the void. So
//! the claim is remembered until it would have expired, and is never evicted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::clock::Time;
use super::entry::Refusal;
use super::items::Item;
use crate::protocol::store_key::is_digest;

/// In seconds.
const LONGEST: i64 = 10 * 60;
/// What a claim takes beside its key and its value: its share of both trees at their emptiest.
const OVERHEAD: usize = 384;

struct Claim {
    /// The whole cache key, or its digest if the reader did not give it.
    key: Arc<[u8]>,
    held: Option<Item>,
    /// Until then, a reader whose claim is void may fill the key.
    void_until: Time,
}

/// They are trees for the same reason as clients' marks are.
#[derive(Default)]
pub struct Claims {
    by_name: BTreeMap<u64, Claim>,
    by_end: BTreeSet<(Time, u64)>,
    /// By source: whether it voids them.
    pub are_voided: Vec<bool>,
    /// Until when this daemon surely is the only one that deletes.
    pub leads_until: Option<Time>,
    pub bytes: usize,
    /// How many have been voided while they were held.
    pub voided: u64,
}

impl Claim {
    fn end(&self) -> Time {
        self.held.as_ref().map_or(Time::PAST, |held| held.expires).max(self.void_until)
    }

    fn cost(&self) -> usize {
        OVERHEAD + self.key.len() + self.held.as_ref().map_or(0, |held| held.value.len())
    }

    fn void(&mut self) {
        (self.void_until, self.held) = (self.end(), None);
    }
}

impl Claims {
    pub fn new(sources: usize) -> Self {
        Self { are_voided: vec![false; sources], ..Self::default() }
    }

    /// Void ones count too.
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn knows(&self, name: u64) -> bool {
        self.by_name.contains_key(&name)
    }

    fn are_honoured(&self, now: Time) -> bool {
        !self.are_voided.contains(&false) && self.leads_until.is_none_or(|until| now < until)
    }

    pub fn held(&self, name: u64, now: Time) -> Option<&Item> {
        let held = self.by_name.get(&name)?.held.as_ref();
        held.filter(|held| held.expires > now && self.are_honoured(now))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Arc<[u8]>> {
        self.by_name.values().map(|claim| &claim.key)
    }

    /// Gives the claim to a reader, if all claims then fit in `room`. One that was held is void.
    pub fn grant(
        &mut self,
        (name, key): (u64, Arc<[u8]>),
        item: Item,
        room: usize,
        now: Time,
    ) -> Result<(), Refusal> {
        let mut claim = Claim { key, held: Some(item), void_until: Time::PAST };
        let old = self.by_name.get(&name);
        if !self.are_honoured(now) {
            return Err(Refusal::NoLeader);
        } else if claim.end() > now.expiry(LONGEST) {
            return Err(Refusal::LongClaim);
        } else if self.bytes - old.map_or(0, Claim::cost) + claim.cost() > room {
            return Err(Refusal::NoMemory);
        }
        if let Some(old) = self.take(name) {
            claim.void_until = old.end();
            claim.key = if is_digest(&claim.key) { old.key } else { claim.key };
        }
        self.keep(name, claim, now);
        Ok(())
    }

    /// The holder has filled the key, or never will.
    pub fn confirm(&mut self, name: u64, now: Time) {
        if let Some(claim) = self.take(name) {
            self.keep(name, Claim { held: None, ..claim }, now);
        }
    }

    /// Returns the time until which a reader with a void claim may fill the key, if any may.
    pub fn void(&mut self, name: u64, now: Time) -> Option<Time> {
        let mut claim = self.take(name)?;
        self.voided += u64::from(claim.held.as_ref().is_some_and(|held| held.expires > now));
        claim.void();
        self.keep(name, claim, now)
    }

    /// Forgets the claim that ends first if it has ended, and says whether it had.
    pub fn expire_one(&mut self, now: Time) -> bool {
        let ended = self.by_end.first().filter(|(end, _)| *end <= now).map(|(_, name)| *name);
        ended.and_then(|name| self.take(name)).is_some()
    }

    fn take(&mut self, name: u64) -> Option<Claim> {
        let claim = self.by_name.remove(&name)?;
        self.by_end.remove(&(claim.end(), name));
        self.bytes -= claim.cost();
        Some(claim)
    }

    /// Returns its end, unless that has come.
    fn keep(&mut self, name: u64, claim: Claim, now: Time) -> Option<Time> {
        let end = Some(claim.end()).filter(|end| *end > now)?;
        self.bytes += claim.cost();
        self.by_end.insert((end, name));
        self.by_name.insert(name, claim);
        Some(end)
    }
}

#[cfg(test)]
mod tests;
