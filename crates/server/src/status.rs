//! The one place where an error becomes a gRPC or HTTP status.

use axum::response::{IntoResponse, Response};
use grebe_base::{Error, ErrorKind};
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

/// A message travels percent-encoded in a header, and clients drop headers of over 8 KiB.
const MESSAGE_BYTES: usize = 2400;

pub fn code_of(kind: ErrorKind) -> Code {
    match kind {
        ErrorKind::InvalidArgument => Code::InvalidArgument,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::AlreadyExists => Code::AlreadyExists,
        ErrorKind::Aborted => Code::Aborted,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::ResourceExhausted => Code::ResourceExhausted,
        ErrorKind::DataLoss => Code::DataLoss,
        ErrorKind::Unauthenticated => Code::Unauthenticated,
        ErrorKind::PermissionDenied => Code::PermissionDenied,
        ErrorKind::Unknown => Code::Unknown,
        ErrorKind::Internal => Code::Internal,
    }
}

pub fn to_status(error: Error) -> Status {
    let code = code_of(error.kind());
    if matches!(code, Code::DataLoss | Code::Unknown | Code::Internal) {
        tracing::error!(?code, "{error}");
    }
    let mut status = Status::new(code, shorten(error.message()));
    // Tells it from the statuses that a client's library makes up when a connection is lost.
    let mark = MetadataValue::from_static("1");
    status.metadata_mut().insert("grebe-error", mark);
    status
}

/// How a request expects to be answered.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Grpc,
    Http,
}

impl Protocol {
    pub fn of(request: &HeaderMap) -> Self {
        match request.get(CONTENT_TYPE) {
            Some(kind) if kind.as_bytes().starts_with(b"application/grpc") => Self::Grpc,
            _ => Self::Http,
        }
    }

    /// For a call that fails before it reaches its handler.
    pub fn failure(self, error: Error) -> Response {
        if self == Self::Grpc {
            return to_status(error).into_http();
        }
        let text = format!("{error}\n");
        match error.kind() {
            ErrorKind::Unauthenticated => {
                let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="Grebe", charset="UTF-8""#)];
                (StatusCode::UNAUTHORIZED, challenge, text).into_response()
            }
            ErrorKind::PermissionDenied => (StatusCode::FORBIDDEN, text).into_response(),
            ErrorKind::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, text).into_response(),
            _ => (StatusCode::SERVICE_UNAVAILABLE, text).into_response(),
        }
    }
}

/// Cuts from the middle, since a message tends to start with the place and end with the cause.
fn shorten(message: &str) -> String {
    if message.len() <= MESSAGE_BYTES {
        return message.to_owned();
    }
    let head = message.floor_char_boundary(MESSAGE_BYTES / 2);
    let tail = message.ceil_char_boundary(message.len() - MESSAGE_BYTES / 2);
    format!("{} ... {}", &message[..head], &message[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_ends() {
        let status = to_status(Error::invalid(format!(
            "table t: {} is no date",
            "서".repeat(9000)
        )));
        assert!(status.message().len() < 2500);
        assert!(status.message().starts_with("table t: 서"));
        assert!(status.message().ends_with("서 is no date"));
    }
}
