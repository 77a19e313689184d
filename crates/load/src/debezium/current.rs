//! Settles changes from the rows that their keys have.
//!
//! Only the keys of such changes are followed. Each starts with the table's row, and then goes
//! through the changes in order, by the table's rule: the greater ordering value wins, else the later.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use grebe_base::{Error, Result};

use super::Caveat;
use super::roles::FULL_IDENTITY_ADVICE;
use super::source::LSN;
use super::versions::{Encoded, EncodedRows, Encoder, ValueFile, Version};
use crate::load::{BATCH_BYTES, TakeBatch};
use crate::{FetchRows, IS_DELETED, Lookup, Target};

const LOOKUP_KEYS: usize = 2000;
const LOOKUP_BYTES: usize = 512 << 10;

/// A change of a batch that is not settled.
pub(crate) struct Unsettled {
    pub row: usize,
    /// Its file and line.
    pub place: String,
    /// The columns that keep their values.
    pub unchanged: Vec<usize>,
    pub caveat: Caveat,
}

pub(crate) struct CurrentRows {
    schema: SchemaRef,
    key: Encoder,
    partition: Encoder,
    ordering: Encoder,
    /// The columns that some change leaves out, by their places.
    kept_columns: Vec<(usize, Encoder)>,
    versions: HashMap<Encoded, Vec<Version>>,
    values: ValueFile,
    /// The key of the change before.
    last_key: Encoded,
    /// The row that that change deleted.
    last_deleted: Option<Version>,
}

/// The columns of a batch that matter here.
struct Parts {
    keys: EncodedRows,
    partitions: EncodedRows,
    orderings: EncodedRows,
    /// For each kept column, if the batch has it.
    values: Vec<Option<EncodedRows>>,
}

/// The values for a change's unchanged columns, each with its place among the kept columns.
type Filling = Vec<(usize, Vec<u8>)>;

impl CurrentRows {
    pub fn new(schema: &SchemaRef, target: &Target) -> Result<Self> {
        let key = Encoder::new(schema, &target.key)?;
        if key.fields.len() < target.key.len() {
            let key = target.key.join(", ");
            return Err(Error::invalid(format!("the events lack the key ({key})")));
        }
        Ok(Self {
            schema: Arc::clone(schema),
            key,
            partition: Encoder::new(schema, target.key_scope())?,
            ordering: Encoder::new(schema, &target.ordering)?,
            kept_columns: Vec::new(),
            versions: HashMap::new(),
            values: ValueFile::new()?,
            last_key: Encoded::default(),
            last_deleted: None,
        })
    }

    /// The first step, for every batch: notes which keys and columns to follow.
    pub fn follow(&mut self, batch: &RecordBatch, unsettled: &[Unsettled]) -> Result<()> {
        let keys = self.key.encode(batch)?.ok_or_else(lacks_column)?;
        for change in unsettled {
            self.versions
                .entry(keys.get(change.row).into())
                .or_default();
            if change.caveat == Caveat::Moved {
                let old = change.row.checked_sub(1);
                let old = old.map_or(&*self.last_key, |row| keys.get(row));
                self.versions.entry(old.into()).or_default();
            }
            let has_no_lsn = matches!(change.caveat, Caveat::NoLsn(_));
            let lsn = self.schema.index_of(LSN).ok().filter(|_| has_no_lsn);
            for column in change.unchanged.iter().copied().chain(lsn) {
                if !self.kept_columns.iter().any(|(place, _)| *place == column) {
                    let name = self.schema.field(column).name().clone();
                    (self.kept_columns).push((column, Encoder::new(&self.schema, &[name])?));
                }
            }
        }
        self.last_key = keys.get(batch.num_rows() - 1).into();
        Ok(())
    }

    /// The second step, if the table exists: starts each key with its row there.
    pub fn look_up(&mut self, table: &Fields, fetch: FetchRows) -> Result<()> {
        let kept = self.kept_columns.iter().map(|(_, encoder)| encoder);
        let encoders = [&self.key, &self.partition, &self.ordering].into_iter();
        let names = (encoders.chain(kept).flat_map(|it| &it.fields)).map(|it| it.name().clone());
        let columns: BTreeSet<_> = names.filter(|it| table.find(it).is_some()).collect();
        // Neighbouring keys tend to lie in the same files.
        let mut keys: Vec<_> = self.versions.keys().cloned().collect();
        keys.sort_unstable();
        let longest = keys.iter().map(|it| it.len()).max().unwrap_or(1);
        for keys in keys.chunks((LOOKUP_BYTES / longest).clamp(1, LOOKUP_KEYS)) {
            let schema = Arc::new(Schema::new(self.key.fields.clone()));
            let keys = self.key.decode(keys.iter().map(|it| &**it))?;
            let lookup = Lookup {
                keys: RecordBatch::try_new(schema, keys).map_err(Error::internal)?,
                columns: columns.iter().cloned().collect(),
            };
            fetch(&lookup, &mut |stored| self.add_stored(&stored))?;
        }
        Ok(())
    }

