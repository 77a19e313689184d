//! The values that a client gives for a statement's parameters.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use grebe_base::{Error, Result};
use grebe_hudi::{is_uuid, uuid_texts};

use crate::error::Classify;
use crate::results::{cast_strictly, plain_type};
use crate::write::fit;

/// An array of Arrow's null type takes no bytes to send, whatever length it claims.
const MAX_ROWS: usize = 1 << 24;

/// A row for each run. A statement without parameters has one row with no columns.
#[derive(Clone)]
pub(crate) struct Arguments {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

impl Arguments {
    pub(super) fn new(suggested: &[Option<DataType>], batches: &[RecordBatch]) -> Result<Self> {
        let mut widths = batches.iter().map(RecordBatch::num_columns);
        let wrong = widths.find(|width| *width != suggested.len());
        if let Some(width) = wrong.or((batches.is_empty() && !suggested.is_empty()).then_some(0)) {
            return Err(Error::invalid(format!(
                "the statement has {} parameters, and values are given for {width}",
                suggested.len()
            )));
        }
        let rows = match suggested.is_empty() {
            true => 1,
            false => (batches.iter().map(RecordBatch::num_rows)).fold(0, usize::saturating_add),
        };
        if rows > MAX_ROWS {
            return Err(Error::exhausted(format!(
                "a batch may have {MAX_ROWS} rows of parameters; send more by bulk ingest"
            )));
        }
        let columns = suggested.iter().enumerate().map(|(index, suggested)| {
            let parts: Vec<&dyn Array> =
                batches.iter().map(|it| it.column(index).as_ref()).collect();
            let are_uuids = batches
                .first()
                .is_some_and(|it| is_uuid(it.schema_ref().field(index)));
            let values = concat(&parts).classify().map(|it| {
                if are_uuids {
                    Arc::new(uuid_texts(it.as_fixed_size_binary()))
                } else {
                    it
                }
            });
            (values.and_then(|values| settle(&values, suggested.as_ref())))
                .map_err(|error| error.context(format_args!("parameter ${}", index + 1)))
        });
        let columns = columns.collect::<Result<_>>()?;
        Ok(Self { columns, rows })
    }

    pub fn types(&self) -> Vec<DataType> {
        let columns = self.columns.iter();
        columns.map(|it| it.data_type().clone()).collect()
    }

    pub fn row(&self, row: usize) -> Result<Vec<ScalarValue>> {
        let columns = self.columns.iter();
        (columns.map(|values| ScalarValue::try_from_array(values, row).classify())).collect()
    }
}

/// Values take the suggested type where they fit it. Otherwise they keep their own, and so mean what
/// a literal would: `id > 1.5` holds for 2, and `id = 5000000000` for no INT.
fn settle(values: &ArrayRef, suggested: Option<&DataType>) -> Result<ArrayRef> {
    let values = cast_strictly(values, &plain_type(values.data_type()))?;
    match (values.data_type(), suggested) {
        (DataType::Null | DataType::Utf8, _) => fit(&values, suggested.unwrap_or(&DataType::Utf8)),
        (_, None | Some(DataType::Utf8)) => Ok(values),
        // As the narrower type, a product could overflow and a quotient lose its fraction.
        (own, Some(suggested)) if own.is_numeric() && suggested.is_integer() => Ok(values),
        (_, Some(suggested)) => fit(&values, suggested).or(Ok(values)),
    }
}
