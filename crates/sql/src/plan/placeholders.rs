//! Parameters in a plan: the types that their places suggest, and putting values in.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, TryCast};
use grebe_base::{Error, Result};
use parking_lot::Mutex;

use crate::error::{Classify, into_datafusion};
use crate::results::plain_type;
use crate::syntax::{index_of, not_a_parameter};

/// For each parameter, the first type that was suggested.
pub(crate) struct Suggestions(Mutex<Vec<Option<DataType>>>);

impl Suggestions {
    pub fn new(parameters: usize) -> Self {
        Self(Mutex::new(vec![None; parameters]))
    }

    pub fn into_types(self) -> Vec<Option<DataType>> {
        self.0.into_inner()
    }

    fn has_no_parameters(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// `value` goes into a column of this type.
    pub fn expect(&self, value: &Expr, kind: &DataType) {
        match value {
            Expr::Alias(alias) => self.expect(&alias.expr, kind),
            Expr::Negative(inner) => self.expect(inner, kind),
            Expr::Placeholder(Placeholder { id, .. }) if !kind.is_null() => {
                let mut types = self.0.lock();
                if let Some(known) = index_of(id).and_then(|index| types.get_mut(index)) {
                    known.get_or_insert_with(|| plain_type(kind));
                }
            }
            _ => {}
        }
    }

    /// The same for one column of a query, which may list parameters in SELECT or VALUES.
    pub fn expect_column(&self, plan: &LogicalPlan, index: usize, kind: &DataType) {
        if !self.has_no_parameters() {
            let values = listed_values(plan, index).into_iter().flatten();
            values.for_each(|value| self.expect(&value, kind));
        }
    }

    /// Takes the types that DataFusion has found from operands, or has cast untyped values to.
    pub fn learn_from(&self, analysed: &Expr) -> DataFusionResult<TreeNodeRecursion> {
        analysed.apply(|part| {
            let (value, cast) = match part {
                Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                    (expr.as_ref(), Some(field))
                }
                other => (other, None),
            };
            if let Expr::Placeholder(Placeholder { field, .. }) = value {
                (field.iter().chain(cast)).for_each(|it| self.expect(value, it.data_type()));
            }
            Ok(TreeNodeRecursion::Continue)
        })
    }

    pub fn learn_from_plan(&self, analysed: &LogicalPlan) -> Result<()> {
        if self.has_no_parameters() {
            return Ok(());
        }
        analysed
            .apply_with_subqueries(|node| node.apply_expressions(|expr| self.learn_from(expr)))
            .map(drop)
            .classify()
    }
}

/// The expressions in SELECT or VALUES from which a column of `plan` has its values, if that is
/// where all of them come from.
pub(crate) fn listed_values(plan: &LogicalPlan, index: usize) -> Option<Vec<Expr>> {
    match plan {
        LogicalPlan::Values(values) => {
            (values.values.iter().map(|row| row.get(index).cloned())).collect()
        }
        LogicalPlan::Projection(projection) => {
            let value = projection.expr.get(index)?.clone().unalias();
            let Some(column) = value.try_as_col() else {
                return Some(vec![value]);
            };
            let input = &projection.input;
            listed_values(input, input.schema().maybe_index_of_column(column)?)
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) | LogicalPlan::Filter(_) => {
            let parts = plan
                .inputs()
                .into_iter()
                .map(|input| listed_values(input, index));
            Some(parts.collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

/// The values must have the types that the plan was made for, so no schema changes.
pub(crate) fn with_values(plan: &LogicalPlan, values: &[ScalarValue]) -> Result<LogicalPlan> {
    if values.is_empty() {
        return Ok(plan.clone());
    }
    let bound = plan.clone().transform_up_with_subqueries(|node| {
        let names = NamePreserver::new(&node);
        node.map_expressions(|expr| {
            let name = names.save(&expr);
            let literal = |index: usize| Expr::Literal(values[index].clone(), None);
            let types = |index: usize| values.get(index).map(ScalarValue::data_type);
            Ok(replace_placeholders(expr, types, literal)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(bound.classify()?.data)
}

pub(crate) fn replace_placeholders(
    expr: Expr,
    type_of: impl Fn(usize) -> Option<DataType>,
    value_of: impl Fn(usize) -> Expr,
) -> DataFusionResult<Transformed<Expr>> {
    expr.transform_up(|part| {
        let Expr::Placeholder(Placeholder { id, field }) = &part else {
            return Ok(Transformed::no(part));
        };
        let given = index_of(id).and_then(|index| Some((index, type_of(index)?)));
        let (index, kind) = given.ok_or_else(|| into_datafusion(not_a_parameter(id)))?;
        // In a few places DataFusion forgets the types that it was given.
        if field.as_ref().is_none_or(|it| *it.data_type() != kind) {
            return Err(into_datafusion(Error::invalid(format!(
                "parameter {id} is not supported in this place; in an array, write array(?, ?)"
            ))));
        }
        Ok(Transformed::yes(value_of(index)))
    })
}
