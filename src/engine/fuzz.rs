//! Runs a schedule on what the fuzzer has made of a checkpoint or a parked message.

use std::time::Duration;

use crate::base::time::Time;
use crate::model::applied::{PrimaryState, ReplicaState};
use crate::model::ids::{CacheId, ReplicaId};
use crate::model::work::{Batch, RuleId};
use crate::schedule::{
    CachePlace, Checkpoint, Command, DeleteOutcome, Delivery, Identity, Input, Look, ParkedWork,
    Report, RuleSet, Schedule, ScheduledCache, Settings,
};

pub const CACHES: [&str; 2] = ["edge", "main"];

/// For the JSON of both.
pub const WORDS: &[u8] = br#"null true [] {} "" [[[[[[[[ {"a": \u0000 \ud800 -1 1e999 4294967295 9223372036854775807 18446744073709551615 18446744073709551614 "first" "second" "edge" "main" "delete" "field" "bump" "tag" "pattern" "publish" "unknown" {"base64":"/w=="} {"since":0} "node":"n", :tag:1 :1-9 0-1-9 .000043 `s`.`t`"#;

/// Returns the checkpoint that would be saved while the work is under way.
pub fn resume(checkpoint: Checkpoint, mut message: Option<ParkedWork>) -> Checkpoint {
    let (minute, mut now) = (Duration::from_secs(60), Time(1_767_225_700_000_000));
    let cache = |name: &str| ScheduledCache {
        name: name.into(),
        place: CachePlace { servers: "cache:6379".into(), keyspace: format!("0/{name}") },
        purge_interval: minute,
        replay_window: minute,
    };
    let settings = Settings {
        delay: minute,
        late_delay: Duration::ZERO,
        max_replica_wait: 2 * minute,
        memory: 1 << 20,
        replicas: vec!["db-2:3306".into()],
        caches: CACHES.map(cache).into(),
        is_for_one_errand: false,
        deployment: 1,
        queues: Some("rabbitmq:5672///binsweep".into()),
        // The sample message is then one digit away from being this process's own.
        run: 1_597_676_575,
    };
    let bookmark = checkpoint.bookmark.clone();
    let running =
        checkpoint.rules.iter().map(|saved| RuleId { name: saved.clone(), saved: saved.clone() });
    let rules = RuleSet { rules: running.map(|rule| (rule, None)).collect(), ..RuleSet::default() };
    let (position, end) = (&bookmark.position, bookmark.position.required());
    let mut schedule = Schedule::new(settings, Some(checkpoint), now);
    let identity = Identity {
        id: "a".into(),
        clock: now,
        uptime: Some(Duration::ZERO),
        ..Identity::default()
    };
    let masters = [("cache:6379".into(), Some(identity))].into();
    let mut inputs = vec![
        Input::Broker(true),
        Input::Connected { end, new_history: false, rules },
        Input::Read(Box::new(Batch::at(bookmark.clone(), None, Some(position.required())))),
        Input::Looked(CacheId(1), Look { round: 1, masters, is_answering: true, is_certain: true }),
    ];
    let mut saved = None;
    for round in 0..5 {
        let executed = position.gtids.clone();
        let replica = ReplicaState {
            executed: executed.clone().unwrap_or_default(),
            ..ReplicaState::at(&position.server, position.at.clone())
        };
        let primary = PrimaryState { asked: now, executed, readable_before: now, cluster: None };
        inputs.extend([
            Input::Primary(Some(primary)),
            Input::Replica(ReplicaId(0), Some(vec![replica])),
        ]);
        inputs.extend(message.take().map(|message| Input::Delivered(Delivery(round), message)));
        let commands: Vec<_> =
            inputs.drain(..).flat_map(|it| schedule.step(it, now).commands).collect();
        saved = saved.or_else(|| Checkpoint::of(&schedule));
        Report::of(&schedule, now);
        inputs.extend(commands.into_iter().filter_map(|command| match command {
            Command::Delete(delete) if round == 0 => {
                Some(Input::Deleted(delete.ticket, DeleteOutcome::Failed))
            }
            Command::Delete(delete) => {
                Some(Input::Deleted(delete.ticket, DeleteOutcome::Confirmed))
            }
            Command::Park(ticket, parked) => {
                message = Some(parked);
                Some(Input::Parked { ticket, confirmed: true })
            }
            Command::Scan(scan) => Some(Input::Scanned { cache: scan.cache, failed: Vec::new() }),
            Command::Replay { .. } => Some(Input::ReplayEnded),
            Command::LookUp(..) | Command::Release { .. } | Command::Stamp { .. } => None,
        }));
        now = now + minute;
    }
    saved.expect("a restored schedule has a position")
}
