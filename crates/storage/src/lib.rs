//! Where files live, and what it takes for them to outlast a crash.
//!
//! A [`Store`] is a folder of files that appear whole or not at all. The local store is written
//! once, over a handful of system calls; [`testing::SimulatedDisk`] stands in for those calls, so
//! crash tests exercise the same syncs that production relies on. Object storage is reached through
//! the `object_store` crate, and HDFS through a native client.

mod cache;
mod cloud;
#[cfg(test)]
mod contract;
mod disk;
mod fence;
mod hdfs;
mod local;
mod location;
#[cfg(target_os = "linux")]
mod page_cache;
mod repeats;
mod store;
mod system_disk;
pub mod testing;

use std::sync::Arc;

pub use cache::{FileCache, FileCacheStats, FileId};
pub use cloud::{
    AzureOptions, CloudOptions, GcsOptions, S3Options, Secret, file_in_memory, memory_bucket,
};
pub use fence::{Permit, fenced};
use grebe_base::Env;
pub use hdfs::HdfsOptions;
pub use location::Location;
pub use repeats::watch_puts;
pub use store::{FileInfo, NameFilter, Store, Stores, Upload, check_create_if_absent};

/// Stores on this machine's file systems.
pub fn system_stores(env: &Env) -> Arc<dyn Stores> {
    Arc::new(local::LocalStores::new(system_disk::SystemDisk, env))
}

/// Stores on this machine's file systems, and at `s3:`, `gs:`, `az:`, `abfss:` and `hdfs:` URLs.
pub fn stores_with(env: &Env, options: CloudOptions) -> Arc<dyn Stores> {
    let hdfs = hdfs::HdfsStores::new(system_stores(env), options.hdfs.clone(), env);
    Arc::new(cloud::CloudStores::new(Arc::new(hdfs), options, env))
}
