//! Writes USING and NATURAL joins with ON.
//!
//! A column that such a join matches appears once in its result, with the value of whichever side
//! has the row. DataFusion picks a side by its alias instead, and so gives NULL for the rows that
//! only the other side has.

mod columns;
mod names;

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins, VisitMut, VisitorMut,
};
use grebe_base::{Error, Result};

use self::columns::{Columns, constraint_of, is_by_name};
use self::names::Names;
use super::Planner;
use super::binder::flow;

pub(super) fn has_using(table: &TableWithJoins) -> bool {
    let nested = |factor: &TableFactor| matches!(factor, TableFactor::NestedJoin { table_with_joins, .. } if has_using(table_with_joins));
    nested(&table.relation)
        || table.joins.iter().any(|join| {
            let mut operator = join.join_operator.clone();
            nested(&join.relation)
                || constraint_of(&mut operator).is_some_and(|(it, _)| is_by_name(it))
        })
}

pub(super) fn write_with_on(planner: &Planner, node: &mut impl VisitMut) -> Result<()> {
    let mut walk = Walk {
        names: Names::new(planner),
        marks: Vec::new(),
    };
    node.visit(&mut walk).break_value().map_or(Ok(()), Err)
}

struct Walk<'a> {
    names: Names<'a>,
    /// For each query that is open, how many WITH queries were in sight before it.
    marks: Vec<usize>,
}

impl VisitorMut for Walk<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.marks.push(self.names.enter(query));
        flow(self.query(query))
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.names.leave(self.marks.pop().unwrap_or_default());
        ControlFlow::Continue(())
    }
}

impl Walk<'_> {
    fn query(&mut self, query: &mut Query) -> Result<()> {
        if let SetExpr::Select(select) = &mut *query.body {
            let Some(mut columns) = self.select(select)? else {
                return Ok(());
            };
            // In ORDER BY, a column of the result comes before one of the tables.
            columns.forget(|name| {
                select.projection.iter().any(|item| match item {
                    SelectItem::ExprWithAlias { alias, .. } => alias.value == name,
                    SelectItem::QualifiedWildcard(_, options) => (options.opt_replace.iter())
                        .flat_map(|it| &it.items)
                        .any(|it| it.column_name.value == name),
                    _ => false,
                })
            });
            qualify(&mut query.order_by, &columns);
            return Ok(());
        }
        let mut bodies = vec![&mut *query.body];
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::Select(select) => drop(self.select(select)?),
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, right]),
                _ => {}
            }
        }
        Ok(())
    }

    fn select(&mut self, select: &mut Select) -> Result<Option<Columns>> {
        if !select.from.iter().any(has_using) {
            return Ok(None);
        }
        let columns = self.names.of_tables(&mut select.from)?;
        for item in std::mem::take(&mut select.projection) {
            let mut items = match item {
                SelectItem::Wildcard(options) => columns.wildcards(options)?,
                SelectItem::UnnamedExpr(Expr::Identifier(name))
                    if matches!(columns.matched(&name), Some(Expr::Function(_))) =>
                {
                    let (expr, alias) = (Expr::Identifier(name.clone()), name);
                    vec![SelectItem::ExprWithAlias { expr, alias }]
                }
                other => vec![other],
            };
            qualify(&mut items, &columns);
            select.projection.append(&mut items);
        }
        qualify(&mut select.selection, &columns);
        qualify(&mut select.distinct, &columns);
        qualify(&mut select.group_by, &columns);
        qualify(&mut select.having, &columns);
        qualify(&mut select.named_window, &columns);
        qualify(&mut select.qualify, &columns);
        Ok(Some(columns))
    }
}

/// Replaces the bare names of matched columns by their values.
fn qualify(node: &mut impl VisitMut, columns: &Columns) {
    struct Qualify<'a> {
        columns: &'a Columns,
        subqueries: usize,
    }

    impl VisitorMut for Qualify<'_> {
        type Break = std::convert::Infallible;

        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
            self.subqueries += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
            self.subqueries -= 1;
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
            if let (Expr::Identifier(name), 0) = (&*expr, self.subqueries)
                && let Some(value) = self.columns.matched(name)
            {
                *expr = value.clone();
            }
            ControlFlow::Continue(())
        }
    }

    let subqueries = 0;
    let ControlFlow::Continue(()) = node.visit(&mut Qualify {
        columns,
        subqueries,
    });
}
