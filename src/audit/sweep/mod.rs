//! Goes through one cache, a chunk of keys at a time, and gives each key one verdict.

mod walk;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::audit::census::{Count, NAMES_PER_STEP};
use crate::audit::family::{Family, Lead, Way};
use crate::audit::inspector::{EXAMPLES, Inspector};
use crate::audit::panel::Judgement;
use crate::audit::second_look::{Court, Policy, SecondLook};
use crate::audit::templates::Templates;
use crate::audit::{Board, Census, Error, Sources, Verdict, Watchlist, hash};
use crate::base::time::Time;
use crate::cache::Pace;
use crate::config::{Audit, Config, rule_targets};
use crate::model::actions::Action;
use crate::model::ids::CacheId;
use crate::model::keys::Name;

const MAX_CHUNK: usize = 10_000;
const MAX_SUSPECTS: usize = 10_000;
/// So many keys may wait for a walk through their tables.
const MAX_AWAITING: usize = 400_000;
/// Names, and the columns that make keys, cost so much less than a key's value and rows.
const CHEAPER: usize = 10;
const PAUSE: Duration = Duration::from_millis(100);

/// How much one sweep takes on.
#[derive(Clone, Default)]
pub struct Scope {
    /// Only this rule's keys are judged.
    pub rule: Option<Arc<str>>,
    /// It ends after about so many keys. With `None` it is one of the daemon's, which go on for ever.
    pub keys: Option<usize>,
}

pub struct Auditor {
    pub inspector: Inspector,
    second_look: SecondLook,
    scope: Scope,
    /// There are sources that it does not read.
    is_partial: bool,
    templates: Arc<Templates>,
    /// By template. `None` if its keys cannot be paired with rows.
    families: HashMap<usize, Option<Arc<Family>>>,
    /// By template: the newest panel, and the leads that it learnt from.
    courts: HashMap<usize, (Court, Vec<Lead>)>,
    /// The names at hand, each with the templates that it fits.
    chunk: BTreeMap<Name, Vec<usize>>,
    /// By the hash of a name, until the tables have been walked.
    awaiting: HashMap<u64, Opinion>,
    /// The templates for which that is to be done, each with some of its names.
    to_walk: BTreeMap<usize, BTreeSet<Name>>,
    attended: Time,
}

/// What one template has to say of a key that it does not suspect. Of several, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Opinion {
    None(usize),
    Fresh(usize),
    Doubtful(usize),
}

impl Opinion {
    /// `None` for a suspect.
    fn of(judgement: &Judgement, template: usize) -> Option<Self> {
        match judgement {
            Judgement::Unknown => Some(Self::None(template)),
            Judgement::Fresh => Some(Self::Fresh(template)),
            Judgement::Doubtful => Some(Self::Doubtful(template)),
            Judgement::Differs(_) | Judgement::Orphaned(_) => None,
        }
    }
}

impl Auditor {
    /// `config` gives the caches and the delay.
    pub async fn open(
        (config, sources): (&Config, &Sources),
        cache: CacheId,
        (audit, pace): (Audit, Arc<Pace>),
        scope: Scope,
        (board, watchlist): (Arc<Mutex<Board>>, Arc<Watchlist>),
    ) -> Result<Self, Error> {
        let (settings, targets) = (config.caches[cache].clone(), rule_targets(&config.caches));
        let policy = Policy {
            repairs: audit.repair,
            is_continuous: scope.keys.is_none(),
            patience: config.second_delete.delay
                + settings.purge_interval
                + Duration::from_secs(30),
        };
        let templates = Arc::new(Templates::of(sources, cache).await?);
        for template in &templates.all {
            board.lock().totals.entry(template.rule.name.clone()).or_default();
        }
        let (families, courts, chunk, awaiting, to_walk, attended) = Default::default();
        let servers = Vec::from_iter(sources.list.iter().map(|(source, _)| source));
        Ok(Self {
            is_partial: sources.is_partial,
            inspector: Inspector::open(&servers, settings, targets, pace).await?,
            second_look: SecondLook::new(board, watchlist, policy),
            scope,
            templates,
            families,
            courts,
            chunk,
            awaiting,
            to_walk,
            attended,
        })
    }

