//! Weighs the evidence for candidates, and chooses the rules that together explain a shape's values.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::candidates::{Candidate, Placeholder, leading_columns};
use super::sketch::Sketch;
use super::{Learner, RuleDraft};
use crate::audit::Error;
use crate::audit::contents::Contents;
use crate::audit::family::{Family, Lead, Way, facts};
use crate::audit::inspector::{EXAMPLES, Found, Sample};
use crate::audit::panel::{Column, Example, Panel};
use crate::model::column::Kind;
use crate::model::keys::Name;
use crate::model::table_name::quote_name;
use crate::model::value::Value;
use crate::rules::spell;
use crate::source::rows::{Layout, Probe, Row};

/// Most candidates are wrong, which so many keys show, with up to so many rows each.
pub const FEW: usize = 16;
const FEW_ROWS: usize = 30;
/// A table with no more columns than these may only link two others.
const LINK_COLUMNS: usize = 5;

/// One of a shape's examples, with its value.
pub struct Specimen {
    /// Its place among the examples.
    pub example: usize,
    pub name: Name,
    pub contents: Arc<Contents>,
}

pub struct Trial {
    pub candidate: Candidate,
    /// Each with the place of its specimen.
    pub rows: Vec<(usize, Vec<Row>)>,
    pub proofs: Vec<Proof>,
    is_list: bool,
}

/// One witness's evidence.
pub struct Proof {
    column: String,
    is_text: bool,
    is_named: bool,
    tries: usize,
    hits: Vec<Sighting>,
}

/// The place of a specimen, and the squeezed text of a value that it holds.
type Sighting = (usize, String);

/// By the place of a specimen: the texts of the rows that have been chosen, each between spaces.
type Explained = HashMap<usize, String>;

impl Trial {
    /// Of the columns that make its keys, and of its witnesses.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let own = self.candidate.columns().map(|it| &self.candidate.layout.table.columns[it].name);
        own.chain(self.proofs.iter().map(|it| &it.column))
    }

    pub fn score(&self) -> f64 {
        let weight = |it: &Proof| {
            f64::from(1 + 2 * u8::from(it.is_text) + u8::from(it.is_named)) * it.hits.len() as f64
                / it.tries as f64
        };
        // The right table has rows for most keys. Of two that tie, the one with one row for each is simpler.
        self.proofs.iter().map(weight).sum::<f64>() * (self.rows.len() as f64).ln_1p()
            + if self.is_list { 0.0 } else { 0.25 }
    }
}

