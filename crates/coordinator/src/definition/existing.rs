//! The definition of a table that exists: attached from its files, or altered.
//!
//! Its type, key, partitions and ordering are fixed. A statement may repeat them, but not differ.

use std::collections::BTreeMap;
use std::fmt::Debug;

use arrow::datatypes::{Field, Schema};
use grebe_base::{Error, Result};
use grebe_hudi::{
    Buckets, ColumnChange, InstantTime, KeyGenerator, Survey, TableSchema, TableType, bucket_of,
    type_name,
};

use super::StoredSql;
use super::buckets::check_buckets;
use super::check_width;
use super::properties::{Properties, boolean};
use super::vocabulary::{Subject, subject_of};
use super::{
    Fields, TableDefinition, TableFormat, TableSettings, TableSpec, column_comments, is_table_wide,
    named_type,
};

impl TableDefinition {
    pub(crate) fn attached(spec: &TableSpec, survey: &Survey) -> Result<(Self, Vec<String>)> {
        let define = || {
            let (properties, mut notes) = Properties::sort(&spec.properties)?;
            let mut definition = Self {
                name: spec.name.clone(),
                format: TableFormat::Hudi,
                config: survey.config.clone(),
                schema: survey.schema.clone(),
                settings: TableSettings::from_properties(&properties)?,
                comment: spec.comment.clone(),
                column_comments: Default::default(),
                column_defaults: Default::default(),
                properties: spec.properties.clone(),
                rebucketed: None,
            };
            check_same_columns(spec, &survey.schema)?;
            let comments = column_comments(&spec.columns).into_iter();
            definition.set_comments(&Vec::from_iter(
                comments.map(|(name, text)| (name, Some(text))),
            ))?;

            for (column, default) in &spec.defaults {
                definition.set_default(column, Some(default.clone()))?;
            }

            // Hudi's writers need not store their index, so the statement may tell of it.
            let config = &mut definition.config;
            config.table_wide_key |=
                is_table_wide(spec, &config.key_fields, &properties, &mut notes)?;
            let fields = Fields {
                schema: &survey.schema,
                properties: &properties,
            };
            if config.buckets.as_ref().is_some_and(|it| it.count == 0)
                && let Some(buckets) = fields.buckets(spec.buckets.as_ref(), &config.key_fields)?
            {
                config.buckets = Some(buckets);
                check_buckets(config)?;
                check_fit(survey, config.buckets.as_ref().map_or(0, |it| it.count))?;
            }
            definition.check_agrees(spec, &properties)?;
            Ok((definition, notes))
        };
        define().map_err(|error: Error| error.context(format_args!("table {}", spec.name)))
    }

    /// Takes what the files say now, and keeps what only the statement that attached it could.
    pub(crate) fn adopt(&mut self, survey: &Survey) {
        let told = std::mem::replace(&mut self.config, survey.config.clone());
        self.config.table_wide_key |= told.table_wide_key;
        let is_unknown = self.config.buckets.as_ref().is_some_and(|it| it.count == 0);
        if is_unknown && told.buckets.is_some() {
            self.config.buckets = told.buckets;
        }
        self.schema = survey.schema.clone();
    }

