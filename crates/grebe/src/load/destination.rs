//! The table that a load writes to, as it is or as the flags describe it.

use arrow::datatypes::Schema;
use arrow::ipc::reader::StreamReader;
use futures::TryStreamExt;
use grebe_client::api::table_service_client::TableServiceClient;
use grebe_client::api::{GetTableRequest, Table, TableName};
use grebe_client::{Client, Code, Error, Ingest, IngestMode, Result};
use grebe_load::{Target, find_name, identifier, text_literal};

use crate::failure::invalid;
use crate::load_flags::{LoadArgs, Operation};

const INDEX_TYPE: &str = "hoodie.index.type";

pub struct Destination {
    pub ingest: Ingest,
    pub target: Target,
    /// In SQL.
    pub name: String,
}

impl Destination {
    pub async fn find(client: &Client, args: &LoadArgs) -> Result<Self> {
        if args.reading.is_debezium() {
            // Only such a load sends queries.
            client.execute("SET dialect = 'default'").await?;
        }
        let mut ingest = ingest(args)?;
        let parts = ingest.database.iter().chain([&ingest.table]);
        let name = parts.map(|it| identifier(it)).collect::<Vec<_>>().join(".");
        let table = TableName {
            database: ingest.database.clone().unwrap_or_default(),
            table: ingest.table.clone(),
        };
        let flagged = Target {
            partial: args.partial,
            add_columns: args.add_columns,
            deletes: args.op == Operation::Delete,
            ..Target::default()
        };
        let target = match get_table(client, table).await {
            Ok(table) => {
                let schema = StreamReader::try_new(&table.schema_arrow_ipc[..], None);
                let schema = schema
                    .map_err(|cause| Error::new(Code::Internal, cause))?
                    .schema();
                // Only the order of change events depends on it.
                let is_unwritten = args.reading.is_debezium()
                    && !table.ordering_columns.is_empty()
                    && !was_written(client, &args.table).await?;
                Target {
                    is_unwritten,
                    columns: Some(schema.fields().clone()),
                    key: table.key_columns,
                    is_key_table_wide: table.table_wide_key,
                    partition: table.partition_columns,
                    ordering: table.ordering_columns,
                    ..flagged
                }
            }
            Err(error) if error.code() == Code::NotFound && args.create => {
                // A source's key is unique in its table, and its deletes may name no partition.
                let is_key_table_wide = args.reading.is_debezium()
                    && args.partition_by.is_some()
                    && !ingest.options.contains_key(INDEX_TYPE);
                if is_key_table_wide {
                    ingest = ingest.option(INDEX_TYPE, "GLOBAL_SIMPLE");
                }
                Target {
                    is_unwritten: true,
                    key: names(&args.key),
                    is_key_table_wide,
                    partition: names(&args.partition_by),
                    ordering: names(&args.ordering),
                    ..flagged
                }
            }
            Err(error) => return Err(error),
        };
        Ok(Self {
            ingest,
            target,
            name,
        })
    }

    /// `--key order_date` finds the column `Order Date`.
    pub fn spell_names_as(&mut self, rows: &Schema) {
        let columns = || rows.fields().iter().map(|it| it.name().as_str());
        for option in ["primaryKey", "orderingFields", "grebe.partitioned_by"] {
            if let Some(list) = self.ingest.options.get_mut(option) {
                let names = list.split(',').map(|name| {
                    find_name(name, columns()).map_or(name, |at| rows.field(at).name())
                });
                *list = names.collect::<Vec<_>>().join(",");
            }
        }
    }
}

/// A table that Grebe creates starts with a commit of no files.
async fn was_written(client: &Client, table: &str) -> Result<bool> {
    let timeline = format!("grebe_timeline({})", text_literal(table));
    let sql = format!("SELECT 1 FROM {timeline} HAVING count(*) > 1 OR max(files) > 0");
    let rows = client.query(&sql).await?;
    rows.try_any(async |batch| batch.num_rows() > 0).await
}

async fn get_table(client: &Client, name: TableName) -> Result<Table> {
    let request = GetTableRequest { table: Some(name) };
    let reply = TableServiceClient::new(client.channel())
        .get_table(request)
        .await;
    let reply = reply.map_err(|status| match status.code() {
        // Nothing has been written yet, so a lost connection leaves no doubt.
        Code::Unknown | Code::Cancelled => Error::new(Code::Unavailable, status.message()),
        code => Error::new(code, status.message()),
    })?;
    let table = reply.into_inner().table;
    table.ok_or_else(|| Error::new(Code::Internal, "the server described no table"))
}

fn names(list: &Option<String>) -> Vec<String> {
    let names = list.iter().flat_map(|list| list.split(','));
    names.map(|name| name.trim().to_owned()).collect()
}

fn ingest(args: &LoadArgs) -> Result<Ingest> {
    let mode = match args.create {
        true => IngestMode::CreateOrAppend,
        false => IngestMode::Append,
    };
    let mut ingest = match args.table.split_once('.') {
        Some((database, table)) => Ingest {
            database: Some(database.to_owned()),
            ..Ingest::new(table, mode)
        },
        None => Ingest::new(&args.table, mode),
    };
    let list = |list: &Option<String>| list.is_some().then(|| names(list).join(","));
    let when = |is_given: bool, value: &str| is_given.then(|| value.to_owned());
    let named = [
        ("primaryKey", list(&args.key)),
        ("type", args.table_type.clone()),
        ("orderingFields", list(&args.ordering)),
        ("grebe.partitioned_by", list(&args.partition_by)),
        (
            "grebe.operation",
            when(args.op == Operation::Overwrite, "overwrite"),
        ),
        ("grebe.partial", when(args.partial, "true")),
        ("grebe.add_columns", when(args.add_columns, "true")),
    ];
    let named = (named.into_iter()).filter_map(|(name, value)| Some((name.to_owned(), value?)));
    for (name, value) in named.chain(args.property.clone()) {
        if ingest.options.insert(name.clone(), value).is_some() {
            return Err(invalid(format!("the property {name} is given twice")));
        }
    }
    Ok(ingest)
}
