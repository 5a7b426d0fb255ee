//! Scans a cache at a limited rate, and acts on the keys that some patterns match.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::OnceLock;

use super::memcached::{Node, Share};
use super::pace::Pace;
use super::redis::is_stamp_key;
use super::{Cache, Error, Manner, Servers};
use crate::base::time::Time;
use crate::model::actions::{Action, Actions};
use crate::model::keys::Keys;
use crate::model::pattern::{Effect, Matcher, Pattern, RulePatterns, Sift};
use crate::source::sifter::Sifter;

const KEYS_PER_STEP: usize = 1000;

pub enum Sweep<'a> {
    Delete {
        is_recovering: bool,
        sifter: &'a mut Sifter,
    },
    /// Only finds the keys.
    Look,
}

/// One step of a scan.
#[derive(Clone, Copy)]
pub struct Progress<'a> {
    /// From 0 to 1.
    pub done: f64,
    /// Whole keys, with their prefix. A scan can meet a key twice.
    pub matched: &'a [Vec<u8>],
}

/// How a scan has ended.
#[derive(Clone, Debug, Default)]
pub struct Purged {
    /// How many keys and fields it removed or bumped.
    pub removed: u64,
    /// The rules that it has not purged in full, each with its first error.
    pub failed: BTreeMap<Arc<str>, Error>,
}

struct Purge<'a, R> {
    cache: &'a Cache,
    rules: &'a RulePatterns,
    /// For each effect, its keys and the fields that it removes.
    matchers: Vec<(&'a Effect, Matcher, Matcher)>,
    /// For each rule, its keys. They are made when the cache first refuses a key.
    owners: OnceLock<Vec<(&'a Arc<str>, Option<Matcher>)>>,
    sieves: Vec<Sieve<'a>>,
    sweep: Sweep<'a>,
    pace: &'a Pace,
    report: R,
    outcome: Purged,
}

/// The sifts of one rule on one table, and the keys that they are for.
struct Sieve<'a> {
    rule: &'a Arc<str>,
    sifts: Vec<&'a Sift>,
    keys: Matcher,
}

impl Cache {
    /// A key that is refused fails only its own rules. A server's failure fails them all, but only
    /// after the other servers have been scanned.
    pub async fn purge<'a>(
        &'a self,
        rules: &'a RulePatterns,
        sweep: Sweep<'a>,
        report: impl FnMut(Progress<'_>),
    ) -> Purged {
        if let (Some(voider), Sweep::Delete { .. }) = (self.voider.get(), &sweep) {
            voider.before_scan(rules, Time::now());
        }
        let (matchers, sieves, owners, outcome) = Default::default();
        let pace = &self.shared.scanned_keys;
        let mut purge =
            Purge { cache: self, rules, matchers, sieves, owners, sweep, pace, report, outcome };
        if let Err(error) = purge.remove_keys().await {
            rules.keys().for_each(|rule| purge.fail(rule, &error));
        }
        for (rule, patterns) in rules {
            let messages = patterns.iter().flat_map(|pattern| match &pattern.effect {
                Effect::Publish { message } => vec![&pattern.start, message],
                _ => Vec::new(),
            });
            if !purge.outcome.failed.contains_key(rule)
                && let Some((error, _)) =
                    purge.perform([(Action::Publish, messages.collect())], None).await
            {
                purge.fail(rule, &error);
            }
        }
        purge.outcome
    }
}

