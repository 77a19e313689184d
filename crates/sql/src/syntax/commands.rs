//! DROP, TRUNCATE, ALTER, USE, SET, SHOW and DESCRIBE.

use std::time::Duration;

use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Error, Result};
use grebe_coordinator::{CompactionKind, TableName};

use super::Command;
use super::parser::Reader;
use crate::catalog::{Listing, TableListing};
use crate::error::unsupported;

const MAX_LOCK_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

const REFUSED_ALTERATIONS: &[(&str, &str)] = &[
    ("add partition", "ALTER TABLE ADD PARTITION"),
    ("rename to", "ALTER TABLE RENAME TO"),
    ("add", "ALTER TABLE ADD COLUMN"),
    ("drop", "ALTER TABLE DROP COLUMN"),
    ("rename", "ALTER TABLE RENAME COLUMN"),
    ("alter", "ALTER TABLE ALTER COLUMN"),
    ("change", "ALTER TABLE CHANGE COLUMN"),
    ("set", "ALTER TABLE SET"),
    ("unset", "ALTER TABLE UNSET"),
];

const REFUSED_LISTINGS: &[(&str, &str)] = &[
    ("locks", "SHOW LOCKS"),
    ("transactions", "SHOW TRANSACTIONS"),
];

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
        } else if self.take("drop") {
            self.expect("table")?;
            let (if_exists, name) = (self.take("if exists"), self.table_name()?);
            self.refuse(&[("purge", "DROP TABLE PURGE")])?;
            Ok(Command::DropTable { name, if_exists })
        } else if self.take("truncate") {
            self.take("table");
            let name = self.table_name()?;
            Ok(Command::Truncate {
                name,
                partition: self.fixed_partition_clause()?,
            })
        } else if self.take("alter") {
            self.alter()
        } else if self.take("use") {
            Ok(Command::Use(self.name()?))
        } else if self.take("set") {
            self.set()
        } else {
            Err(self.expected("a statement"))
        }
    }

    fn alter(&mut self) -> Result<Command> {
        self.expect("table")?;
        let name = self.table_name()?;
        if self.at("drop partition") || self.at("drop if exists") {
            return self.drop_partitions(name);
        }
        let partition = self.fixed_partition_clause()?;
        self.refuse(REFUSED_ALTERATIONS)?;
        self.expect("compact")?;
        let kind = match &*self.text()?.to_ascii_lowercase() {
            "minor" => CompactionKind::Minor,
            "major" => CompactionKind::Major,
            other => return Err(unsupported(format_args!("COMPACT '{other}'"))),
        };
        Ok(Command::Compact {
            name,
            partition,
            kind,
            wait: self.take("and wait"),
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

    fn set(&mut self) -> Result<Command> {
        let setting = self.property_name()?;
        let is_endpoints = setting.eq_ignore_ascii_case("worker_endpoints");
        if !is_endpoints && !setting.eq_ignore_ascii_case("lock_timeout") {
            return Err(Error::invalid(format!(
                "SET {setting} is not supported: the settings are lock_timeout and worker_endpoints"
            )));
        }
        if !self.take("to") {
            self.expect_symbol(&Token::Eq)?;
        }
        let text = self.constant()?;
        if is_endpoints {
            let wanted = text.to_ascii_lowercase().parse();
            return wanted.map(Command::SetWorkerEndpoints).map_err(|_| {
                Error::invalid(format!(
                    "worker_endpoints cannot be '{text}': give true or false"
                ))
            });
        }
        let timeout = duration(&text).filter(|timeout| *timeout <= MAX_LOCK_TIMEOUT);
        timeout.map(Command::SetLockTimeout).ok_or_else(|| {
            Error::invalid(format!(
                "lock_timeout cannot be '{text}': give a whole number of ms, s, min or h, up to 24h"
            ))
        })
    }

    pub(super) fn show(&mut self) -> Result<Listing> {
        self.refuse(REFUSED_LISTINGS)?;
        if self.take("databases") || self.take("schemas") {
            return Ok(Listing::Databases {
                pattern: self.pattern()?,
            });
        }
        if self.take("compactions") {
            let named = self.parser.peek_token_ref().token != Token::EOF
                && !self.at_symbol(&Token::SemiColon);
            return Ok(Listing::Compactions(
                named.then(|| self.table_name()).transpose()?,
            ));
        }
        if self.take("tables") {
            let named = self.take("in") || self.take("from");
            let database = if named {
                self.name()?
            } else {
                self.database.to_owned()
            };
            return Ok(Listing::Tables {
                database,
                pattern: self.pattern()?,
            });
        }
        let listings = [
            ("partitions", TableListing::Partitions),
            ("create table", TableListing::Definition),
            ("tblproperties", TableListing::Properties),
            ("timeline", TableListing::Timeline),
            ("files", TableListing::Files),
            ("columns in", TableListing::Columns),
            ("columns from", TableListing::Columns),
        ];
        match listings.into_iter().find(|(phrase, _)| self.take(phrase)) {
            Some((_, listing)) => Ok(Listing::Table(self.table_name()?, listing)),
            None => Err(self.expected(
                "DATABASES, TABLES, COLUMNS IN, PARTITIONS, CREATE TABLE, TBLPROPERTIES, TIMELINE, FILES or COMPACTIONS",
            )),
        }
    }

    fn pattern(&mut self) -> Result<Option<String>> {
        self.take("like").then(|| self.text()).transpose()
    }

    pub(super) fn describe(&mut self) -> Result<Listing> {
        self.take("table");
        self.refuse(&[
            ("extended", "DESCRIBE EXTENDED"),
            ("formatted", "DESCRIBE FORMATTED"),
        ])?;
        Ok(Listing::Table(self.table_name()?, TableListing::Columns))
    }
}

fn duration(text: &str) -> Option<Duration> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let count: u64 = text[..digits].parse().ok()?;
    let millis = match text[digits..].trim().to_ascii_lowercase().as_str() {
        "ms" => 1,
        "s" => 1_000,
        "m" | "min" => 60_000,
        "h" => 3_600_000,
        _ => return None,
    };
    count.checked_mul(millis).map(Duration::from_millis)
}
