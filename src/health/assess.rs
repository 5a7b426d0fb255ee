//! Reads the problems off a daemon's figures.

use std::time::Duration;

use super::status::{CacheStatus, Following, Leading, Role, Status};
use crate::base::time::Time;
use crate::model::problem::{Kind, Problem};

/// A first delete, or a wait at the gate, that takes longer than this is late.
pub const LATE: Duration = Duration::from_secs(5);
/// The same for a purge and for a second delete, on top of `second_delete.delay`.
const PURGE_LATE: Duration = Duration::from_secs(15);
const SECOND_LATE: Duration = Duration::from_secs(60);
const STATE_FIX: &str = "make the state file or table writable; the log has the cause";

/// All that is wrong `now`, whether or not it is brief or dismissed.
pub fn assess(status: &Status, now: Time) -> Vec<Problem> {
    let mut list = List { problems: Vec::new(), now };
    if status.dry_run {
        list.add(
            Kind::DryRun,
            "daemon",
            "nothing is deleted in a dry run",
            "run without --dry-run",
        );
    }
    if let Some(error) = &status.reload_error {
        let message = format!("the old rules go on, since the file's were refused: {error}");
        list.add(Kind::ReloadFailed, "daemon", message, "correct the file, or restart with it");
    }
    match &status.role {
        Role::Standby { leader: Some(_) } => {}
        Role::Standby { leader: None } => list.add(
            Kind::NoLeader,
            "daemon",
            "no leader is known, so nothing may be deleting keys",
            "check that the state table's server is up and takes writes",
        ),
        Role::Leader(leading) => {
            list.problems.extend_from_slice(&leading.found);
            list.leadership(leading);
            leading.sources.iter().for_each(|source| list.following(source));
        }
    }
    list.problems
}

struct List {
    problems: Vec<Problem>,
    now: Time,
}

impl List {
    fn add(&mut self, kind: Kind, subject: &str, message: impl Into<String>, fix: &str) {
        let (subject, message, fix) = (subject.into(), message.into(), fix.into());
        self.problems.push(Problem {
            kind,
            subject,
            message,
            fix,
            since: self.now,
            sources: Vec::new(),
        });
    }

    fn leadership(&mut self, leading: &Leading) {
        if leading.lease_held == Some(false) {
            self.add(Kind::LeaseNotHeld, "leadership", "it cannot be renewed", STATE_FIX);
        }
        if leading.store.unsure {
            self.add(
                Kind::StoreUnsure,
                "store",
                "every key reads as marked, so every cache miss goes to the primary",
                "let the daemon catch up; if it has, raise store.memory",
            );
            let causes = leading.sources.iter().filter(|source| source.is_unsure);
            let causes = Vec::from_iter(causes.filter_map(|source| source.name.clone()));
            self.problems.last_mut().into_iter().for_each(|it| it.sources.clone_from(&causes));
        }
    }

    fn following(&mut self, following: &Following) {
        let first = self.problems.len();
        self.problems.extend_from_slice(&following.found);
        self.source(following);
        self.state(following);
        self.replicas(following);
        self.broker(following);
        following.caches.iter().for_each(|cache| self.cache(cache, following));
        self.problems[first..].iter_mut().for_each(|it| it.sources.extend(following.name.clone()));
    }

    fn source(&mut self, Following { source, .. }: &Following) {
        let subject = format!("source {}", source.address);
        if !source.up {
            let cause = source.error.as_deref().unwrap_or("it is not connected");
            let message = format!("the binlog is not being read: {cause}");
            self.add(Kind::SourceDown, &subject, message, "see what `binsweep check` says of it");
        }
        self.gate_wait(&subject, source.gate_wait_seconds);
    }

    fn gate_wait(&mut self, subject: &str, seconds: f64) {
        if seconds > LATE.as_secs_f64() {
            let message = format!("second deletes have waited {seconds:.0} s for it");
            let fix = "find what holds its commits or its replication back";
            self.add(Kind::ServerBehind, subject, message, fix);
        }
    }

