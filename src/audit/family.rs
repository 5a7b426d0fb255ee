//! The keys of one template, and the way from each of them to its rows. No I/O.

use std::sync::Arc;

use super::contents::Contents;
use super::panel::{Column, Example, Fact, Panel};
use crate::model::column::Kind;
use crate::model::keys::Name;
use crate::model::value::Value;
use crate::rules::{Form, Rule};
use crate::source::rows::{Layout, Path, Probe, Row};

pub struct Family {
    pub rule: Arc<Rule>,
    /// Their tables have the same columns.
    pub members: Vec<Member>,
    pub columns: Vec<Column>,
    pub way: Way,
    /// Several rows may make one key.
    pub is_list: bool,
    /// Some of the rule's tables are not among the members, so a row that is not found may be there.
    pub is_partial: bool,
}

pub struct Member {
    /// The place of the table's source.
    pub source: usize,
    pub layout: Arc<Layout>,
    pub form: Arc<Form>,
    pub path: Path,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// The key tells the values of an index, or is the same for the whole table.
    FromKey,
    /// It does not, as with a digest. So a walk through the table makes the keys.
    FromRows,
    /// The same, with the rule's lookup for each row.
    ByLookup,
}

/// A key, and where its rows are.
#[derive(Clone)]
pub struct Lead {
    pub name: Name,
    /// By member.
    pub probes: Vec<Vec<Probe>>,
    /// No other row makes the key.
    pub is_whole: bool,
    /// The value has named its row, which may no longer make the key or be there at all.
    pub is_by_value: bool,
}

impl Family {
    /// `None` if no index leads to the rows.
    /// Each form comes with the place of its source, and its table if that can be read.
    pub fn new(
        rule: Arc<Rule>,
        forms: Vec<(usize, Option<Arc<Layout>>, Arc<Form>)>,
    ) -> Option<Self> {
        let count = forms.len();
        let members = forms.into_iter().filter_map(|(source, layout, form)| {
            let (layout, used) = (layout?, &rule.used);
            let places = |columns: &[usize]| {
                columns.iter().map(|&it| layout.place(&used[it])).collect::<Option<Vec<_>>>()
            };
            let (way, path) =
                match (places(&form.columns), places(&form.told).and_then(|it| layout.path(&it))) {
                    (None, _) => (Way::ByLookup, layout.primary_path()?),
                    (Some(columns), _) if columns.is_empty() => {
                        (Way::FromKey, layout.whole_path()?)
                    }
                    (Some(_), Some(path)) => (Way::FromKey, path),
                    (Some(_), None) => (Way::FromRows, layout.primary_path()?),
                };
            Some((way, Member { source, layout, form, path }))
        });
        let members = Vec::from_iter(members);
        let (way, Member { layout, form, .. }) = members.first()?;
        let (way, table, form) = (*way, layout.table.clone(), form.clone());
        let columns = table.columns.iter().zip(&layout.kinds).map(|(column, kind)| {
            // A rule lists its `columns` in order to skip counters and times that change all the time.
            // Any other column that the list lacks may have been forgotten.
            let is_count =
                matches!(kind, Kind::Integer { .. } | Kind::DateTime(_) | Kind::Timestamp(_));
            let is_skipped = !rule.watches(&column.name) && (is_count || rule.watched.is_none());
            let is_key = form.told.iter().any(|&it| column.is_named(&rule.used[it]));
            Column::new(&column.name, is_key, is_skipped)
        });
        let columns = columns.collect();
        let members = Vec::from_iter(
            members.into_iter().filter(|(own, _)| *own == way).map(|(_, member)| member),
        );
        let is_list = way != Way::ByLookup && !form.is_for_one_row(&rule, &table);
        Some(Self { is_partial: members.len() < count, rule, members, columns, way, is_list })
    }

    /// How many rows are read for one key.
    pub fn most_rows(&self) -> usize {
        if self.members[0].path.columns.is_empty() { 1000 } else { 200 }
    }

    /// For `Way::FromKey`. `None` if the name tells nothing.
    pub fn lead(&self, name: &Name) -> Option<Lead> {
        let probe =
            |it: &Member| Vec::from_iter(it.path.probe_of(&it.form, &self.rule, &it.layout, name));
        let probes = Vec::from_iter(self.members.iter().map(probe));
        probes.iter().any(|it| !it.is_empty()).then(|| Lead {
            name: name.clone(),
            probes,
            is_whole: !self.is_partial,
            is_by_value: false,
        })
    }

    /// For a key that no row makes any more, if its value holds the row's id.
    pub fn lead_by_value(&self, name: &Name, contents: &Contents, panel: &Panel) -> Option<Lead> {
        let ([member], Way::FromRows, false) = (&self.members[..], self.way, self.is_partial)
        else {
            return None;
        };
        let [column] = member.path.columns[..] else { return None };
        let id = panel
            .number_in(contents, column)
            .filter(|_| matches!(member.layout.kinds[column], Kind::Integer { .. }))?;
        Some(Lead {
            name: name.clone(),
            probes: vec![vec![vec![Value::Integer(id)]]],
            is_whole: true,
            is_by_value: true,
        })
    }

    /// Whether one of the member's rows makes the name. Whether its lookup does takes a query.
    pub fn makes(&self, member: &Member, row: &Row, name: &Name) -> bool {
        let cells = member.layout.cells_for(&self.rule, row);
        let is_same =
            |own: &Name| own.key.eq_ignore_ascii_case(&name.key) && own.field == name.field;
        member.form.applies_to(&cells)
            && (self.way == Way::ByLookup || member.form.names(&cells).iter().any(is_same))
    }

    /// Each row comes with the place of its member.
    pub fn example(
        &self,
        contents: Arc<Contents>,
        rows: &[(usize, Row)],
        is_whole: bool,
    ) -> Example {
        let rows = rows.iter().map(|(member, row)| facts(&self.members[*member].layout, row));
        Example { contents, rows: rows.collect(), is_whole }
    }
}

pub fn facts(layout: &Layout, row: &Row) -> Vec<Fact> {
    row.iter().zip(&layout.kinds).map(|(cell, kind)| Fact::of(cell, kind)).collect()
}
