//! Small files that travel with their commit's decision, before they are on storage.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct InlineFile {
    /// From the table's root.
    pub path: String,
    #[serde(with = "as_base64")]
    pub content: Bytes,
}

impl From<(String, Bytes)> for InlineFile {
    fn from((path, content): (String, Bytes)) -> Self {
        Self { path, content }
    }
}

impl std::fmt::Debug for InlineFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({} bytes)", self.path, self.content.len())
    }
}

/// For `#[serde(with)]`. JSON would otherwise have a number for each byte.
pub mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use bytes::Bytes;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(Bytes::from).map_err(Error::custom)
    }
}
