//! Settles the type of every expression, from the leaves of a plan up.

use std::mem;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion, TreeNodeRewriter};
use datafusion::common::{
    Column, DFSchema, DFSchemaRef, ExprSchema, plan_datafusion_err, plan_err,
};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{InList, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, Operator, Subquery};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::plans::{column_at, is_lateral, outer_references, project, subquery_of};
use super::{aggregates, arithmetic, operands, projections, set_operations, time};
use crate::restraints::RestrainCalls;

type Rewrite = fn(Expr, &DFSchema) -> Result<Expr>;

/// What is done to an expression before DataFusion brings its operands to their types, and after.
const BEFORE: [Rewrite; 4] = [
    operands::unify,
    time::rewrite,
    arithmetic::with_signs,
    aggregates::prepare,
];
const AFTER: [Rewrite; 3] = [
    arithmetic::checked,
    arithmetic::with_one_zero,
    aggregates::without_subtraction,
];

/// It leaves three kinds of subquery: scalar ones, EXISTS and ANY. None of them is negated.
pub(super) struct Coercion<'a> {
    calls: &'a RestrainCalls,
    /// The columns of the queries around the present one, innermost last.
    outer: Vec<DFSchemaRef>,
    pub met_subquery: bool,
}

impl TreeNodeRewriter for Coercion<'_> {
    type Node = LogicalPlan;

    fn f_down(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        match node {
            LogicalPlan::Join(mut join) if is_lateral(&join.right) || self.names_left(&join)? => {
                if !is_lateral(&join.right) {
                    join.right = LogicalPlan::Subquery(subquery_of(join.right)).into();
                }
                join.left = self.plan(Arc::unwrap_or_clone(join.left))?.into();
                join.right = self.inside(join.left.schema(), join.right)?;
                let join = LogicalPlan::Join(join);
                Ok(Transformed::new(join, true, TreeNodeRecursion::Jump))
            }
            other => Ok(Transformed::no(other)),
        }
    }

    fn f_up(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        self.operator(node).map(Transformed::yes)
    }
}

impl<'a> Coercion<'a> {
    pub fn new(calls: &'a RestrainCalls) -> Self {
        Self {
            calls,
            outer: Vec::new(),
            met_subquery: false,
        }
    }

    pub fn plan(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(plan.rewrite(self)?.data)
    }

    /// DataFusion does not mark a LATERAL subquery whose references are all in its own subqueries.
    fn names_left(&self, join: &Join) -> Result<bool> {
        let is_left = |column: &Column| {
            join.left.schema().has_column(column)
                && !self.outer.iter().any(|it| it.has_column(column))
        };
        Ok(outer_references(&join.right)?.iter().any(is_left))
    }

    fn inside(&mut self, outer: &DFSchemaRef, plan: Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
        self.met_subquery = true;
        self.outer.push(Arc::clone(outer));
        let plan = self.plan(Arc::unwrap_or_clone(plan));
        self.outer.pop();
        plan.map(Arc::new)
    }

