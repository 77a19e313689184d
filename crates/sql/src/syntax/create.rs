//! CREATE DATABASE and CREATE TABLE.

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Error, Result};
use grebe_coordinator::{TableFormat, TableSpec};

use super::parser::{Reader, syntax_error};
use super::storage::FileFormat;
use super::{Command, CreateTable, Statement, arrow_type};
use crate::error::unsupported;

const REFUSED_KINDS: &[(&str, &str)] = &[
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
    ("skewed by", "SKEWED BY"),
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

const FILES_NOTE: &str = "it is a Hudi table whose files are Parquet and Avro (base files and \
                          logs), not ORC, since few engines read Hudi on ORC";

/// A table while its clauses are being read.
struct Draft {
    spec: TableSpec,
    columns: Vec<Field>,
    notes: Vec<String>,
    /// Those that Hive's clauses name.
    formats: Vec<FileFormat>,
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
        let (external, transactional) = (self.take("external"), self.take("transactional"));
        self.expect("table")?;
        let if_not_exists = self.take("if not exists");
        let spec = TableSpec::new(self.table_name()?, Schema::empty());
        let mut draft = Draft {
            spec,
            columns: Vec::new(),
            notes: Vec::new(),
            formats: Vec::new(),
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
            mut notes,
            formats,
        } = draft;
        let is_hive = spec.format == TableFormat::HiveAcid;
        let is_bare = columns.is_empty() && query.is_none();
        let reads_files = is_hive || (is_bare && formats.is_empty());
        if query.is_some() && !columns.is_empty() {
            return Err(Error::invalid(
                "CREATE TABLE AS takes its columns from the query, so it cannot declare any",
            ));
        } else if is_hive && (query.is_some() || spec.location.is_none()) {
            return Err(Error::invalid(
                "USING hive_acid reads the files of a Hive table: it needs LOCATION, and takes no query",
            ));
        } else if external && !reads_files {
            return Err(Error::invalid(
                "CREATE EXTERNAL TABLE is not supported for a new table: as in Hive, a transactional table is managed. Leave EXTERNAL out",
            ));
        } else if is_bare && (spec.location.is_none() || !reads_files) {
            return Err(
                self.expected("columns, AS and a query, or USING and the LOCATION of a table")
            );
        }
        if transactional {
            (spec.properties).push(("transactional".to_owned(), "true".to_owned()));
        }
        let is_from_hive = formats.contains(&FileFormat::Orc)
            || (spec.properties.iter()).any(|(name, value)| {
                name.eq_ignore_ascii_case("transactional") && value.eq_ignore_ascii_case("true")
            });
        if is_from_hive && !is_hive {
            notes.insert(0, FILES_NOTE.to_owned());
        }
        spec.columns = Schema::new(columns);
        let create = CreateTable {
            spec,
            if_not_exists,
            notes,
        };
        Ok(Statement::CreateTable(create, query))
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

    pub(super) fn column_type(&mut self, name: &str, notes: &mut Vec<String>) -> Result<DataType> {
        use datafusion::sql::sqlparser::ast::DataType::{Char, Varchar};

        let declared = self.parser.parse_data_type().map_err(syntax_error)?;
        if matches!(declared, Varchar(Some(_)) | Char(_)) {
            notes.push(format!(
                "column {name} is a STRING: the length of {declared} has no effect"
            ));
        }
        arrow_type(&declared, &self.words)
            .map_err(|error| error.context(format_args!("column {name}")))
    }

    /// What follows a column's name.
    fn column(&mut self, name: String, draft: &mut Draft) -> Result<()> {
        let data_type = self.column_type(&name, &mut draft.notes)?;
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
        const CLAUSES: [&str; 9] = [
            "using",
            "row format",
            "stored as",
            "clustered by",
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
                "using" => draft.spec.format = self.table_format()?,
                "row format" => draft.formats.push(self.row_format(&mut draft.notes)?),
                "stored as" => draft.formats.extend(self.stored_as()?),
                "clustered by" => draft.spec.buckets = Some(self.buckets()?),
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

    pub(super) fn property(&mut self) -> Result<(String, String)> {
        let name = self.property_name()?;
        self.symbol(&Token::Eq);
        Ok((name, self.constant()?))
    }
}
