//! The rows of `SHOW COMPACTIONS`: as in Hive, one for each partition of each compaction.

use grebe_coordinator::{CompactionKind, CompactionRecord, CompactionState, TableName};

use super::rows::{Row, number, optional, text};

/// Hive's names, and then `attempts`.
pub(super) const COLUMNS: &str = "compactionid dbname tabname partname type state workerid #enqueuetime #starttime #duration errormessage #attempts";

pub(super) fn rows((name, record): &(TableName, CompactionRecord)) -> impl Iterator<Item = Row> {
    let kind = match record.kind {
        CompactionKind::Minor => "MINOR",
        CompactionKind::Major => "MAJOR",
    };
    let state = match record.state {
        CompactionState::Initiated => "initiated",
        CompactionState::Working => "working",
        CompactionState::Succeeded => "succeeded",
        CompactionState::Failed => "failed",
    };
    record.partitions.iter().map(move |(partition, workers)| {
        let workers: Vec<&str> = workers.iter().map(|worker| &**worker).collect();
        vec![
            text(record.id),
            text(&name.database),
            text(&name.table),
            optional(Some(partition).filter(|path| !path.is_empty())),
            text(kind),
            text(state),
            optional((!workers.is_empty()).then(|| workers.join(","))),
            number(record.id.unix_millis()),
            record.started_unix_millis.into(),
            record.duration_millis.map(|millis| millis as i64).into(),
            optional(record.error.as_ref()),
            number(record.attempts),
        ]
    })
}
