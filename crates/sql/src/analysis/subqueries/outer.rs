//! Joins subqueries to the rows that ask them.

use std::mem;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, ScalarValue, TableReference};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::bool_or;
use datafusion::logical_expr::expr::SetComparison;
use datafusion::logical_expr::{
    BinaryExpr, Distinct, Expr, FetchType, LogicalPlan, LogicalPlanBuilder, Operator, SkipType,
    binary_expr, ident, lit, when,
};

use super::decorrelate::Scope;
use super::scalar::Aggregated;
use super::{Names, is_subquery, join_on, outer_references};
use crate::analysis::plans::{column_at, columns_of, filter, project, subquery_of, substitute};
use crate::functions::NULLABLE;

/// The input of an operator, which gains a column for each of the operator's subqueries.
pub(super) struct Outer<'a> {
    input: LogicalPlan,
    joined: LogicalPlan,
    has_joined: bool,
    names: &'a Names,
}

/// Asks whether a subquery has a row, or one whose value compares as true with an outer value.
struct Search {
    rows: LogicalPlan,
    comparison: Option<(Expr, Operator)>,
}

impl Search {
    /// For EXISTS and ANY.
    fn of(predicate: &Expr) -> Option<Self> {
        let (rows, comparison) = match predicate {
            Expr::Exists(exists) => (without_values(&exists.subquery.subquery), None),
            Expr::SetComparison(any) => (
                &*any.subquery.subquery,
                Some((Expr::clone(&any.expr), any.op)),
            ),
            _ => return None,
        };
        let rows = rows.clone();
        Some(Self { rows, comparison })
    }

    fn needs_join(&self) -> bool {
        self.comparison.is_some() || !is_constant(&self.rows)
    }
}

impl<'a> Outer<'a> {
    pub fn new(input: LogicalPlan, names: &'a Names) -> Self {
        Self {
            joined: input.clone(),
            input,
            has_joined: false,
            names,
        }
    }

    pub fn has_joined(&self) -> bool {
        self.has_joined
    }

    pub fn has_any(&self, columns: &[Column]) -> bool {
        columns.iter().any(|it| self.joined.schema().has_column(it))
    }

    pub fn into_plan(self) -> LogicalPlan {
        self.joined
    }

    /// Keeps the rows for which `condition` is true.
    pub fn require(&mut self, condition: Expr) -> Result<()> {
        let (mut predicate, mut negated) = (&condition, false);
        while let Expr::Not(inner) = predicate {
            (predicate, negated) = (inner, !negated);
        }
        let search = Search::of(predicate).filter(Search::needs_join);
        let remainder = match (search, negated) {
            (Some(search), false) => return self.search(search, JoinType::LeftSemi).map(drop),
            (Some(search), true) => {
                self.search(search, JoinType::LeftAnti)?;
                match predicate {
                    Expr::SetComparison(any) => !self.without_a_match(any)?,
                    _ => return Ok(()),
                }
            }
            (None, _) => self.truth(condition)?,
        };
        self.joined = filter(mem::take(&mut self.joined), vec![remainder])?;
        Ok(())
    }

    /// An expression that is true just where `condition` is. Elsewhere it may be false for NULL.
    #[recursive::recursive]
    fn truth(&mut self, condition: Expr) -> Result<Expr> {
        match (Search::of(&condition), condition) {
            (Some(search), _) => self.is_found(search),
            (_, Expr::BinaryExpr(BinaryExpr { left, op, right }))
                if matches!(op, Operator::And | Operator::Or) =>
            {
                Ok(binary_expr(self.truth(*left)?, op, self.truth(*right)?))
            }
            (_, other) => self.value(other),
        }
    }

    /// `expr`, with columns in place of its subqueries.
    pub fn value(&mut self, expr: Expr) -> Result<Expr> {
        let replaced = expr.transform_up(|part| match is_subquery(&part) {
            true => self.replace(part).map(Transformed::yes),
            false => Ok(Transformed::no(part)),
        });
        Ok(replaced?.data)
    }

    /// The value of one subquery.
    pub fn replace(&mut self, subquery: Expr) -> Result<Expr> {
        match (Search::of(&subquery), subquery) {
            (Some(search), Expr::SetComparison(any)) => {
                Ok(self.is_found(search)?.or(self.without_a_match(&any)?))
            }
            (Some(search), _) => self.is_found(search),
            (_, Expr::ScalarSubquery(scalar)) => self.scalar(LogicalPlan::clone(&scalar.subquery)),
            (_, other) => Ok(other),
        }
    }

