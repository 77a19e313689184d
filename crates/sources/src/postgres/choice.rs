//! Which tables a source takes, and what they are called in Grebe.

use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{SourceDefinition, SourceTable, TableDefinition, TableName};

use super::catalog::{self, Found};
use super::slot::Upstream;
use super::table::{State, Table};
use crate::job::Host;
use crate::options;

const DEFAULT_SCHEMA: &str = "public";
const MOST_REFUSALS_SHOWN: usize = 10;

/// With `_` for each character that a name in Grebe cannot have.
pub(crate) fn plain_name(name: &str) -> String {
    name.replace(|it: char| !it.is_ascii_alphanumeric(), "_")
}

/// The one of `names`, which have their schemas, that a user means. An exact spelling comes first.
fn meant<'a>(typed: &str, names: impl Iterator<Item = &'a String> + Clone) -> Option<&'a String> {
    let bare = typed.trim().replace('"', "");
    let spellings = [format!("{DEFAULT_SCHEMA}.{bare}"), bare];
    let exact = spellings
        .iter()
        .find_map(|spelling| names.clone().find(|it| *it == spelling));
    exact.or_else(|| {
        spellings
            .iter()
            .find_map(|spelling| names.clone().find(|it| it.eq_ignore_ascii_case(spelling)))
    })
}

pub(crate) fn mirrored_name(source: &SourceDefinition, typed: &str) -> Result<String> {
    let found = meant(typed, source.tables.keys()).cloned();
    found.ok_or_else(|| Error::invalid(format!("source {} has no table {typed}", source.name)))
}

/// For a new source. It changes nothing upstream.
pub(crate) async fn choose_tables(host: &Host, source: &mut SourceDefinition) -> Result<()> {
    let upstream = Upstream::of(host, source)?;
    let mut connection = upstream.login.connect().await?;
    upstream.check_server(&mut connection).await?;
    upstream.check_room(&mut connection).await?;
    let all = catalog::find(&mut connection, &catalog::all_tables_query()).await?;
    let listed = options::get(source, "tables").map(str::to_owned);
    let chosen = match &listed {
        Some(list) => list
            .split(',')
            .map(|typed| named(&all, typed))
            .collect::<Result<_>>()?,
        None if all.is_empty() => {
            return Err(Error::invalid(format!(
                "the database {} has no tables",
                upstream.login.address.database
            )));
        }
        None => Vec::from_iter(&all),
    };
    let mut refusals = Vec::new();
    for found in chosen {
        refusals.extend(take(host, source, &upstream, found).await.err());
    }
    if !refusals.is_empty() {
        let shown: Vec<_> = refusals
            .iter()
            .take(MOST_REFUSALS_SHOWN)
            .map(Error::message)
            .collect();
        let advice = if listed.is_none() {
            ". The option tables chooses others"
        } else {
            ""
        };
        return Err(Error::invalid(format!("{}{advice}", shown.join(". "))));
    }
    match host.coordinator().create_database(&source.name).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            host.coordinator().tables(&source.name).await.map(drop)
        }
        outcome => outcome,
    }
}

pub(crate) async fn add_table(
    host: &Host,
    source: &mut SourceDefinition,
    typed: &str,
) -> Result<()> {
    let upstream = Upstream::of(host, source)?;
    let all = catalog::find(
        &mut upstream.login.connect().await?,
        &catalog::all_tables_query(),
    )
    .await?;
    take(host, source, &upstream, named(&all, typed)?).await
}

fn named<'a>(all: &'a [Found], typed: &str) -> Result<&'a Found> {
    let names: Vec<_> = all.iter().map(Found::name).collect();
    let found =
        meant(typed, names.iter()).and_then(|name| all.iter().find(|it| it.name() == *name));
    found.ok_or_else(|| {
        Error::invalid(format!(
            "PostgreSQL has no table {}, or it is a view or a partition",
            typed.trim()
        ))
    })
}

async fn take(
    host: &Host,
    source: &mut SourceDefinition,
    upstream: &Upstream,
    found: &Found,
) -> Result<()> {
    let table = match &*found.schema {
        DEFAULT_SCHEMA => plain_name(&found.table),
        _ => plain_name(&found.name()),
    };
    let (name, coordinator) = (TableName::new(&source.name, table), host.coordinator());
    let refusal = if let Some((other, _)) = source.tables.iter().find(|(_, it)| it.name == name) {
        Some(format!("{other} is mirrored as {name} already"))
    } else if coordinator.table(&name).await.is_ok() || coordinator.view(&name).await?.is_some() {
        Some(format!(
            "it would replace {name}: drop or rename that first"
        ))
    } else {
        refusal(upstream, &name, found)
    };
    match refusal {
        Some(cause) => Err(Error::invalid(format!(
            "{} cannot be mirrored: {cause}",
            found.name()
        ))),
        None => {
            source.tables.insert(found.name(), SourceTable::new(name));
            Ok(())
        }
    }
}

/// By PostgreSQL's rules, or by Grebe's.
pub(super) fn refusal(upstream: &Upstream, name: &TableName, found: &Found) -> Option<String> {
    found.refusal(&upstream.login.address.user).or_else(|| {
        let table = Table::new(
            found.name(),
            name.clone(),
            found.clone(),
            State::default(),
            false,
        );
        TableDefinition::from_spec(&table.spec())
            .err()
            .map(|it| it.to_string())
    })
}
