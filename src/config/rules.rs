//! Gives each source its rules: those whose `sources` name it, with its own schema as their default.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use globset::Glob;

use super::file::File;
use super::sources::Source;
use crate::base::mistake::Mistake;
use crate::rules::{Rules, TargetCache};

/// Sources with the same schema and the same sections share one copy.
pub fn by_source(
    file: &File,
    sources: &[Source<'_>],
    caches: &[TargetCache],
) -> Result<Vec<Rules>, Mistake> {
    let for_rules = chosen("rule", file.rule.iter().map(|it| it.sources.as_deref()), sources)?;
    let for_blooms = chosen("bloom", file.bloom.iter().map(|it| it.sources.as_deref()), sources)?;
    let mut made = BTreeMap::new();
    let rules_of = |(source, (rules, blooms)): (&Source<'_>, (Vec<usize>, Vec<usize>))| {
        if rules.is_empty() && blooms.is_empty() && file.rule.len() + file.bloom.len() > 0 {
            let fix = "add it to the `sources` of a rule, or remove it";
            return Err(Mistake::new(&source.place, "no rule is for this source", fix));
        }
        let entry = match made.entry((source.settings.endpoint.path.clone(), rules, blooms)) {
            Entry::Occupied(entry) => return Ok(Rules::clone(entry.get())),
            Entry::Vacant(entry) => entry,
        };
        let (schema, rules, blooms) = entry.key();
        let rules = rules.iter().map(|&index| (index, file.rule[index].clone().in_schema(schema)));
        let blooms = blooms.iter().map(|&it| (it, file.bloom[it].clone().in_schema(schema)));
        let rules = Rules::numbered(rules.collect(), blooms.collect(), caches)?;
        Ok(entry.insert(rules).clone())
    };
    sources.iter().zip(for_rules.into_iter().zip(for_blooms)).map(rules_of).collect()
}

/// By source: the indexes of the sections that are for it.
fn chosen<'a>(
    kind: &str,
    sections: impl Iterator<Item = Option<&'a [String]>>,
    sources: &[Source<'_>],
) -> Result<Vec<Vec<usize>>, Mistake> {
    let mut chosen = vec![Vec::new(); sources.len()];
    for (index, globs) in sections.enumerate() {
        let are_named = match globs {
            None => vec![true; sources.len()],
            Some(globs) => {
                named(globs, sources).map_err(|it| it.within(&format!("{kind}[{index}]")))?
            }
        };
        chosen.iter_mut().zip(are_named).filter(|it| it.1).for_each(|it| it.0.push(index));
    }
    Ok(chosen)
}

/// A glob that fits no source is refused, since a slip there would leave keys stale.
fn named(globs: &[String], sources: &[Source<'_>]) -> Result<Vec<bool>, Mistake> {
    const FIX: &str = "name some [sources.NAME] sections, or remove it so that it is for them all";
    if globs.is_empty() {
        return Err(Mistake::new("sources", "the list is empty", FIX));
    }
    let mut are_named = vec![false; sources.len()];
    for text in globs {
        let glob =
            Glob::new(text).ok().filter(|_| text.len() <= 256).map(|it| it.compile_matcher());
        let fits = |source: &Source<'_>| {
            source.name.as_deref().zip(glob.as_ref()).is_some_and(|(name, it)| it.is_match(name))
        };
        if !sources.iter().any(fits) {
            return Err(Mistake::new("sources", format!("\"{text:.60}\" fits no source"), FIX));
        }
        are_named.iter_mut().zip(sources).for_each(|(is_named, it)| *is_named |= fits(it));
    }
    Ok(are_named)
}
