//! Columns of many shapes, encoded by Grebe, then decoded by the Parquet library and by Grebe.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Int32Array, Int64Array, RecordBatch, StringArray,
    UInt32Array,
};
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use grebe_hudi::{TableSchema, parquet_schema};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::writer::SerializedFileWriter;
use proptest::prelude::*;

use super::chunk::StoredChunk;
use super::encode::Encoder;
use super::flat::FlatColumn;
use super::write::append_row_group;
use crate::batches::repeat_text;

const COLUMN: usize = grebe_hudi::META_COLUMNS.len();

#[derive(Clone, Debug)]
struct Shape {
    data_type: DataType,
    rows: usize,
    distinct: u64,
    /// The values become distinct from here on, which overflows a dictionary.
    distinct_from: usize,
    longest_text: u64,
    null_every: Option<usize>,
    nullable: bool,
    seed: u64,
}

fn shapes() -> impl Strategy<Value = Shape> {
    let data_type = prop_oneof![
        3 => Just(DataType::Utf8),
        3 => (1..=38_u8).prop_map(|precision| DataType::Decimal128(precision, 1)),
        1 => prop::sample::select(vec![DataType::Int32, DataType::Date32, DataType::Int64]),
    ];
    let sizes = (
        prop_oneof![1..20_usize, 4090..4100_usize, 9000..13_000_usize],
        prop::sample::select(vec![1, 2, 3, 300, u64::MAX]),
        prop_oneof![3 => Just(usize::MAX), 1 => 0..9000_usize],
        prop::sample::select(vec![1, 8, 80]),
    );
    let nulls = (prop::option::weighted(0.2, 1..50_usize), any::<bool>());
    (data_type, sizes, nulls, any::<u64>()).prop_map(|(data_type, sizes, nulls, seed)| Shape {
        data_type,
        rows: sizes.0,
        distinct: sizes.1,
        distinct_from: sizes.2,
        longest_text: sizes.3,
        null_every: nulls.0,
        nullable: nulls.1 || nulls.0.is_some(),
        seed,
    })
}

fn scramble(value: u64, seed: u64) -> u128 {
    xxhash_rust::xxh3::xxh3_128_with_seed(&value.to_le_bytes(), seed)
}

impl Shape {
    fn values(&self) -> ArrayRef {
        let numbers = (0..self.rows).map(|row| {
            let is_null = self.null_every.is_some_and(|every| row % every == 0);
            let drawn = scramble(row as u64, self.seed) as u64;
            let repeats = row < self.distinct_from;
            let drawn = if repeats {
                drawn % self.distinct
            } else {
                drawn
            };
            (!is_null).then(|| scramble(drawn, self.seed) as i128)
        });
        let text = |number: i128| -> String {
            let length = number as u64 % (self.longest_text + 1);
            let letter = |at| ['a', 'é', 'b', '語'][(number >> (8 + at)) as usize % 4];
            (0..length).map(letter).collect()
        };
        match self.data_type {
            DataType::Utf8 => Arc::new(StringArray::from_iter(numbers.map(|it| it.map(text)))),
            DataType::Decimal128(precision, _) => {
                let fitted = numbers.map(|it| Some(it? % 10_i128.pow(precision.into())));
                Arc::new(Decimal128Array::from_iter(fitted).with_data_type(self.data_type.clone()))
            }
            DataType::Int32 => Arc::new(Int32Array::from_iter(numbers.map(|it| Some(it? as i32)))),
            DataType::Date32 => {
                Arc::new(Date32Array::from_iter(numbers.map(|it| Some(it? as i32))))
            }
            _ => Arc::new(Int64Array::from_iter(numbers.map(|it| Some(it? as i64)))),
        }
    }

