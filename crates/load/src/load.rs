//! The files of one load as one run of batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Fields, SchemaRef};
use grebe_base::{Error, Result};

use crate::build::{Appending, Members};
use crate::debezium::{self, CurrentRows, Unsettled};
use crate::folders::{Folder, FolderColumns};
use crate::names::find_name;
use crate::notes::Notes;
use crate::options::Format;
use crate::parquet::ParquetFiles;
use crate::survey::{Place, survey};
use crate::text::{Context, TextFile};
use crate::types::type_name;
use crate::{FetchRows, IS_DELETED, Input, Message, Options};

pub(crate) const BATCH_BYTES: usize = 2 << 20;
pub(crate) const BATCH_ROWS: usize = 16 << 10;

/// Is given each batch. Its error ends the reading.
pub type TakeBatch<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// Is given some rows of the file of this number: their own columns, and those that are not settled.
pub(crate) type TakeColumns<'a> =
    &'a mut (dyn FnMut(usize, Vec<ArrayRef>, Vec<Unsettled>) -> Result<()> + Send);

/// Where the rows go.
#[derive(Clone, Default)]
pub struct Target {
    /// `None` if the table is to be created.
    pub columns: Option<Fields>,
    pub key: Vec<String>,
    pub is_key_table_wide: bool,
    pub partition: Vec<String>,
    pub ordering: Vec<String>,
    /// It is known never to have had a row, or a delete.
    pub is_unwritten: bool,
    /// Columns that the files lack keep their stored values.
    pub partial: bool,
    pub add_columns: bool,
    /// Each row only names one to delete.
    pub deletes: bool,
}

impl Target {
    /// The partition columns that are needed to find a key's row.
    pub(crate) fn key_scope(&self) -> &[String] {
        match self.is_key_table_wide || self.key.is_empty() {
            true => &[],
            false => &self.partition,
        }
    }

    /// The table's column that a file's `name` means.
    pub(crate) fn column(&self, name: &str) -> Option<&FieldRef> {
        let columns = self.columns.as_ref()?;
        Some(&columns[find_name(name, columns.iter().map(|it| it.name().as_str()))?])
    }
}

pub struct Load {
    /// Every column is nullable. It has none if no file has a row or a header.
    pub schema: SchemaRef,
    pub rows: u64,
    files: Files,
    /// If any change depends on the row that its key has.
    current: Option<CurrentRows>,
    needs_stored_rows: bool,
}

struct Files {
    source: Source,
    folders: FolderColumns,
    context: Context,
    notes: Notes,
}

enum Source {
    Parquet(ParquetFiles),
    /// With the number of rows that the survey found.
    Text(Vec<TextFile>, Members, u64),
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
        let context = Context {
            folders: Folder::all(&inputs, &options)?,
            options,
            target,
        };
        let (formats, mut notes) = (formats_of(&inputs, &context)?, Notes::default());
        let (source, own, rows, is_settled) = if formats.iter().all(|it| *it == Format::Parquet) {
            let files = ParquetFiles::open(inputs.clone(), &context, &mut notes)?;
            let (own, rows) = (files.schema.fields().clone(), files.rows);
            (Source::Parquet(files), own, rows, true)
        } else {
            let files = (inputs.iter().zip(formats))
                .map(|(input, format)| TextFile::open(input.clone(), format, &context));
            let files = files.collect::<Result<Vec<_>>>()?;
            let (mut columns, rows, is_settled) = survey(&files, &context, &mut notes)?;
            let (own, _) = columns.finish().map_err(Error::internal)?;
            (Source::Text(files, columns, rows), own, rows, is_settled)
        };
        let folders = FolderColumns::new(&own, &inputs, &context, &mut notes)?;
        let schema = Arc::clone(&folders.schema);
        let stated = match source {
            Source::Parquet(_) => own.len(),
            Source::Text(..) => 0,
        };
        note_new_columns(&schema.fields()[stated..], &context.target, &mut notes);

