//! Two conversions that go before DataFusion's own, which lose values. It would compare a DOUBLE
//! with `0.5` as DECIMAL(30,15), and a TIMESTAMP with text as nanoseconds, which end in 2262.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast};

/// Functions that bring all their arguments to one type.
const UNIFYING: [&str; 6] = [
    "coalesce",
    "nullif",
    "nvl",
    "greatest",
    "least",
    "make_array",
];

#[derive(Debug)]
pub(crate) struct OperandTypes;

impl FunctionRewrite for OperandTypes {
    fn name(&self) -> &str {
        "operand_types"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let operands: Vec<&mut Expr> = match &mut expr {
            Expr::BinaryExpr(binary)
                if !matches!(
                    binary.op,
                    Operator::And | Operator::Or | Operator::StringConcat
                ) =>
            {
                vec![&mut binary.left, &mut binary.right]
            }
            Expr::Between(range) => vec![&mut range.expr, &mut range.low, &mut range.high],
            Expr::InList(list) => list.list.iter_mut().chain([list.expr.as_mut()]).collect(),
            Expr::Case(case) => {
                let results = case.when_then_expr.iter_mut().map(|(_, result)| result);
                results
                    .chain(&mut case.else_expr)
                    .map(AsMut::as_mut)
                    .collect()
            }
            Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => {
                call.args.iter_mut().collect()
            }
            _ => Vec::new(),
        };
        let changed = convert(operands, schema);
        Ok(Transformed::new_transformed(expr, changed))
    }
}

fn convert(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    // An expression without a type is reported by the type coercion that follows.
    let types: Vec<_> = operands
        .iter()
        .map(|operand| operand.get_type(schema).unwrap_or(DataType::Null))
        .collect();
    let any_float = types.iter().any(DataType::is_floating);
    let timestamp = types
        .iter()
        .find(|found| matches!(found, DataType::Timestamp(TimeUnit::Microsecond, _)));
    let mut changed = false;
    for (operand, data_type) in operands.into_iter().zip(&types) {
        *operand = match (data_type, timestamp) {
            (DataType::Decimal128(..) | DataType::Decimal256(..), _) if any_float => {
                match std::mem::take(operand) {
                    // By way of text, a long literal becomes the nearest double.
                    literal @ Expr::Literal(..) => {
                        cast(cast(literal, DataType::Utf8), DataType::Float64)
                    }
                    other => cast(other, DataType::Float64),
                }
            }
            (DataType::Utf8, Some(timestamp)) => cast(std::mem::take(operand), timestamp.clone()),
            _ => continue,
        };
        changed = true;
    }
    changed
}
