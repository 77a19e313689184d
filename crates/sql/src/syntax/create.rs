//! CREATE DATABASE and CREATE TABLE.

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Error, Result};
use grebe_coordinator::StoredSql;
use grebe_coordinator::{TableFormat, TableSpec};
use grebe_hudi::{Period, declared_field};

use super::parser::{Reader, syntax_error};
use super::storage::FileFormat;
use super::{Command, CreateTable, Statement, arrow_type};
use crate::error::unsupported;

const REFUSED_KINDS: &[(&str, &str)] = &[
    ("global", "a GLOBAL view"),
    ("materialized", "CREATE MATERIALIZED VIEW"),
    ("function", "CREATE FUNCTION"),
];

const REFUSED_DATABASE_CLAUSES: &[(&str, &str)] = &[
    ("comment", "COMMENT on a database"),
    ("location", "LOCATION of a database"),
    ("with", "WITH DBPROPERTIES"),
];

const REFUSED_TABLE_CLAUSES: &[(&str, &str)] =
    &[("skewed by", "SKEWED BY"), ("stored by", "STORED BY")];

const REFUSED_CONSTRAINTS: &[(&str, &str)] = &[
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
        let or_replace = self.take("or replace");
        let is_temporary = self.take("temporary") || self.take("temp");
        self.refuse(REFUSED_KINDS)?;
        if self.take("view") {
            return self.create_view(or_replace, is_temporary);
        } else if is_temporary {
            return Err(unsupported("a temporary table (use CREATE TEMPORARY VIEW)"));
        } else if self.take("index") {
            return self.index().map(Statement::Command);
        }
        if self.take("database") || self.take("schema") {
            if or_replace {
                return Err(unsupported("CREATE OR REPLACE DATABASE"));
            }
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
        let if_not_exists = self.if_not_exists(or_replace)?;
        let spec = TableSpec::new(self.table_name()?, Schema::empty());
        let mut draft = Draft {
            spec,
            columns: Vec::new(),
            notes: Vec::new(),
            formats: Vec::new(),
        };
        let like = self.take("like").then(|| self.table_name()).transpose()?;
        if like.is_none() && self.at_symbol(&Token::LParen) && !self.at_query() {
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
        let is_in_place = spec.format != TableFormat::Hudi;
        let is_bare = columns.is_empty() && query.is_none() && like.is_none();
        let reads_files = is_in_place || (is_bare && formats.is_empty());
        if like.is_some() && (query.is_some() || is_in_place || !columns.is_empty()) {
            return Err(Error::invalid(
                "CREATE TABLE LIKE makes an empty Hudi table with the columns of another",
            ));
        } else if spec.format == TableFormat::Parquet
            && (query.is_some() || spec.location.is_none())
        {
            return Err(Error::invalid(
                "USING parquet reads files in place: it needs LOCATION, and takes no query. A table that can be written is USING hudi",
            ));
        } else if query.is_some() && !columns.is_empty() {
            return Err(Error::invalid(
                "CREATE TABLE AS takes its columns from the query, so it cannot declare any",
            ));
        } else if is_in_place && (query.is_some() || spec.location.is_none()) {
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
        if is_from_hive && !is_in_place {
            notes.insert(0, FILES_NOTE.to_owned());
        }
        spec.columns = Schema::new(columns);
        let create = CreateTable {
            spec,
            if_not_exists,
            or_replace,
            like,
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
        let mut field = declared_field(&name, data_type);
        loop {
            self.refuse(REFUSED_CONSTRAINTS)?;
            if self.take("not null") {
                field.set_nullable(false);
            } else if self.take("primary key") {
                draft.set_primary_key(vec![name.clone()])?;
            } else if self.take("default") {
                draft.spec.defaults.push((name.clone(), self.default()?));
            } else if self.take("comment") {
                field
                    .metadata_mut()
                    .insert("comment".to_owned(), self.text()?);
            } else if !self.take("null") {
                draft.columns.push(field);
                return Ok(());
            }
        }
    }

    /// It ends before NOT NULL, which the parser would take for an operator.
    pub(super) fn default(&mut self) -> Result<StoredSql> {
        let comparisons = GenericDialect.prec_value(Precedence::Eq);
        let rule = |reader: &mut Self| {
            reader
                .parser
                .parse_subexpr(comparisons)
                .map_err(syntax_error)
        };
        Ok(self.stored(rule)?.1)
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
        if self.symbol(&Token::LParen) {
            let is_named = |it: &Period| {
                *it != Period::Instant
                    && name
                        .trim_end_matches(['s', 'S'])
                        .eq_ignore_ascii_case(it.name())
            };
            let period = Period::ALL.into_iter().find(is_named).ok_or_else(|| {
Error::invalid(format!("the partition transform {name}() is not supported: there are hours, days, months and years"))
})?;
            let column = self.name()?;
            self.expect_symbol(&Token::RParen)?;
            return match draft
                .spec
                .partition_period
                .replace((column.clone(), period))
            {
                Some(_) => Err(Error::invalid(
                    "a table can be partitioned by only one period of time",
                )),
                None => Ok(column),
            };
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
