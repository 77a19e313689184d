//! DataFusion takes two equal projections in a row for one, so `n + 1 AS n` twice would add 1.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Projection};

use super::plans::{columns_of, named, project, substitute};

/// If the projection gives a new value under a name that it also reads, it reads other names.
pub(super) fn unshadow(projection: Projection) -> Result<LogicalPlan> {
    let inputs = projection.input.schema();
    let shadows = (projection.expr.iter().zip(projection.schema.iter())).any(|(value, output)| {
        let is_read = |column: &Column| {
            projection
                .expr
                .iter()
                .any(|it| it.column_refs().contains(column))
        };
        let is_kept = |column: &Column| value.clone().unalias().try_as_col() == Some(column);
        value.try_as_col().is_none()
            && inputs.has_column_with_unqualified_name(output.1.name())
            && Some(Column::from(output)).is_some_and(|it| !is_kept(&it) && is_read(&it))
    });
    if !shadows {
        return Ok(LogicalPlan::Projection(projection));
    }
    let (before, results) = (inputs.columns(), projection.schema.columns());
    // Two projections with an alias between them are never merged.
    let input = LogicalPlanBuilder::from(Arc::unwrap_or_clone(projection.input));
    let input = input.alias("Shadowed")?.build()?;
    let after = columns_of(input.schema());
    let values = projection.expr.into_iter().zip(results);
    let values = values.map(|(value, name)| Ok(named(substitute(value, &before, &after)?, name)));
    project(input, values.collect::<Result<Vec<_>>>()?)
}
