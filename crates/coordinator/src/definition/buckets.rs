//! CLUSTERED BY, or Hudi's properties for its bucket index.

use grebe_base::{Error, Result};
use grebe_hudi::{Buckets, TableConfig};

use super::Fields;
use super::vocabulary::Subject;

/// As many as Hive allows an ACID table.
const MAX_BUCKETS: u32 = 4096;

/// What Hudi gives a table that asks for its bucket index and no number.
const DEFAULT_BUCKETS: u32 = 256;

impl Fields<'_> {
    /// With no columns named, they are the key's.
    pub(super) fn buckets(
        &self,
        clause: Option<&Buckets>,
        key_fields: &[String],
    ) -> Result<Option<Buckets>> {
        let in_clause = clause.map_or(&[][..], |it| &it.fields);
        let fields = self.given(Subject::BucketFields, "CLUSTERED BY", in_clause)?;
        let number = |text: &str| {
            text.parse()
                .map_err(|_| Error::invalid("expected a whole number"))
        };
        let count = self.properties.value(Subject::BucketCount, number)?;
        let index = (self.properties).value(Subject::Index, |text| {
            Ok(text.eq_ignore_ascii_case("BUCKET"))
        })?;
        if let Some((count, clause)) = count
            .as_ref()
            .zip(clause)
            .filter(|(a, b)| a.value != b.count)
        {
            return Err(count.contradicts(format_args!("INTO {} BUCKETS", clause.count)));
        }
        let count = count.map(|it| it.value).or(clause.map(|it| it.count));
        let is_asked_for = count.is_some() || !fields.is_empty();
        match index {
            Some(index) if !index.value && is_asked_for => {
                return Err(index.contradicts("the buckets"));
            }
            None if is_asked_for && clause.is_none() => {
                return Err(Error::invalid(
                    "the hoodie.bucket.index properties need 'hoodie.index.type' = 'BUCKET', or CLUSTERED BY",
                ));
            }
            Some(index) if index.value => {}
            _ if clause.is_some() => {}
            _ => return Ok(None),
        }
        Ok(Some(Buckets {
            fields: if fields.is_empty() {
                key_fields.to_vec()
            } else {
                fields
            },
            count: count.unwrap_or(DEFAULT_BUCKETS),
        }))
    }
}

pub(super) fn check_buckets(config: &TableConfig) -> Result<()> {
    let Some(Buckets { fields, count }) = &config.buckets else {
        return Ok(());
    };
    let outside_key = fields.iter().find(|it| !config.key_fields.contains(it));
    let why = if !(1..=MAX_BUCKETS).contains(count) {
        format!("a table has 1 to {MAX_BUCKETS} buckets, not {count}")
    } else if fields.is_empty() {
        "buckets need CLUSTERED BY or a key".to_owned()
    } else if let Some(column) = outside_key.filter(|_| !config.key_fields.is_empty()) {
        format!("the bucket column {column} must be a key column, or a key could be in two buckets")
    } else if config.table_wide_key && !config.partition_fields.is_empty() {
        "a table-wide key cannot have both partitions and buckets".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::invalid(why))
}
