//! The columns, nested ones too, that rows have and their table lacks.

use arrow::datatypes::{DataType, Fields, Schema};
use grebe_hudi::{ColumnChange, IS_DELETED, Place, TableSchema};

use crate::results::plain_type;

pub fn additions(table: &TableSchema, rows: &Schema) -> Vec<ColumnChange> {
    let sent = rows.fields().iter().cloned();
    let sent = sent.filter(|field| !field.name().eq_ignore_ascii_case(IS_DELETED));
    let stored = DataType::Struct(table.columns().fields().clone());
    let mut changes = Vec::new();
    compare(
        &stored,
        &plain_type(&DataType::Struct(sent.collect())),
        &[],
        &mut changes,
    );
    changes
}

fn compare(stored: &DataType, sent: &DataType, path: &[String], changes: &mut Vec<ColumnChange>) {
    let below = |name: &str| [path, &[name.to_owned()]].concat();
    match (stored, sent) {
        (DataType::Struct(stored), DataType::Struct(sent)) => {
            for field in sent {
                let (path, kind) = (below(field.name()), field.data_type());
                match stored
                    .iter()
                    .find(|it| it.name().eq_ignore_ascii_case(field.name()))
                {
                    Some(known) => compare(known.data_type(), kind, &path, changes),
                    None => changes.push(ColumnChange::Add {
                        path,
                        kind: kind.clone(),
                        place: Place::Last,
                    }),
                }
            }
        }
        (DataType::List(stored), DataType::List(sent)) => {
            compare(
                stored.data_type(),
                sent.data_type(),
                &below("element"),
                changes,
            );
        }
        (DataType::Map(stored, _), DataType::Map(sent, _)) => {
            if let (Some(stored), Some(sent)) =
                (value_of(stored.data_type()), value_of(sent.data_type()))
            {
                compare(stored, sent, &below("value"), changes);
            }
        }
        _ => {}
    }
}

fn value_of(entry: &DataType) -> Option<&DataType> {
    let pair: &Fields = match entry {
        DataType::Struct(pair) => pair,
        _ => return None,
    };
    Some(pair.get(1)?.data_type())
}
