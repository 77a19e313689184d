//! The one source of `grebe mirror`.

use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::SourceKind;
use grebe_sql::{NewSource, SourceCommand, SourceControl};

use crate::{Secrets, Sources, options, postgres};

pub struct Mirror {
    name: String,
    /// Without its password.
    url: String,
    password: Option<String>,
    tables: Option<String>,
}

impl Mirror {
    /// A password in `url` takes the place of `password`.
    pub fn new(
        url: &str,
        password: Option<String>,
        name: Option<String>,
        tables: Option<String>,
    ) -> Result<Self> {
        let (url, own) = postgres::take_password(url)?;
        let database = postgres::Address::parse(&url)?.database;
        Ok(Self {
            name: name.unwrap_or_else(|| postgres::plain_name(&database)),
            url,
            password: own.or(password),
            tables,
        })
    }

    pub fn add_password_to(&self, secrets: &mut Secrets) {
        secrets.given.extend(
            self.password
                .clone()
                .map(|it| (self.name.to_ascii_lowercase(), it)),
        );
    }

    /// A warehouse that has it already goes on from its position.
    pub async fn create_in(self, sources: &Sources) -> Result<()> {
        let name = &self.name;
        match sources.host.coordinator().source(name).await {
            Ok(old) if old.address != self.url => Err(Error::invalid(format!(
                "the warehouse has a source {name} of another address, {}: give --source",
                old.address
            ))),
            Ok(old)
                if self.tables.is_some()
                    && self.tables.as_deref() != options::get(&old, "tables") =>
            {
                Err(Error::invalid(format!(
                    "the source {name} was made with other --tables: leave that out, and use ALTER SOURCE {name} ADD TABLE"
                )))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let options = self
                    .tables
                    .map(|it| ("tables".to_owned(), it))
                    .into_iter()
                    .collect();
                let new = NewSource {
                    kind: SourceKind::Postgres,
                    address: self.url,
                    into: None,
                    options,
                };
                tracing::info!("{}", sources.run(name, &SourceCommand::Create(new)).await?);
                Ok(())
            }
            other => other.map(drop),
        }
    }
}
