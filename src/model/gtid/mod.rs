//! Transaction ids and sets of them, in MySQL's and MariaDB's forms.

mod issuers;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use mysql_common::packets::{GnoInterval, Sid, Tag};
use serde::{Deserialize, Serialize};

use self::issuers::Issuers;

/// A server's UUID, and the tag that MySQL 8.3 and later may add.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Issuer {
    pub uuid: [u8; 16],
    pub tag: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gtid {
    Mysql { issuer: Issuer, number: u64 },
    Mariadb { domain: u32, server: u32, sequence: u64 },
}

/// One server fills only one of the two maps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct GtidSet {
    ranges: Issuers,
    /// The last server and sequence number of each domain, which stands for all before it.
    domains: BTreeMap<u32, (u32, u64)>,
}

#[derive(Debug, thiserror::Error)]
#[error("not a GTID set")]
pub struct NotGtids;

impl GtidSet {
    pub fn insert(&mut self, gtid: &Gtid) {
        match *gtid {
            Gtid::Mysql { ref issuer, number } => {
                self.insert_range(issuer, number..number.saturating_add(1))
            }
            Gtid::Mariadb { domain, server, sequence } => {
                self.domains.insert(domain, (server, sequence));
            }
        }
    }

    pub fn insert_range(&mut self, issuer: &Issuer, new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let ranges = self.ranges.get_mut(issuer);
        let first = ranges.partition_point(|range| range.end < new.start);
        let end = ranges.partition_point(|range| range.start <= new.end);
        if first == end {
            ranges.insert(first, new);
        } else {
            ranges[first] = ranges[first].start.min(new.start)..ranges[end - 1].end.max(new.end);
            ranges.drain(first + 1..end);
        }
    }

    pub fn extend(&mut self, other: &Self) {
        for (issuer, ranges) in other.ranges.iter() {
            ranges.iter().for_each(|range| self.insert_range(issuer, range.clone()));
        }
        for (&domain, &theirs) in &other.domains {
            let ours = self.domains.entry(domain).or_insert(theirs);
            *ours = std::cmp::max_by_key(*ours, theirs, |&(_, sequence)| sequence);
        }
    }

    pub fn contains(&self, other: &Self) -> bool {
        let has_ranges = other.ranges.iter().all(|(issuer, theirs)| {
            let ours = self.ranges.get(issuer);
            theirs.iter().all(|range| {
                let candidate = ours.get(ours.partition_point(|our| our.end < range.end));
                candidate.is_some_and(|our| our.start <= range.start)
            })
        });
        has_ranges
            && (other.domains.iter()).all(|(domain, theirs)| {
                self.domains.get(domain).is_some_and(|ours| ours == theirs || ours.1 > theirs.1)
            })
    }

    /// The part of this set that a server has, given as the sets that it reports.
    ///
    /// A promoted MariaDB replica reuses the sequence numbers that it missed, so there only the
    /// last GTID *of the same server* shows how far the two histories agree.
    pub fn shared_with(&self, reported: &[Self]) -> Self {
        let mut shared = Self::default();
        for other in reported {
            for (issuer, theirs) in other.ranges.iter() {
                for ours in self.ranges.get(issuer) {
                    let from = theirs.partition_point(|their| their.end <= ours.start);
                    for their in theirs[from..].iter().take_while(|their| their.start < ours.end) {
                        shared.insert_range(
                            issuer,
                            ours.start.max(their.start)..ours.end.min(their.end),
                        );
                    }
                }
            }
            for (domain, &(server, sequence)) in &other.domains {
                if let Some(ours) = self.domains.get(domain).filter(|ours| ours.0 == server) {
                    let agreed = shared.domains.entry(*domain).or_insert((server, 0));
                    agreed.1 = agreed.1.max(sequence.min(ours.1));
                }
            }
        }
        shared
    }