    fn check_agrees(&self, spec: &TableSpec, properties: &Properties) -> Result<()> {
        fn same<T: PartialEq + Debug>(what: &str, said: Option<T>, actual: &T) -> Result<()> {
            match said.filter(|said| said != actual) {
                Some(said) => Err(Error::invalid(format!(
                    "its {what} is {actual:?}, and cannot become {said:?}"
                ))),
                None => Ok(()),
            }
        }
        let config = &self.config;
        let fields = Fields {
            schema: &self.schema,
            properties,
        };
        let is_said = |subject| properties.mentions(subject);
        let list = |subject, clause, names: &[String]| {
            let given = fields.given(subject, clause, names);
            given.map(|given| (is_said(subject) || !names.is_empty()).then_some(given))
        };
        let flag = |subject| Ok::<_, Error>(properties.value(subject, boolean)?.map(|it| it.value));
        same(
            "type",
            named_type(properties)?.map(|it| it.value),
            &config.table_type,
        )?;
        let implied = flag(Subject::Transactional)?.filter(|is| *is);
        same(
            "type",
            implied.map(|_| TableType::MergeOnRead),
            &config.table_type,
        )?;
        same(
            "key",
            list(Subject::Key, "PRIMARY KEY", &spec.primary_key)?,
            &config.key_fields,
        )?;
        let partitions = list(Subject::Partition, "PARTITIONED BY", &spec.partition_by)?;
        same("partitioning", partitions, &config.partition_fields)?;
        let orders = is_said(Subject::Ordering).then(|| fields.ordering(&mut Vec::new()));
        same("ordering", orders.transpose()?, &config.ordering_fields)?;
        let by_event_time = fields.merge_mode()?.map(|it| it.value);
        same(
            "merging by ordering fields",
            by_event_time,
            &!config.ordering_fields.is_empty(),
        )?;
        same(
            "hive-style partitioning",
            flag(Subject::HiveStyle)?,
            &config.hive_style,
        )?;
        same(
            "URL encoding",
            flag(Subject::UrlEncode)?,
            &config.url_encode,
        )?;
        let is_global = is_said(Subject::Index)
            .then(|| is_table_wide(spec, &config.key_fields, properties, &mut Vec::new()));
        same(
            "table-wide key",
            is_global.transpose()?,
            &config.table_wide_key,
        )?;
        let buckets = fields.buckets(spec.buckets.as_ref(), &config.key_fields)?;
        same(
            "bucketing, which ALTER TABLE … CLUSTERED BY changes,",
            buckets.map(Some),
            &config.buckets,
        )?;
        super::check_key_generator(config, properties)
    }

    fn in_table<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outcome = match self.format {
            TableFormat::Hudi => change(self),
            TableFormat::HiveAcid => Err(Error::invalid("a Hive ACID table cannot be altered")),
            TableFormat::Parquet => Err(Error::invalid("a Parquet table cannot be altered")),
        };
        outcome.map_err(|error| error.context(format_args!("table {}", self.name)))
    }

    /// Each takes the place of those that say the same under another name.
    pub(crate) fn set_properties(&mut self, given: &[(String, String)]) -> Result<Vec<String>> {
        self.in_table(|table| {
            let (properties, notes) = Properties::sort(given)?;
            if properties
                .value(Subject::Transactional, boolean)?
                .is_some_and(|it| !it.value)
            {
                return Err(always_transactional());
            }
            let nothing_else = TableSpec::new(table.name.clone(), Schema::empty());
            table.check_agrees(&nothing_else, &properties)?;
            let is_replaced = |old: &str| given.iter().any(|(new, _)| is_alias(old, new));
            table.properties.retain(|(name, _)| !is_replaced(name));
            table.properties.extend_from_slice(given);
            table.read_settings().map(|()| notes)
        })
    }

    pub(crate) fn unset_properties(&mut self, names: &[String]) -> Result<Vec<String>> {
        self.in_table(|table| {
            let mut notes = Vec::new();
            for name in names {
                match subject_of(name) {
                    Some(Subject::Transactional) => return Err(always_transactional()),
                    Some(subject) if subject.is_fixed() => {
                        return Err(Error::invalid(format!(
                            "property '{name}' is fixed when a table is created"
                        )));
                    }
                    _ => {}
                }
                let count = table.properties.len();
                table.properties.retain(|(old, _)| !is_alias(old, name));
                if table.properties.len() == count {
                    notes.push(format!("property '{name}' was not set"));
                }
            }
            table.read_settings().map(|()| notes)
        })
    }

    fn read_settings(&mut self) -> Result<()> {
        self.settings = TableSettings::from_properties(&Properties::sort(&self.properties)?.0)?;
        Ok(())
    }

    pub(crate) fn set_comments(&mut self, comments: &[(String, Option<String>)]) -> Result<()> {
        for (name, comment) in comments {
            let name = self.spelling_of(name)?;
            match comment {
                Some(comment) => self.column_comments.insert(name, comment.clone()),
                None => self.column_comments.remove(&name),
            };
        }
        Ok(())
    }

    pub(crate) fn set_default(&mut self, column: &str, default: Option<StoredSql>) -> Result<()> {
        let name = self.spelling_of(column)?;
        match default {
            Some(default) => self.column_defaults.insert(name, default),
            None => self.column_defaults.remove(&name),
        };
        Ok(())
    }

    fn spelling_of(&self, column: &str) -> Result<String> {
        let missing = || Error::invalid(format!("table {} has no column {column}", self.name));
        let at = self.schema.index_of(column).ok_or_else(missing)?;
        Ok(self.schema.columns().field(at).name().clone())
    }

    pub(crate) fn evolve(
        &mut self,
        changes: &[ColumnChange],
        at: InstantTime,
    ) -> Result<Vec<String>> {
        self.in_table(|table| {
            let added = changes.iter().map(|change| match change {
                ColumnChange::Add { kind, .. } => {
                    Schema::new(vec![Field::new("", kind.clone(), true)])
                        .flattened_fields()
                        .len()
                }
                _ => 0,
            });
            if let added @ 1.. = added.sum::<usize>() {
                check_width(table.schema.columns().flattened_fields().len() + added)?;
            }
            let notes;
            (table.schema, notes) = table.schema.evolve(&table.config, changes, at)?;
            for change in changes {
                let (path, new_name) = match change {
                    ColumnChange::Drop { path } => (path, None),
                    ColumnChange::Rename { path, to } => (path, Some(to)),
                    _ => continue,
                };
                if let [old] = &path[..] {
                    follow_rename(&mut table.column_comments, old, new_name);
                    follow_rename(&mut table.column_defaults, old, new_name);
                }
            }
            Ok(notes)
        })
    }

    pub(crate) fn set_buckets(&mut self, buckets: Buckets, at: InstantTime) -> Result<()> {
        self.in_table(|table| {
            let (none, _) = Properties::sort(&[])?;
            let fields = Fields {
                schema: &table.schema,
                properties: &none,
            };
            table.config.buckets = fields.buckets(Some(&buckets), &table.config.key_fields)?;
            check_buckets(&table.config)?;
            KeyGenerator::new(&table.config, &table.schema)?;
            let is_outdated = |name: &str| match subject_of(name) {
                Some(Subject::BucketCount | Subject::BucketFields) => true,
                subject => subject == Some(Subject::Index) && !table.config.table_wide_key,
            };
            table.properties.retain(|(name, _)| !is_outdated(name));
            table.rebucketed = Some(at);
            Ok(())
        })
    }
}

