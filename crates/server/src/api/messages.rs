//! The coordinator's values as the API's messages.

use std::collections::BTreeSet;

use grebe_base::Result;
use grebe_coordinator::{
    CompactionKind, CompactionRecord, CompactionState, TableEntry, TableFormat, TableName,
    TimelineEntry,
};
use grebe_hudi::{DataFile, FileSlice, Instant, State, TableType};
use grebe_proto::v1;

use super::rows::schema_stream;

/// Empty for none.
pub fn text(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

pub fn name(name: &TableName) -> v1::TableName {
    v1::TableName {
        database: name.database.clone(),
        table: name.table.clone(),
    }
}

pub fn instant(instant: Instant) -> v1::Instant {
    let (state, completed) = match instant.state {
        State::Requested => (v1::instant::State::Requested, None),
        State::Inflight => (v1::instant::State::Inflight, None),
        State::Completed(time) => (v1::instant::State::Completed, Some(time)),
    };
    v1::Instant {
        requested_time: instant.requested.to_string(),
        completion_time: text(completed),
        action: instant.action.to_string(),
        state: state.into(),
    }
}

pub fn table(entry: &TableEntry) -> Result<v1::Table> {
    let (table, config) = (&entry.definition, &entry.definition.config);
    let kind = match (table.format, config.table_type) {
        (TableFormat::HiveAcid, _) => v1::table::Type::HiveAcid,
        (TableFormat::Parquet, _) => v1::table::Type::Parquet,
        (_, TableType::CopyOnWrite) => v1::table::Type::CopyOnWrite,
        (_, TableType::MergeOnRead) => v1::table::Type::MergeOnRead,
    };
    let columns = table.schema.columns().fields().iter();
    let columns = columns.enumerate().map(|(at, column)| v1::Column {
        name: column.name().clone(),
        sql_type: table.schema.type_name(at),
        nullable: column.is_nullable(),
        comment: text(table.column_comments.get(column.name())),
    });
    Ok(v1::Table {
        name: Some(name(&table.name)),
        r#type: kind.into(),
        location: entry.info.location.to_string(),
        columns: columns.collect(),
        schema_arrow_ipc: schema_stream(&table.schema.declared_columns())?,
        key_columns: config.key_fields.clone(),
        table_wide_key: config.table_wide_key,
        partition_columns: config.partition_fields.clone(),
        ordering_columns: config.ordering_fields.clone(),
        buckets: config.buckets.as_ref().map(|buckets| v1::Buckets {
            columns: buckets.fields.clone(),
            count: buckets.count,
        }),
        properties: table.properties.iter().cloned().collect(),
        comment: text(table.comment.as_ref()),
    })
}

pub fn timeline_entry(entry: TimelineEntry) -> v1::TimelineEntry {
    v1::TimelineEntry {
        instant: Some(instant(entry.instant)),
        operation: text(entry.operation),
        inserted_rows: entry.inserts as i64,
        updated_rows: entry.updates as i64,
        deleted_rows: entry.deletes as i64,
        files_written: entry.files as i64,
        bytes_written: entry.bytes as i64,
    }
}

pub fn file_group(slice: &FileSlice, worker: String) -> v1::FileGroup {
    let file = |file: &DataFile| v1::DataFile {
        name: file.name.clone(),
        requested_time: file.instant.to_string(),
        size_bytes: file.size as i64,
    };
    v1::FileGroup {
        partition_path: slice.partition.clone(),
        file_id: slice.file_id.clone(),
        base_file: slice.base.as_ref().map(file),
        log_files: slice.logs.iter().map(|log| file(log)).collect(),
        rows: slice.live_rows as i64,
        worker,
    }
}

pub fn compaction((table, record): (TableName, CompactionRecord)) -> v1::Compaction {
    let kind = match record.kind {
        CompactionKind::Minor => v1::CompactionKind::Minor,
        CompactionKind::Major => v1::CompactionKind::Major,
    };
    let state = match record.state {
        CompactionState::Initiated => v1::compaction::State::Initiated,
        CompactionState::Working => v1::compaction::State::Working,
        CompactionState::Succeeded => v1::compaction::State::Succeeded,
        CompactionState::Failed => v1::compaction::State::Failed,
    };
    let workers: BTreeSet<_> = record.partitions.values().flatten().collect();
    v1::Compaction {
        table: Some(name(&table)),
        requested_time: record.id.to_string(),
        kind: kind.into(),
        state: state.into(),
        partition_paths: record.partitions.keys().cloned().collect(),
        workers: workers.iter().map(ToString::to_string).collect(),
        attempts: record.attempts,
        started_unix_millis: record.started_unix_millis,
        duration_millis: record.duration_millis.map(|it| it as i64),
        error: text(record.error.as_ref()),
    }
}
