//! Running a query again in a way that takes less memory, which is possible until its first row.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt, future, stream};
use grebe_base::{Error, ErrorKind, Result};

use super::budget::FOR_ONE_BATCH;
use super::{Allowance, distinct};
use crate::error::Classify;
use crate::runtime::{Batches, has_join};

const SHRINK_FACTOR: usize = 16;
/// How long a new attempt waits for the memory of the last.
const RELEASE_TIME: Duration = Duration::from_secs(2);

/// How an attempt differs from the first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fallback {
    /// It joins and finds distinct values by sorting, which can spill where hashing cannot.
    sorts: bool,
    batch_rows: usize,
}

impl Fallback {
    pub fn none(state: &SessionState) -> Self {
        Self {
            sorts: false,
            batch_rows: state.config().batch_size(),
        }
    }

    /// The next thing to try after `error`. Fails with that if nothing is left.
    pub fn after(mut self, error: Error, plan: &LogicalPlan) -> Result<Self> {
        if error.kind() != ErrorKind::ResourceExhausted {
            return Err(error);
        }
        if error.message().contains(FOR_ONE_BATCH) && self.batch_rows > 1 {
            self.batch_rows = self.batch_rows.div_ceil(SHRINK_FACTOR);
        } else if !self.sorts
            && (has_join(plan)? || distinct::by_sorting(plan.clone()).classify()?.transformed)
        {
            self.sorts = true;
        } else {
            return Err(error);
        }
        Ok(self)
    }

    /// Whether asking for smaller batches could still help.
    pub fn can_shrink(self) -> bool {
        self.batch_rows > 1
    }

    pub fn rewrite(self, plan: &LogicalPlan) -> Result<Cow<'_, LogicalPlan>> {
        Ok(match self.sorts {
            true => Cow::Owned(distinct::by_sorting(plan.clone()).classify()?.data),
            false => Cow::Borrowed(plan),
        })
    }

    pub fn apply(self, state: &SessionState) -> SessionState {
        let mut state = state.clone();
        let config = state.config_mut();
        *config = config.clone().with_batch_size(self.batch_rows);
        if self.sorts {
            let options = config.options_mut();
            options.optimizer.prefer_hash_join = false;
            // With one partition DataFusion hashes whatever it is told to prefer.
            options.execution.target_partitions = options.execution.target_partitions.max(2);
        }
        state
    }
}

/// Once its rows are no longer wanted, stops the operators that are still computing.
struct Attempt(Arc<Allowance>);

impl Drop for Attempt {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl Allowance {
    /// Runs the attempt until it has a row or has ended, and gives all its rows.
    pub async fn until_first_row(self: Arc<Self>, batches: Batches) -> Result<Batches> {
        let (released, attempt) = (self.released.clone(), Attempt(Arc::clone(&self)));
        let mut batches = batches.try_filter(move |batch| {
            let _ends_with_its_rows = &attempt;
            future::ready(batch.num_rows() > 0)
        });
        let error = match batches.try_next().await {
            Ok(None) => return Ok(stream::empty().boxed()),
            Ok(Some(first)) if self.keep() => {
                return Ok(stream::iter([Ok(first)]).chain(batches).boxed());
            }
            Ok(Some(_)) => Error::exhausted(format!("too much of --memory {FOR_ONE_BATCH}")),
            Err(error) => error,
        };
        drop((batches, self));
        if error.kind() == ErrorKind::ResourceExhausted {
            let _ = tokio::time::timeout(RELEASE_TIME, released.cancelled()).await;
        }
        Err(error)
    }
}
