//! What the checksums of base files, log blocks and instants share.
//!
//! Hudi has none, so each kind of file keeps a CRC-32 in a place that other readers pass over. A
//! label comes with it. A file without the label is another writer's or an earlier Grebe's, and is
//! read unchecked.

use grebe_base::Error;

pub(crate) fn crc32(parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

pub(crate) fn mismatch(of: impl std::fmt::Display) -> Error {
    Error::data_loss(format!("the checksum of {of} does not match"))
}
