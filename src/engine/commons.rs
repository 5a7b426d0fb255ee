//! What the sources of one process have in common: the store, and the limits of each cache.

use std::sync::Arc;

use crate::audit::Watchlist;
use crate::cache::{self, CacheSettings};
use crate::store::{Store, Voider};

/// One source's handle to them.
#[derive(Clone)]
pub struct Commons {
    /// The source's place among those of the process.
    pub index: usize,
    pub store: Store,
    /// By cache.
    pub caches: Arc<[CacheCommons]>,
}

pub struct CacheCommons {
    pub limits: Arc<cache::Shared>,
    /// By source. Each sends the last deletes for the claims that it has voided.
    voiders: Vec<Arc<Voider>>,
    pub watchlist: Arc<Watchlist>,
}

impl Commons {
    /// The first source's handle.
    pub fn new(sources: usize, caches: &[CacheSettings], store_memory: u64) -> Self {
        let store = Store::shared_by(sources, store_memory);
        let cache = |settings: &CacheSettings| CacheCommons {
            limits: cache::Shared::new(settings),
            voiders: (0..sources)
                .map(|_| Voider::new(store.clone(), settings.prefix.clone()).into())
                .collect(),
            watchlist: Watchlist::new(sources).into(),
        };
        Self { index: 0, caches: caches.iter().map(cache).collect(), store }
    }

    /// No reader asks a command's store, so it needs no room for marks.
    pub fn for_command(sources: usize, caches: &[CacheSettings]) -> Self {
        Self::new(sources, caches, 0)
    }

    pub fn for_source(&self, index: usize) -> Self {
        Self { index, store: self.store.for_source(index), caches: self.caches.clone() }
    }

    /// This source's, by cache.
    pub fn voiders(&self) -> Vec<Arc<Voider>> {
        self.caches.iter().map(|cache| cache.voiders[self.index].clone()).collect()
    }
}
