//! The rows of a text file, in any of the formats.

use std::ops::Range;

use grebe_base::Result;

use crate::blocks::{BLOCK_BYTES, in_blocks};
use crate::debezium::Change;
use crate::delimited::{self, Layout};
use crate::elements::Elements;
use crate::folders::Folder;
use crate::json::parse_json;
use crate::lines::Lines;
use crate::notes::Notes;
use crate::options::Format;
use crate::value::Value;
use crate::{Input, Options, Target, debezium, messages};

/// Is given each row, with the line that it starts on.
pub(crate) type TakeRow<'a> = &'a mut (dyn FnMut(u64, &Change, &mut Notes) -> Result<()> + Send);

pub(crate) struct Context {
    pub options: Options,
    pub target: Target,
    pub folders: Vec<Folder>,
}

impl Context {
    /// Whether `--null` names it.
    pub fn is_null(&self, value: &Value) -> bool {
        match value.plain() {
            Value::Null => true,
            Value::Cell(text) | Value::String(text) => {
                self.options.null.iter().any(|it| it == text)
            }
            _ => false,
        }
    }
}

pub(crate) struct TextFile {
    pub input: Input,
    /// `None` for JSON.
    pub layout: Option<Layout>,
}

impl TextFile {
    pub fn open(input: Input, format: Format, context: &Context) -> Result<Self> {
        let is_delimited = matches!(format, Format::Csv | Format::Tsv);
        let layout = is_delimited
            .then(|| Layout::find(&input, format, context))
            .transpose()?;
        Ok(Self { input, layout })
    }

    pub fn read(
        &self,
        context: &Context,
        events: &mut debezium::Stream,
        notes: &mut Notes,
        take: TakeRow,
    ) -> Result<()> {
        let (input, options) = (&self.input, &context.options);
        if let Some(layout) = &self.layout {
            return delimited::read(input, layout, context, notes, take);
        }
        if let Some(messages) = input.messages() {
            return messages::read(input, messages, context, events, notes, take);
        }
        let mut lines = Lines::open(input, options.encoding)?;
        lines.skip(options.skip_lines.unwrap_or(0))?;
        let start = lines
            .peek()?
            .trim_start_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
        let spans_lines =
            start.starts_with('[') || start.lines().next().is_some_and(|it| it.trim_end() == "{");
        let mut elements = spans_lines.then(|| Elements::after(&lines));
        let read = |block: &mut JsonBlock| block.fill(&mut lines, elements.as_mut());
        in_blocks(read, (events, notes, take), |block, turn| {
            let mut parsed = block.lines().map(|it| (it, parse_json(it.1.trim_end())));
            // The values of a long line may take all the memory that a file is allowed.
            let early = Vec::from_iter(parsed.by_ref().take(block.short_lines()));
            turn.take(|(events, notes, take)| {
                early
                    .into_iter()
                    .chain(parsed)
                    .try_for_each(|(line, value)| {
                        self.give(line, value, context, events, notes, take)
                    })
            });
        })
    }

    fn give(
        &self,
        (number, line): (u64, &str),
        parsed: Result<Value, String>,
        context: &Context,
        events: &mut debezium::Stream,
        notes: &mut Notes,
        take: TakeRow,
    ) -> Result<()> {
        let (input, options) = (&self.input, &context.options);
        let here = |cause: String| input.at_line(number, cause);
        match parsed.map_err(|cause| here(format!("{cause}{}", advice(line))))? {
            mut event if options.is_debezium() => {
                if context.target.columns.is_none() && debezium::lacks_schema(&event) {
                    notes.add(
                        input,
                        "the events have no schema, so a date may stay a number and a decimal \
                         base64: --column-type says what they are",
                    );
                }
                let schema = debezium::unwrap(&mut event);
                let changes = events.changes(event, &schema, context).map_err(here)?;
                (changes.iter()).try_for_each(|change| take(number, change, notes))
            }
            event if options.format.is_none() && debezium::is_event(&event) => Err(here(
                "this looks like a Debezium event: give --format debezium to apply it, or \
                 --format jsonl to load it as a row"
                    .to_owned(),
            )),
            Value::Object(row) if row.is_empty() => Ok(()),
            Value::Object(row) => take(number, &Change::whole(row), notes),
            _ => Err(here(format!("it is not a JSON object{}", advice(line)))),
        }
    }
}

#[derive(Default)]
struct JsonBlock {
    text: String,
    /// The number of each line that is not blank, and where it is in `text`.
    lines: Vec<(u64, Range<usize>)>,
}

impl JsonBlock {
    /// False at the end of the file.
    fn fill(&mut self, lines: &mut Lines, mut elements: Option<&mut Elements>) -> Result<bool> {
        self.text.clear();
        self.lines.clear();
        while self.text.len() < BLOCK_BYTES {
            let number = lines.number + 1;
            let has_more = match &mut elements {
                Some(elements) => {
                    elements.read(lines, |number, object| self.push(number, object))?
                }
                None => lines.next()?.map(|line| self.push(number, line)).is_some(),
            };
            if !has_more {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn push(&mut self, number: u64, line: &str) {
        if !line.trim().is_empty() {
            self.lines
                .push((number, self.text.len()..self.text.len() + line.len()));
            self.text.push_str(line);
        }
    }

    fn lines(&self) -> impl Iterator<Item = (u64, &str)> {
        (self.lines.iter()).map(|(number, range)| (*number, &self.text[range.clone()]))
    }

    /// Those before the first long one.
    fn short_lines(&self) -> usize {
        self.lines
            .iter()
            .take_while(|(_, range)| range.end <= 2 * BLOCK_BYTES)
            .count()
    }
}

fn advice(line: &str) -> &'static str {
    match line.trim() {
        "{" => ". Each object must be on one line, as `jq -c .` writes them",
        line if line.starts_with('[') => {
            ". Each line must be one object, as `jq -c '.[]'` writes them"
        }
        line if !line.starts_with('{') => ". --skip-lines leaves out lines at the top",
        _ => "",
    }
}