    fn state(&mut self, following: &Following) {
        let checkpoint = &following.checkpoint;
        if following.source.up && checkpoint.position.is_none() {
            let message = "no position is saved yet, so a restart would skip changes";
            self.add(Kind::NoCheckpoint, "checkpoint", message, STATE_FIX);
        } else if checkpoint.is_failing {
            let message = "it cannot be saved, so a restart would begin from an older position";
            self.add(Kind::CheckpointNotSaved, "checkpoint", message, STATE_FIX);
        }
        if following
            .source
            .retention_seconds
            .is_some_and(|it| checkpoint.age_seconds > it as f64 / 2.0)
        {
            self.add(
                Kind::CheckpointNearExpiry,
                "checkpoint",
                "its age is over half of the time for which the source keeps its binlogs",
                "keep the binlogs for longer, and end what holds the checkpoint back",
            );
        }
    }

    fn replicas(&mut self, following: &Following) {
        for replica in &following.replicas {
            let subject = format!("replica {}", replica.address);
            if replica.left_out {
                self.add(
                    Kind::ReplicaLeftOut,
                    &subject,
                    "it is left out of the gate, so what is read from it can stay stale",
                    "let it catch up, or take it from the application and from source.replicas",
                );
            }
            if !replica.up {
                let fix = "start it, or take it from the application and from source.replicas";
                self.add(Kind::ReplicaDown, &subject, "it does not answer", fix);
            }
            self.gate_wait(&subject, replica.gate_wait_seconds);
        }
    }

    fn broker(&mut self, following: &Following) {
        let Some(broker) = &following.broker else { return };
        let subject = format!("broker {}", broker.address);
        if !broker.up {
            let message = "it takes no messages, so failed deletes must wait in memory";
            self.add(Kind::BrokerDown, &subject, message, "start it, or end its alarm");
        }
        if broker.dead_letters > 0 {
            let message = format!("{} messages will not be retried", broker.dead_letters);
            let fix = "see BinsweepDeadLetters in docs/runbook.md";
            self.add(Kind::DeadLetters, &subject, message, fix);
        }
    }

