//! One mirrored table: its columns in Grebe, and the changes of them that need no new copy.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, BinaryBuilder, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use grebe_base::{Error, Result};
use grebe_coordinator::{SourceTable, TableName, TableSpec};
use grebe_hudi::declared_field;
use serde::{Deserialize, Serialize};

use super::Halt;
use super::catalog::{Column, Found, Layout};
use super::connection::malformed;
use super::pgoutput::Relation;
use super::types::{NUMERIC, convert, type_of};

/// What the source's definition remembers of a table.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct State {
    pub layout: Layout,
    /// Columns of higher numbers were added after the copy, and older changes lack them.
    copied_columns: i16,
    /// Those that were dropped after the copy, and that older changes still have.
    dropped: BTreeSet<String>,
    /// The columns that have had a value which their usual type cannot hold.
    pub as_text: BTreeSet<String>,
}

impl State {
    pub fn of(table: &SourceTable) -> Result<Self> {
        let state = Option::deserialize(&table.state).map_err(|cause| {
            Error::data_loss(format!(
                "the source's state of {} is damaged: {cause}",
                table.name
            ))
        })?;
        Ok(state.unwrap_or_default())
    }

    pub fn store_in(&self, table: &mut SourceTable) {
        table.state = serde_json::json!(self);
    }

    pub fn for_copy(self, layout: &Layout) -> Self {
        Self {
            layout: layout.clone(),
            copied_columns: layout.last_column,
            dropped: BTreeSet::new(),
            as_text: self.as_text,
        }
    }

    /// `None` unless the rows that Grebe has stay right, and each name in the changes that are
    /// still to be read can mean only one column.
    pub fn evolved(&self, new: &Layout) -> Option<Self> {
        let (old, mut dropped) = (&self.layout, self.dropped.clone());
        let mut is_sure = old.oid == new.oid && old.leaves == new.leaves && old.key == new.key;
        for column in &old.columns {
            match new.columns.iter().find(|it| it.number == column.number) {
                Some(now) => is_sure &= keeps_values(column, now),
                None => drop(dropped.insert(column.name.to_lowercase())),
            }
        }
        let added = new.columns.iter().filter(|it| it.number > old.last_column);
        is_sure &= added
            .clone()
            .map(|it| it.number)
            .eq(old.last_column + 1..=new.last_column);
        is_sure &= added
            .clone()
            .all(|it| !it.has_old_default && !dropped.contains(&it.name.to_lowercase()));
        // Grebe cannot be left without a column in between.
        is_sure &= added.count() < new.columns.len();
        is_sure.then(|| Self {
            layout: new.clone(),
            dropped,
            ..self.clone()
        })
    }
}

fn keeps_values(old: &Column, new: &Column) -> bool {
    old.name == new.name
        && is_same_type(old, new.type_oid, new.typmod)
        && new.labels.starts_with(&old.labels)
}

fn is_same_type(column: &Column, type_oid: u32, typmod: i32) -> bool {
    column.type_oid == type_oid && (column.base_oid != NUMERIC || column.typmod == typmod)
}

pub(super) struct Table {
    /// Its name among the source's tables.
    pub upstream: String,
    pub name: TableName,
    pub found: Found,
    pub state: State,
    pub is_synced: bool,
    pub fields: Vec<Field>,
    /// Places among the fields.
    pub key: Vec<usize>,
}

impl Table {
    pub fn new(
        upstream: String,
        name: TableName,
        found: Found,
        state: State,
        is_synced: bool,
    ) -> Self {
        let Layout { columns, key, .. } = &found.layout;
        let field = |column: &Column| {
            let kind = match state.as_text.contains(&column.name) {
                true => DataType::Utf8,
                false => type_of(column, key.contains(&column.name)),
            };
            declared_field(&column.name, kind)
        };
        Self {
            fields: columns.iter().map(field).collect(),
            key: key
                .iter()
                .filter_map(|name| columns.iter().position(|it| it.name == *name))
                .collect(),
            upstream,
            name,
            found,
            state,
            is_synced,
        }
    }

    pub fn spec(&self) -> TableSpec {
        TableSpec {
            primary_key: self.found.layout.key.clone(),
            properties: vec![("type".to_owned(), "mor".to_owned())],
            ..TableSpec::new(self.name.clone(), Schema::new(self.fields.clone()))
        }
    }

    pub fn stale(&self, cause: &'static str) -> Halt {
        Halt::Stale {
            table: self.upstream.clone(),
            cause,
            misfit: None,
        }
    }

    /// For each field, its place in the rows that `relation` describes. `None` if those are of
    /// a definition that Grebe does not know.
    pub fn places_in(&self, relation: &Relation) -> Option<Vec<Option<usize>>> {
        let Layout { columns, key, .. } = &self.state.layout;
        let places: Vec<_> = columns
            .iter()
            .map(|column| {
                relation
                    .columns
                    .iter()
                    .position(|it| it.name == column.name)
            })
            .collect();
        let is_known = columns.iter().zip(&places).all(|(column, place)| {
            match place.map(|it| &relation.columns[it]) {
                Some(sent) => {
                    is_same_type(column, sent.type_oid, sent.typmod)
                        && (relation.is_identity_full || sent.is_key == key.contains(&column.name))
                }
                None => column.number > self.state.copied_columns,
            }
        });
        let others = relation
            .columns
            .iter()
            .filter(|sent| columns.iter().all(|it| it.name != sent.name));
        let were_dropped = others
            .into_iter()
            .all(|it| self.state.dropped.contains(&it.name.to_lowercase()));
        let can_find_rows = relation.is_identity_full || !key.is_empty();
        (is_known && were_dropped && can_find_rows && places.iter().flatten().is_sorted())
            .then_some(places)
    }

    /// `texts` has the values of these fields.
    pub fn batch(
        &self,
        fields: impl IntoIterator<Item = usize>,
        texts: &mut [BinaryBuilder],
    ) -> Result<RecordBatch, Halt> {
        let column = |(place, texts): (usize, &mut BinaryBuilder)| -> Result<(&String, ArrayRef, bool), Halt> {
            let (field, texts) = (&self.fields[place], StringArray::try_from_binary(texts.finish()).map_err(malformed)?);
            let misfit = || Halt::Stale {
                table: self.upstream.clone(),
                cause: "a column has a value that only text can hold",
                misfit: Some(field.name().clone()),
            };
            Ok((field.name(), convert(texts, field.data_type(), self.key.contains(&place)).ok_or_else(misfit)?, true))
        };
        let columns = fields
            .into_iter()
            .zip(texts)
            .map(column)
            .collect::<Result<Vec<_>, _>>()?;
        Ok(RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::internal)?)
    }
}
