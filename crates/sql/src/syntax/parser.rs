//! The entry to the grammar, and the pieces that its statements share.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Location;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use grebe_base::{Error, Result};
use grebe_coordinator::TableName;
use grebe_coordinator::{SqlDialect, StoredSql};

use super::dialect::GrebeDialect;
use super::{Constant, Explain, Given, Parameters, PartitionClause, Statement, Words, limits};
use super::{arrow_type, spark};
use crate::CATALOG;
use crate::error::unsupported;

/// Statements of Hive, Hudi or DataFusion that are refused by name, not as a syntax error.
const REFUSED: &[(&str, &str)] = &[
    ("savepoint", "SAVEPOINT in a transaction"),
    ("release", "RELEASE SAVEPOINT"),
    ("abort compactions", "ABORT COMPACTIONS"),
    ("lock database", "LOCK DATABASE"),
    ("lock schema", "LOCK DATABASE"),
    ("unlock database", "UNLOCK DATABASE"),
    ("unlock schema", "UNLOCK DATABASE"),
    ("load", "LOAD DATA"),
    ("prepare", "PREPARE"),
    ("execute", "EXECUTE"),
    ("reset", "RESET"),
];

/// Parses one statement. Tables without a database are taken to be in `database`.
pub(crate) fn parse(
    sql: &str,
    database: &str,
    dialect: SqlDialect,
    given: &Given,
) -> Result<(Statement, Words)> {
    read(sql, database, dialect, given, |reader| {
        let statement = reader.statement()?;
        while reader.symbol(&Token::SemiColon) {}
        Ok(statement)
    })
}

pub(crate) fn parse_expression(sql: &StoredSql) -> Result<(Expr, Words)> {
    read(&sql.text, "", sql.dialect, &Given::default(), |reader| {
        reader.expression()
    })
}

/// A type, or the fields of a struct as in `a INT, b STRING`. Fields keep their spelling.
pub(crate) fn parse_type(text: &str) -> Result<DataType> {
    let whole = |text: &str| {
        let rule = |reader: &mut Reader| reader.parser.parse_data_type().map_err(syntax_error);
        let (declared, words) = read(text, "", SqlDialect::Default, &Given::default(), rule)?;
        arrow_type(&declared, &words)
    };
    whole(text)
        .or_else(|_| whole(&format!("STRUCT<{text} >")))
        .map_err(|error| error.context(format_args!("the schema '{text}'")))
}

/// Parses a name that was given as text, as in `hudi_query('db.t', ..)`.
pub(crate) fn parse_table_name(text: &str, database: &str) -> Result<TableName> {
    let (name, _) = read(
        text,
        database,
        SqlDialect::Default,
        &Given::default(),
        |reader| reader.table_name(),
    )
    .map_err(|error| error.context(format_args!("'{text}' is not the name of a table")))?;
    Ok(name)
}

pub(crate) fn table_name(parts: &[String], database: &str) -> Result<TableName> {
    match parts {
        [table] => Ok(TableName::new(database, table)),
        [database, table] => Ok(TableName::new(database, table)),
        [catalog, database, table] if catalog.eq_ignore_ascii_case(CATALOG) => {
            Ok(TableName::new(database, table))
        }
        _ => Err(Error::not_found(format!(
            "table {} does not exist",
            parts.join(".")
        ))),
    }
}

fn read<T>(
    text: &str,
    database: &str,
    dialect: SqlDialect,
    given: &Given,
    rule: impl FnOnce(&mut Reader) -> Result<T>,
) -> Result<(T, Words)> {
    limits::check_text(text)?;
    let (grammar, is_spark) = (
        GrebeDialect::for_text(text, dialect),
        dialect == SqlDialect::Spark,
    );
    let mut tokens = Tokenizer::new(&grammar, text)
        .with_unescape(!is_spark)
        .tokenize_with_location()
        .map_err(|error| syntax_error(error.into()))?;
    if is_spark {
        tokens = spark::read_literals(tokens)?;
    }
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    limits::check_tokens(&tokens)?;
    let parameters = Parameters::number(&mut tokens, given)?;
    let words = Words::fold(&mut tokens, parameters);
    let parser = Parser::new(&grammar).with_tokens_with_locations(tokens);
    let mut reader = Reader {
        parser,
        words,
        database,
        dialect,
        source: text,
    };
    let parsed = rule(&mut reader)?;
    if reader.parser.peek_token_ref().token != Token::EOF {
        return Err(reader.expected("the end of the statement"));
    }
    Ok((parsed, reader.words))
}