    fn cache(&mut self, cache: &CacheStatus, following: &Following) {
        const REPAIR: &str = "see what `binsweep check` and the log say of it";
        let subject = format!("cache {}", cache.name);
        let is_over =
            |seconds: f64, limit: Duration| seconds > (following.delay + limit).as_secs_f64();
        if !cache.up {
            self.add(Kind::CacheDown, &subject, "it does not take deletes", REPAIR);
        }

        let (first, second) = (cache.oldest_first_seconds, cache.oldest_second_seconds);
        if first > LATE.as_secs_f64() {
            let message = format!("a change has waited {first:.0} s for its delete");
            let fix = "end any other problem first; if there is none, see docs/runbook.md";
            self.add(Kind::DeletesLate, &subject, message, fix);
            if following.owed.paused {
                let message = "owed work has filled limits.memory, so reading is paused";
                let fix = "repair the cache or the replica that holds the work";
                self.add(Kind::MemoryFull, "daemon", message, fix);
            }
        } else if is_over(second, SECOND_LATE) && second > cache.oldest_purge_seconds {
            let message = format!("a change has waited {second:.0} s for its second delete");
            let fix = "let the server that is behind catch up";
            self.add(Kind::SecondDeletesLate, &subject, message, fix);
        }

        let (rules, waited) = (cache.owed_purges.join(", "), cache.oldest_purge_seconds);
        if cache.is_purge_failing {
            let message =
                format!("its last scan failed, and these rules are owed one: {rules:.200}");
            self.add(Kind::PurgeFailing, &subject, message, REPAIR);
        } else if is_over(waited, PURGE_LATE) {
            let message = format!("a purge has been owed for {waited:.0} s, to: {rules:.200}");
            let fix = "wait for the gate and the scan; if it is often so, end the purges' cause";
            self.add(Kind::PurgeLate, &subject, message, fix);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::Verdict;
    use crate::health::status::{BrokerStatus, ReplicaStatus};
    use crate::model::position::{FilePosition, Position};

    fn healthy() -> Following {
        let mut following = Following { delay: Duration::from_secs(1), ..Following::default() };
        following.source.up = true;
        following.checkpoint.position = Some(Position {
            history: Default::default(),
            server: "a".into(),
            at: FilePosition::new("log.000001", 4),
            file_created: 1,
            gtids: None,
        });
        following.caches.push(CacheStatus { up: true, ..CacheStatus::default() });
        following.replicas.push(ReplicaStatus { up: true, ..ReplicaStatus::default() });
        following.broker = Some(BrokerStatus { up: true, ..BrokerStatus::default() });
        following
    }

    fn kinds(change: fn(&mut Following)) -> Vec<Kind> {
        let mut following = healthy();
        change(&mut following);
        problems(vec![following]).iter().map(|problem| problem.kind).collect()
    }

    fn problems(sources: Vec<Following>) -> Vec<Problem> {
        let mut leading = Leading { lease_held: sources[0].lease_held, ..Leading::default() };
        (leading.store.unsure, leading.sources) = (sources.iter().any(|it| it.is_unsure), sources);
        let (status, mut verdict) = (Status::new(Role::Leader(leading.into())), Verdict::default());
        verdict.review(assess(&status, Time(0)), &Default::default(), Time(60_000_000));
        verdict.problems
    }

    #[test]
    fn a_problem_is_listed_once_with_the_sources_that_have_it() {
        let mut sources =
            ["a", "b", "c"].map(|it| Following { name: Some(it.into()), ..healthy() });
        (sources[0].caches[0].up, sources[2].caches[0].up) = (false, false);
        (sources[1].source.up, sources[1].is_unsure) = (false, true);
        let found = problems(sources.into());
        let found = Vec::from_iter(found.iter().map(|it| (it.kind, it.sources.join(" "))));
        let wanted = [(Kind::SourceDown, "b"), (Kind::CacheDown, "a c"), (Kind::StoreUnsure, "b")];
        assert_eq!(found, wanted.map(|(kind, sources)| (kind, sources.to_owned())));
    }

    #[test]
    fn work_within_its_usual_time_is_no_problem() {
        let busy = |following: &mut Following| {
            let cache = &mut following.caches[0];
            (cache.oldest_first_seconds, cache.oldest_second_seconds) = (4.0, 60.0);
            (cache.owed_purges, cache.oldest_purge_seconds) = (vec!["users".into()], 15.5);
            (following.owed.paused, following.owed.replays) = (true, 1);
            following.replicas[0].gate_wait_seconds = 4.0;
        };
        assert_eq!(kinds(busy), []);
    }

    #[test]
    fn a_long_delay_that_was_asked_for_makes_nothing_late() {
        let patient = |following: &mut Following| {
            following.delay = Duration::from_secs(300);
            let cache = &mut following.caches[0];
            (cache.oldest_second_seconds, cache.oldest_purge_seconds) = (301.0, 300.0);
        };
        assert_eq!(kinds(patient), []);
    }

    #[test]
    fn each_figure_gives_its_own_problem() {
        type Change = fn(&mut Following);
        let cases: [(Change, Kind); 15] = [
            (|it| it.source.up = false, Kind::SourceDown),
            (|it| it.source.gate_wait_seconds = 6.0, Kind::ServerBehind),
            (|it| it.checkpoint.position = None, Kind::NoCheckpoint),
            (|it| it.checkpoint.is_failing = true, Kind::CheckpointNotSaved),
            (|it| it.lease_held = Some(false), Kind::LeaseNotHeld),
            (|it| it.is_unsure = true, Kind::StoreUnsure),
            (|it| it.replicas[0].up = false, Kind::ReplicaDown),
            (|it| it.replicas[0].left_out = true, Kind::ReplicaLeftOut),
            (|it| it.broker.as_mut().unwrap().up = false, Kind::BrokerDown),
            (|it| it.broker.as_mut().unwrap().dead_letters = 1, Kind::DeadLetters),
            (|it| it.caches[0].up = false, Kind::CacheDown),
            (|it| it.caches[0].oldest_first_seconds = 6.0, Kind::DeletesLate),
            (|it| it.caches[0].oldest_second_seconds = 62.0, Kind::SecondDeletesLate),
            (|it| it.caches[0].oldest_purge_seconds = 17.0, Kind::PurgeLate),
            (|it| it.caches[0].is_purge_failing = true, Kind::PurgeFailing),
        ];
        for (change, kind) in cases {
            assert_eq!(kinds(change), [kind]);
        }
        let old = |it: &mut Following| {
            (it.checkpoint.age_seconds, it.source.retention_seconds) = (1801.0, Some(3600));
        };
        assert_eq!(kinds(old), [Kind::CheckpointNearExpiry]);
        let full =
            |it: &mut Following| (it.owed.paused, it.caches[0].oldest_first_seconds) = (true, 6.0);
        assert_eq!(kinds(full), [Kind::MemoryFull, Kind::DeletesLate]);
    }
}
