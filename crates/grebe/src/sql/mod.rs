//! `grebe sql`.

mod completion;
mod script;
mod shell;

use std::io::{self, IsTerminal};
use std::path::Path;

use grebe_client::{Client, Rows};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::args::{Format, SqlArgs};
use crate::failure::{Result, invalid};
use crate::output::print_rows;
use crate::serve::StopSignals;
use script::Script;

pub async fn run(args: SqlArgs) -> Result<()> {
    if args.format == Format::Parquet && io::stdout().is_terminal() {
        return Err(invalid(
            "--format parquet writes a file to standard output: redirect it, as in > rows.parquet",
        )
        .into());
    }
    let (name, source): (String, Box<dyn AsyncRead + Unpin>) = match (&args.command, &args.file) {
        (Some(text), _) => ("--command".into(), Box::new(text.as_bytes())),
        (None, Some(path)) if path != Path::new("-") => {
            let name = path.display().to_string();
            let file = tokio::fs::File::open(path).await;
            let file = file.map_err(|cause| invalid(format!("cannot read {name}: {cause}")))?;
            (name, Box::new(file))
        }
        (None, None) if io::stdin().is_terminal() => {
            return args
                .target
                .with_client(async |client| shell::run(&client, &args).await)
                .await;
        }
        (None, _) => ("standard input".into(), Box::new(tokio::io::stdin())),
    };
    let run = async |client| {
        StopSignals::listen()?
            .unless_stopped(run_script(&client, &name, source, args.format))
            .await
    };
    args.target.with_client(run).await
}

/// Runs each statement as soon as it has been read, and stops at the first that fails.
async fn run_script(
    client: &Client,
    name: &str,
    source: impl AsyncRead + Unpin,
    format: Format,
) -> Result<()> {
    let (mut source, mut script, mut line) =
        (BufReader::new(source), Script::default(), String::new());
    let mut results = Results {
        format,
        statements: 0,
        has_rows: false,
        first_write: None,
    };
    let unreadable = |cause| invalid(format!("cannot read {name}: {cause}"));
    while source.read_line(&mut line).await.map_err(unreadable)? > 0 {
        // Some editors begin a file with a byte order mark.
        let text = if script.is_blank() {
            line.trim_start_matches('\u{feff}')
        } else {
            &line
        };
        script.learn_dialect(client, text).await?;
        for statement in script.push_line(text) {
            results.print(client.query(&statement).await?).await?;
        }
        line.clear();
    }
    if let Some(statement) = script.finish() {
        results.print(client.query(&statement).await?).await?;
    }
    results.finish().await
}

/// In a format for programs, a script prints only its queries' rows. A write that stands alone
/// prints its count.
struct Results {
    format: Format,
    statements: usize,
    has_rows: bool,
    first_write: Option<Rows>,
}

impl Results {
    async fn print(&mut self, rows: Rows) -> Result<()> {
        self.statements += 1;
        if self.format != Format::Table && rows.affected().is_some() {
            self.first_write.get_or_insert(rows);
            return Ok(());
        }
        if std::mem::replace(&mut self.has_rows, true) && self.format == Format::Parquet {
            return Err(invalid(
                "a Parquet file holds the rows of one query, and the script has more",
            )
            .into());
        }
        print_rows(rows, self.format, None).await.map(drop)
    }

    async fn finish(self) -> Result<()> {
        match self.first_write.filter(|_| self.statements == 1) {
            Some(rows) => print_rows(rows, self.format, None).await.map(drop),
            None => Ok(()),
        }
    }
}
