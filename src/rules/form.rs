//! One template of a rule as one table gives it, which can also be read backwards: from a key to
//! the values of its row.

use std::sync::{Arc, OnceLock};

use regex::bytes::{Regex, RegexBuilder};

use super::bind::{Node, Operation};
use super::expression::Function;
use super::mapper::Variant;
use super::template::Part;
use super::{Mapper, Rule, shape, trial};
use crate::model::actions::Action;
use crate::model::column::Kind;
use crate::model::context::Context;
use crate::model::keys::{Keys, Name};
use crate::model::pattern::{Pattern, escape};
use crate::model::table::Table;
use crate::model::table_name::TableName;
use crate::model::value::{Cell, Value};

/// It has one value for each of the template's `each` variables.
pub struct Form {
    /// As the file has it.
    pub template: String,
    pub action: Action,
    pub pattern: Pattern,
    pub can_be_purged: bool,
    /// The columns that it uses, as places in the rule's `used`.
    pub columns: Vec<usize>,
    /// Those among them whose values a key tells.
    pub told: Vec<usize>,
    mapper: Arc<Mapper>,
    variant: usize,
    /// For the key and for the field.
    splitters: [OnceLock<Option<Splitter>>; 2],
}

/// One stretch of a template.
#[derive(Debug, PartialEq)]
pub enum Stretch {
    Literal(Vec<u8>),
    Placeholder { is_free_text: bool },
}

/// Cuts a key into its placeholders, once with each as long as it can be and once as short.
struct Splitter([Regex; 2]);

/// How a placeholder spells its column.
#[derive(Clone, Copy, PartialEq)]
enum Spelling {
    Plain,
    Hex,
    /// As `bin_to_uuid(column, 1)` does.
    SwappedHex,
}

impl Form {
    /// All the forms of a rule for one table. `kind` gives that of a column by its name. `None` if the
    /// rule does not fit the table.
    pub fn all(
        rule: &Rule,
        table: &TableName,
        context: &Context,
        kind: impl Fn(&str) -> Option<Kind>,
    ) -> Option<Vec<Self>> {
        let has_all = rule.used.iter().all(|name| kind(name).is_some());
        has_all.then(|| Self::as_far_as_known(rule, table, context, kind))?
    }

    /// The same, without the forms that use a column which the table lacks.
    pub fn as_far_as_known(
        rule: &Rule,
        table: &TableName,
        context: &Context,
        kind: impl Fn(&str) -> Option<Kind>,
    ) -> Option<Vec<Self>> {
        let mapper = Arc::new(Mapper::as_far_as_known(rule, table, context, kind).ok()?);
        let form = |(index, variant): (usize, &Variant)| {
            let entry = &rule.entries[variant.entry];
            let told = placeholders(variant).filter_map(|node| Some(inverse(node)?.0));
            Self {
                template: entry.target.text.clone(),
                action: entry.action,
                pattern: variant.pattern(entry, &mapper.context),
                can_be_purged: entry.can_be_purged(),
                columns: (0..rule.used.len()).filter(|&it| entry.uses_column(it)).collect(),
                told: told.collect(),
                mapper: mapper.clone(),
                variant: index,
                splitters: Default::default(),
            }
        };
        Some(mapper.variants.iter().enumerate().map(form).collect())
    }

    fn variant(&self) -> &Variant {
        &self.mapper.variants[self.variant]
    }

