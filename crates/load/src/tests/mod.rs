mod blocks;
mod damage;
mod debezium;
mod delimited;
mod exports;
mod folders;
mod json;
mod values;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Fields};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use clap::Parser;
use grebe_base::{ErrorKind, Result};

use crate::types::{parse_type, type_name};
use crate::{Input, Load, Options, Target};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

/// One load of one file.
#[derive(Clone, Default)]
struct Trial {
    target: Target,
    flags: String,
    /// Those of the files, if they matter.
    paths: Vec<&'static str>,
    /// The table's rows, as JSON lines.
    stored: String,
}

#[derive(Debug, PartialEq)]
struct Loaded {
    /// As `id BIGINT, name STRING`.
    columns: String,
    /// Each with `|` between its values.
    rows: Vec<String>,
}

fn fields(columns: &str) -> Fields {
    let field = |column: &str| {
        let (name, kind) = column.split_once(' ').unwrap();
        Field::new(name, parse_type(kind).unwrap(), true)
    };
    columns.split(", ").map(field).collect()
}

fn new_table() -> Trial {
    Trial::default()
}

fn table(columns: &str) -> Trial {
    let mut trial = Trial::default();
    trial.target.columns = Some(fields(columns));
    trial
}

impl Trial {
    fn with(&self, flags: &str) -> Self {
        Self {
            flags: format!("{} {flags}", self.flags),
            ..self.clone()
        }
    }

    fn batches(&self, files: &[&[u8]]) -> Result<(String, Vec<RecordBatch>, Vec<String>)> {
        let folder = tempfile::tempdir().unwrap();
        let mut inputs = Vec::new();
        for (number, content) in files.iter().enumerate() {
            let above = folder.path().join(self.paths.get(number).unwrap_or(&""));
            std::fs::create_dir_all(&above).unwrap();
            let path = above.join(format!("file{number}"));
            std::fs::write(&path, content).unwrap();
            inputs.push(Input::open(&path)?);
        }
        let flags = Flags::parse_from(["load"].into_iter().chain(self.flags.split_whitespace()));
        let mut load = Load::open(inputs, flags.options, self.target.clone())?;
        load.look_up(&mut |_, take| self.stored_rows().into_iter().try_for_each(take))?;
        let columns = load.schema.fields().iter();
        let columns = columns.map(|it| format!("{} {}", it.name(), type_name(it.data_type())));
        let (columns, mut batches) = (columns.collect::<Vec<_>>().join(", "), Vec::new());
        let notes = load.read(|batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok((columns, batches, notes))
    }

    fn stored_rows(&self) -> Vec<RecordBatch> {
        let mut trial = Trial::default().with("--format jsonl");
        trial.target.columns = self.target.columns.clone();
        trial.batches(&[self.stored.as_bytes()]).unwrap().1
    }

    #[track_caller]
    fn load_all(&self, files: &[&[u8]]) -> Loaded {
        let (columns, batches, _) = self.batches(files).unwrap();
        let (options, mut rows) = (FormatOptions::new().with_null("NULL"), Vec::new());
        for batch in &batches {
            let columns = batch.columns().iter();
            let columns: Vec<_> = columns
                .map(|it| ArrayFormatter::try_new(it, &options).unwrap())
                .collect();
            for row in 0..batch.num_rows() {
                let values: Vec<_> = columns.iter().map(|it| it.value(row).to_string()).collect();
                rows.push(values.join("|"));
            }
        }
        Loaded { columns, rows }
    }

    #[track_caller]
    fn load(&self, content: impl AsRef<[u8]>) -> Loaded {
        self.load_all(&[content.as_ref()])
    }

    #[track_caller]
    fn rows(&self, content: impl AsRef<[u8]>) -> Vec<String> {
        self.load(content).rows
    }

    fn notes(&self, content: &str) -> String {
        self.batches(&[content.as_bytes()]).unwrap().2.join("\n")
    }

    #[track_caller]
    fn refuses(&self, content: impl AsRef<[u8]>, words: &[&str]) {
        let error = self.batches(&[content.as_ref()]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        for word in words.iter().chain(&["file0"]) {
            assert!(
                error.message().contains(word),
                "{word:?} is not in: {error}"
            );
        }
    }
}
