//! Where each key's row is, and its ordering value.
//!
//! A base file has an index that never changes: on storage, and in memory while it is worth that.
//! The logs on top of it have a merged state that grows with each commit. All that is in memory is
//! built from the files on first use, and may be evicted.

mod base_index;
mod base_keys;
mod group_map;
mod key_file;
mod key_id;
mod latest;
mod logged_keys;
mod lookup;
mod merged;
mod records;
mod run_keys;
mod slots;

pub(crate) use base_index::{BaseIndex, IndexEntries};
use grebe_tasks::OrderingKey;
pub(crate) use key_file::keys_to_filter;
pub(crate) use key_id::{KeyHasher, KeyId, Keys};
pub(crate) use merged::{BlockRows, MergedView};
pub(crate) use run_keys::{KeySet, RunKind};

/// A row's number in its slice, and its ordering value.
type Row = (u32, OrderingKey);

/// The number of a record that is a delete.
const DELETE: u32 = u32::MAX;
