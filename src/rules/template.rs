//! A key's template: literal text with `{placeholders}`.

use super::expression::Expression;
use super::parse::{Names, Parser, SyntaxError};

const MAX_LENGTH: usize = 16 * 1024;

#[derive(Clone, Debug)]
pub struct Template {
    pub text: String,
    pub parts: Vec<Part<Expression>>,
}

#[derive(Clone, Debug)]
pub enum Part<T> {
    Literal(String),
    Placeholder(T),
}

impl Template {
    pub fn parse(text: &str, names: &mut Names) -> Result<Self, SyntaxError> {
        check_length(text)?;
        let (mut parts, mut literal, mut rest) = (Vec::new(), String::new(), text);
        while let Some(brace) = rest.find(['{', '}']) {
            literal += &rest[..brace];
            rest = &rest[brace..];
            let offset = text.len() - rest.len();
            if rest.starts_with("{{") || rest.starts_with("}}") {
                literal += &rest[..1];
                rest = &rest[2..];
                continue;
            }
            let Some(inside) = rest.strip_prefix('{') else {
                return Err(SyntaxError {
                    offset,
                    problem: "this } closes nothing; a literal one is }}".into(),
                });
            };
            let (expression, length) = placeholder(inside, names)
                .map_err(|error| SyntaxError { offset: offset + 1 + error.offset, ..error })?;
            parts
                .extend((!literal.is_empty()).then(|| Part::Literal(std::mem::take(&mut literal))));
            parts.push(Part::Placeholder(expression));
            rest = &inside[length..];
        }
        literal += rest;
        parts.extend((!literal.is_empty()).then_some(Part::Literal(literal)));
        if parts.is_empty() {
            return Err(SyntaxError { offset: 0, problem: "the template is empty".into() });
        }
        Ok(Self { text: text.into(), parts })
    }

    /// Text that is not read for placeholders.
    pub fn literal(text: &str) -> Self {
        Self { text: text.into(), parts: vec![Part::Literal(text.into())] }
    }

    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Literal(text) => Some(text.as_str()),
            Part::Placeholder(_) => None,
        })
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Expression> {
        self.parts.iter().filter_map(|part| match part {
            Part::Placeholder(expression) => Some(expression),
            Part::Literal(_) => None,
        })
    }
}

/// A whole text as one expression, as in `where`.
pub fn condition(text: &str, names: &mut Names) -> Result<Expression, SyntaxError> {
    check_length(text)?;
    let mut parser = Parser::new(text, names);
    let expression = parser.expression()?;
    match parser.tokens.peek() {
        None => Ok(expression),
        Some(_) => Err(parser.unexpected("the end")),
    }
}

/// The expression that `text` starts with, and its length with the closing brace.
fn placeholder(text: &str, names: &mut Names) -> Result<(Expression, usize), SyntaxError> {
    let mut parser = Parser::new(text, names);
    let expression = parser.expression()?;
    if !parser.tokens.sees("}") {
        return Err(parser.unexpected("`}`"));
    }
    Ok((expression, parser.tokens.offset() + 1))
}

fn check_length(text: &str) -> Result<(), SyntaxError> {
    if text.len() > MAX_LENGTH {
        return Err(SyntaxError {
            offset: 0,
            problem: format!("it is longer than {MAX_LENGTH} bytes"),
        });
    }
    Ok(())
}
