//! The entry to the grammar, and the pieces that its statements share.

use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use grebe_base::{Error, Result};
use grebe_coordinator::TableName;

use super::dialect::GrebeDialect;
use super::{Constant, Explain, Given, Parameters, PartitionClause, Statement, Words, limits};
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
    ("copy", "COPY"),
    ("load", "LOAD DATA"),
    ("prepare", "PREPARE"),
    ("execute", "EXECUTE"),
    ("reset", "RESET"),
];

/// Parses one statement. Tables without a database are taken to be in `database`.
pub(crate) fn parse(sql: &str, database: &str, given: &Given) -> Result<(Statement, Words)> {
    read(sql, database, given, |reader| {
        let statement = reader.statement()?;
        while reader.symbol(&Token::SemiColon) {}
        Ok(statement)
    })
}

/// Parses a name that was given as text, as in `hudi_query('db.t', ..)`.
pub(crate) fn parse_table_name(text: &str, database: &str) -> Result<TableName> {
    let (name, _) = read(text, database, &Given::default(), |reader| {
        reader.table_name()
    })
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
    given: &Given,
    rule: impl FnOnce(&mut Reader) -> Result<T>,
) -> Result<(T, Words)> {
    limits::check_text(text)?;
    let dialect = GrebeDialect::for_text(text);
    let mut tokens = Tokenizer::new(&dialect, text)
        .tokenize_with_location()
        .map_err(|error| syntax_error(error.into()))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    limits::check_tokens(&tokens)?;
    let parameters = Parameters::number(&mut tokens, given)?;
    let words = Words::fold(&mut tokens, parameters);
    let parser = Parser::new(&dialect).with_tokens_with_locations(tokens);
    let mut reader = Reader {
        parser,
        words,
        database,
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
}

impl Reader<'_> {
    fn statement(&mut self) -> Result<Statement> {
        self.refuse(REFUSED)?;
        if self.at_query() {
            Ok(Statement::Query(self.query()?))
        } else if self.take("explain") {
            let explain = Explain {
                analyze: self.take("analyze"),
                verbose: self.take("verbose"),
            };
            if !self.at_query() {
                return Err(self.expected("a query, which is all that EXPLAIN takes"));
            }
            Ok(Statement::Explain(explain, self.query()?))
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
        } else if self.take("create") {
            self.create()
        } else if self.take("call") {
            self.call()
        } else if self.take("show workers") {
            Ok(Statement::ShowWorkers)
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
