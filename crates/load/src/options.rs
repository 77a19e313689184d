//! The flags that say how to read a file. Their comments are the text of `--help`.

use arrow::array::timezone::Tz;
use arrow::datatypes::DataType;
use clap::ValueEnum;
use clap::builder::BoolishValueParser;
use encoding_rs::Encoding;
use grebe_base::{Error, Result};

use crate::folders::Folder;
use crate::names::find_name;
use crate::types::parse_type;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Reading the files")]
pub struct Options {
    /// The files' format [default: by each file's name and content]
    #[arg(long, env = "GREBE_LOAD_FORMAT", ignore_case = true)]
    pub(crate) format: Option<Format>,
    /// Leave out the columns that the table lacks
    #[arg(long, env = "GREBE_IGNORE_UNKNOWN", value_parser = BoolishValueParser::new())]
    pub(crate) ignore_unknown: bool,
    /// Take no columns from folders such as day=2024-01-31 in the files' paths
    #[arg(long, env = "GREBE_IGNORE_FOLDERS", value_parser = BoolishValueParser::new())]
    pub(crate) ignore_folders: bool,
    /// Load a column of the files into one of another name (repeatable)
    #[arg(long, env = "GREBE_RENAME", value_name = "FROM=TO", value_parser = parse_rename)]
    pub(crate) rename: Vec<(String, String)>,
    /// The SQL type of a new column, in place of the inferred one (repeatable)
    #[arg(long, env = "GREBE_COLUMN_TYPE", value_name = "COL=TYPE", value_parser = parse_column_type)]
    pub(crate) column_type: Vec<(String, DataType)>,
    /// The encoding of text without a byte-order mark, such as windows-1252 [default: UTF-8]
    #[arg(long, env = "GREBE_ENCODING", value_name = "NAME", value_parser = parse_encoding)]
    pub(crate) encoding: Option<&'static Encoding>,
    /// What separates fields: one character, or `tab` [default: one of , ; | and tab]
    #[arg(long, env = "GREBE_DELIMITER", value_name = "CHAR", value_parser = parse_delimiter)]
    pub(crate) delimiter: Option<char>,
    /// Read " as any other character
    #[arg(long, env = "GREBE_NO_QUOTES", value_parser = BoolishValueParser::new())]
    pub(crate) no_quotes: bool,
    /// How many lines come before the header, or before the first JSON line
    #[arg(long, env = "GREBE_SKIP_LINES", value_name = "N")]
    pub(crate) skip_lines: Option<u64>,
    /// How many rows at the end are not data
    #[arg(long, env = "GREBE_SKIP_FOOTER", value_name = "N", value_parser = clap::value_parser!(u16).range(..=100))]
    pub(crate) skip_footer: Option<u16>,
    /// The names of the columns, for files without a header
    #[arg(
        long,
        env = "GREBE_COLUMNS",
        value_name = "COLS",
        value_delimiter = ','
    )]
    pub(crate) columns: Vec<String>,
    /// Text that stands for NULL (repeatable)
    #[arg(
        long,
        env = "GREBE_NULL",
        value_name = "TEXT",
        allow_hyphen_values = true
    )]
    pub(crate) null: Vec<String>,
    /// Keep text as it is: spaces around it, separate accents, \N, "" and empty rows
    #[arg(long, env = "GREBE_EXACT_TEXT", value_parser = BoolishValueParser::new())]
    pub(crate) exact_text: bool,
    /// The decimal mark; the other one may group thousands
    #[arg(long, env = "GREBE_DECIMAL_MARK", value_name = "MARK")]
    pub(crate) decimal_mark: Option<Mark>,
    /// Whether 01/02/2024 has its day or its month first
    #[arg(long, env = "GREBE_DATE_ORDER", value_name = "ORDER")]
    pub(crate) date_order: Option<DateOrder>,
    /// Another spelling of dates or times, such as %d.%m.%y; or `excel` for day numbers
    /// (repeatable)
    #[arg(long, env = "GREBE_DATE_FORMAT", value_name = "FORMAT")]
    pub(crate) date_format: Vec<String>,
    /// The zone of times that name none, such as Europe/Berlin [default: UTC]
    #[arg(long, env = "GREBE_TIME_ZONE", value_name = "ZONE")]
    pub(crate) time_zone: Option<Tz>,
    /// What a number in a timestamp column counts since 1970
    #[arg(long, env = "GREBE_EPOCH_UNIT", value_name = "UNIT")]
    pub(crate) epoch_unit: Option<EpochUnit>,
    /// How Debezium's events without a schema write decimals
    #[arg(long, env = "GREBE_DECIMALS", value_name = "FORM")]
    pub(crate) decimals: Option<DecimalForm>,
    /// More rows follow these, so a type must not be fitted closely to them.
    #[arg(skip)]
    pub(crate) is_stream: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Format {
    Parquet,
    Csv,
    Tsv,
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
    Debezium,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Mark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum DateOrder {
    Dmy,
    Mdy,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum EpochUnit {
    S,
    Ms,
    Us,
    Ns,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum DecimalForm {
    Base64,
    Text,
}

impl Options {
    pub fn is_debezium(&self) -> bool {
        self.format == Some(Format::Debezium)
    }

    pub(crate) fn renamed<'a>(&'a self, name: &'a str) -> &'a str {
        let mut renames = self.rename.iter();
        let found = renames.find(|(from, _)| from.to_lowercase() == name.to_lowercase());
        found.map_or(name, |(_, to)| to)
    }

    /// Whether `name` is that of a folder, or of the column that it is loaded into.
    pub(crate) fn names_folder(&self, name: &str, folders: &[Folder]) -> bool {
        folders.iter().any(|folder| {
            folder.name.to_lowercase() == name.to_lowercase()
                || find_name(self.renamed(&folder.name), [name].into_iter()).is_some()
        })
    }

    /// Of those that flags name.
    pub(crate) fn check_columns_exist(&self, exists: impl Fn(&str) -> bool) -> Result<()> {
        let renamed = self.rename.iter().map(|(from, _)| ("--rename", from));
        let typed = self
            .column_type
            .iter()
            .map(|(column, _)| ("--column-type", column));
        match renamed.chain(typed).find(|(_, column)| !exists(column)) {
            Some((flag, column)) => Err(Error::invalid(format!(
                "{flag} names {column}, which no file has"
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a flag that would have no effect on a file of this format.
    pub(crate) fn check_apply(&self, format: Format, folders: &[Folder]) -> Result<()> {
        let is_text = format != Format::Parquet;
        let is_delimited = matches!(format, Format::Csv | Format::Tsv);
        // The names of folders are text, whatever the files in them are.
        let has_text = is_text || !folders.is_empty();
        let flags = [
            ("encoding", self.encoding.is_some(), is_text),
            ("delimiter", self.delimiter.is_some(), is_delimited),
            ("no-quotes", self.no_quotes, is_delimited),
            ("skip-lines", self.skip_lines.is_some(), is_text),
            ("skip-footer", self.skip_footer.is_some(), is_delimited),
            ("columns", !self.columns.is_empty(), is_delimited),
            ("null", !self.null.is_empty(), has_text),
            ("decimal-mark", self.decimal_mark.is_some(), is_text),
            ("date-order", self.date_order.is_some(), has_text),
            ("date-format", !self.date_format.is_empty(), has_text),
            ("time-zone", self.time_zone.is_some(), has_text),
            ("epoch-unit", self.epoch_unit.is_some(), has_text),
            (
                "decimals",
                self.decimals.is_some(),
                format == Format::Debezium,
            ),
        ];
        match flags
            .iter()
            .find(|(_, is_given, applies)| *is_given && !applies)
        {
            Some((flag, ..)) => Err(Error::invalid(format!(
                "--{flag} does not apply to the format {}",
                spelled(&format)
            ))),
            None => Ok(()),
        }
    }
}

/// As it is typed after its flag.
pub(crate) fn spelled(choice: &impl ValueEnum) -> String {
    (choice.to_possible_value()).map_or_else(String::new, |it| it.get_name().to_owned())
}

fn parse_rename(text: &str) -> Result<(String, String), &'static str> {
    let (from, to) = text.rsplit_once('=').ok_or("expected FROM=TO")?;
    Ok((from.trim().to_owned(), to.trim().to_owned()))
}

fn parse_column_type(text: &str) -> Result<(String, DataType), &'static str> {
    let (column, kind) = text.rsplit_once('=').ok_or("expected COL=TYPE")?;
    let kind = parse_type(kind).ok_or(
        "expected BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, DECIMAL(p,s), STRING, \
         BINARY, DATE, TIME, TIMESTAMP, TIMESTAMP_NTZ, DURATION, INTERVAL, UUID or ARRAY<type>",
    )?;
    Ok((column.trim().to_owned(), kind))
}

fn parse_encoding(text: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(text.as_bytes())
        .ok_or("expected a name such as utf-8, utf-16le, windows-1252 or shift_jis")
}

fn parse_delimiter(text: &str) -> Result<char, &'static str> {
    let one = if matches!(text, "tab" | "\\t") {
        Ok('\t')
    } else {
        text.parse()
    };
    (one.ok().filter(|it| !"\"\r\n".contains(*it))).ok_or("expected one character, or `tab`")
}
