//! GRANT and REVOKE.

use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Result, check_user_name};
use grebe_coordinator::{Grant, Privilege};

use super::parser::Reader;

impl Reader<'_> {
    /// What follows GRANT or REVOKE. `preposition` comes before the users.
    pub(super) fn grants(&mut self, preposition: &str) -> Result<Vec<Grant>> {
        let privileges = self.separated(&Token::Comma, Self::privileges)?.concat();
        self.expect("on")?;
        let (database, table) = match self.take("database") || self.take("schema") {
            true => (self.name()?, None),
            false => {
                let _ = self.take("table") || self.take("view");
                let name = self.table_name()?;
                (name.database, Some(name.table))
            }
        };
        self.expect(preposition)?;
        let users = self.separated(&Token::Comma, Self::user)?;
        self.refuse(&[("with grant option", "WITH GRANT OPTION")])?;
        let mut grants = Vec::new();
        for user in &users {
            for privilege in [Privilege::Select, Privilege::Write]
                .into_iter()
                .filter(|it| privileges.contains(it))
            {
                grants.push(Grant::new(user, &database, table.as_deref(), privilege));
            }
        }
        Ok(grants)
    }

    fn privileges(&mut self) -> Result<Vec<Privilege>> {
        if self.take("all privileges") || self.take("all") {
            Ok(vec![Privilege::Select, Privilege::Write])
        } else if self.take("select") {
            Ok(vec![Privilege::Select])
        } else if self.take("write") {
            Ok(vec![Privilege::Write])
        } else {
            Err(self.expected("SELECT, WRITE or ALL"))
        }
    }

    /// Unlike other names, it does not ignore case.
    pub(super) fn user(&mut self) -> Result<String> {
        let name = self.text().or_else(|_| self.name())?;
        check_user_name(&name).map(|()| name)
    }
}
