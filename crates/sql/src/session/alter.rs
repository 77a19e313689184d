//! ALTER TABLE, for what is not a table service.

use arrow::datatypes::{DataType, Field, Schema};
use grebe_base::Result;
use grebe_coordinator::{Alteration, Caller, Coordinator, TableDefinition};
use grebe_hudi::{ColumnChange, TableSchema, type_name};

use crate::Output;
use crate::syntax::Alter;

impl Alter {
    pub(super) async fn run(&self, coordinator: &Coordinator, caller: &Caller) -> Result<Output> {
        let name = &self.name;
        let table = coordinator.table(name).await?;
        let Some(change) = self.left_to_do(&table.definition) else {
            return Output::message(0, format!("table {name} is like that already"));
        };
        let notes = coordinator.alter_table(caller, name, change).await?;
        Output::noted(0, format!("altered table {name}"), [&self.notes, &notes])
    }

    /// Without what IF EXISTS excuses, and without the type that Hive's CHANGE has to repeat.
    fn left_to_do(&self, table: &TableDefinition) -> Option<Alteration> {
        let mut change = self.change.clone();
        let is_empty = match &mut change {
            Alteration::Columns { changes, comments } => {
                changes.retain(|change| match change {
                    ColumnChange::Drop { path } if self.if_exists => {
                        type_at(&table.schema, path).is_some()
                    }
                    ColumnChange::Widen { path, to } => {
                        type_at(&table.schema, path).is_none_or(|kind| !is_same(&kind, to))
                    }
                    _ => true,
                });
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

fn is_same(stored: &DataType, declared: &DataType) -> bool {
    type_name(stored).eq_ignore_ascii_case(&type_name(declared))
}

fn type_at(schema: &TableSchema, path: &[String]) -> Option<DataType> {
    let columns: &Schema = schema.columns();
    (path.iter()).try_fold(
        DataType::Struct(columns.fields().clone()),
        |parent, name| {
            let children: Vec<&Field> = match &parent {
                DataType::Struct(fields) => fields.iter().map(AsRef::as_ref).collect(),
                DataType::List(element) => vec![element],
                DataType::Map(entries, _) => match entries.data_type() {
                    DataType::Struct(pair) => pair.iter().map(AsRef::as_ref).collect(),
                    _ => Vec::new(),
                },
                _ => Vec::new(),
            };
            let child = children
                .iter()
                .find(|it| it.name().eq_ignore_ascii_case(name));
            child.map(|it| it.data_type().clone())
        },
    )
}
