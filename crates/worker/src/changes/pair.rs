//! From versions of rows, in the order of their keys, to inserts, updates and deletes.

use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, BooleanArray, RecordBatch, StringBuilder,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use grebe_base::Result;
use grebe_hudi::InstantTime;

use super::image::json_rows;
use crate::batches::{OrInternal, repeat_text, text_column};
use crate::stage::positional_batch;

/// The columns of [`version_rows`].
pub(super) const KEY: usize = 0;
const SEQUENCE: usize = 1;
const IMAGE: usize = 2;
const IS_AFTER: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Before,
    After,
}

/// `op` is `i`, `u` or `d`, and `ts_ms` is the commit's requested time, as in Hudi.
pub fn change_schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let columns = [
            ("op", false),
            ("ts_ms", false),
            ("before", true),
            ("after", true),
        ];
        let fields = columns.map(|(name, nullable)| Field::new(name, DataType::Utf8, nullable));
        Arc::new(Schema::new(fields.to_vec()))
    });
    Arc::clone(&SCHEMA)
}

/// `rows` has the record key, the sequence number and then the user's columns.
pub(super) fn version_rows(rows: &RecordBatch, side: Side) -> Result<RecordBatch> {
    let user_columns: Vec<_> = (IMAGE..rows.num_columns()).collect();
    positional_batch(vec![
        rows.column(KEY).clone(),
        rows.column(SEQUENCE).clone(),
        Arc::new(json_rows(rows.project(&user_columns).or_internal()?)?),
        Arc::new(BooleanArray::from(vec![
            side == Side::After;
            rows.num_rows()
        ])),
    ])
}

struct Version {
    key: String,
    sequence: String,
    image: String,
}

pub(super) struct Pairs {
    instant: String,
    /// An old version, until the next row says whether its key has a new one.
    open: Option<Version>,
    ops: StringBuilder,
    before: StringBuilder,
    after: StringBuilder,
}

impl Pairs {
    pub fn new(instant: InstantTime) -> Self {
        Self {
            instant: instant.to_string(),
            open: None,
            ops: StringBuilder::new(),
            before: StringBuilder::new(),
            after: StringBuilder::new(),
        }
    }

    /// A key's old version must come just before its new one. Gives the changes found so far.
    pub fn add(&mut self, versions: &RecordBatch) -> Result<Option<RecordBatch>> {
        let (keys, images) = (text_column(versions, KEY)?, text_column(versions, IMAGE)?);
        let sequences = text_column(versions, SEQUENCE)?;
        let is_after = versions.column(IS_AFTER).as_boolean();
        for row in 0..versions.num_rows() {
            let (key, sequence, image) = (keys.value(row), sequences.value(row), images.value(row));
            let old = self
                .open
                .take_if(|old| is_after.value(row) && old.key == key);
            self.close();
            match old {
                // The same version, moved to another file group.
                Some(old) if sequences.is_valid(row) && old.sequence == sequence => {}
                Some(old) => self.emit("u", Some(&old.image), Some(image)),
                None if is_after.value(row) => self.emit("i", None, Some(image)),
                None => {
                    self.open = Some(Version {
                        key: key.to_owned(),
                        sequence: sequence.to_owned(),
                        image: image.to_owned(),
                    });
                }
            }
        }
        self.take_changes()
    }

    pub fn finish(mut self) -> Result<Option<RecordBatch>> {
        self.close();
        self.take_changes()
    }

    fn close(&mut self) {
        if let Some(old) = self.open.take() {
            self.emit("d", Some(&old.image), None);
        }
    }

    fn emit(&mut self, op: &str, before: Option<&str>, after: Option<&str>) {
        self.ops.append_value(op);
        self.before.append_option(before);
        self.after.append_option(after);
    }

    fn take_changes(&mut self) -> Result<Option<RecordBatch>> {
        if self.ops.is_empty() {
            return Ok(None);
        }
        let times = repeat_text(&self.instant, self.ops.len());
        let text = |column: &mut StringBuilder| -> ArrayRef { Arc::new(column.finish()) };
        let columns = vec![
            text(&mut self.ops),
            times,
            text(&mut self.before),
            text(&mut self.after),
        ];
        RecordBatch::try_new(change_schema(), columns)
            .map(Some)
            .or_internal()
    }
}
