//! What to compact and merge: plain functions of a table's state and settings.

use std::sync::Arc;

use grebe_hudi::FileSlice;
use grebe_tasks::TombstoneFile;

use crate::definition::TableSettings;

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
    use grebe_hudi::{DataFile, InstantTime};

    use super::CompactionKind::*;
    use super::*;

    const MIB: u64 = 1 << 20;

    fn slice(base_bytes: u64, logs: usize, log_bytes: u64) -> FileSlice {
        let file = |size| DataFile {
            name: String::new(),
            instant: InstantTime::from_unix_millis(1).unwrap(),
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
}
