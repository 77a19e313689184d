//! `CALL procedure(name => value, ..)`, with the names of Hudi's procedures and arguments.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::tokenizer::Token;
use grebe_base::{Error, Result};
use grebe_coordinator::{Retention, TableName};
use grebe_hudi::Action;
use grebe_hudi::InstantTime;

use super::parser::{Reader, parse_table_name};
use super::{Command, Statement};
use crate::catalog::Listing;
use crate::catalog::TableListing;

pub(crate) struct Call {
    pub table: TableName,
    pub procedure: Procedure,
}

pub(crate) enum Procedure {
    RunCompaction {
        wait: bool,
    },
    /// With no `partitions`, all of them.
    RunClustering {
        order: Vec<String>,
        partitions: Vec<String>,
    },
    RunClean(Option<Retention>),
    PurgeHistory,
    CreateSavepoint {
        commit: Option<InstantTime>,
        user: String,
        comments: String,
    },
    DeleteSavepoint(Option<InstantTime>),
    RollbackToSavepoint(Option<InstantTime>),
    DeleteMetadataTable,
}

/// Each with the arguments that it takes; the first few may also go by position, as in Hudi.
const PROCEDURES: &[(&str, usize, &[&str])] = &[
    ("run_compaction", 2, &["op", "table"]),
    (
        "run_clustering",
        1,
        &["table", "order", "selected_partitions", "op"],
    ),
    (
        "run_clean",
        1,
        &["table", "clean_policy", "retain_commits", "hours_retained"],
    ),
    (
        "create_savepoint",
        4,
        &["table", "commit_time", "user", "comments"],
    ),
    ("show_savepoints", 1, &["table"]),
    ("show_restore_points", 1, &["table"]),
    ("purge_history", 1, &["table"]),
    ("show_commits", 2, &["table", "limit"]),
    ("show_compaction", 1, &["table", "limit"]),
    ("show_clustering", 1, &["table", "limit"]),
    ("delete_savepoint", 2, &["table", "instant_time"]),
    ("rollback_to_savepoint", 2, &["table", "instant_time"]),
    ("delete_metadata_table", 1, &["table"]),
];

/// Keeps a savepoint's user and comments small.
const MAX_ARGUMENT_BYTES: usize = 64 << 10;

