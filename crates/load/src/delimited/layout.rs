//! Finds a file's delimiter and header from its first records.

use std::cmp::Reverse;

use arrow::datatypes::Fields;
use grebe_base::{Error, Result};

use super::records::{Dialect, Field, Record};
use crate::Input;
use crate::lines::Lines;
use crate::names::find_name;
use crate::options::{Format, Mark};
use crate::scalars::{Number, Time};
use crate::text::Context;
use crate::value::quoted;

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
const SAMPLE_RECORDS: usize = 100;
const SAMPLE_BYTES: usize = 1 << 20;
/// A title has one field, and a line such as `Exported:,2024-01-31` two.
const MAX_TITLE_FIELDS: usize = 2;

pub(crate) struct Layout {
    pub(super) dialect: Dialect,
    /// The lines before the header, or before the first row if there is none.
    pub(super) skipped_lines: u64,
    pub(super) has_header: bool,
    pub has_title: bool,
    /// Empty for a column without one.
    pub names: Vec<String>,
    /// The names, with any spaces around them.
    pub(super) headings: Vec<String>,
    /// How many fields each row has.
    pub(super) width: usize,
    /// Its writer cannot tell NULL from the empty string.
    pub(super) quotes_all: bool,
    /// Its writer puts any text in quotes, so they say nothing of one value.
    pub(super) quotes_text: bool,
}

/// The first records that are not blank, as one delimiter divides them.
struct Sample {
    dialect: Dialect,
    records: Vec<Record>,
    /// What ended it early.
    error: Option<Error>,
}

impl Layout {
    pub fn find(input: &Input, format: Format, context: &Context) -> Result<Self> {
        let options = &context.options;
        let (stated, skipped) = stated_delimiter(input, context)?;
        let delimiters = match options.delimiter.or(stated) {
            Some(delimiter) => vec![delimiter],
            None if format == Format::Tsv => vec!['\t', ',', ';', '|'],
            None => DELIMITERS.to_vec(),
        };
        let take = |delimiter| Sample::take(input, context, delimiter, skipped);
        let mut samples = delimiters
            .into_iter()
            .map(take)
            .collect::<Result<Vec<_>>>()?;
        if samples.iter().all(|it| it.records.is_empty()) && options.columns.is_empty() {
            let empty = || Error::invalid(format!("{input} is empty: it has no header"));
            return Err(samples.swap_remove(0).error.unwrap_or_else(empty));
        }
        if !options.columns.is_empty() {
            let fits = |it: &&Sample| {
                it.records
                    .first()
                    .is_some_and(|it| it.len() == options.columns.len())
            };
            let sample = samples.iter().find(fits).unwrap_or(&samples[0]);
            return Ok(sample.layout(options.columns.clone(), skipped, &sample.records));
        }
        let searched = if options.skip_lines.is_some() {
            1
        } else {
            SAMPLE_RECORDS
        };
        let (sample, header) = match &context.target.columns {
            Some(columns) => by_known_names(input, context, &samples, columns, searched)?,
            None => by_shape(input, &samples, searched, format)?,
        };
        let (record, rows) = (&sample.records[header], &sample.records[header + 1..]);
        let names = record.fields().map(|it| it.text.trim().to_owned());
        let layout = sample.layout(names.collect(), record.line - 1, rows);
        let quotes_text = record.fields().all(|it| it.is_quoted);
        Ok(Self {
            headings: record.fields().map(|it| it.text.to_owned()).collect(),
            quotes_text,
            has_header: true,
            has_title: header > 0,
            quotes_all: layout.quotes_all && quotes_text,
            ..layout
        })
    }

    pub fn first_line(&self) -> u64 {
        self.skipped_lines + 1
    }

    /// Spreadsheets separate with semicolons where a comma is the decimal mark.
    pub fn suggests_decimal_comma(&self) -> bool {
        self.dialect.delimiter == ';'
    }
}

