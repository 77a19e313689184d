//! Errors on their way into DataFusion and out again.

mod wording;

use std::fmt::Display;
use std::io;

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use grebe_base::{Error, ErrorKind, Result};

pub(crate) use self::wording::no_column;
use self::wording::{missing_column, reworded};

pub(crate) fn unsupported(what: impl Display) -> Error {
    Error::invalid(format!("{what} is not supported"))
}

pub(crate) fn into_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) fn from_datafusion(error: &DataFusionError) -> Error {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| {
        cause.source()
    });
    for cause in causes {
        if let Some(ours) = cause.downcast_ref::<Error>() {
            return ours.clone();
        }
        // Tables are read through the worker, so DataFusion's only files are its spills.
        if let Some(failure) = cause.downcast_ref::<io::Error>() {
            let kind = match failure.kind() {
                io::ErrorKind::StorageFull => ErrorKind::ResourceExhausted,
                _ => ErrorKind::Unavailable,
            };
            return Error::new(
                kind,
                format!("cannot spill to the temporary folder: {failure}"),
            );
        }
    }
    let root = error.find_root();
    let kind = match root {
        DataFusionError::ResourcesExhausted(_) => ErrorKind::ResourceExhausted,
        DataFusionError::Internal(_) | DataFusionError::ExecutionJoin(_) => ErrorKind::Internal,
        _ => ErrorKind::InvalidArgument,
    };
    Error::new(
        kind,
        match root {
            DataFusionError::NotImplemented(what) => reworded(&format!("not supported: {what}")),
            DataFusionError::Internal(message) => reworded(message),
            DataFusionError::SchemaError(cause, _) => match &**cause {
                SchemaError::FieldNotFound {
                    field,
                    valid_fields,
                } => missing_column(field, valid_fields),
                other => reworded(&other.to_string()),
            },
            _ => reworded(&root.message()),
        },
    )
}

/// Brings the result of a call to DataFusion or Arrow back to Grebe's kinds of error.
pub(crate) trait Classify<T> {
    fn classify(self) -> Result<T>;
}

impl<T> Classify<T> for Result<T, DataFusionError> {
    fn classify(self) -> Result<T> {
        self.map_err(|error| from_datafusion(&error))
    }
}

impl<T> Classify<T> for Result<T, ArrowError> {
    fn classify(self) -> Result<T> {
        self.map_err(DataFusionError::from).classify()
    }
}