    /// Whether the two have transactions from one issuer or domain.
    pub fn is_related_to(&self, other: &Self) -> bool {
        self.ranges.iter().any(|(issuer, _)| !other.ranges.get(issuer).is_empty())
            || self.domains.keys().any(|domain| other.domains.contains_key(domain))
    }

    /// The servers whose transactions this has and `other` lacks: by UUID, or on MariaDB by `server_id`.
    pub fn authors_beyond(&self, other: &Self) -> BTreeSet<String> {
        let is_beyond = |gtids: &Self| !other.contains(gtids);
        let mysql = self.ranges.iter().filter_map(|(issuer, ranges)| {
            let (mut own, uuid) = (Self::default(), hex::encode(issuer.uuid));
            ranges.iter().for_each(|range| own.insert_range(issuer, range.clone()));
            is_beyond(&own)
                .then(|| [0..8, 8..12, 12..16, 16..20, 20..32].map(|it| &uuid[it]).join("-"))
        });
        let mariadb = self.domains.iter().filter_map(|(&domain, &last)| {
            let own = Self { domains: [(domain, last)].into(), ..Self::default() };
            is_beyond(&own).then(|| last.0.to_string())
        });
        mysql.chain(mariadb).collect()
    }

    /// Only the last `count` transactions of each range. Group Replication gives each member a block
    /// of numbers, so the newest transaction need not be in the last range.
    pub fn newest(&self, count: u64) -> Self {
        let mut newest = self.clone();
        let cut =
            |range: &mut Range<u64>| range.start = range.start.max(range.end.saturating_sub(count));
        newest.ranges.change(
            |ranges| ranges.iter().any(|range| range.end - range.start > count),
            |ranges| ranges.iter_mut().for_each(cut),
        );
        newest
    }

    /// As much of this set as `other` has too. On MariaDB that goes by the sequence numbers alone.
    pub fn up_to(&self, other: &Self) -> Self {
        let mut shared = self.shared_with(std::slice::from_ref(other));
        let lower = |(domain, &ours): (&u32, &(u32, u64))| {
            Some((*domain, std::cmp::min_by_key(ours, *other.domains.get(domain)?, |it| it.1)))
        };
        shared.domains = self.domains.iter().filter_map(lower).collect();
        shared
    }

    /// Forgets all but the last `count` ranges of each issuer.
    pub fn keep_last(&mut self, count: usize) {
        self.ranges.change(
            |ranges| ranges.len() > count,
            |ranges| drop(ranges.drain(..ranges.len() - count)),
        );
    }

    /// Roughly the heap memory that this holds.
    pub fn bytes(&self) -> usize {
        240 + self.ranges.bytes() + 32 * self.domains.len()
    }

    pub fn sids(&self) -> Vec<Sid<'_>> {
        fn sid((issuer, ranges): &(Issuer, Vec<Range<u64>>)) -> Sid<'_> {
            let intervals = ranges.iter().map(|range| GnoInterval::new(range.start, range.end));
            let sid = Sid::new(issuer.uuid).with_intervals(intervals.collect());
            match issuer.tag.as_deref().map(Tag::new) {
                Some(Ok(tag)) => sid.with_tag(tag),
                _ => sid,
            }
        }
        self.ranges.iter().map(sid).collect()
    }

    fn parse_mysql(&mut self, uuid: &str, parts: &str) -> Option<()> {
        let mut issuer =
            Issuer { uuid: hex::FromHex::from_hex(uuid.replace('-', "")).ok()?, tag: None };
        for part in parts.split(':') {
            if part.starts_with(|first: char| first.is_ascii_digit()) {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                self.insert_range(
                    &issuer,
                    first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?,
                );
            } else {
                issuer.tag = Some(Tag::new(part).ok()?.as_str().into());
            }
        }
        Some(())
    }

    fn parse_mariadb(&mut self, text: &str) -> Option<()> {
        let mut parts = text.splitn(3, '-');
        let domain = parts.next()?.parse().ok()?;
        self.domains.insert(domain, (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?));
        Some(())
    }
}

