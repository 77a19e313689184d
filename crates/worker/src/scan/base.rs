//! The rows of a slice that lie in its base file.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use futures::{FutureExt, StreamExt, stream};
use grebe_base::Result;
use grebe_tasks::Batches;

use super::{OpenSlice, Piece, RowFilter, ScanRequest, filter_and_drop};
use crate::base::{BaseFile, Columns, RowGroupReader};
use crate::worker::Worker;

pub(super) struct BaseScan {
    worker: Arc<Worker>,
    request: Arc<ScanRequest>,
    open: Arc<OpenSlice>,
    file: Arc<BaseFile>,
    columns: Columns,
    filtering: Filtering,
}

enum Filtering {
    None,
    /// The filter's columns are read first, and the others only for the rows that pass.
    First(Arc<dyn RowFilter>, Columns),
    /// Rows that were found by key nearly all pass, so all their columns are read at once.
    Last(Arc<dyn RowFilter>),
}

impl BaseScan {
    /// `None` if the base file has no row to read.
    pub async fn new(
        worker: &Arc<Worker>,
        request: &Arc<ScanRequest>,
        open: &Arc<OpenSlice>,
    ) -> Result<Option<Self>> {
        let (table, slice) = (&request.table, &open.slice);
        let Some(base) = &slice.base else {
            return Ok(None);
        };
        let is_current = |row: u32| u64::from(row) < base.rows && !open.view.toggled.contains(row);
        if (open.only.as_ref()).is_some_and(|only| !only.iter().any(is_current)) {
            return Ok(None);
        }
        let file = worker.open_base(table, &slice.partition, base).await?;
        let mut columns = request.columns.clone();
        let filtering = match (&request.rows, &open.only) {
            (None, _) => Filtering::None,
            (Some(filter), None) => {
                let tested = Columns::new(file.columns(table, filter.columns())?, |_| true);
                Filtering::First(Arc::clone(filter), tested)
            }
            (Some(filter), Some(_)) => {
                columns.extend(filter.columns());
                Filtering::Last(Arc::clone(filter))
            }
        };
        let may_be_dictionary = |at| request.dictionaries.contains(&at);
        Ok(Some(Self {
            worker: Arc::clone(worker),
            request: Arc::clone(request),
            open: Arc::clone(open),
            columns: Columns::new(file.columns(table, &columns)?, may_be_dictionary),
            file,
            filtering,
        }))
    }

    /// One for each row group that may have a wanted row.
    pub fn into_pieces(self) -> Result<Vec<Piece>> {
        let (request, file) = (&self.request, &self.file);
        let own = self.open.part.of(file.row_groups());
        let mut chosen = match &request.row_groups {
            Some(filter) => file.row_groups_chosen_by(&request.table, &**filter)?,
            None => own.clone().collect(),
        };
        let earliest = request.commit_times.as_ref().and_then(|it| it.first());
        chosen.retain(|number| {
            let only = self.open.only.as_ref();
            own.contains(number)
                && only.is_none_or(|only| only.range(file.rows_of(*number)).next().is_some())
                && earliest.is_none_or(|time| !file.was_written_before(*number, *time))
        });
        let pruned = (own.len() - chosen.len()) as u64;
        (request.counters.row_groups_pruned).fetch_add(pruned, Relaxed);

        let scan = Arc::new(self);
        let piece = |number| {
            (
                scan.bytes_of(number),
                Arc::clone(&scan).read(number).boxed(),
            )
        };
        Ok(chosen.into_iter().map(piece).collect())
    }

    fn bytes_of(&self, row_group: usize) -> u64 {
        let bytes = |it: &Columns| {
            self.file
                .decoded_bytes(row_group, it.mapping.file_columns())
        };
        match &self.filtering {
            Filtering::First(_, tested) => (bytes(tested) + bytes(&self.columns)) as u64,
            _ => bytes(&self.columns) as u64,
        }
    }

    async fn read(self: Arc<Self>, row_group: usize) -> Result<Batches> {
        let (counters, rows) = (&self.request.counters, self.file.rows_of(row_group).len());
        let mut reader = RowGroupReader::new(&self.file, row_group, &self.worker, counters);
        let mut mask = self.visible_rows(row_group);
        let count = |mask: &Option<BooleanBuffer>| mask.as_ref().map(BooleanBuffer::count_set_bits);
        let visible = count(&mask).unwrap_or(rows);
        if visible == 0 {
            counters.row_groups_pruned.fetch_add(1, Relaxed);
            return Ok(stream::empty().boxed());
        }
        counters.row_groups_read.fetch_add(1, Relaxed);
        if let Filtering::First(filter, tested) = &self.filtering {
            let wanted = self.columns.mapping.file_columns();
            let needs_again = tested
                .mapping
                .file_columns()
                .iter()
                .any(|it| wanted.contains(it));
            let mut passing = BooleanBufferBuilder::new(rows);
            for batch in reader.read(tested, None, needs_again).await? {
                passing.append_buffer(&filter.keep(&batch?)?);
            }
            // A scan whose filter passes nothing must still give others their turn, and be stopped.
            tokio::task::consume_budget().await;
            let passing = passing.finish();
            mask = Some(mask.map_or_else(|| passing.clone(), |mask| &mask & &passing));
            let left = count(&mask).unwrap_or(rows);
            (counters.rows_filtered).fetch_add((visible - left) as u64, Relaxed);
            if left == 0 {
                return Ok(stream::empty().boxed());
            }
        }
        let batches = reader.read(&self.columns, mask.as_ref(), false).await?;
        Ok(match &self.filtering {
            Filtering::Last(filter) => {
                let filter = Arc::clone(filter);
                stream::iter(batches.map(move |rows| filter_and_drop(&*filter, &rows?))).boxed()
            }
            _ => stream::iter(batches).boxed(),
        })
    }

    /// `None` for all.
    fn visible_rows(&self, row_group: usize) -> Option<BooleanBuffer> {
        let (rows, hidden) = (self.file.rows_of(row_group), &self.open.view.toggled);
        let mut mask = BooleanBufferBuilder::new(0);
        let offset = |row: u32| (row - rows.start) as usize;
        match &self.open.only {
            Some(only) => {
                mask.append_n(rows.len(), false);
                let shown = only
                    .range(rows.clone())
                    .filter(|row| !hidden.contains(*row));
                shown.for_each(|row| mask.set_bit(offset(row), true));
            }
            None => {
                hidden.range(rows.clone()).next()?;
                mask.append_n(rows.len(), true);
                (hidden.range(rows.clone())).for_each(|row| mask.set_bit(offset(row), false));
            }
        }
        Some(mask.finish())
    }
}
