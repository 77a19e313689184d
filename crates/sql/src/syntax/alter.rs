//! ALTER TABLE, in Spark's and Hive's spellings.

use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Error, Result};
use grebe_coordinator::StoredSql;
use grebe_coordinator::{Alteration, CompactionKind, TableName};
use grebe_hudi::{ColumnChange, Place};

use super::parser::Reader;
use super::table_name;
use super::{Alter, Command};
use crate::error::unsupported;

const REFUSED: &[(&str, &str)] = &[
    ("add partition", "ALTER TABLE ADD PARTITION"),
    ("add if not exists", "ALTER TABLE ADD IF NOT EXISTS"),
    ("add constraint", "ALTER TABLE ADD CONSTRAINT"),
    ("add primary key", "ALTER TABLE ADD PRIMARY KEY"),
    ("replace columns", "ALTER TABLE REPLACE COLUMNS"),
    ("not clustered", "ALTER TABLE NOT CLUSTERED"),
    ("set location", "ALTER TABLE SET LOCATION"),
    ("set fileformat", "ALTER TABLE SET FILEFORMAT"),
    ("set serde", "ALTER TABLE SET SERDE"),
    ("set serdeproperties", "ALTER TABLE SET SERDEPROPERTIES"),
    ("concatenate", "CONCATENATE (use CALL run_clustering)"),
];

const REFUSED_AFTER_A_CHANGE: &[(&str, &str)] = &[
    ("set not null", "SET NOT NULL"),
    ("not null", "making a column NOT NULL"),
    (
        "default",
        "DEFAULT together with another change (use SET DEFAULT)",
    ),
    ("first", "moving a column (FIRST)"),
    ("after", "moving a column (AFTER)"),
    ("restrict", "RESTRICT (a change holds for every partition)"),
];

/// The columns' changes while they are being read.
#[derive(Default)]
struct Edits {
    changes: Vec<ColumnChange>,
    comments: Vec<(String, Option<String>)>,
    default: Option<(String, Option<StoredSql>)>,
    notes: Vec<String>,
    if_exists: bool,
}

