//! The command line. The comments on its fields are the text of `--help`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use grebe_coordinator::SqlDialect;

use crate::cache_flags::CacheArgs;
use crate::cluster_flags::{CoordinatorArgs, WorkerArgs};
use crate::load_flags::LoadArgs;
use crate::security_flags::{LoginArgs, SecurityArgs};
use crate::storage_flags::StorageArgs;
use crate::user::UserArgs;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";
pub const DEFAULT_MEMORY_BYTES: usize = 2 << 30;
pub const DEFAULT_QUERY_SECONDS: u32 = 600;
pub const DEFAULT_IDLE_SECONDS: u32 = 300;
const DEFAULT_LEASE_SECONDS: u32 = 5;

/// A lakehouse server for data that changes: upsert and query Apache Hudi tables over Flight SQL.
#[derive(Parser)]
#[command(name = "grebe", version)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// What to log on standard error: a level, or filters such as `warn,grebe_server=debug`
    #[arg(
        long,
        env = "GREBE_LOG",
        global = true,
        value_name = "FILTER",
        display_order = 100
    )]
    pub log: Option<String>,
    /// How to write each log entry
    #[arg(
        long,
        env = "GREBE_LOG_FORMAT",
        global = true,
        default_value = "text",
        display_order = 101
    )]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Walk through both table types in a temporary warehouse
    Demo,
    /// Serve a warehouse
    Serve(LoneServerArgs),
    /// Serve a warehouse that mirrors a PostgreSQL database
    Mirror(MirrorArgs),
    /// Serve a warehouse as one of a cluster's coordinators
    Coordinator(CoordinatorArgs),
    /// Write, compact and scan file groups for a cluster
    Worker(WorkerArgs),
    /// Run statements, or open a shell
    Sql(SqlArgs),
    /// Write Parquet, CSV, TSV or JSON files to a table, as one commit
    Load(LoadArgs),
    /// Add a user to a server's file of users, or replace one
    User(UserArgs),
}

#[derive(clap::Args)]
pub struct LoneServerArgs {
    /// Stop when standard input ends, as a pipe does when the program that holds it dies
    #[arg(long, env = "GREBE_STOP_ON_EOF", value_parser = BoolishValueParser::new())]
    pub stop_on_eof: bool,
    #[command(flatten)]
    pub serve: ServeArgs,
}

#[derive(clap::Args)]
pub struct MirrorArgs {
    /// postgres://user@host:5432/database. A password in it, or in PGPASSWORD, stays in memory
    #[arg(
        env = "GREBE_POSTGRES_URL",
        value_name = "POSTGRES_URL",
        hide_env_values = true
    )]
    pub url: String,
    /// The name of the source, and of the database that it fills [default: that of PostgreSQL's]
    #[arg(long, env = "GREBE_SOURCE", value_name = "NAME")]
    pub source: Option<String>,
    /// The tables to mirror, such as a,sales.b [default: all]
    #[arg(long, env = "GREBE_TABLES")]
    pub tables: Option<String>,
    #[command(flatten)]
    pub server: LoneServerArgs,
}

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The folder, or URL in object storage, that holds the tables; a folder is created if missing
    #[arg(long, env = "GREBE_WAREHOUSE", value_name = "URL")]
    pub warehouse: String,
    /// The address for Flight SQL, gRPC and HTTP; port 0 picks a free one
    #[arg(long, env = "GREBE_LISTEN", value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    pub listen: String,
    #[command(flatten)]
    pub engine: EngineArgs,
    #[command(flatten)]
    pub security: SecurityArgs,
}

#[derive(clap::Args, Default)]
#[group(id = "engine")]
pub struct EngineArgs {
    /// Memory for queries, writes and caches, such as 512MiB [default: 2GiB]
    #[arg(long, env = "GREBE_MEMORY", value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<usize>,
    /// A folder outside the warehouse under which a table's LOCATION may lie (repeatable)
    #[arg(
        long,
        env = "GREBE_ALLOW_LOCATION",
        value_name = "URL",
        value_delimiter = ','
    )]
    pub allow_location: Vec<String>,
    /// How long a query may take, fetching included, and an ingest be silent [default: 600]
    #[arg(long, env = "GREBE_QUERY_SECONDS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub query_seconds: Option<u32>,
    /// How long a session may be idle before its locks and transaction lapse [default: 300]
    #[arg(long, env = "GREBE_IDLE_SECONDS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub idle_seconds: Option<u32>,
    /// Whose meanings a session's SQL has until it sets another: default or spark
    #[arg(long, env = "GREBE_DIALECT", value_name = "NAME")]
    pub dialect: Option<SqlDialect>,
    /// A folder with a file for each secret that sources name
    #[arg(long, env = "GREBE_SECRETS_DIR", value_name = "FOLDER")]
    pub secrets_dir: Option<PathBuf>,
    #[command(flatten)]
    pub cache: CacheArgs,
    #[command(flatten)]
    pub lease: LeaseArgs,
    #[command(flatten)]
    pub storage: StorageArgs,
}

#[derive(clap::Args, Default)]
pub struct LeaseArgs {
    /// How long this process may be silent before others go on without it [default: 5]
    #[arg(long, env = "GREBE_LEASE_SECONDS", value_name = "N", value_parser = clap::value_parser!(u32).range(2..=3600))]
    lease_seconds: Option<u32>,
}

