//! Record keys: a bare value, or `a:1,b:2` with nothing escaped.

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::buffer::OffsetBuffer;
use grebe_base::{Error, Result};

use super::text::TextColumn;
use super::{KeyField, Role, excerpt, refuse, resolve};
use crate::{TableConfig, TableSchema};

/// What Hudi writes for a part of a key that is empty, or null.
pub(super) const EMPTY_PART: &str = "__empty__";
pub(super) const NULL_PART: &str = "__null__";

#[derive(Clone, Debug)]
pub(super) struct KeyFormat {
    pub fields: Vec<KeyField>,
    /// What goes before each value: `a:`, then `,b:`. Empty for a bare value.
    labels: Vec<String>,
    has_nullable_parts: bool,
}

impl KeyFormat {
    pub fn new(config: &TableConfig, schema: &TableSchema) -> Result<Self> {
        if let Some(reason) = &config.dialect.opaque_keys {
            return Err(Error::invalid(reason));
        }
        let fields = resolve(&config.key_fields, schema, Role::Key)?;
        let is_complex = config.key_generator_type() == "COMPLEX";
        let named = fields.len() > 1 || config.dialect.labels_single_key.unwrap_or(is_complex);
        let labels = fields.iter().enumerate().map(|(index, field)| match index {
            _ if !named => String::new(),
            0 => format!("{}:", field.label),
            _ => format!(",{}:", field.label),
        });
        let labels = labels.collect();
        Ok(Self {
            fields,
            labels,
            has_nullable_parts: config.key_may_have_nulls(),
        })
    }

    /// The key of a row that has the values of `known`, and is empty in its other key fields.
    pub fn push_partial(&self, known: &[TextColumn], row: usize, out: &mut String) {
        for (field, label) in self.fields.iter().zip(&self.labels) {
            match known.iter().find(|it| it.field.index == field.index) {
                Some(column) => push_part(label, column, row, out),
                None => out.extend([label, EMPTY_PART]),
            }
        }
    }

    /// Refuses rows that have no key, or whose key another row could have.
    ///
    /// If no value holds the label that follows it, a key can be split in only one way.
    pub fn check(&self, arrays: &[ArrayRef], first_row: u64) -> Result<()> {
        let columns = TextColumn::all(&self.fields, arrays)?;
        // Hudi takes a part of a key that is null or empty, if another part is neither.
        let is_empty_at = |row| {
            let is_empty = |strings: &StringArray| strings.value(row).is_empty();
            columns
                .iter()
                .all(|it| it.is_null(row) || it.strings().is_some_and(is_empty))
        };
        for (index, column) in columns.iter().enumerate() {
            let refuse = |row, reason: &str| refuse(column.field, first_row + row as u64, reason);
            if let Some(row) = column
                .null_rows()
                .find(|row| !self.has_nullable_parts || is_empty_at(*row))
            {
                return Err(refuse(row, "a key must not be null"));
            }
            column.check_dates(first_row)?;
            let Some(strings) = column.strings() else {
                continue;
            };
            let next_label = self.labels.get(index + 1);
            for row in (0..strings.len()).filter(|row| !column.is_null(*row)) {
                let value = strings.value(row);
                if value.is_empty() && is_empty_at(row) {
                    return Err(refuse(row, "a key must not be empty"));
                }
                let ambiguous = match next_label {
                    _ if columns.len() > 1 && matches!(value, EMPTY_PART | NULL_PART) => value,
                    Some(label) if value.contains(label) => label,
                    _ => continue,
                };
                let reason = format!(
                    "{} cannot be part of a key, as Hudi would confuse its '{ambiguous}' with \
                     the text of another key",
                    excerpt(value)
                );
                return Err(refuse(row, &reason));
            }
        }
        Ok(())
    }

    pub fn build(&self, arrays: &[ArrayRef]) -> Result<StringArray> {
        let columns = TextColumn::all(&self.fields, arrays)?;
        let Some(rows) = arrays.first().map(|array| array.len()) else {
            return Err(Error::internal("the table's keys are generated"));
        };
        if self.labels[0].is_empty()
            && columns[0].null_rows().next().is_none()
            && let Some(strings) = columns[0].strings()
        {
            return Ok(strings.clone());
        }
        let guess: usize = self.labels.iter().map(|label| label.len() + 8).sum();
        let mut text = String::with_capacity(rows * guess);
        let mut ends = Vec::with_capacity(rows + 1);
        ends.push(0);
        for row in 0..rows {
            for (column, label) in columns.iter().zip(&self.labels) {
                push_part(label, column, row, &mut text);
            }
            ends.push(i32::try_from(text.len()).map_err(|_| {
                Error::invalid("the keys of one batch are over 2 GiB: send fewer rows")
            })?);
        }
        let offsets = OffsetBuffer::new(ends.into());
        StringArray::try_new(offsets, text.into_bytes().into(), None).map_err(Error::internal)
    }
}

#[inline]
fn push_part(label: &str, column: &TextColumn, row: usize, out: &mut String) {
    out.push_str(label);
    let start = out.len();
    column.push(row, out);
    if out.len() == start && !label.is_empty() {
        out.push_str(match column.is_null(row) {
            true => NULL_PART,
            false => EMPTY_PART,
        });
    }
}
