//! A condition on a table's rows, with just the columns that it looks at.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::{collect_columns, split_conjunction};

pub(super) type Expression = Arc<dyn PhysicalExpr>;

#[derive(Clone, Debug)]
pub(super) struct Condition {
    pub predicate: Expression,
    /// What `predicate` is evaluated on.
    pub schema: SchemaRef,
    /// For each field of `schema`, its place among the table's meta and user columns.
    pub columns: Vec<usize>,
}

impl Condition {
    /// `predicate` is on `schema`, whose fields are the table's `columns`.
    pub fn new(predicate: Expression, schema: &Schema, columns: &[usize]) -> Result<Self> {
        let used = used_columns([&predicate]);
        Ok(Self {
            predicate: renumber(predicate, |at| used.partition_point(|it| *it < at))?,
            schema: Arc::new(schema.project(&used)?),
            columns: used.iter().map(|at| columns[*at]).collect(),
        })
    }

    /// The operands of its `AND`s.
    pub fn terms(&self) -> Result<Vec<Self>> {
        let terms = split_conjunction(&self.predicate).into_iter().cloned();
        (terms.map(|term| Self::new(term, &self.schema, &self.columns))).collect()
    }
}

/// Ascending.
pub(super) fn used_columns<'a>(
    expressions: impl IntoIterator<Item = &'a Expression>,
) -> Vec<usize> {
    let columns = expressions.into_iter().flat_map(collect_columns);
    let mut used: Vec<_> = columns.map(|it| it.index()).collect();
    used.sort_unstable();
    used.dedup();
    used
}

pub(super) fn renumber(expression: Expression, new: impl Fn(usize) -> usize) -> Result<Expression> {
    let renumbered = expression.transform_up(|part| {
        Ok(match part.downcast_ref::<Column>() {
            Some(it) => Transformed::yes(Arc::new(Column::new(it.name(), new(it.index()))) as _),
            None => Transformed::no(part),
        })
    });
    Ok(renumbered?.data)
}

/// Several conditions, all of which a row must meet.
#[derive(Debug, Default)]
pub(super) struct Conditions {
    /// Those that any of them looks at.
    pub columns: Vec<usize>,
    /// Each with the places of its columns among those.
    pub all: Vec<(Condition, Vec<usize>)>,
}

impl Conditions {
    pub fn add(&mut self, condition: Condition) {
        let places = Vec::from_iter(condition.columns.iter().map(|it| self.place_of(*it)));
        self.all.push((condition, places));
    }

    pub fn place_of(&mut self, column: usize) -> usize {
        let known = self.columns.iter().position(|it| *it == column);
        known.unwrap_or_else(|| {
            self.columns.push(column);
            self.columns.len() - 1
        })
    }
}
