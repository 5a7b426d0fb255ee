//! What the simulated servers do with the daemon's commands.

use std::sync::Arc;

use fastrand::Rng;

use super::process::Reply;
use super::world::{Step, World};
use super::{checks, source};
use crate::model::actions::Actions;
use crate::model::ids::CacheId;
use crate::model::reason::Reason;
use crate::schedule::{Command, Delete, DeleteOutcome, Found, Input, Pass};

impl World {
    pub fn serve(&mut self, command: Command, step: Step, random: &mut Rng) -> Reply {
        let (is_done, is_heard) =
            (step != Step::Refuse, matches!(step, Step::Serve | Step::ServePart));
        let (mut tells, mut finishes) = (None, Vec::new());
        let input = match command {
            Command::Delete(delete) if is_done => {
                let left = self.delete(&delete, || step == Step::ServePart && random.bool());
                let keys = delete.actions.iter().flat_map(|actions| actions.targets());
                finishes.extend(keys.filter(|_| delete.pass == Pass::Second).map(Vec::from));
                let outcome = if left.is_empty() {
                    DeleteOutcome::Confirmed
                } else {
                    DeleteOutcome::Partial(left)
                };
                Input::Deleted(
                    delete.ticket,
                    if is_heard { outcome } else { DeleteOutcome::Failed },
                )
            }
            Command::Delete(delete) => Input::Deleted(delete.ticket, DeleteOutcome::Failed),
            Command::Scan(scan) => {
                let mut failed = Vec::new();
                for (rule, patterns) in scan.rules {
                    let is_done = is_done && (step != Step::ServePart || random.bool());
                    let found = (1..=self.source.committed)
                        .filter(|&it| is_done && checks::is_found_by(&patterns, it));
                    for change in found {
                        self.readers.see_removed(scan.cache, source::key_of(change).as_bytes());
                        self.pay(change, scan.cache);
                    }
                    failed.extend((!is_done || !is_heard).then_some(rule));
                }
                Input::Scanned { cache: scan.cache, failed }
            }
            Command::Stamp { cache, round, stamp } => {
                if is_done {
                    self.caches[cache].stamp(round, stamp, self.now);
                }
                Input::TimePassed
            }
            Command::LookUp(ticket, request) => {
                let change = source::change_behind(&request);
                let found = match change <= self.source.shown || random.bool() {
                    _ if step == Step::ServePart => {
                        Found { unknown: Some(Reason::Lookup), ..Found::default() }
                    }
                    true => Found {
                        actions: vec![source::actions_of(change)],
                        digest: 1,
                        ..Found::default()
                    },
                    false => Found::default(),
                };
                tells = (is_heard && !found.actions.is_empty()).then_some(change);
                Input::LookedUp(ticket, is_heard.then(|| found.into()))
            }
            Command::Park(ticket, message) => {
                self.broker.extend(is_done.then_some(message));
                Input::Parked { ticket, confirmed: is_heard }
            }
            Command::Release { .. } | Command::Replay { .. } => {
                unreachable!("the process does these itself")
            }
        };
        Reply { input, tells, finishes }
    }

    /// Returns what it has skipped.
    fn delete(
        &mut self,
        delete: &Delete,
        mut skips: impl FnMut() -> bool,
    ) -> Vec<(usize, Arc<Actions>)> {
        let mut left = Vec::new();
        for (index, actions) in delete.actions.iter().enumerate() {
            let (skipped, done): (Vec<_>, Vec<_>) = actions.targets().partition(|_| skips());
            done.iter().for_each(|key| self.readers.see_removed(delete.ticket.cache, key));
            done.into_iter()
                .filter_map(source::change_of)
                .for_each(|it| self.pay(it, delete.ticket.cache));
            if !skipped.is_empty() {
                let keys = skipped.into_iter().collect();
                left.push((index, Actions::new(actions.rule.clone(), actions.action, keys).into()));
            }
        }
        left
    }

    fn pay(&mut self, change: u64, cache: CacheId) {
        if self.source.is_due(change, self.now) {
            self.caches[cache].paid.entry(change).or_insert(self.now);
        }
    }
}
