//! The one policy for trying a request to object storage again.
//!
//! A service may refuse requests for seconds while it scales, and one request may stall while the
//! next would be quick. So a request is repeated, with growing pauses, when it is refused for the
//! moment, when its connection fails, and when nothing of its answer arrives for a while.

use std::time::Duration;

use bytes::BytesMut;
use futures::TryStreamExt;
use grebe_base::{Env, Error, ErrorKind};
use object_store::client::{HttpError, HttpErrorKind, HttpRequest, HttpResponse};
use tokio::time::{Instant, sleep, timeout};

use super::refusals::{Refusal, refusal_in};
use crate::Permit;
use crate::repeats::note_unanswered_put;

/// After this long no attempt begins, except a second one.
const PATIENCE: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// It doubles with each attempt that stalls, so that a slow link still gets through.
const SILENCE: Duration = Duration::from_secs(3);
const SILENCE_PER_MEBIBYTE_SENT: Duration = Duration::from_secs(3);

/// A POST deletes many objects, or joins many parts.
const SILENCE_OF_POSTS: Duration = Duration::from_secs(15);

/// A longer answer's buffer grows as its bytes arrive.
const MOST_BYTES_RESERVED: usize = 64 << 20;

/// Gives an answer with its whole body, unless that asks for another attempt.
pub(super) async fn send<F: Future<Output = Result<HttpResponse, HttpError>>>(
    request: HttpRequest,
    env: &Env,
    execute: impl Fn(HttpRequest) -> F,
    redact: impl Fn(&str) -> String,
) -> Result<HttpResponse, Error> {
    let (started, permit) = (Instant::now(), Permit::current());
    let (mut pause, mut silence) = (FIRST_PAUSE, silence_for(&request));
    let (mut may_have_landed, mut was_cut_short) = (false, false);
    loop {
        permit.wait().await?;
        let (cause, has_no_effect) = match attempt(execute(request.clone()), silence).await {
            Ok((response, body)) if response.status().is_success() => {
                return Ok(response.map(|_| body.freeze().into()));
            }
            Ok((response, body)) => {
                let text = redact(&String::from_utf8_lossy(&body));
                match refusal_in(&response, &text, was_cut_short) {
                    None => return Ok(response.map(|_| text.into())),
                    // `ResourceExhausted` promises that the request had no effect.
                    Some(Refusal::Final(cause))
                        if may_have_landed && cause.kind() == ErrorKind::ResourceExhausted =>
                    {
                        return Err(Error::unavailable(cause));
                    }
                    Some(Refusal::Final(cause)) => return Err(cause),
                    Some(Refusal::Passing {
                        has_no_effect,
                        is_cut_short,
                    }) => {
                        was_cut_short = is_cut_short;
                        (
                            format!("it answers {}: {text}", response.status()),
                            has_no_effect,
                        )
                    }
                }
            }
            Err(cause) => {
                if cause.kind() == HttpErrorKind::Timeout {
                    silence *= 2;
                }
                (
                    super::with_root_cause(&cause),
                    cause.kind() == HttpErrorKind::Connect,
                )
            }
        };
        if !has_no_effect && !request.method().is_safe() {
            may_have_landed = true;
            note_unanswered_put();
        }
        if started.elapsed() >= PATIENCE && pause > FIRST_PAUSE {
            let seconds = started.elapsed().as_secs();
            return Err(Error::unavailable(format!(
                "after {seconds} s of attempts, {cause}"
            )));
        }
        // Random, so that requests which failed together do not come back together.
        sleep(pause.mul_f64(0.5 + f64::from(env.random_bytes()[0]) / 512.0)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn silence_for(request: &HttpRequest) -> Duration {
    let mebibytes = request.body().content_length() as f64 / f64::from(1 << 20);
    match request.method().as_str() {
        "POST" => SILENCE_OF_POSTS,
        _ => SILENCE + SILENCE_PER_MEBIBYTE_SENT.mul_f64(mebibytes),
    }
}

async fn attempt(
    response: impl Future<Output = Result<HttpResponse, HttpError>>,
    silence: Duration,
) -> Result<(HttpResponse, BytesMut), HttpError> {
    let stalled = |_| {
        let cause = format!("nothing arrived for {} s", silence.as_secs());
        HttpError::new(HttpErrorKind::Timeout, std::io::Error::other(cause))
    };
    let (head, body) = timeout(silence, response)
        .await
        .map_err(stalled)??
        .into_parts();
    let length = head.headers.get("content-length");
    let length = length
        .and_then(|it| it.to_str().ok()?.parse().ok())
        .unwrap_or(0);
    let (mut pieces, mut whole) = (body.bytes_stream(), BytesMut::new());
    while let Some(piece) = timeout(silence, pieces.try_next())
        .await
        .map_err(stalled)??
    {
        if whole.is_empty() {
            whole.reserve(MOST_BYTES_RESERVED.min(length));
        }
        whole.extend_from_slice(&piece);
    }
    Ok((HttpResponse::from_parts(head, Vec::new().into()), whole))
}
