//! Frees a subquery of its references to the outer row.
//!
//! It follows Neumann and Kemper's "Unnesting Arbitrary Queries". A condition that names the outer
//! row is lifted out of the subquery for as long as the operators above it allow, and ends as the
//! condition of the join with the outer rows. An operator that works on many rows at once, such as
//! an aggregate, lets equalities pass by working on each of their values apart. Where nothing else
//! helps, the rows are joined with the [`domain`], whose columns then stand in for the outer row.

mod grouping;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, not_impl_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    BinaryExpr, Distinct, Expr, Join, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr, Union,
    binary_expr, ident,
};

use super::domain::domain;
use super::{Names, join_on, outer_references};
use crate::analysis::plans::{any_part, columns_of, extend, filter, is_lateral, named, project};
use crate::optimizer::conditions_of;

/// One subquery and the query that it is in.
pub(super) struct Scope<'a> {
    outer: LogicalPlan,
    /// The columns of `outer` that the subquery names. Those of queries further out are constants here.
    referenced: Vec<Column>,
    names: &'a Names,
}

/// The rows of an operator for all outer rows at once.
pub(super) struct Rows {
    /// Has the operator's columns, and added ones.
    pub plan: LogicalPlan,
    link: Link,
    /// Added columns by which a LIMIT further up picks its rows.
    order: Vec<SortExpr>,
}

/// Says which outer rows a row belongs to.
#[derive(Clone)]
enum Link {
    /// Those that meet these conditions on outer references and added columns.
    Conditions(Vec<Expr>),
    /// Those that have the values of these added columns, one for each referenced column.
    Domain(Vec<String>),
}

impl Rows {
    fn new(plan: LogicalPlan, link: Link) -> Self {
        let order = Vec::new();
        Self { plan, link, order }
    }

    /// The added columns that the link needs.
    pub fn keys(&self) -> Vec<Expr> {
        let mut names: Vec<&String> = match &self.link {
            Link::Domain(names) => return names.iter().map(ident).collect(),
            Link::Conditions(all) => (all.iter().flat_map(Expr::column_refs))
                .map(|it| &it.name)
                .collect(),
        };
        names.sort();
        names.dedup();
        names.into_iter().map(ident).collect()
    }

    fn with(self, step: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        let plan = step(self.plan)?;
        Ok(Self { plan, ..self })
    }
}

impl<'a> Scope<'a> {
    pub fn new(outer: &LogicalPlan, subquery: &LogicalPlan, names: &'a Names) -> Result<Self> {
        let mut referenced = outer_references(subquery)?;
        referenced.retain(|it| outer.schema().has_column(it));
        Ok(Self {
            outer: outer.clone(),
            referenced,
            names,
        })
    }

    /// The conditions on which `rows` are joined to the outer rows.
    pub fn join_conditions(&self, rows: &Rows) -> Result<Vec<Expr>> {
        let outer = self.referenced.iter().cloned().map(Expr::Column);
        self.link_to(rows, &outer.collect::<Vec<_>>())
    }

    /// `expr` of the subquery as the outer query would write it.
    pub fn in_outer_query(&self, expr: Expr) -> Result<Expr> {
        self.replace_references(expr, |place| Expr::Column(self.referenced[place].clone()))
    }

    #[recursive::recursive]
    pub fn decorrelate(&self, plan: LogicalPlan) -> Result<Rows> {
        if !is_lateral(&plan) && !self.is_named_in(&plan)? {
            return Ok(Rows::new(plan, Link::Conditions(Vec::new())));
        }
        let columns = plan.schema().columns();
        let below = |input: &Arc<LogicalPlan>| self.decorrelate(LogicalPlan::clone(input));
        match &plan {
            LogicalPlan::Subquery(lateral) => below(&lateral.subquery),
            LogicalPlan::SubqueryAlias(it) => below(&it.input)?.with(|input| {
                LogicalPlanBuilder::from(input)
                    .alias(it.alias.clone())?
                    .build()
            }),
            LogicalPlan::Filter(it) => {
                let conditions = split_conjunction_owned(it.predicate.clone());
                self.filter(below(&it.input)?, conditions)
            }
            LogicalPlan::Projection(it) => {
                let (rows, values) = self.evaluate(below(&it.input)?, it.expr.clone())?;
                let values = values.into_iter().zip(columns);
                let values = values.map(|(value, column)| named(value, column));
                let order = rows.order.iter().map(|it| it.expr.clone());
                let values: Vec<_> = values.chain(rows.keys()).chain(order).collect();
                rows.with(|input| project(input, values))
            }
            LogicalPlan::Sort(it) => {
                let keys = it.expr.iter().map(|key| key.expr.clone()).collect();
                let (mut rows, keys) = self.evaluate(below(&it.input)?, keys)?;
                let mut added = Vec::new();
                let order = it.expr.iter().zip(keys);
                let order = order.map(|(sort, key)| sort.with_expr(self.add(key, &mut added)));
                rows.order = order.collect();
                rows.with(|input| extend(input, added))
            }
            LogicalPlan::Unnest(it) => below(&it.input)?.with(|input| {
                let (columns, options) = (it.exec_columns.clone(), it.options.clone());
                let unnested = LogicalPlanBuilder::from(input);
                unnested
                    .unnest_columns_with_options(columns, options)?
                    .build()
            }),
            LogicalPlan::Union(it) => self.union(it.inputs.iter().map(|it| &**it), columns),
            LogicalPlan::Values(it) => {
                let row = |values: &Vec<Expr>| {
                    let values = values.iter().cloned().zip(columns.clone());
                    let one = LogicalPlanBuilder::empty(true).build()?;
                    project(one, values.map(|(value, column)| named(value, column)))
                };
                let rows = it.values.iter().map(row).collect::<Result<Vec<_>>>()?;
                self.union(rows.iter(), columns)
            }
            LogicalPlan::Join(it) => self.join(it),
            LogicalPlan::Aggregate(it) => self.aggregate(it),
            LogicalPlan::Window(it) => self.window(below(&it.input)?, it),
            LogicalPlan::Limit(it) => self.limit(below(&it.input)?, it),
            LogicalPlan::Distinct(Distinct::All(input)) => self.distinct(below(input)?, columns),
            LogicalPlan::Distinct(Distinct::On(it)) => self.distinct_on(it),
            other => not_impl_err!("a reference to an outer query in {}", other.display()),
        }
    }

