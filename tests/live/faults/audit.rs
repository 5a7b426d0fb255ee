//! Compares every cached value with the primary.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::load::Load;
use super::schemes::{Each, Entry, Scheme};
use super::site::Site;
use crate::support::cluster::Cluster;
use crate::support::redis::Redis;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// It was filled after its writer's last delete.
    Refilled,
    /// It was filled before that delete, so a snapshot has brought it back.
    Restored,
    /// Its deletes are binsweep's, whose times are not known here.
    Unknown,
}

#[derive(Default)]
pub struct Findings {
    pub compared: usize,
    /// By id.
    pub stale: BTreeMap<u32, Cause>,
    /// Void fills that a snapshot has brought back, which docs/claims.md names as a limit.
    pub beyond_claims: BTreeSet<u32>,
}

pub fn compare(site: &Site, load: &Load) -> Each<Findings> {
    let (limit, application) = (load.id_limit(), &load.shared.application);
    let sql = format!("SELECT id, version FROM shop.items WHERE id < {limit}");
    let rows = site.primary.lock().unwrap().session().try_rows(sql).unwrap();
    let versions: HashMap<u32, u32> = rows.into_iter().map(mysql_async::from_row).collect();
    Scheme::ALL.map(|scheme| {
        let mut findings = Findings::default();
        for (id, entry) in cached(site, scheme, (0..limit).collect()) {
            findings.compared += 1;
            if entry.version == versions.get(&id).copied() {
                continue;
            }
            if entry.filled.is_some_and(|it| scheme == Scheme::Claimed && application.took_back(it))
            {
                findings.beyond_claims.insert(id);
                continue;
            }
            let cause = match entry.filled.zip(application.last_delete(scheme, id)) {
                _ if scheme.uses_binsweep() => Cause::Unknown,
                Some((filled, deleted)) if filled < deleted => Cause::Restored,
                Some(_) => Cause::Refilled,
                None => Cause::Unknown,
            };
            findings.stale.insert(id, cause);
        }
        findings
    })
}

fn cached(site: &Site, scheme: Scheme, ids: Vec<u32>) -> Vec<(u32, Entry)> {
    let get = |redis: &Redis, ids: Vec<u32>| {
        let mut gets = redis::pipe();
        ids.iter().for_each(|&id| _ = gets.get(scheme.key(id)));
        let values: Vec<Option<Vec<u8>>> = gets.query(&mut redis.connection()).unwrap();
        let entries = ids.into_iter().zip(values);
        entries.filter_map(|(id, value)| Some((id, Entry::parse(&value?)?))).collect::<Vec<_>>()
    };
    match scheme {
        Scheme::Sentinel => {
            let group = site.sentinel.lock().unwrap();
            get(&group.nodes[group.master()], ids)
        }
        Scheme::Cluster => {
            let cluster = site.cluster.lock().unwrap();
            let of_shard = |shard| {
                let ids = ids.iter().filter(|&&id| Cluster::shard_of(&scheme.key(id)) == shard);
                get(&cluster.nodes[cluster.master_of(shard)], ids.copied().collect())
            };
            (0..3).flat_map(of_shard).collect()
        }
        _ => get(&site.redis.lock().unwrap(), ids),
    }
}