    /// Takes the place of another, whose rules or tables may be out of date.
    pub fn succeed(&mut self, mut earlier: Self, are_rules_the_same: bool) {
        if !are_rules_the_same {
            earlier.second_look.forget_all();
        }
        self.second_look = earlier.second_look;
    }

    /// Some suspects may still be waiting when it returns.
    pub async fn sweep(&mut self) -> Result<Census, Error> {
        let (cache, pace) = (self.inspector.cache.clone(), self.inspector.pace.clone());
        let examples = if self.scope.keys.is_some() { EXAMPLES } else { 1 };
        let (mut listing, mut count) =
            (cache.list().await?, Count::new(self.templates.clone(), &cache, examples));
        // At a low rate, a chunk is what one minute can judge.
        let (most, chunk, mut seen) = (
            self.scope.keys.unwrap_or(usize::MAX),
            MAX_CHUNK.min(600 * pace.step().min(MAX_CHUNK)),
            0,
        );
        let mut is_cut_short = false;
        while seen < most
            && let Some(keys) = listing.next(NAMES_PER_STEP.min((most - seen).max(10))).await?
        {
            is_cut_short = keys.len() > most - seen;
            for whole in keys.iter().take(most - seen) {
                let (fitting, key) = (
                    count.add(whole),
                    whole.get(cache.settings.prefix.len()..).unwrap_or_default(),
                );
                let is_wanted = |&index: &usize| {
                    self.scope
                        .rule
                        .as_ref()
                        .is_none_or(|it| *it == self.templates.all[index].rule.name)
                };
                let fitting = Vec::from_iter(fitting.into_iter().filter(is_wanted));
                let of_action = |wanted: &[Action]| {
                    Vec::from_iter(
                        fitting
                            .iter()
                            .copied()
                            .filter(|&it| wanted.contains(&self.templates.all[it].form().action)),
                    )
                };
                let (own, of_fields) =
                    (of_action(&[Action::Delete, Action::Pattern]), of_action(&[Action::Field]));
                self.chunk.extend((!own.is_empty()).then(|| (Name::of_key(key), own)));
                seen +=
                    1 + self.add_fields(key, &of_fields, chunk, most.saturating_sub(seen)).await?;
            }
            seen = seen.min(most);
            pace.wait(keys.len().div_ceil(CHEAPER)).await;
            if self.chunk.len() >= chunk {
                self.judge_chunk().await?;
            }
            self.second_look.board.lock().done = listing.done().max(seen as f64 / most as f64);
            self.attend().await?;
        }
        self.judge_chunk().await?;
        self.walk_tables().await?;
        Ok(count.finish(listing.is_over() && !is_cut_short))
    }

    /// Returns how many fields of the hash it has taken, which is about `most` at most.
    async fn add_fields(
        &mut self,
        key: &[u8],
        templates: &[usize],
        chunk: usize,
        most: usize,
    ) -> Result<usize, Error> {
        let (mut cursor, mut seen) = ((!templates.is_empty()).then_some(0), 0);
        while let Some(from) = cursor.filter(|_| seen < most) {
            let (next, fields) = self.inspector.cache.fields(key, from).await?;
            (cursor, seen) = ((next != 0).then_some(next), seen + fields.len());
            self.inspector.pace.wait(fields.len().div_ceil(CHEAPER)).await;
            for field in fields {
                let own = Vec::from_iter(
                    templates
                        .iter()
                        .copied()
                        .filter(|&it| self.templates.all[it].fits_field(&field)),
                );
                self.chunk.extend(
                    (!own.is_empty()).then(|| (Name { key: key.into(), field: Some(field) }, own)),
                );
            }
            if self.chunk.len() >= chunk {
                self.judge_chunk().await?;
            }
        }
        Ok(seen)
    }