/// `Sid::from_str` refuses the server's own form for tags, `uuid:1-37:tag:1`.
impl FromStr for GtidSet {
    type Err = NotGtids;

    fn from_str(text: &str) -> Result<Self, NotGtids> {
        let mut set = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            match item.split_once(':') {
                Some((uuid, parts)) => set.parse_mysql(uuid, parts),
                None => set.parse_mariadb(item),
            }
            .ok_or(NotGtids)?;
        }
        Ok(set)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mysql = self.sids().into_iter().map(|sid| sid.to_string());
        let mariadb = self
            .domains
            .iter()
            .map(|(domain, (server, sequence))| format!("{domain}-{server}-{sequence}"));
        f.write_str(&mysql.chain(mariadb).collect::<Vec<_>>().join(","))
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for GtidSet {
    type Error = NotGtids;

    fn try_from(text: String) -> Result<Self, NotGtids> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn set(text: &str) -> GtidSet {
        text.replace('U', UUID).parse().unwrap()
    }

    fn set_of<'a>(members: impl IntoIterator<Item = &'a (bool, u64)>) -> GtidSet {
        let mut set = GtidSet::default();
        for &(tagged, number) in members {
            let issuer = Issuer { uuid: [7; 16], tag: tagged.then(|| "tag".into()) };
            set.insert(&Gtid::Mysql { issuer, number });
        }
        set
    }

    #[test]
    fn an_author_is_named_as_its_server_names_itself_if_the_other_set_lacks_any_of_its_work() {
        let authors = |all, read| Vec::from_iter(set(all).authors_beyond(&set(read))).join(" ");
        assert_eq!(authors("U:1-5:tag:1", "U:1-5"), UUID);
        assert_eq!(authors("U:1-5", "U:1-9"), "");
        assert_eq!(authors("0-7-20,1-8-3,2-9-1", "0-6-19,1-6-4"), "7 9");
    }

    #[test]
    fn the_servers_own_tagged_form_is_read() {
        let tagged = set("U:1-37:tag:1:5-6,\nU:40");
        assert!(tagged.contains(&set("U:37:40,U:tag:6")));
        assert!(!tagged.contains(&set("U:tag:2")));
        assert!(!tagged.contains(&set("U:38")));
    }

    #[test]
    fn mariadb_domains_advance_apart() {
        assert!(set("0-1-9,1-1-3").contains(&set("0-1-9,1-1-2")));
        assert!(!set("0-1-9,1-1-3").contains(&set("1-1-4")));
        assert!(!set("0-1-9").contains(&set("1-1-1")));
    }

    #[test]
    fn a_sequence_number_reused_by_a_promoted_mariadb_is_not_shared() {
        let reported = [set("0-1-7"), set("0-2-12")];
        assert_eq!(set("0-1-9").shared_with(&reported), set("0-1-7"));
        assert_eq!(set("0-1-6").shared_with(&reported), set("0-1-6"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_set_behaves_like_its_members(
            a in prop::collection::vec((any::<bool>(), 1..30u64), 0..60),
            b in prop::collection::vec((any::<bool>(), 1..30u64), 0..8),
        ) {
            let (set_a, set_b) = (set_of(&a), set_of(&b));
            let (a, b) = (BTreeSet::from_iter(a), BTreeSet::from_iter(b));
            prop_assert_eq!(set_a.contains(&set_b), a.is_superset(&b));
            prop_assert_eq!(set_a.shared_with(std::slice::from_ref(&set_b)), set_of(a.intersection(&b)));
            prop_assert_eq!(&set_a.to_string().parse::<GtidSet>().unwrap(), &set_a);
            let mut union = set_a;
            union.extend(&set_b);
            prop_assert_eq!(union, set_of(a.union(&b)));
        }
    }
}
