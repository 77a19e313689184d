//! Choosing partitions by their values, and keeping their folders apart.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, StringArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use grebe_base::{Error, Result};
use grebe_hudi::{DEFAULT_PARTITION, KeyGenerator};
use grebe_tasks::TableInfo;

/// Partition columns, each with a value as text, or `None` for NULL.
pub(crate) type PartitionValues = [(String, Option<String>)];

/// Those of `paths` that have all of `values`.
pub(crate) fn matching<'a>(
    table: &TableInfo,
    values: &PartitionValues,
    paths: impl Iterator<Item = &'a str>,
) -> Result<BTreeSet<String>> {
    let paths: Vec<_> = paths.collect();
    let mut matches = vec![true; paths.len()];
    let columns = match values {
        [] => Vec::new(),
        _ => KeyGenerator::new(&table.config, &table.schema)?.partition_values(&paths)?,
    };
    for (name, text) in values {
        let fields = table.config.partition_fields.iter();
        let Some((_, column)) = fields
            .zip(&columns)
            .find(|it| it.0.eq_ignore_ascii_case(name))
        else {
            let table = &table.name;
            return Err(Error::invalid(format!(
                "table {table} is not partitioned by {name}"
            )));
        };
        let value = typed_value(text.as_deref(), column).map_err(|cause| {
            Error::invalid(format!(
                "table {}, partition column {name}: {cause}",
                table.name
            ))
        })?;
        for (row, matches) in matches.iter_mut().enumerate() {
            *matches &= column.slice(row, 1).to_data() == value.to_data();
        }
    }
    let chosen = paths
        .into_iter()
        .zip(matches)
        .filter(|(_, matches)| *matches);
    Ok(chosen.map(|(path, _)| path.to_owned()).collect())
}

/// The path of a partition, or with only the first partition columns, of the folder above some.
pub(crate) fn path_of(table: &TableInfo, values: &PartitionValues) -> Result<String> {
    let refusal = |why: String| Error::invalid(format!("table {}{why}", table.name));
    let (fields, columns) = (
        &table.config.partition_fields,
        table.schema.columns().fields(),
    );
    let mut row: Vec<_> = columns
        .iter()
        .map(|it| new_null_array(it.data_type(), 1))
        .collect();
    let mut given = BTreeSet::new();
    for (name, text) in values {
        let level = fields.iter().position(|it| it.eq_ignore_ascii_case(name));
        let Some((level, at)) = level.zip(table.schema.index_of(name)) else {
            return Err(refusal(format!(" is not partitioned by {name}")));
        };
        row[at] = typed_value(text.as_deref(), &row[at])
            .map_err(|cause| refusal(format!(", partition column {name}: {cause}")))?;
        given.insert(level);
    }
    if let Some(skipped) = (0..given.len()).find(|level| !given.contains(level)) {
        return Err(refusal(format!(
            ": the partition needs a value for {} too",
            fields[skipped]
        )));
    }
    let generator = KeyGenerator::new(&table.config, &table.schema)?;
    let path = generator.partition_paths(&row, 0)?.0.concat();
    // Each column that is left out is one folder, of the default partition.
    let above = path.rsplitn(fields.len() - given.len() + 1, '/').last();
    Ok(above.unwrap_or_default().to_owned())
}

fn typed_value(
    text: Option<&str>,
    column: &ArrayRef,
) -> Result<ArrayRef, arrow::error::ArrowError> {
    let text = text.filter(|text| !["", DEFAULT_PARTITION].contains(text));
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(&StringArray::from(vec![text]), column.data_type(), &strict)
}

/// Whether a value can add folder levels, so that one partition could lie inside another.
pub(crate) fn may_nest(table: &TableInfo) -> bool {
    !table.config.url_encode && table.config.partition_fields.len() == 1
}

/// `a` and `a/b` for `a/b/c`.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// Adds `new` to `known`, unless one partition would lie inside another. Spark does not look
/// below a partition's folder, so it would miss the inner one's rows.
pub(crate) fn add_folders(known: &mut BTreeSet<String>, new: &BTreeSet<String>) -> Result<()> {
    for path in new.difference(known) {
        let inside = format!("{path}/");
        let inner = (known.range(inside.clone()..).next()).filter(|it| it.starts_with(&inside));
        let outer = ancestors(path).find(|it| known.contains(*it) || new.contains(*it));
        if let Some(other) = outer.or(inner.map(String::as_str)) {
            return Err(Error::invalid(format!(
                "partitions {path:?} and {other:?} cannot both exist, as one folder would lie inside the other"
            )));
        }
    }
    known.extend(new.iter().cloned());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_partition_lies_inside_another() {
        let set = |paths: &[&str]| paths.iter().map(|it| it.to_string()).collect();
        let mut known = set(&["a/b", "a-"]);
        for refused in [&["a"][..], &["a/b/c"], &["x", "x/y"]] {
            assert!(add_folders(&mut known, &set(refused)).is_err());
        }
        add_folders(&mut known, &set(&["a/b", "a/bc", "x/y"])).unwrap();
        assert_eq!(known, set(&["a-", "a/b", "a/bc", "x/y"]));
    }
}
