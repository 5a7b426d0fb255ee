//! The parts of a lookup's query that tell how a change to one of its tables bears on its result.
//!
//! Whatever is not recognised is left out, which only makes binsweep ask the server instead.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::model::lexer::{Lexer, Mode, Token};
use crate::model::table_name::{TableName, quote_name};

const AFTER_FROM: [&str; 8] =
    ["WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "UNION", "SELECT"];
const AFTER_TABLE: [&str; 14] = [
    "ON",
    "USING",
    "JOIN",
    "INNER",
    "LEFT",
    "RIGHT",
    "CROSS",
    "NATURAL",
    "STRAIGHT_JOIN",
    "FORCE",
    "USE",
    "IGNORE",
    "PARTITION",
    "FOR",
];

#[derive(Clone, Debug, Default)]
pub struct Anatomy {
    pub tables: Vec<Joined>,
    /// The result's columns that are just a table's column, each with its name in the result.
    selected: Vec<(Column, String)>,
    /// The columns that must equal a parameter, with that parameter's number.
    equated: Vec<(Column, usize)>,
    /// Every word and name, in lower case, and `*` if it may stand for all columns.
    names: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct Joined {
    /// Its schema is empty if the query names none.
    pub name: TableName,
    alias: Option<String>,
    is_outermost: bool,
    text: Range<usize>,
    pub parameters_before: usize,
}

#[derive(Clone, Debug)]
struct Column {
    table: Option<String>,
    name: String,
}

impl Anatomy {
    /// `sql` has a `?` for each parameter.
    pub fn of(sql: &str) -> Self {
        let tokens: Vec<_> = Lexer::new(sql, Mode::default()).collect();
        let has = |words: &[&str]| tokens.iter().any(|it| words.iter().any(|word| it.is(word)));
        let mut names: BTreeSet<_> =
            tokens.iter().filter_map(Token::name).map(str::to_lowercase).collect();
        let is_all =
            |pair: &[Token<'_>]| pair[0].is("*") && (pair[1].is(",") || pair[1].is("FROM"));
        names.extend(tokens.windows(2).any(is_all).then(|| "*".into()));
        Self {
            tables: tables(sql),
            selected: if has(&["UNION"]) { Vec::new() } else { selected(&tokens) },
            equated: if has(&["UNION", "OR", "XOR", "||"]) { Vec::new() } else { equated(&tokens) },
            names,
        }
    }

    pub fn mentions(&self, column: &str) -> bool {
        self.names.contains("*") || self.names.contains(&column.to_lowercase())
    }

    /// The column of `table`, if it has one of that name, that gives the result's column `name`.
    pub fn source_of<'a>(&'a self, name: &'a str, table: &Joined) -> Option<&'a str> {
        let own =
            || self.selected.iter().filter(|(it, _)| table.is_outermost && it.may_be_of(table));
        match own().find(|(_, alias)| alias.to_lowercase() == name.to_lowercase()) {
            Some((column, _)) => Some(&column.name),
            None => own().any(|(it, _)| it.name == "*").then_some(name),
        }
    }

    /// The columns of `table`, if it has them, that must equal a parameter, with its number.
    pub fn equated_in(&self, table: &Joined) -> impl Iterator<Item = (&str, usize)> {
        let own = self.equated.iter().filter(|(column, _)| column.may_be_of(table));
        let is_certain = table.is_outermost && self.tables.iter().all(|it| it.is_outermost);
        own.filter(move |(column, _)| is_certain || column.table.is_some())
            .map(|(column, parameter)| (column.name.as_str(), *parameter))
    }
}

impl Joined {
    /// The query with `row`, a SELECT, in the place of this table.
    pub fn replace_in(&self, sql: &str, row: &str) -> String {
        let alias = if self.alias.is_some() { String::new() } else { quote_name(&self.name.table) };
        format!("{}({row}) {alias} {}", &sql[..self.text.start], &sql[self.text.end..])
    }
}

impl Column {
    /// One that the tokens start with, and the tokens after it.
    fn at<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(Self, &'t [Token<'a>])> {
        let name =
            |token: &Token<'_>| token.name().or(token.is("*").then_some("*")).map(Into::into);
        match tokens {
            [table, dot, column, rest @ ..] if dot.is(".") => {
                Some((Self { table: Some(table.name()?.into()), name: name(column)? }, rest))
            }
            [column, rest @ ..] => Some((Self { table: None, name: name(column)? }, rest)),
            [] => None,
        }
    }

    fn may_be_of(&self, table: &Joined) -> bool {
        let own = table.alias.as_ref().unwrap_or(&table.name.table);
        self.table.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(own))
    }
}

fn tables(sql: &str) -> Vec<Joined> {
    let (mut tokens, mut tables) = (Lexer::new(sql, Mode::default()), Vec::new());
    // For each open parenthesis, whether a comma there goes before a table.
    let (mut in_from, mut parameters_before) = (vec![false], 0);
    while let Some(token) = tokens.next() {
        let depth = in_from.len() - 1;
        parameters_before += usize::from(token.is("?"));
        if token.is("(") {
            in_from.push(false);
        } else if token.is(")") && depth > 0 {
            in_from.pop();
        } else if AFTER_FROM.iter().any(|word| token.is(word)) {
            in_from[depth] = false;
        } else if token.is("FROM")
            || (in_from[depth] && [",", "JOIN", "STRAIGHT_JOIN"].iter().any(|it| token.is(it)))
        {
            in_from[depth] = true;
            let start = tokens.offset();
            let Some(name) = TableName::take(&mut tokens, "") else { continue };
            let text = start..tokens.offset();
            tokens.accept("AS");
            let is_keyword = AFTER_FROM.iter().chain(&AFTER_TABLE).any(|word| tokens.sees(word));
            let alias = if is_keyword { None } else { tokens.accept_name() };
            tables.push(Joined { name, alias, is_outermost: depth == 0, text, parameters_before });
        }
    }
    tables
}

fn selected(tokens: &[Token<'_>]) -> Vec<(Column, String)> {
    let start = 1 + usize::from(tokens.get(1).is_some_and(|token| token.is("DISTINCT")));
    if !tokens.first().is_some_and(|token| token.is("SELECT")) {
        return Vec::new();
    }
    let (mut items, mut item_start, mut depth) = (Vec::new(), start, 0);
    for (index, token) in tokens.iter().enumerate().skip(start) {
        depth += i64::from(token.is("(")) - i64::from(token.is(")"));
        if depth == 0 && (token.is(",") || token.is("FROM")) {
            items.push(&tokens[std::mem::replace(&mut item_start, index + 1)..index]);
            if token.is("FROM") {
                break;
            }
        }
    }
    let plain = |item| {
        let (column, rest) = Column::at(item)?;
        let alias = match rest {
            [] => column.name.clone(),
            [alias] => alias.name()?.into(),
            [word, alias] if word.is("AS") => alias.name()?.into(),
            _ => return None,
        };
        Some((column, alias))
    };
    items.into_iter().filter_map(plain).collect()
}

fn equated(tokens: &[Token<'_>]) -> Vec<(Column, usize)> {
    let is_edge = |token: &Token<'_>| {
        AFTER_FROM.iter().chain(&AFTER_TABLE).chain(&["AND"]).any(|word| token.is(word))
    };
    let (mut equated, mut parameter) = (Vec::new(), 0);
    for term in tokens.split(is_edge) {
        let term = term.strip_suffix(&[Token::Symbol(")")]).unwrap_or(term);
        let column = match term {
            [mark, equals, column @ ..] | [column @ .., equals, mark]
                if mark.is("?") && equals.is("=") =>
            {
                Column::at(column).filter(|(_, rest)| rest.is_empty())
            }
            _ => None,
        };
        equated.extend(column.map(|(column, _)| (column, parameter)));
        parameter += term.iter().filter(|token| token.is("?")).count();
    }
    equated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_table_is_found_with_the_columns_that_it_gives_and_must_match() {
        let sql = "SELECT u.email AS mail, total, upper(u.name) n FROM shop.orders JOIN users AS u \
                   ON u.id = orders.user_id AND ? = u.site WHERE orders.id = ? AND total > ?";
        let anatomy = Anatomy::of(sql);
        let [orders, users] = &anatomy.tables[..] else { panic!("{anatomy:?}") };
        assert_eq!([orders.name.to_string(), users.name.to_string()], ["shop.orders", ".users"]);
        let sources = |table| ["mail", "total", "n"].map(|name| anatomy.source_of(name, table));
        assert_eq!(sources(orders), [None, Some("total"), None]);
        assert_eq!(sources(users), [Some("email"), Some("total"), None]);
        assert_eq!(Vec::from_iter(anatomy.equated_in(orders)), [("id", 1)]);
        assert_eq!(Vec::from_iter(anatomy.equated_in(users)), [("site", 0)]);
        assert!(orders.replace_in(sql, "SELECT 1").contains("FROM (SELECT 1) `orders` JOIN users"));
        assert!(users.replace_in(sql, "SELECT 1").contains("JOIN (SELECT 1)  AS u ON"));
    }

    #[test]
    fn a_comparison_that_need_not_hold_is_no_match() {
        for condition in ["id = ? OR 1", "NOT id = ?", "id = ? + 1", "-id = ?", "id >= ?"] {
            let anatomy = Anatomy::of(&format!("SELECT a FROM t WHERE {condition}"));
            assert_eq!(anatomy.equated_in(&anatomy.tables[0]).count(), 0, "{condition}");
        }
    }
}
