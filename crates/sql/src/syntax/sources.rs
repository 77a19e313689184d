//! CREATE, ALTER and DROP SOURCE.

use grebe_base::{Error, Result};
use grebe_coordinator::SourceKind;

use super::Command;
use super::parser::Reader;
use crate::{NewSource, SourceCommand, SourceOptions};

impl Reader<'_> {
    pub(super) fn at_source(&self) -> bool {
        ["create source", "alter source", "drop source"]
            .iter()
            .any(|it| self.at(it))
    }

    pub(super) fn source(&mut self) -> Result<Command> {
        let (is_optional, name, command) = if self.take("create source") {
            (
                self.take("if not exists"),
                self.name()?,
                SourceCommand::Create(self.new_source()?),
            )
        } else if self.take("drop source") {
            (
                self.take("if exists"),
                self.name()?,
                SourceCommand::Drop {
                    force: self.take("force"),
                },
            )
        } else {
            self.expect("alter source")?;
            (false, self.name()?, self.source_change()?)
        };
        Ok(Command::Source {
            name,
            command,
            is_optional,
        })
    }

    fn new_source(&mut self) -> Result<NewSource> {
        // The usual message would quote what it found, which may be a URL with a password.
        let form = || {
            Error::invalid(
                "syntax error: write CREATE SOURCE name FROM POSTGRES 'URL', or FROM KAFKA 'brokers' INTO table",
            )
        };
        let kind = if self.take("from postgres") || self.take("from postgresql") {
            SourceKind::Postgres
        } else if self.take("from kafka") {
            SourceKind::Kafka
        } else {
            return Err(form());
        };
        let address = self.text().map_err(|_| form())?;
        let into = (kind == SourceKind::Kafka)
            .then(|| self.expect("into").and_then(|()| self.table_name()));
        Ok(NewSource {
            kind,
            address,
            into: into.transpose()?,
            options: self
                .take("with")
                .then(|| self.source_options())
                .transpose()?
                .unwrap_or_default(),
        })
    }

    fn source_change(&mut self) -> Result<SourceCommand> {
        Ok(if self.take("pause") {
            SourceCommand::Pause
        } else if self.take("resume") {
            SourceCommand::Resume
        } else if self.take("set") {
            SourceCommand::Set(self.source_options()?)
        } else if self.take("add table") {
            SourceCommand::AddTable(self.dotted_name()?.join("."))
        } else if self.take("drop table") {
            SourceCommand::DropTable(self.dotted_name()?.join("."))
        } else if self.take("resync table") {
            SourceCommand::Resync(Some(self.dotted_name()?.join(".")))
        } else if self.take("resync") {
            SourceCommand::Resync(None)
        } else {
            return Err(self.expected("PAUSE, RESUME, SET, ADD TABLE, DROP TABLE or RESYNC"));
        })
    }

    fn source_options(&mut self) -> Result<SourceOptions> {
        let mut options = SourceOptions::new();
        for (name, value) in self.list(Self::property)? {
            if options.insert(name.to_ascii_lowercase(), value).is_some() {
                return Err(Error::invalid(format!("the option {name} is given twice")));
            }
        }
        Ok(options)
    }
}
