//! UNION, INTERSECT and EXCEPT.

use std::mem;
use std::sync::Arc;

use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, ExprSchemable, Join, LogicalPlan, Union, ident};

use super::operands::{common_type, convert};
use super::plans::{column_at, columns_of, named, number_rows, project};

/// Converts the columns for which DataFusion would choose a type that loses values.
pub(super) fn unify_inputs(mut union: Union) -> Result<LogicalPlan> {
    let common = (0..union.schema.fields().len()).map(|index| {
        let fields = union.inputs.iter().map(|it| it.schema().field(index));
        common_type(&fields.map(|it| it.data_type().clone()).collect::<Vec<_>>())
    });
    let common: Vec<_> = common.collect();
    for input in &mut union.inputs {
        // The optimizer matches a union's columns with those of an input by their names.
        let values = union.schema.fields().iter().zip(&common).enumerate();
        let values = values.map(|(index, (field, common))| {
            let kind = input.schema().field(index).data_type();
            let value = convert(
                column_at(input, index),
                kind,
                common.as_ref().unwrap_or(kind),
            );
            match common.is_none() && input.schema().field(index).name() == field.name() {
                true => value,
                false => named(value, Column::from_name(field.name())),
            }
        });
        let values: Vec<_> = values.collect();
        *input = project(LogicalPlan::clone(input), values)?.into();
    }
    Ok(LogicalPlan::Union(Union::try_new_with_loose_types(
        union.inputs,
    )?))
}

/// The same for INTERSECT and EXCEPT, which are joins on all columns.
pub(super) fn unify_keys(mut join: Join) -> Result<LogicalPlan> {
    for (left, right) in &mut join.on {
        let types = [
            left.get_type(join.left.schema())?,
            right.get_type(join.right.schema())?,
        ];
        if let Some(common) = common_type(&types) {
            *left = convert(mem::take(left), &types[0], &common);
            *right = convert(mem::take(right), &types[1], &common);
        }
    }
    Ok(LogicalPlan::Join(join))
}

/// With ALL, each row on the right answers for one equal row on the left. DataFusion lets it
/// answer for all of them. So equal rows are numbered on each side, and the numbers must match too.
pub(super) fn count_duplicates(join: Join) -> Result<LogicalPlan> {
    let is_set_operation = join.null_equality == NullEquality::NullEqualsNull
        && matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti);
    if !is_set_operation || matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_))) {
        return Ok(LogicalPlan::Join(join));
    }
    let (mut on, columns) = (join.on, columns_of(&join.schema));
    let (left_keys, right_keys) = on.iter().cloned().unzip();
    let numbered = |side, keys, name| {
        number_rows(Arc::unwrap_or_clone(side), keys, Vec::new(), name).map(Arc::new)
    };
    on.push((ident("LeftCopy"), ident("RightCopy")));
    let counted = Join::try_new(
        numbered(join.left, left_keys, "LeftCopy")?,
        numbered(join.right, right_keys, "RightCopy")?,
        on,
        join.filter,
        join.join_type,
        join.join_constraint,
        join.null_equality,
        join.null_aware,
    );
    project(LogicalPlan::Join(counted?), columns)
}
