//! Waits until binsweep says that it has done its work.

use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use redis::InfoDict;
use serde_json::{Value, json};

use super::site::{Site, status};
use crate::support::mysql::{Mysql, Session, is_mariadb};
use crate::support::{PATIENCE, wait_until, wait_within};

impl Site {
    /// Waits until the checkpoint has passed every write so far, whose work may only be parked.
    pub fn wait_until_checkpointed(&self) {
        let primary = self.primary.lock().unwrap();
        let (end, mut session) = (End::of(&primary), primary.session());
        wait_until("the checkpoint has moved", || {
            thread::sleep(Duration::from_millis(100));
            end.is_passed_by(&checkpoint(&mut session))
        });
    }

    /// Waits until binsweep claims to owe nothing. Writes must have stopped.
    pub fn wait_until_recovered(&self) {
        let primary = self.primary.lock().unwrap();
        self.replica.lock().unwrap().catch_up_with(&primary);
        let (end, mut session, mut run_ids) = (End::of(&primary), primary.session(), Vec::new());
        self.for_each_master(|master| {
            let info: InfoDict = master.command(&["INFO", "server"]);
            run_ids.push(info.get::<String>("run_id").unwrap());
        });
        wait_within(PATIENCE * 2, "the daemons have recovered", || {
            thread::sleep(Duration::from_millis(200));
            let statuses = self.daemons.each_ref().map(|it| status(&mut it.lock().unwrap()));
            let leaders: Vec<_> = statuses.iter().filter(|it| it["role"] == "leader").collect();
            let [leader] = leaders[..] else { return false };
            let (saved, broker) = (checkpoint(&mut session), &leader["broker"]);
            let each = |part: &str| saved[part].as_object().into_iter().flat_map(|it| it.values());
            end.is_passed_by(&saved)
                // Until it has seen a restarted Redis, it cannot know that it owes a replay.
                && run_ids.iter().all(|run_id| saved["caches"].to_string().contains(run_id))
                && saved["replays"] == json!([])
                && each("replicas").all(|replica| replica["left_out_from"].is_null())
                && each("caches").all(|cache| cache["purges"] == json!([]) && cache["parked"].is_null())
                && leader["store"]["unsure"] == false
                && (broker["up"] == true && broker["backlog"] == 0 && broker["dead_letters"] == 0)
        });
    }
}

fn checkpoint(session: &mut Session) -> Value {
    let cell = session
        .run("SELECT checkpoint FROM binsweep.state ORDER BY LENGTH(name)")
        .remove(0)
        .remove(0);
    let mut checkpoint =
        serde_json::from_slice::<Value>(&cell.unwrap()).unwrap()["checkpoint"].take();
    let packed = BASE64_STANDARD.decode(checkpoint["caches"].as_str().unwrap()).unwrap();
    checkpoint["caches"] = serde_json::from_slice(&zstd::decode_all(&packed[..]).unwrap()).unwrap();
    checkpoint
}

/// Where the primary's binlog ends.
struct End {
    server: String,
    position: (String, u64),
}

impl End {
    fn of(primary: &Mysql) -> Self {
        let id = if is_mariadb() { "SELECT @@server_id" } else { "SELECT @@server_uuid" };
        Self { server: primary.value(id), position: primary.position() }
    }

    fn is_passed_by(&self, checkpoint: &Value) -> bool {
        let (at, (file, offset)) = (&checkpoint["position"], &self.position);
        at["server"].as_str().is_some_and(|server| server.contains(&self.server))
            && (at["file"].as_str(), at["offset"].as_u64()) >= (Some(file), Some(*offset))
    }
}