        let current = (!is_settled).then(|| CurrentRows::new(&schema, &context.target));
        let mut current = current.transpose()?;
        let needs_stored_rows = current.is_some() && context.target.columns.is_some();
        let mut files = Files {
            source,
            folders,
            context,
            notes,
        };
        if let Some(current) = &mut current {
            files.read(|batch, unsettled| current.follow(&batch, &unsettled))?;
        }
        Ok(Self {
            schema,
            rows,
            files,
            current,
            needs_stored_rows,
        })
    }

    /// Errors call the messages `name`, and count them as lines.
    pub fn of_messages(
        name: String,
        messages: Vec<Message>,
        are_events: bool,
        target: Target,
    ) -> Result<Self> {
        let options = Options {
            format: Some(if are_events {
                Format::Debezium
            } else {
                Format::Jsonl
            }),
            is_stream: true,
            ..Options::default()
        };
        Self::open(vec![Input::of_messages(name, messages)], options, target)
    }

    /// Whether some rows depend on those that the table has, so that [`Self::look_up`] must come
    /// before [`Self::read`]. Those rows must then not change until the load is committed.
    pub fn needs_stored_rows(&self) -> bool {
        self.needs_stored_rows
    }

    pub fn look_up(&mut self, fetch: FetchRows) -> Result<()> {
        let table = self.files.context.target.columns.as_ref();
        if let Some((current, table)) = self.current.as_mut().zip(table) {
            current.look_up(table, fetch)?;
        }
        self.needs_stored_rows = false;
        Ok(())
    }

    /// Returns notes for the user on what was assumed or left out.
    pub fn read(
        mut self,
        mut take: impl FnMut(RecordBatch) -> Result<()> + Send,
    ) -> Result<Vec<String>> {
        if self.needs_stored_rows {
            return Err(Error::internal("the table's rows were not looked up"));
        }
        self.files
            .read(|batch, unsettled| match &mut self.current {
                Some(current) => current.settle(&batch, &unsettled, &mut take),
                None => take(batch),
            })?;
        self.current.map_or(Ok(()), CurrentRows::finish)?;
        Ok(self.files.notes.lines())
    }
}

fn formats_of(inputs: &[Input], context: &Context) -> Result<Vec<Format>> {
    let mut formats = Vec::new();
    for input in inputs {
        let format = input.format(context.options.format)?;
        (context.options.check_apply(format, &context.folders))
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
    Ok(formats)
}

impl Files {
    fn read(
        &mut self,
        mut take: impl FnMut(RecordBatch, Vec<Unsettled>) -> Result<()> + Send,
    ) -> Result<()> {
        let mut take = |file, own, unsettled| take(self.folders.batch(file, own)?, unsettled);
        match &mut self.source {
            Source::Parquet(files) => files.read(&mut take),
            Source::Text(files, columns, surveyed) => {
                match read_text(files, columns, &self.context, &mut self.notes, &mut take)? {
                    rows if rows == *surveyed => Ok(()),
                    rows => Err(Error::invalid(format!(
                        "a file changed while it was being read: {surveyed} rows became {rows}"
                    ))),
                }
            }
        }
    }
}

/// Returns the number of rows.
fn read_text(
    files: &[TextFile],
    columns: &mut Members,
    context: &Context,
    notes: &mut Notes,
    take: TakeColumns,
) -> Result<u64> {
    let (mut events, mut rows) = (debezium::Stream::default(), 0);
    for (file, text) in files.iter().enumerate() {
        let mut give = |columns: &mut Members, unsettled| {
            take(
                file,
                columns.finish().map_err(Error::internal)?.1,
                unsettled,
            )
        };
        let (mut waiting, mut bytes, mut unsettled) = (0, 0, Vec::new());
        text.read(context, &mut events, notes, &mut |line, change, notes| {
            let mut appending = Appending {
                at: Place::new(files, file, line),
                context,
                notes,
                bytes: &mut bytes,
            };
            columns.append(&change.members, &mut appending)?;
            if !change.is_settled() {
                let column = |place: &usize| columns.column_of(*place, &change.members[*place].0);
                unsettled.push(Unsettled {
                    row: waiting,
                    place: format!("{}, line {line}", text.input),
                    unchanged: change.unchanged.iter().filter_map(column).collect(),
                    caveat: change.caveat,
                });
            }
            (rows, waiting) = (rows + 1, waiting + 1);
            if waiting == BATCH_ROWS || bytes >= BATCH_BYTES {
                (waiting, bytes) = (0, 0);
                give(columns, std::mem::take(&mut unsettled))?;
            }
            Ok(())
        })?;
        if waiting > 0 {
            give(columns, unsettled)?;
        }
    }
    Ok(rows)
}

/// No file can show that `45366` is a day, or that `$5` was meant as a number.
fn note_new_columns(inferred: &[FieldRef], target: &Target, notes: &mut Notes) {
    let new = inferred
        .iter()
        .filter(|it| it.name() != IS_DELETED && target.column(it.name()).is_none());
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