/// Excel's first line `sep=;`, and how many lines are to be skipped, that one included.
fn stated_delimiter(input: &Input, context: &Context) -> Result<(Option<char>, u64)> {
    let skipped = context.options.skip_lines.unwrap_or(0);
    let mut lines = Lines::open(input, context.options.encoding)?;
    let first = lines
        .next()?
        .unwrap_or_default()
        .trim_matches(['\r', '\n', '"']);
    let stated = first.strip_prefix("sep=").and_then(|it| it.parse().ok());
    Ok((stated, skipped.max(stated.is_some().into())))
}

impl Sample {
    fn take(input: &Input, context: &Context, delimiter: char, skipped: u64) -> Result<Self> {
        let has_quotes = !context.options.no_quotes;
        let dialect = Dialect {
            delimiter,
            has_quotes,
        };
        let mut lines = Lines::open(input, context.options.encoding)?;
        lines.skip(skipped)?;
        let (mut records, mut bytes, mut error) = (Vec::new(), 0, None);
        while records.len() < SAMPLE_RECORDS && bytes < SAMPLE_BYTES && error.is_none() {
            let mut record = Record::default();
            match record.read(&mut lines, dialect) {
                Ok(true) if record.is_blank() => {}
                Ok(true) => {
                    bytes += record.fields().map(|it| it.text.len() + 1).sum::<usize>();
                    records.push(record);
                }
                Ok(false) => break,
                Err(cause) => error = Some(cause),
            }
        }
        Ok(Self {
            dialect,
            records,
            error,
        })
    }

    fn layout(&self, names: Vec<String>, skipped_lines: u64, rows: &[Record]) -> Layout {
        // A delimiter may end the header's line and not the rows', or the other way round.
        let named = names
            .iter()
            .rposition(|it| !it.is_empty())
            .map_or(0, |it| it + 1);
        let only_pads = |width: &usize| {
            let pads = |row: &Record| {
                row.len() == *width && row.fields().skip(named).all(|it| it.is_empty())
            };
            *width >= named && rows.iter().all(pads)
        };
        Layout {
            dialect: self.dialect,
            skipped_lines,
            has_header: false,
            has_title: false,
            width: rows
                .first()
                .map(Record::len)
                .filter(only_pads)
                .unwrap_or(names.len()),
            quotes_all: names.len() > 1
                && rows.iter().flat_map(Record::fields).all(|it| it.is_quoted),
            quotes_text: true,
            headings: names.clone(),
            names,
        }
    }

    /// The first record that is too full for a title.
    fn likely_header(&self, searched: usize) -> Option<usize> {
        let fullest = self.records.iter().map(Record::filled).max()?;
        let is_title = |it: &Record| it.filled() <= MAX_TITLE_FIELDS && it.filled() < fullest;
        let header = self.records.iter().position(|it| !is_title(it))?;
        // Then the first is no title, but a header that leaves a column unnamed.
        let is_row = self.records[header].fields().any(|it| is_value(&it))
            && self.records[header].len() == self.records[0].len();
        Some(if searched == 1 || is_row { 0 } else { header })
    }

    /// Why the record at `header` may be none.
    fn doubt(&self, header: usize) -> Option<String> {
        let (record, rows) = (&self.records[header], &self.records[header + 1..]);
        if let Some((place, field)) = record.fields().enumerate().find(|(_, it)| is_value(it)) {
            return Some(format!(
                "field {}, {}, is no name",
                place + 1,
                quoted(field.text)
            ));
        }
        let title = self.records[..header].last()?;
        let stands_apart = title.line + 1 < record.line;
        let has_typed_rows = rows.iter().any(|row| row.fields().any(|it| is_value(&it)));
        (!stands_apart && !has_typed_rows).then(|| format!("line {} may be it too", title.line))
    }
}

pub(super) fn is_value(field: &Field) -> bool {
    let text = field.text.trim();
    let is_number = |mark| Number::parse(text, mark).is_some();
    is_number(Mark::Point) || is_number(Mark::Comma) || Time::parse(text).is_some()
}

fn no_header(input: &Input, line: u64, doubt: &str) -> Error {
    input.at_line(
        line,
        format!(
            "cannot tell whether this is the header: {doubt}. Give --skip-lines with the number of \
         lines above the header, --columns if there is none, or --delimiter"
        ),
    )
}

