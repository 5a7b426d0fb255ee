//! What a cascade costs a rule whose keys the parent's row does not tell. No I/O.
//!
//! A template that names one row is *sifted*: a scan reads the row of each key, and spares the key
//! if the cascade has left that row alone. The other templates are purged.

use std::sync::Arc;

use super::cascade::{Cascade, Effect};
use crate::model::actions::{Action, Purge};
use crate::model::column::Kind;
use crate::model::context::Context;
use crate::model::pattern::{self, Pattern, Sift, Trace};
use crate::model::table::Table;
use crate::rules::section::Operation;
use crate::rules::{Form, Rule};

pub struct Fallout {
    rule: Arc<Rule>,
    cascade: Cascade,
    sifted: Vec<Pattern>,
    /// They follow every scan.
    messages: Vec<Pattern>,
    /// For the templates that cannot be sifted.
    pub purge: Option<Purge>,
    /// For the others, if every change leaves the same trace.
    sift: Option<Purge>,
    /// For the others, where the trace is not known.
    blind_sift: Option<Purge>,
}

impl Fallout {
    /// `table` is the cascade's child. `None` if the rule must be purged whole.
    pub fn of(
        cascade: &Cascade,
        rule: &Arc<Rule>,
        table: &Table,
        context: &Context,
    ) -> Option<Self> {
        if rule.lookup.is_some() || rule.bloom.is_some() || !rule.purges() {
            return None;
        }
        let kind = |name: &str| Some(table.column(name)?.1.outline());
        let mut forms = Form::as_far_as_known(rule, &cascade.child, context, kind)?;
        forms.retain(|form| form.can_be_purged);
        let patterns = |forms: &[Form]| Vec::from_iter(forms.iter().map(|it| it.pattern.clone()));
        let is_untold = |form: &Form| {
            form.columns.iter().any(|&it| cascade.parent_column(&rule.used[it]).is_none())
        };
        let messages = Vec::from_iter(forms.extract_if(.., |it| it.action == Action::Publish));
        forms.retain(is_untold);

        let trace = match &cascade.effect {
            Effect::Delete => Some(Trace::Deleted),
            Effect::Update { columns, to_null: true } => Some(Trace::Nulled(columns.clone())),
            Effect::Update { to_null: false, .. } => None,
        };
        // A row that was made again since would hide the cascade, unless that change counts too.
        let counts_all =
            [Operation::Insert, Operation::Update].iter().all(|it| rule.on.contains(it));
        let is_integer = |name| {
            table.column(name).is_some_and(|it| matches!(it.1.outline(), Kind::Integer { .. }))
        };
        let is_traced =
            trace.is_some() || moved_column(cascade).is_some_and(|(child, _)| is_integer(child));
        let (sifted, purged): (Vec<_>, Vec<_>) = forms.into_iter().partition(|form| {
            counts_all
                && is_traced
                && form.action == Action::Delete
                && form.names_one_row(rule, table)
        });
        let mut fallout = Self {
            rule: rule.clone(),
            cascade: cascade.clone(),
            sifted: patterns(&sifted),
            messages: patterns(&messages),
            purge: None,
            sift: None,
            blind_sift: None,
        };
        fallout.purge = fallout.request(patterns(&purged));
        fallout.sift = trace.and_then(|trace| fallout.sift_by(trace));
        fallout.blind_sift = fallout.request(fallout.sifted.clone());
        // Where only a message lacks a column, that message is all that is owed.
        if sifted.is_empty() && purged.is_empty() && messages.iter().any(is_untold) {
            fallout.purge = fallout.request(fallout.messages.clone());
        }
        Some(fallout)
    }

    /// The parent's column whose new value `requests` must be given, if any.
    pub fn moved_by(&self) -> Option<&str> {
        moved_column(&self.cascade).map(|(_, parent)| parent)
    }

    /// The scans that one change to the parent asks for.
    pub fn requests(&self, moved_to: Option<i128>) -> impl Iterator<Item = Purge> + use<> {
        let moved = moved_column(&self.cascade).zip(moved_to);
        let moved = moved.and_then(|((child, _), to)| self.sift_by(Trace::Moved(child.into(), to)));
        let sift = self.sift.clone().or(moved).or_else(|| self.blind_sift.clone());
        self.purge.clone().into_iter().chain(sift)
    }

    fn sift_by(&self, trace: Trace) -> Option<Purge> {
        let is_one_of_many = matches!(trace, Trace::Moved(..));
        let sift = Arc::new(Sift {
            rule: self.rule.saved.clone(),
            table: self.cascade.child.clone(),
            trace,
        });
        let patterns = self.sifted.iter().map(|plain| Pattern {
            effect: pattern::Effect::Sift(sift.clone()),
            wider: is_one_of_many.then(|| plain.clone().into()),
            ..plain.clone()
        });
        self.request(patterns.collect())
    }

    fn request(&self, patterns: Vec<Pattern>) -> Option<Purge> {
        (!patterns.is_empty()).then(|| {
            let patterns = patterns.into_iter().chain(self.messages.clone()).collect();
            Purge::new(self.rule.name.clone(), self.rule.caches.clone(), patterns)
        })
    }
}

/// A column of the child that takes a new value of the parent's, with the parent's name for it.
fn moved_column(cascade: &Cascade) -> Option<(&str, &str)> {
    let Effect::Update { columns, to_null: false } = &cascade.effect else { return None };
    columns.iter().find_map(|child| Some((child.as_str(), cascade.parent_column(child)?)))
}

/// A column for lack of which each of these cascades would purge some of the rule's keys.
pub fn purging_column<'r>(
    cascade: &Cascade,
    rule: &'r Arc<Rule>,
    table: &Table,
    context: &Context,
) -> Option<&'r String> {
    let is_lacking = |&(index, used): &(usize, &String)| {
        rule.keys_use(index)
            && table.column(used).is_some()
            && cascade.parent_column(used).is_none()
    };
    let (_, column) = rule.used.iter().enumerate().find(is_lacking)?;
    let is_only_sifted = Fallout::of(cascade, rule, table, context)
        .is_some_and(|it| !it.sifted.is_empty() && it.purge.is_none());
    (!is_only_sifted).then_some(column)
}
