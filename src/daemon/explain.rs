//! Puts together what the leader knows of one cache key, for `binsweep explain --key`.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;

use super::leader::Leader;
use super::seat::Seat;
use super::sweeper::{Ask, Sweeper};
use crate::base::time::Time;
use crate::engine::Mode;
use crate::model::context::Context;
use crate::model::dialect::Dialect;
use crate::model::ids::CacheId;
use crate::model::problem::{Kind, Level, Problem};
use crate::rules::Rule;
use crate::telemetry::{KeyInCache, KeyReport, Maker};

impl Leader {
    /// `problems` are those of the verdict.
    pub(super) fn report_on(
        &self,
        whole: Bytes,
        problems: &[Problem],
    ) -> impl Future<Output = KeyReport> + use<> {
        let ask = |seat: &Seat| {
            let whole = whole.clone();
            seat.ask(move |reply| Ask::Key(whole, reply))
        };
        let (answers, problems) = (Vec::from_iter(self.seats.iter().map(ask)), problems.to_vec());
        let verdicts = self.config.caches.iter().zip(&self.boards).filter_map(|(cache, board)| {
            board.lock().verdict_on(&cache.name, whole.strip_prefix(cache.prefix.as_bytes())?)
        });
        let mut report = KeyReport {
            mark: self.store.mark_of(&whole),
            dry_run: self.mode != Mode::Real,
            audit: self.is_auditing().then(|| verdicts.collect()),
            ..KeyReport::default()
        };
        async move {
            join_all(answers).await.into_iter().flatten().for_each(|part| report.add(part));
            let problems = problems.iter().filter(|problem| bears_on(problem, &report.rules));
            KeyReport { problems: problems.map(Into::into).collect(), ..report }
        }
    }
}

impl Sweeper {
    /// This source's part. All but whether the key is cached is gathered at once.
    pub(super) fn report_on(&self, whole: Bytes) -> impl Future<Output = KeyReport> + use<> {
        let (core, now) = (&self.driver.core, Time::now());
        let (mut makers, mut caches, mut other_prefixes, mut to_ask) =
            (vec![], vec![], vec![], vec![]);
        let trail = self.driver.source.trail.lock();
        for (id, settings) in CacheId::each(&self.config.caches) {
            let Some(key) = whole.strip_prefix(settings.prefix.as_bytes()) else {
                other_prefixes.push((settings.name.clone(), settings.prefix.clone()));
                continue;
            };
            let own = self.makers(id, key);
            let is_maker = |rule: &str| own.iter().any(|it| *it.rule == *rule);
            let mut recent = self.driver.workers.caches[id].recent_actions(key);
            recent.purges.retain(|purge| own.iter().any(|it| it.certain && it.rule == purge.rule));
            caches.push(KeyInCache {
                cache: settings.name.clone(),
                cached: None,
                changes: trail.changes_to(key, is_maker, now),
                owed: core.schedule.owed_on(id, key, now),
                recent,
            });
            // The port has no login, so it says nothing of keys that are no business of binsweep's.
            let is_made =
                own.iter().any(|it| it.certain) || !caches[caches.len() - 1].changes.is_empty();
            to_ask.push(is_made.then(|| (id, whole.slice_ref(key))));
            makers.extend(own);
        }
        let mut report = KeyReport {
            changes_remembered_seconds: trail
                .complete_since()
                .map(|since| now.since(since).as_secs_f64()),
            rules: makers,
            disabled: core.rules.disabled().into(),
            caches,
            other_prefixes,
            ..KeyReport::default()
        };
        let workers = self.driver.workers.clone();
        async move {
            let ask = async |question: Option<(CacheId, Bytes)>| {
                let (cache, key) = question?;
                workers.caches[cache].has(&key).await
            };
            let answers = join_all(Vec::from_iter(to_ask.into_iter().map(ask))).await;
            report.caches.iter_mut().zip(answers).for_each(|(cache, answer)| cache.cached = answer);
            report
        }
    }

    fn makers(&self, cache: CacheId, key: &[u8]) -> Vec<Maker> {
        let (core, in_file) = (&self.driver.core, self.driver.source.rules.borrow());
        let (notes, name) = (core.schedule.notes(), &self.config.caches[cache].name);
        let context = Context::offline(self.config.source.time_zone.as_ref(), Dialect::Mysql);
        let maker = |rule: &Arc<Rule>| {
            let fit = rule.fit(key, &notes, &context)?;
            Some(Maker { stands_in: !in_file.has(rule), ..Maker::new(rule, name, fit) })
        };
        let running = if core.server.is_some() { &core.rules } else { &*in_file };
        running.for_caches().filter(|rule| rule.caches.contains(&cache)).filter_map(maker).collect()
    }
}

fn bears_on(problem: &Problem, makers: &[Maker]) -> bool {
    let is_stale = problem.kind.level() == Level::Stale;
    match problem.subject.split_once(' ') {
        Some(("rule", name)) => makers.iter().any(|it| *it.rule == *name),
        Some(("cache", name)) => is_stale && makers.iter().any(|it| it.cache == name),
        _ => is_stale || problem.kind == Kind::ReloadFailed,
    }
}
