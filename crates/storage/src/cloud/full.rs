//! Telling a full bucket from a failing one.

use grebe_base::ErrorKind;
use object_store::client::{HttpError, HttpErrorKind, HttpRequest, HttpResponse};

const NO_ROOM: &str = "the bucket's storage is full";

/// In the error codes of MinIO (`XMinioAdminBucketQuotaExceeded`) and Ceph.
const OVER_QUOTA: &str = "QuotaExceeded</Code>";

/// How the client's message shows that the request was sent more than once.
const REPEATED: &str = " retries, max_retries: ";

/// MinIO's answer when its disk has no room for a large put. It can also mean what it says.
const CUT_SHORT: &str = "<Code>IncompleteBody</Code>";

/// Sends a request through `execute`, and fails it if the bucket is full. The client would repeat
/// a request that gets status 507, but does not repeat one that fails in this way.
pub(super) async fn send<F: Future<Output = Result<HttpResponse, HttpError>>>(
    request: HttpRequest,
    execute: impl Fn(HttpRequest) -> F,
) -> Result<HttpResponse, HttpError> {
    let full = |answer: &str| {
        let cause = std::io::Error::other(format!("{NO_ROOM}: it answers {answer}"));
        HttpError::new(HttpErrorKind::Unknown, cause)
    };
    for _ in 0..2 {
        let response = execute(request.clone()).await?;
        match response.status().as_u16() {
            507 => return Err(full("507 Insufficient Storage")),
            400 if request.method() == "PUT" => {}
            _ => return Ok(response),
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        if !String::from_utf8_lossy(&body).contains(CUT_SHORT) {
            return Ok(HttpResponse::from_parts(head, body.into()));
        }
    }
    Err(full("IncompleteBody twice to a put that was sent whole"))
}

/// `ResourceExhausted` promises that the request had no effect. That is not known of an earlier
/// attempt, which failed in some other way.
pub(super) fn kind_of_failure(message: &str) -> ErrorKind {
    let is_full = message.contains(NO_ROOM) || message.contains(OVER_QUOTA);
    match is_full && !message.contains(REPEATED) {
        true => ErrorKind::ResourceExhausted,
        false => ErrorKind::Unavailable,
    }
}
