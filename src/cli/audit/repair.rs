//! Has the leader delete the stale keys that an audit has found, so that it also voids their claims.

use std::sync::Arc;

use super::outcome::Outcome;
use crate::cli::{Failure, errand};
use crate::config::Config;
use crate::engine::errand::Task;
use crate::state::stored::errands::StaleName;

/// The keys' bytes in one request, which is one row or one small file.
const REQUEST_BYTES: usize = 256 << 10;

pub async fn all(config: &Arc<Config>, outcomes: &mut [Outcome<'_>]) -> Result<(), Failure> {
    for Outcome { cache, board, .. } in outcomes {
        let mut stale = board.stale.iter_mut().peekable();
        while stale.peek().is_some() {
            let (mut some, mut bytes) = (Vec::new(), 0);
            while let Some((name, finding)) = stale.next_if(|_| bytes < REQUEST_BYTES) {
                bytes += 32 + name.key.len() + name.field.as_ref().map_or(0, Vec::len);
                some.push((name, finding));
            }
            let names = some.iter().map(|(name, finding)| StaleName {
                cache: cache.name.clone(),
                rule: finding.rule.clone(),
                key: hex::encode(&name.key),
                field: name.field.as_ref().map(hex::encode),
            });
            let rules = config
                .rules
                .for_caches()
                .filter(|rule| some.iter().any(|it| it.1.rule == rule.name));
            let done = errand::run(
                config,
                rules.cloned().collect(),
                Task::Repair(names.collect()),
                |_| {},
            )
            .await?;
            done.map_err(|error| {
                Failure::Failed(format!(
                    "not every stale key was deleted: {error}\n  fix: run the audit again"
                ))
            })?;
            some.into_iter().for_each(|(_, finding)| finding.is_repaired = true);
        }
    }
    Ok(())
}
