//! What one client, or all of them together, may ask the server to hold.

use std::time::Duration;

const MIB: usize = 1 << 20;

/// Further connections wait in the listen queue.
pub const CONNECTIONS: usize = 4096;
pub const CALLS_PER_CONNECTION: u32 = 256;
pub const SESSIONS: usize = 2048;
/// Beyond this, the oldest that holds no lock or transaction gives way.
pub const SESSIONS_PER_CONNECTION: usize = 128;
/// Beyond this, a plan gives way, and is made again if its statement is used.
pub const STATEMENTS_PER_SESSION: usize = 256;
/// Drivers leave tickets unused as a matter of course, so the oldest gives way to a new one.
pub const TICKETS_PER_SESSION: usize = 256;
/// Results that wait on workers for their clients. Further ones pass through the coordinator.
pub const DIRECT_READS: usize = 1024;
/// gRPC clients accept 4 MiB unless told otherwise.
pub const RESULT_MESSAGE_BYTES: usize = 3 * MIB;
/// gRPC for Go, and so the ADBC driver, reuses its buffers for messages up to this size.
pub const FLIGHT_MESSAGE_BYTES: usize = MIB;

/// Both sides pay for each column of each message, so a wide result gets larger ones.
pub fn flight_message_bytes(columns: usize) -> usize {
    (columns << 12).clamp(FLIGHT_MESSAGE_BYTES, RESULT_MESSAGE_BYTES)
}

/// The limits that depend on the server's options.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The largest message that a client may send, before or after decompression.
    pub message_bytes: usize,
    /// How long a query may take, fetching included, and how long an ingest may be silent.
    pub query_time: Duration,
}

impl Limits {
    pub fn new(memory_bytes: usize, query_time: Duration) -> Self {
        Self {
            // The floor is what the ADBC driver sends by default.
            message_bytes: (memory_bytes / 8).clamp(16 * MIB, 256 * MIB),
            query_time,
        }
    }

    /// For the values that are bound to the prepared statements of all sessions.
    pub fn parameter_bytes(&self) -> usize {
        self.message_bytes * 2
    }
}
