//! Reading a file in blocks on several threads, while its rows stay in their order.
//!
//! Each thread reads a block, parses it, and then waits for its turn to hand the rows on. So one
//! block is parsed while the next is read, or the last is handed on.

use std::thread;

use grebe_base::{Error, Result};
use parking_lot::{Condvar, Mutex};

/// A block ends with the row that brings it past this, so that it stays in a core's cache.
pub(crate) const BLOCK_BYTES: usize = 48 << 10;
/// One for each of the three steps.
const MOST_THREADS: usize = 3;

/// What only one block may use at a time.
struct InOrder<T> {
    /// The number of the block whose turn it is, what it may use, and the first failure.
    state: Mutex<(u64, T, Option<Error>)>,
    passed: Condvar,
}

/// A block's place in the order. It passes on when it is dropped.
pub(crate) struct Turn<'a, T> {
    order: &'a InOrder<T>,
    number: u64,
}

impl<T> Turn<'_, T> {
    /// Waits for all earlier blocks. Does nothing if one of them has failed.
    pub fn take(&self, work: impl FnOnce(&mut T) -> Result<()>) {
        let mut state = self.order.state.lock();
        (self.order.passed).wait_while(&mut state, |state| state.0 != self.number);
        if state.2.is_none() {
            state.2 = work(&mut state.1).err();
        }
    }

    fn is_after_failure(&self) -> bool {
        self.order.state.lock().2.is_some()
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        self.take(|_| Ok(()));
        self.order.state.lock().0 += 1;
        self.order.passed.notify_all();
    }
}

/// `read` fills a block and says whether more may follow. What it has put there counts even if it
/// then fails. `parse` must take its turn to use `shared`.
pub(crate) fn in_blocks<B: Default, T: Send>(
    read: impl FnMut(&mut B) -> Result<bool> + Send,
    shared: T,
    parse: impl Fn(&B, &Turn<T>) + Sync,
) -> Result<()> {
    let reader = Mutex::new((0, Some(read)));
    let order = InOrder {
        state: Mutex::new((0, shared, None)),
        passed: Condvar::new(),
    };
    // False at the end.
    let step = |block: &mut B| {
        let mut guard = reader.lock();
        let Some(read) = &mut guard.1 else {
            return false;
        };
        let (more, number) = (read(block), guard.0);
        guard.0 += 1;
        guard.1.take_if(|_| more != Ok(true));
        let turn = Turn {
            order: &order,
            number,
        };
        drop(guard);
        parse(block, &turn);
        let goes_on = more == Ok(true);
        turn.take(|_| more.map(drop));
        goes_on && !turn.is_after_failure()
    };
    let work = || {
        let mut block = B::default();
        while step(&mut block) {}
    };
    // A small file needs no second thread.
    if step(&mut B::default()) {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            for _ in 1..cores.min(MOST_THREADS) {
                drop(thread::Builder::new().spawn_scoped(scope, work));
            }
            work();
        });
    }
    order.state.into_inner().2.map_or(Ok(()), Err)
}
