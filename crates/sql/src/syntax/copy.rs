//! `COPY (query) TO 'location' (FORMAT …)`.

use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Error, Result};
use grebe_load::OutputFormat;

use super::Statement;
use super::parser::{Reader, syntax_error};
use crate::error::unsupported;
use crate::plan::select_from;

pub(crate) struct CopyTo {
    pub location: String,
    pub format: OutputFormat,
    pub has_header: bool,
    pub overwrite: bool,
}

impl Reader<'_> {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        let query = match self.at_query() {
            true => self.query()?,
            false => Box::new(select_from(
                self.parser.parse_object_name(false).map_err(syntax_error)?,
            )?),
        };
        self.refuse(&[(
            "from",
            "COPY FROM (use grebe load, or a table USING parquet)",
        )])?;
        self.expect("to")?;
        let location = self.text()?;
        let ending = location.rsplit_once('.').map(|(_, ending)| ending);
        let (mut format, mut has_header, mut overwrite) =
            (ending.and_then(format_named), true, false);
        if self.take("with") || self.at_symbol(&Token::LParen) {
            self.list(|reader| {
                match &*reader.name()?.to_ascii_lowercase() {
                    "format" => {
                        let name = reader.text().or_else(|_| reader.name())?;
                        let unknown = || {
                            Error::invalid(format!("FORMAT is parquet, csv or json, not {name}"))
                        };
                        format = Some(format_named(&name).ok_or_else(unknown)?);
                    }
                    "header" => has_header = reader.switch(),
                    "overwrite" => overwrite = reader.switch(),
                    other => return Err(unsupported(format_args!("the option {other} of COPY"))),
                }
                Ok(())
            })?;
        }
        let format = format.ok_or_else(|| {
            Error::invalid(
                "COPY needs (FORMAT parquet), csv or json, or a file name with such an ending",
            )
        })?;
        Ok(Statement::Copy(
            CopyTo {
                location,
                format,
                has_header,
                overwrite,
            },
            query,
        ))
    }

    /// An option without a value is on.
    fn switch(&mut self) -> bool {
        self.take("true") || !self.take("false")
    }
}

fn format_named(name: &str) -> Option<OutputFormat> {
    match &*name.to_ascii_lowercase() {
        "parquet" => Some(OutputFormat::Parquet),
        "csv" => Some(OutputFormat::Csv),
        "json" | "jsonl" | "ndjson" => Some(OutputFormat::Json),
        _ => None,
    }
}
