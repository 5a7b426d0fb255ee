//! Finds the keys that a cascade has left alone, by reading the row that each of them names.
//!
//! A key is spared only if its row is there, bears no trace of the cascade, and makes that very key.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::SourceSettings;
use super::binlog::context;
use super::catalogue::Catalogue;
use super::client::Error;
use super::rows::{Layout, Path, Row, RowReader};
use crate::model::actions::Action;
use crate::model::keys::Name;
use crate::model::pattern::{Sift, Trace};
use crate::model::table_name::TableName;
use crate::model::value::{Missing, Value};
use crate::rules::{Form, Rule, Rules, TargetCache};

/// It serves one scan, so that it reads each table's definition once.
pub struct Sifter {
    source: SourceSettings,
    caches: Vec<TargetCache>,
    reader: Option<RowReader>,
    /// By saved rule and table. `None` if the rule no longer fits that table.
    sieves: HashMap<(Arc<str>, TableName), Option<Sieve>>,
}

struct Sieve {
    rule: Arc<Rule>,
    layout: Arc<Layout>,
    /// Those that name one row.
    forms: Vec<(Form, Path)>,
}

impl Sifter {
    pub fn new(source: SourceSettings, caches: Vec<TargetCache>) -> Self {
        Self { source, caches, reader: None, sieves: HashMap::new() }
    }

    /// The `sifts` are all of one rule and table. An error means that it must be asked again later.
    /// Where asking again would not help, no key is spared.
    pub async fn spared(
        &mut self,
        sifts: &[&Sift],
        keys: &[&[u8]],
    ) -> Result<HashSet<Vec<u8>>, Error> {
        match self.try_to_spare(sifts, keys).await {
            Err(error) if !error.is_away() && !error.is_lock_timeout() => Ok(HashSet::new()),
            result => result,
        }
    }

    pub async fn close(self) {
        if let Some(mut reader) = self.reader {
            reader.hang_up().await;
        }
    }

    async fn try_to_spare(
        &mut self,
        sifts: &[&Sift],
        keys: &[&[u8]],
    ) -> Result<HashSet<Vec<u8>>, Error> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => {
                self.reader.insert(RowReader::new(Catalogue::open(&self.source.endpoint).await?))
            }
        };
        let id = (sifts[0].rule.clone(), sifts[0].table.clone());
        if !self.sieves.contains_key(&id) {
            let rule = Rules::revive([&id.0], &self.caches).iter().next().cloned();
            let context = context::of(&self.source, &mut reader.catalogue).await?;
            let sieve = rule.zip(reader.describe(&id.1).await?).and_then(|(rule, layout)| {
                let kind = |name: &str| Some(layout.kinds[layout.place(name)?].clone());
                let mut forms = Form::as_far_as_known(&rule, &layout.name, &context, kind)?;
                forms.retain(|it| {
                    it.action == Action::Delete && it.names_one_row(&rule, &layout.table)
                });
                let with_path = |form: Form| {
                    let places = form.told.iter().map(|&it| layout.place(&rule.used[it]));
                    let path = layout.path(&places.collect::<Option<Vec<_>>>()?);
                    Some((form, path?))
                };
                let forms = forms.into_iter().map(with_path).collect::<Option<_>>()?;
                Some(Sieve { rule, layout, forms })
            });
            self.sieves.insert(id.clone(), sieve);
        }
        match &self.sieves[&id] {
            Some(sieve) => sieve.spared(reader, sifts, keys).await,
            None => Ok(HashSet::new()),
        }
    }
}

impl Sieve {
    async fn spared(
        &self,
        reader: &mut RowReader,
        sifts: &[&Sift],
        keys: &[&[u8]],
    ) -> Result<HashSet<Vec<u8>>, Error> {
        let Self { rule, layout, forms } = self;
        let traced = sifts.iter().flat_map(|sift| match &sift.trace {
            Trace::Deleted => &[][..],
            Trace::Nulled(columns) => columns,
            Trace::Moved(column, _) => std::slice::from_ref(column),
        });
        let columns = HashSet::<_>::from_iter(
            rule.used.iter().chain(traced).filter_map(|it| layout.place(it)),
        );
        let (columns, mut spared, mut doomed) =
            (Vec::from_iter(columns), HashSet::new(), HashSet::new());
        for (form, path) in forms {
            let parse = |key: &&[u8]| {
                let name = Name::of_key(*key);
                let probe = path.probe_of(form, rule, layout, &name)?;
                Some((name.key, probe))
            };
            let (own, probes): (Vec<_>, Vec<_>) = keys.iter().filter_map(parse).unzip();
            let rows = reader.find((layout, path), &columns, &[&probes], probes.len()).await?;
            let untouched = rows
                .iter()
                .flatten()
                .flatten()
                .filter(|row| !sifts.iter().any(|it| self.bears(row, &it.trace)));
            let cells =
                untouched.map(|row| layout.cells_for(rule, row)).filter(|it| form.applies_to(it));
            let made: HashSet<_> =
                cells.flat_map(|cells| form.names(&cells)).map(|name| name.key).collect();
            // Two templates can make the same key from different rows, and then both must spare it.
            for key in own {
                (if made.contains(&key) { &mut spared } else { &mut doomed }).insert(key);
            }
        }
        Ok(&spared - &doomed)
    }

    /// In doubt it does.
    fn bears(&self, row: &Row, trace: &Trace) -> bool {
        let cell = |name: &String| self.layout.place(name).map(|place| &row[place]);
        match trace {
            Trace::Deleted => false,
            Trace::Nulled(columns) => !columns.iter().all(|it| matches!(cell(it), Some(Ok(_)))),
            Trace::Moved(column, to) => match cell(column) {
                Some(Ok(Value::Integer(value))) => value == to,
                other => other != Some(&Err(Missing::Null)),
            },
        }
    }
}