impl Reader<'_> {
    pub(super) fn alter(&mut self) -> Result<Command> {
        self.expect("table")?;
        let name = self.table_name()?;
        if self.at("drop partition") || self.at("drop if exists") {
            return self.drop_partitions(name);
        }
        if self.at("partition") || self.at("compact") {
            return self.compact(name);
        }
        if self.take("rename to") {
            let to = table_name(&self.dotted_name()?, &name.database)?;
            return Ok(Command::Rename { name, to });
        }
        self.refuse(REFUSED)?;
        let mut edits = Edits::default();
        let change = if self.take("set") {
            self.expect("tblproperties")?;
            Alteration::SetProperties(self.list(Self::property)?)
        } else if self.take("unset") {
            self.expect("tblproperties")?;
            edits.if_exists = self.take("if exists");
            Alteration::UnsetProperties(self.list(Self::property_name)?)
        } else if self.take("clustered by") {
            Alteration::Buckets(self.buckets()?)
        } else if self.take("rewrite") {
            Alteration::Rewrite
        } else {
            self.edit_columns(&mut edits)?;
            self.refuse(REFUSED_AFTER_A_CHANGE)?;
            // In Hive it takes the change to the partitions, which here have no schema apart.
            self.take("cascade");
            match edits.default {
                Some((column, default)) => Alteration::Default(column, default),
                None => Alteration::Columns {
                    changes: edits.changes,
                    comments: edits.comments,
                },
            }
        };
        Ok(Command::Alter(Alter {
            name,
            change,
            if_exists: edits.if_exists,
            notes: edits.notes,
        }))
    }

    fn compact(&mut self, name: TableName) -> Result<Command> {
        let partition = self.fixed_partition_clause()?;
        self.expect("compact")?;
        let kind = match &*self.text()?.to_ascii_lowercase() {
            "minor" => CompactionKind::Minor,
            "major" => CompactionKind::Major,
            other => return Err(unsupported(format_args!("COMPACT '{other}'"))),
        };
        let wait = self.take("and wait");
        self.refuse(&[
            ("pool", "POOL of a compaction"),
            ("with overwrite", "WITH OVERWRITE TBLPROPERTIES"),
        ])?;
        Ok(Command::Compact {
            name,
            partition,
            kind,
            wait,
        })
    }

    fn drop_partitions(&mut self, name: TableName) -> Result<Command> {
        self.expect("drop")?;
        let if_exists = self.take("if exists");
        let partitions = self.separated(&Token::Comma, |reader| match reader.at("partition") {
            true => reader.fixed_partition_clause(),
            false => Err(reader.expected("PARTITION")),
        })?;
        Ok(Command::DropPartitions {
            name,
            partitions,
            if_exists,
        })
    }

    fn edit_columns(&mut self, edits: &mut Edits) -> Result<()> {
        if self.take("add columns") || self.take("add column") || self.take("add") {
            self.refuse(&[("if not exists", "ADD COLUMN IF NOT EXISTS")])?;
            self.columns(|reader| reader.add_column(edits))?;
        } else if self.take("drop columns") || self.take("drop column") || self.take("drop") {
            edits.if_exists = self.take("if exists");
            let paths = self.columns(Self::dotted_name)?.into_iter();
            edits.changes = paths.map(|path| ColumnChange::Drop { path }).collect();
        } else if self.take("rename column") {
            let path = self.dotted_name()?;
            self.expect("to")?;
            let to = self.name()?;
            edits.changes.push(ColumnChange::Rename { path, to });
        } else if self.take("alter") || self.take("change") {
            self.take("column");
            self.change_column(edits)?;
        } else {
            return Err(self.expected(
                "ADD, DROP, RENAME, ALTER, CHANGE, SET, UNSET, CLUSTERED BY, REWRITE or COMPACT",
            ));
        }
        Ok(())
    }

    /// A list whose brackets may be left out.
    fn columns<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        match self.at_symbol(&Token::LParen) {
            true => self.list(item),
            false => self.separated(&Token::Comma, item),
        }
    }

    fn add_column(&mut self, edits: &mut Edits) -> Result<()> {
        let path = self.dotted_name()?;
        let kind = self.column_type(&path.join("."), &mut edits.notes)?;
        self.refuse(&[
            (
                "not null",
                "NOT NULL on a new column, which is null in the rows so far,",
            ),
            ("default", "DEFAULT on a new column, which is null in the rows so far (add it, then SET DEFAULT),"),
        ])?;
        self.take("null");
        self.column_comment(&path, edits)?;
        let place = if self.take("first") {
            Place::First
        } else if self.take("after") {
            Place::After(self.name()?)
        } else {
            Place::Last
        };
        edits.changes.push(ColumnChange::Add { path, kind, place });
        Ok(())
    }

    fn change_column(&mut self, edits: &mut Edits) -> Result<()> {
        let mut path = self.dotted_name()?;
        // In Hive's `CHANGE a comment STRING`, the word is the column's new name.
        let is_commented = self.at("comment")
            && !matches!(&self.parser.peek_nth_token_ref(1).token,
                Token::Word(word) if word.quote_style.is_none() && word.value != "null");
        if self.at("set default") || self.take("drop default") {
            let default = self
                .take("set default")
                .then(|| self.default())
                .transpose()?;
            edits.default = Some((path.join("."), default));
            return Ok(());
        } else if self.take("set data type") || self.take("type") {
            let to = self.column_type(&path.join("."), &mut edits.notes)?;
            let path = path.clone();
            edits.changes.push(ColumnChange::Widen { path, to });
        } else if self.take("drop not null") {
            let path = path.clone();
            edits.changes.push(ColumnChange::DropNotNull { path });
        } else if !is_commented {
            self.refuse(REFUSED_AFTER_A_CHANGE)?;
            let name = self.name()?;
            let to = self.column_type(&name, &mut edits.notes)?;
            let old = path.clone();
            edits.changes.push(ColumnChange::Widen { path: old, to });
            if path
                .last()
                .is_some_and(|it| !it.eq_ignore_ascii_case(&name))
            {
                let (old, to) = (path.clone(), name.clone());
                edits.changes.push(ColumnChange::Rename { path: old, to });
                path.pop();
                path.push(name);
            }
        }
        self.column_comment(&path, edits)
    }

    fn column_comment(&mut self, path: &[String], edits: &mut Edits) -> Result<()> {
        if !self.take("comment") {
            return Ok(());
        }
        let [column] = path else {
            return Err(Error::invalid(format!(
                "COMMENT on the nested field {} is not supported",
                path.join(".")
            )));
        };
        let text = (!self.take("null")).then(|| self.text()).transpose()?;
        edits.comments.push((column.clone(), text));
        Ok(())
    }
}
