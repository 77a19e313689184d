//! SHOW and DESCRIBE.

use grebe_base::Result;

use super::parser::Reader;
use crate::catalog::{Listing, LockFilter, TableListing};

impl Reader<'_> {
    pub(super) fn show(&mut self) -> Result<Listing> {
        if self.take("locks") {
            let filter = self.lock_filter()?;
            // It asks Hive for columns that are always shown here.
            self.take("extended");
            return Ok(Listing::Locks(filter));
        }
        if self.take("sources") {
            return Ok(Listing::Sources);
        }
        if self.take("grants") {
            let user = self.take("for").then(|| self.user()).transpose()?;
            return Ok(Listing::Grants { user });
        }
        if self.take("dropped tables") {
            return Ok(Listing::DroppedTables);
        }
        if self.take("transactions") {
            return Ok(Listing::Transactions);
        }
        if self.take("databases") || self.take("schemas") {
            return Ok(Listing::Databases {
                pattern: self.pattern()?,
            });
        }
        if self.take("compactions") {
            let named = !self.at_end();
            return Ok(Listing::Compactions(
                named.then(|| self.table_name()).transpose()?,
            ));
        }
        if self.take("functions") || self.take("all functions") || self.take("system functions") {
            return Ok(Listing::Functions {
                dialect: self.dialect,
                pattern: self.pattern()?,
            });
        }
        let only_views = self.take("views");
        if only_views || self.take("tables") {
            let named = self.take("in") || self.take("from");
            let database = if named {
                self.name()?
            } else {
                self.database.to_owned()
            };
            return Ok(Listing::Tables {
                database,
                only_views,
                pattern: self.pattern()?,
            });
        }
        let listings = [
            ("partitions", TableListing::Partitions),
            ("create table", TableListing::Definition),
            ("create view", TableListing::Definition),
            ("indexes from", TableListing::Indexes),
            ("indexes in", TableListing::Indexes),
            ("tblproperties", TableListing::Properties),
            ("timeline", TableListing::Timeline),
            ("files", TableListing::Files),
            ("columns in", TableListing::Columns),
            ("columns from", TableListing::Columns),
        ];
        match listings.into_iter().find(|(phrase, _)| self.take(phrase)) {
            Some((_, listing)) => Ok(Listing::Table(self.table_name()?, listing)),
            None => Err(self.expected(
                "DATABASES, TABLES, VIEWS, FUNCTIONS, COLUMNS IN, PARTITIONS, CREATE TABLE, TBLPROPERTIES, TIMELINE, FILES, COMPACTIONS, LOCKS, TRANSACTIONS, QUERIES, GRANTS, DROPPED TABLES, SOURCES or WORKERS",
            )),
        }
    }

    fn lock_filter(&mut self) -> Result<LockFilter> {
        Ok(if self.at_end() || self.at("extended") {
            LockFilter::All
        } else if self.take("database") || self.take("schema") {
            LockFilter::Database(self.name()?)
        } else {
            LockFilter::Table(self.table_name()?, self.fixed_partition_clause()?)
        })
    }

    fn pattern(&mut self) -> Result<Option<String>> {
        (self.take("like") || !self.at_end())
            .then(|| self.text())
            .transpose()
    }

    pub(super) fn describe(&mut self) -> Result<Listing> {
        self.take("table");
        let listing = match self.take("extended") || self.take("formatted") {
            true => TableListing::Details,
            false => TableListing::Columns,
        };
        Ok(Listing::Table(self.table_name()?, listing))
    }
}
