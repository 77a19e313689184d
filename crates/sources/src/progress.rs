//! How a source is doing, for SHOW SOURCES, the metrics and the console.

use grebe_base::Error;
use grebe_sql::SourceState;

#[derive(Clone, Default)]
pub(crate) struct Progress {
    /// Why the last attempt ended, until one gets as far as the log's present end or a commit.
    pub failure: Option<Error>,
    /// What is wrong with some table, while the others go on.
    pub warning: Option<String>,
    pub copy: Option<Copying>,
    pub lag: Lag,
    pub rows: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Copying {
    pub pieces: usize,
    pub pieces_done: usize,
    pub rows: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Lag {
    #[default]
    Unknown,
    None,
    /// Changes from this Unix time on, in milliseconds, may be missing.
    Since(i64),
}

impl Progress {
    pub fn state(&self, is_synced: bool) -> SourceState {
        match (&self.copy, &self.failure) {
            (None, Some(_)) => SourceState::Failed,
            (None, None) if is_synced => SourceState::Streaming,
            _ => SourceState::Copying,
        }
    }

    pub fn error(&self) -> Option<String> {
        self.failure
            .as_ref()
            .map(Error::to_string)
            .or(self.warning.clone())
    }

    pub fn lag_seconds(&self, now: i64) -> Option<f64> {
        match self.lag {
            Lag::Unknown => None,
            Lag::None => Some(0.0),
            Lag::Since(time) => Some(now.saturating_sub(time).max(0) as f64 / 1000.0),
        }
    }

    pub fn fall_behind(&mut self, since: i64) {
        if !matches!(self.lag, Lag::Since(_)) {
            self.lag = Lag::Since(since);
        }
    }

    pub fn flow(&mut self, lag: Lag) {
        (self.failure, self.copy, self.lag) = (None, None, lag);
    }
}

impl std::fmt::Display for Copying {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}% copied, {} rows",
            100 * self.pieces_done / self.pieces.max(1),
            self.rows
        )
    }
}
