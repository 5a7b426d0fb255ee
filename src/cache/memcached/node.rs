//! One Memcached server, and the connections to it that are free.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::time::Time;
use crate::cache::Error;
use crate::cache::health::{Health, Patience, within};
use crate::net::endpoint::Endpoint;
use crate::net::memcached::{Connection, Refusal};
use crate::schedule::Identity;

/// A connection stays with its server when the name moves on, so it is replaced this often.
const RENEW_AFTER: Duration = Duration::from_secs(10);

pub struct Node {
    pub address: Arc<str>,
    pub(super) endpoint: Endpoint,
    pub(super) health: Health,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    /// A connection that fails or is given up on is not put back, so replies stay in step.
    free: Vec<Connection>,
    /// When the pool was begun. A connection that was lent before that is not put back either.
    begun: Time,
    /// Who the server was then.
    id: Option<String>,
}

type Stats = HashMap<String, u64>;

impl Node {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        let (health, pool) = Default::default();
        Self { address: endpoint.to_string().into(), endpoint, health, pool }
    }

    /// Its keys are in memory alone, but its name may move to a server that has others.
    pub(super) async fn probe(&self) -> Result<Identity, Error> {
        let (now, mut is_empty) = (Time::now(), false);
        let known = {
            let pool = self.pool.lock();
            pool.id.clone().filter(|_| now < pool.begun + RENEW_AFTER)
        };
        let id = match known {
            Some(id) => id,
            None => {
                let mut link = within(self.connect()).await?;
                // A proxy may refuse `stats`, or hang up on it. A server that is only slow must not
                // pass for such a proxy, and so for another server.
                let stats = match within(stats(&mut link)).await {
                    Err(Error::Timeout) => return Err(Error::Timeout),
                    stats => stats.unwrap_or_default(),
                };
                let number = |name: &str| stats.get(name).copied().unwrap_or(0);
                let started = number("time").saturating_sub(number("uptime"));
                let id = format!("{}-{started}-{}", number("pid"), self.address);
                is_empty = stats.get("curr_items") == Some(&0);
                let free = Vec::from_iter((!stats.is_empty()).then_some(link));
                *self.pool.lock() = Pool { free, begun: Time::now(), id: Some(id.clone()) };
                id
            }
        };
        match self.exchange(b"version\r\n", 1, Patience::Unfailing).await?.remove(0) {
            reply if reply.starts_with("VERSION") => {
                Ok(Identity { id, is_empty, clock: now, ..Identity::default() })
            }
            reply => Err(Error::of_memcached(&reply)),
        }
    }

    /// Whether so many new connections lead to different servers, which in containers may have the
    /// same process id and start. One server's count of the bytes it has read grows with each question.
    pub async fn is_balanced(&self, times: usize) -> Result<bool, Error> {
        let (mut links, mut answers) = (Vec::new(), Vec::new());
        for _ in 0..times {
            links.push(within(self.connect()).await?);
        }
        for index in (0..times).chain(0..times) {
            let stats = within(stats(&mut links[index])).await?;
            answers.extend(stats.get("pid").copied().zip(stats.get("bytes_read").copied()));
        }
        Ok(answers.windows(2).any(|pair| pair[0].0 != pair[1].0 || pair[0].1 >= pair[1].1))
    }

    /// Sends commands that have `count` lines of replies in all.
    pub(super) async fn exchange(
        &self,
        commands: &[u8],
        count: usize,
        patience: Patience,
    ) -> Result<Vec<String>, Error> {
        let exchange = async {
            let (mut link, begun) = self.borrow().await?;
            let replies = link.exchange(commands, count).await?;
            if replies.iter().all(|reply| Refusal::of(reply).is_none()) {
                self.give_back(link, begun);
            }
            Ok(replies)
        };
        let result = self.health.watch(patience, exchange).await;
        result.inspect_err(|_| *self.pool.lock() = Pool { begun: Time::now(), ..Pool::default() })
    }

    /// A free connection or a new one, with the time at which its pool was begun.
    pub(super) async fn borrow(&self) -> Result<(Connection, Time), Error> {
        let (free, begun) = {
            let mut pool = self.pool.lock();
            (pool.free.pop(), pool.begun)
        };
        match free {
            Some(link) => Ok((link, begun)),
            None => Ok((self.connect().await?, begun)),
        }
    }

    pub(super) fn give_back(&self, link: Connection, begun: Time) {
        let mut pool = self.pool.lock();
        if pool.begun == begun {
            pool.free.push(link);
        }
    }

    pub(super) async fn connect(&self) -> Result<Connection, Error> {
        let login = self.endpoint.read_login().map_err(Error::login)?;
        let mut connection = Connection::new(self.endpoint.connect().await?);
        if !login.username.is_empty() {
            connection.log_in(&login).await?.map_err(|reply| Error::of_memcached(&reply))?;
        }
        Ok(connection)
    }
}

/// Those that are whole numbers.
async fn stats(link: &mut Connection) -> Result<Stats, Error> {
    /// Memcached has about a hundred.
    const MAX_LINES: usize = 10_000;
    let (mut stats, mut line) = (Stats::new(), link.ask(b"stats\r\n").await?);
    for _ in 0..MAX_LINES {
        let Some(stat) = line.strip_prefix("STAT ") else { break };
        let number =
            stat.split_once(' ').and_then(|(name, it)| Some((name.into(), it.parse().ok()?)));
        stats.extend(number);
        line = link.line().await?;
    }
    if line == "END" { Ok(stats) } else { Err(Error::of_memcached(&line)) }
}
