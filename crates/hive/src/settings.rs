//! What only Hive's metastore knows, given as table properties.

use std::collections::BTreeSet;

use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};

pub(crate) const WRITE_IDS: &str = "hive.txn.valid.writeids";
pub(crate) const TRANSACTIONS: &str = "hive.txn.valid.txns";
const ASSUME_COMMITTED: &str = "assume_committed";
pub(crate) const POSITIONAL: &str = "orc.force.positional.evolution";
pub(crate) const PROLEPTIC: &str = "orc.proleptic.gregorian.default";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub(crate) writes: ValidIds,
    /// Those of the compactor. `None` if they are not known.
    pub(crate) transactions: Option<ValidIds>,
    /// Whether columns are found by position or by name, where the two differ.
    pub(crate) positional: Option<bool>,
    /// The calendar of files that do not name theirs.
    pub(crate) proleptic: Option<bool>,
    /// The files are no table of Hive's, so a folder's name says nothing of writes.
    pub(crate) are_plain: bool,
}

impl Settings {
    pub fn from_properties(properties: &[(String, String)]) -> Result<Self> {
        let is_stray = |name: &str| {
            let name = name.trim().to_ascii_lowercase();
            name.starts_with("hive.txn.") && ![WRITE_IDS, TRANSACTIONS].contains(&&*name)
        };
        if let Some((name, _)) = properties.iter().find(|(name, _)| is_stray(name)) {
            return Err(Error::invalid(format!(
                "property '{name}' is not supported: give '{WRITE_IDS}' and '{TRANSACTIONS}'"
            )));
        }
        let writes = property(properties, WRITE_IDS, ValidIds::parse_writes)?;
        let transactions = property(properties, TRANSACTIONS, ValidIds::parse_transactions)?;
        let assumed = property(properties, ASSUME_COMMITTED, boolean)? == Some(true);
        let (writes, transactions) = match (writes, assumed) {
            (Some(writes), false) => (writes, transactions),
            (None, true) => (ValidIds::all(), transactions.or(Some(ValidIds::all()))),
            (Some(_), true) => {
                return Err(Error::invalid(format!(
                    "'{ASSUME_COMMITTED}' = 'true' contradicts '{WRITE_IDS}': give one of them"
                )));
            }
            (None, false) => {
                return Err(Error::invalid(format!(
                    "Hive's files do not say which writes committed: give TBLPROPERTIES \
                     ('{WRITE_IDS}' = 'db.table:highWaterMark:minOpen:open,ids:aborted,ids'), or \
                     ('{ASSUME_COMMITTED}' = 'true') if none is open or aborted"
                )));
            }
        };
        Ok(Self {
            writes,
            transactions,
            positional: property(properties, POSITIONAL, boolean)?,
            proleptic: property(properties, PROLEPTIC, boolean)?,
            are_plain: false,
        })
    }

    /// For a folder of Parquet files that any program has written.
    pub fn for_plain_files(properties: &[(String, String)]) -> Result<Self> {
        let proleptic = property(properties, PROLEPTIC, boolean)?;
        Ok(Self {
            writes: ValidIds::all(),
            transactions: None,
            positional: Some(false),
            proleptic,
            are_plain: true,
        })
    }
}

fn property<T>(
    properties: &[(String, String)],
    name: &str,
    parse: fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    let mut given = (properties.iter()).filter(|(it, _)| it.trim().eq_ignore_ascii_case(name));
    let Some((_, text)) = given.next() else {
        return Ok(None);
    };
    if given.next().is_some() {
        return Err(Error::invalid(format!("property '{name}' is given twice")));
    }
    let value = parse(text.trim()).map_err(|it| it.context(format_args!("'{name}' = '{text}'")))?;
    Ok(Some(value))
}

fn boolean(text: &str) -> Result<bool> {
    let value = text.to_ascii_lowercase().parse();
    value.map_err(|_| Error::invalid("expected 'true' or 'false'"))
}

/// The ids that had committed at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ValidIds {
    high_water_mark: i64,
    lowest_open: i64,
    /// Open or aborted.
    invalid: BTreeSet<i64>,
}