    /// Whether the rule's `where` holds for a row, which is given in the order of the rule's `used`.
    pub fn applies_to(&self, cells: &[Cell<'_>]) -> bool {
        self.mapper.matches(&[cells])
    }

    /// What a row makes. It is nothing if a value is NULL or unknown, and two with two time zones.
    pub fn names(&self, cells: &[Cell<'_>]) -> Vec<Name> {
        let (images, mut names) = ([cells], Vec::new());
        for row in self.mapper.rows(&images) {
            let mut keys = Keys::default();
            if self.variant().write(row, &mut keys).is_ok() {
                let field = (self.action == Action::Field).then(|| keys.get(1).into());
                names.push(Name { key: keys.get(0).into(), field });
            }
        }
        names.dedup();
        names
    }

    /// The values of the `told` columns, in that order. `None` if the name does not fit, or if it
    /// can be cut in more than one way.
    pub fn parse(&self, name: &Name) -> Option<Vec<Value<'static>>> {
        let (variant, context) = (self.variant(), &*self.mapper.context);
        let field = variant.argument.as_ref().filter(|_| self.action == Action::Field);
        let mut texts = Vec::new();
        let sides = [(Some(&variant.target), Some(&name.key)), (field, name.field.as_ref())];
        for (splitter, (parts, text)) in self.splitters.iter().zip(sides) {
            let Some(parts) = parts else { continue };
            let splitter = splitter.get_or_init(|| Splitter::new(parts, context)).as_ref()?;
            texts.extend(splitter.split(text?)?);
        }
        let told = placeholders(variant).zip(texts).filter_map(|(node, text)| {
            let (_, kind, spelling) = inverse(node)?;
            Some(value(text, kind, spelling, context))
        });
        told.collect()
    }

    /// Whether a key tells all the columns of one of the table's unique keys.
    pub fn names_one_row(&self, rule: &Rule, table: &Table) -> bool {
        has_unique_key(table, &Vec::from_iter(self.told.iter().map(|&it| &rule.used[it])))
    }

    /// Whether no two rows can make the same key, as far as the columns that it uses tell.
    pub fn is_for_one_row(&self, rule: &Rule, table: &Table) -> bool {
        has_unique_key(table, &Vec::from_iter(self.columns.iter().map(|&it| &rule.used[it])))
    }

    /// The key's template, with what is the same for every row as literal text.
    pub fn stretches(&self) -> Vec<Stretch> {
        let context = &self.mapper.context;
        let stretch = |part: &Part<Node>| match part {
            Part::Literal(text) => Stretch::Literal(text.clone().into()),
            Part::Placeholder(node) => match shape::constant(node, context) {
                Some(Ok(text)) => Stretch::Literal(text),
                _ => Stretch::Placeholder { is_free_text: shape::is_free_text(node, context) },
            },
        };
        self.variant().target.iter().map(stretch).collect()
    }
}

fn has_unique_key(table: &Table, columns: &[&String]) -> bool {
    let has = |part: &str| columns.iter().any(|it| it.to_lowercase() == part.to_lowercase());
    table.unique_keys.values().any(|parts| parts.iter().all(|part| has(&part.of)))
}

fn placeholders(variant: &Variant) -> impl Iterator<Item = &Node> {
    variant.target.iter().chain(variant.argument.iter().flatten()).filter_map(|part| match part {
        Part::Placeholder(node) => Some(node),
        Part::Literal(_) => None,
    })
}

/// The column that the server can find a row by, given the node's text.
fn inverse(node: &Node) -> Option<(usize, &Kind, Spelling)> {
    let bytes =
        |inner| inverse(inner).filter(|it| matches!(it, (_, Kind::Binary { .. }, Spelling::Plain)));
    match (&node.operation, &node.arguments[..]) {
        // These have several spellings, or depend on the time zone.
        (
            Operation::Column(
                _,
                Kind::Float { .. } | Kind::Json(_) | Kind::Set(_) | Kind::Timestamp(_),
            ),
            _,
        ) => None,
        (Operation::Column(index, kind), _) => Some((*index, kind, Spelling::Plain)),
        (Operation::Call(Function::Lower | Function::Upper), [inner]) => {
            inverse(inner).filter(|(_, kind, spelling)| match kind {
                Kind::Text(collation) => collation.ignores_case(),
                _ => *spelling != Spelling::Plain,
            })
        }
        (Operation::Call(Function::Hex | Function::BinToUuid), [inner]) => {
            bytes(inner).map(|(index, kind, _)| (index, kind, Spelling::Hex))
        }
        (Operation::Call(Function::BinToUuid), [inner, swaps]) => {
            let Operation::Constant(Ok(Value::Integer(swaps))) = swaps.operation else {
                return None;
            };
            let spelling = if swaps == 0 { Spelling::Hex } else { Spelling::SwappedHex };
            bytes(inner).map(|(index, kind, _)| (index, kind, spelling))
        }
        _ => None,
    }
}

fn value(
    text: &[u8],
    kind: &Kind,
    spelling: Spelling,
    context: &Context,
) -> Option<Value<'static>> {
    let unhex = || hex::decode(Vec::from_iter(text.iter().copied().filter(|&it| it != b'-'))).ok();
    let bytes = match (spelling, kind) {
        (Spelling::Plain, Kind::Binary { .. }) => text.to_vec(),
        (Spelling::Plain, _) => return trial::value(str::from_utf8(text).ok()?, kind, context),
        (Spelling::Hex, _) => unhex()?,
        (Spelling::SwappedHex, _) => {
            let shown: [u8; 16] = unhex()?.try_into().ok()?;
            [&shown[6..8], &shown[4..6], &shown[..4], &shown[8..]].concat()
        }
    };
    Some(Value::Bytes(bytes.into()))
}

