//! The files that announce a write.

use std::sync::LazyLock;

use apache_avro::types::Value;
use bytes::Bytes;
use grebe_base::{Error, Result};

use super::container::{self, Container, Fields, as_text, map, record, some, text, version};
use super::{Action, Instant, InstantTime, Operation, State};

static REPLACE_REQUEST: LazyLock<Container> =
    LazyLock::new(|| Container::new(include_str!("avro/replace_request.avsc")));

const MARK_KEY: &str = "grebe.writer";

/// Path and content of the requested file, then the inflight file. `mark` names the writer.
///
/// Hudi never reads the requested file of a commit or delta commit, so the mark is its text. That
/// of a replace commit must be Avro, and has room for extra metadata.
pub fn begin_files(
    requested: InstantTime,
    action: Action,
    operation: &Operation,
    mark: &str,
) -> Result<Vec<(String, Bytes)>> {
    let request = match action {
        Action::Commit | Action::DeltaCommit => format!("{MARK_KEY}={mark}").into(),
        Action::ReplaceCommit => REPLACE_REQUEST.encode(&record([
            ("operationType", some(text(operation))),
            ("extraMetadata", marked(mark)),
            ("version", version(1)),
        ]))?,
        _ => return Err(Error::internal(format!("a {action} begins with its plan"))),
    };
    let path = |state| {
        let instant = Instant {
            requested,
            action,
            state,
        };
        instant.path()
    };
    Ok(vec![
        (path(State::Requested), request),
        (path(State::Inflight), Bytes::new()),
    ])
}

/// The extra metadata of a request or a plan that names its writer.
pub(super) fn marked(mark: &str) -> Value {
    some(map([(MARK_KEY, text(mark))]))
}

/// The mark that Grebe put in a requested file. Another writer's has none.
pub fn read_mark(action: Action, requested_file: &[u8]) -> Option<String> {
    let kind = match action {
        Action::Commit | Action::DeltaCommit => {
            let (key, mark) = str::from_utf8(requested_file).ok()?.split_once('=')?;
            return (key == MARK_KEY).then(|| mark.to_owned());
        }
        Action::ReplaceCommit | Action::Clustering => "HoodieRequestedReplaceMetadata",
        Action::LogCompaction => "HoodieCompactionPlan",
        _ => return None,
    };
    let request = container::decode(requested_file, &[kind]).ok()?;
    let extra = Fields(&request).entries("extraMetadata").ok()?;
    let (_, mark) = extra.into_iter().find(|(key, _)| *key == MARK_KEY)?;
    as_text(mark, MARK_KEY).ok()
}
