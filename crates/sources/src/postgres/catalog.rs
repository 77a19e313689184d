//! What PostgreSQL's catalog says of tables now, and which of them can be mirrored.

use grebe_base::Result;
use grebe_hudi::IS_DELETED;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::{Deserialize, Serialize};

use super::connection::{Connection, malformed};

/// Those of users, less partitions and what extensions own.
const ALL_TABLES: &str = "nspname !~ '^pg_' AND nspname <> 'information_schema' AND NOT relispartition \
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')";

#[derive(Clone, PartialEq, Deserialize)]
pub(super) struct Found {
    pub schema: String,
    pub table: String,
    is_partition: bool,
    is_partitioned: bool,
    is_logged: bool,
    identity: char,
    /// Its own, and those of its partitions.
    identities: String,
    is_owned: bool,
    is_readable: bool,
    hides_rows: bool,
    pub is_published: bool,
    pub layout: Layout,
}

/// All that decides what a table's rows are. The source's definition stores it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Layout {
    pub oid: u32,
    pub leaves: Vec<Leaf>,
    /// Dropped columns count.
    pub last_column: i16,
    pub key: Vec<String>,
    pub columns: Vec<Column>,
}

/// The table itself, or a partition. A rewrite or a TRUNCATE gives it another file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Leaf {
    pub oid: u32,
    file: u32,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    pub number: i16,
    pub name: String,
    pub type_oid: u32,
    pub typmod: i32,
    /// Of the type that is left under all domains and arrays.
    pub base_oid: u32,
    pub base_typmod: i32,
    pub arrays: u8,
    /// Of an enum, oldest first.
    pub labels: Vec<String>,
    is_generated: bool,
    /// It was added with a default, which older rows have without any change in the log.
    pub has_old_default: bool,
}

pub(super) fn all_tables_query() -> String {
    tables_query(ALL_TABLES, "")
}

/// For the tables that have one of these names, with their schemas, or one of these OIDs.
pub(super) fn chosen_tables_query<'a>(
    names: impl Iterator<Item = &'a String>,
    oids: impl Iterator<Item = u32>,
    publication: &str,
) -> String {
    let names: Vec<_> = names.map(|it| escape_literal(it)).collect();
    let oids: Vec<_> = oids.map(|it| it.to_string()).collect();
    let filter = format!(
        "nspname || '.' || relname = ANY (ARRAY[{}]::text[]) OR c.oid = ANY ('{{{}}}')",
        names.join(","),
        oids.join(",")
    );
    tables_query(&filter, publication)
}

fn tables_query(filter: &str, publication: &str) -> String {
    // The filter has users' names, so it goes in last.
    include_str!("tables.sql")
        .replace("{publication}", &escape_literal(publication))
        .replace("{filter}", filter)
}

pub(super) async fn find(connection: &mut Connection, query: &str) -> Result<Vec<Found>> {
    let rows = connection
        .query(query)
        .await?
        .into_iter()
        .flatten()
        .flatten();
    rows.map(|json| serde_json::from_str(&json).map_err(malformed))
        .collect()
}

impl Found {
    pub fn name(&self) -> String {
        format!("{}.{}", self.schema, self.table)
    }

    pub fn sql_name(&self) -> String {
        format!(
            "{}.{}",
            escape_identifier(&self.schema),
            escape_identifier(&self.table)
        )
    }

    /// Why mirroring it would give other rows, or make its updates fail.
    pub fn refusal(&self, user: &str) -> Option<String> {
        let (name, user, has_key) = (
            self.sql_name(),
            escape_identifier(user),
            !self.layout.key.is_empty(),
        );
        let column = |is_unfit: fn(&Column) -> bool| {
            self.layout
                .columns
                .iter()
                .find(|it| is_unfit(it))
                .map(|it| &it.name)
        };
        Some(if self.is_partition {
            "it is a partition: mirror the table that it belongs to".to_owned()
        } else if !self.is_logged {
            "it is unlogged, or has an unlogged or a foreign partition, so the log lacks its changes".to_owned()
        } else if self.is_partitioned && (!has_key || self.identities.contains(['n', 'i'])) {
            "it is partitioned, so it needs a primary key, and REPLICA IDENTITY DEFAULT or FULL on itself and every partition".to_owned()
        } else if self.identity == 'n' || !(has_key || self.identity == 'f') {
            format!(
                "it has no replica identity, so PostgreSQL would refuse its updates: give it a primary key that is not deferrable, or run ALTER TABLE {name} REPLICA IDENTITY FULL"
            )
        } else if let Some(column) = column(|it| it.is_generated) {
            format!("its column {column} is generated, and the log lacks its values")
        } else if let Some(column) = column(|it| it.name.eq_ignore_ascii_case(IS_DELETED)) {
            format!("its column {column} would delete rows in Grebe")
        } else if !self.is_owned {
            format!(
                "only its owner can publish it: run ALTER TABLE {name} OWNER TO {user}, or grant the owner's role to {user}"
            )
        } else if !self.is_readable {
            format!(
                "it cannot be read: run GRANT USAGE ON SCHEMA {} TO {user}; GRANT SELECT ON {name} TO {user}",
                escape_identifier(&self.schema)
            )
        } else if self.hides_rows {
            format!("its row security may hide rows: run ALTER ROLE {user} BYPASSRLS")
        } else {
            return None;
        })
    }
}
