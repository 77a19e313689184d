//! `grebe sql`.

mod script;
mod shell;

use std::io::{self, IsTerminal};
use std::path::Path;

use grebe_client::Client;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use crate::args::{Format, SqlArgs};
use crate::failure::{Result, invalid};
use crate::output::print_rows;
use crate::serve::StopSignals;
use script::Script;

pub async fn run(args: SqlArgs) -> Result<()> {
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
    let unreadable = |cause| invalid(format!("cannot read {name}: {cause}"));
    while source.read_line(&mut line).await.map_err(unreadable)? > 0 {
        // Some editors begin a file with a byte order mark.
        let text = if script.is_blank() {
            line.trim_start_matches('\u{feff}')
        } else {
            &line
        };
        for statement in script.push_line(text) {
            print_rows(client.query(&statement).await?, format).await?;
        }
        line.clear();
    }
    if let Some(statement) = script.finish() {
        print_rows(client.query(&statement).await?, format).await?;
    }
    Ok(())
}
