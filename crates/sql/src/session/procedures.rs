//! Running Hudi's procedures. Each gives one row, with the columns that it has in Hudi.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use grebe_base::{Error, Result};
use grebe_coordinator::{Caller, CompactionKind, Coordinator, QueryKind};

use crate::Output;
use crate::catalog::{number, optional, text};
use crate::error::Classify;
use crate::syntax::{Call, Procedure};

impl Call {
    pub fn schema(&self) -> SchemaRef {
        use DataType::{Boolean, Int64, Utf8};
        let columns: &[_] = match self.procedure {
            Procedure::RunCompaction { .. } => &[
                ("timestamp", Utf8),
                ("operation_size", Int64),
                ("state", Utf8),
            ],
            Procedure::RunClustering { .. } => &[
                ("timestamp", Utf8),
                ("input_group_size", Int64),
                ("state", Utf8),
                ("involved_partitions", Utf8),
            ],
            Procedure::RunClean(_) => &[
                ("start_clean_time", Utf8),
                ("time_taken_in_millis", Int64),
                ("total_files_deleted", Int64),
                ("earliest_commit_to_retain", Utf8),
            ],
            Procedure::PurgeHistory => &[
                ("time_taken_in_millis", Int64),
                ("total_files_deleted", Int64),
            ],
            Procedure::CreateSavepoint { .. } => &[("create_savepoint_result", Boolean)],
            Procedure::DeleteSavepoint(_) => &[("delete_savepoint_result", Boolean)],
            Procedure::RollbackToSavepoint(_) => &[("rollback_savepoint_result", Boolean)],
            Procedure::DeleteMetadataTable => &[("result", Utf8)],
        };
        let fields = columns
            .iter()
            .map(|(name, kind)| Field::new(*name, kind.clone(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    pub async fn run(&self, coordinator: &Coordinator, caller: &Caller) -> Result<Output> {
        let table = &self.table;
        let succeeded = || (1, vec![ScalarValue::from(true)]);
        let (count, row) = match &self.procedure {
            Procedure::RunCompaction { wait } => {
                let groups = coordinator
                    .compact(table, CompactionKind::Major, &[], *wait)
                    .await?;
                let records = coordinator.compactions().await?.into_iter();
                let mut ours =
                    records.filter(|(name, it)| name == table && it.kind == CompactionKind::Major);
                let latest = ours.next_back().filter(|_| groups > 0).map(|(_, it)| it.id);
                let state = (groups > 0).then_some(if *wait { "COMPLETED" } else { "REQUESTED" });
                (
                    groups,
                    vec![optional(latest), number(groups), optional(state)],
                )
            }
            Procedure::RunClustering { order, partitions } => {
                self.check_partitions(coordinator, partitions).await?;
                let chosen =
                    |path: &str| partitions.is_empty() || partitions.iter().any(|it| it == path);
                let done = coordinator.cluster(table, chosen, order).await?;
                let row = vec![
                    optional(done.instant.map(|instant| instant.requested)),
                    number(done.input_groups),
                    optional(done.instant.map(|_| "COMPLETED")),
                    text(done.partitions.join(",")),
                ];
                (done.input_groups, row)
            }
            Procedure::RunClean(retention) => {
                let started = tokio::time::Instant::now();
                let done = coordinator.clean(table, *retention).await?;
                let row = vec![
                    optional(done.requested),
                    number(started.elapsed().as_millis()),
                    number(done.files_deleted),
                    optional(done.earliest_retained),
                ];
                (done.files_deleted, row)
            }
            Procedure::PurgeHistory => {
                let started = tokio::time::Instant::now();
                let deleted = coordinator.purge_history(table).await?.files_deleted;
                (
                    deleted,
                    vec![number(started.elapsed().as_millis()), number(deleted)],
                )
            }
            Procedure::CreateSavepoint {
                commit,
                user,
                comments,
            } => {
                coordinator
                    .create_savepoint(table, *commit, user, comments)
                    .await?;
                succeeded()
            }
            Procedure::DeleteSavepoint(commit) => {
                coordinator.delete_savepoint(table, *commit).await?;
                succeeded()
            }
            Procedure::RollbackToSavepoint(commit) => {
                coordinator.restore(caller, table, *commit).await?;
                succeeded()
            }
            Procedure::DeleteMetadataTable => {
                match coordinator.delete_metadata_table(caller, table).await? {
                    true => (
                        1,
                        vec![text(format!("deleted the metadata table of {table}"))],
                    ),
                    false => (0, vec![text(format!("{table} has no metadata table"))]),
                }
            }
        };
        let columns = row
            .iter()
            .map(ScalarValue::to_array)
            .collect::<Result<_, _>>();
        Ok(Output::Done {
            count: count as u64,
            result: RecordBatch::try_new(self.schema(), columns.classify()?).classify()?,
        })
    }

    async fn check_partitions(&self, coordinator: &Coordinator, paths: &[String]) -> Result<()> {
        let read = coordinator
            .snapshot(&self.table)
            .await?
            .read(&QueryKind::Snapshot)?;
        match paths.iter().find(|path| read.slices_in(path).is_empty()) {
            Some(path) => Err(Error::not_found(format!(
                "table {} has no partition {path}",
                self.table
            ))),
            None => Ok(()),
        }
    }
}
