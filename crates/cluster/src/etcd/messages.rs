//! The messages of `etcd.proto`, and short ways to make them.

use compare::Target;
pub(super) use request_op::Request as Operation;

tonic::include_proto!("etcd");

pub(super) fn revision(header: Option<Header>) -> i64 {
    header.unwrap_or_default().revision
}

impl RangeRequest {
    pub(super) fn of_key(key: String) -> Self {
        let range_end = String::new();
        Self { key, range_end }
    }

    /// Every key that starts with `folder`, which ends in a slash.
    pub(super) fn of_folder(folder: String) -> Self {
        // `0` is the character after `/`.
        let range_end = format!("{}0", folder.strip_suffix('/').unwrap_or(&folder));
        let key = folder;
        Self { key, range_end }
    }
}

impl PutRequest {
    pub(super) fn without_lease(key: String, value: Vec<u8>) -> Self {
        let lease = 0;
        Self { key, value, lease }
    }
}

impl Compare {
    pub(super) fn created_at(key: &str, revision: i64) -> Self {
        Self {
            target: Target::Create.into(),
            key: key.to_owned(),
            create_revision: Some(revision),
            mod_revision: None,
        }
    }

    pub(super) fn modified_at(key: &str, revision: i64) -> Self {
        Self {
            target: Target::Mod.into(),
            key: key.to_owned(),
            create_revision: None,
            mod_revision: Some(revision),
        }
    }
}

impl TxnRequest {
    pub(super) fn when(condition: Compare, then: Operation, otherwise: Option<Operation>) -> Self {
        let wrap = |it| RequestOp { request: Some(it) };
        Self {
            compare: vec![condition],
            success: vec![wrap(then)],
            failure: otherwise.map(wrap).into_iter().collect(),
        }
    }
}
