//! What a service's refusal means: a passing trouble, a full bucket, or a fault in the settings.

use grebe_base::Error;
use object_store::client::HttpResponse;

/// In the error codes of MinIO (`XMinioAdminBucketQuotaExceeded`) and Ceph.
const OVER_QUOTA: &str = "QuotaExceeded</Code>";

/// MinIO's answer when its disk has no room for a large put. It can also mean what it says.
const CUT_SHORT: &str = "<Code>IncompleteBody</Code>";

/// S3's answer to a request whose body came too slowly.
const TOO_SLOW: &str = "<Code>RequestTimeout</Code>";

/// S3's answer to a request that was signed for another region.
const OTHER_REGION: &str = "<Code>AuthorizationHeaderMalformed</Code>";

pub(super) enum Refusal {
    Passing {
        has_no_effect: bool,
        is_cut_short: bool,
    },
    /// No further attempt would help.
    Final(Error),
}

/// `None` for an answer that its caller must judge, such as that an object is missing.
pub(super) fn refusal_in(
    response: &HttpResponse,
    body: &str,
    was_cut_short: bool,
) -> Option<Refusal> {
    let status = response.status();
    let full = |answer: &str| {
        let cause = format!("the bucket's storage is full: it answers {answer}");
        Refusal::Final(Error::exhausted(cause))
    };
    let passing = |has_no_effect, is_cut_short| Refusal::Passing {
        has_no_effect,
        is_cut_short,
    };
    Some(match status.as_u16() {
        507 => full("507 Insufficient Storage"),
        _ if body.contains(OVER_QUOTA) => full(body),
        400 if body.contains(CUT_SHORT) && was_cut_short => {
            full("IncompleteBody twice to a put that was sent whole")
        }
        400 if body.contains(CUT_SHORT) => passing(true, true),
        400 if body.contains(TOO_SLOW) => passing(true, false),
        408 | 429 | 503 => passing(true, false),
        500 | 502 | 504 => passing(false, false),
        code if code == 301 || body.contains(OTHER_REGION) => {
            Refusal::Final(wrong_region(response, body))
        }
        401 | 403 => Refusal::Final(Error::permission_denied(format!(
            "storage refuses the server's credentials with {status}: {body}"
        ))),
        _ => return None,
    })
}

fn wrong_region(response: &HttpResponse, body: &str) -> Error {
    let header = response.headers().get("x-amz-bucket-region");
    let in_body = || Some(body.split_once("<Region>")?.1.split_once('<')?.0);
    Error::invalid(
        match header.and_then(|it| it.to_str().ok()).or_else(in_body) {
            Some(region) => {
                format!("the bucket is in the region {region}: pass --s3-region {region}")
            }
            None => format!("the bucket is in another region than --s3-region names: {body}"),
        },
    )
}
