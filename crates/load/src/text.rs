//! The rows of a text file, in any of the formats.

use grebe_base::Result;

use crate::debezium::Change;
use crate::delimited::{self, Layout};
use crate::folders::Folder;
use crate::json::parse_json;
use crate::lines::Lines;
use crate::notes::Notes;
use crate::options::Format;
use crate::value::Value;
use crate::{Input, Options, Target, debezium};

/// Is given each row, with the line that it starts on.
pub(crate) type TakeRow<'a> = &'a mut dyn FnMut(u64, &Change, &mut Notes) -> Result<()>;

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
        let mut lines = Lines::open(input, options.encoding)?;
        lines.skip(options.skip_lines.unwrap_or(0))?;
        loop {
            let number = lines.number + 1;
            let Some(line) = lines.next()? else {
                return Ok(());
            };
            if line.trim().is_empty() {
                continue;
            }
            let here = |cause: String| input.at_line(number, cause);
            let value = parse_json(line.trim_end())
                .map_err(|cause| here(format!("{cause}{}", advice(line))))?;
            match value {
                event if options.is_debezium() => {
                    if context.target.columns.is_none() && debezium::lacks_schema(&event) {
                        notes.add(
                            input,
                            "the events have no schema, so a date may stay a number and a \
                             decimal base64: --column-type says what they are",
                        );
                    }
                    for change in events.changes(event, context).map_err(here)? {
                        take(number, &change, notes)?;
                    }
                }
                event if options.format.is_none() && debezium::is_event(&event) => {
                    return Err(here(
                        "this looks like a Debezium event: give --format debezium to apply it, or \
                         --format jsonl to load it as a row"
                            .to_owned(),
                    ));
                }
                Value::Object(row) if row.is_empty() => {}
                Value::Object(row) => take(number, &Change::whole(row), notes)?,
                _ => return Err(here(format!("it is not a JSON object{}", advice(line)))),
            }
        }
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