    fn file(&self) -> Bytes {
        let field = Field::new("value", self.data_type.clone(), self.nullable);
        let table = TableSchema::from_arrow(&Schema::new(vec![field])).unwrap();
        let encoder = Encoder {
            schema: table.clone(),
            leaves: parquet_schema(&table).unwrap(),
        };
        let mut columns = vec![repeat_text("meta", self.rows); COLUMN];
        columns.push(self.values());
        let rows = RecordBatch::try_new(Arc::clone(table.with_meta()), columns).unwrap();
        let cut = self.rows / 3;
        let chunks = encoder.encode(&[rows.slice(0, cut), rows.slice(cut, self.rows - cut)]);
        let root = encoder.leaves.root_schema_ptr();
        let mut file = SerializedFileWriter::new(Vec::new(), root, Arc::default()).unwrap();
        append_row_group(&mut file, chunks.unwrap()).unwrap();
        file.into_inner().unwrap().into()
    }

    /// The `wanted` rows, by Grebe's own decoder. `None` if it leaves the column to the library.
    fn decode(
        &self,
        footer: &ParquetMetaData,
        file: Bytes,
        batch_rows: usize,
        wanted: &[u32],
    ) -> Result<Option<ArrayRef>, ParquetError> {
        let stored = StoredChunk {
            start: 0,
            bytes: file,
        };
        let Some(mut column) = FlatColumn::open(footer, 0, COLUMN, &self.data_type, &stored)?
        else {
            return Ok(None);
        };
        let mut batches = Vec::new();
        for first in (0..self.rows as u32).step_by(batch_rows) {
            let count = batch_rows.min(self.rows - first as usize);
            let offsets = wanted.iter().filter_map(|row| row.checked_sub(first));
            let offsets: Vec<_> = offsets.filter(|it| (*it as usize) < count).collect();
            batches.push(column.read(count, &offsets)?);
        }
        let batches: Vec<_> = batches.iter().map(|it| &**it).collect();
        Ok(Some(concat(&batches)?))
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn both_decoders_give_what_was_encoded(
        shape in shapes(),
        hidden_tenths in 0..=10_u128,
        batch_rows in prop::sample::select(vec![1000, 4096, 8192]),
    ) {
        let (values, file) = (shape.values(), shape.file());
        let library = ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap();
        let footer = Arc::clone(library.metadata());
        let mut batches = library.with_batch_size(shape.rows).build().unwrap();
        let rows = batches.next().unwrap().unwrap();
        prop_assert_eq!(rows.column(COLUMN), &values);

        let is_shown = |row: &u32| scramble((*row).into(), !shape.seed) % 10 >= hidden_tenths;
        let wanted = UInt32Array::from_iter_values((0..shape.rows as u32).filter(is_shown));
        let decoded = shape.decode(&footer, file, batch_rows, wanted.values()).unwrap();
        let is_ours = values.null_count() == 0
            && matches!(shape.data_type, DataType::Utf8 | DataType::Decimal128(..));
        prop_assert_eq!(decoded, is_ours.then(|| take(&values, &wanted, None).unwrap()));

        if shape.distinct == 1 && shape.distinct_from >= shape.rows && shape.longest_text <= 8
            && values.null_count() == 0
        {
            let layout = footer.file_metadata().schema_descr();
            let statistics = StatisticsConverter::try_new("value", rows.schema_ref(), layout).unwrap();
            prop_assert_eq!(&statistics.row_group_mins(footer.row_groups()).unwrap(), &values.slice(0, 1));
            prop_assert_eq!(&statistics.row_group_maxes(footer.row_groups()).unwrap(), &values.slice(0, 1));
        }
    }

    #[test]
    fn a_damaged_page_gives_an_error_or_as_many_rows_as_were_asked_for(
        shape in shapes(),
        damage in prop::collection::vec((0..120_u64, any::<u8>()), 1..4),
    ) {
        let file = shape.file();
        let footer = Arc::clone(ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap().metadata());
        let chunk = footer.row_group(0).column(COLUMN);
        let mut damaged = file.to_vec();
        for (at, byte) in damage {
            damaged[(chunk.data_page_offset() as u64 + at) as usize] = byte;
        }
        let wanted: Vec<_> = (0..shape.rows as u32).step_by(2).collect();
        if let Ok(Some(decoded)) = shape.decode(&footer, damaged.into(), 8192, &wanted) {
            prop_assert_eq!(decoded.len(), wanted.len());
        }
    }
}
