//! Finds the rows behind digests in keys, by making the digests of each table's first rows.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::RuleDraft;
use super::candidates::{Placeholder, leading_columns};
use super::sketch::Sketch;
use crate::audit::shapes::{Shape, Slot};
use crate::audit::{Error, Inspector};
use crate::model::column::Kind;
use crate::model::context::Context;
use crate::model::table_name::TableName;
use crate::rules::spell;
use crate::source::rows::{Layout, Probe};

const ROWS: (usize, usize) = (10_000, 2000);
const MAX_ROWS_EACH: usize = 200;

/// Each with whether it is only for text.
const SPELLINGS: [(Slot, &str, bool); 8] = [
    (Slot::Md5, "md5(#)", false),
    (Slot::Md5, "md5(lower(#))", true),
    // Django's template fragments.
    (Slot::Md5, "md5(concat(#, ':'))", false),
    (Slot::Sha1, "sha1(#)", false),
    (Slot::Sha1, "sha1(lower(#))", true),
    (Slot::Sha256, "sha2(#, 256)", false),
    (Slot::Sha256, "sha2(lower(#), 256)", true),
    // Django stores a UUID without its dashes.
    (
        Slot::Uuid,
        "concat_ws('-', left(#, 8), substring(#, 9, 4), substring(#, 13, 4), substring(#, 17, 4), substring(#, 21))",
        true,
    ),
];

/// By digest.
pub struct Preimages(HashMap<Vec<u8>, Makers>);

/// Each table and placeholder that gives one digest, with the primary keys of the rows.
type Makers = HashMap<(TableName, Placeholder), Vec<Probe>>;

impl Preimages {
    pub async fn find(
        inspector: &mut Inspector,
        layouts: &[Arc<Layout>],
        context: &Context,
        shapes: impl Iterator<Item = &Shape>,
    ) -> Result<Self, Error> {
        let (mut found, mut slots) = (HashMap::new(), Vec::new());
        for sketch in shapes.filter_map(|shape| Sketch::all(shape).pop()) {
            for (place, &slot) in sketch
                .slots
                .iter()
                .enumerate()
                .filter(|(_, slot)| SPELLINGS.iter().any(|it| it.0 == **slot))
            {
                found.extend(
                    sketch
                        .values_in(place)
                        .map(|digest| (digest.clone().into_bytes(), HashMap::new())),
                );
                slots.push(slot);
            }
        }
        let mut preimages = Self(found);
        for layout in layouts.iter().take(super::MAX_TABLES) {
            let placeholders = leading_columns(layout).flat_map(|column| {
                let (kind, length) = (&layout.kinds[column], layout.table.columns[column].length());
                let fits = move |(slot, _, needs_text): &&(Slot, &str, bool)| match kind {
                    Kind::Text(_) => length <= 2048 && (*slot != Slot::Uuid || length == 32),
                    other => !needs_text && matches!(other, Kind::Integer { .. }),
                };
                SPELLINGS
                    .iter()
                    .filter(|it| slots.contains(&it.0))
                    .filter(fits)
                    .map(move |it| (column, it.1))
            });
            preimages.search(inspector, layout, context, &Vec::from_iter(placeholders)).await?;
        }
        Ok(preimages)
    }

    async fn search(
        &mut self,
        inspector: &mut Inspector,
        layout: &Arc<Layout>,
        context: &Context,
        placeholders: &[Placeholder],
    ) -> Result<(), Error> {
        let template = |(column, around): &Placeholder| {
            format!(
                "{{{}}}",
                around.replace('#', &spell::column(&layout.table.columns[*column].name))
            )
        };
        let draft = RuleDraft::new(&layout.name)
            .map(|it| RuleDraft { keys: placeholders.iter().map(template).collect(), ..it });
        let Some((rule, forms)) = draft.and_then(|it| it.exact_forms(layout, context)) else {
            return Ok(());
        };
        let columns = Vec::from_iter(BTreeSet::from_iter(placeholders.iter().map(|it| it.0)));
        let (Some(mut walk), Some(path)) = (layout.walk(&columns), layout.primary_path()) else {
            return Ok(());
        };
        for _ in 0..ROWS.0 / ROWS.1 {
            inspector.pace.wait(ROWS.1 / 10).await;
            let rows = inspector.reader().step(&mut walk, ROWS.1).await?;
            for row in &rows {
                let cells = layout.cells_for(&rule, row);
                for (name, placeholder) in forms
                    .iter()
                    .zip(placeholders)
                    .filter_map(|(form, it)| Some((form.names(&cells).pop()?, it)))
                {
                    let Some(makers) = self.0.get_mut(&name.key) else { continue };
                    let probes = makers.entry((layout.name.clone(), *placeholder)).or_default();
                    probes.extend(path.probe_for(row).filter(|_| probes.len() < MAX_ROWS_EACH));
                }
            }
            if rows.len() < ROWS.1 {
                break;
            }
        }
        Ok(())
    }

    /// Those of the table's that give some of the `digests`. Of two on one column, the plainer one
    /// stays unless the other gives more.
    pub fn placeholders<'a>(
        &self,
        layout: &Layout,
        digests: impl Iterator<Item = &'a String>,
    ) -> Vec<Placeholder> {
        let mut counts = HashMap::<Placeholder, usize>::new();
        let makers =
            digests.filter_map(|digest| self.0.get(digest.as_bytes())).flat_map(HashMap::keys);
        makers
            .filter(|(table, _)| *table == layout.name)
            .for_each(|(_, it)| *counts.entry(*it).or_default() += 1);
        let mut all = Vec::from_iter(counts);
        all.sort_by_key(|&((column, around), count)| (column, usize::MAX - count, around.len()));
        all.dedup_by_key(|((column, _), _)| *column);
        all.into_iter().map(|(placeholder, _)| placeholder).collect()
    }

    pub fn rows(
        &self,
        table: &TableName,
        placeholder: Placeholder,
        digest: &str,
    ) -> Option<&Vec<Probe>> {
        self.0.get(digest.as_bytes())?.get(&(table.clone(), placeholder))
    }
}
