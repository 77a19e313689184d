//! Thinning history: keeping some of the versions that cleaning folds away, as side files.
//!
//! A file belongs to an unbroken run of versions. So when it is superseded, it is left to the last
//! restore point that has it, and becomes unused when that one expires. Memory holds none of this.

use std::collections::BTreeSet;

use grebe_base::Result;
use grebe_hudi::InstantTime;

use super::Services;
use crate::definition::Retention;
use crate::state::{Contents, Replay, RestorePoint};
use crate::table::{Table, restore_point_path};
use crate::term::is_full;

/// The path of a restore point's side file, and what is in it.
pub(super) type Stored = (String, Contents);

impl Services {
    /// Folds the commits that `retention` lets go. Gives the newest restore point.
    pub(super) async fn fold_and_thin(
        &self,
        table: &Table,
        retention: Retention,
        clean: InstantTime,
    ) -> Result<Option<Stored>> {
        let (count, planned, replay, newest) = {
            let state = table.state.lock();
            let (history, baseline) =
                (self.history(table, &state, retention), &state.past.baseline);
            let (count, _) = history.cleanable();
            let planned = history.new_points(count);
            let replay = planned
                .last()
                .map(|(at, ..)| state.past.replay_through(baseline.commits + *at as u64));
            (
                count,
                planned,
                replay,
                baseline.restore_points.last().map(|it| it.path.clone()),
            )
        };
        let mut holders = Vec::new();
        if let Some(path) = newest {
            holders.extend(
                table
                    .read_restore_point(&path)
                    .await?
                    .map(|contents| (path, contents)),
            );
        }
        let mut stored = Vec::new();
        if let Some(Replay {
            mut contents,
            commits,
        }) = replay
        {
            let mut applied = 0;
            for (at, since, until) in planned {
                commits[applied..at]
                    .iter()
                    .try_for_each(|it| contents.apply(it).map(drop))?;
                applied = at;
                let path = restore_point_path(clean, at);
                // Unless it comes to count, a clean deletes it.
                table.state.lock().past.baseline.unused.insert(path.clone());
                match table.put_side_file(&path, &contents).await {
                    Err(cause) if is_full(&cause) => break,
                    outcome => outcome?,
                }
                stored.push((
                    at,
                    RestorePoint {
                        since,
                        until,
                        path,
                        bytes: 0,
                    },
                    contents.clone(),
                ));
            }
        }

        let state = &mut *table.state.lock();
        let count = count.min(state.past.unpinned());
        state.past.fold(count)?;
        state.checkpoint_is_stale |= count > 0;
        state.may_have_garbage = true;
        let baseline = &mut state.past.baseline;
        for (_, point, contents) in stored.into_iter().filter(|(at, ..)| *at < count) {
            baseline.unused.remove(&point.path);
            holders.push((point.path.clone(), contents));
            baseline.restore_points.push(point);
        }
        for (path, contents) in holders.iter().rev() {
            baseline.leave_to_point(path, contents);
        }
        Ok(holders.pop())
    }

    /// Makes the files unused that only the oldest `count` restore points have.
    pub(super) async fn expire_points(&self, table: &Table, count: usize) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let points = table.state.lock().past.baseline.restore_points.clone();
        let (expired, staying) = points.split_at(count.min(points.len()));
        let mut freed = BTreeSet::new();
        for point in expired {
            freed.insert(point.path.clone());
            freed.extend(
                table
                    .read_restore_point(&point.path)
                    .await?
                    .iter()
                    .flat_map(Contents::paths),
            );
        }
        for point in staying {
            if let Some(next) = table.read_restore_point(&point.path).await? {
                next.spare_in(&mut freed);
                break;
            }
        }
        let state = &mut *table.state.lock();
        let baseline = &mut state.past.baseline;
        baseline.contents.spare_in(&mut freed);
        baseline.restore_points.drain(..expired.len());
        baseline.unused.append(&mut freed);
        state.checkpoint_is_stale = true;
        Ok(())
    }
}