impl ValidIds {
    fn all() -> Self {
        Self {
            high_water_mark: i64::MAX,
            lowest_open: i64::MAX,
            invalid: BTreeSet::new(),
        }
    }

    fn parse_writes(text: &str) -> Result<Self> {
        // A list without the table's name would be read one field late.
        let named = text
            .split_once(':')
            .filter(|(table, _)| table.parse::<i64>().is_err());
        let ids = named.and_then(|(_, ids)| Self::parse(ids));
        ids.ok_or_else(|| {
            Error::invalid("expected db.table:highWaterMark:minOpen:open,ids:aborted,ids")
        })
    }

    fn parse_transactions(text: &str) -> Result<Self> {
        let form = || Error::invalid("expected highWaterMark:minOpen:open,ids:aborted,ids");
        Self::parse(text).ok_or_else(form)
    }

    fn parse(text: &str) -> Option<Self> {
        let id = |text: &str| text.trim().parse::<i64>().ok().filter(|id| *id >= 0);
        let list = |text: Option<&str>| match text.unwrap_or_default() {
            "" => Some(BTreeSet::new()),
            text => text.split(',').map(id).collect(),
        };
        let mut fields = text.split(':');
        let (high_water_mark, lowest_open) = (id(fields.next()?)?, id(fields.next()?)?);
        let (mut invalid, aborted) = (list(fields.next())?, list(fields.next())?);
        invalid.insert(lowest_open);
        let lowest_open = *invalid.first()?;
        invalid.extend(aborted);
        fields.next().is_none().then_some(Self {
            high_water_mark,
            lowest_open,
            invalid,
        })
    }

    pub fn is_valid(&self, id: i64) -> bool {
        id <= self.high_water_mark && !self.invalid.contains(&id)
    }

    pub fn has_valid(&self, first: i64, last: i64) -> bool {
        (first..=last.min(self.high_water_mark)).any(|id| !self.invalid.contains(&id))
    }

    /// Whether every id up to `last` had committed or aborted, as the compactor needs.
    pub fn is_settled(&self, last: i64) -> bool {
        last <= self.high_water_mark && last < self.lowest_open
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(properties: &[(&str, &str)]) -> Result<Settings> {
        let owned = properties
            .iter()
            .map(|it| (it.0.to_owned(), it.1.to_owned()));
        Settings::from_properties(&owned.collect::<Vec<_>>())
    }

    #[test]
    fn open_and_aborted_ids_are_not_valid() {
        let ids = settings(&[(WRITE_IDS, "db.t:9:7:7:4,5")]).unwrap().writes;
        let valid: Vec<_> = (0..12).filter(|id| ids.is_valid(*id)).collect();
        assert_eq!(valid, [0, 1, 2, 3, 6, 8, 9]);
        assert!(ids.has_valid(4, 6) && !ids.has_valid(4, 5) && !ids.has_valid(10, i64::MAX));
        assert!(ids.is_settled(6) && !ids.is_settled(7));
        let short = settings(&[(WRITE_IDS, "db.t:3:9223372036854775807")]).unwrap();
        assert!(short.writes.is_settled(3) && !short.writes.is_valid(4));
    }

    #[test]
    fn what_committed_must_be_said_once_and_in_hives_form() {
        for (properties, cause) in [
            (&[][..], "do not say which writes committed"),
            (&[(ASSUME_COMMITTED, "false")], "do not say"),
            (&[(ASSUME_COMMITTED, "yes")], "expected 'true' or 'false'"),
            (&[(WRITE_IDS, "9:7:7:4")], "expected db.table:"),
            (&[(WRITE_IDS, "db.t:9")], "expected db.table:"),
            (&[(WRITE_IDS, "db.t:9:7:7:4:5")], "expected db.table:"),
            (&[(WRITE_IDS, "db.t:9:7:7;8:")], "expected db.table:"),
            (&[(TRANSACTIONS, "db.t:9:7::")], "expected highWaterMark"),
            (&[("hive.txn.valid.txn", "9:7::")], "is not supported"),
            (
                &[(WRITE_IDS, "t:1:5"), (ASSUME_COMMITTED, "true")],
                "contradicts",
            ),
        ] {
            let error = settings(properties).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}