    fn add_stored(&mut self, stored: &RecordBatch) -> Result<()> {
        let parts = self.parts_of(stored)?;
        for row in 0..stored.num_rows() {
            let (partition, ordering) = (parts.partitions.get(row), parts.orderings.get(row));
            let versions = self.versions.get_mut(parts.keys.get(row));
            let is_new = |it: &&mut Vec<Version>| it.iter().all(|it| *it.partition != *partition);
            let Some(versions) = versions.filter(is_new) else {
                continue;
            };
            let values = parts.values.iter().map(|column| {
                let keep = |it: &EncodedRows| self.values.keep(it.get(row), ordering);
                column.as_ref().map(keep).transpose()
            });
            versions.push(Version {
                partition: partition.into(),
                ordering: ordering.into(),
                values: values.collect::<Result<_>>()?,
                ..Version::default()
            });
        }
        Ok(())
    }

    fn parts_of(&self, batch: &RecordBatch) -> Result<Parts> {
        let encode = |encoder: &Encoder| encoder.encode(batch)?.ok_or_else(lacks_column);
        let values = self.kept_columns.iter().map(|(_, it)| it.encode(batch));
        Ok(Parts {
            keys: encode(&self.key)?,
            partitions: encode(&self.partition)?,
            orderings: encode(&self.ordering)?,
            values: values.collect::<Result<_>>()?,
        })
    }

    /// The third step, for every batch: gives its rows whole, in as many batches as they now need.
    pub fn settle(
        &mut self,
        batch: &RecordBatch,
        unsettled: &[Unsettled],
        take: TakeBatch,
    ) -> Result<()> {
        let (parts, mut unsettled) = (self.parts_of(batch)?, unsettled.iter().peekable());
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for row in 0..batch.num_rows() {
            let change = unsettled.next_if(|it| it.row == row);
            if let Some(filling) = self.apply(batch, &parts, row, change)? {
                bytes += filling.iter().map(|(_, value)| value.len()).sum::<usize>();
                rows.push((row, filling));
            }
            if !rows.is_empty() && (bytes >= BATCH_BYTES || row + 1 == batch.num_rows()) {
                take(self.filled(batch, &std::mem::take(&mut rows))?)?;
                bytes = 0;
            }
        }
        Ok(())
    }

    /// The last step: refuses a row whose values never became known.
    pub fn finish(self) -> Result<()> {
        let versions = self.versions.into_values().flatten();
        let failures = versions.filter_map(|it| it.failure);
        (failures.min_by(|a, b| a.message().cmp(b.message()))).map_or(Ok(()), Err)
    }

    /// `None` if the change is not to be sent.
    fn apply(
        &mut self,
        batch: &RecordBatch,
        parts: &Parts,
        row: usize,
        change: Option<&Unsettled>,
    ) -> Result<Option<Filling>> {
        let just_deleted = self.last_deleted.take();
        let Some((key, mut versions)) = self.versions.remove_entry(parts.keys.get(row)) else {
            return Ok(Some(Vec::new()));
        };
        let (partition, ordering) = (parts.partitions.get(row), parts.orderings.get(row));
        let place = versions.iter().position(|it| *it.partition == *partition);
        let current = place.map(|place| versions.swap_remove(place));
        if let Some(change) = change.filter(|it| it.caveat == Caveat::MayHaveDefaults) {
            self.check_delete(change, ordering, current.as_ref(), &versions)?;
        }
        let current = current.unwrap_or_else(|| Version {
            partition: partition.into(),
            is_deleted: true,
            ..Version::default()
        });
        let marks = batch.column_by_name(IS_DELETED).ok_or_else(lacks_column)?;
        let (next, filling) = if marks.as_boolean().value(row) {
            (self.delete(current, ordering), Some(Vec::new()))
        } else {
            let moved =
                just_deleted.filter(|_| change.is_some_and(|it| it.caveat == Caveat::Moved));
            self.upsert(current, moved, (batch, parts, row), change)?
        };
        versions.push(next);
        self.versions.insert(key, versions);
        Ok(filling)
    }

    /// A delete that repeats an old one follows its upsert, or finds no row. Any other that leaves
    /// the key's row in place has values that the row never had.
    fn check_delete(
        &self,
        change: &Unsettled,
        ordering: &[u8],
        current: Option<&Version>,
        elsewhere: &[Version],
    ) -> Result<()> {
        let is_missed = |it: &Version| {
            !it.is_deleted && ordering < &**it.last_sent.as_ref().unwrap_or(&it.ordering)
        };
        let columns = match current {
            Some(current) if is_missed(current) => &self.ordering,
            None if elsewhere.iter().any(|it| !it.is_deleted) => &self.partition,
            _ => return Ok(()),
        };
        let names: Vec<_> = columns.fields.iter().map(|it| it.name().as_str()).collect();
        Err(Error::invalid(format!(
            "{}, column {}: the delete would miss its row, which has another value. `before` may \
             have only the key, and the defaults of the other columns. {FULL_IDENTITY_ADVICE}",
            change.place,
            names.join(", ")
        )))
    }