impl<R: FnMut(Progress<'_>)> Purge<'_, R> {
    async fn remove_keys(&mut self) -> Result<(), Error> {
        let all =
            self.rules.values().flatten().filter(|it| !matches!(it.effect, Effect::Publish { .. }));
        let keys = Vec::from_iter(BTreeSet::from_iter(all));
        let unusable = |error| Error::refused(format!("the patterns cannot be used: {error}"));
        self.matchers = matchers(&keys).map_err(unusable)?;
        self.sieves = sieves(self.rules).map_err(unusable)?;

        // A scan would miss a counter that is not there, and that must not start again at 1.
        let (exact, open): (Vec<&Pattern>, Vec<_>) = keys.iter().partition(|it| it.is_exact());
        let exact =
            exact.iter().map(|it| [&*self.cache.settings.prefix, &it.start].concat().into());
        let result = self.act(exact.collect::<BTreeSet<_>>(), None, 0.0).await;
        if open.is_empty() { result } else { result.and(self.scan(&open).await) }
    }

    fn fail(&mut self, rule: &Arc<str>, error: &Error) {
        self.outcome.failed.entry(rule.clone()).or_insert_with(|| error.clone());
    }

    /// Fails the rules of the `keys` that were refused. It returns the error if the scan should stop.
    fn blame(&mut self, keys: &Keys, error: Error) -> Result<(), Error> {
        let owners = self.owners.get_or_init(|| {
            self.rules.iter().map(|(rule, patterns)| (rule, Matcher::new(patterns).ok())).collect()
        });
        for (rule, own) in owners {
            if own.as_ref().is_none_or(|own| keys.iter().any(|key| own.matches(key))) {
                self.outcome.failed.entry((*rule).clone()).or_insert_with(|| error.clone());
            }
        }
        let has_all_failed = self.outcome.failed.len() == self.rules.len();
        let may_go_on = matches!(error, Error::Refused(..)) && !keys.is_empty() && !has_all_failed;
        if may_go_on { Ok(()) } else { Err(error) }
    }

    async fn scan(&mut self, patterns: &[&Pattern]) -> Result<(), Error> {
        let (step, mut result) = (self.pace.step().min(KEYS_PER_STEP), Ok(()));
        match &self.cache.servers {
            Servers::Redis(redis) => {
                let (layout, glob) = (redis.layout().await?, self.glob(patterns));
                for (index, master) in layout.masters.iter().enumerate() {
                    let scan = async {
                        let mut scan = master.scan(&glob, step).await?;
                        while let Some((keys, done)) = scan.next().await? {
                            self.act(
                                keys,
                                None,
                                (index as f64 + done) / layout.masters.len() as f64,
                            )
                            .await?;
                            self.pace.wait(step).await;
                        }
                        Ok(())
                    };
                    result = result.and(scan.await.map_err(|it: Error| it.at(&master.address)));
                }
                result?;
                redis.require_same(&layout).await
            }
            Servers::Memcached(memcached) => {
                for (index, node) in memcached.nodes.iter().enumerate() {
                    let progress = |done| (index as f64 + done) / memcached.nodes.len() as f64;
                    let scan = self.scan_memcached(node, step, progress).await;
                    result = result.and(scan.map_err(|error| error.at(&node.address)));
                }
                result
            }
        }
    }

    async fn scan_memcached(
        &mut self,
        node: &Node,
        step: usize,
        progress: impl Fn(f64) -> f64,
    ) -> Result<(), Error> {
        let (mut next, mut passed_over) = (Some(Share::first()), 0);
        while let Some(mut share) = next {
            // A dump cannot be slowed down, so the rate spaces the dumps out instead.
            self.pace.wait(passed_over).await;
            self.pace.wait(0).await;
            let prefix = &self.cache.settings.prefix;
            let matchers =
                self.matchers.iter().map(|it| &it.1).chain(self.sieves.iter().map(|it| &it.keys));
            let matchers = Vec::from_iter(matchers);
            let wanted = |whole: &[u8]| {
                let key = whole.strip_prefix(prefix.as_bytes());
                key.is_some_and(|key| matchers.iter().any(|keys| keys.matches(key)))
            };
            passed_over = node.dump(&mut share, wanted).await? - share.keys.len();
            for (index, keys) in share.keys.chunks(step).enumerate() {
                self.pace.wait(keys.len()).await;
                let done = progress(share.done(index * step + keys.len()));
                self.act(keys.to_vec(), Some(&node.address), done).await?;
            }
            next = share.next();
        }
        Ok(())
    }

    async fn act(
        &mut self,
        keys: impl IntoIterator<Item = Vec<u8>>,
        node: Option<&Arc<str>>,
        done: f64,
    ) -> Result<(), Error> {
        let (mut work, mut matched) = (BTreeMap::<Action, Keys>::new(), Vec::new());
        let (mut refusals, keys) = (Vec::new(), Vec::from_iter(keys));
        let sifted_out = self.sift(&keys).await;
        for whole in keys {
            let key = whole.strip_prefix(self.cache.settings.prefix.as_bytes());
            let Some(key) = key.filter(|_| !is_stamp_key(&whole)) else {
                continue;
            };
            let effects = self.matchers.iter().filter(|(_, keys, _)| keys.matches(key));
            let mut effects: Vec<_> =
                effects.map(|(effect, _, fields)| (*effect, Some(fields))).collect();
            effects.extend(sifted_out.contains(key).then_some((&Effect::Delete, None)));
            // A counter or a tag must stay, even where a looser template would take it.
            let stays = effects.iter().any(|it| matches!(it.0, Effect::Bump | Effect::Tag { .. }));
            let mut add = |action: Action, argument: Option<&[u8]>| {
                let keys = work.entry(action).or_default();
                [key].into_iter().chain(argument).for_each(|part| keys.push(part));
            };
            for (effect, fields) in &effects {
                match (effect, fields, &self.cache.servers) {
                    (Effect::Delete | Effect::Members, ..) if !stays => add(Action::Delete, None),
                    (Effect::Bump, ..) => add(Action::Bump, None),
                    (Effect::Tag { member_prefix }, ..) => {
                        add(Action::Tag, Some(member_prefix.as_bytes()))
                    }
                    (Effect::Fields(_), Some(fields), Servers::Redis(redis))
                        if !matches!(self.sweep, Sweep::Look) =>
                    {
                        match redis.remove_fields(&whole, fields, self.pace).await {
                            Ok(removed) => self.outcome.removed += removed,
                            Err(error @ Error::Refused(..)) => {
                                refusals.push((error, Keys::from_iter([key])))
                            }
                            Err(error) => return Err(error),
                        }
                    }
                    (
                        Effect::Delete
                        | Effect::Members
                        | Effect::Fields(_)
                        | Effect::Sift(_)
                        | Effect::Publish { .. },
                        ..,
                    ) => {}
                }
            }
            matched.extend((!effects.is_empty()).then_some(whole));
        }
        refusals.extend(self.perform(work, node).await);
        refusals.into_iter().try_for_each(|(error, keys)| self.blame(&keys, error))?;
        (self.report)(Progress { done, matched: &matched });
        Ok(())
    }

    /// Those of the `whole` keys that a cascade may have made stale, without their prefix. If the source
    /// cannot say, only the rule that asks fails.
    async fn sift(&mut self, whole: &[Vec<u8>]) -> HashSet<Vec<u8>> {
        let mut stale = HashSet::new();
        let Sweep::Delete { sifter, .. } = &mut self.sweep else { return stale };
        for Sieve { rule, sifts, keys } in &self.sieves {
            let own = whole
                .iter()
                .filter_map(|it| it.strip_prefix(self.cache.settings.prefix.as_bytes()));
            let own = Vec::from_iter(own.filter(|key| keys.matches(key)));
            if own.is_empty() || self.outcome.failed.contains_key(*rule) {
                continue;
            }
            match sifter.spared(sifts, &own).await {
                Ok(spared) => {
                    stale.extend(own.into_iter().filter(|it| !spared.contains(*it)).map(Vec::from))
                }
                Err(error) => {
                    let error = Error::Unreachable(format!(
                        "the source does not show the keys' rows: {error}"
                    ));
                    self.outcome.failed.insert((*rule).clone(), error);
                }
            }
        }
        stale
    }

    /// Returns the first error, with the keys that are left. It has none if nothing more was tried.
    async fn perform(
        &mut self,
        work: impl IntoIterator<Item = (Action, Keys)>,
        node: Option<&Arc<str>>,
    ) -> Option<(Error, Keys)> {
        let Sweep::Delete { is_recovering, .. } = self.sweep else { return None };
        // Should one of these keys be owed a last delete, that is counted for the scan's first rule.
        let rule = self.rules.keys().next()?;
        let actions = work.into_iter().map(|(action, keys)| {
            Arc::new(Actions { node: node.cloned(), ..Actions::new(rule.clone(), action, keys) })
        });
        let manner = Manner { is_retry: true, is_recovering };
        let mut report = self.cache.perform(&actions.collect::<Vec<_>>(), manner).await;
        let left = report.left().filter(|_| !report.is_outage()).collect();
        let error = report.error.take();
        self.outcome.removed += report.finish().1.values().map(|tally| tally.found).sum::<u64>();
        error.map(|error| (error, left))
    }

    /// A glob for the start that all the keys share, which spares the server from sending the rest.
    fn glob(&self, sorted: &[&Pattern]) -> Vec<u8> {
        let [first, last] = [sorted.first(), sorted.last()]
            .map(|pattern| pattern.map_or(&[][..], |pattern| pattern.start.as_bytes()));
        let shared = first.iter().zip(last).take_while(|(a, b)| a == b).map(|(byte, _)| byte);
        let start = self.cache.settings.prefix.as_bytes().iter().chain(shared);
        start.flat_map(|&byte| [b'\\', byte]).chain([b'*']).collect()
    }
}

fn matchers<'a>(
    patterns: &[&'a Pattern],
) -> Result<Vec<(&'a Effect, Matcher, Matcher)>, regex::Error> {
    let mut by_effect = BTreeMap::<_, Vec<_>>::new();
    for &pattern in patterns.iter().filter(|it| !it.is_sift()) {
        by_effect.entry(&pattern.effect).or_default().push(pattern);
    }
    let matcher = |(effect, patterns): (&'a Effect, Vec<&Pattern>)| {
        let fields = if let Effect::Fields(field) = effect { Some(&**field) } else { None };
        Ok((effect, Matcher::new(patterns)?, Matcher::new(fields)?))
    };
    by_effect.into_iter().map(matcher).collect()
}

fn sieves(rules: &RulePatterns) -> Result<Vec<Sieve<'_>>, regex::Error> {
    let mut groups = BTreeMap::<_, (BTreeSet<_>, BTreeMap<_, _>)>::new();
    for (rule, pattern) in rules.iter().flat_map(|(rule, all)| all.iter().map(move |it| (rule, it)))
    {
        let Effect::Sift(sift) = &pattern.effect else { continue };
        let (sifts, patterns) = groups.entry((rule, &sift.rule, &sift.table)).or_default();
        sifts.insert(&**sift);
        patterns.insert((&pattern.start, &pattern.rest), pattern);
    }
    let sieves = groups.into_iter().map(|((rule, ..), (sifts, patterns))| {
        Ok(Sieve {
            rule,
            sifts: Vec::from_iter(sifts),
            keys: Matcher::new(patterns.into_values())?,
        })
    });
    sieves.collect()
}
