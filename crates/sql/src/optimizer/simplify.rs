//! DataFusion's simplifier, kept from the rewrites that change a result.
//!
//! They cannot be turned off one by one. So the expressions that would set them off are disguised
//! while the simplifier runs. Constants are still folded through a disguise.

use std::mem;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::functions::{FOR_EACH_ROW, OPAQUE};

#[derive(Debug)]
pub(crate) struct Simplify;

impl OptimizerRule for Simplify {
    fn name(&self) -> &str {
        "simplify_expressions"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let schema = match (&plan, &plan.inputs()[..]) {
            (LogicalPlan::TableScan(scan), _) if scan.filters.is_empty() => {
                return Ok(Transformed::no(plan));
            }
            (LogicalPlan::TableScan(scan), _) => {
                let (name, columns) = (scan.table_name.clone(), scan.source.schema());
                Arc::new(DFSchema::try_from_qualified_schema(name, &columns)?)
            }
            (_, [input]) => Arc::clone(input.schema()),
            (_, inputs) => Arc::new(merge_schema(inputs)),
        };
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&schema))
            .with_config_options(config.options())
            .with_query_execution_start_time(config.query_execution_start_time());
        // A join's keys must stay on their sides.
        let simplifier = ExprSimplifier::new(context.build())
            .with_canonicalize(!matches!(plan, LogicalPlan::Join(_)));
        let names = NamePreserver::new(&plan);
        let mut simplify = |expr: Expr| {
            if matches!(expr, Expr::Column(_) | Expr::Literal(..)) {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            let disguised = expr.transform_up(|it| Ok(Transformed::yes(disguise(it, &schema))))?;
            let simplified = simplifier.simplify(disguised.data)?;
            let revealed = simplified.transform_up(|it| Ok(Transformed::yes(reveal(it))))?;
            Ok(revealed.update_data(|it| name.restore(it)))
        };
        plan.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(&mut simplify),
            _ => simplify(expr),
        })
    }
}

fn disguise(mut expr: Expr, schema: &DFSchema) -> Expr {
    match &mut expr {
        Expr::BinaryExpr(binary) => match binary.op {
            // Lists of values on the two sides are merged as if nothing could be NULL.
            Operator::And | Operator::Or => {
                for side in [&mut binary.left, &mut binary.right] {
                    if !matches!(&**side, Expr::BinaryExpr(it) if it.op.is_logic_operator()) {
                        hide(side);
                    }
                }
            }
            // `a ^ a` becomes 0 also for NULL.
            Operator::BitwiseXor => {
                hide(&mut binary.left);
                hide(&mut expr);
            }
            // `a % 1` becomes 0 also for a decimal.
            Operator::Modulo => hide(&mut binary.left),
            Operator::RegexMatch | Operator::RegexIMatch => respell_any_text(&mut binary.right),
            _ => {}
        },
        // A CASE of truth values becomes AND and OR, which evaluate the branches that it guards.
        Expr::Case(case) if case.expr.is_none() => case.expr = Some(lit(true).into()),
        Expr::ScalarFunction(call) => match (call.name(), call.args.len()) {
            ("coalesce", _) if call.args[0].get_type(schema).ok() == Some(DataType::Boolean) => {
                call.args.iter_mut().for_each(hide);
            }
            ("regexp_like", 2..) => respell_any_text(&mut call.args[1]),
            // `log(b, power(b, x))` becomes `x` also for a base of 1 or of NULL.
            ("log" | "power", _) => hide(&mut expr),
            _ => {}
        },
        // `CAST(price AS INT) = 1` becomes `price = 1.00`.
        other if is_lossy_cast(other, schema) => hide(other),
        _ => {}
    }
    expr
}

fn hide(expr: &mut Expr) {
    *expr = OPAQUE.call([mem::take(expr)]);
}

/// A match with `.*` becomes IS NOT NULL, which is false where the match is NULL.
fn respell_any_text(pattern: &mut Expr) {
    if pattern.as_literal().and_then(ScalarValue::try_as_str) == Some(Some(".*")) {
        *pattern = lit(".*?");
    }
}

fn reveal(expr: Expr) -> Expr {
    match expr {
        Expr::ScalarFunction(mut call) if OPAQUE.is(&call) => call.args.swap_remove(0),
        Expr::Case(mut case) => {
            case.expr.take_if(|it| **it == lit(true));
            Expr::Case(case)
        }
        // IN takes an item for a constant if it gives one value for no rows, as a CASE does.
        Expr::InList(mut test) => {
            for item in test.list.iter_mut().filter(|it| it.any_column_refs()) {
                if !matches!(item, Expr::ScalarFunction(call) if FOR_EACH_ROW.is(call)) {
                    *item = FOR_EACH_ROW.call([mem::take(item)]);
                }
            }
            Expr::InList(test)
        }
        other => other,
    }
}

/// Whether `expr` has a cast that cannot be moved to the other side of a comparison.
pub(crate) fn has_lossy_cast(expr: &Expr, schema: &DFSchema) -> bool {
    !matches!(expr.exists(|it| Ok(is_lossy_cast(it, schema))), Ok(false))
}

/// Whether it is a cast that may give one value for two, or put two in another order.
fn is_lossy_cast(expr: &Expr, schema: &DFSchema) -> bool {
    let Expr::Cast(cast) = expr else {
        return matches!(expr, Expr::TryCast(_));
    };
    let scale = |kind: &DataType| match kind {
        DataType::Decimal128(_, scale) => Some(*scale),
        _ => kind.is_integer().then_some(0),
    };
    let (Ok(from), to) = (cast.expr.get_type(schema), cast.field.data_type()) else {
        return true;
    };
    match (&from, to) {
        (DataType::Timestamp(from, old), DataType::Timestamp(to, new)) => {
            let is_utc = |zone: &Option<Arc<str>>| matches!(zone.as_deref(), None | Some("UTC"));
            from != to || !is_utc(old) || !is_utc(new)
        }
        _ if from.is_string() && to.is_string() => false,
        _ => scale(&from)
            .zip(scale(to))
            .is_none_or(|(from, to)| from > to),
    }
}