    /// What ANY is where no comparison is true: NULL if one of them is NULL, and otherwise false.
    fn without_a_match(&mut self, any: &SetComparison) -> Result<Expr> {
        let rows = LogicalPlan::clone(&any.subquery.subquery);
        let is_null = column_at(&rows, 0).is_null();
        let summary = LogicalPlanBuilder::from(rows).aggregate([] as [Expr; 0], [bool_or(is_null)]);
        // It is NULL itself if there are no rows to compare with.
        let has_null = self.scalar(summary?.build()?)?;
        let operand = self.value(Expr::clone(&any.expr))?;
        let unknown = has_null
            .clone()
            .is_not_null()
            .and(has_null.or(operand.is_null()));
        when(unknown, lit(ScalarValue::Boolean(None))).otherwise(lit(false))
    }

    /// Whether the search finds a row. It is never NULL.
    fn is_found(&mut self, search: Search) -> Result<Expr> {
        if search.needs_join() {
            return self.search(search, JoinType::LeftMark);
        }
        let first = LogicalPlanBuilder::from(search.rows).limit(0, Some(1))?;
        let found = first.project([lit(true).alias(self.names.next("Found"))])?;
        Ok(self.scalar(found.build()?)?.is_not_null())
    }

    /// Gives the column in which a mark join says whether it found a row.
    fn search(&mut self, search: Search, kind: JoinType) -> Result<Expr> {
        let scope = Scope::new(&self.input, &search.rows, self.names)?;
        let value = search
            .comparison
            .as_ref()
            .map(|_| column_at(&search.rows, 0));
        let rows = scope.decorrelate(search.rows)?;
        let (mut on, mut columns) = (scope.join_conditions(&rows)?, rows.keys());
        if let Some(((operand, operator), value)) = search.comparison.zip(value) {
            let name = self.names.next("Value");
            on.push(binary_expr(self.value(operand)?, operator, ident(&name)));
            columns.push(value.alias(name));
        }
        if columns.is_empty() {
            columns.push(lit(true).alias(self.names.next("Found")));
        }
        let alias = self.names.next("Subquery");
        let right = LogicalPlanBuilder::from(project(rows.plan, columns)?);
        let right = right.alias(TableReference::bare(alias))?;
        let mut columns = columns_of(self.joined.schema());
        self.join(right.build()?, kind, on)?;
        let found = self.names.next("Found");
        if kind == JoinType::LeftMark {
            columns.push(column_at(&self.joined, columns.len()).alias(&found));
            self.joined = project(mem::take(&mut self.joined), columns)?;
        }
        Ok(ident(found))
    }

    fn scalar(&mut self, subquery: LogicalPlan) -> Result<Expr> {
        if is_constant(&subquery) {
            // DataFusion forgets that it is NULL without a row, and would drop a test for that.
            let value = NULLABLE.call([column_at(&subquery, 0)]);
            let subquery = project(subquery, [value.alias(self.names.next("Value"))])?;
            return Ok(Expr::ScalarSubquery(subquery_of(subquery.into())));
        }
        let scope = Scope::new(&self.input, &subquery, self.names)?;
        let Aggregated { aggregate, value } = Aggregated::of(subquery)?;
        let results = aggregate.schema.columns();
        let (rows, totals) = scope.totals(aggregate)?;
        let on = scope.join_conditions(&rows)?;
        self.join(rows.plan, JoinType::Left, on)?;
        scope.in_outer_query(substitute(value, &results, &totals)?)
    }

    fn join(&mut self, right: LogicalPlan, kind: JoinType, on: Vec<Expr>) -> Result<()> {
        self.joined = join_on(mem::take(&mut self.joined), right, kind, on)?;
        self.has_joined = true;
        Ok(())
    }
}

/// Whether a subquery gives the same rows for every row of every query around it.
fn is_constant(subquery: &LogicalPlan) -> bool {
    outer_references(subquery).is_ok_and(|it| it.is_empty())
}

/// The columns from outside that a subquery names, with those of the value that it is compared with.
pub(super) fn columns_needed_by(subquery: &Expr) -> Result<Vec<Column>> {
    let rows = match subquery {
        Expr::Exists(exists) => &exists.subquery,
        Expr::SetComparison(any) => &any.subquery,
        Expr::ScalarSubquery(scalar) => scalar,
        _ => return Ok(Vec::new()),
    };
    let mut columns = outer_references(&rows.subquery)?;
    columns.extend(subquery.column_refs().into_iter().cloned());
    Ok(columns)
}

/// `plan` without the operators on top that have no say in whether there is a row.
fn without_values(mut plan: &LogicalPlan) -> &LogicalPlan {
    loop {
        plan = match plan {
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::Sort(sort) => &sort.input,
            LogicalPlan::Distinct(Distinct::All(input)) => input,
            LogicalPlan::Limit(limit)
                if matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
                    && matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(1..)))) =>
            {
                &limit.input
            }
            _ => return plan,
        };
    }
}