    fn operator(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let schema = match node.inputs()[..] {
            [input] => Arc::clone(input.schema()),
            ref inputs => Arc::new(merge_schema(inputs)),
        };
        let names = NamePreserver::new(&node);
        let mut settle = |expr: Expr| {
            let name = names.save(&expr);
            let settled =
                expr.transform_up(|it| self.expression(it, &schema).map(Transformed::yes));
            Ok(settled?.update_data(|it| name.restore(it)))
        };
        let node = node.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(&mut settle),
            _ => settle(expr),
        });
        let node = match node?.data {
            LogicalPlan::Filter(mut filter) => {
                filter.predicate = filter.predicate.cast_to(&DataType::Boolean, &schema)?;
                LogicalPlan::Filter(filter)
            }
            LogicalPlan::Sort(mut sort) => {
                arithmetic::merge_zeros(arithmetic::leading_keys(&mut sort.expr), &schema)?;
                LogicalPlan::Sort(sort)
            }
            LogicalPlan::Union(union) => set_operations::unify_inputs(union)?,
            LogicalPlan::Join(join) => set_operations::unify_keys(join)?,
            other => other,
        };
        let node = TypeCoercionRewriter::new(&schema).coerce_plan(node)?;
        match node.recompute_schema()? {
            LogicalPlan::Join(join) => set_operations::count_duplicates(join),
            LogicalPlan::Projection(projection) => projections::unshadow(projection),
            node @ (LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) => aggregates::exact(node),
            other => Ok(other),
        }
    }

    /// Its operands are settled already.
    fn expression(&mut self, expr: Expr, schema: &DFSchemaRef) -> Result<Expr> {
        Ok(match expr {
            Expr::Column(_) => expr,
            Expr::OuterReferenceColumn(planned, column) => {
                let mut outer = self.outer.iter().rev();
                let field = outer.find_map(|it| it.field_from_column(&column).ok());
                Expr::OuterReferenceColumn(field.map_or(planned, Arc::clone), column)
            }
            Expr::ScalarSubquery(rows) => Expr::ScalarSubquery(self.subquery(rows, schema)?),
            Expr::Exists(mut exists) => {
                exists.subquery = self.subquery(exists.subquery, schema)?;
                not_if(mem::take(&mut exists.negated), Expr::Exists(exists))
            }
            // DataFusion would move the NOT back inside.
            Expr::Not(inner) if matches!(*inner, Expr::Exists(_)) => Expr::Not(inner),
            Expr::InSubquery(InSubquery {
                expr,
                subquery,
                negated,
            }) => {
                let rows = self.subquery(subquery, schema)?;
                not_if(negated, any(*expr, Operator::Eq, rows, schema)?)
            }
            // `x IN ((SELECT ..))` has one pair of brackets too many.
            Expr::InList(InList {
                expr,
                list,
                negated,
            }) if matches!(list[..], [Expr::ScalarSubquery(_)]) => match list.into_iter().next() {
                Some(Expr::ScalarSubquery(rows)) => {
                    not_if(negated, any(*expr, Operator::Eq, rows, schema)?)
                }
                _ => return plan_err!("IN has no values"),
            },
            Expr::SetComparison(it) => {
                let (rows, is_all) = (
                    self.subquery(it.subquery, schema)?,
                    it.quantifier == SetQuantifier::All,
                );
                let opposite = it.op.negate().filter(|_| it.op.supports_propagation());
                let operator = opposite.filter(|_| it.op.returns_null_on_null());
                let Some(opposite) = operator else {
                    return plan_err!("ANY and ALL take a comparison, not {}", it.op);
                };
                let operator = if is_all { opposite } else { it.op };
                not_if(is_all, any(*it.expr, operator, rows, schema)?)
            }
            other => {
                let expr = BEFORE.iter().try_fold(other, |it, step| step(it, schema))?;
                let expr = self.calls.wrap_call(expr).data;
                let expr = TypeCoercionRewriter::new(schema).f_up(expr)?.data;
                AFTER.iter().try_fold(expr, |it, step| step(it, schema))?
            }
        })
    }

    fn subquery(&mut self, mut subquery: Subquery, outer: &DFSchemaRef) -> Result<Subquery> {
        subquery.subquery = self.inside(outer, subquery.subquery)?;
        Ok(subquery)
    }
}

fn not_if(negated: bool, condition: Expr) -> Expr {
    match negated {
        true => Expr::Not(Box::new(condition)),
        false => condition,
    }
}

/// `operand operator ANY (rows)`, with both sides in one type.
fn any(operand: Expr, operator: Operator, mut rows: Subquery, schema: &DFSchema) -> Result<Expr> {
    let (plan, ours) = (
        Arc::unwrap_or_clone(rows.subquery),
        operand.get_type(schema)?,
    );
    let (value, theirs) = (
        column_at(&plan, 0),
        plan.schema().field(0).data_type().clone(),
    );
    let common = operands::common_type(&[ours.clone(), theirs.clone()])
        .or_else(|| comparison_coercion(&ours, &theirs))
        .ok_or_else(|| plan_datafusion_err!("cannot compare {ours} with a subquery of {theirs}"))?;
    let value = match theirs == common {
        true => value,
        false => operands::convert(value, &theirs, &common).alias("Compared"),
    };
    rows.subquery = project(plan, [value])?.into();
    let operand = Box::new(operands::convert(operand, &ours, &common));
    let any = SetComparison::new(operand, rows, operator, SetQuantifier::Any);
    Ok(Expr::SetComparison(any))
}
