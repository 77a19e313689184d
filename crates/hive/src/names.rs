//! What the names of Hive's folders and files say.

use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum FolderKind {
    Base,
    Delta,
    DeleteDelta,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FolderName {
    pub kind: FolderKind,
    /// The write ids that it covers. A base covers all up to its last.
    pub first: i64,
    pub last: i64,
    pub statement: Option<u32>,
    /// The transaction of the compaction that wrote it.
    pub compaction: Option<i64>,
}

impl FolderName {
    /// `None` for a name that is not of a base or delta.
    pub fn parse(name: &str) -> Result<Option<Self>> {
        let kinds = [
            ("base_", FolderKind::Base),
            ("delta_", FolderKind::Delta),
            ("delete_delta_", FolderKind::DeleteDelta),
        ];
        let found = (kinds.iter()).find_map(|(it, kind)| Some((*kind, name.strip_prefix(it)?)));
        let Some((kind, numbers)) = found else {
            return Ok(None);
        };
        let parsed = Self::from_numbers(kind, numbers).ok_or_else(|| {
            Error::invalid(format!(
                "folder {name} is named neither base_N[_vT] nor [delete_]delta_M_N[_S][_vT]"
            ))
        });
        parsed.map(Some)
    }

    fn from_numbers(kind: FolderKind, text: &str) -> Option<Self> {
        let (ids, compaction) = match text.split_once("_v") {
            Some((ids, transaction)) => (ids, Some(transaction.parse().ok()?)),
            None => (text, None),
        };
        let ids: Option<Vec<i64>> = ids.split('_').map(|id| id.parse().ok()).collect();
        let (first, last, statement) = match (kind, &ids?[..]) {
            (FolderKind::Base, &[last]) => (i64::MIN, last, None),
            (FolderKind::Base, _) => return None,
            (_, &[first, last]) => (first, last, None),
            (_, &[first, last, statement]) => (first, last, Some(statement.try_into().ok()?)),
            _ => return None,
        };
        (first <= last).then_some(Self {
            kind,
            first,
            last,
            statement,
            compaction,
        })
    }
}

pub(crate) const SIDE_FILE_SUFFIX: &str = "_flush_length";

pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.']) || name.ends_with("_$folder$")
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether it is named as files of events are.
pub(crate) fn is_bucket_file(path: &str) -> bool {
    file_name(path).starts_with("bucket_")
}

/// The number in `bucket_00007[_attempt]`, or in an original's `000007_0[_copy_K]`.
pub(crate) fn bucket_number(path: &str) -> Option<u32> {
    let name = file_name(path);
    let name = name.strip_prefix("bucket_").unwrap_or(name);
    name.split('_').next()?.parse().ok()
}

/// Hive's escapes are `%` and two hexadecimal digits. Any other `%` is itself.
pub(crate) fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    while let [first, tail @ ..] = rest {
        rest = match (
            first,
            tail.first().and_then(digit),
            tail.get(1).and_then(digit),
        ) {
            (b'%', Some(high), Some(low)) => {
                bytes.push((high * 16 + low) as u8);
                &tail[2..]
            }
            _ => {
                bytes.push(*first);
                tail
            }
        };
    }
    String::from_utf8(bytes).unwrap_or_else(|_| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folder_names() {
        let parts = |name| {
            let folder = FolderName::parse(name).unwrap().unwrap();
            (
                folder.first,
                folder.last,
                folder.statement,
                folder.compaction,
            )
        };
        assert_eq!(
            parts("delta_0000001_10000002_0003"),
            (1, 10000002, Some(3), None)
        );
        assert_eq!(parts("delete_delta_1_2_v0000019"), (1, 2, None, Some(19)));
        assert_eq!(parts("base_-9223372036854775808").1, i64::MIN);
        assert_eq!(FolderName::parse("HIVE_UNION_SUBDIR_1"), Ok(None));
        for name in ["base_", "base_1_2", "delta_1", "delta_2_1", "delta_1_1.bak"] {
            assert!(
                FolderName::parse(name)
                    .unwrap_err()
                    .message()
                    .contains(name)
            );
        }
    }

    #[test]
    fn escapes() {
        assert_eq!(unescape("a%2Fb%3a 100% é+%4"), "a/b: 100% é+%4");
    }
}
