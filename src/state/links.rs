//! Connections to the state table's server, which several rows may share.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::net::endpoint::Endpoint;
use crate::source::client::{Connection, Error, Row};

/// Connections are made anew this often. An old one stays with its server when the name moves on.
const REFRESH: Duration = Duration::from_secs(5);
/// Each source has three rows in use, and a server allows 151 connections by default.
const MAX_CONNECTIONS: usize = 8;

/// Clones share the connections, so all of them must be used on one runtime.
#[derive(Clone)]
pub struct Links(Arc<Shared>);

struct Shared {
    /// Each with the time when it was opened.
    idle: Mutex<Vec<(Connection, Instant)>>,
    turns: Semaphore,
}

impl Default for Links {
    fn default() -> Self {
        Self(Arc::new(Shared { idle: Mutex::default(), turns: Semaphore::new(MAX_CONNECTIONS) }))
    }
}

impl Links {
    /// With the number of rows that it changed. A connection that fails is not used again.
    pub async fn query(
        &self,
        endpoint: &Endpoint,
        sql: &str,
        patience: Duration,
    ) -> Result<(Vec<Row>, u64), Error> {
        let _turn = self.0.turns.acquire().await;
        self.close_older_than(REFRESH).await;
        let idle = self.0.idle.lock().pop();
        let (mut connection, opened) = match idle {
            Some(link) => link,
            None => (Connection::open(endpoint).await?, Instant::now()),
        };
        connection.patience = patience.min(REFRESH);
        let (rows, changed) = (connection.rows(sql).await?, connection.changed_rows());
        self.0.idle.lock().push((connection, opened));
        Ok((rows, changed))
    }

    pub async fn close(&self) {
        self.close_older_than(Duration::ZERO).await;
    }

    async fn close_older_than(&self, age: Duration) {
        let old = Vec::from_iter(self.0.idle.lock().extract_if(.., |it| it.1.elapsed() >= age));
        for (connection, _) in old {
            connection.close().await;
        }
    }
}

/// They are no part of what the settings say.
impl PartialEq for Links {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Links {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Links")
    }
}