impl Splitter {
    fn new(parts: &[Part<Node>], context: &Context) -> Option<Self> {
        let pieces = parts.iter().map(|part| match part {
            Part::Literal(text) => escape(text.as_bytes()),
            Part::Placeholder(node) => format!("({})", shape::regex(node, context)),
        });
        let regex = format!(r"\A{}\z", String::from_iter(pieces));
        let build = |is_lazy| {
            let mut builder = RegexBuilder::new(&regex);
            builder.unicode(false).dot_matches_new_line(true).swap_greed(is_lazy).build().ok()
        };
        Some(Self([build(false)?, build(true)?]))
    }

    fn split<'a>(&self, key: &'a [u8]) -> Option<Vec<&'a [u8]>> {
        let cut = |regex: &Regex| -> Option<Vec<_>> {
            regex.captures(key)?.iter().skip(1).map(|group| Some(group?.as_bytes())).collect()
        };
        let longest = cut(&self.0[0])?;
        (longest.len() < 2 || Some(&longest) == cut(&self.0[1]).as_ref()).then_some(longest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::collation::Collation;
    use crate::model::dialect::Dialect;
    use crate::rules::section::RuleSection;

    /// Its columns are `id`, `word` and `uuid`, in the order in which the template uses them.
    fn form(template: &str) -> (Form, Vec<String>) {
        let (table, keys) = (vec!["shop.t".into()], vec![template.into()]);
        let rule =
            Rule::new(RuleSection { table, keys, ..RuleSection::default() }, &["main"]).unwrap();
        let kind = |name: &str| match name {
            "id" => Kind::Integer { bytes: 8, unsigned: false },
            "uuid" => Kind::Binary { length: Some(16) },
            _ => Kind::Text(Collation::named("utf8mb4_general_ci")),
        };
        let (table, context) =
            (TableName::new("shop", "t"), Context::offline(None, Dialect::Mysql));
        let mut forms = Form::all(&rule, &table, &context, |name| Some(kind(name))).unwrap();
        (forms.remove(0), rule.used)
    }

    #[test]
    fn a_key_that_can_be_cut_in_two_ways_tells_nothing() {
        let parse = |template, key: &str| form(template).0.parse(&Name::of_key(key));
        assert_eq!(
            parse("k:{word}:{other}", "k:a:b"),
            Some(vec!["a".to_owned().into(), "b".to_owned().into()])
        );
        assert_eq!(parse("k:{word}:{other}", "k:a:b:c"), None);
        assert_eq!(parse("k:{id}", "k:07"), None);
        assert_eq!(form("k:{md5(word)}:{id + 1}").0.told, [0; 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn a_key_tells_the_values_that_made_it(id: i64, word in "[a-z:é ]{0,8}", uuid: [u8; 16]) {
            for template in ["a:{id}:{word}", "{hex(uuid)}/{id}", "{lower(hex(uuid))}", "u{bin_to_uuid(uuid, 1)}", "{uuid}{id}"] {
                let (form, used) = form(template);
                let values = Vec::from_iter(used.iter().map(|name| match name.as_str() {
                    "id" => Value::Integer(id.into()),
                    "uuid" => Value::Bytes(uuid.to_vec().into()),
                    _ => word.clone().into(),
                }));
                let name = form.names(&Vec::from_iter(values.iter().cloned().map(Ok))).remove(0);
                prop_assert_eq!(form.parse(&name), Some(values), "{}", template);
            }
        }
    }
}
