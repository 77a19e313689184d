//! DROP, UNDROP, DETACH, USE, SET, and the statements of locks and transactions.

use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Error, Result};

use super::Command;
use super::parser::Reader;
use crate::error::unsupported;

impl Reader<'_> {
    pub(super) fn command(&mut self) -> Result<Command> {
        if self.take("drop database") || self.take("drop schema") {
            let (if_exists, name) = (self.take("if exists"), self.name()?);
            let cascade = !self.take("restrict") && self.take("cascade");
            Ok(Command::DropDatabase {
                name,
                if_exists,
                cascade,
            })
        } else if self.take("drop view") {
            let (if_exists, name) = (self.take("if exists"), self.table_name()?);
            Ok(Command::DropView { name, if_exists })
        } else if self.take("drop index") {
            self.index()
        } else if self.take("refresh") || self.take("msck repair") || self.take("repair") {
            self.take("table");
            Ok(Command::Needless(
                self.table_name()?,
                "every query sees the table as it is",
            ))
        } else if self.take("analyze table") {
            let table = self.table_name()?;
            self.skip_rest();
            Ok(Command::Needless(
                table,
                "statistics are written with the rows",
            ))
        } else if self.take("drop") {
            self.expect("table")?;
            let (if_exists, name) = (self.take("if exists"), self.table_name()?);
            let purge = self.take("purge");
            Ok(Command::DropTable {
                name,
                if_exists,
                purge,
            })
        } else if self.take("undrop") {
            self.expect("table")?;
            Ok(Command::Undrop(self.table_name()?))
        } else if self.take("grant") {
            self.grants("to").map(Command::Grant)
        } else if self.take("revoke") {
            self.grants("from").map(Command::Revoke)
        } else if self.take("alter") {
            self.alter()
        } else if self.take("use") {
            Ok(Command::Use(self.name()?))
        } else if self.take("set") {
            self.set()
        } else if self.take("detach") {
            self.expect("table")?;
            Ok(Command::Detach(self.table_name()?))
        } else if self.take("lock") {
            self.expect("table")?;
            self.lock()
        } else if self.take("unlock") {
            self.expect("table")?;
            let (name, partition) = (self.table_name()?, self.fixed_partition_clause()?);
            Ok(Command::Unlock { name, partition })
        } else if self.take("start transaction") || self.take_transaction_word("begin") {
            self.begin()
        } else if self.take_transaction_word("commit") {
            self.refuse(&[("and chain", "COMMIT AND CHAIN")])?;
            Ok(Command::Commit)
        } else if self.take_transaction_word("rollback") {
            self.refuse(&[
                ("to", "ROLLBACK TO a savepoint"),
                ("and chain", "ROLLBACK AND CHAIN"),
            ])?;
            Ok(Command::Rollback)
        } else if self.take("kill") {
            self.expect("query")?;
            let id = self.constant().ok().and_then(|it| it.parse().ok());
            id.map(Command::KillQuery)
                .ok_or_else(|| Error::invalid("KILL QUERY takes an id of SHOW QUERIES"))
        } else if self.take("abort") {
            self.expect("transactions")?;
            self.transaction_ids().map(Command::AbortTransactions)
        } else {
            Err(self.expected("a statement"))
        }
    }

    /// Hive's scripts leave values such as a class's name unquoted.
    fn set(&mut self) -> Result<Command> {
        let name = match self.take("time zone") {
            true => "spark.sql.session.timezone".to_owned(),
            false => {
                let name = self.property_name()?;
                if !self.take("to") && !self.symbol(&Token::Eq) {
                    return Err(Error::invalid(format!(
                        "SET {name} is not supported: write SET name = value"
                    )));
                }
                name
            }
        };
        let value = match self.text() {
            Ok(quoted) => quoted,
            Err(_) if self.at_end() => return Err(self.expected("a value")),
            Err(_) => {
                self.with_text(|reader| {
                    reader.skip_rest();
                    Ok(())
                })?
                .1
            }
        };
        Ok(Command::Set { name, value })
    }

    fn lock(&mut self) -> Result<Command> {
        let (name, partition) = (self.table_name()?, self.fixed_partition_clause()?);
        let exclusive = self.take("exclusive");
        if !exclusive && !self.take("shared") {
            return Err(self.expected("SHARED or EXCLUSIVE"));
        }
        Ok(Command::Lock {
            name,
            partition,
            exclusive,
        })
    }

    fn begin(&mut self) -> Result<Command> {
        loop {
            self.refuse(&[("read only", "a READ ONLY transaction")])?;
            if self.take("isolation level") {
                if !self.take("snapshot") && !self.take("repeatable read") {
                    return Err(unsupported(
                        "an isolation level other than SNAPSHOT or REPEATABLE READ",
                    ));
                }
            } else if !self.take("read write") {
                return Ok(Command::Begin);
            }
            self.symbol(&Token::Comma);
        }
    }

    /// `word`, and the noise that may follow it.
    fn take_transaction_word(&mut self, word: &str) -> bool {
        let found = self.take(word);
        let _ = found && (self.take("work") || self.take("transaction"));
        found
    }

    /// Hive puts spaces between them.
    fn transaction_ids(&mut self) -> Result<Vec<u64>> {
        let mut ids = Vec::new();
        while let Token::Number(digits, false) = &self.parser.peek_token_ref().token {
            let id = digits.parse();
            ids.push(id.map_err(|_| self.expected("a txnid of SHOW TRANSACTIONS"))?);
            self.parser.advance_token();
            self.symbol(&Token::Comma);
        }
        match ids.is_empty() {
            true => Err(self.expected("a txnid of SHOW TRANSACTIONS")),
            false => Ok(ids),
        }
    }
}
