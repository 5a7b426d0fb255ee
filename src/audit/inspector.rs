//! Reads keys' values from one cache and their rows from the source, at a pace and a few at a time.

use std::sync::Arc;

use super::contents::Contents;
use super::family::{Family, Lead, Member, Way};
use super::panel::{Example, Panel};
use super::{Error, hash};
use crate::cache::{Cache, CacheSettings, Pace, Stored};
use crate::model::actions::Action;
use crate::model::context::Context;
use crate::model::keys::Name;
use crate::model::lookup::{Image, ImageShape};
use crate::model::work::LookupRequest;
use crate::rules::TargetCache;
use crate::source::SourceSettings;
use crate::source::catalogue::Catalogue;
use crate::source::finder::Finder;
use crate::source::rows::{Row, RowReader};

const KEYS_PER_STEP: usize = 100;
/// A panel learns from no more examples than these, nor from more than fit this work and memory.
pub const EXAMPLES: usize = 200;
const MAX_COST: usize = 10_000_000;
const MAX_BYTES: usize = 16 << 20;

pub struct Inspector {
    pub cache: Arc<Cache>,
    /// By source.
    pub readers: Vec<RowReader>,
    /// In keys or rows a second.
    pub pace: Arc<Pace>,
    finders: Vec<Finder>,
}

/// One key as it is now.
pub struct Sight {
    pub stored: Stored,
    /// `None` if they cannot be told.
    pub rows: Option<Found>,
}

pub struct Found {
    /// Each with the place of its member.
    pub rows: Vec<(usize, Row)>,
    pub is_whole: bool,
}

/// The examples that a panel is to learn from.
#[derive(Default)]
pub struct Sample {
    pub examples: Vec<Example>,
    cost: usize,
    bytes: usize,
}

impl Sight {
    pub fn example(&self, family: &Family) -> Option<Example> {
        let found = self.rows.as_ref()?;
        Some(family.example(Contents::of(&self.stored)?.into(), &found.rows, found.is_whole))
    }

    /// Of the value, and of the rows.
    pub fn digests(&self) -> [u64; 2] {
        [hash(&self.stored), hash(format!("{:?}", self.rows.as_ref().map(|it| &it.rows)))]
    }
}

impl Sample {
    /// One that does not fit is left out.
    pub fn add(&mut self, example: Example) -> bool {
        let facts =
            example.rows.iter().flatten().map(|it| size_of_val(it) + it.text.squeezed.len());
        let (cost, bytes) = (
            self.cost + example.cost(),
            self.bytes + example.contents.bytes() + facts.sum::<usize>(),
        );
        let fits = cost <= MAX_COST && bytes <= MAX_BYTES;
        if fits {
            (self.cost, self.bytes) = (cost, bytes);
            self.examples.push(example);
        }
        fits
    }

    pub fn panel(&self, family: &Family) -> Panel {
        let is_shared =
            family.way == Way::ByLookup && self.examples.iter().any(|it| it.rows.len() > 1);
        Panel::new(&family.columns, &self.examples, family.is_list || is_shared)
    }
}

impl Inspector {
    pub async fn open(
        sources: &[&SourceSettings],
        cache: CacheSettings,
        targets: Vec<TargetCache>,
        pace: Arc<Pace>,
    ) -> Result<Self, Error> {
        let (mut readers, mut finders) = (Vec::new(), Vec::new());
        for &source in sources {
            let catalogue = Catalogue::open(&source.endpoint).await.map_err(Error::at(source))?;
            readers.push(RowReader::new(catalogue));
            finders.push(Finder::new(source.clone(), targets.clone()));
        }
        Ok(Self { cache: Cache::new(cache).into(), readers, pace, finders })
    }

    /// The first source's, which is the one that rules are learnt from.
    pub fn reader(&mut self) -> &mut RowReader {
        &mut self.readers[0]
    }

    pub async fn hang_up(&mut self) {
        for reader in &mut self.readers {
            reader.hang_up().await;
        }
    }

    /// The values of the first few names, and at least of one.
    pub(super) async fn values(&self, names: &[&Name]) -> Result<Vec<Stored>, Error> {
        let mut count = names.len().min(KEYS_PER_STEP).min(self.pace.step());
        self.pace.wait(count).await;
        loop {
            match self.cache.read(&names[..count]).await? {
                Some(values) => return Ok(values),
                None => count /= 2,
            }
        }
    }

