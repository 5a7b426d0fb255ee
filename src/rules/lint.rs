//! Finds what is valid in a rule, and yet cannot be what its author meant.

use super::bind::{Node, Operation};
use super::expression::Comparison::{Equal, NotEqual};
use super::expression::{Expression, Function};
use super::template::Part;
use super::{Mapper, Rule, shape};
use crate::model::actions::Action;
use crate::model::column::Kind;
use crate::model::value::Value;

#[derive(Debug, PartialEq)]
pub struct Flaw {
    pub problem: String,
    pub fix: String,
}

impl Rule {
    /// Those that need no table to be seen. `prefixes` are those of its caches.
    pub fn flaws<'a>(&self, prefixes: impl Iterator<Item = &'a str> + Clone) -> Vec<Flaw> {
        let mut flaws = Vec::new();
        let mut add = |problem: String, fix: String| flaws.push(Flaw { problem, fix });
        let placeholders = self.entries.iter().flat_map(|entry| entry.placeholders());
        if self.condition.iter().chain(placeholders).any(|it| it.any(&compares_with_null)) {
            let problem = "it compares a value with null, and that comparison never holds";
            add(problem.into(), "write `is null` or `is not null`".into());
        }
        for entry in self.entries.iter().filter(|entry| entry.action.has_key()) {
            let (text, setting) = (&entry.target.text, entry.action.setting());
            if entry.action != Action::Pattern && entry.target.literals().any(|it| it.contains('*'))
            {
                add(
                    format!(
                        "the * in {text} is a plain character in `{setting}`, and matches no other"
                    ),
                    "move the template to `patterns`, or write {'*'} if the key really has a star"
                        .into(),
                );
            }
            // Without a separator at its end, a prefix may just be how a word begins.
            let is_repeated = |prefix: &&str| {
                prefix.ends_with(|it: char| !it.is_alphanumeric())
                    && matches!(entry.target.parts.first(), Some(Part::Literal(it)) if it.starts_with(*prefix))
            };
            if let Some(prefix) = prefixes.clone().find(is_repeated) {
                add(
                    format!(
                        "{text} repeats the cache's prefix, so the keys would be {prefix}{text}"
                    ),
                    format!(
                        "leave it out, or write {{'{prefix}'}} if the keys really have it twice"
                    ),
                );
            }
        }
        flaws
    }
}

fn compares_with_null(expression: &Expression) -> bool {
    matches!(expression, Expression::Call(Function::Compare(_) | Function::In, arguments)
        if arguments.contains(&Expression::Null))
}

impl Mapper {
    /// The comparisons of a column with a text that it can never hold.
    pub fn flaws(&self, rule: &Rule) -> Vec<Flaw> {
        let parts = self
            .variants
            .iter()
            .flat_map(|it| it.target.iter().chain(it.argument.iter().flatten()));
        let placeholders = parts.filter_map(|part| match part {
            Part::Placeholder(node) => Some(node),
            Part::Literal(_) => None,
        });
        let (mut pending, mut flaws) =
            (Vec::from_iter(self.condition.iter().chain(placeholders)), Vec::new());
        while let Some(node) = pending.pop() {
            pending.extend(&node.arguments);
            if let Operation::Call(
                Function::Compare(Equal | NotEqual) | Function::Same | Function::In,
            ) = node.operation
                && let [first, rest @ ..] = &node.arguments[..]
            {
                for (column, text) in rest.iter().flat_map(|other| [(first, other), (other, first)])
                {
                    flaws.extend(misfit(rule, column, text).filter(|flaw| !flaws.contains(flaw)));
                }
            }
        }
        flaws
    }

    /// The templates whose purge would take keys that have little to do with them: they start in free
    /// text, or end in free text that no separator sets off from their only word.
    pub fn open_ended<'r>(&self, rule: &'r Rule) -> Vec<&'r str> {
        let is_free = |part: &Part<Node>| matches!(part, Part::Placeholder(node) if shape::is_free_text(node, &self.context));
        let open = self.variants.iter().filter(|variant| match &variant.target[..] {
            [Part::Literal(word), last] => is_free(last) && word.chars().all(char::is_alphanumeric),
            parts => parts.first().is_some_and(is_free),
        });
        let entries = open.map(|variant| &rule.entries[variant.entry]);
        let mut texts = Vec::from_iter(
            entries.filter(|it| it.can_be_purged()).map(|it| it.target.text.as_str()),
        );
        texts.dedup();
        texts
    }
}

fn misfit(rule: &Rule, column: &Node, text: &Node) -> Option<Flaw> {
    let (Operation::Column(index, kind), Operation::Constant(Ok(Value::Bytes(text)))) =
        (&column.operation, &text.operation)
    else {
        return None;
    };
    let (name, text) = (&rule.used[*index], String::from_utf8_lossy(text));
    match kind {
        _ if column.result.is_number() && text.trim().parse::<f64>().is_err() => Some(Flaw {
            problem: format!(
                "`{name}` is a number, so the server does not compare it with '{text}' as text"
            ),
            fix: "write a number, or true or false, with no quotes".into(),
        }),
        Kind::Enum(labels) => {
            let labels = labels.labels.iter().map(|it| Some(String::from_utf8_lossy(it.as_ref()?)));
            let labels = labels.collect::<Option<Vec<_>>>()?;
            // Beyond ASCII, only the collation could tell which texts are equal.
            let is_plain = text.is_ascii() && labels.iter().all(|label| label.is_ascii());
            let is_label = labels.iter().any(|label| label.eq_ignore_ascii_case(text.trim_end()));
            (is_plain && !is_label && !text.is_empty()).then(|| Flaw {
                problem: format!("`{name}` has no label '{text}'"),
                fix: format!("use one of: {:.400}", labels.join(", ")),
            })
        }
        _ => None,
    }
}
