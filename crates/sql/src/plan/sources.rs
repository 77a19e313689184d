//! The stand-ins for tables in a prepared plan, and their replacement by data.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::{TableProvider, provider_as_source};
use datafusion::logical_expr::{
    Expr, LogicalPlan, TableProviderFilterPushDown, TableScan, TableSource,
};
use futures::StreamExt;
use grebe_base::{Error, Result};
use grebe_coordinator::{
    ClientSession, QueryKind, Snapshot, TableEntry, TableFormat, TableName, TableRead,
};

use parking_lot::Mutex;

use super::changes::Changes;
use crate::Engine;
use crate::error::{Classify, into_datafusion};
use crate::prepared::Tables;
use crate::runtime::Batches;
use crate::scan::TableSnapshot;

pub(super) struct TableStandIn {
    pub table: Arc<TableEntry>,
    pub kind: QueryKind,
    /// Into the table's schema with its meta columns.
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl TableStandIn {
    /// `columns` are the places of the user's, and `meta_columns` follow them.
    pub fn new(
        table: Arc<TableEntry>,
        kind: QueryKind,
        mut columns: Vec<usize>,
        meta_columns: &[usize],
    ) -> Self {
        let all = table.definition.schema.with_meta().fields();

        columns.extend(meta_columns);
        let fields = columns.iter().map(|column| {
            all[*column]
                .as_ref()
                .clone()
                .with_name(all[*column].name().to_ascii_lowercase())
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self {
            table,
            kind,
            columns,
            schema,
        }
    }

    pub fn of(scan: &TableScan) -> Option<&Self> {
        (scan.source.as_ref() as &dyn Any).downcast_ref()
    }
}

impl TableSource for TableStandIn {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }
}

/// One snapshot over all the tables of a statement.
pub(crate) struct Snapshots {
    tables: HashMap<TableName, Snapshot>,
    /// Those of the plans filled so far. The cleaner spares their files while they live.
    reads: Arc<Mutex<Vec<TableRead>>>,
}

impl Snapshots {
    /// `None` if a table is no longer as it was when the statement was planned.
    pub async fn take(client: &ClientSession, tables: &Tables) -> Result<Option<Self>> {
        let names: Vec<_> = tables.names().cloned().collect();
        let taken = match names.is_empty() {
            true => Vec::new(),
            false => client.snapshots(&names).await?,
        };
        let is_current = taken.iter().all(|it| tables.agree_with(it.table()));
        if !is_current {
            return Ok(None);
        }
        let mut snapshots: HashMap<_, _> = names.into_iter().zip(taken).collect();
        for (name, time) in &tables.earlier_times {
            if let Some(snapshot) = snapshots.get_mut(name) {
                snapshot.recall(*time).await?;
            }
        }
        Ok(Some(Self {
            tables: snapshots,
            reads: Arc::default(),
        }))
    }

    /// Makes `plan` read these snapshots.
    pub fn fill(&self, engine: &Engine, plan: LogicalPlan) -> Result<LogicalPlan> {
        let filled = plan.transform_down_with_subqueries(|node| {
            let LogicalPlan::TableScan(mut scan) = node else {
                return Ok(Transformed::no(node));
            };
            if let Some(stand_in) = TableStandIn::of(&scan) {
                let provider = self.provider(engine, stand_in).map_err(into_datafusion)?;
                scan.source = provider_as_source(provider);
            } else if let Some(changes) = Changes::of(&scan) {
                let provider = self
                    .of(&changes.table)
                    .and_then(|it| changes.provider(it, &engine.worker));
                scan.source = provider_as_source(provider.map_err(into_datafusion)?);
            }
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        });
        Ok(filled.classify()?.data)
    }

    /// Keeps the files of the filled plans from the cleaner until `batches` is dropped.
    pub fn pinned_by(&self, batches: Batches) -> Batches {
        let reads = Arc::clone(&self.reads);
        batches
            .inspect(move |_| {
                let _pinned = &reads;
            })
            .boxed()
    }

    pub fn of(&self, name: &TableName) -> Result<&Snapshot> {
        (self.tables.get(name)).ok_or_else(|| Error::internal(format!("{name} has no snapshot")))
    }

    fn provider(&self, engine: &Engine, stand_in: &TableStandIn) -> Result<Arc<dyn TableProvider>> {
        let (table, worker) = (&stand_in.table, Arc::clone(&engine.worker));
        if table.definition.format != TableFormat::Hudi {
            let columns = stand_in.columns.clone();
            return crate::hive::provider(table, columns, stand_in.schema(), worker);
        }
        let read = self.of(&table.definition.name)?.read(&stand_in.kind)?;
        if read.table.schema.columns() != table.info.schema.columns() {
            return Err(Error::aborted(format!(
                "the columns of {} changed since the statement was prepared",
                table.definition.name
            )));
        }
        self.reads.lock().push(read.clone());
        Ok(Arc::new(TableSnapshot {
            read,
            columns: stand_in.columns.clone(),
            schema: stand_in.schema(),
            worker,
        }))
    }
}
