//! The CAS store: marks, claims, Bloom filters and ordinary items behind memcached's text protocol.
//!
//! A missing mark can be trusted. Whenever the store may lack one it is *unsure*, and then every
//! `mark:` key reads as marked.
//!
//! Several sources can share a store. A key's name need not tell its source, so a reader gets the most
//! careful of their answers: marked or unsure if any is, and absent only if all say so.
//!
//! Memory goes to filters first, then to marks and claims; ordinary items get what is left. Marks and
//! claims have a lock each, which a client holds for one key at a time. The daemon never touches ordinary
//! items, not even to evict them: the server does that. So no client can hold up invalidation.

mod batches;
mod claims;
mod client_marks;
mod clock;
mod entry;
mod filter;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod items;
mod marks;
mod memory;
mod protocol;
mod server;
mod stats;
mod voider;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::quality::SeedableRandomState;
use parking_lot::Mutex;

use self::claims::Claims;
use self::clock::{Clock, Time};
use self::filter::Filters;
pub use self::filter::{Filter, TooLarge};
use self::items::Items;
use self::marks::{Found, Marks, SourceMarks};
use self::memory::Memory;
pub use self::protocol::Credentials;
pub use self::server::{Limits, serve, serve_with};
pub(crate) use self::server::{Route, serve_routes};
use self::stats::Stats;
pub use self::voider::Voider;
use crate::protocol::store_key::Speller;

/// A handle to one store, and the index of the source for which it speaks. Clones share the store.
#[derive(Clone)]
pub struct Store(Arc<Shared>, usize);

/// Whether a key reads as marked, and why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Unmarked,
    Daemon,
    Client,
    #[default]
    Unsure,
}

struct Shared {
    clock: Clock,
    hasher: SeedableRandomState,
    memory: Memory,
    marks: Mutex<Marks>,
    claims: Mutex<Claims>,
    items: Mutex<Items>,
    filters: Mutex<Filters>,
    stats: Stats,
}

impl Store {
    /// An empty store of at most `memory_limit` bytes. It is unsure until told otherwise.
    pub fn new(memory_limit: u64) -> Self {
        Self::shared_by(1, memory_limit)
    }

    /// The same for several sources. It is unsure until each of them has said otherwise.
    pub fn shared_by(sources: usize, memory_limit: u64) -> Self {
        Self::with_hasher(sources, memory_limit, SeedableRandomState::random())
    }

    fn with_hasher(sources: usize, memory_limit: u64, hasher: SeedableRandomState) -> Self {
        let shared = Shared {
            clock: Clock::start(),
            hasher,
            memory: Memory::new(memory_limit),
            marks: Mutex::new(Marks::new(sources)),
            claims: Mutex::new(Claims::new(sources)),
            items: Mutex::default(),
            filters: Mutex::new(Filters::new(sources)),
            stats: Stats::default(),
        };
        Self(Arc::new(shared), 0)
    }

    /// The handle through which a source marks keys and feeds filters.
    pub fn for_source(&self, index: usize) -> Self {
        Self(self.0.clone(), index)
    }

    /// Forgets this source's marks and filters, which leaves the store unsure.
    pub fn forget_source(&self) {
        let filters = self.0.filters.lock().forget(self.1);
        self.0.memory.filters_use(filters);
        let mut marks = self.0.marks.lock();
        marks.sources[self.1] = SourceMarks::default();
        marks.fit(&self.0.memory);
    }

