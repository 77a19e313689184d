//! Why a command stopped, and what the user then sees.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use grebe_client::{Code, Error};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Failure {
    Error(Error),
    Interrupted,
    /// Whoever read the output has had enough, as `head` does.
    ClosedPipe,
}

pub fn invalid(message: impl Display) -> Error {
    Error::new(Code::InvalidArgument, message)
}

impl Failure {
    /// Interruptions and closed pipes exit as a shell reports SIGINT and SIGPIPE.
    pub fn report(self) -> ExitCode {
        let (message, status) = match self {
            Self::Error(error) => (error.to_string(), 1),
            Self::Interrupted => (
                "CANCELLED: interrupted; a write that was sent in full may still commit".into(),
                130,
            ),
            Self::ClosedPipe => return ExitCode::from(141),
        };
        note(message);
        ExitCode::from(status)
    }
}

/// Writes a line to standard error, if that is still open.
pub fn note(line: impl Display) {
    drop(writeln!(io::stderr(), "{line}"));
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<grebe_base::Error> for Failure {
    fn from(error: grebe_base::Error) -> Self {
        Self::Error(Error::new(grebe_server::code_of(error.kind()), error))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Error(Error::new(Code::Unavailable, error)),
        }
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        match error {
            arrow::error::ArrowError::IoError(_, cause) => cause.into(),
            other => invalid(format!("cannot print the result: {other}")).into(),
        }
    }
}
