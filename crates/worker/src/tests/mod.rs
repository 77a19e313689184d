//! The worker's services, driven as the coordinator drives them but with sizes and states that a
//! whole node seldom reaches.

mod bulk;
mod changes;
mod cluster;
mod evictions;
mod key_files;
mod merge_logs;
mod rig;
mod sort;
mod tombstones;