    /// The rows of the first few leads, and at least of one. Each gets up to `most`.
    pub(super) async fn rows(
        &mut self,
        family: &Family,
        leads: &[&Lead],
        most: usize,
    ) -> Result<Vec<Option<Found>>, Error> {
        let mut leads = &leads[..leads.len().min(KEYS_PER_STEP)];
        loop {
            match self.rows_of_all(family, leads, most).await? {
                Some(found) => return Ok(found),
                None if leads.len() == 1 => return Ok(vec![None]),
                None => leads = &leads[..leads.len().div_ceil(4)],
            }
        }
    }

    async fn rows_of_all(
        &mut self,
        family: &Family,
        leads: &[&Lead],
        most: usize,
    ) -> Result<Option<Vec<Option<Found>>>, Error> {
        let mut all = Vec::from_iter(
            leads.iter().map(|lead| (Found { rows: Vec::new(), is_whole: lead.is_whole }, false)),
        );
        for (place, member) in family.members.iter().enumerate() {
            let probes = Vec::from_iter(leads.iter().map(|lead| &lead.probes[place][..]));
            let columns = Vec::from_iter(0..member.layout.kinds.len());
            let found = self.readers[member.source]
                .find((&member.layout, &member.path), &columns, &probes, most + 1)
                .await?;
            let Some(found) = found else { return Ok(None) };
            for ((lead, rows), (own, has_any)) in leads.iter().zip(found).zip(&mut all) {
                (own.is_whole, *has_any) =
                    (own.is_whole && rows.len() <= most, *has_any || !rows.is_empty());
                own.rows.extend(
                    rows.into_iter()
                        .filter(|row| lead.is_by_value || family.makes(member, row, &lead.name))
                        .map(|row| (place, row)),
                );
            }
        }
        // A row that is there, but makes another key or fails `where`, says nothing about this key.
        let told = |((own, has_any), lead): ((Found, bool), &&Lead)| {
            let is_gone = !has_any && (family.way == Way::FromKey || lead.is_by_value);
            (is_gone || !own.rows.is_empty()).then_some(own)
        };
        Ok(Some(all.into_iter().zip(leads).map(told).collect()))
    }

    /// The first few leads as they are now, and at least one.
    pub(super) async fn look(
        &mut self,
        family: &Family,
        leads: &[Lead],
    ) -> Result<Vec<Sight>, Error> {
        let values = self
            .values(&Vec::from_iter(leads.iter().take(KEYS_PER_STEP).map(|lead| &lead.name)))
            .await?;
        let is_read = |stored: &Stored| !matches!(stored, Stored::Absent | Stored::Unreadable);
        let read = Vec::from_iter(
            leads.iter().zip(&values).filter(|(_, stored)| is_read(stored)).map(|it| it.0),
        );
        let mut found = self.rows(family, &read, family.most_rows()).await?.into_iter();
        let sight = |stored: Stored| {
            Some(Sight { rows: if is_read(&stored) { found.next()? } else { None }, stored })
        };
        Ok(values.into_iter().map_while(sight).collect())
    }

    pub(super) async fn calibrate(
        &mut self,
        family: &Family,
        mut leads: &[Lead],
    ) -> Result<Panel, Error> {
        let mut sample = Sample::default();
        while !leads.is_empty() {
            let sights = self.look(family, leads).await?;
            leads = &leads[sights.len()..];
            sights.iter().filter_map(|it| it.example(family)).for_each(|it| _ = sample.add(it));
        }
        Ok(sample.panel(family))
    }

    /// What one of the member's rows makes. With a lookup, that is also what the rule's other templates do.
    pub(super) async fn names_of(
        &self,
        family: &Family,
        member: &Member,
        row: &Row,
        contexts: &[Arc<Context>],
    ) -> Result<Vec<Name>, Error> {
        let (rule, layout) = (&family.rule, &member.layout);
        let cells = layout.cells_for(rule, row);
        if !member.form.applies_to(&cells) {
            return Ok(Vec::new());
        } else if family.way != Way::ByLookup {
            return Ok(member.form.names(&cells));
        }
        let kinds =
            rule.used.iter().map(|name| Some(layout.kinds[layout.place(name)?].clone())).collect();
        let image = Image::new(
            ImageShape::new(layout.name.clone(), kinds).into(),
            contexts[member.source].clone(),
            &cells,
        );
        let request = LookupRequest {
            occasion: None,
            rule: rule.id(),
            caches: rule.caches.clone(),
            images: [image].into(),
            purge: None,
            purge_takes_all: false,
        };
        self.pace.wait(1).await;
        let server = &self.readers[member.source].catalogue.server.id;
        let made = self.finders[member.source].find(&request, server).await?.made;
        let own = made.items().filter(|(action, ..)| *action == member.form.action);
        Ok(own
            .map(|(action, key, field)| Name {
                key: key.into(),
                field: (action == Action::Field).then(|| field.into()),
            })
            .collect())
    }
}
