//! The allocator, and how much freed memory it may keep.

use std::os::unix::process::CommandExt;
use std::{env, process};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How many milliseconds mimalloc keeps freed pages for reuse. Its default is a whole second.
const PURGE_DELAY: &str = "MIMALLOC_PURGE_DELAY";
const SHORT_DELAY: &str = "10";
/// With less `--memory`, what the allocator keeps for speed does not fit beside what is in use.
const ROOMY_BYTES: usize = 2 << 30;

/// `node_memory` is `None` for a command that is not a server. This must come before any other work.
pub fn fit_to(node_memory: Option<usize>) -> std::io::Result<()> {
    if node_memory.is_some_and(|it| it >= ROOMY_BYTES) {
        return Ok(());
    }
    // With huge pages, partly used blocks are resident in whole, which can double a small process.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(true);
    if node_memory.is_none() || env::var_os(PURGE_DELAY).is_some() {
        return Ok(());
    }
    // mimalloc reads its settings before `main`, so the program replaces itself to change one.
    let mut again = process::Command::new(env::current_exe()?);
    let again = again.args(env::args_os().skip(1));
    Err(again.env(PURGE_DELAY, SHORT_DELAY).exec())
}
