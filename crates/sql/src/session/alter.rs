//! ALTER TABLE, for what is not a table service.

use arrow::datatypes::{DataType, Fields};
use grebe_base::Result;
use grebe_coordinator::{Alteration, Caller, TableDefinition};
use grebe_hudi::{ColumnChange, Place, TableSchema};

use crate::syntax::Alter;
use crate::write::check_default;
use crate::{Engine, Output};

impl Alter {
    pub(super) async fn run(&self, engine: &Engine, caller: &Caller) -> Result<Output> {
        let (name, coordinator) = (&self.name, &engine.coordinator);
        let table = coordinator.table(name).await?;
        let schema = &table.definition.schema;
        if let Alteration::Default(column, Some(default)) = &self.change
            && let Some(at) = schema.index_of(column)
        {
            check_default(&engine.runtime, &schema.declared(at), default)?;
        }
        let Some(change) = self.left_to_do(&table.definition) else {
            return Output::message(0, format!("table {name} is like that already"));
        };
        let notes = coordinator.alter_table(caller, name, change).await?;
        Output::noted(0, format!("altered table {name}"), [&self.notes, &notes])
    }

    /// Without what IF EXISTS excuses, and with only what is new in a type that is given whole.
    fn left_to_do(&self, table: &TableDefinition) -> Option<Alteration> {
        let mut change = self.change.clone();
        let is_empty = match &mut change {
            Alteration::Columns { changes, comments } => {
                for asked in std::mem::take(changes) {
                    match &asked {
                        ColumnChange::Drop { path }
                            if self.if_exists && type_at(&table.schema, path).is_none() => {}
                        ColumnChange::Widen { path, to } => match type_at(&table.schema, path) {
                            Some(from) => changes.extend(steps(path, &from, to)),
                            None => changes.push(asked),
                        },
                        _ => changes.push(asked),
                    }
                }
                changes.is_empty() && comments.is_empty()
            }
            Alteration::UnsetProperties(names) if self.if_exists => {
                let set = || table.properties.iter();
                names.retain(|name| set().any(|(key, _)| key.eq_ignore_ascii_case(name)));
                names.is_empty()
            }
            _ => false,
        };
        (!is_empty).then_some(change)
    }
}

/// Hive has no paths: it changes a nested field by giving the column's whole type again.
fn steps(path: &[String], from: &DataType, to: &DataType) -> Vec<ColumnChange> {
    let (old, new) = (children(from), children(to));
    let keeps_its_fields = std::mem::discriminant(from) == std::mem::discriminant(to)
        && (1..=new.len()).contains(&old.len())
        && (old.iter().zip(&new)).all(|(old, new)| old.name().eq_ignore_ascii_case(new.name()));
    if !keeps_its_fields {
        let (path, to) = (path.to_vec(), to.clone());
        return Vec::from_iter((*from != to).then_some(ColumnChange::Widen { path, to }));
    }
    let changes = new.iter().enumerate().flat_map(|(index, field)| {
        let (path, kind) = ([path, &[field.name().clone()]].concat(), field.data_type());
        match old.get(index) {
            Some(known) => steps(&path, known.data_type(), kind),
            None => vec![ColumnChange::Add {
                path,
                kind: kind.clone(),
                place: Place::Last,
            }],
        }
    });
    changes.collect()
}

fn type_at(schema: &TableSchema, path: &[String]) -> Option<DataType> {
    let row = DataType::Struct(schema.columns().fields().clone());
    path.iter().try_fold(row, |parent, name| {
        let fields = children(&parent);
        let child = fields
            .iter()
            .find(|it| it.name().eq_ignore_ascii_case(name));
        child.map(|it| it.data_type().clone())
    })
}

fn children(kind: &DataType) -> Fields {
    match kind {
        DataType::Struct(fields) => fields.clone(),
        DataType::List(element) => vec![element.clone()].into(),
        DataType::Map(entries, _) => children(entries.data_type()),
        _ => Fields::empty(),
    }
}
