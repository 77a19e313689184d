//! A surveyed table's schema, and the settings that depend on it.

use arrow::datatypes::{DataType, Field};
use grebe_base::{Error, Result};
use grebe_storage::{FileInfo, Store};

use super::instants::{Recorded, Records};
use super::settings::Settings;
use crate::base_file::damaged_file;
use crate::properties::Properties;
use crate::schema::{AvroColumns, HISTORY_SUFFIX, SchemaTrail, history_instant};
use crate::{InstantTime, Operation, TableConfig, TableSchema, TableType};

impl Settings {
    /// Also gives the fields of the configuration the schema's spelling.
    pub async fn read_schema(
        &mut self,
        store: &dyn Store,
        properties: &Properties,
        records: &Records,
        listing: &[FileInfo],
    ) -> Result<TableSchema> {
        let created = properties.get("hoodie.table.create.schema");
        let mut trail = read_trail(store, records, listing).await?;
        let mut writes = schema_changes(records).into_iter().peekable();
        let mut last = created;
        if let (None, Some(created)) = (writes.peek(), created) {
            trail.add_by_name(None, fields_of(&self.config, created, None)?)?;
        }
        while let Some(write) = writes.next() {
            let time = write.instant.requested;
            last = write.avro_schema.as_deref();
            let added = match &write.schema_with_ids {
                Some(with_ids) => trail.add_with_ids(time, with_ids),
                None => fields_of(&self.config, last.unwrap_or_default(), created)
                    .and_then(|fields| trail.add_by_name(Some(time), fields)),
            };
            // An old schema that cannot be read only keeps time travel from showing its columns.
            if writes.peek().is_none() {
                added.map_err(|it| it.context(format_args!("the schema of commit {time}")))?;
            }
        }
        let schema = trail.finish()?;
        let schema = schema.ok_or_else(|| Error::invalid("it has no commit with a schema yet"))?;
        self.spell_fields(&schema);
        self.check_ordering(&schema)?;
        if let Some(last) = last {
            self.note_types(&AvroColumns::parse(last)?);
        }
        Ok(schema)
    }

    fn spell_fields(&mut self, schema: &TableSchema) {
        let config = &mut self.config;
        let times = config.dialect.time_folders.iter_mut();
        let names = (config.key_fields.iter_mut())
            .chain(&mut config.partition_fields)
            .chain(&mut config.ordering_fields)
            .chain(config.buckets.iter_mut().flat_map(|it| &mut it.fields))
            .chain(times.flat_map(|it| &mut it.fields));
        for name in names {
            if let Some(at) = schema.index_of(name) {
                name.clone_from(schema.columns().field(at).name());
            }
        }
    }

    fn check_ordering(&mut self, schema: &TableSchema) -> Result<()> {
        // Older writers name their default, ts, whether or not the table has it.
        let fields = &mut self.config.ordering_fields;
        fields.retain(|name| name.contains('.') || schema.index_of(name).is_some());
        let has_order = |name: &&String| {
            let column = schema.index_of(name).map(|at| schema.columns().field(at));
            column.is_some_and(|it| {
                !it.data_type().is_nested() && *it.data_type() != DataType::Binary
            })
        };
        let Some(name) = fields.iter().find(|name| !has_order(name)) else {
            return Ok(());
        };
        let reason = format!("Grebe cannot merge by {name}, a nested or binary ordering field");
        if self.config.table_type == TableType::MergeOnRead {
            return Err(Error::invalid(reason));
        }
        fields.clear();
        self.refuse_writes(reason);
        Ok(())
    }

    fn note_types(&mut self, columns: &AvroColumns) {
        for (name, kind) in &columns.inexact {
            let orders = self.config.ordering_fields.contains(name);
            self.config.dialect.orders_by_millis |= orders && kind.ends_with("millis");
            self.refuse_writes(format!("its column {name} has the Avro type {kind}"));
        }
        if columns.has_operation {
            self.refuse_writes("it keeps a changelog in _hoodie_operation");
        }
    }
}

/// The writes whose schemas count, without those that repeat the one before.
fn schema_changes(records: &Records) -> Vec<&Recorded> {
    let is_service = |write: &Recorded| {
        let services = [
            Operation::Compact,
            Operation::LogCompact,
            Operation::Cluster,
        ];
        services.contains(&write.metadata.operation)
    };
    let writes = records.writes.values().map(|write| &**write);
    let mut writes: Vec<_> = writes.filter(|it| it.avro_schema.is_some()).collect();
    // A service carries the schema from when it was planned.
    if !writes.iter().all(|write| is_service(write)) {
        writes.retain(|write| !is_service(write));
    }
    writes.dedup_by_key(|write| (&write.avro_schema, &write.schema_with_ids));
    writes
}

async fn read_trail(
    store: &dyn Store,
    records: &Records,
    listing: &[FileInfo],
) -> Result<SchemaTrail> {
    let is_committed = |time: InstantTime| {
        records.writes.contains_key(&time) || Some(&time) < records.writes.keys().next()
    };
    let latest = listing.iter().rfind(|file| {
        file.path.ends_with(HISTORY_SUFFIX) && history_instant(&file.path).is_some_and(is_committed)
    });
    let Some(FileInfo { path, .. }) = latest else {
        return SchemaTrail::new(None);
    };
    let content = store.get(path).await.map_err(Error::missing_is_data_loss)?;
    SchemaTrail::new(Some(&String::from_utf8_lossy(&content)))
        .map_err(|cause| damaged_file(store, path, cause))
}

/// With the partition columns that the table's commits leave out. Those are text, unless the
/// table was `created` with a schema.
fn fields_of(config: &TableConfig, avro: &str, created: Option<&str>) -> Result<Vec<Field>> {
    let mut fields = AvroColumns::parse(avro)?.fields;
    if config.dialect.drops_partition_columns {
        let created = created.map(AvroColumns::parse).transpose()?;
        for name in &config.partition_fields {
            let is_named = |field: &&Field| field.name().eq_ignore_ascii_case(name);
            if !fields.iter().any(|field| is_named(&field)) {
                let declared = created.iter().flat_map(|it| &it.fields).find(is_named);
                let kind = declared.map_or(DataType::Utf8, |it| it.data_type().clone());
                fields.push(Field::new(name, kind, true));
            }
        }
    }
    Ok(fields)
}
