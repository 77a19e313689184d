//! Where files live, and what it takes for them to outlast a crash.
//!
//! A [`Store`] is a folder of files that appear whole or not at all. The local store is written
//! once, over a handful of system calls; [`testing::SimulatedDisk`] stands in for those calls, so
//! crash tests exercise the same syncs that production relies on.

mod disk;
mod local;
mod location;
mod store;
mod system_disk;
pub mod testing;

use std::sync::Arc;

use grebe_base::Env;

pub use location::Location;
pub use store::{FileInfo, Store, Stores, Upload};

/// Stores on this machine's file systems.
pub fn system_stores(env: &Env) -> Arc<dyn Stores> {
    Arc::new(local::LocalStores::new(system_disk::SystemDisk, env))
}
