//! DataFusion's share of the node's memory.

use std::fmt;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use grebe_base::{Error, ErrorKind, TaskGroup};
use grebe_worker::Memory;

use crate::error::into_datafusion;

pub(crate) struct QueryMemory {
    node: Arc<Memory>,
    /// Divides the share between operators, so that one sort cannot starve another.
    share: FairSpillPool,
    share_bytes: usize,
}

impl QueryMemory {
    pub fn new(node: Arc<Memory>) -> Self {
        // The scans below a query and the write above it need room too.
        let share_bytes = node.limit() / 2;
        Self {
            node,
            share: FairSpillPool::new(share_bytes),
            share_bytes,
        }
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "grebe"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.share.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.share.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.share.grow(reservation, bytes);
        self.node.take(bytes);
        TaskGroup::count_memory(bytes.cast_signed());
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.share.shrink(reservation, bytes);
        self.node.give_back(bytes);
        TaskGroup::count_memory(-bytes.cast_signed());
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if self.share.try_grow(reservation, bytes).is_ok() {
            if self.node.try_take(bytes) {
                TaskGroup::count_memory(bytes.cast_signed());
                return Ok(());
            }
            self.share.shrink(reservation, bytes);
        }
        let consumer = reservation.consumer().name();
        let message = format!("{consumer} needs {bytes} more bytes, beyond {self}");
        // This join would take DataFusion's own error for a cue to spill, and then loses rows.
        Err(match consumer.starts_with("NestedLoopJoin") {
            true => into_datafusion(Error::new(ErrorKind::ResourceExhausted, message)),
            false => DataFusionError::ResourcesExhausted(message),
        })
    }

    fn reserved(&self) -> usize {
        self.share.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.share_bytes)
    }
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the {} bytes that queries may use (half of --memory)",
            self.share_bytes
        )
    }
}

impl fmt::Debug for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
