//! Finds deletes that would take a counter or a tag with them.
//!
//! A deleted tag forgets its members, and a deleted counter can start again at an old value.

use super::entry::Entry;
use super::template::Part;
use super::{Rule, Rules};
use crate::model::actions::Action;
use crate::model::glob;
use crate::model::pattern::{Effect, Matcher, Pattern};

impl Rules {
    /// Each key or glob of `rule` that fits a counter or a tag in the same cache, with that one.
    pub fn taken_by<'a>(&'a self, rule: &'a Rule) -> Vec<[&'a str; 2]> {
        let lasting: Vec<_> = (self.iter())
            .filter(|other| other.caches.iter().any(|cache| rule.caches.contains(cache)))
            .flat_map(|other| &other.entries)
            .filter(|entry| matches!(entry.action, Action::Bump | Action::Tag))
            .map(|entry| (entry, outline(entry)))
            .collect();
        let mut taken = Vec::new();
        for entry in rule.entries.iter().filter(|entry| !lasting.is_empty() && !entry.finds_tags) {
            let own = outline(entry);
            let glob = (glob::pieces(own.as_bytes()).filter(|_| entry.action == Action::Pattern))
                .and_then(|pieces| Matcher::new([&Pattern::of(pieces, Effect::Delete)]).ok());
            let fitting = lasting.iter().filter(|(kept, key)| match &glob {
                Some(glob) => glob.matches(key.as_bytes()),
                None if entry.is_constant() && kept.is_constant() => {
                    entry.action == Action::Delete && entry.target.text == kept.target.text
                }
                None => entry.action == Action::Delete && own == *key,
            });
            taken.extend(fitting.map(|(kept, _)| [entry, kept].map(|it| it.target.text.as_str())));
        }
        taken
    }
}

/// The template with one and the same value in every placeholder.
fn outline(entry: &Entry) -> String {
    let text = entry.target.parts.iter().map(|part| match part {
        Part::Literal(text) => text.as_str(),
        Part::Placeholder(_) => "\0",
    });
    text.collect()
}