    async fn family(&mut self, index: usize) -> Result<Option<Arc<Family>>, Error> {
        if let Some(family) = self.families.get(&index) {
            return Ok(family.clone());
        }
        let (template, mut forms) = (&self.templates.all[index], Vec::new());
        // A glob's keys are not the row's own, so nothing says what they should hold.
        for (source, table, form) in
            template.forms.iter().filter(|(.., form)| form.action != Action::Pattern)
        {
            let layout = self.inspector.readers[*source].describe(table).await?;
            forms.push((*source, layout, form.clone()));
        }
        let family = Family::new(template.rule.clone(), forms)
            .map(|it| Arc::new(Family { is_partial: it.is_partial || self.is_partial, ..it }));
        Ok(self.families.entry(index).or_insert(family).clone())
    }

    /// For `Way::FromKey`. `None` if the name tells nothing.
    fn lead(&self, index: usize, family: &Family, name: &Name) -> Option<Lead> {
        let lead = family.lead(name)?;
        let is_whole = lead.is_whole && !self.templates.is_made_elsewhere(index, &name.key);
        Some(Lead { is_whole, ..lead })
    }

    /// Learns anew from these leads, and from earlier ones if they are too few.
    async fn convene(
        &mut self,
        index: usize,
        family: Arc<Family>,
        leads: &[Lead],
    ) -> Result<Court, Error> {
        let mut sample = Vec::from_iter(leads.iter());
        sample.sort_by_cached_key(|lead| hash(&lead.name));
        let mut sample = Vec::from_iter(sample.into_iter().take(EXAMPLES).cloned());
        let earlier = self.courts.remove(&index).map(|(_, leads)| leads).unwrap_or_default();
        let earlier = Vec::from_iter(
            earlier.into_iter().filter(|it| sample.iter().all(|new| new.name != it.name)),
        );
        sample.extend(earlier.into_iter().take(EXAMPLES - sample.len()));
        let court =
            Court { panel: self.inspector.calibrate(&family, &sample).await?.into(), family };
        self.courts.insert(index, (court.clone(), sample));
        Ok(court)
    }

    /// For each lead, its judgement and whether it has a row.
    async fn judge(
        &mut self,
        court: &Court,
        leads: &[Lead],
    ) -> Result<Vec<(Judgement, bool)>, Error> {
        let mut judgements = Vec::new();
        while judgements.len() < leads.len() {
            let sights = self.inspector.look(&court.family, &leads[judgements.len()..]).await?;
            judgements.extend(sights.iter().map(|it| {
                (court.judge(it), it.rows.as_ref().is_some_and(|it| !it.rows.is_empty()))
            }));
            self.attend().await?;
            // A sweep can take hours, and a value that has been read shows that it works.
            self.second_look.board.lock().failure = None;
        }
        Ok(judgements)
    }