impl Learner<'_> {
    pub(super) fn family(&self, draft: &RuleDraft, layout: &Arc<Layout>) -> Option<Family> {
        let (rule, forms) = draft.exact_forms(layout, &self.context)?;
        Family::new(
            rule,
            forms.into_iter().map(|form| (0, Some(layout.clone()), form.into())).collect(),
        )
    }

    /// `value` is what the `placeholder` gives in that name.
    pub(super) fn lead(
        &self,
        family: &Family,
        name: &Name,
        placeholder: Placeholder,
        value: &str,
    ) -> Option<Lead> {
        if family.way == Way::FromKey {
            return family.lead(name);
        }
        let probes = self.preimages.rows(&family.members[0].layout.name, placeholder, value)?;
        Some(Lead {
            name: name.clone(),
            probes: vec![probes.clone(); family.members.len()],
            is_whole: false,
            is_by_value: false,
        })
    }

    /// Those of the leads that have rows, each with the number that it came with.
    pub(super) async fn rows_of(
        &mut self,
        family: &Family,
        leads: Vec<(usize, Lead)>,
        most: usize,
    ) -> Result<Vec<(usize, Found)>, Error> {
        let (mut all, mut done, mut cells) = (Vec::new(), 0, 0);
        while done < leads.len() && cells < 200_000 {
            for found in self
                .inspector
                .rows(family, &Vec::from_iter(leads[done..].iter().map(|it| &it.1)), most)
                .await?
            {
                cells += found.as_ref().map_or(0, |it| it.rows.len() * family.columns.len());
                all.extend(
                    found.filter(|it| !it.rows.is_empty()).map(|found| (leads[done].0, found)),
                );
                done += 1;
            }
        }
        Ok(all)
    }

    /// `None` if it has no evidence, and its table cannot be a link to one that has.
    pub(super) async fn try_out(
        &mut self,
        mut candidate: Candidate,
        sketch: &Sketch,
        specimens: &[Specimen],
    ) -> Result<Option<Trial>, Error> {
        let layout = candidate.layout.clone();
        let family =
            candidate.draft(sketch, str::to_owned).and_then(|draft| self.family(&draft, &layout));
        let (Some(family), Some(anchor)) = (family, candidate.placeholders[candidate.anchor])
        else {
            return Ok(None);
        };
        let lead = |(place, it): (usize, &Specimen)| {
            Some((
                place,
                self.lead(&family, &it.name, anchor, sketch.value(it.example, candidate.anchor)?)?,
            ))
        };
        let leads = Vec::from_iter(specimens.iter().enumerate().filter_map(lead));
        let may_link = family.is_list
            && layout.kinds.len() <= LINK_COLUMNS
            && layout.table.foreign_keys.len() >= 2;
        let (mut rows, mut proofs) = (Vec::new(), Vec::new());
        for (keys, most) in [(FEW, FEW_ROWS), (EXAMPLES, family.most_rows())] {
            let found =
                self.rows_of(&family, leads.iter().take(keys).cloned().collect(), most).await?;
            rows = found
                .into_iter()
                .map(|(place, it)| (place, it.rows.into_iter().map(|(_, row)| row).collect()))
                .collect();
            proofs = weigh(&layout, &family.columns, family.is_list, &rows, specimens);
            if rows.is_empty() || (proofs.is_empty() && !may_link) {
                return Ok(None);
            }
        }
        // A value that has the row's id among things of its own is state about that row, and no copy of it.
        let is_own = |it: &Specimen| {
            let names = HashSet::<_>::from_iter(
                it.contents.leaves.iter().map(|leaf| &*leaf.name).filter(|name| !name.is_empty()),
            );
            names.len() > 1
        };
        if !family.is_list
            && proofs.iter().all(|it| layout.table.primary_key.contains(&it.column))
            && specimens.iter().all(is_own)
        {
            return Ok(None);
        }
        // The server found the rows whatever their case, so the keys show whether the application lowers it.
        for (slot, (column, around)) in candidate
            .placeholders
            .iter_mut()
            .enumerate()
            .filter_map(|(slot, it)| Some((slot, it.as_mut()?)))
        {
            let has_capitals = |row: &Row| matches!(&row[*column], Ok(Value::Bytes(it)) if it.iter().any(u8::is_ascii_uppercase));
            let is_lowered = !sketch.values_in(slot).any(|it| it.contains(char::is_uppercase))
                && rows.iter().flat_map(|it| &it.1).any(has_capitals);
            if *around == "#" && is_lowered && matches!(layout.kinds[*column], Kind::Text(_)) {
                *around = "lower(#)";
            }
        }
        Ok(Some(Trial { candidate, rows, proofs, is_list: family.is_list }))
    }

    /// The best of the `trials`, and each later one or parent that explains more of the values.
    pub(super) async fn choose(
        &mut self,
        trials: Vec<Trial>,
        sketch: &Sketch,
        specimens: &[Specimen],
    ) -> Result<Vec<RuleDraft>, Error> {
        let (mut rules, mut explained) = (Vec::<RuleDraft>::new(), Explained::new());
        let (first, best) = (trials[0].candidate.layout.name.clone(), trials[0].score());
        for trial in trials {
            let (layout, anchor) =
                (&trial.candidate.layout, trial.candidate.placeholders[trial.candidate.anchor]);
            // Two columns of text may be the same in every row so far, and then either may make the key.
            let is_text = anchor.is_some_and(|it| matches!(layout.kinds[it.0], Kind::Text(_)));
            let is_best =
                rules.is_empty() || (layout.name == first && is_text && trial.score() == best);
            let new =
                Vec::from_iter(trial.proofs.iter().filter(|it| is_best || it.is_new(&explained)));
            let is_proven =
                is_best || new.len() > 1 || new.iter().any(|it| it.is_text || it.is_named);
            let mut keys = layout.table.foreign_keys.iter();
            let is_child = keys.any(|key| {
                key.parent == first && layout.place(&key.columns[0]) == anchor.map(|it| it.0)
            });
            let Some(mut draft) =
                trial.candidate.draft(sketch, str::to_owned).filter(|_| is_proven || is_child)
            else {
                continue;
            };
            if is_proven {
                draft.evidence.push(evidence(&draft, &new));
                explain(&mut explained, layout, &trial.rows);
            }
            let parents = self.parents(&trial, sketch, specimens, &mut explained).await?;
            if !is_proven && !parents.is_empty() {
                draft.evidence.push(format!(
                    "{} shows rows that this table links to it.",
                    draft.first_template()
                ));
            }
            rules.extend(
                (is_proven || !parents.is_empty()).then_some(draft).into_iter().chain(parents),
            );
        }
        Ok(rules)
    }

    /// A rule with a lookup for each table that the trial's rows refer to, if the values show its columns.
    async fn parents(
        &mut self,
        trial: &Trial,
        sketch: &Sketch,
        specimens: &[Specimen],
        explained: &mut Explained,
    ) -> Result<Vec<RuleDraft>, Error> {
        let (child, mut rules) = (&trial.candidate.layout, Vec::new());
        // Without an index, each lookup would scan the child.
        let references =
            leading_columns(child).filter(|&it| trial.candidate.columns().all(|own| own != it));
        for column in references
            .filter(|&it| child.table.primary_key != [child.table.columns[it].name.clone()])
        {
            let declared =
                child.table.foreign_keys.iter().find(|key| {
                    key.columns.len() == 1 && child.place(&key.columns[0]) == Some(column)
                });
            let mut best = None::<(RuleDraft, usize, Arc<Layout>, Vec<_>)>;
            for parent in self.layouts.clone().iter().take(super::MAX_TABLES) {
                let Some(path) = parent.primary_path().filter(|it| it.columns.len() == 1) else {
                    continue;
                };
                let is_integer = |kind: &Kind| matches!(kind, Kind::Integer { .. });
                let may_be_parent = match declared {
                    Some(key) => {
                        key.parent == parent.name
                            && parent.place(&key.parent_columns[0]) == Some(path.columns[0])
                    }
                    None => {
                        is_integer(&child.kinds[column])
                            && is_integer(&parent.kinds[path.columns[0]])
                    }
                };
                if !may_be_parent {
                    continue;
                }
                let (mut rows, mut proofs) = (Vec::new(), Vec::new());
                for keys in [FEW, EXAMPLES / 2] {
                    let own = &trial.rows[..keys.min(trial.rows.len())];
                    let probes = |(_, rows): &(usize, Vec<Row>)| {
                        Vec::<Probe>::from_iter(
                            rows.iter()
                                .take(FEW_ROWS)
                                .filter_map(|row| Some(vec![row[column].clone().ok()?])),
                        )
                    };
                    let (probes, columns) = (
                        Vec::from_iter(own.iter().map(probes)),
                        Vec::from_iter(0..parent.kinds.len()),
                    );
                    let found = self
                        .inspector
                        .reader()
                        .find(
                            (parent, &path),
                            &columns,
                            &Vec::from_iter(probes.iter().map(Vec::as_slice)),
                            FEW_ROWS,
                        )
                        .await?;
                    let Some(found) = found else { break };
                    rows = own
                        .iter()
                        .map(|it| it.0)
                        .zip(found)
                        .filter(|(_, rows)| !rows.is_empty())
                        .collect();
                    let columns =
                        parent.table.columns.iter().enumerate().map(|(place, it)| {
                            Column::new(&it.name, place == path.columns[0], false)
                        });
                    proofs =
                        weigh(parent, &Vec::from_iter(columns), trial.is_list, &rows, specimens);
                    proofs.retain(|it| it.is_text && it.is_new(explained));
                    if proofs.is_empty() {
                        break;
                    }
                }
                let hits = proofs.iter().map(|it| it.hits.len()).sum();
                if hits > best.as_ref().map_or(0, |it| it.1)
                    && let Some(mut draft) = with_lookup(&trial.candidate, sketch, column, parent)
                {
                    draft.evidence.push(evidence(&draft, &Vec::from_iter(&proofs)));
                    best = Some((draft, hits, parent.clone(), rows));
                }
            }
            if let Some((draft, _, parent, rows)) = best {
                explain(explained, &parent, &rows);
                rules.push(draft);
            }
        }
        Ok(rules)
    }
}

