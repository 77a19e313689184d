//! Putting partial rows together from the rows that lie under them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::interleave;
use grebe_base::{Error, Result};
use grebe_hudi::{FileSlice, file_path};
use grebe_tasks::TableInfo;
use hashbrown::HashMap;

use crate::batches::OrInternal;
use crate::index::MergedView;
use crate::worker::Worker;

/// Rows of one file, in the table's types.
struct Piece {
    columns: Vec<ArrayRef>,
    has_column: Vec<bool>,
}

#[derive(Default)]
struct Pieces {
    pieces: Vec<Piece>,
    /// By a row's number in the slice: its piece, and its row in that.
    places: HashMap<u32, (usize, usize)>,
}

impl Pieces {
    fn add(&mut self, piece: Piece, rows: impl Iterator<Item = (u32, usize)>) {
        let at = self.pieces.len();
        (self.places).extend(rows.map(|(number, row)| (number, (at, row))));
        self.pieces.push(piece);
    }
}

impl Worker {
    /// The log rows with the given `numbers`, each made whole.
    pub(crate) async fn blend(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        view: &MergedView,
        numbers: &[u32],
        columns: &[usize],
    ) -> Result<RecordBatch> {
        let layers_of = |number: &u32| match view.layers.get(number) {
            Some(layers) => layers.rows().collect(),
            None => vec![*number],
        };
        let layers: Vec<Vec<u32>> = numbers.iter().map(layers_of).collect();
        let needed: BTreeSet<u32> = layers.iter().flatten().copied().collect();
        let Pieces { pieces, places } = self.pieces(table, slice, view, &needed, columns).await?;

        let null_keeps_value = table.config.dialect.null_keeps_value;
        let column = |at: usize| {
            let has_value = |(piece, row): &(usize, usize)| {
                let piece = &pieces[*piece];
                piece.has_column[at] && !(null_keeps_value && piece.columns[at].is_null(*row))
            };
            let source = |layers: &Vec<u32>| {
                let mut rows = layers.iter().filter_map(|it| places.get(it).copied());
                let source = rows.clone().find(has_value).or(rows.next());
                source.ok_or_else(|| Error::internal("a partial row was not read"))
            };
            let sources = layers.iter().map(source).collect::<Result<Vec<_>>>()?;
            let arrays: Vec<_> = pieces.iter().map(|it| &*it.columns[at]).collect();
            interleave(&arrays, &sources).or_internal()
        };
        let arrays = (0..columns.len()).map(column).collect::<Result<_>>()?;
        let schema = table.schema.with_meta().project(columns).or_internal()?;
        let options = RecordBatchOptions::new().with_row_count(Some(numbers.len()));
        RecordBatch::try_new_with_options(Arc::new(schema), arrays, &options)
            .map_err(|cause| table.damaged(&file_path(&slice.partition, &slice.file_id), cause))
    }

    async fn pieces(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        view: &MergedView,
        needed: &BTreeSet<u32>,
        columns: &[usize],
    ) -> Result<Pieces> {
        let mut pieces = Pieces::default();
        if let Some(base) = &slice.base {
            let file = self.open_base(table, &slice.partition, base).await?;
            let mapping = file.columns(table, columns)?;
            for row_group in 0..file.row_groups() {
                let selected: Vec<_> = needed.range(file.rows_of(row_group)).copied().collect();
                if selected.is_empty() {
                    continue;
                }
                let mut numbers = selected.iter().copied();
                for batch in file.fetch(row_group, &mapping, Some(&selected)).await? {
                    let (_, columns, rows) = batch?.into_parts();
                    let has_column = vec![true; columns.len()];
                    let rows = numbers.by_ref().take(rows).zip(0..);
                    pieces.add(
                        Piece {
                            columns,
                            has_column,
                        },
                        rows,
                    );
                }
            }
        }
        for block in &view.blocks {
            let numbers = needed.range(block.rows.clone());
            if numbers.clone().next().is_none() {
                continue;
            }
            let stored = self.stored_log_rows(table, slice, block, columns).await?;
            let origins = stored.mapping.origins();
            let piece = Piece {
                has_column: origins
                    .map(|it| it.is_some() || !stored.is_partial)
                    .collect(),
                columns: (stored.mapping.columns(&stored.rows))
                    .map_err(|cause| block.damaged(table, slice, cause))?,
            };
            pieces.add(
                piece,
                numbers.map(|it| (*it, (it - block.rows.start) as usize)),
            );
        }
        Ok(pieces)
    }
}
