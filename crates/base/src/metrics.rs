//! What a process counts as it works. The server gives these their names.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

#[derive(Debug)]
pub struct Metrics {
    /// From the end of a write's rows to its acknowledgement.
    pub commit_seconds: Histogram,
    /// From the start of a query to its last row.
    pub query_seconds: Histogram,
    /// Only of the statements that had to wait.
    pub lock_wait_seconds: Histogram,
    pub rows_written: Counter,
    pub rows_returned: Counter,
}

impl Metrics {
    pub fn count_commit(&self, rows: u64, time: std::time::Duration) {
        self.commit_seconds.observe(time.as_secs_f64());
        self.rows_written.inc_by(rows);
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let from_a_millisecond_to_minutes = || Histogram::new(exponential_buckets(0.001, 2.0, 18));
        Self {
            commit_seconds: from_a_millisecond_to_minutes(),
            query_seconds: from_a_millisecond_to_minutes(),
            lock_wait_seconds: from_a_millisecond_to_minutes(),
            rows_written: Counter::default(),
            rows_returned: Counter::default(),
        }
    }
}
