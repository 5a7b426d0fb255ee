//! Several ways to cache the same rows, each under its own prefix.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use binsweep::reader::{Reader, Source};
use mysql_async::prelude::Queryable;
use mysql_async::{OptsBuilder, Pool, PoolConstraints, PoolOpts};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue};
use tokio::time::sleep;

use super::DELAY;
use super::claims::{CLAIM_LASTS, Store};
use super::site::Site;

const RETRY: Duration = Duration::from_millis(100);

/// Redis checks the deadline, since a fill can wait in a paused server's socket. The time that it
/// adds to the value later tells a late fill from one that a snapshot brought back.
const FILL: &str = "
    local time = redis.call('TIME')
    local now = time[1] .. string.format('%06d', time[2])
    if tonumber(now) > tonumber(ARGV[2]) then return 0 end
    redis.call('SET', KEYS[1], ARGV[1] .. '@' .. now)
    return now";
const DELETE: &str = "redis.call('DEL', KEYS[1]) return redis.call('TIME')";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    /// The writer deletes after its commit.
    OneDelete,
    /// It deletes again after `DELAY`.
    Timer,
    /// binsweep deletes, and readers know nothing of it.
    Swept,
    /// binsweep deletes, and readers use its library.
    Leased,
    /// binsweep deletes, and readers that are often slow fill under a claim.
    Claimed,
    /// As `Leased`, on a Redis behind Sentinel.
    Sentinel,
    /// As `Leased`, on a Redis Cluster.
    Cluster,
}

/// One for each scheme, in the order of `Scheme::ALL`.
pub type Each<T> = [T; Scheme::ALL.len()];

impl Scheme {
    pub const ALL: [Self; 7] = {
        use Scheme::*;
        [OneDelete, Timer, Swept, Leased, Claimed, Sentinel, Cluster]
    };

    pub fn key(self, id: u32) -> String {
        let prefixes = ["once", "timer", "swept", "leased", "claimed", "sentinel", "cluster"];
        format!("{}:{id}", prefixes[self as usize])
    }

    pub fn uses_binsweep(self) -> bool {
        !matches!(self, Self::OneDelete | Self::Timer)
    }
}

/// What a key holds.
pub struct Entry {
    /// `None` if it says that there is no such row.
    pub version: Option<u32>,
    /// In microseconds, on Redis's clock. The library does not record it.
    pub filled: Option<u64>,
}

impl Entry {
    /// `None` for a lease.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with(b"\xffbs:lease:") {
            return None;
        }
        let text = str::from_utf8(bytes.strip_prefix(b"\xffbs:").unwrap_or(bytes)).unwrap();
        let (version, filled) = text.split_once('@').map_or((text, None), |it| (it.0, Some(it.1)));
        Some(Self {
            version: (version != "none").then(|| version.parse().unwrap()),
            filled: filled.map(|time| time.parse().unwrap()),
        })
    }
}

/// The application's connections, which no fault of the network reaches.
pub struct Application {
    primary: Pool,
    replica: Pool,
    redis: redis::Client,
    connection: Mutex<Option<MultiplexedConnection>>,
    readers: HashMap<Scheme, Reader>,
    store: Store,
    fills: Each<AtomicU64>,
    /// The times of fills whose claim was void, and which their reader has therefore deleted.
    taken_back: Mutex<HashSet<u64>>,
    /// When Redis last carried out a writer's delete.
    deleted: Mutex<HashMap<(Scheme, u32), u64>>,
}

impl Application {
    pub fn new(site: &Site) -> Self {
        let [primary, replica] = [&site.writes, &site.reads].map(|proxy| {
            let options =
                OptsBuilder::from_opts(&*format!("mysql://root@{}", proxy.port.address()));
            let size = PoolConstraints::new(40, 40).unwrap();
            let pool = PoolOpts::new().with_reset_connection(false).with_constraints(size);
            Pool::new(options.prefer_socket(false).pool_opts(pool))
        });
        let (url, store) = (site.redis.lock().unwrap().url(), site.store.port.address());
        let caches = [
            (Scheme::Leased, url.clone()),
            (Scheme::Sentinel, site.sentinel.lock().unwrap().url()),
            (Scheme::Cluster, site.cluster.lock().unwrap().url()),
        ];
        let readers = caches.map(|(scheme, url)| {
            // No value expires, so a stale one stays to be found.
            let reader = Reader::builder(&url, &store)
                .ttl(None)
                .not_found_ttl(Duration::from_secs(7 * 86_400));
            (scheme, reader.build().unwrap())
        });
        Self {
            primary,
            replica,
            redis: redis::Client::open(url).unwrap(),
            connection: Mutex::default(),
            readers: readers.into(),
            store: Store::new(store),
            fills: Default::default(),
            taken_back: Mutex::default(),
            deleted: Mutex::default(),
        }
    }

