use futures::{StreamExt, stream};
use grebe_base::Result;

/// Workers bound their own large tasks; this bounds the small ones.
pub(crate) const SMALL_TASKS_AT_ONCE: usize = 32;

/// Waits for every task even after one fails: a rollback must find all their files, and no two
/// attempts may overlap.
pub(crate) async fn all<T>(
    tasks: Vec<impl Future<Output = Result<T>>>,
    at_once: usize,
) -> Result<Vec<T>> {
    let outcomes: Vec<_> = stream::iter(tasks).buffered(at_once).collect().await;
    outcomes.into_iter().collect()
}
