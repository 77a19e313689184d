//! The interactive shell.

use std::io::{self, Write};
use std::time::Instant;

use grebe_client::Client;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{Behavior, CompletionType, Config, Editor};
use tokio::signal::unix::{SignalKind, signal};

use super::completion::Completion;
use super::script::Script;
use crate::args::{Format, SqlArgs};
use crate::failure::{Failure, Result, note};
use crate::output::{count_of, print_rows};

const HISTORY_ENTRIES: usize = 1000;
const HELP: &str = "\
A statement ends with `;` and may span lines. Ctrl-C drops it, or stops it once it runs.
Up and Ctrl-R recall earlier ones, and Tab completes a word. `quit` or Ctrl-D leaves.
`\\d` lists the tables, and `\\d t` describes one.

  SHOW TABLES;   DESCRIBE t;   SHOW TIMELINE t;   SHOW FILES t;   USE database;";

pub async fn run(client: &Client, args: &SqlArgs) -> Result<()> {
    let config = Config::builder()
        .behavior(Behavior::PreferTerm)
        .completion_type(CompletionType::List)
        .max_history_size(HISTORY_ENTRIES);
    let editor =
        config.and_then(|config| Editor::<Completion, DefaultHistory>::with_config(config.build()));
    let mut editor = editor.map_err(io::Error::other)?;
    let default_history = || Some(std::env::home_dir()?.join(".grebe_history"));
    let mut history = args.history.clone().or_else(default_history);
    if let Some(path) = &history {
        // The first run has none.
        drop(editor.load_history(path));
    }
    note(format!(
        "Grebe {} on {}. Type `help` for help.",
        env!("CARGO_PKG_VERSION"),
        args.target.describe()
    ));

    let (mut script, mut entry, mut statements) = (Script::default(), String::new(), Vec::new());
    loop {
        match editor.helper_mut().filter(|_| !entry.is_empty()) {
            Some(completion) => completion.entry.clone_from(&entry),
            None => editor.set_helper(Some(Completion::new(client))),
        }
        let mut line = match editor.readline(if entry.is_empty() {
            "grebe> "
        } else {
            "   ... "
        }) {
            Ok(line) => line + "\n",
            Err(ReadlineError::Interrupted) => {
                (script, entry, statements) = Default::default();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(io::Error::other(cause).into()),
        };
        match line
            .trim()
            .trim_end_matches(';')
            .to_ascii_lowercase()
            .as_str()
        {
            "quit" | "exit" | "\\q" if entry.is_empty() => return Ok(()),
            "help" | "\\?" if entry.is_empty() => {
                note(HELP);
                continue;
            }
            _ => entry.push_str(&line),
        }
        if entry == line
            && let Some(statement) = shorthand(&line)
        {
            line = statement;
        }
        // A server that is away is reported when the statement runs.
        drop(script.learn_dialect(client, &line).await);
        // A paste, or an entry of the history, brings several lines at once.
        statements.extend(
            line.split_inclusive('\n')
                .flat_map(|line| script.push_line(line)),
        );
        if !script.is_blank() {
            continue;
        }

        script = Script::default();
        editor
            .add_history_entry(std::mem::take(&mut entry).trim())
            .map_err(io::Error::other)?;
        if let Some(Err(cause)) = history.as_ref().map(|path| editor.append_history(path)) {
            note(format!("The history is not being saved: {cause}"));
            history = None;
        }
        let width = editor.dimensions().map(|(columns, _)| usize::from(columns));
        match run_all(client, std::mem::take(&mut statements), args.format, width).await {
            Err(Failure::ClosedPipe) => return Err(Failure::ClosedPipe),
            Err(failure) => drop(failure.report()),
            Ok(()) => {}
        }
    }
}

/// The statement that psql's `\d` stands for.
fn shorthand(line: &str) -> Option<String> {
    let line = line.trim().trim_end_matches(';');
    match line.split_once(' ').unwrap_or((line, "")) {
        ("\\d" | "\\dt", "") => Some("SHOW TABLES;\n".to_owned()),
        ("\\d", table) => Some(format!("DESCRIBE {table};\n")),
        ("\\d+", table) => Some(format!("DESCRIBE EXTENDED {table};\n")),
        _ => None,
    }
}

async fn run_all(
    client: &Client,
    statements: Vec<String>,
    format: Format,
    width: Option<usize>,
) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    for statement in statements {
        let started = Instant::now();
        let run = async {
            let rows = client.query(&statement).await?;
            let is_query = rows.affected().is_none();
            let printed = print_rows(rows, format, width).await?;
            Ok::<_, Failure>(if is_query {
                count_of(printed, "row")
            } else {
                "Done".to_owned()
            })
        };
        let summary = tokio::select! {
            biased;
            _ = interrupt.recv() => {
                // Ends the line on which the terminal has echoed `^C`.
                note("");
                return Err(Failure::Interrupted);
            }
            summary = run => summary?,
        };
        if format == Format::Table {
            writeln!(
                io::stdout(),
                "{summary} in {:.3} s",
                started.elapsed().as_secs_f64()
            )?;
        }
    }
    Ok(())
}
