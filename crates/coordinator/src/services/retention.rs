//! How much history a table keeps: plain functions of its past and its settings.

use grebe_hudi::{InstantTime, Operation};

use crate::definition::Retention;
use crate::state::{Commit, Past};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

const ALWAYS_KEPT: usize = 10;
/// The coordinator keeps each retained commit in memory, and reads it at a start. So it keeps this
/// many for a day, and more only for an hour.
const KEPT_FOR_A_DAY: usize = 300;
const KEPT_FOR_AN_HOUR: usize = 50_000;
const LEAST_OLD_BYTES: u64 = 1 << 30;

const BETWEEN_POINTS: i64 = 10 * MINUTE;
/// A delete or an overwrite is the likeliest to be undone, so it gets a point sooner.
const BEFORE_REMOVALS: i64 = MINUTE;

/// A table's history at one moment, and the rule for keeping it.
pub(super) struct History<'a> {
    pub past: &'a Past,
    pub retention: Retention,
    pub live_bytes: u64,
    pub now_millis: i64,
}

impl History<'_> {
    fn age(&self, time: InstantTime) -> i64 {
        (self.now_millis - time.unix_millis()).max(0)
    }

    /// Commits and restore points share these. Where both want more, each gets half.
    fn most_old_bytes(&self) -> u64 {
        LEAST_OLD_BYTES.max(3 * self.live_bytes)
    }

    fn bytes_of_points(&self) -> u64 {
        self.past
            .baseline
            .restore_points
            .iter()
            .map(|it| it.bytes)
            .sum()
    }

    /// `None` if there is no room for any, or the table has a rule of its own.
    fn room_for_points(&self) -> Option<u64> {
        let always_kept = self
            .past
            .commits
            .iter()
            .rev()
            .take(ALWAYS_KEPT)
            .map(|(_, bytes)| bytes)
            .sum();
        let for_commits = self
            .past
            .superseded_bytes
            .min(self.most_old_bytes() / 2)
            .max(always_kept);
        self.most_old_bytes()
            .checked_sub(for_commits)
            .filter(|_| self.retention == Retention::default())
    }

    /// How many of the oldest commits may be folded into the baseline, and the bytes that frees.
    pub fn cleanable(&self) -> (usize, u64) {
        let (past, most) = (self.past, self.most_old_bytes());
        let room = most - self.bytes_of_points().min(most / 2);
        let (mut count, mut freed) = (0, 0);
        for (commit, bytes) in past.commits.iter().take(past.unpinned()) {
            let (later, age) = (past.commits.len() - count - 1, self.age(commit.completed));
            let goes = match self.retention {
                Retention {
                    commits: None,
                    hours: None,
                } => {
                    let kept = match age {
                        DAY.. => ALWAYS_KEPT,
                        _ if past.superseded_bytes - freed > room => ALWAYS_KEPT,
                        HOUR.. => KEPT_FOR_A_DAY,
                        _ => KEPT_FOR_AN_HOUR,
                    };
                    later >= kept
                }
                Retention { commits, hours } => {
                    later as u64 >= commits.unwrap_or(1)
                        && hours.is_none_or(|hours| (age / HOUR) as u64 >= hours)
                }
            };
            if !goes {
                break;
            }
            (count, freed) = (count + 1, freed + bytes);
        }
        (count, freed)
    }

    /// The versions to keep when the oldest `count` commits are folded. Each is the number of those
    /// commits that it has, and the times between which it is the table.
    pub fn new_points(&self, count: usize) -> Vec<(usize, InstantTime, InstantTime)> {
        let (baseline, mut points) = (&self.past.baseline, Vec::new());
        let commits = || self.past.commits.iter().map(|(commit, _)| &**commit);
        let mut last = baseline.usable_points().next_back().map(|it| it.until);
        let mut since = baseline.horizon.map(|it| it.requested);
        for (at, commit) in commits()
            .enumerate()
            .take(count)
            .filter(|_| self.room_for_points().is_some())
        {
            let gap = last.map(|last| commit.requested.unix_millis() - last.unix_millis());
            if let Some(since) = since
                && !commit.is_service()
                && self.age(commit.requested) < DAY
                && gap.is_none_or(|gap| gap >= least_gap(commit))
                // A later commit may have been requested earlier.
                && let Some(until) = commits().skip(at).filter(|it| !it.is_service()).map(|it| it.requested).min()
                && since < until
            {
                points.push((at, since, until));
                last = Some(until);
            }
            since = since.max(Some(commit.requested));
        }
        points
    }

    /// How many of the oldest restore points must go.
    pub fn expired_points(&self) -> usize {
        let (room, mut bytes) = (self.room_for_points(), self.bytes_of_points());
        let expired = self
            .past
            .baseline
            .restore_points
            .iter()
            .take_while(|point| {
                let goes = point.is_void()
                    || self.age(point.until) >= DAY
                    || room.is_none_or(|room| bytes > room);
                bytes -= point.bytes;
                goes
            });
        expired.count()
    }
}

