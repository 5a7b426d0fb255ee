//! Keeps one stamp on each master.
//!
//! A stamp says that the server has had some deletes. So it is written only by the connection that
//! has just shown who that server is, and never by a new one, which could lead to another.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::Value;

use super::Redis;
use super::discovery::Map;
use super::node::{Link, Node, checked, parsed};
use crate::base::time::Time;
use crate::cache::health::Patience;
use crate::cache::{Error, RefusalKind};
use crate::net::cluster::slot;
use crate::schedule::Stamp;

/// What follows the cache's prefix in every stamp's key. No purge takes these.
const STAMP_KEYS: &str = "binsweep:stamp:";
/// How many numbers are tried in a key. Only a master with very few slots gets none of them.
const MAX_NUMBER: u32 = 4096;
/// An account that may not have a stamp is not asked again for this long.
const REFUSED_FOR: Duration = Duration::from_secs(60);

/// Which stamps are this deployment's, and how they are read.
pub struct StampFormat {
    /// The end of their key.
    pub name: String,
    pub decode: fn(&[u8]) -> Option<Stamp>,
}

/// The servers that one look has found, each with its stamp's key and the look's own connection.
#[derive(Default)]
pub struct Stamping(pub(super) Vec<(Arc<Node>, String, Link)>);

/// What is known of one server's stamp.
#[derive(Default)]
pub struct StampMemory {
    /// The key and the value that it has last confirmed.
    written: Option<(String, Vec<u8>)>,
    has_been_read: bool,
    /// A read has failed for a reason that may pass.
    has_failed: bool,
    refused_until: Time,
}

/// What a server holds under the stamp's key. The flags are those of an `Identity`.
#[derive(Clone, Default)]
pub struct Found {
    pub value: Option<Vec<u8>>,
    pub has_gone_back: bool,
    pub is_late: bool,
}

/// Whether a key is a stamp, of this deployment or of one with another prefix.
pub fn is_stamp_key(key: &[u8]) -> bool {
    memchr::memmem::find(key, STAMP_KEYS.as_bytes()).is_some()
}

impl Redis {
    pub fn stamp_key(&self, name: &str) -> String {
        format!("{}{STAMP_KEYS}{name}", self.settings.prefix)
    }

    /// By master. In a cluster, each key ends in the first number that puts it in that master's slots.
    pub(super) async fn stamp_keys(&self, map: &Map, name: &str) -> Vec<Option<String>> {
        let key = self.stamp_key(name);
        if !self.is_cluster() {
            return vec![Some(key)];
        }
        let mut keys = vec![None; map.masters.len()];
        for key in (0..MAX_NUMBER).map(|number| format!("{key}:{number}")) {
            let owner = map.slots.owner(slot(key.as_bytes()));
            let index =
                owner.and_then(|it| map.masters.iter().position(|own| Arc::ptr_eq(own, it)));
            index.inspect(|&index| _ = keys[index].get_or_insert(key));
            if keys.iter().all(Option::is_some) {
                break;
            }
        }
        // A stamp that has moved with its slot would grow old, and could be believed one day.
        let now: Vec<_> = keys.iter().flatten().cloned().collect();
        let before = std::mem::replace(&mut *self.stamp_keys.lock(), now.clone());
        let left = before.iter().filter(|key| !now.contains(key));
        let removals: Vec<_> = left.map(|key| self.request("UNLINK", key.as_bytes())).collect();
        self.run(&removals, Patience::Brief).await;
        keys
    }
}

impl StampMemory {
    pub(super) fn is_wanted(&self) -> bool {
        self.refused_until <= Time::now()
    }

    pub(super) fn is_being_written(&self) -> bool {
        self.written.is_some()
    }

    /// Takes the reply to a `GET` of `key`. `None` if this server cannot have a stamp now.
    pub(super) fn hear(
        &mut self,
        key: &str,
        reply: Value,
        is_new_server: bool,
    ) -> Result<Option<Found>, Error> {
        let error = match checked(reply).and_then(parsed::<Option<Vec<u8>>>) {
            Ok(value) => {
                self.has_been_read = true;
                let last = self.written.as_ref().filter(|(own, _)| own == key).map(|(_, it)| it);
                let has_gone_back = last.zip(value.as_ref()).is_some_and(|(a, b)| a != b);
                let is_late = std::mem::take(&mut self.has_failed);
                return Ok(Some(Found { value, has_gone_back, is_late }));
            }
            Err(error) => error,
        };
        match error {
            // A node that has just started serves no slot yet, and its stamp is worth waiting for.
            Error::Refused(RefusalKind::OtherNode, _) if is_new_server => return Err(error),
            Error::Refused(RefusalKind::OtherNode | RefusalKind::Moving, _) => {}
            // A proxy says this when the server behind it is away.
            Error::Refused(RefusalKind::Other, _) if self.has_been_read => return Err(error),
            // It may also be how this server refuses every `GET`, which must not make it count as down.
            Error::Refused(RefusalKind::Other, _) => self.has_failed = true,
            _ => self.refuse(),
        }
        self.written = None;
        Ok(None)
    }

    fn refuse(&mut self) {
        *self = Self { refused_until: Time::now() + REFUSED_FOR, ..Self::default() };
    }
}

impl Stamping {
    /// `value` must differ from every earlier one.
    pub async fn write(self, value: &[u8]) {
        let writes = self.0.into_iter().map(|(node, key, link)| write(node, key, link, value));
        join_all(writes.collect::<Vec<_>>()).await;
    }
}

async fn write(node: Arc<Node>, key: String, mut link: Link, value: &[u8]) {
    let renewed = node.renew().await;
    let result = link.ask::<()>(redis::cmd("SET").arg(&key).arg(value)).await;
    // A server that has this value has all that the old connection has done, too.
    if let Some(mut new) = renewed.filter(|_| !matches!(result, Err(Error::Refused(..)))) {
        let found = new.ask::<Vec<u8>>(redis::cmd("GET").arg(&key)).await;
        if !found.is_ok_and(|found| found == value) {
            node.memory.lock().lose_track();
        }
    }
    node.memory.lock().stamp.written = result.is_ok().then(|| (key.clone(), value.into()));
    if result.is_err_and(|error| {
        [RefusalKind::KeyForbidden, RefusalKind::CommandUnavailable, RefusalKind::OutOfMemory]
            .into_iter()
            .any(|kind| error.is(kind))
    }) {
        // An old stamp would make the next failover replay all that came after it.
        link.ask::<()>(redis::cmd("UNLINK").arg(&key)).await.ok();
        node.memory.lock().stamp.refuse();
    }
}
