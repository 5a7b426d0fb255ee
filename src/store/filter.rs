//! Bloom filters of the values that exist, behind the `absent:` keys.
//!
//! A filter says "absent" only while it is complete and the stream is current. In every other
//! state it says nothing, which is always safe. Each source has a part of its own, and all must agree.

use std::collections::{HashMap, HashSet};

use bytesize::ByteSize;
use fastbloom::BloomFilter;

use super::Store;
use super::clock::Time;
use crate::protocol::store_key::Speller;

/// With these, a full filter takes about 1 absent value in 120 for present.
const BITS_PER_VALUE: u64 = 10;
const HASHES: u32 = 7;
/// Keeps the filter of a new, empty table from filling at once.
const SPARE_VALUES: u64 = 1024;
/// How many values are inserted in one turn of the lock.
const INSERT_AT_ONCE: usize = 512;

/// A filter that does not fit in the half of the store's memory that filters share.
#[derive(Debug, thiserror::Error)]
#[error(
    "a Bloom filter for {values} values needs {}, and {} is left for filters; \
     raise store.memory, of which filters may take half",
    ByteSize(*.needed), ByteSize(*.available)
)]
pub struct TooLarge {
    values: u64,
    needed: u64,
    available: u64,
}

struct Contents {
    bits: BloomFilter,
    values: u64,
    capacity: u64,
    complete: bool,
}

#[derive(Default)]
struct Slot {
    /// Reserved before the contents are allocated.
    bytes: u64,
    contents: Option<Contents>,
}

pub struct Filters {
    slots: Vec<Slot>,
    pub sources: Vec<SourceFilters>,
}

#[derive(Clone, Default)]
pub struct SourceFilters {
    /// By the filter's name. A slot is kept for its name, so that an old handle fills no other.
    slots: HashMap<Box<[u8]>, usize>,
    /// The filters of which the file gives this source a part. `None` stands for all.
    expected: Option<HashSet<Box<[u8]>>>,
    pub current_until: Time,
}

impl Filters {
    pub fn new(sources: usize) -> Self {
        Self { slots: Vec::new(), sources: vec![SourceFilters::default(); sources] }
    }

    pub fn register(&mut self, name: &str, source: usize) -> usize {
        *self.sources[source].slots.entry(name.as_bytes().into()).or_insert_with(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        })
    }

    pub fn expect<'n>(&mut self, names: impl Iterator<Item = &'n str>, source: usize) {
        self.sources[source].expected = Some(names.map(|name| name.as_bytes().into()).collect());
    }

    /// Returns the bytes that the other sources' parts take.
    pub fn forget(&mut self, source: usize) -> usize {
        self.sources[source].slots.values().for_each(|&slot| self.slots[slot] = Slot::default());
        self.bytes() as usize
    }

    pub fn is_absent(&self, name: &[u8], value: u64, now: Time) -> bool {
        let part = |source: &SourceFilters| self.slots[*source.slots.get(name)?].contents.as_ref();
        let lacks_it = |source: &SourceFilters| {
            now < source.current_until
                && part(source).is_some_and(|it| it.complete && !it.bits.contains_hash(value))
        };
        let has_a_part = |source: &&SourceFilters| {
            source.expected.as_ref().is_none_or(|it| it.contains(name)) || part(source).is_some()
        };
        let mut parts = self.sources.iter().filter(has_a_part).peekable();
        parts.peek().is_some() && parts.all(lacks_it)
    }

    fn bytes(&self) -> u64 {
        self.slots.iter().map(|slot| slot.bytes).sum()
    }
}

/// A handle to one of a store's filters. Clones share it.
#[derive(Clone)]
pub struct Filter {
    store: Store,
    slot: usize,
}

impl Filter {
    pub(super) fn new(store: Store, slot: usize) -> Self {
        Self { store, slot }
    }

    /// Starts again, empty, with room for `expected_values` and half as many more.
    /// Call it before taking the scan's snapshot, so that the stream supplies what the scan misses.
    pub fn begin(&self, expected_values: u64) -> Result<(), TooLarge> {
        self.invalidate();
        let capacity = expected_values.saturating_add(expected_values / 2 + SPARE_VALUES);
        let needed = capacity.saturating_mul(BITS_PER_VALUE).div_ceil(64) * 8;
        let shared = &self.store.0;
        {
            let mut filters = shared.filters.lock();
            let available = shared.memory.for_filters() as u64 - filters.bytes();
            if needed > available {
                return Err(TooLarge { values: expected_values, needed, available });
            }
            filters.slots[self.slot].bytes = needed;
            shared.memory.filters_use(filters.bytes() as usize);
        }
        shared.marks.lock().fit(&shared.memory);
        let bits = BloomFilter::with_num_bits(needed as usize * 8).hashes(HASHES);
        let contents = Contents { bits, values: 0, capacity, complete: false };
        shared.filters.lock().slots[self.slot].contents = Some(contents);
        Ok(())
    }

    /// Records values that exist. Outside a build and its result, this does nothing.
    /// A change's values go in before its keys are deleted.
    pub fn insert<'v>(&self, values: impl Iterator<Item = &'v [u8]>) {
        let mut speller = Speller::new();
        let hashes: Vec<u64> =
            values.map(|value| self.store.0.hash(speller.spell(b"", value))).collect();
        for chunk in hashes.chunks(INSERT_AT_ONCE) {
            self.with(|contents| {
                for &hash in chunk {
                    contents.values += u64::from(!contents.bits.insert_hash(hash));
                }
            });
        }
    }

    /// Says that every value is in, so that the filter may answer. It has no effect on a filter
    /// that was invalidated since it began.
    pub fn complete(&self) {
        self.with(|contents| contents.complete = true);
    }

    /// Drops the contents, because they may lack a value.
    pub fn invalidate(&self) {
        let mut filters = self.store.0.filters.lock();
        let slot = &mut filters.slots[self.slot];
        (slot.bytes, slot.contents) = (0, None);
        self.store.0.memory.filters_use(filters.bytes() as usize);
    }

    /// Whether it holds more than it was sized for. It stays right, but says "absent" less often.
    pub fn is_full(&self) -> bool {
        self.with(|contents| contents.values > contents.capacity).unwrap_or(false)
    }

    /// About how many distinct values it holds. The count runs low in an overfull filter.
    pub fn values(&self) -> u64 {
        self.with(|contents| contents.values).unwrap_or(0)
    }

    fn with<T>(&self, action: impl FnOnce(&mut Contents) -> T) -> Option<T> {
        self.store.0.filters.lock().slots[self.slot].contents.as_mut().map(action)
    }
}
