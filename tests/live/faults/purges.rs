//! Which purges a round calls for. A run that could empty the cache at will would prove nothing.

use std::collections::BTreeSet;

use super::plan::{Harm, Kind, Target};

/// Values of the label `reason` in `binsweep_unknown_keys_total`.
pub type Reasons = BTreeSet<String>;

/// For faults that overlap others, so that binsweep may be away or behind when they strike.
/// `before` is what the round before called for.
pub fn called_for(kinds: &[Kind], before: &Reasons) -> Reasons {
    let mut reasons = Reasons::new();
    for kind in kinds {
        let more: &[&str] = match kind {
            (Target::Primary, Harm::SwitchedOver | Harm::FailedOver) => &["failover"],
            (Target::Primary, Harm::LostWrites) => &["failover", "rollback"],
            // A replay cannot tell what the columns were in rows from before the change.
            (Target::Table, Harm::ColumnsMoved) => &["schema"],
            // The library that skews a daemon's clock leaves its file's time alone. So the daemon takes
            // the file for an old one, and replays from the edit before, perhaps across such a change.
            (Target::Rules, Harm::Edited) => &["schema"],
            _ => &[],
        };
        reasons.extend(more.iter().map(|&reason| reason.into()));
    }
    // The snapshot is from before that round's purges.
    if kinds.contains(&(Target::Redis, Harm::Restored)) {
        reasons.extend(before.iter().cloned());
    }
    reasons
}
