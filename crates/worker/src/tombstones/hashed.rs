//! Tombstones of erased rows. They keep a keyed hash of each key, which is enough to hold off a late
//! event of that key.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use grebe_base::Result;
use grebe_tasks::TableInfo;
use siphasher::sip128::SipHasher24;

use crate::batches::{OrInternal, text_column};

/// The hash is keyed by the table's id, which is not stored in the table's folder.
pub(super) fn hashes_of(table: &TableInfo, keys: &StringArray) -> StringArray {
    let hasher = SipHasher24::new_with_key(table.id.as_bytes());
    let hash = |key: Option<&str>| hasher.hash(key.unwrap_or_default().as_bytes()).as_u128();
    StringArray::from_iter_values(keys.iter().map(|key| format!("{:032x}", hash(key))))
}

/// `rows` are those of a tombstone file that has the keys themselves.
pub(super) fn with_hashed_keys(table: &TableInfo, rows: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    columns[0] = Arc::new(hashes_of(table, text_column(rows, 0)?));
    RecordBatch::try_new(rows.schema(), columns).or_internal()
}