struct Arguments(BTreeMap<&'static str, String>);

impl Reader<'_> {
    pub(super) fn call(&mut self) -> Result<Statement> {
        let path = self
            .separated(&Token::Period, Self::name)?
            .join(".")
            .to_ascii_lowercase();
        let name = path.strip_prefix("system.").unwrap_or(&path);
        let Some((name, positional, accepted)) = PROCEDURES.iter().find(|it| it.0 == name) else {
            let known: Vec<_> = PROCEDURES.iter().map(|it| it.0).collect();
            let known = known.join(", ");
            return Err(Error::invalid(format!(
                "there is no procedure {path}; there are {known}"
            )));
        };
        let call = self.arguments(&accepted[..*positional], accepted);
        let call = call.and_then(|arguments| arguments.into_statement(name, self.database));
        call.map_err(|error| error.context(name))
    }

    fn arguments(
        &mut self,
        positional: &[&'static str],
        accepted: &[&'static str],
    ) -> Result<Arguments> {
        let (mut arguments, mut positions) = (BTreeMap::new(), positional.iter());
        let expected = || format!("it takes {}", accepted.join(", "));
        self.list(|reader| {
            let name = if reader.parser.peek_nth_token_ref(1).token == Token::RArrow {
                let given = reader.name()?;
                reader.expect_symbol(&Token::RArrow)?;
                let known = accepted
                    .iter()
                    .find(|name| name.eq_ignore_ascii_case(&given));
                known.ok_or_else(|| {
                    Error::invalid(format!(
                        "the argument {given} is not supported; {}",
                        expected()
                    ))
                })?
            } else {
                let unnamed = || {
                    Error::invalid(format!(
                        "write the arguments as name => value; {}",
                        expected()
                    ))
                };
                positions.next().ok_or_else(unnamed)?
            };
            let value = reader.constant()?;
            if value.len() > MAX_ARGUMENT_BYTES {
                return Err(Error::invalid(format!(
                    "{name} is longer than {MAX_ARGUMENT_BYTES} bytes"
                )));
            }
            match arguments.insert(*name, value) {
                Some(_) => Err(Error::invalid(format!("{name} is given twice"))),
                None => Ok(()),
            }
        })?;
        Ok(Arguments(arguments))
    }
}

impl Arguments {
    fn into_statement(self, procedure: &str, database: &str) -> Result<Statement> {
        let table = self
            .0
            .get("table")
            .ok_or_else(|| Error::invalid("it needs table => 'name'"))?;
        let table = parse_table_name(table, database)?;
        let procedure = match procedure {
            "run_compaction" => {
                let op =
                    self.choice("op", &["schedule", "run", "execute", "scheduleandexecute"])?;
                Procedure::RunCompaction {
                    wait: op != Some("schedule"),
                }
            }
            "run_clustering" => {
                self.choice("op", &["scheduleandexecute"])?;
                Procedure::RunClustering {
                    order: self.list("order"),
                    partitions: self.list("selected_partitions"),
                }
            }
            "run_clean" => Procedure::RunClean(self.retention()?),
            "create_savepoint" => Procedure::CreateSavepoint {
                commit: self.time("commit_time")?,
                user: self.0.get("user").cloned().unwrap_or_default(),
                comments: self.0.get("comments").cloned().unwrap_or_default(),
            },
            "delete_savepoint" => Procedure::DeleteSavepoint(self.time("instant_time")?),
            "rollback_to_savepoint" => Procedure::RollbackToSavepoint(self.time("instant_time")?),
            "purge_history" => Procedure::PurgeHistory,
            "show_restore_points" => {
                return Ok(Statement::Show(Listing::Table(
                    table,
                    TableListing::RestorePoints,
                )));
            }
            "delete_metadata_table" => Procedure::DeleteMetadataTable,
            "show_commits" | "show_compaction" | "show_clustering" => {
                let limit = self
                    .count("limit")?
                    .unwrap_or(if procedure == "show_commits" { 10 } else { 20 })
                    as usize;
                let listing = match procedure {
                    "show_commits" => TableListing::Commits(limit),
                    "show_compaction" => TableListing::Instants(Action::Compaction, limit),
                    _ => TableListing::Instants(Action::Clustering, limit),
                };
                return Ok(Statement::Show(Listing::Table(table, listing)));
            }
            _ => return Ok(Statement::Show(Listing::Savepoints(table))),
        };
        Ok(Statement::Command(Command::Call(Call { table, procedure })))
    }

    fn choice(&self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        let choose = |given: &String| {
            let chosen = choices
                .iter()
                .find(|choice| choice.eq_ignore_ascii_case(given));
            let choices = choices.join(" or ");
            (chosen.copied()).ok_or_else(|| {
                Error::invalid(format!("{name} cannot be '{given}'; it can be {choices}"))
            })
        };
        self.0.get(name).map(choose).transpose()
    }

    fn list(&self, name: &str) -> Vec<String> {
        let items = self
            .0
            .get(name)
            .into_iter()
            .flat_map(|text| text.split(','));
        items.map(|item| item.trim().to_owned()).collect()
    }

    fn time(&self, name: &str) -> Result<Option<InstantTime>> {
        let parse = |text: &String| {
            let wrong = |_| {
                Error::invalid(format!(
                    "{name} '{text}' is not a requested_time of SHOW TIMELINE"
                ))
            };
            text.parse().map_err(wrong)
        };
        self.0.get(name).map(parse).transpose()
    }

    fn count(&self, name: &str) -> Result<Option<u64>> {
        let parse = |text: &String| match text.parse::<u32>() {
            Ok(count @ 1..) => Ok(count.into()),
            _ => Err(Error::invalid(format!(
                "{name} must be a whole number of at least 1, not {text}"
            ))),
        };
        self.0.get(name).map(parse).transpose()
    }

    /// `None` leaves it to the table.
    fn retention(&self) -> Result<Option<Retention>> {
        const BY_COMMITS: &str = "KEEP_LATEST_COMMITS";
        let (commits, hours) = (self.count("retain_commits")?, self.count("hours_retained")?);
        match (
            self.choice("clean_policy", &[BY_COMMITS, "KEEP_LATEST_BY_HOURS"])?,
            commits,
            hours,
        ) {
            (None, None, None) => Ok(None),
            (None, ..) | (Some(BY_COMMITS), Some(_), None) => {
                Ok(Some(Retention { commits, hours }))
            }
            (Some(policy), None, Some(_)) if policy != BY_COMMITS => {
                Ok(Some(Retention { commits, hours }))
            }
            (Some(BY_COMMITS), ..) => Err(Error::invalid(
                "this clean_policy takes retain_commits alone",
            )),
            (Some(_), ..) => Err(Error::invalid(
                "this clean_policy takes hours_retained alone",
            )),
        }
    }
}
