//! SHOW WORKERS.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use grebe_base::{ErrorKind, Identity, Result};
use grebe_cluster::WorkerState;
use grebe_coordinator::{Coordinator, QueryKind, TableFormat};

use super::rows::{into_batch, number, optional, text};
use super::schema_of;
use crate::Engine;

pub(crate) fn schema() -> SchemaRef {
    schema_of("worker address state #file_groups #query_tasks")
}

pub(crate) async fn list(engine: &Engine, viewer: &Identity) -> Result<RecordBatch> {
    let groups = groups_by_owner(&engine.coordinator, viewer).await?;
    let row = |name: &str, address: Option<&str>, state, tasks: Option<u64>| {
        let state = match state {
            WorkerState::Active => "active",
            WorkerState::Draining => "draining",
            WorkerState::Unreachable => "unreachable",
        };
        vec![
            text(name),
            optional(address),
            text(state),
            number(groups.get(name).copied().unwrap_or(0)),
            tasks.map_or(ScalarValue::Int64(None), number),
        ]
    };
    let rows = match &engine.dispatcher {
        None => vec![row(engine.worker.id(), None, WorkerState::Active, None)],
        Some(dispatcher) => (dispatcher.workers().await.iter())
            .map(|(it, tasks)| row(&it.name, Some(&it.address), it.state, *tasks))
            .collect(),
    };
    into_batch(schema(), rows)
}

async fn groups_by_owner(
    coordinator: &Coordinator,
    viewer: &Identity,
) -> Result<HashMap<String, u64>> {
    let mut groups = HashMap::new();
    for table in coordinator.access(viewer).await?.all_tables().await? {
        if table.definition.format != TableFormat::Hudi {
            continue;
        }
        let snapshot = match coordinator.snapshot(&table.definition.name).await {
            // A table that has just been dropped, or cannot be read, has no group that anyone works on.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::DataLoss | ErrorKind::InvalidArgument
                ) =>
            {
                continue;
            }
            snapshot => snapshot?,
        };
        let read = snapshot.read(&QueryKind::Snapshot)?;
        for partition in read.partitions() {
            for slice in read.slices_in(partition) {
                *groups.entry(snapshot.owner(&slice)).or_default() += 1;
            }
        }
    }
    Ok(groups)
}