    /// Marks cache keys, each given as its cache's prefix and the rest, until `batch` is cleared.
    ///
    /// # Panics
    /// Unless `batch` is higher than every batch of this source that is still marked.
    pub fn mark<'k>(&self, batch: u64, keys: impl Iterator<Item = (&'k [u8], &'k [u8])>) {
        let mut speller = Speller::new();
        let names: Box<[u64]> =
            keys.map(|(prefix, key)| self.0.hash(speller.spell(prefix, key))).collect();
        let (now, count) = (self.0.clock.now(), names.len() as u64);
        let mut marks = self.0.marks.lock();
        marks.sources[self.1].add_batch(batch, names, self.0.clock.tokens(now, count));
        marks.fit(&self.0.memory);
    }

    /// Clears the marks of `batch`, but for those that a newer batch or a client has set too.
    /// The gate and delay of this batch, and of every earlier one, must have passed.
    pub fn clear(&self, batch: u64) {
        let mut marks = self.0.marks.lock();
        marks.sources[self.1].clear_batch(batch);
        marks.fit(&self.0.memory);
    }

    /// What a reader that asked about this whole cache key would find.
    pub fn mark_of(&self, key: &[u8]) -> Mark {
        let name = self.0.hash(Speller::new().spell(b"", key));
        match self.0.marks.lock().find(name, self.0.clock.now()) {
            Found::Unmarked => Mark::Unmarked,
            Found::Daemon { .. } => Mark::Daemon,
            Found::Client(_) => Mark::Client,
            Found::Unsure => Mark::Unsure,
        }
    }

    /// Says whether this source knows of marks that it has not set. The store's own doubt, after
    /// dropping marks, is separate.
    pub fn set_unsure(&self, unsure: bool) {
        self.0.marks.lock().sources[self.1].is_unsure = unsure;
    }

    /// Makes it unsure from `deadline` on. A leader moves that forward with its leadership, so one that
    /// is paused wakes up unsure, and confirms no claim, without having to notice anything.
    pub fn set_sure_until(&self, deadline: Instant) {
        self.0.marks.lock().sure_until = self.0.clock.at(deadline);
        self.0.claims.lock().leads_until = Some(self.0.clock.at(deadline));
    }

    /// Says whether this source voids claims. Unless all do, none is granted or confirmed.
    pub fn set_voiding(&self, is_voiding: bool) {
        self.0.claims.lock().are_voided[self.1] = is_voiding;
    }

    fn has_claims(&self) -> bool {
        self.0.claims.lock().len() > 0
    }

    /// The whole cache keys that have a claim, held or void.
    fn claimed_keys(&self) -> Vec<Arc<[u8]>> {
        self.0.claims.lock().keys().cloned().collect()
    }

    /// Voids the claim on a cache key. Returns for how long a reader with a void claim may still fill
    /// that key, if any may.
    fn void(&self, prefix: &[u8], key: &[u8]) -> Option<Duration> {
        let name = self.0.hash(Speller::new().spell(prefix, key));
        let mut claims = self.0.claims.lock();
        // Most keys have none, and reading the clock costs more than finding that out.
        let now = claims.knows(name).then(|| self.0.clock.now())?;
        Some(now.until(claims.void(name, now)?))
    }

    /// Whether every key reads as marked, for the daemon's reasons or the store's.
    pub fn is_unsure(&self) -> bool {
        self.0.marks.lock().is_unsure(self.0.clock.now())
    }

    /// Whether this source is a reason for that.
    pub fn is_source_unsure(&self) -> bool {
        self.0.marks.lock().sources[self.1].may_lack_one()
    }

    /// How many marks live. A key counts again if a client has marked it too, or a far later batch.
    /// Ended marks count until the server frees them, since clients decide how long that takes.
    pub fn marks(&self) -> usize {
        self.0.marks.lock().len()
    }

    /// This source's part of the Bloom filter behind `absent:NAME:VALUE`, which answers nothing until it is built.
    /// A name has no colon and at most 42 bytes, so that every such key fits the protocol.
    pub fn add_filter(&self, name: &str) -> Filter {
        Filter::new(self.clone(), self.0.filters.lock().register(name, self.1))
    }

    /// Names all the filters that the file gives this source. None of them answers without this source's
    /// part, and the others need not wait for it.
    pub fn expect_filters<'n>(&self, names: impl Iterator<Item = &'n str>) {
        self.0.filters.lock().expect(names, self.1);
    }

    /// Lets complete filters say "absent" until `deadline`. The daemon keeps moving it forward
    /// while its stream is current, so a stalled daemon silences them without doing anything.
    pub fn set_current_until(&self, deadline: Instant) {
        self.0.filters.lock().sources[self.1].current_until = self.0.clock.at(deadline);
    }
}

impl Shared {
    /// Marks, claims and filters find a name by this hash. Two names that collide are marked, voided or
    /// present together, which is the safe answer.
    fn hash(&self, name: &[u8]) -> u64 {
        self.hasher.hash_one(name)
    }

    /// Frees clients' marks that have ended, a few for each turn of the lock.
    fn expire_marks(&self, now: Time) {
        loop {
            let mut marks = self.marks.lock();
            let more = marks.expire_some(now);
            marks.fit(&self.memory);
            if !more {
                return;
            }
        }
    }

    /// Frees what has ended, and evicts the items whose room has gone to marks or filters.
    fn sweep(&self, now: Time) {
        self.expire_marks(now);
        while self.claims.lock().expire_one(now) {}
        self.memory.claims_use(self.claims.lock().bytes);
        let mut items = self.items.lock();
        items.flush_if_due(now);
        items.evict_to(self.memory.for_items());
    }
}

#[cfg(test)]
impl Store {
    /// The same marks always fill the same memory, so a simulation can be replayed.
    pub(crate) fn repeatable(memory_limit: u64) -> Self {
        Self::with_hasher(1, memory_limit, SeedableRandomState::fixed())
    }

    /// Stops its clock at `time`, for a simulation that has a clock of its own.
    pub(crate) fn set_time(&self, time: crate::base::time::Time) {
        self.0.clock.stop_at(Duration::from_micros(time.0));
    }

    /// As when the deadline of `set_sure_until` passes.
    pub(crate) fn lapse(&self) {
        self.0.marks.lock().sure_until = Time::PAST;
        self.0.claims.lock().leads_until = Some(Time::PAST);
    }

    /// As a client's `delete` does.
    pub(crate) fn unmark(&self, key: &[u8]) {
        self.0.marks.lock().remove(self.0.hash(Speller::new().spell(b"", key)));
    }
}

#[cfg(test)]
pub(crate) mod tests;