/// The header is the record that names the most of the table's columns.
fn by_known_names<'a>(
    input: &Input,
    context: &Context,
    samples: &'a [Sample],
    columns: &Fields,
    searched: usize,
) -> Result<(&'a Sample, usize)> {
    let names = || columns.iter().map(|it| it.name().as_str());
    let is_known =
        |field: &Field| find_name(context.options.renamed(field.text.trim()), names()).is_some();
    let mut found = Vec::new();
    for sample in samples {
        for (place, record) in sample.records.iter().enumerate().take(searched) {
            found.push((record.fields().filter(is_known).count(), sample, place));
            if found.last().is_some_and(|it| it.0 == record.len()) {
                break;
            }
        }
    }
    let best = found
        .into_iter()
        .min_by_key(|(known, _, place)| (Reverse(*known), *place));
    let Some((1.., sample, header)) = best else {
        if let Some(error) = samples
            .iter()
            .find(|it| it.records.is_empty())
            .and_then(|it| it.error.clone())
        {
            return Err(error);
        }
        let known = names().collect::<Vec<_>>().join(", ");
        let doubt = format!("it names none of the table's columns ({known})");
        let line = samples
            .iter()
            .find_map(|it| it.records.first())
            .map_or(1, |it| it.line);
        return Err(no_header(input, line, &doubt));
    };
    let record = &sample.records[header];
    if let Some(field) = record
        .fields()
        .find(|it| searched > 1 && is_value(it) && !is_known(it))
    {
        return Err(no_header(
            input,
            record.line,
            &format!("{} is no name", quoted(field.text)),
        ));
    }
    let may_be_row =
        |it: &&Record| it.filled() > MAX_TITLE_FIELDS || it.filled() >= record.filled();
    let is_padded_like_row = |it: &&Record| {
        it.len() == record.len() && it.fields().next().is_some_and(|it| is_value(&it))
    };
    match sample.records[..header].iter().find(|it| may_be_row(it) || is_padded_like_row(it)) {
        Some(above) => Err(input.at_line(above.line, format!(
            "this may be a row, but the header is on line {}: give --skip-lines {} to leave out \
             what is above that",
            record.line,
            record.line - 1
        ))),
        None => Ok((sample, header)),
    }
}

/// The delimiter is the one that gives a header, and rows as wide as that.
fn by_shape<'a>(
    input: &Input,
    samples: &'a [Sample],
    searched: usize,
    format: Format,
) -> Result<(&'a Sample, usize)> {
    let mut found = Vec::new();
    for sample in samples {
        let Some(header) = sample.likely_header(searched) else {
            continue;
        };
        let (record, rows) = (&sample.records[header], &sample.records[header + 1..]);
        let even = rows
            .iter()
            .filter(|row| row.len() > 1 && row.len().abs_diff(record.len()) <= 1)
            .count();
        // A character that only some values hold divides nothing, unless the first line has it.
        if record.len() > 1 && (header == 0 || 2 * even >= rows.len()) {
            let is_sound =
                sample.error.is_none() && even == rows.len() && sample.doubt(header).is_none();
            found.push(((!is_sound, record.line), sample, header));
        }
    }
    found.sort_by_key(|(rank, ..)| *rank);
    let is_stated = |sample: &Sample| format == Format::Tsv && sample.dialect.delimiter == '\t';
    let (sample, header) = match found[..] {
        [(rank, one, _), (same, other, _), ..] if rank == same && !is_stated(one) => {
            return Err(input.at_line(
                rank.1,
                format!(
                    "both {:?} and {:?} could separate its fields: give --delimiter",
                    one.dialect.delimiter, other.dialect.delimiter
                ),
            ));
        }
        [(_, sample, header), ..] => (sample, header),
        [] => (
            samples
                .iter()
                .find(|it| !it.records.is_empty())
                .unwrap_or(&samples[0]),
            0,
        ),
    };
    match sample.doubt(header).filter(|_| searched > 1) {
        Some(doubt) => Err(no_header(input, sample.records[header].line, &doubt)),
        None => Ok((sample, header)),
    }
}
