//! What a table keeps of its definition when rows with columns of their own replace it, and what
//! it passes on to a table that is made like it.

use arrow::datatypes::{FieldRef, Schema};
use grebe_base::Result;

use super::buckets::check_buckets;
use super::vocabulary::{Subject, subject_of};
use super::{TableDefinition, TableSpec};

impl TableDefinition {
    /// The table that `asked` describes, which is like this one wherever `asked` is silent. A key,
    /// ordering, partitioning or bucketing is kept only if all its columns are still there.
    pub fn inherited_by(&self, asked: &TableSpec) -> Result<TableSpec> {
        let is_asked = |subjects: &[Subject]| {
            let mut given = asked.properties.iter();
            given.any(|(name, _)| subject_of(name).is_some_and(|it| subjects.contains(&it)))
        };
        let has_all = |names: &[String]| {
            let columns = asked.columns.fields();
            let has =
                |name: &String| (columns.iter()).any(|it| it.name().eq_ignore_ascii_case(name));
            !names.is_empty() && names.iter().all(has)
        };
        let stays = |(name, _): &&(String, String)| match subject_of(name) {
            Some(Subject::Type | Subject::Transactional) => {
                !is_asked(&[Subject::Type, Subject::Transactional])
            }
            Some(subject @ (Subject::HiveStyle | Subject::UrlEncode)) => !is_asked(&[subject]),
            // These depend on columns, and are stated anew below.
            Some(subject) if subject.is_fixed() => false,
            Some(subject) => !is_asked(&[subject]),
            None => !(asked.properties.iter()).any(|(given, _)| given.eq_ignore_ascii_case(name)),
        };

        let (old, mut spec) = (&self.config, asked.clone());
        (spec.name, spec.comment) = (self.name.clone(), self.comment.clone());
        spec.columns = self.annotated(&asked.columns);
        let defaults = asked.columns.fields().iter().filter_map(|column| {
            let old = self.schema.declared(self.schema.index_of(column.name())?);
            let default = self
                .column_defaults
                .get(old.name())
                .filter(|_| old.data_type() == column.data_type());
            Some((column.name().clone(), default?.clone()))
        });
        spec.defaults = defaults.collect();
        (spec.properties).extend(self.properties.iter().filter(stays).cloned());
        if !is_asked(&[Subject::Key]) && has_all(&old.key_fields) {
            match old.table_wide_key && !is_asked(&[Subject::Index]) {
                true => spec.primary_key.clone_from(&old.key_fields),
                false => (spec.properties).push(("primaryKey".into(), old.key_fields.join(","))),
            }
        }
        if !is_asked(&[Subject::Ordering]) && has_all(&old.ordering_fields) {
            (spec.properties).push(("orderingFields".into(), old.ordering_fields.join(",")));
        }
        let partitions = is_asked(&[Subject::Partition]) || !asked.partition_by.is_empty();
        if !partitions && has_all(&old.partition_fields) {
            spec.partition_by.clone_from(&old.partition_fields);
            spec.partition_period = old.partition_period();
        }
        if is_asked(&[Subject::Index]) || asked.buckets.is_some() {
            return Ok(spec);
        }

        // The key's scope and the buckets are kept if they suit the key that is now known.
        let Self {
            mut config, schema, ..
        } = Self::from_spec(&spec)?.0;
        if old.table_wide_key && !config.key_fields.is_empty() {
            spec.primary_key.clone_from(&config.key_fields);
            config.table_wide_key = true;
        }
        config.buckets = old.buckets.clone().and_then(|mut buckets| {
            for name in &mut buckets.fields {
                *name = schema
                    .columns()
                    .field(schema.index_of(name)?)
                    .name()
                    .clone();
            }
            Some(buckets)
        });
        if check_buckets(&config).is_ok() {
            spec.buckets = config.buckets;
        }
        Ok(spec)
    }

    pub fn replaced_by(&self, asked: &TableSpec) -> Result<Self> {
        Ok(Self::from_spec(&self.inherited_by(asked)?)?.0)
    }

    /// Whether the two take the same rows and store them alike.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        self.config == other.config
            && self.settings == other.settings
            && self.schema.declared_columns() == other.schema.declared_columns()
    }

    /// `columns`, with the comments of their namesakes here, and with a key's NOT NULL.
    fn annotated(&self, columns: &Schema) -> Schema {
        let annotate = |column: &FieldRef| {
            let mut column = column.as_ref().clone();
            if let Some(at) = self.schema.index_of(column.name()) {
                let old = self.schema.columns().field(at);
                if self.config.key_fields.contains(old.name()) && !old.is_nullable() {
                    column.set_nullable(false);
                }
                if let Some(comment) = self.column_comments.get(old.name()) {
                    let entry = column.metadata_mut().entry("comment".to_owned());
                    entry.or_insert_with(|| comment.clone());
                }
            }
            column
        };
        Schema::new(columns.fields().iter().map(annotate).collect::<Vec<_>>())
    }
}
