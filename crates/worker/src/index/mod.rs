//! Where each key's row is, and its ordering value.
//!
//! A base file has an index that never changes, and the logs on top of it have a merged state
//! that grows with each commit. Both are built from the files on first use and may be evicted.

mod base_index;
mod key_id;
mod logged_key;
mod lookup;
mod merged;
mod records;
mod slots;

pub(crate) use base_index::{BaseIndex, IndexEntries};
pub(crate) use key_id::{KeyHasher, KeyId, Keys};
pub(crate) use merged::{BlockRows, MergedView};
