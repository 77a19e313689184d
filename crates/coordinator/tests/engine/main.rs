//! The coordinator and a worker together, on a simulated disk and clock.
//!
//! A run follows from its seed. `GREBE_TEST_SEEDS=100..200` widens the seeded tests, and
//! `GREBE_TEST_SEEDS=137` replays one seed.

#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

mod alterations;
mod behaviour;
mod busy_faults;
mod costs;
mod custody;
mod damage;
mod dice;
mod faults;
mod full_disk;
mod lake;
mod large_writes;
mod layers;
mod model;
mod one_decision;
mod ownership;
mod partial_upserts;
mod producers;
mod random_histories;
mod replacements;
mod rows;
mod service_faults;
mod service_histories;
mod services;
mod sessions;
mod simulation;
mod subject;
mod tended;
mod transaction_faults;
mod transactions;
mod trials;
mod undo;

use std::ops::Range;

fn seeds() -> Range<u64> {
    seeds_or(0..1)
}

fn seeds_or(default: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("GREBE_TEST_SEEDS") else {
        return default;
    };
    let number = |text: &str| text.parse().expect("GREBE_TEST_SEEDS is N or N..M");
    let seeds = match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "GREBE_TEST_SEEDS names no seed");
    seeds
}
