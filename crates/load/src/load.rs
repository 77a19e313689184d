//! The files of one load as one run of batches.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use grebe_base::{Error, Result};

use crate::build::{Appending, Members};
use crate::notes::Notes;
use crate::options::Format;
use crate::parquet::ParquetFiles;
use crate::survey::{Place, survey};
use crate::text::{Context, TextFile};
use crate::types::type_name;
use crate::{IS_DELETED, Input, Options, debezium};

pub(crate) const BATCH_BYTES: usize = 2 << 20;
pub(crate) const BATCH_ROWS: usize = 16 << 10;

/// Is given each batch. Its error ends the reading.
pub(crate) type TakeBatch<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// Where the rows go.
#[derive(Clone, Default)]
pub struct Target {
    /// `None` if the table is to be created.
    pub columns: Option<Fields>,
    pub key: Vec<String>,
    pub is_key_table_wide: bool,
    pub partition: Vec<String>,
    pub ordering: Vec<String>,
    /// Columns that the files lack keep their stored values.
    pub partial: bool,
    pub add_columns: bool,
    /// Each row only names one to delete.
    pub deletes: bool,
}

pub struct Load {
    /// Every column is nullable. It has none if no file has a row or a header.
    pub schema: SchemaRef,
    pub rows: u64,
    source: Source,
    notes: Notes,
}

enum Source {
    Parquet(ParquetFiles),
    Text(Vec<TextFile>, Members, Box<Context>),
}

impl Load {
    /// Reads every footer, and all text, so that most faults are found before any row is sent.
    pub fn open(inputs: Vec<Input>, options: Options, target: Target) -> Result<Self> {
        if options.is_debezium() && target.key.is_empty() {
            return Err(Error::invalid(
                "--format debezium needs a table with a key, or --key with --create, to \
                 apply updates and deletes",
            ));
        }
        let mut formats = Vec::new();
        for input in &inputs {
            let format = input.format(options.format)?;
            options
                .check_apply(format)
                .map_err(|error| error.context(input))?;
            if formats
                .first()
                .is_some_and(|it| (*it == Format::Parquet) != (format == Format::Parquet))
            {
                return Err(Error::invalid(format!(
                    "{} and {input} cannot be loaded together: only one is Parquet",
                    inputs[0]
                )));
            }
            formats.push(format);
        }
        let (context, mut notes) = (Context { options, target }, Notes::default());
        if formats.iter().all(|it| *it == Format::Parquet) {
            let files = ParquetFiles::open(inputs, &context, &mut notes)?;
            return Ok(Self {
                schema: Arc::clone(&files.schema),
                rows: files.rows,
                source: Source::Parquet(files),
                notes,
            });
        }
        let files = inputs
            .into_iter()
            .zip(formats)
            .map(|(input, format)| TextFile::open(input, format, &context));
        let files = files.collect::<Result<Vec<_>>>()?;
        let (mut columns, rows) = survey(&files, &context, &mut notes)?;
        let (fields, _) = columns.finish().map_err(Error::internal)?;
        note_new_columns(&fields, &context.target, &mut notes);
        Ok(Self {
            schema: Arc::new(Schema::new(fields)),
            rows,
            source: Source::Text(files, columns, Box::new(context)),
            notes,
        })
    }

    /// Returns notes for the user on what was assumed or left out.
    pub fn read(mut self, mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<Vec<String>> {
        let (files, mut columns, context) = match self.source {
            Source::Parquet(files) => return files.read(&mut take).map(|()| self.notes.lines),
            Source::Text(files, columns, context) => (files, columns, context),
        };
        let mut give = |columns: &mut Members| {
            let batch = columns
                .finish()
                .and_then(|(_, arrays)| RecordBatch::try_new(Arc::clone(&self.schema), arrays));
            take(batch.map_err(Error::internal)?)
        };
        let (mut events, mut rows, mut waiting, mut bytes) = (debezium::Stream::default(), 0, 0, 0);
        for (file, text) in files.iter().enumerate() {
            text.read(
                &context,
                &mut events,
                &mut self.notes,
                &mut |line, row, notes| {
                    let (at, context) = (Place::new(&files, file, line), &*context);
                    columns.append(
                        row,
                        &mut Appending {
                            at,
                            context,
                            notes,
                            bytes: &mut bytes,
                        },
                    )?;
                    (rows, waiting) = (rows + 1, waiting + 1);
                    if waiting == BATCH_ROWS || bytes >= BATCH_BYTES {
                        (waiting, bytes) = (0, 0);
                        give(&mut columns)?;
                    }
                    Ok(())
                },
            )?;
        }
        if rows != self.rows {
            return Err(Error::invalid(format!(
                "a file changed while it was being read: {} rows became {rows}",
                self.rows
            )));
        }
        if waiting > 0 {
            give(&mut columns)?;
        }
        Ok(self.notes.lines)
    }
}

/// No file can show that `45366` is a day, or that `$5` was meant as a number.
fn note_new_columns(fields: &Fields, target: &Target, notes: &mut Notes) {
    let is_known = |name: &str| {
        target
            .columns
            .as_ref()
            .is_some_and(|it| it.find(name).is_some())
    };
    let new = fields
        .iter()
        .filter(|it| it.name() != IS_DELETED && !is_known(it.name()));
    let new: Vec<_> = new
        .map(|it| format!("{} {}", it.name(), type_name(it.data_type())))
        .collect();
    if !new.is_empty() {
        notes.add(
            "new columns",
            &format!("{}; --column-type chooses another type", new.join(", ")),
        );
    }
}