fn always_transactional() -> Error {
    Error::invalid("a table cannot be made non-transactional: every write is atomic")
}

fn is_alias(one: &str, other: &str) -> bool {
    one.trim().eq_ignore_ascii_case(other.trim())
        || subject_of(one).is_some_and(|it| Some(it) == subject_of(other))
}

/// Too few buckets would put a key that the table has into a second group.
fn check_fit(survey: &Survey, count: u32) -> Result<()> {
    let mut view = survey.baseline.clone();
    survey
        .commits
        .iter()
        .try_for_each(|(_, commit)| view.apply(commit))?;
    let highest = view.slices().filter_map(|it| bucket_of(&it.file_id)).max();
    match highest.filter(|highest| *highest >= count) {
        Some(highest) => Err(Error::invalid(format!(
            "it has files of bucket {highest}, and so more than {count} buckets"
        ))),
        None => Ok(()),
    }
}

fn check_same_columns(spec: &TableSpec, stored: &TableSchema) -> Result<()> {
    if spec.columns.fields().is_empty() {
        return Ok(());
    }
    let differs = |how: String| {
        Error::invalid(format!(
            "its folder holds a Hudi table, {how}; leave the columns out to attach that table"
        ))
    };
    let given = TableSchema::from_arrow(&spec.columns)?;
    for column in stored.columns().fields() {
        let (name, kind) = (column.name(), type_name(column.data_type()));
        let given = given
            .index_of(name)
            .map(|at| type_name(given.columns().field(at).data_type()));
        if given.is_none_or(|given| !given.eq_ignore_ascii_case(&kind)) {
            return Err(differs(format!("which has the column {name} {kind}")));
        }
    }
    match given
        .columns()
        .fields()
        .iter()
        .find(|it| stored.index_of(it.name()).is_none())
    {
        Some(column) => Err(differs(format!("which has no column {}", column.name()))),
        None => Ok(()),
    }
}

/// With no `new` name, the column is dropped.
fn follow_rename<T>(by_column: &mut BTreeMap<String, T>, old: &str, new: Option<&String>) {
    let entry = by_column
        .extract_if(.., |name, _| name.eq_ignore_ascii_case(old))
        .next();
    by_column.extend(new.cloned().zip(entry.map(|(_, value)| value)));
}
