//! Batches as the Arrow IPC streams that the gRPC API carries.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;

/// Half of what every server accepts.
const PIECE_BYTES: usize = 8 << 20;

/// Adds the batch to `pieces`, in order, as streams that each fit in a message if they can.
pub fn encode_pieces(batch: &RecordBatch, pieces: &mut Vec<Bytes>) -> Result<(), ArrowError> {
    split(batch, encode(batch)?, pieces)
}

fn split(batch: &RecordBatch, whole: Bytes, pieces: &mut Vec<Bytes>) -> Result<(), ArrowError> {
    let (rows, half) = (batch.num_rows(), batch.num_rows() / 2);
    if whole.len() > PIECE_BYTES && half > 0 {
        let (front, back) = (batch.slice(0, half), batch.slice(half, rows - half));
        let (first, second) = (encode(&front)?, encode(&back)?);
        // The slices of a dictionary or a view column may each carry all of its values.
        if first.len() + second.len() < whole.len() / 2 * 3 {
            drop(whole);
            split(&front, first, pieces)?;
            return split(&back, second, pieces);
        }
    }
    pieces.push(whole);
    Ok(())
}

pub fn encode(batch: &RecordBatch) -> Result<Bytes, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}

pub fn decode(stream: &[u8]) -> Result<RecordBatch, ArrowError> {
    let reader = StreamReader::try_new(stream, None)?;
    let schema = reader.schema();
    concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>()?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringArray};

    use super::*;

    #[test]
    fn a_batch_of_uneven_rows_is_cut_into_pieces_that_fit() {
        let length = |row| if row < 6 { 3 << 20 } else { 1 };
        let texts = StringArray::from_iter_values((0..1000).map(|row| "x".repeat(length(row))));
        let batch = RecordBatch::try_from_iter([("text", Arc::new(texts) as ArrayRef)]).unwrap();
        let mut pieces = Vec::new();
        encode_pieces(&batch, &mut pieces).unwrap();
        assert!(pieces.iter().all(|piece| piece.len() <= PIECE_BYTES));
        let decoded: Vec<_> = pieces.iter().map(|it| decode(it).unwrap()).collect();
        assert!(concat_batches(batch.schema_ref(), &decoded).unwrap() == batch);
    }
}
