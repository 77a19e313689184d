use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do next. Each kind is one gRPC status code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The input is wrong, or asks for something that Grebe does not do. Change it.
    InvalidArgument,
    NotFound,
    AlreadyExists,
    /// A conflict or a lock time-out. Try again.
    Aborted,
    /// Storage or a node failed, and nothing changed. Try again.
    Unavailable,
    /// A limit was reached; the message names it.
    ResourceExhausted,
    /// A committed file is missing or damaged; the message names it.
    DataLoss,
    Unauthenticated,
    PermissionDenied,
    /// A write may or may not have committed. Look before sending it again.
    Unknown,
    /// A fault in Grebe itself.
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

macro_rules! constructors {
    ($($name:ident => $kind:ident),* $(,)?) => {$(
        pub fn $name(message: impl Display) -> Self {
            Self::new(ErrorKind::$kind, message)
        }
    )*};
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        let message = message.to_string();
        Self { kind, message }
    }

    constructors! {
        invalid => InvalidArgument,
        not_found => NotFound,
        already_exists => AlreadyExists,
        aborted => Aborted,
        unavailable => Unavailable,
        exhausted => ResourceExhausted,
        data_loss => DataLoss,
        permission_denied => PermissionDenied,
        unknown => Unknown,
        internal => Internal,
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// Says where it happened: `table t: <message>`.
    #[must_use]
    pub fn context(self, place: impl Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {}", self.message))
    }

    /// For reads of a file that a commit names, whose absence is damage.
    #[must_use]
    pub fn missing_is_data_loss(self) -> Self {
        match self.kind {
            ErrorKind::NotFound => Self::data_loss(self.message),
            _ => self,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
