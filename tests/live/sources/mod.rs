//! Several primaries in one file.

mod auditing;
mod checkpoints;
mod commands;
mod following;
mod groups;

use serde_json::Value;

use crate::rig::{SHOP, USERS, set, unknown_reasons};
use crate::support::daemon::Daemon;
use crate::support::mysql::Mysql;
use crate::support::redis::Redis;
use crate::support::wait_until;

/// Two primaries with a `shop.users` each: `eu` has the ids 1 to 3, and `us` 11 to 13.
struct Shards {
    eu: Mysql,
    us: Mysql,
    redis: Redis,
}

impl Shards {
    fn start() -> Self {
        let [eu, us] = Mysql::start_several(&[]);
        Self::on(eu, us)
    }

    fn on(eu: Mysql, us: Mysql) -> Self {
        eu.run(SHOP);
        us.run(&format!("{SHOP}; UPDATE shop.users SET id = id + 10"));
        Self { eu, us, redis: Redis::start() }
    }

    /// `sources` are the file's first sections.
    fn file(&self, sources: &str, rules: &str) -> String {
        let cache = self.redis.url();
        format!(
            "{sources}[second_delete]\ndelay = '50ms'\n\
             [cache.main]\nurl = '{cache}'\npurge_interval = '10ms'\n{rules}"
        )
    }

    fn both(&self) -> String {
        section("eu", &self.eu) + &section("us", &self.us)
    }

    /// It is not yet started.
    fn daemon(&self) -> Daemon {
        Daemon::new(&self.file(&self.both(), USERS))
    }

    /// Keeps the checkpoints in a table on `eu`.
    fn share_state<'a>(&self, daemon: &'a mut Daemon) -> &'a mut Daemon {
        daemon.set("state.table", "binsweep.state").set("state.name", "shop");
        daemon.set("state.url", self.eu.url())
    }

    /// Caches a user, and then changes the row on the primary that has it.
    fn change(&self, id: u32) {
        self.redis.fill([format!("user:{id}")]);
        let primary = if id < 10 { &self.eu } else { &self.us };
        primary.run(&format!("UPDATE shop.users SET name = UUID() WHERE id = {id}"));
    }

    #[track_caller]
    fn wait_until_deleted(&self, id: u32) {
        wait_until(&format!("user:{id} is deleted"), || !self.redis.has(&format!("user:{id}")));
    }

    /// Waits until nothing is owed, and checks what is left and that nothing was purged or replayed.
    #[track_caller]
    fn expect_only(&self, daemon: &Daemon, kept: &[&str]) {
        wait_until("only the keys of unchanged rows are left", || {
            self.redis.keys().is_subset(&set(kept))
        });
        daemon.wait_until_sure();
        self.redis.wait_for_new_stamp();
        wait_until("nothing is owed", || {
            let owed =
                ["binsweep_oldest_owed_seconds", "binsweep_owed_purges", "binsweep_owed_replays"];
            owed.iter().all(|name| daemon.metric(name, &[]) == 0.0)
        });
        assert_eq!((self.redis.keys(), unknown_reasons(daemon)), (set(kept), set([""; 0])));
        assert_eq!(daemon.cache_replays(), 0.0);
    }
}

fn section(name: &str, primary: &Mysql) -> String {
    format!("[sources.{name}]\nurl = '{}'\n", primary.url())
}

/// Waits for a problem of this kind that names just these sources.
#[track_caller]
fn wait_for_problem(daemon: &Daemon, kind: &str, sources: &[&str], phrase: &str) {
    wait_until("the daemon listens", || daemon.get("/status").is_some());
    wait_until(&format!("{sources:?} have {kind}: {phrase}"), || {
        daemon.status()["problems"].as_array().unwrap().iter().any(|it| {
            it["kind"] == kind
                && it["sources"] == Value::from(sources)
                && it["message"].as_str().unwrap().contains(phrase)
        })
    });
}
