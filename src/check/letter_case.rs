//! Finds keys that an application may spell in another letter case than the row does.
//!
//! Under a collation that ignores case, a search for `oslo` finds `Oslo`, and may be cached under the
//! first. Nearly every text column has such a collation. Slugs, codes and digests are typed as they are
//! stored, so only a column whose values mix the cases is worth a warning.

use super::Finding;
use crate::model::column::Kind;
use crate::model::table_name::{TableName, quote_name};
use crate::source::binlog::Survey;
use crate::source::client::Error;

const SAMPLE: usize = 1000;

/// It is only advice, so a table that cannot be read just now is passed over.
pub async fn check(survey: &mut Survey) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rule in survey.rules.clone().for_caches() {
        // The tables under one glob are alike.
        let tables =
            survey.tables.iter().filter(|(name, _)| rule.covers(name, survey.ignores_case()));
        let Some((name, table)) =
            tables.filter_map(|(name, it)| Some((name.clone(), it.table.clone()?))).next()
        else {
            continue;
        };
        let kept = rule.used.iter().enumerate().filter(|(index, _)| rule.keys_keep_case_of(*index));
        for (_, column) in kept.filter_map(|(_, used)| table.column(used)) {
            if let Kind::Text(collation) = column.outline()
                && collation.ignores_case()
                && mixes_cases(survey, &name, &column.name).await.unwrap_or(false)
            {
                let (column, collation) = (&column.name, &collation.name);
                findings.push(Finding::warning(
                    format!("rule {}", rule.name),
                    format!("`{column}` ignores case ({collation}) and holds both cases, so the application may cache Oslo's row as oslo"),
                    format!("lower-case the key in the application, and write lower({column}) here"),
                ));
            }
        }
    }
    findings
}

async fn mixes_cases(survey: &mut Survey, table: &TableName, column: &str) -> Result<bool, Error> {
    let sql = format!(
        "SELECT 1 FROM (SELECT LEFT({}, 256) AS v FROM {} LIMIT {SAMPLE}) AS sample \
         WHERE HEX(v) NOT IN (HEX(LOWER(v)), HEX(UPPER(v))) LIMIT 1",
        quote_name(column),
        table.quoted()
    );
    Ok(!survey.catalogue.connection().await?.rows(&sql).await?.is_empty())
}
