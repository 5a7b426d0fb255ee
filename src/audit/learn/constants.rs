//! Finds the tables of which one key holds many rows, such as a list of the best sellers.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::RuleDraft;
use super::trial::Specimen;
use crate::audit::panel::Fact;
use crate::audit::{Error, Inspector};
use crate::model::column::Kind;
use crate::model::table_name::TableName;
use crate::model::value::Value;
use crate::rules::spell;
use crate::source::rows::{Layout, Row};

/// So many of a table's first rows are looked for, and so many that the value's numbers name.
const ROWS: (usize, usize) = (1000, 100);
/// The value must hold so many of one column's texts, each at least so long.
const LEAST: (usize, usize) = (3, 4);

/// By table and then by column: the texts of its first rows, squeezed.
#[derive(Default)]
pub struct Heads(HashMap<TableName, Vec<BTreeSet<String>>>);

impl Heads {
    pub async fn rules_for(
        &mut self,
        inspector: &mut Inspector,
        layouts: &[Arc<Layout>],
        specimen: &Specimen,
    ) -> Result<Vec<RuleDraft>, Error> {
        let (contents, mut found) = (&specimen.contents, Vec::new());
        let Some(key) = str::from_utf8(&specimen.name.key)
            .ok()
            .filter(|_| contents.text.len() >= LEAST.0 * LEAST.1)
        else {
            return Ok(Vec::new());
        };
        let numbers = contents
            .leaves
            .iter()
            .flat_map(|leaf| &leaf.text.numbers)
            .filter(|it| it.decimals == 0);
        let ids = BTreeSet::from_iter(
            numbers.map(|it| it.value as i128).filter(|&id| id > ROWS.0 as i128),
        );
        let probes =
            Vec::from_iter(ids.into_iter().take(ROWS.1).map(|id| vec![Value::Integer(id)]));
        for layout in layouts.iter().take(super::MAX_TABLES) {
            let is_short_text = |&it: &usize| {
                matches!(layout.kinds[it], Kind::Text(_))
                    && layout.table.columns[it].length() <= 65_535
            };
            let columns = Vec::from_iter((0..layout.kinds.len()).filter(is_short_text));
            let (Some(whole), Some(primary), false) =
                (layout.whole_path(), layout.primary_path(), columns.is_empty())
            else {
                continue;
            };
            if !self.0.contains_key(&layout.name) {
                let rows = inspector
                    .reader()
                    .find((layout, &whole), &columns, &[&[Vec::new()]], ROWS.0)
                    .await?;
                self.0.insert(
                    layout.name.clone(),
                    texts(layout, &columns, &rows.unwrap_or_default().concat()),
                );
            }
            let has_number = matches!(primary.columns[..], [only] if matches!(layout.kinds[only], Kind::Integer { .. }));
            let named = inspector
                .reader()
                .find(
                    (layout, &primary),
                    &columns,
                    &[if has_number { &probes } else { &[] }],
                    ROWS.1,
                )
                .await?;
            let named = texts(layout, &columns, &named.unwrap_or_default().concat());
            for ((&column, first), named) in columns.iter().zip(&self.0[&layout.name]).zip(&named) {
                found.push((
                    Vec::from_iter(
                        first.union(named).filter(|it| contents.text.contains(*it)).cloned(),
                    ),
                    layout,
                    column,
                ));
            }
        }
        found.sort_by_key(|(texts, ..)| usize::MAX - texts.iter().map(String::len).sum::<usize>());
        let (mut rules, mut explained) = (Vec::<RuleDraft>::new(), String::new());
        for (texts, layout, column) in found {
            let new = texts.iter().filter(|it| !explained.contains(*it)).count();
            let is_chosen = rules.iter().any(|it| it.table_name == layout.name);
            if let Some(mut draft) =
                RuleDraft::new(&layout.name).filter(|_| !is_chosen && new >= LEAST.0)
            {
                draft.keys.push(spell::literal(key));
                draft.evidence.push(format!(
                    "{key} shows {} of {new} rows.",
                    layout.table.columns[column].name
                ));
                rules.push(draft);
            } else if !is_chosen {
                continue;
            }
            explained += &texts.join(" ");
        }
        Ok(rules)
    }
}

/// A column in which many rows share a few words, such as a status, gives none.
fn texts(layout: &Layout, columns: &[usize], rows: &[Row]) -> Vec<BTreeSet<String>> {
    let of_column = |&column: &usize| {
        let texts = rows
            .iter()
            .map(|row| Fact::of(&row[column], &layout.kinds[column]).text)
            .filter(|it| !it.is_number);
        let texts = BTreeSet::from_iter(
            texts.map(|it| it.squeezed).filter(|it| (LEAST.1..200).contains(&it.len())),
        );
        if 4 * texts.len() >= rows.len() { texts } else { BTreeSet::new() }
    };
    columns.iter().map(of_column).collect()
}
