//! `binsweep grants`

use std::collections::BTreeSet;

use serde_json::json;

use super::file::{Account, report_all};
use super::{Failure, File, report};
use crate::config::Config;
use crate::model::lexer::quote;
use crate::model::table_name::quote_name;
use crate::rules::TablePattern;
use crate::state;

/// Print the least SQL grants that this configuration needs, and the state table's definition
#[derive(clap::Args)]
#[command(after_help = "Example:\n  binsweep grants --host '10.0.%' | mysql -u root -p")]
pub struct Grants {
    /// The host part of the account
    #[arg(long, default_value = "%")]
    host: String,
}

/// What one source needs.
struct Statements {
    /// For its primary, each with the reason.
    groups: [(&'static str, Vec<String>); 4],
    /// For the state table's server, if that is another.
    elsewhere: Vec<String>,
}

impl Grants {
    pub(super) fn execute(self, file: &File, json: bool) -> Result<(), Failure> {
        let all = Vec::from_iter(file.sources.iter().map(|config| (config, self.of(config))));
        if json {
            let accounts = all.iter().map(|(config, Statements { groups, elsewhere })| {
                let statements =
                    Vec::from_iter(groups.iter().flat_map(|(_, statements)| statements));
                let json = json!({ "statements": statements, "on_state_url": elsewhere });
                (&***config, Account { json, ..Account::default() })
            });
            return report_all(accounts.collect(), json);
        }
        // Sources that need the same statements are named together.
        let mut alike = Vec::<(&Statements, Vec<&str>)>::new();
        for (config, own) in &all {
            match alike.iter_mut().find(|(other, _)| other.groups == own.groups) {
                Some((_, names)) => names.extend(config.name.as_deref()),
                None => alike.push((own, Vec::from_iter(config.name.as_deref()))),
            }
        }
        for (Statements { groups, .. }, names) in alike {
            let whose =
                if names.is_empty() { String::new() } else { format!(" of {}", names.join(", ")) };
            report(format_args!("-- Run these on the primary{whose}, after CREATE USER."))?;
            for (reason, statements) in groups.iter().filter(|(_, it)| !it.is_empty()) {
                report(format_args!("-- {reason}\n{}", statements.join("\n")))?;
            }
        }
        if all.iter().all(|(_, own)| !own.elsewhere.is_empty()) {
            report("-- Run these on the server of state.url, without the dashes before them.")?;
            all[0]
                .1
                .elsewhere
                .join("\n")
                .lines()
                .try_for_each(|line| report(format_args!("-- {line}")))?;
        }
        Ok(())
    }

    fn of(&self, config: &Config) -> Statements {
        let source = &config.source;
        let account = |name: &Option<String>| {
            format!("{}@{}", quote(name.as_deref().unwrap_or_default()), quote(&self.host))
        };
        let own = account(&source.endpoint.username);
        // Only MariaDB 10.5.9 and later run the comment. There, REPLICATION CLIENT no longer shows replicas.
        let monitor = "REPLICATION CLIENT /*M!100509 , SLAVE MONITOR */";

        let looked_up =
            config.rules.iter().flat_map(|rule| &rule.lookup).flat_map(|it| it.schemas());
        let schemas = config.rules.iter().flat_map(|rule| &rule.tables).map(schema);
        let schemas: BTreeSet<_> = schemas.chain(looked_up.map(|name| quote_name(name))).collect();
        let (mut here, mut elsewhere) = (Vec::new(), Vec::new());
        if let Some(settings) = &config.state.table {
            let (table, account) = (settings.table.quoted(), account(&settings.endpoint.username));
            let grant = format!("GRANT SELECT, INSERT, UPDATE ON {table} TO {account}");
            let statements = state::definition(settings).into_iter().chain([grant]);
            let is_source = settings.endpoint.to_string() == source.endpoint.to_string();
            (if is_source { &mut here } else { &mut elsewhere })
                .extend(statements.map(|it| it + ";"));
        }
        let others: BTreeSet<_> = source
            .replicas
            .iter()
            .map(|replica| account(&replica.username))
            .filter(|other| *other != own)
            .collect();
        let groups = [
            (
                "To stream the binlog, and to ask each server how far it has got.",
                vec![format!("GRANT REPLICATION SLAVE, {monitor} ON *.* TO {own};")],
            ),
            (
                "To read column definitions, also of new tables and of those that cascade into the rules' own, and for lookups.",
                schemas
                    .iter()
                    .map(|schema| format!("GRANT SELECT ON {schema}.* TO {own};"))
                    .collect(),
            ),
            (
                "For the replicas that have their own account.",
                others.iter().map(|other| format!("GRANT {monitor} ON *.* TO {other};")).collect(),
            ),
            ("For the leadership and the checkpoint.", here),
        ];
        Statements { groups, elsewhere }
    }
}

/// The schema as GRANT takes it, where `%` and `_` are the wildcards. A name's own underscore is
/// not escaped, since under `partial_revokes` the backslash would be taken as part of the name.
fn schema(pattern: &TablePattern) -> String {
    let (mut like, mut characters) = (String::new(), pattern.schema.text.chars());
    while let Some(character) = characters.next() {
        match character {
            '`' => like += "``",
            _ if !pattern.schema.is_glob() => like.push(character),
            '*' => like.push('%'),
            '?' => like.push('_'),
            '[' => like.extend(characters.find(|&end| end == ']').and(Some('_'))),
            '{' => like.extend(characters.find(|&end| end == '}').and(Some('%'))),
            _ => like.push(character),
        }
    }
    if like == "%" { "*".into() } else { format!("`{like}`") }
}
