//! What needs no server. The live differential test compares each function with a real one.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use md5::{Digest, Md5};
use proptest::prelude::*;

use super::section::{RuleSection, Scalar, Values};
use super::{Made, Mapper, Rule, Rules, TablePattern};
use crate::model::actions::Action;
use crate::model::collation::Collation;
use crate::model::column::Kind;
use crate::model::context::Context;
use crate::model::dialect::Dialect;
use crate::model::pattern::Matcher;
use crate::model::reason::Reason;
use crate::model::table_name::TableName;
use crate::model::value::{Cell, Missing, Value, real_text};

const INTEGER: Kind = Kind::Integer { bytes: 8, unsigned: false };

fn context() -> Context {
    Context { time_zone: TimeZone::UTC, server_zone: None, dialect: Dialect::Mysql }
}

fn rule(template: &str) -> Result<Rule, String> {
    let section = RuleSection {
        table: vec!["shop.t".into()],
        keys: vec![template.into()],
        ..RuleSection::default()
    };
    Rule::new(section, &["main"]).map_err(|mistake| mistake.problem)
}

fn mapper(rule: &Rule, kinds: &[Kind]) -> Mapper {
    Mapper::new(rule, &TableName::new("shop", "t"), kinds, &context()).unwrap()
}

fn keys(mapper: &Mapper, images: &[&[Cell<'_>]]) -> Result<Vec<String>, Reason> {
    let mut made = Made::default();
    mapper.make(images, &mut made)?;
    Ok(made.keys(Action::Delete).iter().map(|key| String::from_utf8_lossy(key).into()).collect())
}

fn text() -> Kind {
    Kind::Text(Collation::named("utf8mb4_general_ci"))
}

#[test]
fn braces_are_doubled_outside_placeholders_and_plain_inside_strings() {
    let rule = rule("{{{id}}}:{concat('}', `ID`, \"{\")}:{@schema}").unwrap();
    assert_eq!(
        keys(&mapper(&rule, &[INTEGER]), &[&[Ok(Value::Integer(7))]]).unwrap(),
        ["{7}:}7{:shop"]
    );
}

#[test]
fn a_double_halfway_between_two_shortest_forms_takes_the_even_one() {
    assert_eq!(real_text(75_006_165_040_904.0 + 0.625, false, None), "75006165040904.62");
}

#[test]
fn url_encode_escapes_every_byte_but_the_unreserved() {
    let mapper = mapper(&rule("{url_encode(a)}").unwrap(), &[text()]);
    assert_eq!(
        keys(&mapper, &[&[Ok("aZ0-._~ /+é".to_owned().into())]]).unwrap(),
        ["aZ0-._~%20%2F%2B%C3%A9"]
    );
}

#[test]
fn a_null_settles_a_key_that_would_be_unknown_and_equal_images_make_one_key() {
    let mapper = mapper(&rule("{a}:{b}").unwrap(), &[INTEGER, INTEGER]);
    let (one, absent) = (Ok(Value::Integer(1)), Err(Missing::Unknown(Reason::RowImage)));
    assert_eq!(keys(&mapper, &[&[absent.clone(), Err(Missing::Null)]]), Ok(Vec::new()));
    assert_eq!(keys(&mapper, &[&[absent, one.clone()]]), Err(Reason::RowImage));
    assert_eq!(
        keys(&mapper, &[&[one.clone(), one.clone()], &[one.clone(), one]]).unwrap(),
        ["1:1"]
    );
}

#[test]
fn anything_outside_the_subset_is_refused_at_its_place() {
    let refused = [
        ("k:{now()}", 4, "now() is not supported"),
        ("k:{a / 2}", 6, "`/` is not supported"),
        ("k:{a || b}", 6, "`||`"),
        ("k:{a like 'x'}", 6, "`like`"),
        ("k:{a between 1 and 2}", 6, "`between`"),
        ("k:{(select 1)}", 5, "`select`"),
        ("k:{current_date}", 4, "`current_date`"),
        ("k:{1.5}", 4, "decimal integer"),
        ("k:{0x1f}", 4, "decimal integer"),
        ("k:{t.a}", 5, "`.`"),
        ("k:{a->'$.b'}", 5, "`->`"),
        ("k:{a->>'$.*'}", 8, "wildcards"),
        ("k:{a->>b}", 8, "a path in quotes"),
        ("k:{lower(a, b)}", 4, "2 arguments"),
        ("k:{sha2(a, 5)}", 4, "224, 256"),
        ("k:{@page}", 4, "@page is not"),
        ("é:{}", 4, "`}`"),
        ("k:{id", 6, "it ends where `}`"),
        ("k:{'a}", 4, "never closed"),
        ("k:}", 3, "closes nothing"),
    ];
    for (template, character, phrase) in refused {
        let problem = rule(template).unwrap_err();
        assert!(
            problem.contains(&format!("character {character} ")) && problem.contains(phrase),
            "{problem}"
        );
    }
}

#[test]
fn input_past_the_limits_is_refused_without_a_deep_recursion() {
    assert!(rule(&format!("{{{}a}}", "(".repeat(10_000))).unwrap_err().contains("nested"));
    assert!(rule(&format!("{{{}a}}", "- ".repeat(5_000))).unwrap_err().contains("nested"));
    assert!(rule(&format!("{{a{}}}", "+1".repeat(5_000))).unwrap_err().contains("operators"));
    assert!(rule(&"k".repeat(20_000)).unwrap_err().contains("longer"));

    let each = BTreeMap::from(
        ["a", "b", "c"]
            .map(|name| (name.to_owned(), Values::List((0..30).map(Scalar::Integer).collect()))),
    );
    let section = RuleSection {
        table: vec!["shop.t".into()],
        keys: vec!["{@a}{@b}{@c}".into()],
        each,
        ..RuleSection::default()
    };
    assert!(Rules::new(vec![section], Vec::new(), &[]).unwrap_err().problem.contains("10000 keys"));
}

/// `outer` around `inner` so many times, each in the place of `#`.
fn nested(outer: &str, inner: &str, depth: usize) -> String {
    (0..depth).fold(inner.to_owned(), |inner, _| outer.replace('#', &inner))
}

/// If an operand were evaluated twice, none of these but the last would ever end.
#[test]
fn an_operand_is_evaluated_once_however_often_it_is_looked_at() {
    let key = |expression: String, kind: Kind, cell: Cell<'_>| {
        let rule = rule(&format!("{{{expression}}}")).unwrap();
        keys(&mapper(&rule, &[kind]), &[&[cell]]).unwrap()
    };
    let chain = |link: &str| format!("a{}", link.repeat(150));
    assert_eq!(key(chain(" > a"), Kind::Year, Ok(Value::Integer(2026))), ["0"]);
    assert_eq!(key(chain(" <=> a"), INTEGER, Err(Missing::Null)), ["0"]);
    let lists = nested("(# in (2, 3, 4, 5, 6, 7, 8, 9))", "a", 30);
    assert_eq!(key(lists, INTEGER, Ok(Value::Integer(9))), ["0"]);
    let digest = (0..15).fold("a".into(), |text: String, _| hex::encode(Md5::digest(text)));
    let digests = nested("md5(lower(#))", "a", 15);
    assert_eq!(key(digests, text(), Ok("A".to_owned().into())), [digest]);
}

#[test]
fn no_function_grows_a_value_past_the_limit() {
    let cells = [Ok("%W".repeat(7 << 19).into())];
    let digest = |call: &str| {
        keys(&mapper(&rule(&format!("{{crc32({call})}}")).unwrap(), &[text()]), &[&cells])
    };
    let twice = crc32fast::hash("%W".repeat(7 << 20).as_bytes());
    assert_eq!(digest("concat(a, a)"), Ok(vec![twice.to_string()]));
    for call in [
        "concat(a, a, a)",
        "concat_ws(a, 1, 2, 3, 4)",
        "hex(concat(a, a))",
        "to_base64(concat(a, a))",
        "url_encode(concat(a, a))",
        "replace(a, 'W', 'WWWW')",
        "replace(concat('x', a, a), 'x', a)",
        "lpad('', 5000000, left(a, 1))",
        "date_format('2026-03-04', left(a, 4000000))",
    ] {
        assert_eq!(digest(call), Err(Reason::Value), "{call}");
    }
}

#[test]
fn a_key_past_the_limit_is_unknown_unless_a_null_follows() {
    let mapper = mapper(&rule("{a}{a}{b}").unwrap(), &[text(), text()]);
    let key = |b| keys(&mapper, &[&[Ok("a".repeat(32 << 10).into()), b]]);
    assert_eq!(key(Ok(String::new().into())), Ok(vec!["a".repeat(64 << 10)]));
    assert_eq!(key(Ok("b".to_owned().into())), Err(Reason::Value));
    assert_eq!(key(Err(Missing::Null)), Ok(Vec::new()));
}

#[test]
fn a_purge_stays_small_and_sound_however_its_template_multiplies() {
    for placeholder in [
        nested("concat_ws(#, 1, 2, 3, 4)", "a", 31),
        nested("concat_ws(#, 1, 2)", "a", 31),
        "concat(a, lpad('', 60000, 7))".into(),
        "lpad('', 60000, 7)".into(),
    ] {
        let rule = rule(&format!("k:{{{placeholder}}}")).unwrap();
        let mapper = mapper(&rule, &[INTEGER]);
        let patterns = mapper.patterns(&rule);
        assert!(patterns.iter().all(|pattern| pattern.start.len() + pattern.rest.len() < 4200));
        let matcher = Matcher::new(&patterns).unwrap();
        let made = keys(&mapper, &[&[Ok(Value::Integer(5))]]).unwrap_or_default();
        assert!(made.iter().all(|key| matcher.matches(key.as_bytes())), "{placeholder}");
        assert!(!matcher.matches(b"k:other"), "{placeholder}");
    }
}

#[test]
fn json_text_past_the_limit_on_nesting_is_unknown() {
    let mapper = mapper(&rule("{left(a->>'$', 3)}").unwrap(), &[text()]);
    let key = |depth| keys(&mapper, &[&[Ok(("[".repeat(depth) + &"]".repeat(depth)).into())]]);
    assert_eq!(key(127).unwrap(), ["[[["]);
    assert_eq!([key(128), key(100_000)], [Err(Reason::Value), Err(Reason::Value)]);
}

#[test]
fn a_table_glob_past_the_limits_is_refused() {
    let parse = |glob: String| TablePattern::parse(&format!("s.{glob}"));
    let name = TableName::new("s", "t");
    assert!(parse(nested("{a,b#,t}", "c", 32)).unwrap().matches(&name, true));
    assert!(parse(nested("{a,b#}", "c", 300)).unwrap_err().contains("32 pairs of braces"));
    assert!(!parse("*?".repeat(2047)).unwrap().matches(&name, true));
    assert!(parse("?".repeat(1 << 20)).unwrap_err().contains("longer than 4096 bytes"));
}

#[test]
fn a_glob_skips_the_working_tables_of_schema_changes_unless_it_asks_for_them() {
    let matches = |pattern, table| {
        TablePattern::parse(pattern).unwrap().matches(&TableName::new("shop", table), false)
    };
    assert!(
        matches("shop.*", "users_new")
            && matches("shop._*", "_users_new")
            && matches("shop.`a.b*`", "a.b*")
    );
    assert!(
        !matches("shop.*", "_users_new")
            && !matches("shop.users", "Users")
            && !matches("shop.`a*`", "ab")
    );
}

#[test]
fn examples_go_through_on_columns_and_where() {
    let section = r#"
        table = "shop.t"
        on = ["update"]
        columns = ["total"]
        where = "status <> 'draft'"
        keys = ["k:{upper(name)}:{date(at)}:{hex(code)}"]
        example = [
            { row = { status = "paid", total = 2, name = "é", at = "2024-02-29 10:00:00", code = { hex = "00ff" } }, old = { total = 1 }, keys = ["k:É:2024-02-29:00FF"] },
            { row = { status = "paid", note = "b", name = "a", at = "2024-02-29", code = 1 }, old = { note = "a" }, keys = [] },
            { row = { status = "DRAFT", total = 2, name = "a", at = "2024-02-29", code = 1 }, old = { total = 1 }, keys = [] },
            { row = { status = "paid", name = "a", at = "2024-02-29", code = 1 }, keys = ["k:A:2024-02-29:1"] },
        ]
    "#;
    let rule = Rule::new(toml::from_str(section).unwrap(), &["main"]).unwrap();
    assert_eq!(
        rule.disagreements(&context()).map(|disagreement| disagreement.example).collect::<Vec<_>>(),
        [4]
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_purge_matches_its_own_keys_and_not_their_neighbours(literal in r"[a-c.*?+()\[\]\\|^$ é]{1,6}", id: i64, name in ".{0,8}") {
        let rule = rule(&format!("{literal}{{md5(name)}}{literal}{{id}}")).unwrap();
        let mapper = mapper(&rule, &[text(), INTEGER]);
        let matcher = Matcher::new(&mapper.patterns(&rule)).unwrap();
        let key = keys(&mapper, &[&[Ok(name.into()), Ok(Value::Integer(id.into()))]]).unwrap().remove(0);
        prop_assert!(matcher.matches(key.as_bytes()));
        for neighbour in [format!("{key}:cart"), format!("{key}\n"), format!("x{key}"), key.replacen(&literal, "x", 1)] {
            prop_assert!(!matcher.matches(neighbour.as_bytes()), "{}", neighbour);
        }
    }

    #[test]
    fn no_template_panics(template in r#"(\{|\}|\(|\)|'|`|,|->>|-|@|/\*|é|a|1|if|trim|from|not|in| ){0,14}"#) {
        if let Err(problem) = rule(&template) {
            prop_assert!(problem.contains("at character"));
        }
    }
}