fn least_gap(commit: &Commit) -> i64 {
    match commit.metadata.operation == Operation::Delete || !commit.metadata.replaced.is_empty() {
        true => BEFORE_REMOVALS,
        false => BETWEEN_POINTS,
    }
}

#[cfg(test)]
mod tests {
    use grebe_hudi::CommitMetadata;

    use super::*;
    use crate::state::RestorePoint;

    const MIB: u64 = 1 << 20;

    fn time(minute: i64) -> InstantTime {
        InstantTime::from_unix_millis(minute * MINUTE).unwrap()
    }

    /// One commit each minute, each superseding `bytes`. That of minute 25 deletes rows.
    fn past_of(commits: i64, bytes: u64) -> Past {
        let mut past = Past::default();
        for minute in 1..=commits {
            let operation = if minute == 25 {
                Operation::Delete
            } else {
                Operation::Upsert
            };
            let metadata = CommitMetadata::new(operation, String::new());
            past.push(
                Commit::new(time(minute), time(minute), &metadata).unwrap(),
                bytes,
            );
        }
        past
    }

    fn at(past: &Past, minute: i64) -> History<'_> {
        History {
            past,
            retention: Retention::default(),
            live_bytes: 1,
            now_millis: minute * MINUTE,
        }
    }

    #[test]
    fn by_default_a_day_of_commits_stays_unless_they_are_too_many_or_too_large() {
        assert_eq!(at(&past_of(100, 1), 1000).cleanable().0, 0);
        assert_eq!(at(&past_of(100, 1), 1470).cleanable().0, 30);
        assert_eq!(at(&past_of(100, 1), 2000).cleanable().0, 90);
        assert_eq!(at(&past_of(400, 1), 400).cleanable().0, 100);
        let large = past_of(50, 64 * MIB);
        assert_eq!(at(&large, 50).cleanable().0, 34);
        assert_eq!(
            History {
                live_bytes: 640 * MIB,
                ..at(&large, 50)
            }
            .cleanable()
            .0,
            20
        );
    }

    #[test]
    fn a_set_retention_replaces_the_default_and_a_pin_beats_both() {
        let count = |past: &Past, commits, hours| {
            History {
                retention: Retention { commits, hours },
                ..at(past, 200)
            }
            .cleanable()
            .0
        };
        let mut past = past_of(200, 1);
        assert_eq!(count(&past, Some(2), None), 198);
        assert_eq!(count(&past, None, Some(2)), 80);
        assert_eq!(count(&past, Some(150), Some(2)), 50);
        past.pin(7);
        assert_eq!(count(&past, Some(2), None), 7);
    }

    #[test]
    fn points_are_ten_minutes_apart_but_one_comes_before_a_delete() {
        let past = past_of(400, 1);
        let ends = at(&past, 400)
            .new_points(40)
            .into_iter()
            .map(|(_, _, until)| until);
        assert_eq!(Vec::from_iter(ends), [2, 12, 22, 25, 35].map(time));
        assert_eq!(at(&past, 1470).new_points(40), [(30, time(30), time(31))]);
    }

    #[test]
    fn points_expire_after_a_day_and_share_the_bytes_with_commits() {
        let mut past = past_of(50, 32 * MIB);
        let point = |minute| RestorePoint {
            since: time(minute),
            until: time(minute + 1),
            path: String::new(),
            bytes: 200 * MIB,
        };
        past.baseline.restore_points = Vec::from_iter((0..4).map(point));
        assert_eq!(
            (at(&past, 50).cleanable().0, at(&past, 50).expired_points()),
            (34, 2)
        );
        past.fold(40).unwrap();
        assert_eq!(
            [50, 1443].map(|minute| at(&past, minute).expired_points()),
            [1, 3]
        );
    }
}
