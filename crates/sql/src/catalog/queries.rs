//! SHOW QUERIES.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use datafusion::common::ScalarValue;
use grebe_base::{Identity, Result};

use super::rows::{into_batch, number, optional, text, time};
use super::schema_of;
use crate::{Engine, QueryStatus};

pub(crate) fn schema() -> SchemaRef {
    schema_of("#id user state ~seconds sql #rows #memory_bytes waiting_for error started host")
}

pub(crate) async fn list(engine: &Engine, viewer: &Identity) -> Result<RecordBatch> {
    let row = |query: QueryStatus| {
        vec![
            number(query.id),
            text(query.who.user),
            text(query.state.name()),
            ScalarValue::Float64(Some((query.seconds * 1000.0).round() / 1000.0)),
            text(query.sql),
            number(query.rows),
            query.memory_bytes.map_or(ScalarValue::Int64(None), number),
            optional(query.waiting_for),
            optional(query.error),
            time(query.started_millis),
            text(query.who.host),
        ]
    };
    into_batch(
        schema(),
        engine.queries(viewer).await?.into_iter().map(row).collect(),
    )
}
