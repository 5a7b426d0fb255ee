//! Reads the tables to make rules for, their indexes, and the tables that cascade into them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::table::Table;
use crate::model::table_name::TableName;
use crate::net::endpoint::Endpoint;
use crate::source::catalogue::{Catalogue, Index};
use crate::source::client::Error;

const SYSTEM_SCHEMAS: [&str; 2] = ["mysql", "sys"];

pub struct Schema {
    /// Of each table that should get a rule, with the primary key first.
    pub indexes: BTreeMap<TableName, Vec<Index>>,
    pub logs_cascades: bool,
    tables: BTreeMap<TableName, Option<Arc<Table>>>,
}

impl Schema {
    pub async fn read(source: &Endpoint) -> Result<Self, Error> {
        let mut catalogue = Catalogue::open(source).await?;
        let mut pending =
            catalogue.table_names(wanted(source, catalogue.server.ignores_case())).await?;
        pending.retain(|name| !name.is_shadow());
        let mut schema = Self {
            indexes: pending.iter().map(|name| (name.clone(), Vec::new())).collect(),
            logs_cascades: catalogue.server.variable("innodb_native_foreign_keys") == "OFF",
            tables: BTreeMap::new(),
        };
        while let Some(name) = pending.pop() {
            if schema.tables.contains_key(&name) {
                continue;
            }
            let table = catalogue.table(&name).await?.unwrap_or_default();
            if let Some(indexes) = schema.indexes.get_mut(&name).filter(|_| table.is_some()) {
                *indexes = catalogue.indexes(&name).await?;
            }
            pending.extend(table.iter().flat_map(|it| it.cascading_parents()).cloned());
            schema.tables.insert(name, table);
        }
        catalogue.hang_up().await;
        Ok(schema)
    }

    pub fn table(&self, name: &TableName) -> Option<&Table> {
        self.tables.get(name)?.as_deref()
    }
}

/// The schema that the URL names, or else all but the server's own.
pub fn wanted(source: &Endpoint, ignores_case: bool) -> impl Fn(&str) -> bool + use<> {
    let named = TableName::new(&source.path, "").folded(ignores_case).schema;
    move |schema| if named.is_empty() { !SYSTEM_SCHEMAS.contains(&schema) } else { schema == named }
}
