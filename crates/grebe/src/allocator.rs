//! The allocator, and how much freed memory it may keep.

use std::env;
use std::ffi::c_long;

use mimalloc::option_set;
use mimalloc::sys::{mi_option_allow_thp, mi_option_arena_purge_mult, mi_option_purge_delay};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// With less `--memory`, what the allocator keeps for speed does not fit beside what is in use.
const ROOMY_BYTES: usize = 2 << 30;
/// With less, not even what is freed within the short delay fits.
const TIGHT_BYTES: usize = 256 << 20;
const SHORT_DELAY_MILLIS: c_long = 10;

/// `node_memory` is `None` for a command that is not a server. This must come before any other work.
pub fn fit_to(node_memory: Option<usize>) {
    // mimalloc would keep most freed pages for four times its delay, which is a second by default.
    option_set(mi_option_arena_purge_mult, 1);
    if node_memory.is_some_and(|it| it >= ROOMY_BYTES) {
        return;
    }
    // With huge pages, partly used blocks are resident in whole, which can double a small process.
    option_set(mi_option_allow_thp, 0);
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(true);
    if let Some(bytes) = node_memory
        && env::var_os("MIMALLOC_PURGE_DELAY").is_none()
    {
        let delay = match bytes {
            ..TIGHT_BYTES => 0,
            _ => SHORT_DELAY_MILLIS,
        };
        option_set(mi_option_purge_delay, delay);
    }
}