    async fn judge_chunk(&mut self) -> Result<(), Error> {
        let (chunk, mut by_template) =
            (std::mem::take(&mut self.chunk), BTreeMap::<usize, Vec<&Name>>::new());
        chunk.iter().for_each(|(name, own)| {
            own.iter().for_each(|&it| by_template.entry(it).or_default().push(name))
        });
        let mut opinions = HashMap::<_, _>::from_iter(
            chunk.iter().map(|(name, own)| (name, Opinion::None(own[0]))),
        );
        let (mut suspects, mut has_own_row, mut awaits) =
            (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for (index, names) in by_template {
            let Some(family) = self.family(index).await? else { continue };
            if family.way != Way::FromKey {
                let kept = self.to_walk.entry(index).or_default();
                let room = if family.way == Way::FromRows {
                    MAX_CHUNK.saturating_sub(kept.len())
                } else {
                    0
                };
                // Under another template, the id in a value could be another table's.
                kept.extend(
                    names
                        .iter()
                        .filter(|it| chunk[**it].len() == 1)
                        .take(room)
                        .map(|&name| name.clone()),
                );
                awaits.extend(names);
                continue;
            }
            let with_lead = |name| Some((name, self.lead(index, &family, name)?));
            let (names, leads): (Vec<_>, Vec<_>) = names.into_iter().filter_map(with_lead).unzip();
            let (court, mut own) = (self.convene(index, family, &leads).await?, Vec::new());
            let judgements = self.judge(&court, &leads).await?;
            for ((name, lead), (judgement, has_row)) in names.into_iter().zip(leads).zip(judgements)
            {
                has_own_row.extend((has_row && !court.family.is_list).then_some(name));
                match Opinion::of(&judgement, index) {
                    Some(new) => drop(opinions.entry(name).and_modify(|old| *old = new.max(*old))),
                    None => own.push((lead, has_row)),
                }
            }
            suspects.push((court, own));
        }
        for (court, own) in suspects {
            // Two tables may make the same keys, and then a key needs a row in only one of them.
            let is_open = |(lead, has_row): &(Lead, bool)| {
                (*has_row || court.family.is_list || !has_own_row.contains(&lead.name))
                    && opinions.remove(&lead.name).is_some()
            };
            self.suspect(&court, &Vec::from_iter(own.into_iter().filter(is_open).map(|it| it.0)))
                .await?;
        }
        for (name, opinion) in opinions {
            match awaits.contains(name) {
                true => drop(self.awaiting.insert(hash(name), opinion)),
                false => self.count(hash(name), opinion),
            }
        }
        if self.awaiting.len() >= MAX_AWAITING { self.walk_tables().await } else { Ok(()) }
    }

    fn count(&self, name: u64, opinion: Opinion) {
        let (verdict, template) = match opinion {
            Opinion::Fresh(template) => (Verdict::Fresh, template),
            Opinion::None(template) | Opinion::Doubtful(template) => (Verdict::Unknown, template),
        };
        self.second_look.board.lock().count(name, &self.templates.all[template].rule.name, verdict);
    }

    async fn suspect(&mut self, court: &Court, leads: &[Lead]) -> Result<(), Error> {
        self.second_look
            .suspect(&mut self.inspector, court, leads, &self.templates.contexts)
            .await?;
        self.wait_until(|suspects| suspects < MAX_SUSPECTS).await
    }

    /// Goes on with what cannot wait, until the number of suspects passes the `test`.
    pub async fn wait_until(&mut self, test: impl Fn(usize) -> bool) -> Result<(), Error> {
        while !test(self.second_look.waiting()) {
            tokio::time::sleep(PAUSE).await;
            self.attend().await?;
        }
        Ok(())
    }

    /// Looks at what cannot wait: the suspects, and in the daemon the keys that have just been changed.
    /// Those get up to half of the rate.
    async fn attend(&mut self) -> Result<(), Error> {
        self.second_look.attend(&mut self.inspector).await?;
        if self.scope.keys.is_some() || Time::now().since(self.attended) < 2 * PAUSE {
            return Ok(());
        }
        self.attended = Time::now();
        let mut by_template = BTreeMap::<usize, Vec<Lead>>::new();
        for name in
            BTreeSet::from_iter(self.second_look.watchlist.take_recent(self.inspector.pace.step()))
        {
            let own =
                self.templates.fitting(&name.key).into_iter().filter(|_| {
                    !self.inspector.cache.ignores(&self.inspector.cache.whole(&name.key))
                });
            let courts = own.filter_map(|index| Some((index, &self.courts.get(&index)?.0.family)));
            let mut courts = courts.filter(|(_, it)| {
                it.way == Way::FromKey
                    && (it.members[0].form.action == Action::Field) == name.field.is_some()
            });
            if let Some((index, lead)) =
                courts.find_map(|(index, family)| Some((index, self.lead(index, family, &name)?)))
            {
                by_template.entry(index).or_default().push(lead);
            }
        }
        for (index, leads) in by_template {
            let (court, mut suspects) = (self.courts[&index].0.clone(), Vec::new());
            for (sight, lead) in
                self.inspector.look(&court.family, &leads).await?.into_iter().zip(leads)
            {
                match court.judge(&sight) {
                    Judgement::Fresh => self.count(hash(&lead.name), Opinion::Fresh(index)),
                    Judgement::Differs(_) if self.second_look.waiting() < MAX_SUSPECTS => {
                        suspects.push(lead)
                    }
                    // The sweep will count these, and knows of the key's other templates.
                    _ => {}
                }
            }
            self.second_look
                .suspect(&mut self.inspector, &court, &suspects, &self.templates.contexts)
                .await?;
        }
        Ok(())
    }
}
