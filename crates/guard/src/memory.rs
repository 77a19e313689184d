//! How much memory the decoding of one file may take.
//!
//! Like the `--memory` that it comes from, this holds for the whole process.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use grebe_base::{Error, Result};

/// Enough for the largest value that a client may send to the smallest server, and for `xz -9`.
const LEAST_LIMIT: u64 = 72 << 20;

/// What the rows of one batch should stay within.
pub const BATCH_BYTES: u64 = 16 << 20;

static LIMIT: AtomicU64 = AtomicU64::new(1 << 30);

/// Decoding may take half of it.
pub fn set_process_memory(bytes: usize) {
    LIMIT.store(LEAST_LIMIT.max(bytes as u64 / 2), Relaxed);
}

pub fn limit() -> u64 {
    LIMIT.load(Relaxed)
}

/// `ResourceExhausted` if `what` takes more than the limit.
pub fn check(what: impl Display, bytes: u64) -> Result<()> {
    match limit() {
        limit if bytes > limit => Err(Error::exhausted(format!(
            "decoding {what} would take {bytes} bytes, and --memory allows {limit} for a file"
        ))),
        _ => Ok(()),
    }
}

/// How to decode some rows, and what that takes at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchPlan {
    pub rows: usize,
    pub bytes: u64,
}

impl BatchPlan {
    /// Halves `most_rows` until their `bytes_of` are within `wanted_bytes`, or one row is left.
    /// `decoder_bytes` are needed whatever the size of a batch.
    pub fn new(
        most_rows: usize,
        wanted_bytes: u64,
        decoder_bytes: u64,
        bytes_of: impl Fn(u64) -> u64,
    ) -> Result<Self> {
        let wanted_bytes = wanted_bytes.min(limit().saturating_sub(decoder_bytes));
        let mut rows = most_rows.max(1);
        while rows > 1 && bytes_of(rows as u64) > wanted_bytes {
            rows /= 2;
        }
        let bytes = decoder_bytes.saturating_add(bytes_of(rows as u64));
        check("a row", bytes).map(|()| Self { rows, bytes })
    }
}
