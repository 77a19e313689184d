//! Errors between nodes. The library carries a foreign error as its text, so the text says its kind.

use std::fmt;

use datafusion::error::DataFusionError;
use grebe_base::Error;
use grebe_rpc::Link;
use tonic::Status;

use crate::error::{from_datafusion, into_datafusion};

const MARK: &str = "grebe error ";
/// An error travels in a trailer, and HTTP/2 peers refuse large ones.
const MESSAGE_BYTES: usize = 2000;
const PLAN_NEVER_CAME: &str = "timed-out while waiting for the plan";

#[derive(Debug)]
struct Travelling(Error);

impl fmt::Display for Travelling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string(&self.0).map_err(|_| fmt::Error)?;
        write!(f, "{MARK}{json}")
    }
}

impl std::error::Error for Travelling {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

pub(super) fn outgoing(error: Error) -> DataFusionError {
    let message = error.message();
    let error = if message.len() <= MESSAGE_BYTES {
        error
    } else {
        let head = &message[..message.floor_char_boundary(MESSAGE_BYTES / 2)];
        let tail = &message[message.ceil_char_boundary(message.len() - MESSAGE_BYTES / 2)..];
        Error::new(error.kind(), format!("{head} ... {tail}"))
    };
    DataFusionError::External(Box::new(Travelling(error)))
}

/// For an error of a call to the worker at `link`.
pub(super) fn incoming(error: DataFusionError, link: &Link) -> DataFusionError {
    into_datafusion(match error.find_root() {
        DataFusionError::External(cause) => match cause.downcast_ref::<Status>() {
            Some(status) => link.unreachable(status),
            None => unpack(&cause.to_string()).unwrap_or_else(|| from_datafusion(&error)),
        },
        DataFusionError::Execution(message) if message.contains(PLAN_NEVER_CAME) => {
            let worker = &link.member.worker.name;
            Error::unavailable(format!("worker {worker} did not get its task in time"))
        }
        _ => from_datafusion(&error),
    })
}

fn unpack(text: &str) -> Option<Error> {
    serde_json::from_str(text.strip_prefix(MARK)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_error_keeps_its_kind_and_both_ends_as_text() {
        let error = Error::data_loss(format!("s3://b/{} is damaged", "서".repeat(9000)));
        let DataFusionError::External(sent) = outgoing(error.clone()) else {
            panic!("the library would not carry it as text");
        };
        let received = unpack(&sent.to_string()).unwrap();
        assert_eq!(received.kind(), error.kind());
        let message = received.message();
        assert!(message.starts_with("s3://b/서") && message.ends_with("서 is damaged"));
        assert!(message.len() < 2100);
    }
}
