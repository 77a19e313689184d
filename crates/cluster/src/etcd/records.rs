//! The values in etcd: JSON objects with a format version.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::messages::KeyValue;

pub(super) const CLUSTER: &str = "cluster";
pub(super) const MEMBERS: &str = "members/";
pub(super) const COORDINATORS: &str = "members/coordinators/";
pub(super) const WORKERS: &str = "members/workers/";
pub(super) const CUTS: &str = "members/cuts/";
pub(super) const LOCKS: &str = "locks/";

/// Also stands for the protocol between nodes: those of different formats do not work together.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct ClusterRecord {
    pub warehouse: String,
    /// No lease can be left from an etcd that this one replaced.
    pub is_settled: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CoordinatorRecord {
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerRecord {
    /// New for each process.
    pub name: Arc<str>,
    /// `host:port`
    pub address: String,
    pub state: WorkerState,
    /// The largest file group that its memory allows.
    pub group_rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkerState {
    Active,
    /// It owns no file group, and leaves once its work is done.
    Draining,
    /// It owns no file group while it is cut off from the leader or another worker. This is never
    /// stored: it follows from what the others report.
    Unreachable,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CutsRecord {
    /// The leases of the peers that do not answer this node.
    pub unreachable: BTreeSet<i64>,
}

/// A member's record.
#[derive(Serialize, Deserialize)]
pub(super) struct Sealed<T> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<String>,
    #[serde(flatten)]
    pub record: T,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    record: T,
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

pub(super) fn encode(record: &impl Serialize) -> Result<Vec<u8>> {
    let format = FORMAT;
    serde_json::to_vec(&Versioned { format, record }).map_err(Error::internal)
}

pub(super) fn decode<T: DeserializeOwned>(entry: &KeyValue) -> Result<T> {
    let key = String::from_utf8_lossy(&entry.key);
    let foreign = |cause| Error::invalid(format!("the etcd key {key} is not Grebe's: {cause}"));
    let Version { format } = serde_json::from_slice(&entry.value).map_err(foreign)?;
    if format != FORMAT {
        return Err(Error::invalid(format!(
            "the etcd key {key} has format {format}, and this version of Grebe knows only {FORMAT}"
        )));
    }
    serde_json::from_slice(&entry.value).map_err(foreign)
}
