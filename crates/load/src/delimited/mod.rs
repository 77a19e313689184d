//! CSV and TSV.

mod cells;
mod layout;
mod records;

use std::collections::VecDeque;

use grebe_base::{Error, Result};

use self::cells::Cells;
pub use self::cells::needs_quotes;
pub(crate) use self::layout::Layout;
use self::records::Record;
use crate::Input;
use crate::blocks::{BLOCK_BYTES, in_blocks};
use crate::debezium::Change;
use crate::lines::Lines;
use crate::notes::Notes;
use crate::text::{Context, TakeRow};
use crate::value::{Value, quoted};

/// How a spreadsheet's last row may begin.
const TOTALS: [&str; 8] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "summe",
    "gesamt",
    "totale",
];

pub(crate) fn read(
    input: &Input,
    layout: &Layout,
    context: &Context,
    notes: &mut Notes,
    take: TakeRow,
) -> Result<()> {
    let options = &context.options;
    let mut lines = Lines::open(input, options.encoding)?;
    lines.skip(layout.skipped_lines)?;
    if layout.has_header {
        Record::default().read(&mut lines, layout.dialect)?;
    }
    let file = File {
        input,
        layout,
        context,
        cells: Cells::all(layout, context),
    };
    let mut waiting = VecDeque::new();
    let read = |block: &mut Block| file.fill(block, &mut lines, &mut waiting);
    in_blocks(read, (notes, take), |block, turn| {
        let (records, mut own_notes) = (&block.records[..block.len], Notes::default());
        let rows = Vec::from_iter(records.iter().map(|it| file.row(it, &mut own_notes)));
        turn.take(|(notes, take)| {
            notes.add_all(&block.notes);
            notes.add_all(&own_notes);
            (records.iter().zip(&rows)).try_for_each(|(record, row)| {
                take(record.line, row.as_ref().map_err(Error::clone)?, notes)
            })
        });
    })
}

#[derive(Default)]
struct Block {
    /// Those from `len` on are spare.
    records: Vec<Record>,
    len: usize,
    notes: Notes,
}

fn is_total(text: &str) -> bool {
    let word = text.trim().trim_end_matches(':');
    TOTALS.iter().any(|it| it.eq_ignore_ascii_case(word))
}

struct File<'a> {
    input: &'a Input,
    layout: &'a Layout,
    context: &'a Context,
    cells: Vec<Cells<'a>>,
}

impl File<'_> {
    /// False at the end of the file. A record is `waiting` until it is known to be neither the last
    /// nor of the footer.
    fn fill(
        &self,
        block: &mut Block,
        lines: &mut Lines,
        waiting: &mut VecDeque<Record>,
    ) -> Result<bool> {
        let (footer, mut bytes) = (self.context.options.skip_footer, 0);
        block.len = 0;
        block.records.retain(|it| it.bytes() < BLOCK_BYTES / 8);
        while bytes < BLOCK_BYTES {
            if block.records.len() == block.len {
                block.records.push(Record::default());
            }
            let spare = &mut block.records[block.len];
            let is_read = spare.read(lines, self.layout.dialect)?;
            if is_read && self.leaves_out(spare, &mut block.notes) {
                continue;
            }
            if is_read {
                waiting.push_back(std::mem::take(spare));
            }
            if waiting.len() > usize::from(footer.unwrap_or(0)) + usize::from(is_read)
                && let Some(record) = waiting.pop_front()
            {
                if !is_read && footer.is_none() {
                    self.check_not_totals(&record)?;
                }
                bytes += record.bytes();
                *spare = record;
                block.len += 1;
            }
            if !is_read {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the record is blank, or repeats the header. Quotes that its writer did not need
    /// show that it is a row.
    fn leaves_out(&self, record: &Record, notes: &mut Notes) -> bool {
        let (layout, fields) = (self.layout, record.fields());
        let has_quotes = || fields.clone().any(|it| it.is_quoted);
        let is_like_row = record.len() == layout.width;
        let topic = if record.is_blank() {
            let has_text = || has_quotes() && !layout.quotes_all;
            if is_like_row && (self.context.options.exact_text || has_text()) {
                return false;
            }
            "left out the rows that have no value; --exact-text loads them"
        } else if layout.has_header
            && record.len() > 1
            && (fields.clone().map(|it| it.text.trim())).eq(&layout.names)
            && (layout.quotes_text || !fields.clone().all(|it| it.is_quoted))
        {
            "left out a repeat of the header"
        } else {
            return false;
        };
        if is_like_row || record.len() > 1 {
            notes.add(format_args!("{}, line {}", self.input, record.line), topic);
        }
        true
    }

    fn check_not_totals(&self, last: &Record) -> Result<()> {
        let first = last.fields().find(|it| !it.is_empty());
        match first.filter(|it| !it.is_quoted || self.layout.quotes_text) {
            Some(first) if last.len() > 1 && is_total(first.text) => Err(self.input.at_line(
                last.line,
                format!(
                    "the last row begins with {} and may be of totals: give --skip-footer 1 to \
                     leave it out, or --skip-footer 0 to load it",
                    quoted(first.text.trim())
                ),
            )),
            _ => Ok(()),
        }
    }

    fn row<'r>(&'r self, record: &'r Record, notes: &mut Notes) -> Result<Change<'r>> {
        let (input, layout) = (self.input, self.layout);
        if record.len() != layout.width {
            return Err(input.at_line(
                record.line,
                format!(
                    "the rows have {} fields, but this one has {}. Put quotes around a value that \
                 holds {:?}; --delimiter names another delimiter, and --skip-footer leaves out \
                 last lines",
                    layout.width,
                    record.len(),
                    layout.dialect.delimiter
                ),
            ));
        }
        let mut row = Vec::with_capacity(record.len());
        for (place, field) in record.fields().enumerate() {
            let name = layout.names.get(place).map_or("", String::as_str);
            if record.is_ascii && field.is_bare() && !name.is_empty() {
                row.push((name.into(), Value::Cell(field.text.into())));
                continue;
            }
            if name.is_empty() && (field.is_empty() || self.context.options.ignore_unknown) {
                continue;
            }
            if name.is_empty() {
                return Err(input.at_line(record.line, format!(
                    "field {}, {}, has no name in the header: give --ignore-unknown to leave it \
                     out, or name the columns with --columns and --skip-lines",
                    place + 1,
                    quoted(field.text)
                )));
            }
            let here = format_args!("{input}, line {}, column {name}", record.line);
            let value = self.cells[place].value(field, |topic| notes.add(here, topic));
            let value = value.map_err(|cause| Error::invalid(cause).context(here))?;
            row.push((name.into(), value));
        }
        Ok(Change::whole(row))
    }
}
