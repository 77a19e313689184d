//! Grebe's own files: JSON, each with a format version and a checksum.

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_storage::Store;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Each format adds to the one before it, so one reader serves them all.
const FORMAT: u32 = 2;

/// Starts the last member, which has the checksum of the bytes before it. Release 0.1 wrote none.
const CHECKSUM_LABEL: &str = r#","crc32":""#;
const ENDING_BYTES: usize = CHECKSUM_LABEL.len() + r#"01234567"}"#.len();

fn ending(body: &[u8]) -> String {
    format!(r#"{CHECKSUM_LABEL}{:08x}"}}"#, crc32fast::hash(body))
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

pub fn versioned(content: &impl Serialize) -> Result<Bytes> {
    let format = FORMAT;
    let mut json = serde_json::to_vec(&Versioned { format, content }).map_err(Error::internal)?;
    // The ending closes the object again.
    json.pop();
    json.extend(ending(&json).bytes());
    Ok(json.into())
}

pub async fn read_versioned<T: DeserializeOwned>(store: &dyn Store, path: &str) -> Result<T> {
    let bytes = store.get(path).await.map_err(Error::missing_is_data_loss)?;
    let name = format!("{}/{path}", store.location());
    let (body, end) = bytes.split_at(bytes.len().saturating_sub(ENDING_BYTES));
    if end.starts_with(CHECKSUM_LABEL.as_bytes()) && end != ending(body).as_bytes() {
        let message = format!("{name} is damaged: its checksum does not match");
        return Err(Error::data_loss(message));
    }
    let damaged = |cause| Error::data_loss(format!("{name} is damaged: {cause}"));
    let header: Versioned<serde::de::IgnoredAny> =
        serde_json::from_slice(&bytes).map_err(damaged)?;
    if header.format > FORMAT {
        return Err(Error::invalid(format!(
            "{name} has format {}, which needs a newer Grebe",
            header.format
        )));
    }
    let file: Versioned<T> = serde_json::from_slice(&bytes).map_err(damaged)?;
    Ok(file.content)
}