impl Proof {
    fn is_new(&self, explained: &Explained) -> bool {
        let is_explained = |(place, text): &&Sighting| {
            explained.get(place).is_some_and(|all| {
                if self.is_text { all.contains(text) } else { all.contains(&format!(" {text} ")) }
            })
        };
        2 * self.hits.iter().filter(is_explained).count() < self.hits.len()
    }
}

fn weigh(
    layout: &Layout,
    columns: &[Column],
    is_list: bool,
    rows: &[(usize, Vec<Row>)],
    specimens: &[Specimen],
) -> Vec<Proof> {
    let mut sample = Sample::default();
    let example = |(place, rows): &(usize, Vec<Row>)| Example {
        contents: specimens[*place].contents.clone(),
        rows: rows.iter().map(|row| facts(layout, row)).collect(),
        is_whole: false,
    };
    let places = Vec::from_iter(rows.iter().filter(|it| sample.add(example(it))).map(|it| it.0));
    let (examples, panel) = (&sample.examples, Panel::new(columns, &sample.examples, is_list));
    let proofs = panel.proof(columns, examples).into_iter().map(|witness| Proof {
        column: columns[witness.column].name.clone(),
        is_text: witness.is_text,
        is_named: witness.is_named,
        tries: witness.tries,
        hits: witness
            .hits
            .iter()
            .map(|&(example, row)| {
                (places[example], examples[example].rows[row][witness.column].text.squeezed.clone())
            })
            .collect(),
    });
    proofs.collect()
}

