//! `grebe demo`: the same writes on both table types, and what each kind of query then sees.
//! Everything shown is read from a real server, or from its folder.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use futures::TryStreamExt;
use grebe_client::{Client, Code, Error};
use grebe_server::Listener;

use crate::args::EngineArgs;
use crate::failure::Result;
use crate::output::{Table, formatters};
use crate::serve::{self, StopSignals};

/// A row is named by its key, with a prime for each update.
const WRITES: [&str; 3] = ["A B C D E", "A' D'", "A'' E' F"];

const INTRODUCTION: &str = "\
Grebe keeps Apache Hudi tables. This demo gives the same writes to one table of each type.
A, A' and A'' are versions of the row whose key is A. After each step, it asks:

  snapshot         SELECT * FROM t
  incremental      SELECT * FROM hudi_table_changes('t', 'latest_state', '<end of the last step>')
  read-optimized   SELECT * FROM hudi_query('t', 'read_optimized')
  time travel      SELECT * FROM t TIMESTAMP AS OF '<an earlier step>'";

const FAREWELL: &str = "\
The temporary warehouse is gone. To keep tables of your own:

  grebe sql --warehouse ./lake";

struct Kind {
    table: &'static str,
    title: &'static str,
    story: &'static str,
    has_logs: bool,
}

const KINDS: [Kind; 2] = [
    Kind {
        table: "cow",
        title: "Copy-on-write",
        story: "A write makes a new version of each base file that it touches. Reads are plain Parquet scans.",
        has_logs: false,
    },
    Kind {
        table: "mor",
        title: "Merge-on-read",
        story: "A write adds a small log file, which a snapshot merges with the base file. A read-optimized\n\
                query skips the logs, so it lags until compaction folds them into a new base file.",
        has_logs: true,
    },
];

pub async fn run() -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let warehouse = tempfile::Builder::new().prefix("grebe-demo-").tempdir()?;
    let listener = Listener::bind("127.0.0.1:0", None).await?;
    let url = listener.url();
    let server = serve::start(&warehouse.path().to_string_lossy(), &EngineArgs::default()).await?;
    server.listen(listener);

    let out = &mut io::stdout();
    let play = async {
        writeln!(
            out,
            "{INTRODUCTION}\n\nServing {} on {url}",
            warehouse.path().display()
        )?;
        let client = Client::connect(&url).await?;
        for kind in &KINDS {
            let folder = warehouse.path().join("default").join(kind.table);
            Walk {
                client: &client,
                kind,
                folder,
                files: Vec::new(),
                steps: Vec::new(),
            }
            .play(out)
            .await?;
        }
        Ok(())
    };
    let outcome = signals.unless_stopped(play).await;
    server.shutdown().await;
    outcome?;
    warehouse.close()?;
    Ok(writeln!(out, "\n{FAREWELL}")?)
}

/// The walk through one table.
struct Walk<'a> {
    client: &'a Client,
    kind: &'a Kind,
    folder: PathBuf,
    /// The base and log files in `folder`, oldest first.
    files: Vec<String>,
    steps: Vec<Step>,
}

struct Step {
    name: String,
    requested_time: String,
    completion_time: String,
    /// Of the snapshot, the incremental and the read-optimized query.
    answers: Vec<String>,
}

