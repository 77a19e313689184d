//! Tables for people to read.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use super::formatters;
use crate::failure::Result;

/// Rows that are measured before any is printed. Later ones can only widen the columns.
const PAGE_ROWS: usize = 1000;
/// A longer value sticks out of its row, rather than pad all the others.
const WIDEST_COLUMN: usize = 200;

struct Column {
    is_numeric: bool,
    width: usize,
}

pub struct Table {
    columns: Vec<Column>,
    /// Until it is printed.
    header: Option<Vec<String>>,
    page: Vec<Vec<String>>,
    /// A table that is wider is printed as records, with a line for each value.
    most_width: Option<usize>,
    records_printed: usize,
}

impl Table {
    pub fn of(schema: &Schema) -> Self {
        let fields = schema.fields().iter();
        Self::new(fields.map(|field| (field.name().as_str(), field.data_type().is_numeric())))
    }

    /// Takes the name of each column, and whether it holds numbers.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, bool)>) -> Self {
        let columns = columns.into_iter().map(|(name, is_numeric)| {
            (
                name.to_owned(),
                Column {
                    is_numeric,
                    width: 0,
                },
            )
        });
        let (names, columns) = columns.unzip();
        let mut table = Self {
            columns,
            header: None,
            page: Vec::new(),
            most_width: None,
            records_printed: 0,
        };
        table.header = Some(table.measure(names));
        table
    }

    pub fn within(self, most_width: Option<usize>) -> Self {
        Self { most_width, ..self }
    }

    pub fn push_batch(&mut self, out: &mut impl Write, batch: &RecordBatch) -> Result<()> {
        let formatters = formatters(batch)?;
        for row in 0..batch.num_rows() {
            self.push(
                out,
                formatters
                    .iter()
                    .map(|column| column.value(row).to_string())
                    .collect(),
            )?;
        }
        Ok(())
    }

    pub fn push(&mut self, out: &mut impl Write, row: Vec<String>) -> io::Result<()> {
        let row = self.measure(row);
        self.page.push(row);
        if self.page.len() >= PAGE_ROWS {
            self.write_page(out)?;
        }
        Ok(())
    }

    pub fn finish(mut self, out: &mut impl Write) -> io::Result<()> {
        self.write_page(out)?;
        if self.records_printed > 0 {
            return Ok(());
        }
        self.write_rule(out, ["└", "┴", "┘"])
    }

    fn measure(&mut self, row: Vec<String>) -> Vec<String> {
        let row: Vec<_> = row.into_iter().map(printable).collect();
        for (column, cell) in self.columns.iter_mut().zip(&row) {
            let widest = cell.lines().map(str::width).max().unwrap_or(0);
            column.width = column.width.max(widest.min(WIDEST_COLUMN));
        }
        row
    }

    fn write_records(&mut self, out: &mut impl Write) -> io::Result<()> {
        let names = self.header.as_deref().unwrap_or_default();
        let width = names.iter().map(|it| it.width()).max().unwrap_or(0);
        for row in std::mem::take(&mut self.page) {
            self.records_printed += 1;
            writeln!(out, "── row {} ──", self.records_printed)?;
            for (name, value) in names.iter().zip(row) {
                let value = value.replace('\n', &format!("\n{:width$} │ ", ""));
                writeln!(out, "{name}{:1$} │ {value}", "", width - name.width())?;
            }
        }
        Ok(())
    }

    fn write_page(&mut self, out: &mut impl Write) -> io::Result<()> {
        let width = 1 + self.columns.iter().map(|it| it.width + 3).sum::<usize>();
        let is_too_wide =
            self.most_width.is_some_and(|most| width > most) && self.columns.len() > 1;
        if self.records_printed > 0
            || (is_too_wide && self.header.is_some() && !self.page.is_empty())
        {
            return self.write_records(out);
        }
        if let Some(header) = self.header.take() {
            self.write_rule(out, ["┌", "┬", "┐"])?;
            self.write_row(out, &header)?;
            self.write_rule(out, ["├", "┼", "┤"])?;
        }
        std::mem::take(&mut self.page)
            .iter()
            .try_for_each(|row| self.write_row(out, row))
    }

    fn write_rule(&self, out: &mut impl Write, [left, middle, right]: [&str; 3]) -> io::Result<()> {
        let dashes: Vec<_> = self
            .columns
            .iter()
            .map(|column| "─".repeat(column.width + 2))
            .collect();
        writeln!(out, "{left}{}{right}", dashes.join(middle))
    }

    fn write_row(&self, out: &mut impl Write, row: &[String]) -> io::Result<()> {
        let height = row
            .iter()
            .map(|cell| cell.lines().count())
            .fold(1, usize::max);
        let mut cells: Vec<_> = row.iter().map(|cell| cell.lines()).collect();
        for _ in 0..height {
            for (column, lines) in self.columns.iter().zip(&mut cells) {
                let text = lines.next().unwrap_or("");
                let gap = column.width.saturating_sub(text.width());
                match column.is_numeric {
                    true => write!(out, "│ {:gap$}{text} ", "")?,
                    false => write!(out, "│ {text}{:gap$} ", "")?,
                }
            }
            writeln!(out, "│")?;
        }
        Ok(())
    }
}

/// Spells out control characters, with which a value could take over the terminal.
fn printable(text: String) -> String {
    let is_hidden = |letter: char| letter.is_control() && letter != '\n';
    if !text.contains(is_hidden) {
        return text;
    }
    let spell = |letter: char| match is_hidden(letter) {
        true => letter.escape_default().to_string(),
        false => letter.to_string(),
    };
    text.chars().map(spell).collect()
}