fn explain(explained: &mut Explained, layout: &Layout, rows: &[(usize, Vec<Row>)]) {
    for (place, rows) in rows {
        let texts = rows
            .iter()
            .flat_map(|row| facts(layout, row))
            .map(|fact| format!(" {} ", fact.text.squeezed));
        explained.entry(*place).or_default().extend(texts);
    }
}

/// Such as "user:{id} shows name and email in 196 of 200 rows."
fn evidence(draft: &RuleDraft, proofs: &[&Proof]) -> String {
    let mut proofs = proofs.to_vec();
    proofs.sort_by_key(|it| (!it.is_text, usize::MAX - it.hits.len()));
    proofs.truncate(3);
    let (hits, tries) = proofs.iter().map(|it| (it.hits.len(), it.tries)).min().unwrap_or_default();
    let names = Vec::from_iter(proofs.iter().map(|it| it.column.as_str()));
    let names = match names.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    };
    format!("{} shows {names} in {hits} of {tries} rows.", draft.first_template())
}

/// The child's keys, as a rule on the parent that its `column` refers to.
fn with_lookup(
    candidate: &Candidate,
    sketch: &Sketch,
    column: usize,
    parent: &Layout,
) -> Option<RuleDraft> {
    let child = &candidate.layout;
    let alias = |name: &str| {
        let alias = format!("{}_{name}", child.name.table.rsplit('_').next().unwrap_or_default());
        if parent.place(&alias).is_some() { alias + "_of_child" } else { alias }
    };
    let names = BTreeSet::from_iter(candidate.columns().map(|it| &child.table.columns[it].name));
    let selected = Vec::from_iter(
        names.into_iter().map(|it| format!("{} AS {}", quote_name(it), quote_name(&alias(it)))),
    )
    .join(", ");
    let from = if child.name.schema == parent.name.schema {
        quote_name(&child.name.table)
    } else {
        child.name.quoted()
    };
    let (reference, id) = (
        quote_name(&child.table.columns[column].name),
        spell::column(&parent.table.primary_key[0]),
    );
    let (own, lookup) = (
        candidate.draft(sketch, alias)?,
        Some(format!("SELECT {selected} FROM {from} WHERE {reference} = :{id}")),
    );
    Some(RuleDraft {
        keys: own.keys,
        fields: own.fields,
        each: own.each,
        lookup,
        ..RuleDraft::new(&parent.name)?
    })
}
