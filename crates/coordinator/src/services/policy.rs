//! What to compact, clean and merge: plain functions of a table's state and settings.

use std::sync::Arc;
use std::time::Duration;

use grebe_hudi::FileSlice;
use grebe_tasks::TombstoneFile;

use crate::definition::{Retention, TableSettings};
use crate::state::Past;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompactionKind {
    /// Many logs into one.
    Minor,
    /// Logs and base file into a new base file.
    Major,
}

/// Hive's defaults.
const LOG_COUNT: u64 = 10;
const LOG_SHARE_MILLIONTHS: u64 = 100_000;

/// By default, logs smaller than this are never too large. A small table would otherwise be
/// compacted at each commit.
const SMALL_LOG_BYTES: u64 = 8 << 20;

pub(super) fn compaction_due(
    slice: &FileSlice,
    settings: &TableSettings,
) -> Option<CompactionKind> {
    let logs = slice.logs.len() as u64;
    if !settings.auto_compaction || logs == 0 {
        return None;
    }
    let base_bytes = slice.base.as_ref().map_or(0, |base| base.size);
    let log_bytes = slice.bytes() - base_bytes;
    let share = settings
        .log_share_millionths
        .unwrap_or(LOG_SHARE_MILLIONTHS);
    let outweigh_base =
        u128::from(log_bytes) * 1_000_000 > u128::from(base_bytes) * u128::from(share);
    let size_counts = settings.log_share_millionths.is_some() || log_bytes >= SMALL_LOG_BYTES;
    // Merging logs would keep Hudi's count of delta commits from ever being reached.
    let most_logs =
        (settings.most_logs).or(settings.major_after_commits.is_none().then_some(LOG_COUNT));
    let too_many = most_logs.is_some_and(|most| logs > most.max(1));

    // One who sets only the count asks for minor compactions.
    let major_by_count = too_many && settings.most_logs.is_none();
    if settings
        .major_after_commits
        .is_some_and(|commits| logs >= commits)
        || (outweigh_base && (size_counts || major_by_count))
    {
        return Some(CompactionKind::Major);
    }
    too_many.then_some(CompactionKind::Minor)
}

/// How far compaction is behind: 1 where logs have just become large enough to compact.
#[derive(Clone, Copy)]
pub(super) struct Pressure(f64);

impl Pressure {
    /// From here, compaction takes no rest, and has all the cores.
    const URGENT: f64 = 3.0;
    /// From here, writes slow down.
    const TOO_HIGH: f64 = 5.0;
    /// Many small logs cost far less than their bytes would, so only so many count as 1.
    const LOGS: u64 = 5 * LOG_COUNT;

    /// That of the slice which is furthest behind.
    pub fn of<'a>(
        slices: impl Iterator<Item = &'a Arc<FileSlice>>,
        settings: &TableSettings,
    ) -> Self {
        let share = settings
            .log_share_millionths
            .unwrap_or(LOG_SHARE_MILLIONTHS) as f64
            / 1e6;
        let logs = (settings.most_logs.max(settings.major_after_commits)).unwrap_or(0);
        let of_slice = |slice: &Arc<FileSlice>| {
            let base_bytes = slice.base.as_ref().map_or(0, |base| base.size);
            let enough_bytes = (base_bytes as f64 * share).max(SMALL_LOG_BYTES as f64);
            let by_bytes = (slice.bytes() - base_bytes) as f64 / enough_bytes;
            by_bytes.max(slice.logs.len() as f64 / logs.max(Self::LOGS) as f64)
        };
        let slices = slices.filter(|_| settings.auto_compaction);
        Self(slices.map(of_slice).fold(0.0, f64::max))
    }

    pub fn is_urgent(self) -> bool {
        self.0 >= Self::URGENT
    }

    /// How many times as long as a round of compaction took its loop then rests.
    pub fn rest(self) -> f64 {
        (1.5 * (Self::URGENT - self.0)).clamp(0.0, 3.0)
    }

    /// The same for writes.
    pub fn slowdown(self) -> f64 {
        (self.0 - Self::TOO_HIGH).clamp(0.0, 20.0)
    }
}

const DEFAULT_COMMITS: usize = 10;
const HOUR: Duration = Duration::from_secs(60 * 60);
const LEAST_OLD_BYTES: u64 = 1 << 30;
/// The coordinator keeps each retained commit in memory.
const MOST_DEFAULT_COMMITS: usize = 50_000;

/// How many of the oldest commits may be folded into the baseline, and the bytes that frees.
pub(super) fn cleanable(
    past: &Past,
    retention: Retention,
    live_bytes: u64,
    now_millis: i64,
) -> (usize, u64) {
    let (mut count, mut freed) = (0, 0);
    for (commit, bytes) in past.commits.iter().take(past.unpinned()) {
        let later = past.commits.len() - count - 1;
        let age = (now_millis - commit.completed.unix_millis()).max(0) as u64;
        let is_older = |hours: u64| age >= hours.saturating_mul(HOUR.as_millis() as u64);
        let goes = match retention {
            Retention {
                commits: None,
                hours: None,
            } => {
                let too_large = past.superseded_bytes - freed > LEAST_OLD_BYTES.max(3 * live_bytes);
                later >= DEFAULT_COMMITS
                    && (is_older(1) || too_large || later >= MOST_DEFAULT_COMMITS)
            }
            Retention { commits, hours } => {
                later as u64 >= commits.unwrap_or(1) && hours.is_none_or(is_older)
            }
        };
        if !goes {
            break;
        }
        (count, freed) = (count + 1, freed + bytes);
    }
    (count, freed)
}

