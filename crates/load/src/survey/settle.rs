//! From what the survey saw to the columns that are built.

use arrow::datatypes::DataType;
use grebe_base::Result;

use super::clues::{Clues, Reading};
use super::shape::{Kind, Shape, Struct};
use crate::build::{Column, Members, Scalar};
use crate::names::find_name;
use crate::notes::Notes;
use crate::options::{DateOrder, DecimalForm, Mark};
use crate::text::Context;

/// What all the columns of one file prove.
#[derive(Clone, Default)]
struct Habits {
    marks: Vec<Mark>,
    orders: Vec<DateOrder>,
    forms: Vec<DecimalForm>,
}

pub(super) fn settle(
    mut row: Struct,
    files: usize,
    context: &Context,
    notes: &mut Notes,
) -> Result<Members> {
    let mut habits = vec![Habits::default(); files];
    for shape in &mut row.fields {
        infer(shape, &mut habits, context)?;
    }
    members(row, &habits, context, notes)
}

fn is_time(kind: &DataType) -> bool {
    matches!(kind, DataType::Date32 | DataType::Timestamp(..))
}

fn infer(shape: &mut Shape, habits: &mut [Habits], context: &Context) -> Result<()> {
    match &mut shape.kind {
        Kind::Scalar(known, tally, clues) => {
            tally.allow_for_marks(|file, mark| clues[file].mark.proofs().all(|it| it == mark));
            let kind = known
                .take()
                .map_or_else(|| tally.infer(&shape.path, context), Ok)?;
            for (habits, clues) in habits.iter_mut().zip(clues) {
                // What looked like a number or a date in a column of text proves nothing.
                if !kind.is_numeric() {
                    clues.mark = Default::default();
                }
                if !is_time(&kind) {
                    clues.order = Default::default();
                }
                habits.marks.extend(clues.mark.proofs());
                habits.orders.extend(clues.order.proofs());
                habits.forms.extend(clues.form.proofs());
            }
            *known = Some(kind);
            Ok(())
        }
        Kind::List(item, _) | Kind::Map(item, _) => infer(item, habits, context),
        Kind::Struct(inner) => inner
            .fields
            .iter_mut()
            .try_for_each(|it| infer(it, habits, context)),
    }
}

fn members(
    shape: Struct,
    habits: &[Habits],
    context: &Context,
    notes: &mut Notes,
) -> Result<Members> {
    let fields = shape
        .fields
        .into_iter()
        .map(|it| column(it, habits, context, notes));
    Ok(Members::new(fields.collect::<Result<_>>()?, shape.keys))
}

fn column(shape: Shape, habits: &[Habits], context: &Context, notes: &mut Notes) -> Result<Column> {
    let Shape { name, path, kind } = shape;
    let text = || Scalar::new(DataType::Utf8, Vec::new());
    Ok(match kind {
        Kind::Scalar(Some(DataType::List(item)), ..) => {
            let item = Column::scalar(
                name.clone(),
                path.clone(),
                Scalar::new(item.data_type().clone(), Vec::new()),
            );
            Column::list(name, path, item)
        }
        Kind::Scalar(kind, tally, mut clues) => {
            clues.resize_with(habits.len(), Clues::default);
            let options = &context.options;
            let readings = clues.iter().zip(habits).map(|(clues, habits)| {
                Ok(Reading {
                    mark: clues
                        .mark
                        .settle(options.decimal_mark, &habits.marks, &path, notes)?,
                    order: clues
                        .order
                        .settle(options.date_order, &habits.orders, &path, notes)?,
                    // Each column of a database has a precision of its own.
                    unit: clues.unit.settle(options.epoch_unit, &[], &path, notes)?,
                    form: clues
                        .form
                        .settle(options.decimals, &habits.forms, &path, notes)?,
                })
            });
            let readings = readings.collect::<Result<_>>()?;
            let mut values = Scalar::new(kind.unwrap_or(DataType::Utf8), readings);
            let is_key = find_name(&path, context.target.key.iter().map(String::as_str)).is_some();
            if is_key && tally.has_formatted_numbers {
                values = values.with_one_spelling_each();
            }
            Column::scalar(name, path, values)
        }
        Kind::List(item, _) => Column::list(name, path, column(*item, habits, context, notes)?),
        Kind::Map(item, key) => {
            let key = Column::scalar(name.clone(), path.clone(), Scalar::new(key, Vec::new()));
            Column::map(name, path, key, column(*item, habits, context, notes)?)
        }
        // No table can have a struct without fields.
        Kind::Struct(inner) if inner.fields.is_empty() => Column::scalar(name, path, text()),
        Kind::Struct(inner) => Column::object(name, path, members(inner, habits, context, notes)?),
    })
}
