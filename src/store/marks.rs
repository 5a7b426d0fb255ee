//! Whether a key is marked: by the daemon, by a client, or because the store is unsure.
//!
//! A mark ends when its batch is cleared, when its expiry passes, or when a client removes it by
//! name. One that is dropped for memory leaves the store unsure until it would have ended.
//! Long marks are never dropped, so that this doubt is brief; there is a limit on taking them.

use super::batches::Batches;
use super::client_marks::ClientMarks;
use super::clock::Time;
use super::entry::Refusal;
use super::items::Item;
use super::memory::Memory;

/// How many ended marks are freed in one turn of the lock.
const EXPIRE_AT_ONCE: usize = 128;
/// A client's mark with more seconds left than this is a long one.
const LONG: i64 = 10 * 60;

/// What the store holds for one `mark:` key.
pub enum Found {
    Unmarked,
    /// A client's mark, with the token of the daemon's if that is newer.
    Client(Item),
    Daemon {
        token: u64,
    },
    Unsure,
}

pub struct Marks {
    pub sources: Vec<SourceMarks>,
    clients: ClientMarks,
    /// After this, another instance may be the one that marks.
    pub sure_until: Time,
    /// The latest expiry among clients' dropped marks.
    dropped_until: Time,
}

/// The daemon's marks for one source, which numbers its own batches.
pub struct SourceMarks {
    batches: Batches,
    /// The source knows of marks that it has not set.
    pub is_unsure: bool,
    /// The newest dropped batch, until its gate is known to have passed.
    dropped_batch: Option<u64>,
}

impl Default for SourceMarks {
    fn default() -> Self {
        Self { batches: Batches::default(), is_unsure: true, dropped_batch: None }
    }
}

impl SourceMarks {
    pub fn may_lack_one(&self) -> bool {
        self.is_unsure || self.dropped_batch.is_some()
    }

    pub fn add_batch(&mut self, batch: u64, names: Box<[u64]>, first_token: u64) {
        self.batches.add(batch, names, first_token);
    }

    pub fn clear_batch(&mut self, batch: u64) {
        self.batches.clear(batch);
        self.dropped_batch.take_if(|dropped| *dropped <= batch);
    }

    /// The store is unsure until the newest batch is cleared, so it has no use for the older ones.
    fn drop_batches(&mut self) {
        self.dropped_batch = self.dropped_batch.max(self.batches.newest());
        self.batches = Batches::default();
    }
}

impl Marks {
    pub fn new(sources: usize) -> Self {
        Self {
            sources: std::iter::repeat_with(SourceMarks::default).take(sources).collect(),
            clients: ClientMarks::default(),
            sure_until: Time::NEVER,
            dropped_until: Time::PAST,
        }
    }

    pub fn len(&self) -> usize {
        self.sources.iter().map(|it| it.batches.len()).sum::<usize>() + self.clients.len()
    }

    fn daemon_bytes(&self) -> usize {
        self.sources.iter().map(|it| it.batches.bytes).sum()
    }

    pub fn is_unsure(&self, now: Time) -> bool {
        self.sources.iter().any(SourceMarks::may_lack_one)
            || !(self.dropped_until..self.sure_until).contains(&now)
    }

    pub fn find(&self, name: u64, now: Time) -> Found {
        let token = self.sources.iter().filter_map(|it| it.batches.token(name)).max();
        match (self.clients.get(name, now), token) {
            (Some(item), token) => {
                Found::Client(Item { token: item.token.max(token.unwrap_or(0)), ..item.clone() })
            }
            (None, Some(token)) => Found::Daemon { token },
            (None, None) if self.is_unsure(now) => Found::Unsure,
            (None, None) => Found::Unmarked,
        }
    }

    /// Sets a client's mark. Another writer may rely on the one that is there, so the later expiry
    /// stands.
    pub fn put(
        &mut self,
        name: u64,
        mut item: Item,
        now: Time,
        memory: &Memory,
    ) -> Result<(), Refusal> {
        let (held, horizon) = (self.clients.get(name, now), now.expiry(LONG));
        item.expires = item.expires.max(held.map_or(Time::PAST, |held| held.expires));
        let granted = held.filter(|held| held.expires > horizon).map(Item::cost);
        if item.expires > horizon
            && granted.is_none_or(|granted| item.cost() > granted)
            && self.clients.bytes + item.cost() > memory.for_long_marks()
        {
            // A writer that said `noreply` never learns of the refusal.
            if granted.is_none() {
                self.clients.insert(name, Item { expires: horizon, ..item });
            }
            return Err(Refusal::NoMemory);
        }
        if item.expires > now {
            self.clients.insert(name, item);
        }
        Ok(())
    }

    /// Removes both kinds of mark, at a client's request.
    pub fn remove(&mut self, name: u64) {
        self.clients.remove(name);
        self.sources.iter_mut().for_each(|it| it.batches.remove(name));
    }

    /// Frees some of the clients' marks that have ended, and says whether there may be more.
    pub fn expire_some(&mut self, now: Time) -> bool {
        (0..EXPIRE_AT_ONCE).all(|_| self.clients.remove_first(now).is_some())
    }

    /// Drops marks until the rest fit, and publishes what those use. It follows every change.
    pub fn fit(&mut self, memory: &Memory) {
        let room = memory.for_marks();
        while self.daemon_bytes() + self.clients.bytes > room {
            // Whichever takes most gives way, so that a flood of one spares the others.
            if self.clients.bytes > self.daemon_bytes() {
                let expires = self.clients.remove_first(Time::NEVER).unwrap_or(Time::PAST);
                self.dropped_until = self.dropped_until.max(expires);
            } else if let Some(largest) = self.sources.iter_mut().max_by_key(|it| it.batches.bytes)
            {
                largest.drop_batches();
            }
        }
        memory.marks_use(self.daemon_bytes() + self.clients.bytes);
    }
}