pub(super) fn syntax_error(error: ParserError) -> Error {
    Error::invalid(match error {
        ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
            format!("syntax error: {message}")
        }
        ParserError::RecursionLimitExceeded => {
            "the statement is too complex: it is nested too deeply".to_owned()
        }
    })
}

pub(super) struct Reader<'a> {
    pub parser: Parser<'a>,
    pub words: Words,
    pub database: &'a str,
    pub dialect: SqlDialect,
    source: &'a str,
}

impl Reader<'_> {
    fn statement(&mut self) -> Result<Statement> {
        self.refuse(REFUSED)?;
        if self.at_insert_after_with() {
            self.insert_after_with().map(Statement::Insert)
        } else if self.at_query() {
            Ok(Statement::Query(self.query()?))
        } else if self.take("explain") {
            let explain = Explain {
                analyze: self.take("analyze"),
                verbose: ["verbose", "extended", "formatted"]
                    .iter()
                    .any(|it| self.take(it)),
            };
            if !self.at_query()
                && !["insert", "update", "delete", "merge", "create"]
                    .iter()
                    .any(|it| self.at(it))
            {
                return Err(self.expected("a query or a write"));
            }
            Ok(Statement::Explain(explain, Box::new(self.statement()?)))
        } else if self.at_source() {
            self.source().map(Statement::Command)
        } else if self.take("copy") {
            self.copy()
        } else if self.take("insert") {
            self.insert().map(Statement::Insert)
        } else if self.take("update") {
            self.update().map(Statement::Modify)
        } else if self.take("delete") {
            self.delete().map(Statement::Modify)
        } else if self.take("merge") {
            self.merge().map(Statement::Modify)
        } else if self.take("truncate") {
            self.take("table");
            Ok(Statement::Truncate(
                self.table_name()?,
                self.fixed_partition_clause()?,
            ))
        } else if self.take("restore") {
            self.take("table");
            let name = self.table_name()?;
            self.take("to");
            self.expect("timestamp as of")?;
            Ok(Statement::Restore(name, self.expression()?))
        } else if self.take("create") {
            self.create()
        } else if self.take("call") {
            self.call()
        } else if self.take("show workers") {
            Ok(Statement::ShowWorkers)
        } else if self.take("show queries") {
            Ok(Statement::ShowQueries)
        } else if self.take("show") {
            self.show().map(Statement::Show)
        } else if self.take("describe") || self.take("desc") {
            self.describe().map(Statement::Show)
        } else {
            self.command().map(Statement::Command)
        }
    }

    /// Whether the next tokens are the unquoted words of `phrase`.
    pub fn at(&self, phrase: &str) -> bool {
        self.at_offset(0, phrase)
    }

    fn at_offset(&self, offset: usize, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(index, expected)| {
            matches!(&self.parser.peek_nth_token_ref(offset + index).token,
                Token::Word(word) if word.quote_style.is_none() && word.value == expected)
        })
    }

    pub fn take(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            phrase.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.take(phrase) {
            Ok(())
        } else {
            Err(self.expected(&phrase.to_ascii_uppercase()))
        }
    }

    pub fn at_symbol(&self, symbol: &Token) -> bool {
        self.parser.peek_token_ref().token == *symbol
    }

    pub fn symbol(&mut self, symbol: &Token) -> bool {
        self.parser.consume_token(symbol)
    }

    pub fn expect_symbol(&mut self, symbol: &Token) -> Result<()> {
        if self.symbol(symbol) {
            Ok(())
        } else {
            Err(self.expected(&symbol.to_string()))
        }
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = self.parser.peek_token_ref();
        Error::invalid(format!(
            "syntax error: Expected: {what}, found: {found}{}",
            found.span.start
        ))
    }

    /// Fails if one of the phrases comes next, with the name that stands beside it.
    pub fn refuse(&self, phrases: &[(&str, &str)]) -> Result<()> {
        match phrases.iter().find(|(phrase, _)| self.at(phrase)) {
            Some((_, name)) => Err(unsupported(name)),
            None => Ok(()),
        }
    }

    pub fn at_query(&self) -> bool {
        let is_open = |index: &usize| self.parser.peek_nth_token_ref(*index).token == Token::LParen;
        let brackets = (0..).take_while(is_open).count();
        ["select", "with", "values"]
            .iter()
            .any(|word| self.at_offset(brackets, word))
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        self.parser.parse_query().map_err(syntax_error)
    }

    pub fn expression(&mut self) -> Result<Expr> {
        self.parser.parse_expr().map_err(syntax_error)
    }

    /// What `rule` reads, and its text, for the catalog to keep.
    pub fn stored<T>(
        &mut self,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, StoredSql)> {
        if self.words.parameters.count > 0 {
            return Err(Error::invalid("a view or a default cannot have parameters"));
        }
        let (read, text) = self.with_text(rule)?;
        Ok((
            read,
            StoredSql {
                text,
                dialect: self.dialect,
            },
        ))
    }

    pub fn with_text<T>(
        &mut self,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, String)> {
        let start = self.parser.peek_token_ref().span.start;
        let read = rule(self)?;
        let end = self.parser.get_current_token().span.end;
        let offset = |place: Location| {
            let lines = self
                .source
                .split_inclusive('\n')
                .take((place.line as usize).saturating_sub(1));
            let line_start: usize = lines.map(str::len).sum();
            let before = self.source[line_start..]
                .chars()
                .take((place.column as usize).saturating_sub(1));
            line_start + before.map(char::len_utf8).sum::<usize>()
        };
        let text = self
            .source
            .get(offset(start)..offset(end))
            .unwrap_or_default();
        Ok((read, text.to_owned()))
    }

    pub fn at_end(&self) -> bool {
        self.at_symbol(&Token::EOF) || self.at_symbol(&Token::SemiColon)
    }

    /// Passes over the rest of the statement.
    pub fn skip_rest(&mut self) {
        while !self.at_end() {
            self.parser.advance_token();
        }
    }

    /// A name in the spelling that was typed.
    pub fn name(&mut self) -> Result<String> {
        if !matches!(self.parser.peek_token_ref().token, Token::Word(_)) {
            return Err(self.expected("a name"));
        }
        let name = self.parser.parse_identifier().map_err(syntax_error)?;
        Ok(self.words.spelling(&name))
    }

    pub fn dotted_name(&mut self) -> Result<Vec<String>> {
        self.separated(&Token::Period, Self::name)
    }

    pub fn table_name(&mut self) -> Result<TableName> {
        table_name(&self.dotted_name()?, self.database)
    }

    /// Text in single quotes or, as Spark and Hive allow, in double quotes.
    pub fn text(&mut self) -> Result<String> {
        match &self.parser.peek_token_ref().token {
            Token::SingleQuotedString(text) => {
                let text = text.clone();
                self.parser.advance_token();
                Ok(text)
            }
            Token::Word(word) if word.quote_style == Some('"') => self.name(),
            _ => Err(self.expected("text in quotes")),
        }
    }

    /// Text, a number or a truth value, as text.
    pub fn constant(&mut self) -> Result<String> {
        let sign = if self.symbol(&Token::Minus) { "-" } else { "" };
        if let Token::Number(digits, false) = &self.parser.peek_token_ref().token {
            let number = format!("{sign}{digits}");
            self.parser.advance_token();
            return Ok(number);
        }
        if !sign.is_empty() {
            return Err(self.expected("a number"));
        }
        match ["true", "false"].into_iter().find(|word| self.take(word)) {
            Some(word) => Ok(word.to_owned()),
            None => self.text(),
        }
    }

    pub fn separated<T>(
        &mut self,
        separator: &Token,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.symbol(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `(item, item, ..)`
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_symbol(&Token::LParen)?;
        let items = self.separated(&Token::Comma, item)?;
        self.expect_symbol(&Token::RParen)?;
        Ok(items)
    }

    pub fn partition_clause(&mut self) -> Result<PartitionClause> {
        let mut clause = PartitionClause::default();
        if !self.take("partition") {
            return Ok(clause);
        }
        self.list(|reader| {
            let column = reader.name()?;
            if !reader.symbol(&Token::Eq) {
                clause.dynamic.push(column);
            } else if reader.take("null") {
                clause.fixed.push((column, None));
            } else if let Token::Placeholder(name) = &reader.parser.peek_token_ref().token {
                let value = match reader.words.parameters.constant(name)? {
                    Constant::Text(text) => Some(text),
                    Constant::Unbound | Constant::Null => None,
                };
                reader.parser.advance_token();
                clause.fixed.push((column, value));
            } else {
                // The column's own type decides how the text is read.
                let _ =
                    reader.take("date") || reader.take("timestamp") || reader.take("timestamp_ntz");
                clause.fixed.push((column, Some(reader.constant()?)));
            }
            Ok(())
        })?;
        Ok(clause)
    }

    /// A partition clause in which every column has a value.
    pub fn fixed_partition_clause(&mut self) -> Result<PartitionClause> {
        let clause = self.partition_clause()?;
        match clause.dynamic.first() {
            Some(column) => Err(Error::invalid(format!(
                "PARTITION needs a value for {column}"
            ))),
            None => Ok(clause),
        }
    }
}