impl LeaseArgs {
    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.lease_seconds.unwrap_or(DEFAULT_LEASE_SECONDS).into())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Where to run")]
pub struct TargetArgs {
    /// The server, or several coordinators with commas between [default: grpc://127.0.0.1:50051]
    #[arg(long, env = "GREBE_SERVER", value_name = "URL")]
    pub server: Option<String>,
    #[command(flatten)]
    pub login: LoginArgs,
    /// Open this warehouse in-process, with no server; the options below apply to that
    #[arg(long, env = "GREBE_WAREHOUSE", value_name = "URL")]
    pub warehouse: Option<String>,
    #[command(flatten)]
    pub engine: EngineArgs,
}

#[derive(clap::Args)]
pub struct SqlArgs {
    /// Statements to run, separated by `;`
    #[arg(
        short,
        long,
        env = "GREBE_COMMAND",
        value_name = "SQL",
        conflicts_with = "file",
        allow_hyphen_values = true
    )]
    pub command: Option<String>,
    /// A script to run, or `-` for standard input
    #[arg(short, long, env = "GREBE_FILE")]
    pub file: Option<PathBuf>,
    /// How to print results
    #[arg(long, env = "GREBE_FORMAT", default_value = "table")]
    pub format: Format,
    /// Where the shell keeps its history [default: ~/.grebe_history]
    #[arg(long, env = "GREBE_HISTORY", value_name = "FILE")]
    pub history: Option<PathBuf>,
    #[command(flatten)]
    pub target: TargetArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// Aligned columns
    Table,
    /// A header, then a line for each row
    Csv,
    /// One object a line
    Json,
    /// One query's result as a Parquet file
    Parquet,
}

/// Exits on a mistake. Of `--server` and `--warehouse`, leaves at most one set.
pub fn parse() -> Args {
    let matches = Args::command().get_matches();
    let mut args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let reads_files = matches!(args.command, Command::Load(_));
    let (Command::Sql(SqlArgs { target, .. }) | Command::Load(LoadArgs { target, .. })) =
        &mut args.command
    else {
        return args;
    };
    // A flag beats a variable: one environment may well configure a server and its clients.
    let typed = |flag| {
        let source = matches
            .subcommand()
            .and_then(|(_, flags)| flags.value_source(flag));
        source == Some(ValueSource::CommandLine)
    };
    let refuse = |message| {
        Args::command()
            .error(ErrorKind::ArgumentConflict, message)
            .exit()
    };
    if typed("warehouse") && typed("server") {
        refuse("give --server or --warehouse, not both");
    } else if typed("warehouse") {
        target.server = None;
    } else if target.server.is_some() {
        target.warehouse = None;
    }
    if target.warehouse.is_none()
        && [
            "memory",
            "allow_location",
            "query_seconds",
            "idle_seconds",
            "dialect",
            "secrets_dir",
        ]
        .into_iter()
        .any(typed)
    {
        refuse(
            "--memory, --dialect, --secrets-dir, --allow-location, --query-seconds and --idle-seconds need --warehouse: a \
             server has its own",
        );
    }
    if target.warehouse.is_none()
        && (["CacheArgs", "lease_seconds"].into_iter().any(typed)
            || (typed("StorageArgs") && !reads_files))
    {
        refuse(
            "--lease-seconds and the cache and storage flags need --warehouse: a server has its own",
        );
    }
    if target.warehouse.is_some() && typed("LoginArgs") {
        refuse("--user, --password, --token and --tls-ca need --server: --warehouse has no users");
    }
    args
}

pub fn parse_size(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit_bytes = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1.0,
        "k" | "kib" => 1024_f64,
        "m" | "mib" => 1024_f64.powi(2),
        "g" | "gib" => 1024_f64.powi(3),
        "t" | "tib" => 1024_f64.powi(4),
        "kb" => 1e3,
        "mb" => 1e6,
        "gb" => 1e9,
        "tb" => 1e12,
        _ => f64::NAN,
    };
    match number
        .trim()
        .parse::<f64>()
        .map(|number| number * unit_bytes)
    {
        Ok(bytes) if (1.0..isize::MAX as f64).contains(&bytes) => Ok(bytes as usize),
        _ => Err("expected a size such as 512MiB or 2GiB".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("512MiB", 512 << 20),
            ("1.5 g", 3 << 29),
            ("2GB", 2_000_000_000),
            ("77", 77),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in [
            "",
            "MiB",
            "-1GiB",
            "0",
            "4 bushels",
            "1e30",
            "99999999999TiB",
        ] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn every_flag_has_a_variable() {
        for command in Args::command().get_subcommands() {
            for flag in command.get_arguments().filter(|flag| !flag.is_positional()) {
                let name = match (command.get_name(), flag.get_long().unwrap()) {
                    // GREBE_FORMAT is for the output of `sql`, and one environment may serve both.
                    ("load", "format") => "load-format",
                    (_, name) => name,
                };
                let expected = format!("GREBE_{}", name.to_uppercase().replace('-', "_"));
                assert_eq!(flag.get_env(), Some(expected.as_ref()));
            }
        }
    }
}
