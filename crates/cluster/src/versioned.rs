//! Grebe's own files: JSON, each with a format version.

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_storage::Store;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

pub fn versioned(content: &impl Serialize) -> Result<Bytes> {
    let format = FORMAT;
    let json = serde_json::to_vec(&Versioned { format, content });
    json.map(Bytes::from).map_err(Error::internal)
}

pub async fn read_versioned<T: DeserializeOwned>(store: &dyn Store, path: &str) -> Result<T> {
    let bytes = store.get(path).await.map_err(Error::missing_is_data_loss)?;
    let name = format!("{}/{path}", store.location());
    let damaged = |cause| Error::data_loss(format!("{name} is damaged: {cause}"));
    let header: Versioned<serde::de::IgnoredAny> =
        serde_json::from_slice(&bytes).map_err(damaged)?;
    if header.format != FORMAT {
        return Err(Error::invalid(format!(
            "{name} has format {}, which needs a newer Grebe",
            header.format
        )));
    }
    let file: Versioned<T> = serde_json::from_slice(&bytes).map_err(damaged)?;
    Ok(file.content)
}