    pub fn fills(&self, scheme: Scheme) -> u64 {
        match self.readers.get(&scheme) {
            Some(reader) => reader.stats().fills,
            None => self.fills[scheme as usize].load(Relaxed),
        }
    }

    pub fn took_back(&self, filled: u64) -> bool {
        self.taken_back.lock().unwrap().contains(&filled)
    }

    pub fn void_fills(&self) -> usize {
        self.taken_back.lock().unwrap().len()
    }

    pub fn last_delete(&self, scheme: Scheme, id: u32) -> Option<u64> {
        self.deleted.lock().unwrap().get(&(scheme, id)).copied()
    }

    /// Repeats the statement until it is confirmed, so that no commit goes without its deletes.
    pub async fn commit(&self, sql: &str) {
        while async { self.primary.get_conn().await?.query_drop(sql).await }.await.is_err() {
            sleep(RETRY).await;
        }
    }

    /// What a writer does after its commit, in the schemes without binsweep.
    pub async fn invalidate(&self, id: u32) {
        tokio::join!(self.delete(Scheme::OneDelete, id), async {
            self.delete(Scheme::Timer, id).await;
            sleep(DELAY).await;
            self.delete(Scheme::Timer, id).await;
        });
    }

    async fn delete(&self, scheme: Scheme, id: u32) {
        let mut command = redis::cmd("EVAL");
        command.arg(DELETE).arg(1).arg(scheme.key(id));
        loop {
            if let Some((seconds, micros)) = self.ask::<(u64, u64)>(&command).await {
                let mut deleted = self.deleted.lock().unwrap();
                let last = deleted.entry((scheme, id)).or_default();
                return *last = (seconds * 1_000_000 + micros).max(*last);
            }
            sleep(RETRY).await;
        }
    }

    /// A read that fails is not repeated. Only a reader with a claim heeds `is_slow`.
    pub async fn read(&self, scheme: Scheme, id: u32, is_slow: bool) {
        let key = scheme.key(id);
        if let Some(reader) = self.readers.get(&scheme) {
            reader.get(&key, |source| self.load(source, id)).await.ok();
        } else if self.ask(redis::cmd("GET").arg(&key)).await == Some(redis::Value::Nil) {
            if scheme == Scheme::Claimed {
                return self.fill_under_a_claim(id, is_slow).await;
            }
            let deadline = now() + DELAY.mul_f64(0.9);
            let Ok(row) = self.load(Source::Replica, id).await else { return };
            self.fill(scheme, id, row, deadline).await;
        }
    }

    async fn fill_under_a_claim(&self, id: u32, is_slow: bool) {
        let (scheme, deadline) = (Scheme::Claimed, now() + CLAIM_LASTS.mul_f64(0.9));
        let Some(claim) = self.store.claim(&scheme.key(id)).await else { return };
        let source = if claim.is_marked { Source::Primary } else { Source::Replica };
        let Ok(row) = self.load(source, id).await else {
            self.store.confirm(claim).await;
            return;
        };
        if is_slow {
            sleep(DELAY * 3).await;
        }
        let filled = self.fill(scheme, id, row, deadline).await;
        // With no reply the fill may still land. The claim stays, so that a last delete can follow.
        if filled.is_none() || !self.store.confirm(claim).await {
            self.delete(scheme, id).await;
            self.taken_back.lock().unwrap().extend(filled);
        }
    }

    /// Returns the time of the fill, which is 0 if it came too late, or `None` for no reply.
    async fn fill(
        &self,
        scheme: Scheme,
        id: u32,
        row: Option<Vec<u8>>,
        deadline: Duration,
    ) -> Option<u64> {
        let mut fill = redis::cmd("EVAL");
        fill.arg(FILL).arg(1).arg(scheme.key(id)).arg(row.unwrap_or(b"none".into()));
        let filled = self.ask(fill.arg(deadline.as_micros() as u64)).await;
        self.fills[scheme as usize].fetch_add((filled > Some(0)).into(), Relaxed);
        filled
    }

    async fn load(&self, source: Source, id: u32) -> mysql_async::Result<Option<Vec<u8>>> {
        let pool = if source == Source::Primary { &self.primary } else { &self.replica };
        let sql = format!("SELECT version FROM shop.items WHERE id = {id}");
        pool.get_conn().await?.query_first(sql).await
    }

    async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Option<T> {
        let kept = self.connection.lock().unwrap().clone();
        let mut connection = match kept {
            Some(connection) => connection,
            None => self.redis.get_multiplexed_async_connection().await.ok()?,
        };
        let reply = command.query_async(&mut connection).await.ok();
        *self.connection.lock().unwrap() = reply.is_some().then_some(connection);
        reply
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}
