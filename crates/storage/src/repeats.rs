//! Telling a caller that a put was sent again, though its first attempt may still land.

use std::cell::Cell;

tokio::task_local! {
    static WAS_REPEATED: Cell<bool>;
}

/// Runs `work`, and says whether any of its puts had an attempt whose outcome is unknown.
pub async fn watch_puts<T>(work: impl Future<Output = T>) -> (T, bool) {
    let watched = async { (work.await, WAS_REPEATED.with(Cell::get)) };
    WAS_REPEATED.scope(Cell::new(false), watched).await
}

pub(crate) fn note_unanswered_put() {
    // Most puts are not watched.
    let _ = WAS_REPEATED.try_with(|it| it.set(true));
}