    fn filter(&self, mut rows: Rows, conditions: Vec<Expr>) -> Result<Rows> {
        let Link::Conditions(lifted) = &mut rows.link else {
            let (rows, conditions) = self.evaluate(rows, conditions)?;
            return rows.with(|input| filter(input, conditions));
        };
        let (correlated, local): (Vec<_>, Vec<_>) = conditions
            .into_iter()
            .partition(|it| self.is_correlated(it));
        let mut added = Vec::new();
        for condition in correlated {
            lifted.push(self.lift(condition, &mut added)?);
        }
        rows.with(|input| extend(filter(input, local)?, added))
    }

    /// `condition` over added columns. An equality of an inner and an outer value keeps that form.
    fn lift(&self, condition: Expr, added: &mut Vec<Expr>) -> Result<Expr> {
        if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &condition
            && matches!(op, Operator::Eq | Operator::IsNotDistinctFrom)
        {
            for (inner, outer) in [(left, right), (right, left)] {
                if !self.is_correlated(inner) && !outer.any_column_refs() {
                    let key = self.add(Expr::clone(inner), added);
                    return Ok(binary_expr(key, *op, Expr::clone(outer)));
                }
            }
        }
        let lifted = condition.transform_up(|part| match part {
            Expr::Column(_) => Ok(Transformed::yes(self.add(part, added))),
            other => Ok(Transformed::no(other)),
        });
        Ok(lifted?.data)
    }

