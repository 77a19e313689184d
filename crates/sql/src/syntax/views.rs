//! CREATE VIEW, and CREATE INDEX, which Hudi's scripts have.

use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Error, Result};
use grebe_coordinator::ViewDefinition;

use super::parser::Reader;
use super::{Command, CreateView, Statement};

impl Reader<'_> {
    pub(super) fn create_view(
        &mut self,
        or_replace: bool,
        is_temporary: bool,
    ) -> Result<Statement> {
        let if_not_exists = self.if_not_exists(or_replace)?;
        if is_temporary && self.parser.peek_nth_token_ref(1).token == Token::Period {
            return Err(Error::invalid(
                "a temporary view belongs to its session, so its name has no database",
            ));
        }
        let name = self.table_name()?;
        let column_names = match self.at_symbol(&Token::LParen) {
            true => self.list(Self::name)?,
            false => Vec::new(),
        };
        let comment = self.take("comment").then(|| self.text()).transpose()?;
        self.expect("as")?;
        if !self.at_query() {
            return Err(self.expected("a query"));
        }
        let (parsed, query) = self.stored(Self::query)?;
        let view = ViewDefinition {
            name,
            query,
            database: self.database.to_owned(),
            columns: Vec::new(),
            comment,
            reads_as: None,
        };
        Ok(Statement::CreateView(
            CreateView {
                view,
                column_names,
                is_temporary,
                if_not_exists,
                or_replace,
            },
            parsed,
        ))
    }

    pub(super) fn if_not_exists(&mut self, or_replace: bool) -> Result<bool> {
        match self.take("if not exists") {
            true if or_replace => Err(Error::invalid("OR REPLACE contradicts IF NOT EXISTS")),
            given => Ok(given),
        }
    }

    /// What follows CREATE INDEX or DROP INDEX.
    pub(super) fn index(&mut self) -> Result<Command> {
        let _ = self.take("if not exists") || self.take("if exists");
        self.name()?;
        self.expect("on")?;
        self.take("table");
        let table = self.table_name()?;
        self.skip_rest();
        Ok(Command::Needless(
            table,
            "Grebe always has an index of the key and statistics of the columns, and no others",
        ))
    }
}
