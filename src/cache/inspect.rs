//! Lists a cache's keys and reads its values, for the audit. Nothing here writes.

use std::collections::VecDeque;
use std::sync::Arc;

use super::memcached::Share;
use super::redis::{Node, is_stamp_key};
use super::{Cache, Error, Servers};
use crate::model::glob;
use crate::model::keys::Name;
use crate::model::pattern::{Effect, Matcher, Pattern};

/// A larger value is not read.
pub(super) const MAX_VALUE: usize = 1 << 20;
/// For all the values that are read at once.
pub(super) const MAX_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Stored {
    Absent,
    Bytes(Vec<u8>),
    /// In the order of its fields.
    Hash(Vec<(Vec<u8>, Vec<u8>)>),
    /// It is too large, or is neither a string nor a hash, or the account may not read it.
    Unreadable,
}

/// A pass over the names of all keys, whatever their prefix. It can meet a key twice.
pub struct Listing<'a> {
    cache: &'a Cache,
    /// The servers that are not finished.
    left: VecDeque<Cursor>,
    servers: usize,
}

enum Cursor {
    Redis(Arc<Node>, u64),
    /// A node's place in the list, and the share of its keys that is at hand, or else is next.
    Memcached {
        node: usize,
        share: Share,
        is_dumped: bool,
    },
}

impl Cache {
    pub async fn list(&self) -> Result<Listing<'_>, Error> {
        self.discover().await?;
        let left: VecDeque<_> = match &self.servers {
            Servers::Redis(redis) => {
                redis.masters().await?.into_iter().map(|it| Cursor::Redis(it, 0)).collect()
            }
            Servers::Memcached(memcached) => (0..memcached.nodes.len())
                .map(|node| Cursor::Memcached { node, share: Share::first(), is_dumped: false })
                .collect(),
        };
        Ok(Listing { cache: self, servers: left.len(), left })
    }

    /// It does not count as a use of the keys, where the server can tell the difference. It is `None`
    /// if the values are too large together, which one value never is.
    pub async fn read(&self, names: &[&Name]) -> Result<Option<Vec<Stored>>, Error> {
        let whole = |name: &&Name| Name { key: self.whole(&name.key), field: name.field.clone() };
        let names = Vec::from_iter(names.iter().map(whole));
        match &self.servers {
            Servers::Redis(redis) => redis.read(&names).await,
            Servers::Memcached(memcached) => memcached.read(&names).await,
        }
    }

    /// Whether the key is there. `None` if the account may not ask.
    pub async fn has(&self, key: &[u8]) -> Result<Option<bool>, Error> {
        let whole = self.whole(key);
        match &self.servers {
            Servers::Redis(redis) => redis.has(&whole).await,
            Servers::Memcached(memcached) => {
                let values = memcached.read(&[Name::of_key(whole)]).await?;
                Ok(values.map(|values| values != [Stored::Absent]))
            }
        }
    }

    /// Some of the names of a hash's fields, and the cursor for more, which starts and ends at 0.
    pub async fn fields(&self, key: &[u8], cursor: u64) -> Result<(u64, Vec<Vec<u8>>), Error> {
        match &self.servers {
            Servers::Redis(redis) => redis.fields(&self.whole(key), cursor).await,
            Servers::Memcached(_) => Ok((0, Vec::new())),
        }
    }

    /// Whether a glob in `ignore` fits the key, with its prefix or without.
    pub fn ignores(&self, whole: &[u8]) -> bool {
        let matcher = self.ignored.get_or_init(|| {
            let globs = self.settings.ignore.iter().filter_map(|it| glob::pieces(it.as_bytes()));
            Matcher::new(&Vec::from_iter(globs.map(|it| Pattern::of(it, Effect::Delete)))).ok()
        });
        let mut keys =
            [whole].into_iter().chain(whole.strip_prefix(self.settings.prefix.as_bytes()));
        matcher.as_ref().is_some_and(|matcher| keys.any(|key| matcher.matches(key)))
    }

    pub fn whole(&self, key: &[u8]) -> Vec<u8> {
        [self.settings.prefix.as_bytes(), key].concat()
    }
}

impl Listing<'_> {
    /// About `count` whole keys, without binsweep's own. `None` at the end.
    pub async fn next(&mut self, count: usize) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let Some(cursor) = self.left.pop_front() else { return Ok(None) };
        let mut keys = match (cursor, &self.cache.servers) {
            // The masters take turns, so that a part of the pass is a fair sample.
            (Cursor::Redis(master, cursor), _) => {
                let page = master.list(cursor, count).await;
                let (cursor, keys) = page.map_err(|error| error.at(&master.address))?;
                self.left.extend((cursor != 0).then_some(Cursor::Redis(master, cursor)));
                keys
            }
            (Cursor::Memcached { node, mut share, is_dumped }, Servers::Memcached(memcached)) => {
                if !is_dumped {
                    let server = &memcached.nodes[node];
                    server
                        .dump(&mut share, |_| true)
                        .await
                        .map_err(|error| error.at(&server.address))?;
                }
                let keys = share.keys.split_off(share.keys.len().saturating_sub(count));
                let is_dumped = !share.keys.is_empty();
                if let Some(share) = if is_dumped { Some(share) } else { share.next() } {
                    self.left.push_front(Cursor::Memcached { node, share, is_dumped });
                }
                keys
            }
            (Cursor::Memcached { .. }, Servers::Redis(_)) => unreachable!("a cache keeps its kind"),
        };
        keys.retain(|key| !is_stamp_key(key) && !self.cache.settings.leaves_to_other_prefix(key));
        Ok(Some(keys))
    }

    pub fn is_over(&self) -> bool {
        self.left.is_empty()
    }

    /// From 0 to 1.
    pub fn done(&self) -> f64 {
        let left = self.left.iter().map(|cursor| match cursor {
            // The cursor counts up in reversed bits.
            Cursor::Redis(_, cursor) => 1.0 - cursor.reverse_bits() as f64 / u64::MAX as f64,
            Cursor::Memcached { .. } => 1.0,
        });
        1.0 - left.sum::<f64>() / self.servers.max(1) as f64
    }
}