    fn delete(&mut self, current: Version, ordering: &[u8]) -> Version {
        if ordering < &*current.ordering {
            return current;
        }
        let tombstone = Version {
            partition: current.partition.clone(),
            ordering: ordering.into(),
            is_deleted: true,
            ..Version::default()
        };
        self.last_deleted = Some(current).filter(|it| !it.is_deleted);
        tombstone
    }

    /// The unchanged values come from the row that was `moved` here, else from the `current` one.
    fn upsert(
        &mut self,
        mut current: Version,
        moved: Option<Version>,
        (batch, parts, row): (&RecordBatch, &Parts, usize),
        change: Option<&Unsettled>,
    ) -> Result<(Version, Option<Filling>)> {
        let (mut ordering, mut filling) = (Encoded::from(parts.orderings.get(row)), Vec::new());
        if let Some(Caveat::NoLsn(position)) = change.map(|it| it.caveat) {
            let position: ArrayRef = Arc::new(Int64Array::from(vec![position]));
            let encoded = self
                .ordering
                .encode_columns(std::slice::from_ref(&position))?;
            let is_reached = position.is_null(0) || *current.ordering <= *encoded.get(0);
            if is_reached && current.ordering > ordering {
                ordering = current.ordering.clone();
                let is_lsn = |(it, _): &(usize, _)| self.schema.field(*it).name() == LSN;
                let kept = self.kept_columns.iter().position(is_lsn);
                filling.extend(kept.map(|kept| (kept, ordering.to_vec())));
            }
        }
        let unchanged = change.map_or(&[][..], |it| &it.unchanged);
        let refusal = |column: usize, cause: &str| {
            let (place, name) = (change.map(|it| &it.place), self.schema.field(column).name());
            let place = place.map_or(String::new(), |it| format!("{it}, "));
            Error::invalid(format!("{place}column {name}: {cause}"))
        };
        if ordering < current.ordering {
            // The newer row may have been completed with a value that this one replaces.
            for ((column, _), kept) in self.kept_columns.iter().zip(&current.values) {
                if !unchanged.contains(column)
                    && kept.as_ref().is_some_and(|it| it.since < ordering)
                {
                    current.failure = Some(refusal(*column, OUT_OF_ORDER));
                }
            }
            current.last_sent = Some(ordering);
            return Ok((current, unchanged.is_empty().then_some(filling)));
        }

        let (earlier, mut values, mut failure) = (moved.as_ref().unwrap_or(&current), vec![], None);
        for (kept, (column, _)) in self.kept_columns.iter().enumerate() {
            let is_unchanged = unchanged.contains(column);
            let own = parts.values[kept].as_ref().ok_or_else(lacks_column)?;
            values.push(match earlier.values.get(kept).cloned().flatten() {
                Some(value) if is_unchanged => {
                    filling.push((kept, self.values.read(&value)?));
                    failure = failure.or(earlier.failure.clone());
                    Some(value)
                }
                None if is_unchanged && batch.column(*column).is_null(row) => {
                    failure = Some(refusal(*column, UNKNOWN_VALUE));
                    None
                }
                _ => Some(self.values.keep(own.get(row), &ordering)?),
            });
        }
        let filling = failure.is_none().then_some(filling);
        let next = Version {
            partition: current.partition,
            last_sent: Some(ordering.clone()),
            ordering,
            is_deleted: false,
            values,
            failure,
        };
        Ok((next, filling))
    }

    fn filled(&self, batch: &RecordBatch, rows: &[(usize, Filling)]) -> Result<RecordBatch> {
        let columns = batch.columns().iter().enumerate().map(|(place, own)| {
            let kept = self.kept_columns.iter().position(|it| it.0 == place);
            let (mut values, mut sources) = (Vec::new(), Vec::new());
            for (row, filling) in rows {
                let value = filling.iter().find(|it| Some(it.0) == kept);
                sources.push(value.map_or((0, *row), |_| (1, values.len())));
                values.extend(value.map(|(_, value)| &value[..]));
            }
            let decode = |kept: usize| self.kept_columns[kept].1.decode(values.into_iter());
            let decoded = kept.map(decode).transpose()?.unwrap_or_default();
            let arrays: Vec<_> = [own].into_iter().chain(&decoded).map(|it| &**it).collect();
            interleave(&arrays, &sources).map_err(Error::internal)
        });
        RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)
            .map_err(Error::internal)
    }
}

const UNKNOWN_VALUE: &str = "the source left its value out, and neither the table nor an earlier event has it. Load the \
     row's earlier events first, or set REPLICA IDENTITY FULL on the source table";
const OUT_OF_ORDER: &str = "an event leaves its value out, and comes before the older one that gives it. Load the events \
     of a key in their order";

fn lacks_column() -> Error {
    Error::internal("a batch lacks a column of the load")
}
