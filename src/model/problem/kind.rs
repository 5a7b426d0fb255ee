//! Every kind of problem that the daemon reports. `docs/problems.md` follows this file.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How much a problem matters. The worse one sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Keys are stale, or changes are being missed.
    Stale,
    /// Nothing is known to be stale, but there is a risk.
    Warning,
}

macro_rules! kinds {
    ($($(#[$meaning:meta])* $kind:ident = $label:literal, $level:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Kind {
            $($(#[$meaning])* #[serde(rename = $label)] $kind,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn label(self) -> &'static str {
                match self { $(Self::$kind => $label),* }
            }

            pub fn level(self) -> Level {
                match self { $(Self::$kind => Level::$level),* }
            }
        }
    };
}

// Causes come before their effects, since the list is shown in this order.
kinds! {
    /// A standby knows of no leader.
    NoLeader = "no_leader", Stale;
    /// The binlog is not being read.
    SourceDown = "source_down", Stale;
    /// The source takes changes that it does not log.
    SourceNotLogging = "source_not_logging", Stale;
    /// The source is a replica or a group's member, and does not get the changes.
    SourceNotReplicating = "source_not_replicating", Stale;
    /// No position has been saved yet, so a restart would skip changes.
    NoCheckpoint = "no_checkpoint", Stale;
    /// A rule's table or column is gone, or does not fit it.
    RuleBroken = "rule_broken", Stale;
    /// A change had unknown keys, and no purge covers them.
    RuleMayBeStale = "rule_may_be_stale", Stale;
    CacheDown = "cache_down", Stale;
    /// A cache's address leads to several servers, of which each delete reaches only one.
    CacheBalanced = "cache_balanced", Stale;
    /// Second deletes no longer wait for a replica.
    ReplicaLeftOut = "replica_left_out", Stale;
    /// A replica's address leads to several servers, of which the gate asks only one.
    ReplicaBalanced = "replica_balanced", Stale;
    DeadLetters = "dead_letters", Stale;
    /// Owed work has filled `limits.memory`, and deletes are late for it.
    MemoryFull = "memory_full", Stale;
    DeletesLate = "deletes_late", Stale;
    PurgeFailing = "purge_failing", Stale;
    PurgeLate = "purge_late", Stale;
    /// The audit has found keys that differ from their rows, and they are still there.
    StaleKeys = "stale_keys", Stale;

    DryRun = "dry_run", Warning;
    /// The file's rules are not the ones that are running.
    ReloadFailed = "reload_failed", Warning;
    /// A rule names a table or a column that is not there yet.
    RuleWaiting = "rule_waiting", Warning;
    /// A rule works, though a column that it names has been renamed or dropped.
    RuleOutdated = "rule_outdated", Warning;
    /// A rule or a login fails on this standby, and not on the leader.
    StandbyUnfit = "standby_unfit", Warning;
    /// No instance follows a source that is in another group.
    SourceUnfollowed = "source_unfollowed", Warning;
    LeaseNotHeld = "lease_not_held", Warning;
    CheckpointNotSaved = "checkpoint_not_saved", Warning;
    CheckpointNearExpiry = "checkpoint_near_expiry", Warning;
    BrokerDown = "broker_down", Warning;
    /// Exactly half of a cache's Sentinels answer.
    SentinelsAway = "sentinels_away", Warning;
    /// One of a cache's own replicas has stopped following its master.
    CacheReplicaLost = "cache_replica_lost", Warning;
    /// A cache may evict a tag, and the rule knows no other way to its members.
    TagsEvictable = "tags_evictable", Warning;
    /// The same after one of a cluster's shards has lost its keys.
    TagsLost = "tags_lost", Warning;
    ReplicaDown = "replica_down", Warning;
    ReplicaStopped = "replica_stopped", Warning;
    /// The gate cannot tell what a replica has of the source's changes.
    ReplicaUnrelated = "replica_unrelated", Warning;
    /// The source has a replica that `source.replicas` does not list.
    ReplicaUnlisted = "replica_unlisted", Warning;
    /// The gate has waited long for a server.
    ServerBehind = "server_behind", Warning;
    SecondDeletesLate = "second_deletes_late", Warning;
    StoreUnsure = "store_unsure", Warning;
    /// No key fits a template, and no rule covers some keys that look much like it.
    TemplateMisspelt = "template_misspelt", Warning;
    /// The audit has lately deleted stale keys.
    KeysRepaired = "keys_repaired", Warning;
    AuditFailing = "audit_failing", Warning;
    /// A rule works, but ordinary writes purge it.
    RulePurges = "rule_purges", Warning;
    /// The server cannot show a table's definition, so changes to that table may purge.
    TableUnreadable = "table_unreadable", Warning;
    /// A write in statement format went to a table that the account cannot see.
    UnseenTable = "unseen_table", Warning;
    /// The source takes writes of its own, and has a replication channel that is stopped.
    StoppedChannel = "stopped_channel", Warning;
    /// The account may not ask one of the questions behind this list.
    GrantMissing = "grant_missing", Warning;
    BinlogFilter = "binlog_filter", Warning;
    BinlogFormat = "binlog_format", Warning;
    RowImage = "row_image", Warning;
    ShortRetention = "short_retention", Warning;
    NoGtids = "no_gtids", Warning;
    NoChecksums = "no_checksums", Warning;
}

impl Kind {
    pub fn named(label: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.label() == label)
    }

    /// Whether the user may say that it does not matter.
    pub fn can_be_dismissed(self) -> bool {
        match self {
            // Only the user can know that the keys have expired since.
            Self::RuleMayBeStale => true,
            // A dry run reads the dismissals of the real daemon, and must never look fresh.
            Self::DryRun => false,
            // The pod would stay unready with nothing to say why.
            Self::StandbyUnfit => false,
            _ => self.level() == Level::Warning,
        }
    }

    /// How long it must last to be more than a connection that is being made, or a passing lock.
    pub fn usual_time(self) -> Duration {
        match self {
            Self::BrokerDown | Self::ReplicaDown | Self::TableUnreadable => Duration::from_secs(3),
            Self::SentinelsAway | Self::CacheReplicaLost => Duration::from_secs(3),
            // Two rounds of the test must agree, since a name that moves looks the same to one.
            Self::CacheBalanced => Duration::from_secs(6),
            // Its group may be changing leaders.
            Self::SourceUnfollowed => Duration::from_secs(10),
            _ => Duration::ZERO,
        }
    }
}

impl Level {
    pub fn label(self) -> &'static str {
        match self {
            Self::Stale => "stale",
            Self::Warning => "warning",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_each_kind_under_its_level() {
        let (stale, warnings) =
            include_str!("../../../docs/problems.md").split_once("## Warnings").unwrap();
        for (level, text) in [(Level::Stale, stale), (Level::Warning, warnings)] {
            let listed = text
                .lines()
                .filter_map(|line| Kind::named(line.strip_prefix("| `")?.split('`').next()?));
            assert!(listed.eq(Kind::ALL.iter().copied().filter(|kind| kind.level() == level)));
        }
    }
}
