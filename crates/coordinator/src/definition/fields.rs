//! The lists of columns that clauses and properties give.

use arrow::datatypes::DataType;
use grebe_base::{Error, Result};
use grebe_hudi::Period;
use grebe_hudi::{IS_DELETED, TableSchema, type_name};

use super::properties::{Given, Properties};
use super::vocabulary::Subject;
use super::{TableFormat, TableSpec};
use std::collections::BTreeMap;

/// Resolves lists of columns to the schema's spelling.
pub(super) struct Fields<'a> {
    pub schema: &'a TableSchema,
    pub properties: &'a Properties<'a>,
}

impl Fields<'_> {
    /// The columns that a clause or a property names. If both do, they must agree.
    pub fn given(&self, subject: Subject, clause: &str, names: &[String]) -> Result<Vec<String>> {
        let in_clause = self.resolve(names.iter().map(String::as_str));
        let in_clause = in_clause.map_err(|error| error.context(clause))?;
        match self.in_property(subject)? {
            None => Ok(in_clause),
            Some(property) if in_clause.is_empty() || in_clause == property.value => {
                Ok(property.value)
            }
            Some(property) => {
                Err(property.contradicts(format_args!("{clause} ({})", in_clause.join(", "))))
            }
        }
    }

    /// The partition columns whose folders name a time, and how much of it.
    pub fn time_partitions(&self, spec: &TableSpec) -> Result<BTreeMap<String, Period>> {
        let mut periods = BTreeMap::new();
        let names = self.given(Subject::Partition, "PARTITIONED BY", &spec.partition_by)?;
        for column in self
            .schema
            .columns()
            .fields()
            .iter()
            .filter(|it| names.contains(it.name()))
        {
            let given = spec
                .partition_period
                .iter()
                .find(|it| it.0.eq_ignore_ascii_case(column.name()));
            let is_timestamp = matches!(column.data_type(), DataType::Timestamp(..));
            let period = given
                .map(|it| it.1)
                .or(is_timestamp.then_some(Period::Instant));
            periods.extend(period.map(|period| (column.name().clone(), period)));
        }
        periods.retain(|_, _| spec.format == TableFormat::Hudi);
        Ok(periods)
    }

    /// Whether it is by event time.
    pub fn merge_mode(&self) -> Result<Option<Given<'_, bool>>> {
        let by_event_time = |text: &str| match &*text.to_ascii_uppercase() {
            "EVENT_TIME_ORDERING" => Ok(true),
            "COMMIT_TIME_ORDERING" => Ok(false),
            _ => Err(Error::invalid(
                "only EVENT_TIME_ORDERING and COMMIT_TIME_ORDERING are supported",
            )),
        };
        self.properties.value(Subject::MergeMode, by_event_time)
    }

    pub fn ordering(&self, notes: &mut Vec<String>) -> Result<Vec<String>> {
        let fields = self.in_property(Subject::Ordering)?;
        let fields = fields.filter(|it| !it.value.is_empty());
        match (fields, self.merge_mode()?) {
            (None, Some(mode)) if mode.value => {
                Err(Error::invalid(format!("{mode} needs orderingFields")))
            }
            (None, _) => Ok(Vec::new()),
            (Some(fields), Some(mode)) if !mode.value => {
                notes.push(format!("{fields} has no effect, because of {mode}"));
                Ok(Vec::new())
            }
            (Some(fields), _) => {
                let columns = self.schema.columns().fields().iter();
                let mut named = columns.filter(|it| fields.value.contains(it.name()));
                let is_unordered = |kind: &DataType| {
                    kind.is_nested() || matches!(kind, DataType::Binary | DataType::Interval(_))
                };
                match named.find(|it| is_unordered(it.data_type())) {
                    Some(column) => Err(Error::invalid(format!(
                        "the ordering column {} is {}: it must be a number, STRING, BOOLEAN, DATE \
                         or a timestamp",
                        column.name(),
                        type_name(column.data_type())
                    ))),
                    None => Ok(fields.value),
                }
            }
        }
    }

    fn in_property(&self, subject: Subject) -> Result<Option<Given<'_, Vec<String>>>> {
        self.properties.value(subject, |text| match text {
            "" => Ok(Vec::new()),
            _ => self.resolve(text.split(',').map(str::trim)),
        })
    }

    fn resolve<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<Vec<String>> {
        let mut resolved = Vec::new();
        for name in names {
            let index = self.schema.index_of(name);
            let index = index.ok_or_else(|| Error::invalid(format!("no column '{name}'")))?;
            let name = self.schema.columns().field(index).name();
            if name == IS_DELETED {
                return Err(Error::invalid(format!("{name} only marks deletes")));
            }
            if resolved.contains(name) {
                return Err(Error::invalid(format!("column {name} is given twice")));
            }
            resolved.push(name.clone());
        }
        Ok(resolved)
    }
}
