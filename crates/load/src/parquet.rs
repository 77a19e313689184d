//! Several Parquet files as one run of batches.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use grebe_base::{Error, ErrorKind, Result};
use grebe_guard::parquet::{decode_foreign_footer, open_with, read_metadata};
use grebe_guard::without_panic;
use grebe_hudi::{declared_field, is_uuid};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::LogicalType;

use crate::build::Scalar;
use crate::load::{BATCH_BYTES, BATCH_ROWS, TakeColumns};
use crate::notes::Notes;
use crate::text::Context;
use crate::{IS_DELETED, Input, Options, type_name};

pub(crate) struct ParquetFiles {
    /// Each with the places of the wanted columns in it.
    files: Vec<(Input, Vec<usize>)>,
    /// The first file's columns, all nullable: that a file has no nulls says little of the next.
    pub schema: SchemaRef,
    pub rows: u64,
}

impl ParquetFiles {
    pub fn open(inputs: Vec<Input>, context: &Context, notes: &mut Notes) -> Result<Self> {
        let (mut files, mut columns, mut rows) = (Vec::<(Input, _)>::new(), Vec::new(), 0_u64);
        for mut input in inputs {
            let file = metadata_of(&mut input)?;
            let wanted = wanted_columns(&file, &input, context, notes)?;
            if files.is_empty() {
                columns = wanted.iter().map(|(_, column)| column.clone()).collect();
            }
            let order = column_order(&mut columns, &wanted).map_err(|how| {
                let first = files.first().map_or(&input, |(first, _)| first);
                Error::invalid(format!("{input} has other columns than {first}: {how}"))
            })?;
            rows = rows.saturating_add(file.metadata().file_metadata().num_rows() as u64);
            files.push((input, order));
        }
        Ok(Self {
            files,
            schema: Arc::new(Schema::new(columns)),
            rows,
        })
    }

    pub fn read(&mut self, take: TakeColumns) -> Result<()> {
        for (number, (input, order)) in self.files.iter_mut().enumerate() {
            let metadata = metadata_of(input)?;
            let mut unread = metadata.metadata().file_metadata().num_rows();
            let row_groups = metadata.metadata().row_groups().iter();
            let row_bytes =
                row_groups.map(|group| group.total_byte_size() / group.num_rows().max(1));
            let batch_rows =
                (BATCH_BYTES / row_bytes.fold(1, i64::max) as usize).clamp(1, BATCH_ROWS);
            let file = open_with(input.seekable()?, metadata, batch_rows);
            let file = file.map_err(|error| match error.kind() {
                ErrorKind::ResourceExhausted => error.context(&input),
                _ => damaged(input, error),
            })?;
            let mut reader = decode(input, || file.build())?;
            while unread >= 0
                && let Some(batch) = decode(input, || reader.next().transpose())?
            {
                unread -= batch.num_rows() as i64;
                let columns = order.iter().zip(self.schema.fields()).map(|(at, column)| {
                    convert(batch.column(*at), column.data_type()).map_err(|cause| {
                        Error::invalid(format!("{input}, column {}: {cause}", column.name()))
                    })
                });
                take(number, columns.collect::<Result<_>>()?, Vec::new())?;
            }
            if unread != 0 {
                return Err(damaged(
                    input,
                    "it does not hold as many rows as its footer says",
                ));
            }
        }
        Ok(())
    }
}

/// The places of the columns that are loaded, each with the name and type that it is loaded as.
fn wanted_columns(
    file: &ArrowReaderMetadata,
    input: &Input,
    context: &Context,
    notes: &mut Notes,
) -> Result<Vec<(usize, Field)>> {
    let (options, target, mut wanted) = (&context.options, &context.target, Vec::new());
    let roots = file.parquet_schema().root_schema().get_fields();
    for (at, (own, root)) in file.schema().fields().iter().zip(roots).enumerate() {
        let name = options.renamed(own.name());
        let known = target.column(name);
        if known.is_none()
            && target.columns.is_some()
            && options.ignore_unknown
            && !name.eq_ignore_ascii_case(IS_DELETED)
        {
            notes.add(
                input,
                &format!("left out {}, which the table lacks", own.name()),
            );
            continue;
        }
        let name = known.map_or(name, |it| it.name());
        let chosen = options.column_type.iter().find(|(column, _)| {
            [name, own.name()]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(column))
        });
        wanted.push((
            at,
            match chosen {
                Some((_, kind)) => declared_field(name, kind.clone()),
                None if is_uuid(own)
                    || root.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid) =>
                {
                    declared_field(name, own.data_type().clone())
                }
                None => Field::new(name, own.data_type().clone(), true),
            },
        ));
    }
    let has = |name: &str| {
        file.schema()
            .fields()
            .iter()
            .map(|it| it.name())
            .chain(wanted.iter().map(|(_, it)| it.name()))
            .any(|it| it.to_lowercase() == name.to_lowercase())
    };
    options
        .check_columns_exist(|name| has(name) || options.names_folder(name, &context.folders))?;
    Ok(wanted)
}

/// Where a file has each of the first file's `columns`. One that has been all null takes its type.
fn column_order(columns: &mut [Field], wanted: &[(usize, Field)]) -> Result<Vec<usize>, String> {
    if let Some((_, extra)) = wanted
        .iter()
        .find(|(_, it)| columns.iter().all(|column| column.name() != it.name()))
    {
        return Err(format!("it also has {}", extra.name()));
    }
    let find = |column: &mut Field| {
        let mut named = wanted.iter().filter(|(_, it)| it.name() == column.name());
        let (at, found) = named
            .next()
            .ok_or_else(|| format!("it lacks {}", column.name()))?;
        if named.next().is_some() {
            return Err(format!(
                "two of its columns would be {}; --rename tells them apart",
                column.name()
            ));
        }
        if column.data_type().is_null() {
            column.clone_from(found);
        }
        match found.data_type() == column.data_type() || found.data_type().is_null() {
            true => Ok(*at),
            false => Err(format!(
                "{} is {}, not {}",
                column.name(),
                type_name(found.data_type()),
                type_name(column.data_type())
            )),
        }
    };
    columns.iter_mut().map(find).collect()
}

/// By way of text, as the same value in a CSV file would be: exactly, or not at all.
fn convert(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    if values.data_type() == to || values.data_type().is_null() || to.is_nested() {
        let strictly = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        return cast_with_options(values, to, &strictly).map_err(|cause| cause.to_string());
    }
    let texts = cast(values, &DataType::Utf8)
        .ok()
        .filter(|it| it.null_count() == values.logical_null_count());
    let texts = texts.ok_or_else(|| {
        format!(
            "{} cannot become {}",
            type_name(values.data_type()),
            type_name(to)
        )
    })?;
    Scalar::of_texts(texts.as_string::<i32>().iter(), to, &Options::default())
}

fn metadata_of(input: &mut Input) -> Result<ArrowReaderMetadata> {
    read_metadata(
        &input.seekable()?,
        ArrowReaderOptions::new(),
        decode_foreign_footer,
    )
    .map_err(|cause| Error::invalid(format!("{input} is not a whole Parquet file: {cause}")))
}

fn decode<T, E: Display>(input: &Input, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    without_panic(read).map_err(|cause| damaged(input, cause))
}

fn damaged(input: &Input, cause: impl Display) -> Error {
    Error::invalid(format!("{input} is damaged: {cause}"))
}
