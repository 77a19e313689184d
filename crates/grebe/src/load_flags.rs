//! The flags of `grebe load`.

use std::path::PathBuf;

use clap::ValueEnum;
use clap::builder::BoolishValueParser;

use crate::args::TargetArgs;

#[derive(clap::Args)]
pub struct LoadArgs {
    /// `table` or `database.table`
    pub table: String,
    /// Parquet, CSV, TSV or JSON files, compressed or not: paths, folders, patterns or URLs in
    /// object storage; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// What to do with the rows
    #[arg(long, env = "GREBE_OP", default_value = "upsert")]
    pub op: Operation,
    /// Columns that the files lack keep their stored values, instead of becoming NULL
    #[arg(long, env = "GREBE_PARTIAL", value_parser = BoolishValueParser::new())]
    pub partial: bool,
    /// Add the columns that the table lacks to it
    #[arg(long, env = "GREBE_ADD_COLUMNS", value_parser = BoolishValueParser::new(), conflicts_with = "ignore_unknown")]
    pub add_columns: bool,
    /// Create the table from the files' columns if it does not exist
    #[arg(long, env = "GREBE_CREATE", value_parser = BoolishValueParser::new())]
    pub create: bool,
    /// The new table's key; without one, rows are only appended
    #[arg(long, env = "GREBE_KEY", value_name = "COLS", requires = "create")]
    pub key: Option<String>,
    /// The new table's type [default: cow]
    #[arg(long = "type", env = "GREBE_TYPE", value_name = "TYPE", value_parser = ["cow", "mor"], requires = "create")]
    pub table_type: Option<String>,
    /// The new table's partition columns
    #[arg(
        long,
        env = "GREBE_PARTITION_BY",
        value_name = "COLS",
        requires = "create"
    )]
    pub partition_by: Option<String>,
    /// The new table's ordering columns: of two rows with one key, the greater wins
    #[arg(long, env = "GREBE_ORDERING", value_name = "COLS", requires = "create")]
    pub ordering: Option<String>,
    /// Another property of the new table (repeatable)
    #[arg(long, env = "GREBE_PROPERTY", value_name = "NAME=VALUE", value_parser = parse_property, requires = "create")]
    pub property: Vec<(String, String)>,
    #[command(flatten)]
    pub reading: grebe_load::Options,
    #[command(flatten)]
    pub target: TargetArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Operation {
    /// Insert new keys and replace the rows of known ones
    Upsert,
    /// Delete the rows with these keys
    Delete,
    /// Replace all of the table's rows
    Overwrite,
}

fn parse_property(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
