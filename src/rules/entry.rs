//! One entry of a rule's `keys`, `fields`, `bump`, `tags`, `patterns` or `publish`.

use super::expression::Expression;
use super::section::RuleSection;
use super::template::Template;
use crate::base::mistake::Mistake;
use crate::model::actions::Action;
use crate::model::glob;
use crate::model::pattern::Piece;

#[derive(Clone, Debug)]
pub struct Entry {
    pub action: Action,
    /// A key, a glob or a channel.
    pub target: Template,
    pub argument: Option<Template>,
    pub purge_message: String,
    /// For a tag: the rule says how its members are spelt. For a glob: it is that spelling.
    pub has_members: bool,
    /// For a glob: the keys that it matches are tags.
    pub finds_tags: bool,
}

impl Entry {
    /// `parse` is given each template's setting.
    pub fn all(
        section: &RuleSection,
        mut parse: impl FnMut(String, &str) -> Result<Template, Mistake>,
    ) -> Result<Vec<Self>, Mistake> {
        let entry = |action, target, argument| Self {
            action,
            target,
            argument,
            purge_message: "*".into(),
            has_members: false,
            finds_tags: false,
        };
        let mut entries = Vec::new();
        for (action, texts) in [(Action::Delete, &section.keys), (Action::Bump, &section.bump)] {
            for (index, text) in texts.iter().enumerate() {
                let key = parse(format!("{}[{index}]", action.setting()), text)?;
                entries.push(entry(action, key, None));
            }
        }
        for (index, field) in section.fields.iter().enumerate() {
            let key = parse(format!("fields[{index}].key"), &field.key)?;
            let field = parse(format!("fields[{index}].field"), &field.field)?;
            entries.push(entry(Action::Field, key, Some(field)));
        }
        for (index, tag) in section.tags.iter().enumerate() {
            let key = parse(format!("tags[{index}].key"), &tag.key)?;
            let (prefix, has_members) =
                (Template::literal(&tag.member_prefix), tag.members.is_some());
            entries.push(Self { has_members, ..entry(Action::Tag, key, Some(prefix)) });
            if let Some(text) = &tag.members {
                let setting = format!("tags[{index}].members");
                let glob = parse(setting.clone(), text)?;
                check_glob(setting, &glob)?;
                entries.push(Self { has_members, ..entry(Action::Pattern, glob, None) });
            }
        }
        let globs =
            [("patterns", &section.patterns, false), ("tag_patterns", &section.tag_patterns, true)];
        for (name, texts, finds_tags) in globs {
            for (index, text) in texts.iter().enumerate() {
                let setting = format!("{name}[{index}]");
                let glob = parse(setting.clone(), text)?;
                check_glob(setting, &glob)?;
                entries.push(Self { finds_tags, ..entry(Action::Pattern, glob, None) });
            }
        }
        for (index, publish) in section.publish.iter().enumerate() {
            let channel = parse(format!("publish[{index}].channel"), &publish.channel)?;
            let message = parse(format!("publish[{index}].message"), &publish.message)?;
            let mut entry = entry(Action::Publish, channel, Some(message));
            entry.purge_message = publish.purge_message.clone().unwrap_or(entry.purge_message);
            entries.push(entry);
        }
        if entries.is_empty() {
            let fix = "give it `keys`, `fields`, `bump`, `tags`, `patterns` or `publish`";
            return Err(Mistake::new("keys", "the rule would do nothing", fix));
        }
        Ok(entries)
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Expression> {
        [&self.target].into_iter().chain(&self.argument).flat_map(Template::placeholders)
    }

    pub fn uses_column(&self, column: usize) -> bool {
        self.placeholders().any(|part| part.uses_column(column))
    }

    pub fn uses_any(&self, columns: &[usize]) -> bool {
        columns.iter().any(|&column| self.uses_column(column))
    }

    /// Whether it names the same key or channel for every row of a table.
    pub fn is_constant(&self) -> bool {
        let is_column =
            |part: &Expression| matches!(part, Expression::Column(_) | Expression::Extract(..));
        !self.target.placeholders().any(|part| part.any(&is_column))
    }

    /// Whether it has no literal text.
    pub fn is_bare(&self) -> bool {
        self.target.literals().next().is_none()
    }

    /// Without literal text, nothing tells its keys from anyone else's. And no scan finds channels.
    pub fn can_be_purged(&self) -> bool {
        self.is_constant() || (self.action.has_key() && !self.is_bare())
    }
}

/// Each literal part must be whole, or a row's value could become part of a wildcard.
fn check_glob(setting: String, glob: &Template) -> Result<(), Mistake> {
    let pieces = glob.literals().map(|text| glob::pieces(text.as_bytes()));
    match pieces.collect::<Option<Vec<_>>>() {
        None => {
            let fix = "close each [ before the next placeholder, and write \\\\ for a backslash";
            Err(Mistake::new(setting, "a bracket or a backslash is left open", fix))
        }
        Some(parts) if parts.iter().flatten().any(|it| matches!(it, Piece::Text(_))) => Ok(()),
        Some(_) => {
            let problem = "with no literal text, it could match anyone's keys";
            Err(Mistake::new(setting, problem, "start it with the keys' fixed word"))
        }
    }
}
