//! The values that a client binds to a prepared statement.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use futures::TryStreamExt;
use grebe_base::{Error, Result};

use super::Flight;
use super::ingest::Upload;
use crate::sessions::{Job, Parameters, Session};

/// Memory for values is counted in units of this size.
pub const UNIT_BYTES: usize = 1024;

impl Flight {
    /// Reads the whole stream, so that a batch that is cut short runs for none of its rows.
    pub(super) async fn read_parameters(&self, upload: Upload) -> Result<Parameters> {
        let (mut parameters, mut batches) = (Parameters::default(), upload.into_batches());
        while let Some(batch) = batches.try_next().await? {
            // Drivers bind a batch with no columns to a statement that has no parameters.
            match (batch.num_columns(), batch.num_rows()) {
                (0, 0 | 1) => continue,
                (0, _) => return Err(Error::invalid("a batch of several runs needs parameters")),
                _ => {}
            }
            let bytes = grebe_worker::batch_bytes(&batch);
            // A column of nulls has no bytes until it is cast.
            let bytes = bytes.max(batch.num_rows().saturating_mul(batch.num_columns()));
            let units = u32::try_from(bytes / UNIT_BYTES + 1).unwrap_or(u32::MAX);
            let room = Arc::clone(&self.parameter_room).try_acquire_many_owned(units);
            parameters.room.push(room.map_err(|_| {
                Error::exhausted(format!(
                    "the values bound to all prepared statements may take {} bytes: send smaller \
                     batches, or use bulk ingest",
                    self.limits.parameter_bytes()
                ))
            })?);
            parameters.batches.push(batch);
        }
        Ok(parameters)
    }
}

/// The types that the session's client is asked to bind.
///
/// JDBC puts milliseconds into a timestamp of any unit, which would read as a time in 1970.
pub fn schema_for(session: &Session, job: &Job) -> Schema {
    let is_java = session.agent.contains("grpc-java");
    let schema = job.statement.parameter_schema();
    let fields = schema.fields().iter().map(|field| {
        let kind = match field.data_type() {
            DataType::Timestamp(_, zone) if is_java => {
                DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
            }
            other => other.clone(),
        };
        Field::clone(field).with_data_type(kind)
    });
    Schema::new(fields.collect::<Vec<_>>())
}

/// A prepared statement as it is to run now, with the result's types that its values give.
///
/// ADBC keeps a statement across commits. So one that was prepared in a transaction runs in
/// whichever is open, and is refused if none is.
pub async fn job_of(session: &Session, handle: &[u8], values: Option<Parameters>) -> Result<Job> {
    let kept = session.statements.get(handle).await?;
    let parameters = values.map_or(kept.parameters, Arc::new);
    let statement = session
        .sql
        .bind(&kept.statement, &parameters.batches)
        .await?;
    Ok(Job {
        statement,
        parameters,
        transaction: session
            .runner
            .implied_transaction(session.runner.transaction().or(kept.transaction))?,
    })
}
