//! What the merge needs to know of one log block.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use grebe_base::Result;
use grebe_hudi::{
    BlockContent, DataFile, DecodedBlock, FileSlice, IS_DELETED, OPERATION, StoredRows, file_path,
};
use grebe_tasks::TableInfo;

use super::base_keys::{InBase, Wanted};
use super::logged_keys::LoggedKey;
use super::{DELETE, IndexEntries, Keys, Row};
use crate::batches::{OrInternal, text_column};
use crate::ordering::Orderings;
use crate::stage::positional_batch;
use crate::worker::Worker;

pub(crate) struct Records {
    /// A record for a further copy of a key in the base file has the id of that copy.
    pub keys: Keys,
    /// Only in a table that others have written.
    pub(super) in_base: InBase,
    /// If the block gives them for this base file.
    pub(super) positions: Option<Vec<u32>>,
    pub(super) names_another_base: bool,
    pub(super) kind: Kind,
    pub(super) stored_bytes: u64,
}

pub(super) enum Kind {
    Rows {
        /// `None` for partial rows that leave their ordering values as they are.
        orderings: Option<Orderings>,
        /// The rows that say of themselves that they are deletes.
        deletes: Option<BooleanBuffer>,
        is_partial: bool,
    },
    /// The values, and the deletes that have none.
    Deletes(Option<(Orderings, Option<NullBuffer>)>),
}

impl Records {
    /// The record `at`, as it meets `key`. The block's rows are numbered from `first`.
    pub(super) fn get(
        &self,
        at: usize,
        first: u32,
        key: &LoggedKey,
        is_first_of_key: bool,
    ) -> Option<Row> {
        match &self.kind {
            Kind::Rows { orderings, .. } => {
                let kept = || Some(key.survivor.as_ref().or(key.base.as_ref())?.1.clone());
                let ordering = orderings.as_ref().map(|all| all.get(at)).or_else(kept)?;
                match self.is_delete(at) {
                    true => Some((DELETE, ordering)),
                    false => Some((first + at as u32, ordering)),
                }
            }
            Kind::Deletes(values) => {
                let (orderings, nulls) = values.as_ref()?;
                // An unconditional delete is not weakened by a later one.
                let is_conditional = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at))
                    && (is_first_of_key || key.survivor.is_some());
                is_conditional.then(|| (DELETE, orderings.get(at)))
            }
        }
    }

    pub(super) fn is_partial(&self) -> bool {
        matches!(self.kind, Kind::Rows { is_partial, .. } if is_partial)
    }

    pub fn is_delete(&self, at: usize) -> bool {
        match &self.kind {
            Kind::Rows { deletes, .. } => deletes.as_ref().is_some_and(|it| it.value(at)),
            Kind::Deletes(_) => true,
        }
    }
}

impl Worker {
    pub(crate) async fn log_records(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        log: &DataFile,
        offset: u64,
    ) -> Result<Records> {
        let block = self.log_block(table, &slice.partition, log, offset).await?;
        let decoded = &block.decoded;
        let (mut keys, kind) = match &decoded.content {
            BlockContent::Deletes(keys) => (
                self.key_hasher.identify(keys.clone()),
                delete_values(table, decoded, keys.len())?,
            ),
            BlockContent::Rows(rows) => {
                let origin = StoredRows {
                    schema: rows.schema_ref(),
                    partition: &slice.partition,
                    instant: log.instant,
                };
                let read = self.row_keys(table, origin, rows, decoded.is_partial);
                read.map_err(|it| table.damaged(&file_path(&slice.partition, &log.name), it))?
            }
        };
        let positions = (slice.base.as_ref()).and_then(|base| decoded.positions(base.instant));
        let mut in_base = InBase::default();
        if table.config.dialect.attached {
            in_base = (self.find_in_base(table, slice, &keys, Wanted::Orderings)).await?;
        }
        if let Some((index, positions)) = in_base.repeats.as_ref().zip(positions) {
            for (id, position) in keys.ids.iter_mut().zip(positions) {
                let mut copies = index.copies(*id);
                *id = (copies.find(|it| it.copy_position() == Some(*position))).unwrap_or(*id);
            }
            in_base.rows = index.find_all(&keys.ids);
        }
        Ok(Records {
            keys,
            in_base,
            positions: positions.map(<[u32]>::to_vec),
            names_another_base: positions.is_none() && decoded.has_positions(),
            kind,
            stored_bytes: block.stored_bytes,
        })
    }

    fn row_keys(
        &self,
        table: &TableInfo,
        origin: StoredRows,
        rows: &RecordBatch,
        is_partial: bool,
    ) -> Result<(Keys, Kind)> {
        let mapping = table.mapping(origin, &table.index_columns()?)?;
        let stored = rows.project(mapping.file_columns()).or_internal()?;
        let mut indexed = mapping.columns(&stored)?;
        let keeps_ordering = is_partial && mapping.origins().skip(1).any(|it| it.is_none());
        if keeps_ordering {
            indexed.truncate(1);
        }
        let indexed = positional_batch(indexed)?;
        let (ids, orderings) = IndexEntries::of(&indexed, &self.key_hasher)?.into_parts();
        let dialect = &table.config.dialect;
        let kind = Kind::Rows {
            orderings: (!keeps_ordering).then_some(orderings),
            deletes: dialect.attached.then(|| marked_deletes(rows)).flatten(),
            is_partial: is_partial || dialect.null_keeps_value,
        };
        let text = text_column(&indexed, 0)?.clone();
        Ok((Keys { text, ids }, kind))
    }
}

fn delete_values(table: &TableInfo, block: &DecodedBlock, count: usize) -> Result<Kind> {
    let fields = table.user_columns(&table.config.ordering_fields)?;
    let Some(values) = block.delete_values.as_ref().filter(|_| !fields.is_empty()) else {
        return Ok(Kind::Deletes(None));
    };
    let type_of = |at: &usize| table.schema.columns().field(*at).data_type().clone();
    let types: Vec<_> = fields.iter().map(type_of).collect();
    let columns = values.columns(&table.config, &types)?;
    let nulls = columns.iter().map(|column| column.nulls());
    let nulls = nulls.fold(None, |all, it| NullBuffer::union(all.as_ref(), it));
    let orderings = Orderings::encode(&columns, count)?;
    Ok(Kind::Deletes(Some((orderings, nulls))))
}

fn marked_deletes(rows: &RecordBatch) -> Option<BooleanBuffer> {
    let flags = (rows.column_by_name(IS_DELETED)).and_then(|it| it.as_boolean_opt().cloned());
    let operations = (rows.column_by_name(OPERATION)).and_then(|it| it.as_string_opt::<i32>());
    let retracted =
        operations.map(|all| BooleanArray::from_unary(all, |it| it == "D" || it == "-U"));
    let is_true = |marks: BooleanArray| marks.iter().map(|it| it == Some(true)).collect();
    let marks = flags.into_iter().chain(retracted).map(is_true);
    let marks = marks.reduce(|one: BooleanBuffer, other| &one | &other);
    marks.filter(|it| it.count_set_bits() > 0)
}
