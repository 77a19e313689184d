//! Makes a libFuzzer program of a [`Target`]. `./x fuzz` runs them.
//!
//! Grebe has no unsafe code, so the programs are built without a sanitizer. libFuzzer then cannot
//! see allocations, and the allocator here holds them to its `-malloc_limit_mb` instead.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, fs, process};

use grebe_fuzzing::Target;

#[macro_export]
macro_rules! fuzz {
    ($target:expr) => {
        libfuzzer_sys::fuzz_target!(init: $crate::prepare(&$target), |input| $target.run(input));
    };
}

/// Sets the allocator's limit, and puts the seeds in the corpus if one is being searched.
pub fn prepare(target: &Target) {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let limit = |it: &String| it.strip_prefix("-malloc_limit_mb=")?.parse::<usize>().ok();
    if let Some(megabytes) = arguments.iter().find_map(limit) {
        LIMIT.store(megabytes << 20, Relaxed);
    }
    if let Some(corpus) = arguments.iter().map(Path::new).find(|it| it.is_dir()) {
        let seeds = (target.seeds)().expect("the seeds can be made");
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
        }
    }
}

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

#[global_allocator]
static ALLOCATOR: Limited = Limited;

struct Limited;

fn check(bytes: usize) {
    if bytes > LIMIT.load(Relaxed) {
        eprintln!(
            "an allocation of {bytes} bytes\n{}",
            Backtrace::force_capture()
        );
        process::abort();
    }
}

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        check(layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        check(layout.size());
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        check(bytes);
        unsafe { System.realloc(block, layout, bytes) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}
