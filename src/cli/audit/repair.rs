//! Has the leader delete the stale keys that an audit has found, so that it also voids their claims.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use super::outcome::Outcome;
use crate::cli::{Failure, File, errand};
use crate::engine::errand::Task;
use crate::state::stored::errands::StaleName;

/// The keys' bytes in one request, which is one row or one small file.
const REQUEST_BYTES: usize = 256 << 10;

pub async fn all(file: &File, outcomes: &mut [Outcome<'_>]) -> Result<(), Failure> {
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
            delete(file, names.collect()).await?;
            some.into_iter().for_each(|(_, finding)| finding.is_repaired = true);
        }
    }
    Ok(())
}

/// A key does not tell its source, so it waits at the gate of each source that has its rule.
async fn delete(file: &File, names: Vec<StaleName>) -> Result<(), Failure> {
    let rules = Vec::from_iter(BTreeSet::from_iter(names.iter().map(|it| it.rule.to_string())));
    let sources = file.rules_named(&rules)?;
    let errands = sources.iter().zip(file.commons()).map(async |((config, rules), commons)| {
        let own = names.iter().filter(|name| rules.named(&name.rule).is_some()).cloned();
        let done =
            errand::run((config, &commons), rules.clone(), Task::Repair(own.collect()), |_| {});
        done.await?.map_err(|error| {
            Failure::Failed(format!(
                "not every stale key was deleted: {error}\n  fix: run the audit again"
            ))
        })
    });
    try_join_all(errands).await.map(drop)
}
