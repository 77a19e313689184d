//! The allocator, and how much freed memory it may keep.

use std::os::unix::process::CommandExt;
use std::{env, process};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How many milliseconds mimalloc keeps freed pages for reuse.
const PURGE_DELAY: &str = "MIMALLOC_PURGE_DELAY";
const SHORT_DELAY: &str = "10";
/// Then a query can fill the cache with what a write has freed, and need not wait for new pages.
const LONG_DELAY: &str = "10000";
/// With less `--memory`, what the allocator keeps for speed does not fit beside what is in use.
const ROOMY_BYTES: usize = 2 << 30;

/// `node_memory` is `None` for a command that is not a server. This must come before any other work.
pub fn fit_to(node_memory: Option<usize>) -> std::io::Result<()> {
    let is_roomy = node_memory.is_some_and(|it| it >= ROOMY_BYTES);
    // With huge pages, partly used blocks are resident in whole, which can double a small process.
    #[cfg(target_os = "linux")]
    if !is_roomy {
        let _ = nix::sys::prctl::set_thp_disable(true);
    }
    if node_memory.is_none() || env::var_os(PURGE_DELAY).is_some() {
        return Ok(());
    }
    // mimalloc reads its settings before `main`, so the program replaces itself to change one.
    let mut again = process::Command::new(env::current_exe()?);
    let again = again.args(env::args_os().skip(1));
    let delay = if is_roomy { LONG_DELAY } else { SHORT_DELAY };
    Err(again.env(PURGE_DELAY, delay).exec())
}
