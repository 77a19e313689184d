//! The operators that work on many rows at once, and must keep those of each outer row apart.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, JoinType, ScalarValue, not_impl_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::utils::{enumerate_grouping_sets, grouping_set_to_exprlist};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, DistinctOn, Expr, GroupingSet, Limit, LogicalPlan, LogicalPlanBuilder,
    Operator, Union, Window, cast, ident, lit,
};

use super::{Link, Rows, Scope};
use crate::analysis::plans::{any_part, columns_of, filter, named, number_rows, project};
use crate::analysis::subqueries::{check_size, join_on};

impl Scope<'_> {
    /// The aggregates of each outer row that has any rows, and their values after a left join.
    pub fn totals(&self, mut aggregate: Aggregate) -> Result<(Rows, Vec<Expr>)> {
        let mut totals = Vec::new();
        for (function, field) in aggregate
            .aggr_expr
            .iter_mut()
            .zip(aggregate.schema.fields())
        {
            let (call, name) = (function.clone().unalias(), self.names.next("Total"));
            let of_no_rows = match &call {
                Expr::AggregateFunction(it) => it.func.default_value(field.data_type())?,
                _ => ScalarValue::Null,
            };
            totals.push(match of_no_rows.is_null() {
                true => ident(&name),
                false => coalesce(vec![ident(&name), lit(of_no_rows)]),
            });
            *function = call.alias(name);
        }
        let aggregate = Aggregate::try_new(aggregate.input, Vec::new(), aggregate.aggr_expr)?;
        Ok((self.groups(&aggregate)?, totals))
    }

    pub(super) fn aggregate(&self, aggregate: &Aggregate) -> Result<Rows> {
        match aggregate.group_expr[..] {
            [Expr::GroupingSet(_)] => self.grouping_sets(aggregate),
            [_, ..] => self.groups(aggregate),
            // It gives a row also to the outer rows that have none.
            [] => {
                let (rows, totals) = self.totals(aggregate.clone())?;
                let domain = self.domain()?;
                let on = self.link_to(&rows, &domain.keys())?;
                let totals = totals.into_iter().zip(aggregate.schema.columns());
                let totals = totals.map(|(total, column)| named(total, column));
                let values: Vec<_> = totals.chain(domain.keys()).collect();
                domain.with(|all| project(join_on(all, rows.plan, JoinType::Left, on)?, values))
            }
        }
    }

    fn groups(&self, aggregate: &Aggregate) -> Result<Rows> {
        let is_outer = |it: &Expr| matches!(it, Expr::OuterReferenceColumn(..));
        let mut calls = aggregate.aggr_expr.iter();
        // SQL gives such an aggregate to the outer query.
        if calls.any(|it| any_part(it, is_outer) && !it.any_column_refs()) {
            return not_impl_err!("an aggregate of only the outer query's columns in a subquery");
        }
        let rows = self.decorrelate(LogicalPlan::clone(&aggregate.input))?;
        let values = [&aggregate.group_expr[..], &aggregate.aggr_expr].concat();
        let (rows, values) = self.evaluate(self.keyed(rows)?, values)?;
        let values = values.into_iter().zip(aggregate.schema.columns());
        let mut groups: Vec<_> = values.map(|(it, column)| named(it, column)).collect();
        let calls = groups.split_off(aggregate.group_expr.len());
        groups.extend(rows.keys());
        let grouped = LogicalPlanBuilder::from(rows.plan).aggregate(groups, calls)?;
        Ok(Rows::new(grouped.build()?, rows.link))
    }

    /// As the union of one plain aggregate for each set.
    fn grouping_sets(&self, aggregate: &Aggregate) -> Result<Rows> {
        let all = grouping_set_to_exprlist(&aggregate.group_expr)?;
        // DataFusion spells out ROLLUP and CUBE only to multiply them with other sets.
        let nothing = Expr::GroupingSet(GroupingSet::GroupingSets(vec![Vec::new()]));
        let listed = enumerate_grouping_sets([&aggregate.group_expr[..], &[nothing]].concat())?;
        let [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] = &listed[..] else {
            return not_impl_err!("these grouping sets in a correlated subquery");
        };
        let kind = |index: usize| aggregate.schema.field(index).data_type();
        let mut parts = Vec::new();
        for set in sets {
            let groups = all.iter().filter(|it| set.contains(it));
            let groups = groups.map(|it| Expr::clone(it)).collect();
            let (input, mut calls) = (Arc::clone(&aggregate.input), aggregate.aggr_expr.clone());
            // An aggregate must compute something.
            if calls.is_empty() {
                calls.push(count(lit(1)));
            }
            let part = LogicalPlan::Aggregate(Aggregate::try_new(input, groups, calls)?);
            let mut results = columns_of(part.schema()).into_iter();
            let (mut values, mut absent) = (Vec::new(), 0_u64);
            for (index, group) in all.iter().enumerate() {
                absent = absent << 1 | u64::from(!set.contains(group));
                values.extend(match set.contains(group) {
                    true => results.next(),
                    false => Some(lit(ScalarValue::try_new_null(kind(index))?)),
                });
            }
            // The next column is the one that `grouping()` reads.
            values.push(cast(lit(absent), kind(all.len()).clone()));
            let values = values
                .into_iter()
                .chain(results)
                .zip(aggregate.schema.columns());
            parts.push(project(part, values.map(|(it, column)| named(it, column)))?);
        }
        let inputs = parts.iter().cloned().map(Arc::new).collect();
        let schema = Arc::clone(&aggregate.schema);
        check_size(&LogicalPlan::Union(Union { inputs, schema }))?;
        self.union(parts.iter(), aggregate.schema.columns())
    }

    pub(super) fn window(&self, rows: Rows, window: &Window) -> Result<Rows> {
        let (rows, calls) = self.evaluate(self.keyed(rows)?, window.window_expr.clone())?;
        let results = window.schema.columns().into_iter();
        let results = results.skip(window.input.schema().fields().len());
        let calls = calls.into_iter().zip(results).map(|(call, column)| {
            let mut call = call.unalias();
            if let Expr::WindowFunction(function) = &mut call {
                function.params.partition_by.splice(0..0, rows.keys());
            }
            named(call, column)
        });
        let calls: Vec<_> = calls.collect();
        let computed = LogicalPlanBuilder::from(rows.plan).window(calls)?;
        Ok(Rows::new(computed.build()?, rows.link))
    }

    pub(super) fn limit(&self, rows: Rows, limit: &Limit) -> Result<Rows> {
        let rows = self.keyed(rows)?;
        let name = self.names.next("Position");
        // NULL means no offset, or no limit.
        let skip = limit.skip.as_deref().cloned();
        let skip = coalesce(skip.into_iter().chain([lit(0_i64)]).collect());
        let position = cast(ident(&name), DataType::Int64) - skip;
        let fetch = limit.fetch.as_deref().cloned();
        let within = fetch.map(|fetch| position.clone().lt_eq(fetch).is_not_false());
        let conditions = within
            .into_iter()
            .chain([position.gt(lit(0_i64))])
            .collect();
        let (keys, order) = (rows.keys(), rows.order.clone());
        rows.with(|input| filter(number_rows(input, keys, order, &name)?, conditions))
    }

    pub(super) fn distinct(&self, rows: Rows, columns: Vec<Column>) -> Result<Rows> {
        let rows = self.keyed(rows)?;
        let values = columns.into_iter().map(Expr::Column).chain(rows.keys());
        let distinct = LogicalPlanBuilder::from(project(rows.plan, values)?).distinct()?;
        Ok(Rows::new(distinct.build()?, rows.link))
    }

    /// As the first row of each group.
    pub(super) fn distinct_on(&self, on: &DistinctOn) -> Result<Rows> {
        let (name, order) = (self.names.next("Position"), on.sort_expr.clone());
        let (input, order) = (LogicalPlan::clone(&on.input), order.unwrap_or_default());
        let numbered = number_rows(input, on.on_expr.clone(), order.clone(), &name)?;
        let mut first = filter(numbered, vec![ident(name).eq(lit(1_u64))])?;
        if !order.is_empty() {
            first = LogicalPlanBuilder::from(first).sort(order)?.build()?;
        }
        let values = on.select_expr.iter().cloned().zip(on.schema.columns());
        self.decorrelate(project(
            first,
            values.map(|(it, column)| named(it, column)),
        )?)
    }

    /// Brings the rows to a form in which those of one outer row agree in all their keys.
    fn keyed(&self, rows: Rows) -> Result<Rows> {
        let fixes_its_keys = |condition: &Expr| match condition {
            _ if condition.is_volatile() => false,
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Operator::Eq | Operator::IsNotDistinctFrom,
                right,
            }) if left.try_as_col().is_some() => !right.any_column_refs(),
            other => !other.any_column_refs(),
        };
        match &rows.link {
            Link::Conditions(all) if !all.iter().all(fixes_its_keys) => self.bind(rows),
            _ => Ok(rows),
        }
    }
}
