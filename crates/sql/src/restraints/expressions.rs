//! What expressions build from a batch, apart from the functions that count for themselves. A wide
//! constant is copied for each row, and `||` adds up its sides.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, LikeExpr, Literal};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::budget::Need;
use super::widths::{fixed_width, widths_of};

pub(super) type Expression = Arc<dyn PhysicalExpr>;

/// The memory that evaluating all of `expressions` on `batch` takes.
pub(super) fn need_of(expressions: &[Expression], batch: &RecordBatch) -> Need {
    let mut estimate = Estimate {
        batch,
        columns: vec![None; batch.num_columns()],
        largest_step: Need::default(),
    };
    let built = expressions.iter().filter(|it| !it.is::<Column>());
    let results = built.fold(Need::default(), |sum, it| sum.plus(estimate.result(it)));
    results.plus(estimate.largest_step)
}

struct Estimate<'a> {
    batch: &'a RecordBatch,
    columns: Vec<Option<Need>>,
    /// The largest value that is built on the way to a result.
    largest_step: Need,
}

impl Estimate<'_> {
    /// The size of the expression's value as an array. Numbers and the like count for nothing.
    fn result(&mut self, expression: &Expression) -> Need {
        if let Some(column) = expression.downcast_ref::<Column>() {
            return self.column(column.index());
        }
        if let Some(literal) = expression.downcast_ref::<Literal>() {
            return self.constant(literal.value());
        }
        if expression.is::<ScalarSubqueryExpr>() {
            return match expression.evaluate(self.batch) {
                Ok(ColumnarValue::Scalar(value)) => self.constant(&value),
                _ => Need::default(),
            };
        }
        let operator = expression.downcast_ref::<BinaryExpr>().map(BinaryExpr::op);
        let concatenates = operator == Some(&Operator::StringConcat);
        let compares = (operator.is_some() && !concatenates)
            || expression.is::<InListExpr>()
            || expression.is::<LikeExpr>();
        let (mut sum, mut largest) = (Need::default(), Need::default());
        for child in expression.children() {
            // A comparison uses columns and constants as they are.
            if compares && child.children().is_empty() {
                continue;
            }
            let size = self.result(child);
            if !child.is::<Column>() {
                self.largest_step = larger(self.largest_step, size);
            }
            (sum, largest) = (sum.plus(size), larger(largest, size));
        }
        let call = expression.downcast_ref::<ScalarFunctionExpr>();
        if concatenates {
            sum
        } else if compares || call.is_some_and(|it| fixed_width(it.return_type()).is_some()) {
            Need::default()
        } else {
            largest
        }
    }

    fn column(&mut self, index: usize) -> Need {
        // The last step of an aggregate keeps the expressions of the first, whose input was another.
        let (Some(values), Some(known)) =
            (self.batch.columns().get(index), self.columns.get_mut(index))
        else {
            return Need::default();
        };
        if fixed_width(values.data_type()).is_some() {
            return Need::default();
        }
        *known.get_or_insert_with(|| {
            let widths = widths_of(values);
            Need {
                bytes: widths.iter().sum(),
                least: widths.into_iter().max().unwrap_or(0),
            }
        })
    }

    fn constant(&self, value: &ScalarValue) -> Need {
        let least = value.size() - size_of_val(value);
        let bytes = least.saturating_mul(self.batch.num_rows());
        Need { bytes, least }
    }
}

fn larger(one: Need, other: Need) -> Need {
    std::cmp::max_by_key(one, other, |need| need.bytes)
}