    fn union<'p>(
        &self,
        inputs: impl Iterator<Item = &'p LogicalPlan>,
        columns: Vec<Column>,
    ) -> Result<Rows> {
        let domain = self.domain_names();
        // The optimizer matches a union's columns with those of its inputs by their bare names.
        let mut names: Vec<_> = columns.iter().map(|_| self.names.next("Inner")).collect();
        names.extend(domain.clone());
        let part = |input: &LogicalPlan| {
            let rows = self.bind(self.decorrelate(input.clone())?)?;
            let values = columns_of(input.schema()).into_iter().chain(rows.keys());
            let values = values.zip(&names).map(|(value, name)| value.alias(name));
            project(rows.plan, values).map(Arc::new)
        };
        let mut parts = inputs.map(part).collect::<Result<Vec<_>>>()?;
        let all = match parts.len() {
            1 => Arc::unwrap_or_clone(parts.remove(0)),
            _ => LogicalPlan::Union(Union::try_new_with_loose_types(parts)?),
        };
        let columns = (columns.into_iter()).chain(domain.iter().map(Column::from_name));
        let values = names
            .iter()
            .zip(columns)
            .map(|(it, column)| named(ident(it), column));
        Ok(Rows::new(project(all, values)?, Link::Domain(domain)))
    }

    fn join(&self, join: &Join) -> Result<Rows> {
        let left = self.decorrelate(LogicalPlan::clone(&join.left))?;
        let right = self.decorrelate(LogicalPlan::clone(&join.right))?;
        let (kind, mut on) = (join.join_type, conditions_of(join));
        let is_free = |rows: &Rows| matches!(&rows.link, Link::Conditions(all) if all.is_empty());
        let (keeps_left, keeps_right) = match kind {
            JoinType::Inner => (true, true),
            JoinType::Full => (false, false),
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => {
                (true, false)
            }
            _ => (false, true),
        };
        if let (JoinType::Inner, Link::Conditions(first), Link::Conditions(second)) =
            (kind, &left.link, &right.link)
        {
            let link = Link::Conditions([&first[..], second].concat());
            let (correlated, on) = on.into_iter().partition(|it| self.is_correlated(it));
            let joined = join_on(left.plan, right.plan, kind, on)?;
            return self.filter(Rows::new(joined, link), correlated);
        }
        if keeps_left && is_free(&right) {
            let (left, on) = self.evaluate(left, on)?;
            return Ok(Rows::new(
                join_on(left.plan, right.plan, kind, on)?,
                left.link,
            ));
        }
        if keeps_right && is_free(&left) {
            let (right, on) = self.evaluate(right, on)?;
            return Ok(Rows::new(
                join_on(left.plan, right.plan, kind, on)?,
                right.link,
            ));
        }
        let (left, mut right) = (self.bind(left)?, self.bind(right)?);
        // A mark is named after the one qualifier of its right side, which must last.
        if let (JoinType::LeftMark, LogicalPlan::SubqueryAlias(side)) = (kind, &*join.right) {
            let alias = side.alias.clone();
            right = right.with(|it| LogicalPlanBuilder::from(it).alias(alias)?.build())?;
        }
        on.extend(self.link_to(&right, &left.keys())?);
        let (left, on) = self.evaluate(left, on)?;
        let either = left.keys().into_iter().zip(right.keys());
        let joined = join_on(left.plan, right.plan, kind, on)?;
        if kind != JoinType::Full {
            return Ok(Rows::new(
                joined,
                if keeps_left { left.link } else { right.link },
            ));
        }
        let domain = self.domain_names();
        let either = either.zip(&domain);
        let either = either.map(|((left, right), name)| coalesce(vec![left, right]).alias(name));
        Ok(Rows::new(extend(joined, either)?, Link::Domain(domain)))
    }

    /// Makes `values` computable from the rows alone.
    fn evaluate(&self, rows: Rows, values: Vec<Expr>) -> Result<(Rows, Vec<Expr>)> {
        if !values.iter().any(|it| self.is_correlated(it)) {
            return Ok((rows, values));
        }
        let rows = self.bind(rows)?;
        let keys = rows.keys();
        let values = values.into_iter();
        let values = values.map(|it| self.replace_references(it, |place| keys[place].clone()));
        Ok((rows, values.collect::<Result<_>>()?))
    }

    /// Joins the rows with the domain, unless they have its columns already.
    fn bind(&self, rows: Rows) -> Result<Rows> {
        if matches!(rows.link, Link::Domain(_)) {
            return Ok(rows);
        }
        let domain = self.domain()?;
        let on = self.link_to(&rows, &domain.keys())?;
        Ok(Rows {
            plan: join_on(rows.plan, domain.plan, JoinType::Inner, on)?,
            link: domain.link,
            order: rows.order,
        })
    }

    fn domain(&self) -> Result<Rows> {
        let names = self.domain_names();
        let values = domain(&self.outer, &self.referenced, &names)?;
        Ok(Rows::new(values, Link::Domain(names)))
    }

    fn domain_names(&self) -> Vec<String> {
        let names = self.referenced.iter().map(|_| self.names.next("Outer"));
        names.collect()
    }

    /// The conditions on which `rows` belong to an outer row that has the values `outer`.
    fn link_to(&self, rows: &Rows, outer: &[Expr]) -> Result<Vec<Expr>> {
        match &rows.link {
            Link::Conditions(all) => (all.iter().cloned())
                .map(|it| self.replace_references(it, |place| outer[place].clone()))
                .collect(),
            Link::Domain(names) => Ok((outer.iter().cloned().zip(names))
                .map(|(value, name)| binary_expr(value, Operator::IsNotDistinctFrom, ident(name)))
                .collect()),
        }
    }

    /// Adds `value` to the columns to be added, and gives its column.
    fn add(&self, value: Expr, added: &mut Vec<Expr>) -> Expr {
        let name = self.names.next("Inner");
        added.push(value.alias(&name));
        ident(name)
    }

    fn place_of(&self, expr: &Expr) -> Option<usize> {
        let Expr::OuterReferenceColumn(_, column) = expr else {
            return None;
        };
        self.referenced.iter().position(|it| it == column)
    }

    fn is_correlated(&self, expr: &Expr) -> bool {
        any_part(expr, |part| self.place_of(part).is_some())
    }

    fn is_named_in(&self, plan: &LogicalPlan) -> Result<bool> {
        plan.exists(|node| Ok(node.expressions().iter().any(|it| self.is_correlated(it))))
    }

    fn replace_references(&self, expr: Expr, value: impl Fn(usize) -> Expr) -> Result<Expr> {
        let replaced = expr.transform_up(|part| match self.place_of(&part) {
            Some(place) => Ok(Transformed::yes(value(place))),
            None => Ok(Transformed::no(part)),
        });
        Ok(replaced?.data)
    }
}
