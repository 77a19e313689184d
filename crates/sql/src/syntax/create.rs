//! CREATE DATABASE and CREATE TABLE.

use arrow::datatypes::{Field, Schema};
use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Error, Result};
use grebe_coordinator::TableSpec;

use super::parser::{Reader, syntax_error};
use super::{Command, CreateTable, Statement, arrow_type};
use crate::error::unsupported;

const REFUSED_KINDS: &[(&str, &str)] = &[
    ("external", "CREATE EXTERNAL TABLE"),
    ("or replace", "CREATE OR REPLACE"),
    ("temporary", "CREATE TEMPORARY"),
    ("view", "CREATE VIEW"),
    ("function", "CREATE FUNCTION"),
    ("index", "CREATE INDEX"),
];

const REFUSED_DATABASE_CLAUSES: &[(&str, &str)] = &[
    ("comment", "COMMENT on a database"),
    ("location", "LOCATION of a database"),
    ("with", "WITH DBPROPERTIES"),
];

const REFUSED_TABLE_CLAUSES: &[(&str, &str)] = &[
    ("clustered by", "CLUSTERED BY (buckets)"),
    ("skewed by", "SKEWED BY"),
    ("row format", "ROW FORMAT"),
    ("stored by", "STORED BY"),
    ("like", "CREATE TABLE LIKE"),
];

const REFUSED_CONSTRAINTS: &[(&str, &str)] = &[
    ("default", "DEFAULT on a column"),
    ("generated", "a GENERATED column"),
    ("unique", "a UNIQUE constraint"),
    ("check", "a CHECK constraint"),
    ("references", "a FOREIGN KEY constraint"),
];

/// A table while its clauses are being read.
struct Draft {
    spec: TableSpec,
    columns: Vec<Field>,
    notes: Vec<String>,
}

impl Draft {
    fn set_primary_key(&mut self, columns: Vec<String>) -> Result<()> {
        if !self.spec.primary_key.is_empty() {
            return Err(Error::invalid("a table can have only one PRIMARY KEY"));
        }
        self.spec.primary_key = columns;
        Ok(())
    }
}

impl Reader<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        self.refuse(REFUSED_KINDS)?;
        if self.take("database") || self.take("schema") {
            let if_not_exists = self.take("if not exists");
            let name = self.name()?;
            self.refuse(REFUSED_DATABASE_CLAUSES)?;
            return Ok(Statement::Command(Command::CreateDatabase {
                name,
                if_not_exists,
            }));
        }
        self.expect("table")?;
        let if_not_exists = self.take("if not exists");
        let spec = TableSpec::new(self.table_name()?, Schema::empty());
        let mut draft = Draft {
            spec,
            columns: Vec::new(),
            notes: Vec::new(),
        };
        if self.at_symbol(&Token::LParen) && !self.at_query() {
            self.list(|reader| reader.table_element(&mut draft))?;
        }
        self.table_clauses(&mut draft)?;
        let query = if self.take("as") || self.at_query() {
            Some(self.query()?)
        } else {
            None
        };
        let Draft {
            mut spec,
            columns,
            notes,
        } = draft;
        match (&query, columns.is_empty()) {
            (Some(_), false) => Err(Error::invalid(
                "CREATE TABLE AS takes its columns from the query, so it cannot declare any",
            )),
            (None, true) if spec.location.is_some() => Err(unsupported(
                "attaching an existing table (LOCATION without columns)",
            )),
            (None, true) => Err(self.expected("columns, or AS and a query")),
            _ => {
                spec.columns = Schema::new(columns);
                Ok(Statement::CreateTable(
                    CreateTable {
                        spec,
                        if_not_exists,
                        notes,
                    },
                    query,
                ))
            }
        }
    }

    fn table_element(&mut self, draft: &mut Draft) -> Result<()> {
        self.refuse(&[("foreign key", "a FOREIGN KEY constraint")])?;
        if self.parser.peek_nth_token_ref(1).token == Token::LParen {
            self.refuse(REFUSED_CONSTRAINTS)?;
        }
        if self.take("primary key") {
            return draft.set_primary_key(self.list(Self::name)?);
        }
        let name = self.name()?;
        self.column(name, draft)
    }

    /// What follows a column's name.
    fn column(&mut self, name: String, draft: &mut Draft) -> Result<()> {
        use datafusion::sql::sqlparser::ast::DataType::{Char, Varchar};

        let declared = self.parser.parse_data_type().map_err(syntax_error)?;
        let data_type = arrow_type(&declared, &self.words)
            .map_err(|error| error.context(format_args!("column {name}")))?;
        if matches!(declared, Varchar(Some(_)) | Char(_)) {
            draft.notes.push(format!(
                "column {name} is a STRING: the length of {declared} has no effect"
            ));
        }
        let mut field = Field::new(&name, data_type, true);
        loop {
            self.refuse(REFUSED_CONSTRAINTS)?;
            if self.take("not null") {
                field.set_nullable(false);
            } else if self.take("primary key") {
                draft.set_primary_key(vec![name.clone()])?;
            } else if self.take("comment") {
                field.set_metadata([("comment".to_owned(), self.text()?)].into());
            } else if !self.take("null") {
                draft.columns.push(field);
                return Ok(());
            }
        }
    }

    /// These may come in any order, each at most once.
    fn table_clauses(&mut self, draft: &mut Draft) -> Result<()> {
        const CLAUSES: [&str; 7] = [
            "using",
            "stored as",
            "partitioned by",
            "location",
            "comment",
            "tblproperties",
            "options",
        ];
        let mut seen = Vec::new();
        loop {
            self.refuse(REFUSED_TABLE_CLAUSES)?;
            let Some(clause) = CLAUSES.into_iter().find(|clause| self.take(clause)) else {
                return Ok(());
            };
            let title = clause.to_ascii_uppercase();
            if seen.contains(&clause) {
                return Err(Error::invalid(format!("{title} is given twice")));
            }
            seen.push(clause);
            match clause {
                "using" | "stored as" => {
                    let format = self.dotted_name()?.join(".");
                    let ours = match clause {
                        "using" => ["hudi", "org.apache.hudi"].as_slice(),
                        _ => &["parquet"],
                    };
                    if !ours.iter().any(|name| name.eq_ignore_ascii_case(&format)) {
                        return Err(unsupported(format_args!("{title} {format}")));
                    }
                }
                "partitioned by" => {
                    draft.spec.partition_by = self.list(|reader| reader.partition_column(draft))?;
                }
                "location" => draft.spec.location = Some(self.text()?),
                "comment" => draft.spec.comment = Some(self.text()?),
                _ => draft.spec.properties.extend(self.list(Self::property)?),
            }
        }
    }

    /// Spark names a column of the table; Hive declares a further one.
    fn partition_column(&mut self, draft: &mut Draft) -> Result<String> {
        let name = self.name()?;
        if self.at_symbol(&Token::LParen) {
            return Err(unsupported(format_args!(
                "the partition transform {name}()"
            )));
        }
        if !self.at_symbol(&Token::Comma) && !self.at_symbol(&Token::RParen) {
            self.column(name.clone(), draft)?;
        }
        Ok(name)
    }

    pub(super) fn property_name(&mut self) -> Result<String> {
        self.text().or_else(|_| Ok(self.dotted_name()?.join(".")))
    }

    fn property(&mut self) -> Result<(String, String)> {
        let name = self.property_name()?;
        self.symbol(&Token::Eq);
        Ok((name, self.constant()?))
    }
}
