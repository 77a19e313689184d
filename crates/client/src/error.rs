use std::error::Error as StdError;
use std::fmt::Display;

use arrow_flight::error::FlightError;
pub use tonic::Code;
use tonic::{ConnectError, Status};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Displayed as `INVALID_ARGUMENT: message`. After [`Code::Unknown`] a write may have committed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {message}", code_name(*.code))]
pub struct Error {
    code: Code,
    message: String,
}

/// Whether a call may have changed something by the time that its connection failed.
#[derive(Clone, Copy)]
pub(crate) enum Effect {
    None,
    Possible,
}

impl Error {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self {
            code,
            message: message.to_string(),
        }
    }

    pub fn code(&self) -> Code {
        self.code
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    pub(crate) fn from_status(status: &Status, effect: Effect) -> Self {
        // A status that the server sent has no source; one made of a transport failure has.
        let Some(source) = status.source() else {
            return Self::new(status.code(), status.message());
        };
        let cause = root_cause(source);
        if causes(source).any(|cause| cause.is::<ConnectError>()) {
            return Self::new(
                Code::Unavailable,
                format!("cannot reach the server: {cause}"),
            );
        }
        let lost = format!("the connection was lost ({cause})");
        match effect {
            Effect::None => Self::new(Code::Unavailable, lost),
            Effect::Possible => {
                Self::new(Code::Unknown, format!("{lost}: a write may have committed"))
            }
        }
    }

    pub(crate) fn from_flight(error: FlightError, effect: Effect) -> Self {
        match error {
            FlightError::Tonic(status) => Self::from_status(&status, effect),
            other => Self::bad_reply(other),
        }
    }

    pub(crate) fn bad_reply(cause: impl Display) -> Self {
        Self::new(
            Code::Unknown,
            format!("cannot understand the server's reply: {cause}"),
        )
    }
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(crate) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// gRPC's spelling: `InvalidArgument` becomes `INVALID_ARGUMENT`.
fn code_name(code: Code) -> String {
    let mut name = String::new();
    for letter in format!("{code:?}").chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}
