//! The allocator, and how much freed memory it may keep.

use std::os::unix::process::CommandExt;
use std::{env, process};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How many milliseconds mimalloc keeps freed pages for reuse. Its default is a whole second.
const PURGE_DELAY: &str = "MIMALLOC_PURGE_DELAY";
const SHORT_DELAY: &str = "10";
/// With less `--memory`, what is freed in a second does not fit beside what is in use.
const ROOMY_BYTES: usize = 2 << 30;

/// With huge pages, the allocator's partly used blocks are resident in whole, which can double the
/// memory of the process. It runs as well without.
pub fn refuse_huge_pages() {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(true);
}

/// mimalloc reads its settings from the environment before `main`. So to change one, the program
/// replaces itself, in the same process. This must come before any other work.
pub fn fit_to(memory_bytes: usize) -> std::io::Result<()> {
    if memory_bytes >= ROOMY_BYTES || env::var_os(PURGE_DELAY).is_some() {
        return Ok(());
    }
    let mut again = process::Command::new(env::current_exe()?);
    let again = again.args(env::args_os().skip(1));
    Err(again.env(PURGE_DELAY, SHORT_DELAY).exec())
}