const TOMBSTONE_FILES_TO_MERGE: usize = 8;

/// The latest files of a lane, if enough are of a size. Leaving the much larger, older ones out
/// means that a tombstone is rewritten only a few times in its life.
pub(super) fn tombstones_to_merge(files: &[TombstoneFile]) -> &[TombstoneFile] {
    let mut rows = 0;
    let is_comparable = |file: &&TombstoneFile| {
        let comparable = file.rows <= (2 * rows).max(1024);
        rows += file.rows;
        comparable || rows == file.rows
    };
    match files.iter().rev().take_while(is_comparable).count() {
        count if count >= TOMBSTONE_FILES_TO_MERGE => &files[files.len() - count..],
        _ if files.len() >= 4 * TOMBSTONE_FILES_TO_MERGE => files,
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use grebe_hudi::{CommitMetadata, DataFile, InstantTime, Operation};

    use super::CompactionKind::*;
    use super::*;
    use crate::state::Commit;

    const MIB: u64 = 1 << 20;
    const MINUTE: i64 = 60_000;

    fn time(minute: i64) -> InstantTime {
        InstantTime::from_unix_millis(minute * MINUTE).unwrap()
    }

    fn slice(base_bytes: u64, logs: usize, log_bytes: u64) -> FileSlice {
        let file = |size| DataFile {
            name: String::new(),
            instant: time(1),
            size,
            rows: 1,
        };
        FileSlice {
            partition: String::new(),
            file_id: String::new(),
            base: Some(file(base_bytes)),
            logs: (0..logs).map(|_| Arc::new(file(log_bytes))).collect(),
            live_rows: 1,
        }
    }

    #[test]
    fn compaction_goes_by_log_count_and_log_bytes() {
        let default = TableSettings::default();
        let by_hudi = TableSettings {
            major_after_commits: Some(20),
            ..default.clone()
        };
        let by_count = TableSettings {
            most_logs: Some(2),
            ..default.clone()
        };
        let by_share = TableSettings {
            log_share_millionths: Some(500_000),
            ..default.clone()
        };
        let off = TableSettings {
            auto_compaction: false,
            ..default.clone()
        };
        for (settings, slice, due) in [
            (&default, slice(100 * MIB, 10, 1000), None),
            (&default, slice(100 * MIB, 11, 1000), Some(Minor)),
            (&default, slice(100 * MIB, 1, 11 * MIB), Some(Major)),
            (&default, slice(1000, 10, 1000), None),
            (&default, slice(1000, 11, 1000), Some(Major)),
            (&by_hudi, slice(100 * MIB, 19, 1000), None),
            (&by_hudi, slice(100 * MIB, 20, 1000), Some(Major)),
            (&by_count, slice(1000, 3, 1000), Some(Minor)),
            (&by_share, slice(1000, 1, 500), None),
            (&by_share, slice(1000, 1, 501), Some(Major)),
            (&off, slice(1000, 99, 99 * MIB), None),
        ] {
            assert_eq!(
                compaction_due(&slice, settings),
                due,
                "{settings:?} {slice:?}"
            );
        }
    }

    #[test]
    fn as_logs_grow_compaction_rests_less_and_then_writes_slow_down() {
        let shares = |logs, log_bytes, settings: &TableSettings| {
            let pressure = Pressure::of(
                [Arc::new(slice(100 * MIB, logs, log_bytes))].iter(),
                settings,
            );
            (pressure.rest(), pressure.slowdown())
        };
        let default = TableSettings::default();
        assert_eq!(shares(1, 10 * MIB, &default), (3.0, 0.0));
        assert_eq!(shares(2, 10 * MIB, &default), (1.5, 0.0));
        assert_eq!(shares(5, 10 * MIB, &default), (0.0, 0.0));
        assert_eq!(shares(7, 10 * MIB, &default), (0.0, 2.0));
        assert_eq!(shares(300, 1, &default), (0.0, 1.0));
        let off = TableSettings {
            auto_compaction: false,
            ..default
        };
        assert_eq!(shares(300, 10 * MIB, &off).1, 0.0);
    }

    /// One commit each minute, each superseding `bytes`.
    fn past_of(commits: i64, bytes: u64) -> Past {
        let mut past = Past::default();
        for minute in 1..=commits {
            let metadata = CommitMetadata::new(Operation::Upsert, String::new());
            past.push(
                Commit::new(time(minute), time(minute), &metadata).unwrap(),
                bytes,
            );
        }
        past
    }

    #[test]
    fn by_default_ten_commits_and_an_hour_stay_unless_they_are_too_large() {
        let count = |past: &Past, live, minute| {
            cleanable(past, Retention::default(), live, minute * MINUTE).0
        };
        assert_eq!(count(&past_of(100, 1), 1, 100), 40);
        assert_eq!(count(&past_of(100, 1), 1, 1000), 90);
        assert_eq!(count(&past_of(50, 64 * MIB), 1, 50), 34);
        assert_eq!(count(&past_of(50, 64 * MIB), 640 * MIB, 50), 20);
    }

    #[test]
    fn a_set_retention_replaces_the_default_and_a_pin_beats_both() {
        let count = |past: &Past, commits, hours| {
            cleanable(past, Retention { commits, hours }, 1, 200 * MINUTE).0
        };
        let mut past = past_of(200, 1);
        assert_eq!(count(&past, Some(2), None), 198);
        assert_eq!(count(&past, None, Some(2)), 80);
        assert_eq!(count(&past, Some(150), Some(2)), 50);
        past.pin(7);
        assert_eq!(count(&past, Some(2), None), 7);
    }
}
