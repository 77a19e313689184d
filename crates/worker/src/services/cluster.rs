//! Clustering: the rows of some file groups, perhaps sorted, dealt into new ones.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result};
use grebe_hudi::{FileSlice, META_COLUMNS, WriteStat, base_file_name, type_name};
use grebe_tasks::{Batches, Clustering, TableInfo};
use roaring::RoaringBitmap;
use tokio::sync::Mutex;

use crate::base::Edits;
use crate::batches::with_file_name;
use crate::delivery::Delivery;
use crate::scan::ScanRequest;
use crate::worker::Worker;

impl Worker {
    pub(super) async fn cluster(self: &Arc<Self>, task: Clustering) -> Result<Vec<WriteStat>> {
        let Clustering { table, inputs, .. } = &task;
        let order = task.order.iter().map(|name| sort_column(table, name));
        let order = order.collect::<Result<Vec<_>>>()?;
        let Some(partition) = inputs.first().map(|slice| &slice.partition) else {
            return Ok(Vec::new());
        };
        if task.file_ids.is_empty() || inputs.iter().any(|it| it.partition != *partition) {
            return Err(Error::internal(
                "a clustering needs one partition and a new file group",
            ));
        }
        let _working_space = self
            .memory
            .admit(inputs.iter().map(|it| it.bytes()).sum())
            .await;
        let mut rows_left = 0;
        for slice in inputs {
            rows_left += self.count_rows(table, slice).await?;
        }
        let mut rows = self.scan(ScanRequest::whole(table, inputs, table.stored_columns()));
        if !order.is_empty() {
            rows = self.sort(rows, order);
        }
        let dealer = Arc::new(Mutex::new(Dealer { rows, rest: None }));

        let mut stats = Vec::new();
        for (at, file_id) in task.file_ids.iter().enumerate() {
            let share = rows_left.div_ceil((task.file_ids.len() - at) as u64);
            if share == 0 {
                break;
            }
            rows_left -= share;
            let name = base_file_name(file_id, task.first_number + at as u32, task.instant);
            let group = FileSlice::empty(partition, file_id.clone());
            let edits = Edits {
                removed: RoaringBitmap::new(),
                replacements: &|| stream::empty().boxed(),
                new_rows: deal(Arc::clone(&dealer), share, name.clone()),
                new_row_count: share,
            };
            let file = self
                .write_base(table, &group, &name, edits, &Delivery::Once)
                .await?;
            stats.push(WriteStat {
                inserts: share,
                ..file.into_stat(&group)
            });
        }
        match dealer.lock().await.next(1).await? {
            Some(_) => Err(Error::internal(
                "a clustering read more rows than it counted",
            )),
            None => Ok(stats),
        }
    }

    /// From the merge itself: the count in the write stats is another writer's word.
    async fn count_rows(&self, table: &Arc<TableInfo>, slice: &FileSlice) -> Result<u64> {
        let (view, _) = self.view_for(table, slice, None).await?;
        let base_rows = slice.base.as_ref().map_or(0, |base| base.rows);
        let superseded = view.toggled.range_cardinality(..base_rows as u32);
        Ok(base_rows - superseded + (view.toggled.len() - superseded))
    }
}

/// Where the column is among the stored ones.
fn sort_column(table: &TableInfo, name: &str) -> Result<usize> {
    let refusal = |why| {
        Error::invalid(format!(
            "table {} cannot be sorted by {name}: {why}",
            table.name
        ))
    };
    let at = table.schema.index_of(name);
    let at = at.ok_or_else(|| refusal("there is no such column".to_owned()))?;
    let kind = table.schema.columns().field(at).data_type();
    if !RowConverter::supports_fields(&[SortField::new(kind.clone())]) {
        return Err(refusal(format!("{} values have no order", type_name(kind))));
    }
    Ok(META_COLUMNS.len() + at)
}

/// One stream of rows, from which each new file takes its share in turn.
struct Dealer {
    rows: Batches,
    rest: Option<RecordBatch>,
}

impl Dealer {
    async fn next(&mut self, most: u64) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(rows) = self.rest.take().filter(|rows| rows.num_rows() > 0) {
                let taken = (rows.num_rows() as u64).min(most) as usize;
                self.rest = Some(rows.slice(taken, rows.num_rows() - taken));
                return Ok(Some(rows.slice(0, taken)));
            }
            self.rest = self.rows.try_next().await?;
            if self.rest.is_none() {
                return Ok(None);
            }
        }
    }
}

fn deal(dealer: Arc<Mutex<Dealer>>, mut share: u64, file_name: String) -> Batches {
    Box::pin(try_stream! {
        let mut dealer = dealer.lock().await;
        while share > 0 {
            let Some(rows) = dealer.next(share).await? else { break };
            share -= rows.num_rows() as u64;
            yield with_file_name(rows, &file_name)?;
        }
    })
}