impl Walk<'_> {
    async fn play(mut self, out: &mut impl Write) -> Result<()> {
        let Kind {
            table,
            title,
            story,
            has_logs,
        } = self.kind;
        writeln!(out, "\n\n{}\n{title}\n{0}\n{story}\n", "═".repeat(94))?;
        let create = format!(
            "CREATE TABLE {table} (id STRING, version INT)\n    \
             TBLPROPERTIES (type = '{table}', primaryKey = 'id', 'no_auto_compaction' = 'true')"
        );
        writeln!(out, "  {create};")?;
        self.client.execute(&create).await?;

        for rows in WRITES {
            let values = rows
                .split(' ')
                .map(|row| format!("('{}', {})", &row[..1], row.len() - 1));
            let insert = format!(
                "INSERT INTO {table} VALUES {}",
                values.collect::<Vec<_>>().join(", ")
            );
            self.step(out, format!("write {rows}"), &insert).await?;
        }
        if *has_logs {
            self.step(
                out,
                "compact".to_owned(),
                &format!("ALTER TABLE {table} COMPACT 'major' AND WAIT"),
            )
            .await?;
        }
        self.summarize(out).await
    }

    async fn step(&mut self, out: &mut impl Write, name: String, statement: &str) -> Result<()> {
        let table = self.kind.table;
        writeln!(
            out,
            "\n── {}. {name} {}\n",
            self.steps.len() + 1,
            "─".repeat(86 - name.len())
        )?;
        writeln!(out, "  {statement};\n")?;
        self.client.execute(statement).await?;

        let known = self.files.len();
        self.note_new_files()?;
        write_labelled(out, "files", marked(self.files.iter().cloned(), known))?;

        let columns = ["requested_time", "completion_time", "action", "operation"];
        let timeline = self
            .fetch(&format!("SHOW TIMELINE {table}"), columns)
            .await?;
        let lines = timeline.iter().map(|[requested, _, action, operation]| {
            format!("{requested}  {action:11}  {operation}")
        });
        write_labelled(
            out,
            "timeline",
            marked(lines, timeline.len().saturating_sub(1)),
        )?;
        let [requested_time, completion_time, ..] = timeline.last().cloned().unwrap_or_default();

        let since = self
            .steps
            .last()
            .map_or("earliest", |step| &step.completion_time);
        let mut answers = Vec::new();
        for (label, source) in [
            ("snapshot", table.to_owned()),
            (
                "incremental",
                format!("hudi_table_changes('{table}', 'latest_state', '{since}')"),
            ),
            (
                "read-optimized",
                format!("hudi_query('{table}', 'read_optimized')"),
            ),
        ] {
            let answer = self.rows_of(&source).await?;
            write_labelled(out, label, [format!("  {answer}")])?;
            answers.push(answer);
        }
        if let Some(last) = self.steps.last() {
            let answer = self.rows_as_of(last).await?;
            write_labelled(
                out,
                "time travel",
                [format!("  {answer}   (as of {})", last.requested_time)],
            )?;
        }
        self.steps.push(Step {
            name,
            requested_time,
            completion_time,
            answers,
        });
        Ok(())
    }

    fn note_new_files(&mut self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if !name.starts_with(".hoodie") && !self.files.contains(&name) {
                self.files.push(name);
            }
        }
        Ok(())
    }

    async fn summarize(&self, out: &mut impl Write) -> Result<()> {
        writeln!(
            out,
            "\n{}, step by step. The last column is asked now, of each step's time.",
            self.kind.title
        )?;
        let header = [
            "step",
            "snapshot",
            "incremental",
            "read-optimized",
            "time travel",
        ];
        let mut summary = Table::new(header.map(|name| (name, false)));
        for step in &self.steps {
            let row = [
                vec![step.name.clone()],
                step.answers.clone(),
                vec![self.rows_as_of(step).await?],
            ];
            summary.push(out, row.concat())?;
        }
        Ok(summary.finish(out)?)
    }

    async fn rows_as_of(&self, step: &Step) -> Result<String> {
        self.rows_of(&format!(
            "{} TIMESTAMP AS OF '{}'",
            self.kind.table, step.requested_time
        ))
        .await
    }

    async fn rows_of(&self, source: &str) -> Result<String> {
        let query = format!("SELECT id || repeat('''', version) AS name FROM {source} ORDER BY id");
        let names = self.fetch(&query, ["name"]).await?.concat();
        Ok(if names.is_empty() {
            "nothing".to_owned()
        } else {
            names.join(" ")
        })
    }

    async fn fetch<const N: usize>(
        &self,
        query: &str,
        columns: [&str; N],
    ) -> Result<Vec<[String; N]>> {
        let mut result = self.client.query(query).await?;
        let mut places = [0; N];
        for (place, name) in places.iter_mut().zip(columns) {
            *place = result
                .schema()
                .index_of(name)
                .map_err(|cause| Error::new(Code::Internal, cause))?;
        }
        let mut rows = Vec::new();
        while let Some(batch) = result.try_next().await? {
            let cells = formatters(&batch)?;
            rows.extend(
                (0..batch.num_rows())
                    .map(|row| places.map(|place| cells[place].value(row).to_string())),
            );
        }
        Ok(rows)
    }
}

/// Puts a plus before the lines that follow the first `known`.
fn marked(lines: impl Iterator<Item = String>, known: usize) -> impl Iterator<Item = String> {
    lines
        .enumerate()
        .map(move |(index, line)| format!("{} {line}", if index < known { ' ' } else { '+' }))
}

fn write_labelled(
    out: &mut impl Write,
    label: &str,
    lines: impl IntoIterator<Item = String>,
) -> io::Result<()> {
    for (index, line) in lines.into_iter().enumerate() {
        writeln!(out, "  {:15}{line}", if index == 0 { label } else { "" })?;
    }
    Ok(())
}
