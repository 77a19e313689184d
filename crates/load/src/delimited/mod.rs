//! CSV and TSV.

mod layout;
mod records;

use std::collections::VecDeque;

use grebe_base::Result;

pub(crate) use self::layout::Layout;
use self::records::{Field, Record};
use crate::lines::Lines;
use crate::notes::Notes;
use crate::text::TakeRow;
use crate::value::{Value, quoted};
use crate::{Input, Options};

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
    options: &Options,
    notes: &mut Notes,
    take: TakeRow,
) -> Result<()> {
    let mut lines = Lines::open(input, options.encoding)?;
    lines.skip(layout.skipped_lines)?;
    let mut spare = Record::default();
    if layout.has_header {
        spare.read(&mut lines, layout.dialect)?;
    }
    let footer = usize::from(options.skip_footer.unwrap_or(0));
    // A record waits here until it is known to be neither the last nor of the footer.
    let mut waiting = VecDeque::new();
    while spare.read(&mut lines, layout.dialect)? {
        if spare.is_blank() {
            if spare.len() > 1 {
                notes.add(
                    format_args!("{input}, line {}", spare.line),
                    "left out the rows that have no value",
                );
            }
            continue;
        }
        let is_header = (spare.fields().map(|it| it.text.trim())).eq(&layout.names);
        if layout.has_header && spare.len() > 1 && is_header {
            notes.add(
                format_args!("{input}, line {}", spare.line),
                "left out a repeat of the header",
            );
            continue;
        }
        waiting.push_back(std::mem::take(&mut spare));
        if waiting.len() > footer + 1
            && let Some(record) = waiting.pop_front()
        {
            give(input, layout, options, &record, notes, take)?;
            spare = record;
        }
    }
    if waiting.len() > footer
        && let Some(last) = waiting.front()
    {
        if options.skip_footer.is_none() {
            check_not_totals(input, last)?;
        }
        give(input, layout, options, last, notes, take)?;
    }
    Ok(())
}

fn check_not_totals(input: &Input, last: &Record) -> Result<()> {
    let first = last
        .fields()
        .find(|it| !it.is_empty())
        .map_or("", |it| it.text.trim());
    if last.len() > 1 && TOTALS.contains(&first.trim_end_matches(':').to_lowercase().as_str()) {
        return Err(input.at_line(last.line, format!(
            "the last row begins with {} and may be of totals: give --skip-footer 1 to leave it \
             out, or --skip-footer 0 to load it",
            quoted(first)
        )));
    }
    Ok(())
}

fn give(
    input: &Input,
    layout: &Layout,
    options: &Options,
    record: &Record,
    notes: &mut Notes,
    take: TakeRow,
) -> Result<()> {
    if record.len() != layout.width {
        return Err(input.at_line(record.line, format!(
            "the rows have {} fields, but this one has {}. Put quotes around a value that holds \
             {:?}; --delimiter names another delimiter, and --skip-footer leaves out last lines",
            layout.width,
            record.len(),
            layout.dialect.delimiter
        )));
    }
    let mut row = Vec::with_capacity(record.len());
    for (place, field) in record.fields().enumerate() {
        let name = layout.names.get(place).map_or("", String::as_str);
        if name.is_empty() && (field.is_empty() || options.ignore_unknown) {
            continue;
        }
        if name.is_empty() {
            return Err(input.at_line(record.line, format!(
                "field {}, {}, has no name in the header: give --ignore-unknown to leave it out, \
                 or name the columns with --columns and --skip-lines",
                place + 1,
                quoted(field.text)
            )));
        }
        let value = value_of(field, layout, options);
        if let Value::Cell(text) = &value
            && text.len() < field.text.len()
        {
            let place = format_args!("{input}, line {}, column {name}", record.line);
            notes.add(
                place,
                "dropped the spaces around values without quotes; --exact-text keeps them",
            );
        }
        row.push((name.into(), value));
    }
    take(record.line, &row, notes)
}

fn value_of<'a>(field: Field<'a>, layout: &Layout, options: &Options) -> Value<'a> {
    let tidies = !options.exact_text;
    let text = match field.is_quoted || !tidies {
        true => field.text,
        false => field.text.trim_matches([' ', '\t']),
    };
    let is_null = match field.is_quoted {
        true => tidies && layout.quotes_all && text.is_empty(),
        false => text.is_empty() || (tidies && text == "\\N"),
    };
    if is_null {
        Value::Null
    } else {
        Value::Cell(text.into())
    }
}
