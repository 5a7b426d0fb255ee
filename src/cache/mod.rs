//! Performs actions and purges on Redis and Memcached, and reports each outcome. `redis` stays in
//! here.
//!
//! Only a reply confirms an action. After a timeout or any error the caller still owes it.

mod error;
mod health;
mod inspect;
mod memcached;
mod pace;
mod purge;
mod redis;
mod report;
mod settings;
mod shared;
pub mod words;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

pub use self::error::{Error, RefusalKind};
use self::health::Patience;
pub use self::inspect::Stored;
use self::memcached::Memcached;
pub use self::pace::Pace;
pub use self::purge::{Progress, Purged, Sweep};
pub use self::redis::{Node as RedisNode, Redis, StampFormat, Stamping};
use self::report::Item;
pub use self::report::{ERROR_REASONS, Report};
pub use self::settings::CacheSettings;
pub use self::shared::Shared;
use crate::base::time::Time;
use crate::model::actions::{Action, Actions};
use crate::model::pattern::Matcher;
use crate::net::url::Topology;
use crate::schedule::{Identity, Masters};
use crate::store::Voider;

/// Each server's address, and what it has said of itself.
type Answers = Vec<(String, Result<Identity, Error>)>;

/// A command for a cluster takes some hundred bytes, so a huge delete is sent in parts.
const ITEMS_AT_ONCE: usize = 8192;

pub struct Cache {
    pub settings: CacheSettings,
    pub servers: Servers,
    pub shared: Arc<Shared>,
    ignored: OnceLock<Option<Matcher>>,
    voider: OnceLock<Arc<Voider>>,
}

/// What one round of questions has shown.
pub struct Probe {
    pub masters: Masters,
    /// An error, unless all of them are fit for deletes.
    pub result: Result<(), Error>,
    pub stamping: Stamping,
}

/// How some actions are to be done.
#[derive(Clone, Copy)]
pub struct Manner {
    /// Where there are several servers, only a retry waits long for one of them.
    pub is_retry: bool,
    /// A counter may have gone back. It is then set to a value that it has never had.
    pub is_recovering: bool,
}

pub enum Servers {
    Redis(Box<Redis>),
    Memcached(Memcached),
}

impl Cache {
    pub fn new(settings: CacheSettings) -> Self {
        Self::sharing(Shared::new(&settings), settings)
    }

    /// It has connections of its own, and keeps to the cache's rates together with the others.
    pub fn sharing(shared: Arc<Shared>, settings: CacheSettings) -> Self {
        let servers = match settings.topology {
            Topology::Memcached => Servers::Memcached(Memcached::new(&settings)),
            Topology::Redis | Topology::Cluster | Topology::Sentinel { .. } => {
                Servers::Redis(Redis::new(settings.clone()).into())
            }
        };
        Self { shared, settings, servers, ignored: OnceLock::new(), voider: OnceLock::new() }
    }

    /// From now on, readers' claims on a key are voided before anything is done to it.
    pub fn void_with(&self, voider: &Arc<Voider>) {
        self.voider.get_or_init(|| voider.clone());
    }

    /// Asks Sentinel or the cluster where the keys are now. It returns false if so few have answered
    /// that a failover could go unseen.
    pub async fn discover(&self) -> Result<bool, Error> {
        match &self.servers {
            Servers::Redis(redis) => redis.discover().await,
            Servers::Memcached(_) => Ok(true),
        }
    }

    /// Asks each server who it is and, given their format, for its stamp.
    pub async fn probe(&self, stamps: Option<&StampFormat>) -> Probe {
        let (answers, stamping) = match &self.servers {
            Servers::Redis(redis) => match redis.probe(stamps).await {
                Ok(probed) => probed,
                Err(error) => {
                    let (masters, stamping) = Default::default();
                    return Probe { masters, result: Err(error), stamping };
                }
            },
            Servers::Memcached(memcached) => (memcached.probe().await, Stamping::default()),
        };
        let (mut masters, mut result) = (Masters::new(), Ok(()));
        for (address, answer) in answers {
            result = result.and(answer.as_ref().map(drop).map_err(|it| it.clone().at(&address)));
            masters.insert(address, answer.ok());
        }
        Probe { masters, result, stamping }
    }

    pub async fn perform(&self, actions: &[Arc<Actions>], manner: Manner) -> Report {
        self.voider.get().inspect(|voider| voider.before_actions(actions, Time::now()));
        let patience = match (self.has_shards(), manner.is_retry) {
            (false, _) => Patience::Unfailing,
            (true, true) => Patience::Full,
            (true, false) => Patience::Brief,
        };
        let (mut all, mut report) = (Item::all(actions), Report::new(actions, self.has_shards()));
        loop {
            let mut items: Vec<_> = all.by_ref().take(ITEMS_AT_ONCE).collect();
            if items.is_empty() || report.is_outage() {
                return report;
            }
            let repeats = self.take_repeats(&mut items);
            self.perform_items(&items, patience, manner, &mut report).await;
            // If the first of its kind is not done, that one stays owed, and stands for them all.
            repeats.iter().for_each(|item| report.confirm(item));
            [items, repeats].iter().for_each(|items| report.count_done(items));
        }
    }

    /// A hot row asks for the same thing again and again. That is worth finding out where each time
    /// would use up the cache's rate, or would walk a tag.
    fn take_repeats<'a>(&self, items: &mut Vec<Item<'a>>) -> Vec<Item<'a>> {
        let (mut seen, has_rate) = (HashSet::new(), self.settings.delete_rate.is_some());
        let is_repeat = |item: &mut Item<'a>| {
            (has_rate || item.actions.action == Action::Tag) && !seen.insert(item.effect())
        };
        items.extract_if(.., is_repeat).collect()
    }

    async fn perform_items(
        &self,
        items: &[Item<'_>],
        patience: Patience,
        manner: Manner,
        report: &mut Report,
    ) {
        for step in items.chunks(self.shared.deletes.step()) {
            self.shared.deletes.wait(step.len()).await;
            for items in step.chunk_by(|a, b| a.actions.action == b.actions.action) {
                match &self.servers {
                    Servers::Redis(redis) => {
                        let members = (&self.shared.deletes, self.voider.get().map(Arc::as_ref));
                        redis.perform(items, patience, manner.is_recovering, members, report).await
                    }
                    Servers::Memcached(memcached) => {
                        memcached.perform(items, patience, manner.is_recovering, report).await
                    }
                }
                if report.is_outage() {
                    return;
                }
            }
        }
    }

    fn has_shards(&self) -> bool {
        match self.settings.topology {
            Topology::Cluster => true,
            Topology::Memcached => self.settings.servers.len() > 1,
            Topology::Redis | Topology::Sentinel { .. } => false,
        }
    }
}

/// What a generation counter starts at. Starting at 1 again would revive old entries, and nothing
/// is bumped every microsecond.
fn fresh_generation() -> u64 {
    Time::now().0
}
